//! Cases as ONNX models of opset 22. The inputs are named `x0`, `x1`, ... and the outputs `y0`, `y1`, ...

mod builder;
mod call;
mod proto;
mod recipes;

use std::cell::RefCell;

use builder::Builder;
use call::Call;
use opgauge_runtime::Tensor;
use proto::Dim;
pub use proto::dtype_code;

use super::{Format, Lowered};
use crate::case::{Case, Signature, TensorId};
use crate::oracle::onnx::forbidden;
use crate::tensor::row_major;

pub const NAME: &str = "onnx";

#[derive(Default)]
pub struct Onnx(Vec<u8>);

impl Format for Onnx {
    fn lower(&mut self, case: &Case) -> Result<Lowered<'_>, String> {
        self.0 = write(&[case])?;
        Ok(Lowered { format: NAME, bytes: &self.0, memory: None })
    }

    fn inputs(&self, case: &Case, step: usize) -> Vec<Tensor> {
        let inputs = case.steps[step].inputs.iter();
        inputs.map(|contents| contents.to_tensor(&row_major(contents.rank()))).collect()
    }
}

pub fn has(operator: &Signature) -> bool {
    recipes::of(operator).is_some()
}

/// Why no model can stand for the case, whatever its calls are.
pub fn obstacle(case: &Case) -> Option<&'static str> {
    match () {
        () if case.expects_error() => {
            Some("ONNX does not say that an invalid call must be refused")
        }
        () if case.has_state() => Some("an ONNX model keeps no state"),
        () if case.tensors.iter().any(|it| it.dtype.is_complex()) => {
            Some("ONNX does not compute with complex numbers")
        }
        () => None,
    }
}

/// One model that has the cases side by side. An error says why one of them cannot be expressed.
pub fn write(cases: &[&Case]) -> Result<Vec<u8>, String> {
    let builder = Builder::default();
    for &case in cases {
        obstacle(case).or_else(|| forbidden(case)).map_or(Ok(()), Err)?;
        let values = RefCell::new(vec![None; case.tensors.len()]);
        for id in case.inputs() {
            values.borrow_mut()[id] =
                Some(builder.input(case.tensors[id].dtype, input_dims(case, id)));
        }
        let call = |node| Call { builder: &builder, case, node, values: &values };
        for call in case.nodes.iter().map(call) {
            let operator = call.node.operator;
            let recipe = recipes::of(operator)
                .ok_or_else(|| format!("ONNX has no form of {}", operator.name))?;
            call.give(0, recipe(&call));
            builder.refusal()?;
        }
        for &id in &case.outputs {
            let declared = &case.tensors[id];
            let dim = |&size| Dim { size: (!declared.dynamic).then_some(size as i64), name: None };
            builder
                .output(call(&case.nodes[0]).value(id), declared.shape.iter().map(dim).collect());
        }
    }
    builder.finish()
}

/// A size that varies is named after its values, so that two have one name if they always agree.
fn input_dims(case: &Case, id: TensorId) -> Vec<Dim> {
    let (contents, dynamic) = (case.contents(id), case.dynamic_dims(id));
    let dim = |(dim, &size): (usize, &usize)| match dynamic.contains(&dim) {
        true => {
            let name = contents
                .iter()
                .fold("n".into(), |name: String, it| format!("{name}_{}", it.shape[dim]));
            Dim { size: None, name: Some(name) }
        }
        false => Dim { size: Some(size as i64), name: None },
    };
    case.tensors[id].shape.iter().enumerate().map(dim).collect()
}
