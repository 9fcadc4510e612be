//! A method as plain data. Every index and range in it has been checked.

#![allow(missing_docs)]

use std::ops::Range;

use crate::error::{ensure, error};
use crate::{Result, Scalar, TensorMeta};

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub values: Vec<Value>,
    pub tensors: Vec<TensorSpec>,
    /// Indices of values, as are the outputs.
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    /// Full names, such as `aten::add.out`.
    pub operators: Vec<String>,
    pub delegates: Vec<DelegateSpec>,
    pub instructions: Vec<Instruction>,
    pub arena_sizes: Vec<u64>,
}

#[derive(Clone, Debug)]
pub enum Value {
    None,
    Int(i64),
    Bool(bool),
    Double(f64),
    /// An index into [`Plan::tensors`].
    Tensor(usize),
    String(String),
    /// Indices of values: the numbers can change while the method runs.
    Ints(Vec<usize>),
    Doubles(Vec<f64>),
    Bools(Vec<bool>),
    /// Indices of values.
    Tensors(Vec<Option<usize>>),
}

#[derive(Clone, Debug)]
pub struct TensorSpec {
    /// For a dynamic tensor, the sizes are upper bounds.
    pub meta: TensorMeta,
    pub dynamic: bool,
    pub place: Option<Place>,
    /// A constant's elements, or the first elements of a tensor that has a place.
    pub data: Option<Data>,
}

#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub arena: usize,
    pub offset: u64,
}

#[derive(Clone, Debug)]
pub enum Data {
    /// Bytes of the program file.
    File(Range<usize>),
    /// A key of the weights file.
    External(String),
}

#[derive(Clone, Debug)]
pub struct DelegateSpec {
    pub id: String,
    /// Bytes of the program file.
    pub payload: Range<usize>,
    pub compile_specs: Vec<(String, Vec<u8>)>,
}

#[derive(Clone, Debug)]
pub enum Instruction {
    /// The arguments are those of the operator's schema, then one slot for its result.
    Kernel {
        operator: usize,
        args: Vec<usize>,
    },
    Delegate {
        delegate: usize,
        args: Vec<usize>,
    },
    Move {
        from: usize,
        to: usize,
    },
    JumpFalse {
        condition: usize,
        target: usize,
    },
    Free {
        value: usize,
    },
}

impl Plan {
    /// The inputs or outputs that travel to and from a backend, with their positions.
    pub fn passed<'a>(&'a self, list: &'a [usize]) -> impl Iterator<Item = (usize, &'a Value)> {
        let values = list.iter().map(|&value| &self.values[value]).enumerate();
        values.filter(|(_, value)| {
            matches!(value, Value::Tensor(_) | Value::Int(_) | Value::Bool(_) | Value::Double(_))
        })
    }

    /// The tensor that a value starts out as, if it is one.
    pub fn tensor(&self, value: usize) -> Option<&TensorSpec> {
        match self.values[value] {
            Value::Tensor(index) => Some(&self.tensors[index]),
            _ => None,
        }
    }

    #[cfg(feature = "cpu")]
    pub(crate) fn tensor_mut(&mut self, value: usize) -> Option<&mut TensorSpec> {
        match self.values[value] {
            Value::Tensor(index) => Some(&mut self.tensors[index]),
            _ => None,
        }
    }
}

impl Value {
    /// Refuses a number for this input unless it is the exported one, within ExecuTorch's tolerance.
    pub fn check_number(&self, given: Scalar) -> Result<()> {
        let (is_same, exported, given) = match (self, given) {
            (&Self::Int(old), Scalar::Int(new)) => (old == new, old.to_string(), new.to_string()),
            (&Self::Bool(old), Scalar::Bool(new)) => (old == new, old.to_string(), new.to_string()),
            (&Self::Double(old), Scalar::Double(new)) => {
                let is_near = old.is_finite() && (new - old).abs() <= 1e-4 + 1e-5 * old.abs();
                let is_same = is_near || old == new || (old.is_nan() && new.is_nan());
                (is_same, format!("{old:?}"), format!("{new:?}"))
            }
            _ => return Err(error!(InvalidType, "it cannot take {given:?}")),
        };
        ensure!(
            is_same,
            InvalidArgument,
            "it is {given}, but the program was exported for {exported} and has that built in"
        );
        Ok(())
    }
}
