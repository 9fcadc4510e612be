//! What an operator takes and gives, and the line that declares it.

use super::Arg;
use crate::tensor::Number;
use crate::tensor::dtype::{self, DType};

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

/// What a parameter is for, so that generators and shrinkers need not know operators.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Data,
    /// Data that a model would hold as a constant.
    Weight,
    /// Positions in another operand.
    Index,
    /// Flags that choose among other operands' elements.
    Mask,
    /// Names dimensions.
    Dim,
    /// A dimension order.
    Order,
    /// A scalar that must fit the result's dtype.
    Value,
    /// Of quantized integers. The zero point follows it.
    Scale,
    /// The least or the greatest quantized integer.
    Limit,
    /// A place in a cache, which is never counted from the end.
    Position,
}

/// What an operator does in a quantized graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Quantize,
    Dequantize,
    /// It works out scales from the data.
    Choose,
}

#[derive(Debug)]
pub struct Parameter {
    pub name: &'static str,
    pub kind: Kind,
    pub role: Role,
    /// That of a tensor in an ordinary call, unless it is the call's own.
    pub dtype: Option<DType>,
    pub optional: bool,
    pub default: Option<Arg>,
    neutral: Option<Arg>,
}

impl Parameter {
    /// Whether it holds positions or flags, so that its dtype and values are not data.
    pub fn steers(&self) -> bool {
        matches!(self.role, Role::Index | Role::Mask)
    }

    /// What stands in an ordinary call in place of `arg`, if one value is more ordinary than others.
    pub fn usual_value(&self, arg: &Arg) -> Option<Arg> {
        match (&self.neutral, arg) {
            _ if self.default.is_some() => self.default.clone(),
            (&Some(Arg::Bool(item)), Arg::Bools(items)) => {
                Some(Arg::Bools(vec![item; items.len()]))
            }
            (&Some(Arg::Number(Number::Int(item))), Arg::Ints(items)) => {
                Some(Arg::Ints(vec![item; items.len()]))
            }
            (neutral, _) => neutral.clone(),
        }
    }
}

/// The operators that are chosen together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Set {
    /// ExecuTorch's portable library, which a run covers by default.
    Portable,
    /// The program format's own operators on sizes and numbers.
    Primitives,
    /// Those that only ExecuTorch's optimized library has.
    Optimized,
    /// Those of `torch.nn` that the exporter decomposes, unless a partitioner keeps them whole.
    Layers,
    Quantized,
    /// Attention, its caches, and the other operators of language models.
    Llm,
    /// The user's own.
    Defined,
}

impl Set {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "portable" => Some(Self::Portable),
            "primitives" => Some(Self::Primitives),
            "optimized" => Some(Self::Optimized),
            "layers" => Some(Self::Layers),
            "quantized" => Some(Self::Quantized),
            "llm" => Some(Self::Llm),
            "defined" => Some(Self::Defined),
            _ => None,
        }
    }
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
    /// Its position in the table of operators.
    pub index: usize,
    /// The full name, such as `aten::add.out`.
    pub name: &'static str,
    /// The name without its namespace, unless another operator has that or it is the user's.
    pub short_name: &'static str,
    pub set: Set,
    pub parameters: Vec<Parameter>,
    pub results: Results,
    /// It works values out, as against moving or making them.
    pub computes: bool,
    /// Its operands are matched element by element, so unequal shapes mean broadcasting.
    pub broadcasts: bool,
    /// Each element of its result comes from those at the same place, so it may work in place.
    pub is_elementwise: bool,
    /// The sign of each zero that it gives is defined.
    pub is_signed: bool,
    /// Its results are drawn at random.
    pub is_random: bool,
    /// ExecuTorch's exporter decomposes or replaces it.
    pub is_rewritten: bool,
    pub stage: Option<Stage>,
}

impl PartialEq for Signature {
    fn eq(&self, other: &Self) -> bool {
        self.index == other.index
    }
}

impl Signature {
    /// Reads a line as `ops/signatures.txt` has them.
    pub fn parse(line: &'static str, set: Set, index: usize) -> Option<Self> {
        const FACTS: [&str; 6] =
            ["computes", "broadcasts", "elementwise", "signed", "random", "rewritten"];
        const STAGES: [(&str, Stage); 3] = [
            ("quantizes", Stage::Quantize),
            ("dequantizes", Stage::Dequantize),
            ("chooses", Stage::Choose),
        ];
        let (call, outcome) = line.split_once(" -> ")?;
        let mut outcome = outcome.split(' ');
        let results = match outcome.next()? {
            "list" => Results::List,
            "self" => Results::InPlace,
            "number" => Results::Number,
            "view" => Results::View,
            "nothing" => Results::Nothing,
            count => Results::Fixed(count.parse().ok()?),
        };
        let is_known = |fact: &&str| FACTS.contains(fact) || STAGES.iter().any(|it| it.0 == *fact);
        let facts: Vec<_> =
            outcome.map(|fact| Some(fact).filter(is_known)).collect::<Option<_>>()?;
        let [computes, broadcasts, is_elementwise, is_signed, is_random, is_rewritten] =
            FACTS.map(|it| facts.contains(&it));
        let mut words = call.split(' ');
        let name = words.next()?;
        let short_name = name.split_once("::")?.1;
        let parameters = words.map(parameter).collect::<Option<_>>()?;
        Some(Self {
            index,
            name,
            short_name,
            set,
            parameters,
            results,
            computes,
            broadcasts,
            is_elementwise,
            is_signed,
            is_random,
            is_rewritten,
            stage: STAGES.iter().find(|(name, _)| facts.contains(name)).map(|&(_, stage)| stage),
        })
    }

    /// The short name without its overload.
    pub fn base_name(&self) -> &'static str {
        self.short_name.split('.').next().unwrap_or_default()
    }

    pub fn is_primitive(&self) -> bool {
        self.set == Set::Primitives
    }
}

fn parameter(word: &'static str) -> Option<Parameter> {
    let split = |text: &'static str, mark| {
        text.split_once(mark).map_or((text, None), |(start, end)| (start, Some(end)))
    };
    let (name, rest) = word.split_once(':')?;
    let (rest, role) = split(rest, '@');
    let (rest, neutral) = split(rest, '~');
    let (kind, default) = split(rest, '=');
    let (kind, dtype) = split(kind, '/');
    let dtype = dtype.map_or(Some(None), |name| dtype::parse(name).map(Some))?;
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
    let role = match role {
        None => Role::Data,
        Some("weight") => Role::Weight,
        Some("index") => Role::Index,
        Some("mask") => Role::Mask,
        Some("dim") => Role::Dim,
        Some("order") => Role::Order,
        Some("value") => Role::Value,
        Some("scale") => Role::Scale,
        Some("limit") => Role::Limit,
        Some("position") => Role::Position,
        Some(_) => return None,
    };
    let neutral = match neutral {
        Some("any") => None,
        Some(text) => Some(value(text)?),
        None if optional => Some(Arg::None),
        None => (kind == Kind::Bool).then_some(Arg::Bool(false)),
    };
    let default = default.map_or(Some(None), |text| value(text).map(Some))?;
    Some(Parameter { name, kind, role, dtype, optional, default, neutral })
}

fn value(text: &str) -> Option<Arg> {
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
