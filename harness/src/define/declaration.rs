//! The inputs that a defined operator takes, as `harness/python/opgauge/_define.py` has parsed them.

use std::sync::atomic::AtomicUsize;

use anyhow::{Result, anyhow, ensure};
use serde::Deserialize;

use super::body::{Body, Domain};
use crate::bound::{Accepted, Bound};
use crate::case::Arg;
use crate::ops::Call;
use crate::tensor::dtype::{self, DType, DTypes, REAL, int_range};
use crate::tensor::float::Format;
use crate::tensor::{Class, Elements, Number, Shape, element_count};

#[derive(Deserialize)]
pub struct Declaration {
    pub name: String,
    pub inputs: Vec<Input>,
    pub sizes: Vec<Size>,
    /// What `T` may be.
    dtypes: Vec<String>,
    /// Each size with an input and a dimension that tell it, once the sizes before it here are known.
    solution: Vec<(usize, usize, usize)>,
}

#[derive(Deserialize)]
pub struct Input {
    pub name: String,
    /// `None` for `T`.
    dtype: Option<String>,
    /// `None` for a number.
    shape: Option<Vec<Formula>>,
    values: Option<Values>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Values {
    Ints(Formula, Formula),
    Reals(f64, f64),
}

#[derive(Deserialize)]
pub struct Size {
    pub name: String,
    /// The most that has been drawn.
    #[serde(skip)]
    pub reached: AtomicUsize,
    pub least: usize,
    /// The most that is drawn.
    pub most: usize,
    /// Whether the user gave the range. If not, a model or a fixture may go beyond it.
    pub is_given: bool,
    /// It is a multiple of this.
    step: usize,
}

/// A sum of products of sizes, each with a coefficient, over a divisor.
#[derive(Deserialize)]
struct Formula {
    terms: Vec<(i64, Vec<usize>)>,
    divisor: i64,
    /// If not, a dimension has only the sizes that divide exactly.
    rounds_down: bool,
}

/// All that a trace depends on.
#[derive(Clone, Debug, PartialEq)]
pub enum Argument {
    Tensor(DType, Shape),
    Number(Number),
}

impl Argument {
    pub fn of(c: &Call, arg: usize) -> Self {
        match c.args[arg] {
            Arg::Tensor(_) => Self::Tensor(c.tensor(arg).dtype, c.tensor(arg).shape.clone()),
            _ => Self::Number(c.number(arg)),
        }
    }

    pub fn len(&self) -> usize {
        if let Self::Tensor(_, shape) = self { element_count(shape) } else { 1 }
    }
}

impl Size {
    pub fn nearest(&self, wanted: usize) -> usize {
        let size = wanted.clamp(self.least, self.most).next_multiple_of(self.step);
        if size > self.most { size - self.step } else { size }
    }
}

impl Formula {
    fn numerator(&self, sizes: &[usize]) -> i64 {
        let term = |(coefficient, names): &(i64, Vec<usize>)| {
            names.iter().map(|&name| sizes[name] as i64).fold(*coefficient, i64::saturating_mul)
        };
        self.terms.iter().map(term).fold(0, i64::saturating_add)
    }

    fn dimension(&self, sizes: &[usize]) -> Option<usize> {
        let numerator = usize::try_from(self.numerator(sizes)).ok()?;
        let divisor = self.divisor as usize;
        (self.rounds_down || numerator.is_multiple_of(divisor)).then(|| numerator / divisor)
    }
}

impl Input {
    fn own_dtype(&self) -> Option<DType> {
        self.dtype.as_deref().and_then(dtype::parse)
    }

    fn shape(&self, sizes: &[usize]) -> Option<Shape> {
        self.shape.iter().flatten().map(|formula| formula.dimension(sizes)).collect()
    }

    /// The range of values that the user gave it.
    pub fn class(&self, sizes: &[usize]) -> Option<Class> {
        Some(match self.values.as_ref()? {
            Values::Ints(lo, hi) => {
                let (min, max) = self
                    .own_dtype()
                    .filter(|_| self.shape.is_some())
                    .map_or((i64::MIN, i64::MAX), int_range);
                let [lo, hi] =
                    [lo, hi].map(|it| it.numerator(sizes).div_euclid(it.divisor).clamp(min, max));
                Class::Ints(lo, hi.max(lo))
            }
            &Values::Reals(lo, hi) => Class::Reals(lo, hi),
        })
    }

    /// `inferred` holds unless the user gave a range.
    pub fn admits(&self, operand: &Accepted, sizes: &[usize], inferred: Option<&Domain>) -> bool {
        let mut values = operand.data.iter().filter_map(|cell| cell.number()).map(Number::to_f64);
        let range = match (self.class(sizes), inferred) {
            (Some(Class::Ints(lo, hi)), _) => Bound::range(lo as f64, hi as f64),
            (Some(Class::Reals(lo, hi)), _) => Bound::range(lo, hi),
            (_, Some(domain)) => return values.all(|value| domain.has(value as i64)),
            _ => return true,
        };
        let range = range.hull(range.map(|end| Format::of(operand.dtype).round(end)));
        values.all(|value| range.contains(value))
    }
}

impl Declaration {
    fn tensors(&self) -> impl Iterator<Item = &Input> {
        self.inputs.iter().filter(|input| input.shape.is_some())
    }

    /// The position of the input whose dtype stands for the call.
    fn subject(&self) -> usize {
        let first = |test: fn(&Input) -> bool| {
            self.inputs.iter().position(|it| it.shape.is_some() && test(it))
        };
        first(|it| it.dtype.is_none()).or(first(|_| true)).unwrap_or(0)
    }

    /// Those of the subject. It fails if any name of a dtype is unknown.
    pub fn dtypes(&self) -> Result<DTypes> {
        let parse = |name: &String| {
            let dtype = dtype::parse(name).filter(|&dtype| REAL.contains(dtype));
            dtype.ok_or_else(|| anyhow!("unknown dtype {name:?}; it must be one of {REAL}"))
        };
        self.tensors().flat_map(|it| &it.dtype).try_for_each(|name| parse(name).map(drop))?;
        let listed: Vec<_> = self.dtypes.iter().map(parse).collect::<Result<_>>()?;
        ensure!(!listed.is_empty(), "`dtypes` is empty");
        Ok(self.inputs[self.subject()]
            .own_dtype()
            .map_or(DTypes::of(&listed), |own| DTypes::of(&[own])))
    }

    /// As a line of `ops/signatures.txt`.
    pub fn signature(&self, body: &Body) -> String {
        let parameters = self.inputs.iter().enumerate().map(|(position, input)| {
            let kind = match (&input.shape, &input.values, input.own_dtype()) {
                (None, Some(Values::Ints(..)), _) => "int".into(),
                (None, ..) => "float".into(),
                (_, _, Some(own)) if position != self.subject() => {
                    format!(
                        "tensor/{own}{}",
                        if body.domains[position].is_some() { "@index" } else { "" }
                    )
                }
                _ => "tensor".into(),
            };
            format!(" {}:{kind}", input.name)
        });
        format!("{}{} -> {} computes", self.name, parameters.collect::<String>(), body.results())
    }

    /// `number` chooses each number between two ends.
    pub fn arguments(
        &self,
        dtype: DType,
        sizes: &[usize],
        mut number: impl FnMut(Number, Number) -> Number,
    ) -> Option<Vec<Argument>> {
        let arguments = self.inputs.iter().map(|input| {
            Some(match input.class(sizes).filter(|_| input.shape.is_none()) {
                Some(Class::Ints(lo, hi)) => {
                    Argument::Number(number(Number::Int(lo), Number::Int(hi)))
                }
                Some(Class::Reals(lo, hi)) => {
                    Argument::Number(number(Number::Real(lo), Number::Real(hi)))
                }
                _ => Argument::Tensor(input.own_dtype().unwrap_or(dtype), input.shape(sizes)?),
            })
        });
        arguments.collect()
    }

    /// The sizes that give these shapes, one for each input.
    fn solve(&self, shapes: &[&[usize]]) -> Option<Vec<usize>> {
        let mut sizes = vec![0; self.sizes.len()];
        for &(name, input, dim) in &self.solution {
            let formula = &self.inputs[input].shape.as_ref()?[dim];
            let at_zero = formula.numerator(&sizes);
            sizes[name] = 1;
            let slope = formula.numerator(&sizes).saturating_sub(at_zero);
            let wanted = (*shapes[input].get(dim)? as i64).saturating_mul(formula.divisor);
            let size = wanted.saturating_sub(at_zero).checked_div(slope);
            sizes[name] = size.map_or(Ok(self.sizes[name].least), usize::try_from).ok()?;
        }
        let mut pairs = self.inputs.iter().zip(shapes);
        pairs
            .all(|(input, &shape)| input.shape(&sizes).is_some_and(|own| own[..] == *shape))
            .then_some(sizes)
    }

    /// The sizes of a call, or why the operator does not take it.
    pub fn bind(&self, arguments: &[Argument]) -> Result<Vec<usize>, &'static str> {
        let types = arguments.iter().map(|argument| match argument {
            Argument::Tensor(dtype, shape) => (Some(*dtype), &shape[..]),
            Argument::Number(_) => (None, &[][..]),
        });
        let (dtypes, shapes): (Vec<_>, Vec<_>) = types.unzip();
        let is_declared = |(input, dtype): (&Input, &Option<DType>)| {
            dtype.is_none() || *dtype == input.own_dtype().or(dtypes[self.subject()])
        };
        if !self.inputs.iter().zip(&dtypes).all(is_declared) {
            return Err("an input's dtype is not the declared one");
        }
        let sizes = self.solve(&shapes).ok_or("the shapes are not the declared ones")?;
        let is_inside = |(size, &value): (&Size, &usize)| {
            value >= size.least && (value <= size.most || !size.is_given)
        };
        self.sizes
            .iter()
            .zip(&sizes)
            .all(is_inside)
            .then_some(sizes)
            .ok_or("a size is outside its range")
    }

    /// The shapes of the tensors with one size lowered, by the longest steps first.
    pub fn smaller_shapes(&self, shapes: &[Shape]) -> Vec<Vec<Shape>> {
        let mut given = shapes.iter();
        let all = self
            .inputs
            .iter()
            .map(|it| it.shape.as_ref().and_then(|_| given.next()).map_or(&[][..], |it| it));
        let Some(sizes) = self.solve(&all.collect::<Vec<_>>()) else { return Vec::new() };
        let mut smaller = Vec::new();
        for halvings in 0..usize::BITS {
            for (name, size) in self.sizes.iter().enumerate() {
                let mut lowered = sizes.clone();
                lowered[name] -=
                    ((sizes[name].saturating_sub(size.least) / size.step) >> halvings) * size.step;
                let shapes =
                    self.tensors().map(|input| input.shape(&lowered)).collect::<Option<_>>();
                smaller.extend(shapes.filter(|_| lowered != sizes));
            }
        }
        smaller
    }
}
