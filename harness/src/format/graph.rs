//! The case itself as a program, for backends that build their own from it. `docs/protocol.md` describes it.

use serde_json::{Value, json};

use super::{Format, Lowered};
use crate::case::{Arg, Case, Export, Memory, Node, Source, View};
use crate::tensor::Number;

pub const NAME: &str = "graph";
const VERSION: u32 = 1;

#[derive(Default)]
pub struct Graph(Vec<u8>);

impl Graph {
    pub fn write(&mut self, case: &Case) -> &[u8] {
        let mut data = Vec::new();
        let Memory { placement, poison, .. } = case.memory_in_effect();
        let tensors = case.tensors.iter().enumerate().map(|(id, tensor)| {
            let (source, contents) = match &tensor.source {
                // A quantizer is calibrated on them.
                Source::Input => ("input", case.awaits_quantizer.then(|| case.contents(id)[0])),
                Source::Constant(contents) => ("constant", Some(contents)),
                Source::State(contents) => ("state", Some(contents)),
                Source::Result if case.is_number(id) => ("number", None),
                Source::Result => ("result", None),
            };
            let offset = contents.map(|_| data.len());
            contents.inspect(|contents| contents.append_bytes(&tensor.order, &mut data));
            let mut declared = json!({
                "source": source, "dtype": tensor.dtype as u8, "sizes": tensor.shape[..],
                "dim_order": tensor.order[..], "dynamic": tensor.dynamic, "offset": offset,
            });
            if let Some(View { offset, strides, len }) = tensor.view(placement) {
                declared["view"] = json!({"offset": offset, "strides": strides[..], "elements": len, "poison": poison as u8});
            }
            declared
        });
        let tensors: Vec<_> = tensors.collect();
        let calls: Vec<_> = case.nodes.iter().map(call).collect();
        let mut header = json!({"version": VERSION, "tensors": tensors, "calls": calls, "outputs": case.outputs});
        if let Some(Export { control_flow, methods, multiple_of }) = case.export {
            let dynamic: Vec<_> = case.inputs().map(|id| case.dynamic_dims(id)).collect();
            header["export"] = json!({"control_flow": control_flow, "methods": methods, "multiple_of": multiple_of, "dynamic_dims": dynamic});
        }
        let header = header.to_string();
        self.0 = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat();
        &self.0
    }
}

impl Format for Graph {
    fn lower(&mut self, case: &Case) -> Result<Lowered<'_>, String> {
        Ok(Lowered { format: NAME, bytes: self.write(case), memory: None })
    }
}

fn call(node: &Node) -> Value {
    let named = node.operator.parameters.iter().zip(&node.args);
    let arguments: Vec<_> =
        named.map(|(parameter, arg)| json!([parameter.name, argument(arg)])).collect();
    json!({"operator": node.operator.name, "arguments": arguments, "results": node.results})
}

fn argument(arg: &Arg) -> Value {
    // As text, since JSON has no NaN or infinity, and its readers may take 2.0 for 2.
    let float = |value: &f64| json!({"float": format!("{value:e}")});
    let tensor = |id| json!({"tensor": id});
    match arg {
        Arg::None => Value::Null,
        Arg::Bool(flag) => json!(flag),
        Arg::Number(Number::Int(value)) => json!(value),
        Arg::Number(Number::Real(value)) => float(value),
        Arg::Text(text) => json!(text),
        Arg::Tensor(id) => tensor(*id),
        Arg::Ints(items) => json!(items),
        Arg::Floats(items) => items.iter().map(float).collect(),
        Arg::Bools(items) => json!(items),
        Arg::Tensors(ids) => ids.iter().map(|id| id.map(tensor)).collect(),
    }
}
