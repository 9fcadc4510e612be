//! The operators' names, parameters and defaults, read from `signatures.txt`.

use std::sync::LazyLock;

use super::Arg;
use crate::support::text::suggestion;
use crate::tensor::Number;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Tensor,
    /// A tensor that the operator may change.
    Buffer,
    Tensors,
    /// A list of tensors, any of which may be `none`.
    Indices,
    Scalar,
    Int,
    Float,
    Bool,
    Text,
    DType,
    Ints,
    Floats,
    Bools,
}

#[derive(Debug)]
pub struct Parameter {
    pub name: &'static str,
    pub kind: Kind,
    pub optional: bool,
    pub default: Option<Arg>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Results {
    Fixed(usize),
    List,
    InPlace,
    /// An integer, double or bool that is no tensor. A case declares it with rank 0.
    Number,
    /// A tensor over its operand's memory.
    View,
    /// Like `InPlace`, with no slot for a return value.
    Nothing,
}

#[derive(Debug)]
pub struct Signature {
    /// Its position in [`Signature::all`].
    pub index: usize,
    /// The full name, such as `aten::add.out`.
    pub name: &'static str,
    pub parameters: Vec<Parameter>,
    pub results: Results,
}

impl PartialEq for Signature {
    fn eq(&self, other: &Self) -> bool {
        self.index == other.index
    }
}

static ALL: LazyLock<Vec<Signature>> = LazyLock::new(|| {
    let lines = include_str!("signatures.txt").lines().filter(|line| !line.starts_with('#'));
    lines
        .enumerate()
        .map(|(index, line)| {
            signature(index, line).unwrap_or_else(|| panic!("bad signature: {line}"))
        })
        .collect()
});

impl Signature {
    pub fn all() -> &'static [Self] {
        &ALL
    }

    /// Finds an operator by its name, with or without the namespace.
    pub fn named(name: &str) -> Option<&'static Self> {
        ALL.iter().find(|signature| signature.name == name || signature.short_name() == name)
    }

    /// Whether it is part of the program format's own machinery, and not one of PyTorch's tensor operators.
    pub fn is_primitive(&self) -> bool {
        matches!(self.results, Results::Number | Results::View | Results::Nothing)
    }

    /// Whether it is one of the 214 operators of ExecuTorch's portable library, which a run covers by default.
    pub fn is_standard(&self) -> bool {
        !self.is_primitive() && self.name != "aten::linear.out"
    }

    /// The nearest name to one that no operator has, worded for the end of a message.
    pub fn hint(name: &str) -> String {
        suggestion(name.trim_start_matches("aten::"), Self::all().iter().map(Self::short_name))
    }

    /// The name without its namespace.
    pub fn short_name(&self) -> &'static str {
        self.name.split_once("::").map_or(self.name, |(_, short)| short)
    }
}

fn signature(index: usize, line: &'static str) -> Option<Signature> {
    let (call, results) = line.split_once(" -> ")?;
    let mut words = call.split(' ');
    let results = match results {
        "list" => Results::List,
        "self" => Results::InPlace,
        "number" => Results::Number,
        "view" => Results::View,
        "nothing" => Results::Nothing,
        count => Results::Fixed(count.parse().ok()?),
    };
    Some(Signature {
        index,
        name: words.next()?,
        parameters: words.map(parameter).collect::<Option<_>>()?,
        results,
    })
}

fn parameter(word: &'static str) -> Option<Parameter> {
    let (name, rest) = word.split_once(':')?;
    let (kind, default) = match rest.split_once('=') {
        Some((kind, text)) => (kind, Some(default(text)?)),
        None => (rest, None),
    };
    let optional = kind.ends_with('?');
    let kind = match kind.trim_end_matches('?') {
        "tensor" => Kind::Tensor,
        "buffer" => Kind::Buffer,
        "tensors" => Kind::Tensors,
        "indices" => Kind::Indices,
        "scalar" => Kind::Scalar,
        "int" => Kind::Int,
        "float" => Kind::Float,
        "bool" => Kind::Bool,
        "text" => Kind::Text,
        "dtype" => Kind::DType,
        "ints" => Kind::Ints,
        "floats" => Kind::Floats,
        "bools" => Kind::Bools,
        _ => return None,
    };
    Some(Parameter { name, kind, optional, default })
}

fn default(text: &str) -> Option<Arg> {
    Some(match text.as_bytes() {
        b"none" => Arg::None,
        b"true" | b"false" => Arg::Bool(text == "true"),
        [b'"', .., b'"'] => Arg::Text(text.trim_matches('"').into()),
        [b'[', .., b']'] => Arg::Ints(
            text.trim_matches(['[', ']'])
                .split_terminator(',')
                .map(|item| item.parse().ok())
                .collect::<Option<_>>()?,
        ),
        _ => Arg::Number(
            text.parse().map(Number::Int).or_else(|_| text.parse().map(Number::Real)).ok()?,
        ),
    })
}
