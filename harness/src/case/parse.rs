//! Reads a fixture. `docs/fixtures.md` has the grammar.

use std::collections::{HashMap, HashSet};

use opgauge_runtime::MAX_RANK;

use super::lex::{Lexer, Position, SyntaxError, Token};
use super::print::{VERSION, ramp};
use super::recipe::{choice, recipe};
use super::{
    Arg, Case, Declared, Kind, MAX_ELEMENTS, Node, Parameter, Placement, Poison, Results,
    Signature, Source, Step, TensorId,
};
use crate::support::text::suggestion;
use crate::tensor::dtype::{self, ALL, DType, int_range, is_integral, parts};
use crate::tensor::{Array, Number, Order, Shape, Typed, channels_last, element_count};

/// The largest fixture file that is read.
pub const MAX_FIXTURE_BYTES: u64 = 16 << 20;
/// The most elements that a fixture's tensors may have together, over all its steps.
const MAX_FIXTURE_ELEMENTS: usize = 1 << 24;
/// The most tensors in a fixture; likewise calls, outputs and steps.
const MAX_ITEMS: usize = 4096;
const KEYWORDS: [&str; 6] = ["input", "const", "state", "output", "expect", "step"];
const BRACKETS: [char; 2] = ['[', ']'];

type Parsed<T> = Result<T, SyntaxError>;

/// Finds an operator by its name, or else gives a hint for the end of a message.
type Lookup = fn(&str) -> Result<&'static Signature, String>;

/// Gives the case, and where each of its calls stands in the text.
pub fn parse(text: &str, operators: Lookup) -> Parsed<(Case, Vec<Position>)> {
    let case = Case { steps: vec![Step::default()], ..Case::default() };
    let mut parser = Parser {
        lexer: Lexer::new(text),
        operators,
        case,
        names: HashMap::new(),
        outputs: HashSet::new(),
        calls: Vec::new(),
        elements: 0,
        memory_at: Position::default(),
    };
    parser.file()?;
    Ok((parser.case, parser.calls))
}

struct Parser<'a> {
    lexer: Lexer<'a>,
    operators: Lookup,
    case: Case,
    names: HashMap<&'a str, TensorId>,
    outputs: HashSet<TensorId>,
    calls: Vec<Position>,
    elements: usize,
    /// Of the last setting of memory.
    memory_at: Position,
}

impl<'a> Parser<'a> {
    fn file(&mut self) -> Parsed<()> {
        while self.lexer.eat(Token::Newline) {}
        self.lexer.word("the header \"opgauge 1\"", |word| (word == "opgauge").then_some(()))?;
        let position = self.lexer.position;
        let version: u32 = self.lexer.word("a version", |word| word.parse().ok())?;
        if version != VERSION {
            return position.error(format!(
                "this is a fixture of version {version}; this opgauge reads version {VERSION}"
            ));
        }
        while self.lexer.token != Token::End {
            if !self.lexer.eat(Token::Newline) {
                return self.lexer.unexpected("the end of the line");
            }
            if !matches!(self.lexer.token, Token::Newline | Token::End) {
                self.statement()?;
            }
        }
        match (self.case.nodes.is_empty(), self.case.outputs.is_empty()) {
            (true, _) => self.lexer.position.error("the fixture calls no operator"),
            (_, true) => self.lexer.position.error("the fixture has no \"output\" line"),
            _ => self.check_memory(),
        }
    }

    fn statement(&mut self) -> Parsed<()> {
        let (position, first_step) = (self.lexer.position, self.case.steps.len() == 1);
        let Token::Word(word) = self.lexer.token else {
            return self.lexer.unexpected("a statement");
        };
        if !first_step && !["input", "expect", "step"].contains(&word) {
            return self.lexer.unexpected("\"input\", \"expect\" or \"step\" after the first step");
        }
        if !KEYWORDS.contains(&word) {
            let declares =
                matches!(self.lexer.second(), Token::Word(next) if dtype::parse(next).is_some());
            // These are no keywords, so that a tensor may have such a name.
            match word {
                "memory" if !declares => return self.memory(),
                "export" if !declares => return self.export(),
                _ => {}
            }
            let misspelt = suggestion(word, KEYWORDS.into_iter().chain(["memory", "export"]));
            if !declares && self.lexer.second() != Token::Mark('(') && !misspelt.is_empty() {
                return position.error(format!("unknown statement {}{misspelt}", self.lexer.token));
            }
            return self.node();
        }
        self.lexer.advance();
        match word {
            "output" => self.outputs(),
            "expect" => self.expectation(),
            "step" => self.next_step(position),
            "input" if !first_step => self.later_input(),
            _ => self.leaf(word),
        }
    }

    fn step(&mut self) -> &mut Step {
        self.case.steps.last_mut().expect("there is always a step")
    }

    /// Inputs that a step leaves out keep their values.
    fn next_step(&mut self, position: Position) -> Parsed<()> {
        if self.step().expects_error {
            return position.error("no step can follow one that expects an error");
        }
        let inputs = self.step().inputs.clone();
        let elements = inputs.iter().map(Array::len).sum();
        self.case.steps.push(Step { inputs, ..Step::default() });
        self.spend(position, elements)
    }

    fn spend(&mut self, position: Position, elements: usize) -> Parsed<()> {
        self.elements = self.elements.saturating_add(elements);
        if self.elements > MAX_FIXTURE_ELEMENTS {
            return position
                .error(format!("a fixture may have at most {MAX_FIXTURE_ELEMENTS} elements"));
        }
        let Case { tensors, nodes, outputs, steps, .. } = &self.case;
        if tensors.len().max(nodes.len()).max(outputs.len()).max(steps.len()) > MAX_ITEMS {
            return position.error(format!(
                "a fixture may have at most {MAX_ITEMS} tensors, calls, outputs or steps"
            ));
        }
        Ok(())
    }

    fn leaf(&mut self, keyword: &str) -> Parsed<()> {
        let position = self.lexer.position;
        let (name, declared) = self.declaration()?;
        if declared.dynamic && keyword != "input" {
            return position.error("only inputs and results can be dynamic");
        }
        let id = self.declare(position, name, declared)?;
        let contents = self.contents(id)?;
        self.case.tensors[id].source = match keyword {
            "const" => Source::Constant(contents),
            "state" => Source::State(contents),
            _ => {
                self.step().inputs.push(contents);
                Source::Input
            }
        };
        Ok(())
    }

    fn later_input(&mut self) -> Parsed<()> {
        let position = self.lexer.position;
        let id = tensor(&mut self.lexer, &self.names)?;
        let Some(index) = self.case.inputs().position(|input| input == id) else {
            return position.error("this tensor is not an input");
        };
        self.step().inputs[index] = self.contents(id)?;
        Ok(())
    }

    fn outputs(&mut self) -> Parsed<()> {
        loop {
            let (position, id) = (self.lexer.position, tensor(&mut self.lexer, &self.names)?);
            self.case.outputs.push(id);
            // A backend sends a tensor again each time that it is named.
            let is_repeat = !self.outputs.insert(id);
            let elements = element_count(&self.case.tensors[id].shape);
            self.spend(position, if is_repeat { elements } else { 0 })?;
            if !self.lexer.eat(Token::Mark(','))
                || matches!(self.lexer.token, Token::Newline | Token::End)
            {
                return Ok(());
            }
        }
    }

    fn memory(&mut self) -> Parsed<()> {
        enum Setting {
            Placed(Placement),
            Poisoned(Poison),
            InPlace,
            Reloaded,
        }
        loop {
            self.lexer.advance();
            let position = self.lexer.position;
            let placements = Placement::NAMED.map(|(name, it)| (name, Setting::Placed(it)));
            let poisons = Poison::NAMED.map(|(name, it)| (name, Setting::Poisoned(it)));
            let others = [("in_place", Setting::InPlace), ("reloaded", Setting::Reloaded)];
            let settings = placements.into_iter().chain(poisons).chain(others);
            let before = self.case.memory;
            match choice(&mut self.lexer, "setting of memory", settings.collect())? {
                Setting::Placed(placement) => self.case.memory.placement = placement,
                Setting::Poisoned(poison) => self.case.memory.poison = poison,
                Setting::Reloaded => self.case.memory.reloaded = true,
                Setting::InPlace => {
                    self.lexer.expect('(')?;
                    let input = tensor(&mut self.lexer, &self.names)?;
                    self.lexer.expect(')')?;
                    self.case.memory.placement = Placement::InPlace(input);
                }
            }
            let now = self.case.memory;
            if (before.placement != Placement::default() && before.placement != now.placement)
                || (before.poison != Poison::default() && before.poison != now.poison)
            {
                return position.error("this contradicts an earlier setting of memory");
            }
            self.memory_at = position;
            if self.lexer.token != Token::Mark(',') {
                return Ok(());
            }
            if matches!(self.lexer.second(), Token::Newline | Token::End) {
                self.lexer.advance();
                return Ok(());
            }
        }
    }

    fn export(&mut self) -> Parsed<()> {
        enum Setting {
            ControlFlow,
            Methods,
            MultipleOf,
        }
        self.lexer.advance();
        let export = self.case.export.get_or_insert_default();
        while !matches!(self.lexer.token, Token::Newline | Token::End) {
            let settings = vec![
                ("control_flow", Setting::ControlFlow),
                ("methods", Setting::Methods),
                ("multiple_of", Setting::MultipleOf),
            ];
            match choice(&mut self.lexer, "setting of the export", settings)? {
                Setting::ControlFlow => export.control_flow = true,
                Setting::Methods => export.methods = true,
                Setting::MultipleOf => {
                    self.lexer.expect('(')?;
                    let factor = |word: &str| word.parse().ok().filter(|&factor| factor > 1);
                    export.multiple_of = Some(self.lexer.word("a whole number over 1", factor)?);
                    self.lexer.expect(')')?;
                }
            }
            if !self.lexer.eat(Token::Mark(',')) {
                break;
            }
        }
        Ok(())
    }

    /// A setting that has no effect would make a test that checks less than it says.
    fn check_memory(&self) -> Parsed<()> {
        let (asked, effective) = (self.case.memory, self.case.memory_in_effect());
        let why = match asked.placement {
            _ if asked.reloaded != effective.reloaded => "reloaded needs a const of a float dtype",
            placement if placement == effective.placement => return Ok(()),
            Placement::InPlace(_) => {
                "in_place needs one valid, elementwise call, and a static input of its result's type"
            }
            _ => "this placement needs an input with elements, and no call that changes an input",
        };
        self.memory_at.error(why)
    }

    fn expectation(&mut self) -> Parsed<()> {
        if self.lexer.second() != Token::Mark('=') && self.lexer.eat(Token::Word("error")) {
            self.step().expects_error = true;
            return Ok(());
        }
        let position = self.lexer.position;
        let id = tensor(&mut self.lexer, &self.names)?;
        if !self.outputs.contains(&id) {
            return position
                .error("only an output can be expected; name it in an \"output\" line first");
        }
        let contents = self.contents(id)?;
        self.step().expected.push((id, contents));
        Ok(())
    }

    fn declaration(&mut self) -> Parsed<(&'a str, Declared)> {
        let is_name = |word: &&str| {
            !word.starts_with(|c: char| c.is_numeric())
                && word.chars().all(|c| c.is_alphanumeric() || c == '_')
                && !KEYWORDS.contains(word)
                && !word.eq_ignore_ascii_case("none")
        };
        let name = self.lexer.word("a name for the tensor", |word| Some(word).filter(is_name))?;
        let dtype = dtype(&mut self.lexer)?;
        let mut declared = Declared {
            name: name.into(),
            ..Declared::new(dtype, &shape(&mut self.lexer)?, Source::Result)
        };
        while let Token::Word(word) = self.lexer.token {
            let (position, rank) = (self.lexer.position, declared.shape.len());
            self.lexer.advance();
            match word {
                "dynamic" => declared.dynamic = true,
                "channels_last" => match channels_last(rank) {
                    Some(order) => declared.order = order,
                    None => return position.error("channels_last needs rank 4 or 5"),
                },
                "order" => {
                    let order = self.lexer.list(BRACKETS, |lexer| {
                        lexer.word("a dimension", |word| word.parse().ok())
                    })?;
                    if order.len() != rank || !(0..rank as u8).all(|dim| order.contains(&dim)) {
                        return position.error(format!(
                            "the order must name each of the {rank} dimensions once"
                        ));
                    }
                    declared.order = Order::from_vec(order);
                }
                _ => {
                    let hint = suggestion(word, ["dynamic", "channels_last", "order"]);
                    return position
                        .error(format!("expected '=', found {}{hint}", Token::Word(word)));
                }
            }
        }
        Ok((name, declared))
    }

    fn declare(
        &mut self,
        position: Position,
        name: &'a str,
        declared: Declared,
    ) -> Parsed<TensorId> {
        let elements = element_count(&declared.shape);
        if self.names.insert(name, self.case.tensors.len()).is_some() {
            return position.error(format!("\"{name}\" is declared twice"));
        }
        self.case.tensors.push(declared);
        self.spend(position, elements)?;
        Ok(self.case.tensors.len() - 1)
    }

    /// `= values`, for a tensor that is already declared.
    fn contents(&mut self, id: TensorId) -> Parsed<Array> {
        self.lexer.expect('=')?;
        let (position, Declared { dtype, shape: bound, dynamic, .. }) =
            (self.lexer.position, self.case.tensors[id].clone());
        let shape = if self.lexer.eat(Token::Word("sized")) {
            shape(&mut self.lexer)?
        } else {
            bound.clone()
        };
        let fits =
            shape.len() == bound.len() && shape.iter().zip(&bound).all(|(size, most)| size <= most);
        if shape != bound && !(dynamic && fits) {
            return position
                .error(format!("these sizes do not fit the declared {}", Typed(dtype, &bound)));
        }
        let count = element_count(&shape) * parts(dtype);
        if !self.case.outputs.is_empty() {
            self.spend(position, count)?;
        }
        let data = match self.lexer.token {
            Token::Word("draw") => {
                return Ok(Array::from_drawn(dtype, recipe(&mut self.lexer, &shape)?));
            }
            Token::Word(pattern @ ("fill" | "ramp")) => {
                self.lexer.advance();
                self.lexer.expect('(')?;
                let first = element(&mut self.lexer, dtype)?;
                self.lexer.expect(')')?;
                if pattern == "fill" {
                    vec![first; count]
                } else {
                    ramp(first, dtype).take(count).collect()
                }
            }
            Token::Mark('[') => self.lexer.list(BRACKETS, |lexer| element(lexer, dtype))?,
            _ => {
                return self
                    .lexer
                    .unexpected("a list of values, fill(...), ramp(...) or draw(...)");
            }
        };
        if data.len() != count {
            return position.error(format!(
                "{} needs {count} values, not {}",
                Typed(dtype, &shape),
                data.len()
            ));
        }
        Ok(Array::new(dtype, &shape, data))
    }

    fn node(&mut self) -> Parsed<()> {
        let mut declarations = Vec::new();
        while self.lexer.second() != Token::Mark('(') {
            declarations.push((self.lexer.position, self.declaration()?));
            if !self.lexer.eat(Token::Mark(',')) {
                self.lexer.expect('=')?;
                break;
            }
        }
        let position = self.lexer.position;
        let name = self.lexer.word("an operator", Some)?;
        let operator = (self.operators)(name).or_else(|hint| {
            position.error(format!("unknown operator {}{hint}", Token::Word(name)))
        })?;
        let args = self.arguments(position, operator)?;
        let wanted = match operator.results {
            Results::Fixed(count) => count,
            Results::List => declarations.len().max(1),
            Results::InPlace | Results::Nothing => 0,
            Results::Number | Results::View => 1,
        };
        if declarations.len() != wanted {
            return position
                .error(format!("{name} gives {wanted} results, not {}", declarations.len()));
        }
        let results = declarations
            .into_iter()
            .map(|(position, (name, declared))| self.declare(position, name, declared));
        let node = Node { operator, args, results: results.collect::<Parsed<_>>()? };
        self.case.nodes.push(node);
        self.calls.push(position);
        self.spend(position, 0)
    }

    fn arguments(&mut self, call: Position, operator: &Signature) -> Parsed<Vec<Arg>> {
        let (parameters, name) = (&operator.parameters, operator.short_name);
        let mut given: Vec<Option<Arg>> = vec![None; parameters.len()];
        let mut next = 0;
        self.lexer.list(['(', ')'], |lexer| {
            let position = lexer.position;
            if lexer.second() == Token::Mark('=') {
                let key = lexer.word("an argument's name", Some)?;
                let Some(index) = parameters.iter().position(|parameter| parameter.name == key)
                else {
                    let hint = suggestion(key, parameters.iter().map(|parameter| parameter.name));
                    return position
                        .error(format!("{name} has no argument {}{hint}", Token::Word(key)));
                };
                lexer.advance();
                next = index;
            }
            let Some(parameter) = parameters.get(next) else {
                return position.error(format!("{name} takes only {} arguments", parameters.len()));
            };
            if given[next].replace(argument(lexer, parameter, &self.names)?).is_some() {
                return position.error(format!("argument \"{}\" is given twice", parameter.name));
            }
            next += 1;
            Ok(())
        })?;
        let args = parameters.iter().zip(given).map(|(parameter, arg)| {
            match arg.or_else(|| parameter.default.clone()) {
                Some(arg) => Ok(arg),
                None => call.error(format!("{name} needs the argument \"{}\"", parameter.name)),
            }
        });
        args.collect()
    }
}

fn tensor(lexer: &mut Lexer, names: &HashMap<&str, TensorId>) -> Parsed<TensorId> {
    let position = lexer.position;
    let name = lexer.word("a tensor's name", Some)?;
    match names.get(name) {
        Some(&id) => Ok(id),
        None => position.error(format!(
            "unknown tensor {}{}",
            Token::Word(name),
            suggestion(name, names.keys().copied())
        )),
    }
}

fn dtype(lexer: &mut Lexer) -> Parsed<DType> {
    let position = lexer.position;
    let name = lexer.word("a dtype such as f32", Some)?;
    match dtype::parse(name) {
        Some(dtype) => Ok(dtype),
        None => {
            position.error(format!("unknown dtype {}; it must be one of {ALL}", Token::Word(name)))
        }
    }
}

fn shape(lexer: &mut Lexer) -> Parsed<Shape> {
    let position = lexer.position;
    let sizes: Vec<usize> =
        lexer.list(BRACKETS, |lexer| lexer.word("a size", |word| word.parse().ok()))?;
    let nonzero: Shape = sizes.iter().map(|&size| size.max(1)).collect();
    if sizes.len() > MAX_RANK || element_count(&nonzero) > MAX_ELEMENTS {
        return position.error(format!(
            "a tensor may have at most {MAX_RANK} dimensions and {MAX_ELEMENTS} elements"
        ));
    }
    Ok(sizes.into())
}

pub(super) fn flag(word: &str) -> Option<bool> {
    word.to_ascii_lowercase().parse().ok()
}

fn element(lexer: &mut Lexer, dtype: DType) -> Parsed<Number> {
    if !is_integral(dtype) {
        return lexer.word("a number", |word| {
            word.parse().ok().map(|value| Number::Real(value).stored_as(dtype))
        });
    }
    let (min, max) = int_range(dtype);
    lexer.word(&format!("a whole number from {min} to {max}"), |word| {
        let value = word
            .trim_end_matches(".0")
            .parse()
            .ok()
            .or(flag(word).filter(|_| dtype == DType::Bool).map(i64::from));
        value.filter(|value| (min..=max).contains(value)).map(Number::Int)
    })
}

fn argument(
    lexer: &mut Lexer,
    parameter: &Parameter,
    names: &HashMap<&str, TensorId>,
) -> Parsed<Arg> {
    let none = |lexer: &mut Lexer| lexer.eat(Token::Word("none")) || lexer.eat(Token::Word("None"));
    if parameter.optional && none(lexer) {
        return Ok(Arg::None);
    }
    let int = |lexer: &mut Lexer| lexer.word("a whole number", |word| word.parse().ok());
    let real = |lexer: &mut Lexer| lexer.word("a number", |word| word.parse().ok());
    let boolean = |lexer: &mut Lexer| lexer.word("true or false", flag);
    Ok(match parameter.kind {
        Kind::Tensor | Kind::Buffer => Arg::Tensor(tensor(lexer, names)?),
        Kind::Tensors => {
            Arg::Tensors(lexer.list(BRACKETS, |lexer| tensor(lexer, names).map(Some))?)
        }
        Kind::Indices => Arg::Tensors(lexer.list(BRACKETS, |lexer| {
            if none(lexer) { Ok(None) } else { tensor(lexer, names).map(Some) }
        })?),
        Kind::Scalar => lexer.word("a number", |word| {
            let number = word.parse().map(Number::Int).or_else(|_| word.parse().map(Number::Real));
            flag(word).map(Arg::Bool).or(number.ok().map(Arg::Number))
        })?,
        Kind::Int => Arg::Number(Number::Int(int(lexer)?)),
        Kind::Float => Arg::Number(Number::Real(real(lexer)?)),
        Kind::Bool => Arg::Bool(boolean(lexer)?),
        Kind::DType => Arg::Number(Number::Int(dtype(lexer)? as i64)),
        Kind::Ints => Arg::Ints(lexer.list(BRACKETS, int)?),
        Kind::Floats => Arg::Floats(lexer.list(BRACKETS, real)?),
        Kind::Bools => Arg::Bools(lexer.list(BRACKETS, boolean)?),
        Kind::Text => match lexer.token {
            Token::Quoted(text) => {
                lexer.advance();
                Arg::Text(text.into())
            }
            _ => return lexer.unexpected("text in quotes"),
        },
    })
}
