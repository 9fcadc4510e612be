//! One call as a recipe sees it.

use std::cell::RefCell;
use std::ops::Deref;

use super::builder::{Builder, Setting, Value};
use crate::case::{Arg, Case, Node, Source, TensorId};
use crate::tensor::Number;
use crate::tensor::dtype::DType;

/// It dereferences to the graph. The oracle has taken the call, so its arguments are valid.
pub struct Call<'a> {
    pub builder: &'a Builder,
    pub case: &'a Case,
    pub node: &'a Node,
    /// For each tensor of the case that the graph has so far.
    pub values: &'a RefCell<Vec<Option<Value>>>,
}

impl Deref for Call<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        self.builder
    }
}

/// The dtype for a recipe of several steps, which must add no rounding to sixteen bits.
pub fn wide(dtype: DType) -> DType {
    match dtype {
        DType::F16 | DType::BF16 => DType::F32,
        DType::Bool => DType::I32,
        _ => dtype,
    }
}

impl<'a> Call<'a> {
    pub fn value(&self, id: TensorId) -> Value {
        *self.values.borrow_mut()[id].get_or_insert_with(|| match &self.case.tensors[id].source {
            Source::Constant(contents) => self.constant(contents),
            _ => unreachable!("a result is given before it is read"),
        })
    }

    /// Whether the graph needs this result.
    pub fn wants(&self, result: usize) -> bool {
        let id = self.node.results[result];
        self.case.outputs.contains(&id) || self.case.readers(id).next().is_some()
    }

    /// It is converted to the result's dtype.
    pub fn give(&self, result: usize, value: Value) {
        let id = self.node.results[result];
        self.values.borrow_mut()[id] = Some(self.cast(value, self.case.tensors[id].dtype));
    }

    /// That of the first result.
    pub fn dtype(&self) -> DType {
        self.case.tensors[self.node.results[0]].dtype
    }

    pub fn shape_of(&self, id: TensorId) -> &'a [usize] {
        let declared = &self.case.tensors[id];
        self.require(!declared.dynamic, "the ONNX form of the call is for fixed sizes");
        &declared.shape
    }

    pub fn result_shape(&self, result: usize) -> &'a [usize] {
        self.shape_of(self.node.results[result])
    }

    /// The value in the shape of the first result.
    pub fn shaped(&self, value: Value) -> Value {
        self.reshape(value, self.result_shape(0))
    }

    pub fn has(&self, arg: usize) -> bool {
        self.node.args[arg] != Arg::None
    }

    pub fn id(&self, arg: usize) -> TensorId {
        self.node.args[arg].tensors().next().expect("the argument is a tensor")
    }

    pub fn tensor(&self, arg: usize) -> Value {
        self.value(self.id(arg))
    }

    pub fn rank(&self, arg: usize) -> usize {
        self.case.tensors[self.id(arg)].shape.len()
    }

    pub fn shape(&self, arg: usize) -> &'a [usize] {
        self.shape_of(self.id(arg))
    }

    /// A dimension of the first operand, counted from the start.
    pub fn axis(&self, dim: i64) -> usize {
        dim.rem_euclid(self.rank(0).max(1) as i64) as usize
    }

    /// A tensor or a scalar, converted.
    pub fn operand(&self, arg: usize, dtype: DType) -> Value {
        match self.node.args[arg] {
            Arg::Tensor(id) => self.cast(self.value(id), dtype),
            _ => self.filled(self.number(arg), dtype, &[]),
        }
    }

    pub fn number(&self, arg: usize) -> Number {
        match self.node.args[arg] {
            Arg::Number(number) => number,
            Arg::Bool(flag) => Number::Int(flag.into()),
            _ => unreachable!("the argument is a number"),
        }
    }

    pub fn float(&self, arg: usize) -> f64 {
        self.number(arg).to_f64()
    }

    pub fn int(&self, arg: usize) -> i64 {
        if let Number::Int(value) = self.number(arg) { value } else { self.float(arg) as i64 }
    }

    pub fn int_or(&self, arg: usize, otherwise: i64) -> i64 {
        if self.has(arg) { self.int(arg) } else { otherwise }
    }

    pub fn flag(&self, arg: usize) -> bool {
        self.int(arg) != 0
    }

    /// Empty if it is `none`, as is a text.
    pub fn ints(&self, arg: usize) -> &'a [i64] {
        if let Arg::Ints(items) = &self.node.args[arg] { items } else { &[] }
    }

    pub fn text(&self, arg: usize) -> &'a str {
        if let Arg::Text(text) = &self.node.args[arg] { text } else { "" }
    }

    /// A list with an item for each of `count` dimensions, where one may stand for all.
    pub fn sides(&self, arg: usize, count: usize) -> Vec<i64> {
        self.ints(arg).iter().copied().cycle().take(count).collect()
    }

    /// A float attribute, which is always `f32`.
    pub fn single(&self, value: f64) -> Setting<'static> {
        self.require(value == 0.0 || (value as f32).is_normal(), "an attribute is no ordinary f32");
        Setting::Float(value as f32)
    }
}
