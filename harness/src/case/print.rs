//! Writes a case as a fixture.

use std::fmt::Write;

use super::{
    Arg, Case, Export, Kind, Memory, Node, Parameter, Placement, Poison, Source, Step, TensorId,
};
use crate::tensor::dtype::DType;
use crate::tensor::{Array, Class, Drawn, Elements, Layout, Number, Typed, bracketed};

/// The version of the fixture format.
pub const VERSION: u32 = 1;
/// Longer lists of values are broken into lines.
const VALUES_PER_LINE: usize = 16;

/// What `ramp(first)` stands for.
pub fn ramp(first: Number, dtype: DType) -> impl Iterator<Item = Number> {
    (0..).map(move |step: i64| match first {
        Number::Int(first) => Number::Int(first.wrapping_add(step)).stored_as(dtype),
        Number::Real(_) if step == 0 => first,
        Number::Real(first) => Number::Real(first + step as f64).stored_as(dtype),
    })
}

impl Case {
    /// The name of each tensor: its own, or one made up.
    pub fn names(&self) -> Vec<String> {
        let results =
            self.tensors.iter().filter(|tensor| matches!(tensor.source, Source::Result)).count();
        let leaves = self.tensors.len() - results;
        let (mut results_seen, mut leaves_seen) = (0, 0);
        let names = self.tensors.iter().map(|tensor| {
            let (letter, count, seen) = match tensor.source {
                Source::Result => ("y", results, &mut results_seen),
                _ => ("x", leaves, &mut leaves_seen),
            };
            *seen += 1;
            match tensor.name.as_str() {
                "" if count == 1 => letter.to_owned(),
                "" => format!("{letter}{}", *seen - 1),
                name => name.to_owned(),
            }
        });
        names.collect()
    }

    /// The fixture's text, with each line of `comment` as a comment under the header.
    pub fn fixture(&self, comment: &str) -> String {
        let printer = Printer { case: self, names: self.names() };
        let mut text = format!("opgauge {VERSION}\n");
        for line in comment.split(['\n', '\r']).filter(|line| !line.is_empty()) {
            text += &format!("# {line}\n");
        }
        printer.body(&mut text).expect("writing to a string cannot fail");
        text
    }
}

fn name_of<T: PartialEq>(value: T, named: &[(&str, T)]) -> Option<String> {
    named.iter().find(|(_, other)| *other == value).map(|(name, _)| (*name).into())
}

/// The arguments of `draw`, less those that have their defaults.
fn recipe(drawn: &Drawn) -> String {
    let Drawn { class, nonzero, seed, period, shape, start, strides } = drawn;
    let class_text = match *class {
        Class::Ints(lo, hi) => Some(format!("ints({lo}, {hi})")),
        Class::Reals(lo, hi) => Some(format!("reals({lo:?}, {hi:?})")),
        named => name_of(named, &Class::NAMED),
    };
    let arguments = [
        class_text,
        Some(format!("seed={seed}")),
        nonzero.then(|| "nonzero=true".into()),
        (*period != class.usual_period(shape)).then(|| format!("period={period}")),
        (*start != 0).then(|| format!("start={start}")),
        (!drawn.is_dense()).then(|| format!("strides={}", bracketed(strides))),
    ];
    arguments.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

struct Printer<'a> {
    case: &'a Case,
    names: Vec<String>,
}

impl Printer<'_> {
    fn body(&self, text: &mut String) -> std::fmt::Result {
        let (case, mut inputs) = (self.case, self.case.steps[0].inputs.iter());
        for (id, tensor) in case.tensors.iter().enumerate() {
            let (keyword, contents) = match &tensor.source {
                Source::Input => ("input", inputs.next().expect("a step has every input")),
                Source::Constant(contents) => ("const", contents),
                Source::State(contents) => ("state", contents),
                Source::Result => continue,
            };
            writeln!(text, "{keyword} {} = {}", self.declaration(id), self.values(id, contents))?;
        }
        for node in &case.nodes {
            let results = self.joined(&node.results, |id| self.declaration(id));
            writeln!(
                text,
                "{results}{}{}",
                if results.is_empty() { "" } else { " = " },
                self.call(node)
            )?;
        }
        writeln!(text, "output {}", self.joined(&case.outputs, |id| self.names[id].clone()))?;
        self.memory(text)?;
        self.export(text)?;
        self.expectations(text, &case.steps[0])?;
        for step in &case.steps[1..] {
            writeln!(text, "step")?;
            for (id, contents) in case.inputs().zip(&step.inputs) {
                writeln!(text, "input {} = {}", self.names[id], self.values(id, contents))?;
            }
            self.expectations(text, step)?;
        }
        Ok(())
    }

    fn memory(&self, text: &mut String) -> std::fmt::Result {
        let Memory { placement, poison, reloaded } = self.case.memory_in_effect();
        let placement = match placement {
            Placement::InPlace(id) => Some(format!("in_place({})", self.names[id])),
            other => name_of(other, &Placement::NAMED),
        };
        let words =
            [placement, name_of(poison, &Poison::NAMED), reloaded.then(|| "reloaded".into())];
        let words: Vec<_> = words.into_iter().flatten().collect();
        if words.is_empty() { Ok(()) } else { writeln!(text, "memory {}", words.join(", ")) }
    }

    fn export(&self, text: &mut String) -> std::fmt::Result {
        let Some(Export { control_flow, methods, multiple_of }) = self.case.export else {
            return Ok(());
        };
        let words = [
            control_flow.then(|| " control_flow".into()),
            methods.then(|| " methods".into()),
            multiple_of.map(|factor| format!(" multiple_of({factor})")),
        ];
        writeln!(text, "export{}", words.into_iter().flatten().collect::<Vec<_>>().join(","))
    }

    fn expectations(&self, text: &mut String, step: &Step) -> std::fmt::Result {
        for (id, contents) in &step.expected {
            writeln!(text, "expect {} = {}", self.names[*id], self.values(*id, contents))?;
        }
        if step.expects_error { writeln!(text, "expect error") } else { Ok(()) }
    }

    fn joined<T: Copy>(&self, items: &[T], text: impl Fn(T) -> String) -> String {
        items.iter().copied().map(text).collect::<Vec<_>>().join(", ")
    }

    fn declaration(&self, id: TensorId) -> String {
        let tensor = &self.case.tensors[id];
        let layout = match Layout::of(&tensor.order) {
            Layout::RowMajor => String::new(),
            Layout::ChannelsLast => " channels_last".into(),
            Layout::Permuted => format!(" order{}", bracketed(&tensor.order)),
        };
        let dynamic = if tensor.dynamic { " dynamic" } else { "" };
        format!("{} {}{layout}{dynamic}", self.names[id], Typed(tensor.dtype, &tensor.shape))
    }

    fn values(&self, id: TensorId, contents: &Array) -> String {
        let Array { dtype, shape, data } = contents;
        let sizes = if *shape == self.case.tensors[id].shape {
            String::new()
        } else {
            format!("sized{} ", bracketed(shape))
        };
        if let Some(drawn) = contents.drawn() {
            return format!("{sizes}draw({})", recipe(drawn));
        }
        let text = |number: Number| number.text(*dtype);
        let data: Vec<_> = data.iter().collect();
        if data.len() > 3 && data.iter().all(|number| *number == data[0]) {
            return format!("{sizes}fill({})", text(data[0]));
        }
        if data.len() > 8 && ramp(data[0], *dtype).zip(&data).all(|(step, number)| step == *number)
        {
            return format!("{sizes}ramp({})", text(data[0]));
        }
        let lines: Vec<_> =
            data.chunks(VALUES_PER_LINE).map(|line| self.joined(line, text)).collect();
        format!("{sizes}[{}]", lines.join(",\n    "))
    }

    /// Leading tensors go by position, the rest by name, and defaults are left out.
    fn call(&self, node: &Node) -> String {
        let (mut args, mut by_position) = (Vec::new(), true);
        for (parameter, arg) in node.operator.parameters.iter().zip(&node.args) {
            let is_default = parameter.default.as_ref() == Some(arg);
            by_position &= !is_default
                && matches!(
                    parameter.kind,
                    Kind::Tensor | Kind::Buffer | Kind::Tensors | Kind::Indices
                );
            if by_position {
                args.push(self.argument(parameter, arg));
            } else if !is_default {
                args.push(format!("{}={}", parameter.name, self.argument(parameter, arg)));
            }
        }
        format!("{}({})", node.operator.short_name, args.join(", "))
    }

    fn argument(&self, parameter: &Parameter, arg: &Arg) -> String {
        // A scalar's kind takes part in type promotion, so a float keeps its point.
        let real = |value: f64| if value.is_nan() { "nan".into() } else { format!("{value:?}") };
        match arg {
            Arg::None => "none".into(),
            Arg::Bool(flag) => flag.to_string(),
            Arg::Number(Number::Int(code)) if parameter.kind == Kind::DType => {
                DType::from_code(*code).map_or_else(|| code.to_string(), |dtype| dtype.to_string())
            }
            Arg::Number(Number::Int(value)) => value.to_string(),
            Arg::Number(Number::Real(value)) => real(*value),
            Arg::Text(text) => format!("\"{text}\""),
            Arg::Tensor(id) => self.names[*id].clone(),
            Arg::Ints(items) => bracketed(items),
            Arg::Floats(items) => format!("[{}]", self.joined(items, real)),
            Arg::Bools(items) => bracketed(items),
            Arg::Tensors(ids) => format!(
                "[{}]",
                self.joined(ids, |id| id.map_or("none".into(), |id| self.names[id].clone()))
            ),
        }
    }
}
