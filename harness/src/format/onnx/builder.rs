//! An ONNX graph that is being written.

use std::cell::RefCell;

use prost::Message;

use super::proto::{self, Attribute, Dim, Port, dtype_code};
use crate::bound::Cell;
use crate::tensor::dtype::DType::{self, BF16, Bool, F16, F32, F64, I8, I16, I32, I64, U8, U16};
use crate::tensor::dtype::{DTypes, FLOATS, INDICES, INTS, NUMBERS, REAL};
use crate::tensor::{Array, Few, Number};

const OPSET: i64 = 22;
const IR_VERSION: i64 = 10;

/// The dtypes of its first input that opset 22 allows an operator. One that is not listed takes all but complex ones.
#[rustfmt::skip]
const DTYPES: [(DTypes, &[&str]); 13] = [
    (NUMBERS, &[
        "Add", "Sub", "Mul", "Div", "Mod", "Abs", "Sign", "Max", "Min", "Clip", "ArgMax", "ArgMin", "Less", "LessOrEqual",
        "Greater", "GreaterOrEqual",
    ]),
    (FLOATS, &["AveragePool", "GlobalAveragePool", "Conv", "ConvTranspose", "IsInf", "IsNaN"]),
    (FLOATS.union(INDICES), &["CumSum", "Gemm", "MatMul", "Pow", "ReduceMean", "ReduceProd", "ReduceSum"]),
    (NUMBERS.without(DTypes::of(&[U8])), &["Neg", "Relu"]),
    (NUMBERS.without(DTypes::of(&[BF16])), &["TopK"]),
    (REAL.without(DTypes::of(&[I16])), &["ReduceMax", "ReduceMin"]),
    (REAL.without(DTypes::of(&[BF16])), &["Compress"]),
    (FLOATS.with(I8).with(U8), &["MaxPool"]),
    (INTS, &["BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor"]),
    (DTypes::of(&[U8]), &["BitShift"]),
    (DTypes::of(&[F32, F64, I64, I32, I16]), &["Range"]),
    (DTypes::of(&[I32, I16, I8, U8, U16]), &["DequantizeLinear"]),
    // Their statistics cannot be kept in `f64`.
    (DTypes::of(&[F32, F16, BF16]), &["LayerNormalization", "GroupNormalization"]),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Value {
    id: usize,
    pub dtype: DType,
}

/// An optional input that is left out.
pub const ABSENT: Value = Value { id: usize::MAX, dtype: Bool };

#[derive(Clone, Copy)]
pub enum Setting<'a> {
    Float(f32),
    Int(i64),
    Text(&'a str),
    Tensor(&'a Array),
    Ints(&'a [i64]),
}

pub type Settings<'a> = &'a [(&'a str, Setting<'a>)];

impl Setting<'_> {
    fn named(self, name: &str) -> Attribute {
        let of_kind = |kind| Attribute { name: name.into(), kind, ..Attribute::default() };
        match self {
            Self::Float(value) => Attribute { float: Some(value), ..of_kind(1) },
            Self::Int(value) => Attribute { int: Some(value), ..of_kind(2) },
            Self::Text(text) => Attribute { text: Some(text.into()), ..of_kind(3) },
            Self::Tensor(array) => Attribute { tensor: Some(tensor(array)), ..of_kind(4) },
            Self::Ints(items) => Attribute { ints: items.into(), ..of_kind(7) },
        }
    }
}

pub fn signed(sizes: &[usize]) -> Vec<i64> {
    sizes.iter().map(|&size| size as i64).collect()
}

fn tensor(array: &Array) -> proto::Tensor {
    let (sizes, data) = (signed(&array.shape), array.data.bytes().into());
    proto::Tensor { sizes, dtype: dtype_code(array.dtype), name: String::new(), data }
}

/// A number as PyTorch converts it.
pub fn converted(number: Number, dtype: DType) -> Number {
    Cell::from(number).cast(dtype).number().unwrap_or(number)
}

/// Its methods take `&self`, so that calls can be nested.
#[derive(Default)]
pub struct Builder(RefCell<Draft>);

#[derive(Default)]
struct Draft {
    /// Its nodes and initializers get their names last, once the outputs are known.
    graph: proto::Graph,
    /// The values that each node reads and writes.
    wiring: Vec<[Few<Value>; 2]>,
    initialized: Vec<Value>,
    /// For each value; empty unless it is an input or an output.
    names: Vec<String>,
    refusal: Option<String>,
}

impl Draft {
    fn value(&mut self, dtype: DType) -> Value {
        self.names.push(String::new());
        Value { id: self.names.len() - 1, dtype }
    }

    fn port(&mut self, value: Value, name: String, dims: Vec<Dim>) -> Port {
        self.names[value.id].clone_from(&name);
        let tensor =
            proto::TensorType { dtype: dtype_code(value.dtype), shape: proto::Shape { dims } };
        Port { name, of_type: proto::Type { tensor } }
    }
}

impl Builder {
    /// The graph cannot be written unless this holds. Writing goes on, so that no step needs to ask.
    pub fn require(&self, holds: bool, otherwise: &str) {
        if !holds {
            self.0.borrow_mut().refusal.get_or_insert_with(|| otherwise.into());
        }
    }

    pub fn refusal(&self) -> Result<(), String> {
        self.0.borrow_mut().refusal.take().map_or(Ok(()), Err)
    }

    pub fn input(&self, dtype: DType, dims: Vec<Dim>) -> Value {
        let draft = &mut *self.0.borrow_mut();
        let value = draft.value(dtype);
        let port = draft.port(value, format!("x{}", draft.graph.inputs.len()), dims);
        draft.graph.inputs.push(port);
        value
    }

    pub fn output(&self, mut value: Value, dims: Vec<Dim>) {
        let is_taken = {
            let draft = self.0.borrow();
            !draft.names[value.id].is_empty() || draft.initialized.contains(&value)
        };
        if is_taken {
            value = self.op("Identity", &[value]);
        }
        let draft = &mut *self.0.borrow_mut();
        let port = draft.port(value, format!("y{}", draft.graph.outputs.len()), dims);
        draft.graph.outputs.push(port);
    }

    pub fn constant(&self, contents: &Array) -> Value {
        let draft = &mut *self.0.borrow_mut();
        let value = draft.value(contents.dtype);
        draft.graph.initializers.push(tensor(contents));
        draft.initialized.push(value);
        value
    }

    pub fn filled(&self, number: Number, dtype: DType, shape: &[usize]) -> Value {
        let numbers = std::iter::repeat_n(converted(number, dtype), shape.iter().product());
        self.constant(&Array::new(dtype, shape, numbers))
    }

    pub fn real(&self, value: f64, dtype: DType) -> Value {
        self.filled(Number::Real(value), dtype, &[])
    }

    pub fn index(&self, value: i64) -> Value {
        self.filled(Number::Int(value), I64, &[])
    }

    pub fn list(&self, items: &[i64]) -> Value {
        self.constant(&Array::new(I64, &[items.len()], items.iter().copied().map(Number::Int)))
    }

    /// A node with results of these dtypes.
    pub fn node(
        &self,
        name: &str,
        inputs: &[Value],
        settings: Settings,
        results: &[DType],
    ) -> Few<Value> {
        let (dtype, allowed) = (inputs[0].dtype, DTYPES.iter().find(|row| row.1.contains(&name)));
        if allowed.is_some_and(|row| !row.0.contains(dtype)) {
            self.require(false, &format!("ONNX's {name} has no form for {dtype}"));
        }
        let draft = &mut *self.0.borrow_mut();
        let outputs: Few<_> = results.iter().map(|&dtype| draft.value(dtype)).collect();
        let given = inputs.iter().rposition(|&it| it != ABSENT).map_or(0, |last| last + 1);
        draft.wiring.push([inputs[..given].into(), outputs.clone()]);
        let attributes = settings.iter().map(|(name, setting)| setting.named(name)).collect();
        draft.graph.nodes.push(proto::Node {
            operator: name.into(),
            attributes,
            ..Default::default()
        });
        outputs
    }

    /// A node whose result has the dtype of its first input.
    pub fn op_with(&self, name: &str, inputs: &[Value], settings: Settings) -> Value {
        self.node(name, inputs, settings, &[inputs[0].dtype])[0]
    }

    pub fn op(&self, name: &str, inputs: &[Value]) -> Value {
        self.op_with(name, inputs, &[])
    }

    pub fn along(&self, name: &str, inputs: &[Value], axis: i64) -> Value {
        self.op_with(name, inputs, &[("axis", Setting::Int(axis))])
    }

    /// A node whose result is `bool`.
    pub fn test(&self, name: &str, inputs: &[Value]) -> Value {
        self.node(name, inputs, &[], &[Bool])[0]
    }

    pub fn choose(&self, condition: Value, if_true: Value, if_false: Value) -> Value {
        self.node("Where", &[condition, if_true, if_false], &[], &[if_true.dtype])[0]
    }

    pub fn cast(&self, value: Value, dtype: DType) -> Value {
        match value.dtype == dtype {
            true => value,
            false => self.node(
                "Cast",
                &[value],
                &[("to", Setting::Int(dtype_code(dtype).into()))],
                &[dtype],
            )[0],
        }
    }

    pub fn reshape(&self, value: Value, shape: &[usize]) -> Value {
        // Without it, a size of 0 would stand for the input's.
        let settings = [("allowzero", Setting::Int(1))];
        let settings = &settings[..usize::from(shape.contains(&0))];
        self.op_with("Reshape", &[value, self.list(&signed(shape))], settings)
    }

    pub fn expand(&self, value: Value, shape: &[usize]) -> Value {
        self.op("Expand", &[value, self.list(&signed(shape))])
    }

    pub fn permute(&self, value: Value, order: &[i64]) -> Value {
        match order {
            [] => self.op("Identity", &[value]),
            _ => self.op_with("Transpose", &[value], &[("perm", Setting::Ints(order))]),
        }
    }

    pub fn slice(&self, value: Value, axis: i64, start: i64, end: i64) -> Value {
        self.op("Slice", &[value, self.list(&[start]), self.list(&[end]), self.list(&[axis])])
    }

    pub fn finish(self) -> Result<Vec<u8>, String> {
        self.refusal()?;
        let Draft { mut graph, wiring, initialized, names, .. } = self.0.into_inner();
        let name = |value: &Value| match names.get(value.id) {
            Some(name) if name.is_empty() => format!("t{}", value.id),
            other => other.cloned().unwrap_or_default(),
        };
        for (node, ends) in graph.nodes.iter_mut().zip(wiring) {
            [node.inputs, node.outputs] = ends.map(|values| values.iter().map(name).collect());
        }
        graph
            .initializers
            .iter_mut()
            .zip(&initialized)
            .for_each(|(it, value)| it.name = name(value));
        graph.name = "case".into();
        let opset = proto::Opset { domain: String::new(), version: OPSET };
        Ok(proto::Model { ir_version: IR_VERSION, producer: "opgauge".into(), graph, opset }
            .encode_to_vec())
    }
}
