//! The short PyTorch script in a finding's folder.

use super::script_check;
use crate::backend::Spec;
use crate::case::{Arg, Case, Declared, Export, Kind, Node, Set, Source, TensorId};
use crate::format::folder;
use crate::oracle::Failing;
use crate::support::text::printable;
use crate::tensor::dtype::{DType, part_dtype, torch_name};
use crate::tensor::{
    Array, Elements, MOST_LISTED, Number, bracketed, channels_last, file, row_major,
};

const ON_EXECUTORCH: &str = r#"
from pathlib import Path

from executorch.runtime import Runtime

program = Runtime.get().load_program(Path(__file__).with_name("program.pte"))
"#;

const ON_XNNPACK: &str = r#"
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime

exported = torch.export.export(Case(), inputs())
buffer = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()]).to_executorch().buffer
program = Runtime.get().load_program(buffer)
"#;

/// What declares the operators of each namespace, and what registers ExecuTorch's kernels for them.
const LIBRARIES: [(&str, &str, &str); 2] = [
    (
        "quantized_decomposed::",
        "import torch.ao.quantization.fx._decomposed\n",
        "import executorch.extension.pybindings.portable_lib\nimport executorch.kernels.quantized\n",
    ),
    ("torchao::", "import torchao.quantization.quant_primitives\n", ""),
];

/// Whether PyTorch has a call for it. Of ExecuTorch's own operators it has only the stages.
fn is_in_pytorch(node: &Node) -> bool {
    match node.operator.set {
        Set::Quantized => node.operator.stage.is_some(),
        Set::Primitives | Set::Llm | Set::Defined => false,
        Set::Portable | Set::Optimized | Set::Layers => true,
    }
}

/// It prints PyTorch's answer. Where the backend can be reached from Python, it runs that too, and
/// fails as the finding does. There is none for an operator that PyTorch lacks.
pub fn of_failure(failing: &Failing, backend: &Spec, comment: &str) -> Option<String> {
    let Failing { case, failure, .. } = failing;
    if let Spec::Onnx(runtime) = backend.innermost() {
        return Some(super::onnx_script::of_failure(failing, runtime, comment));
    }
    let mut text = in_pytorch(case, failure.step, comment)?;
    let route = match (backend, case.export) {
        (Spec::ExecuTorch, Some(export)) => through_exporter(case, export),
        (Spec::ExecuTorch, None) => ON_EXECUTORCH.into(),
        (Spec::Xnnpack, _) => ON_XNNPACK.into(),
        (Spec::Torch(None), _) if !case.expects_error() => {
            return Some(text + "actual = expected\n" + &script_check::of(failing));
        }
        _ => return Some(text + script_check::NO_BACKEND),
    };
    if let Some(obstacle) = script_check::obstacle(case) {
        return Some(text + &obstacle);
    }
    text.extend(libraries(case).map(|it| it.2));
    text += &route;
    text += "actual = program.load_method(\"forward\").execute(inputs())\n";
    text += "print(\"ExecuTorch gives\", actual)\n";
    Some(text + &script_check::of(failing))
}

fn libraries(case: &Case) -> impl Iterator<Item = &(&str, &str, &str)> {
    LIBRARIES.iter().filter(|it| case.nodes.iter().any(|node| node.operator.name.starts_with(it.0)))
}

/// Whether it has tensors that are too long to be written out.
pub fn reads_files(case: &Case) -> bool {
    case.leaves().into_iter().flat_map(|id| case.contents(id)).any(|it| it.len() > MOST_LISTED)
}

/// The module and its inputs, and PyTorch's answer as `expected`.
fn in_pytorch(case: &Case, step: usize, comment: &str) -> Option<String> {
    if !case.nodes.iter().all(is_in_pytorch) {
        return None;
    }
    // Python takes `coding=NAME` in a comment on the first two lines for the file's encoding.
    let mut text = String::from("\"\"\"A finding of opgauge.\"\"\"\n\n");
    text.extend(comment.lines().map(|line| format!("# {}\n", printable(line))));
    text += match reads_files(case) {
        true => {
            "from math import inf, nan\nfrom pathlib import Path\n\nimport torch\nfrom safetensors.torch import load_file\n"
        }
        false => "from math import inf, nan\n\nimport torch\n",
    };
    text.extend(libraries(case).map(|it| it.1));
    text += "\n\nclass Case(torch.nn.Module):\n";
    let mut buffers = String::new();
    for (id, tensor) in case.tensors.iter().enumerate() {
        if let Source::Constant(contents) | Source::State(contents) = &tensor.source {
            let contents = literal(contents, &tensor.order, (folder::CONSTANTS, id));
            buffers += &format!("        self.register_buffer(\"t{id}\", {contents})\n");
        }
    }
    if !buffers.is_empty() {
        text += &format!("    def __init__(self):\n        super().__init__()\n{buffers}\n");
    }
    let parameters: String = case.inputs().map(|id| format!(", t{id}")).collect();
    text += &format!("    def forward(self{parameters}):\n");
    text.extend(case.nodes.iter().map(|node| format!("        {}\n", statement(case, node))));
    text += &format!("        return [{}]\n\n\n", names(case, &case.outputs));
    text += "def inputs():\n    return (\n";
    for (key, (id, contents)) in case.inputs().zip(&case.steps[step].inputs).enumerate() {
        text += &format!(
            "        {},\n",
            literal(contents, &case.tensors[id].order, (folder::INPUTS, key))
        );
    }
    text += "    )\n\n\n";
    text += match case.steps[step].expects_error {
        true if case.breaks_constraint() => "",
        true => {
            "try:\n    Case()(*inputs())\nexcept Exception as error:\n    print(\"PyTorch refuses:\", error)\n"
        }
        false => "expected = Case()(*inputs())\nprint(\"PyTorch gives\", expected)\n",
    };
    Some(text)
}

fn through_exporter(case: &Case, export: Export) -> String {
    let has_state = case.has_state();
    let (imports, config) = match has_state {
        true => (
            "from executorch.exir import ExecutorchBackendConfig\nfrom executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass\n",
            "ExecutorchBackendConfig(passes=[InitializedMutableBufferPass([\"t\"])])",
        ),
        false => ("", ""),
    };
    format!(
        "
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
{imports}from executorch.runtime import Runtime

exported = torch.export.export(Case(), {})
edge = to_edge_transform_and_lower(exported, compile_config=EdgeCompileConfig(_check_ir_validity=False))
buffer = edge.to_executorch({config}).buffer
program = Runtime.get().load_program(buffer)
",
        export_arguments(case, export)
    )
}

/// Inputs of the largest sizes, and the dimensions in which they may be smaller.
fn export_arguments(case: &Case, export: Export) -> String {
    let factor = export.multiple_of.unwrap_or(1);
    let (mut largest, mut shapes) = (String::new(), String::new());
    for id in case.inputs() {
        let Declared { dtype: own, shape, .. } = &case.tensors[id];
        let dim = |dim: usize| {
            format!(
                "{dim}: {factor} * torch.export.Dim(\"n{}\", min=1, max={})",
                shape[dim],
                shape[dim] / factor
            )
        };
        largest += &format!("torch.ones({}, dtype={}), ", bracketed(shape), dtype(*own));
        shapes += &format!(
            "{{{}}}, ",
            case.dynamic_dims(id).into_iter().map(dim).collect::<Vec<_>>().join(", ")
        );
    }
    match case.inputs().any(|id| case.tensors[id].dynamic) {
        true => {
            format!("({largest}), dynamic_shapes=({})", shapes.replace(" 1 * torch", " torch"))
        }
        false => "inputs()".into(),
    }
}

/// The file of the long constants and state that the script reads, if it has any.
pub fn constants(case: &Case) -> anyhow::Result<Option<Vec<u8>>> {
    let long = case.tensors.iter().enumerate().filter_map(|(id, tensor)| match &tensor.source {
        Source::Constant(it) | Source::State(it) if it.len() > MOST_LISTED => {
            Some((id, it.to_tensor(&row_major(it.rank()))))
        }
        _ => None,
    });
    let long: Vec<_> = long.collect();
    (!long.is_empty()).then(|| file::encode(long)).transpose()
}

fn name(case: &Case, id: TensorId) -> String {
    let is_buffer = matches!(case.tensors[id].source, Source::Constant(_) | Source::State(_));
    format!("{}t{id}", if is_buffer { "self." } else { "" })
}

fn names(case: &Case, ids: &[TensorId]) -> String {
    ids.iter().map(|&id| name(case, id)).collect::<Vec<_>>().join(", ")
}

fn dtype(dtype: DType) -> String {
    format!("torch.{}", torch_name(dtype))
}

/// A long tensor is read from the folder's file of this name, under this key.
fn literal(contents: &Array, order: &[u8], (file, key): (&str, usize)) -> String {
    let part = part_dtype(contents.dtype);
    let number = |number: Number| match number.text(part) {
        zero if zero == "-0" => "-0.0".into(),
        text => text,
    };
    let mut text = if contents.len() > MOST_LISTED {
        format!("load_file(Path(__file__).with_name(\"{file}\"))[\"{key}\"].flatten()")
    } else {
        let numbers = contents.data.iter().map(number).collect::<Vec<_>>().join(", ");
        format!("torch.tensor([{numbers}], dtype={})", dtype(part))
    };
    if contents.dtype.is_complex() {
        text += &format!(".view({})", dtype(contents.dtype));
    }
    text += &format!(".reshape({})", bracketed(&contents.shape));
    match order {
        _ if order.is_sorted() => text,
        _ if channels_last(4).is_some_and(|usual| usual[..] == *order) => {
            text + ".clone(memory_format=torch.channels_last)"
        }
        _ => {
            let (shape, order) = (bracketed(&contents.shape), bracketed(order));
            format!(
                "torch.empty_permuted({shape}, {order}, dtype={}).copy_({text})",
                dtype(contents.dtype)
            )
        }
    }
}

fn argument(case: &Case, kind: Kind, arg: &Arg) -> String {
    let real = |value: &f64| format!("{value:?}").to_lowercase();
    let flag = |flag: &bool| if *flag { "True" } else { "False" }.to_owned();
    let list = |items: Vec<String>| format!("[{}]", items.join(", "));
    match arg {
        Arg::None => "None".into(),
        Arg::Bool(value) => flag(value),
        Arg::Number(Number::Int(code)) => match DType::from_code(*code) {
            Some(named) if kind == Kind::DType => dtype(named),
            _ => code.to_string(),
        },
        Arg::Number(Number::Real(value)) => real(value),
        Arg::Text(text) => serde_json::json!(text).to_string(),
        Arg::Tensor(id) => name(case, *id),
        Arg::Ints(items) => list(items.iter().map(i64::to_string).collect()),
        Arg::Floats(items) => list(items.iter().map(real).collect()),
        Arg::Bools(items) => list(items.iter().map(flag).collect()),
        Arg::Tensors(ids) => {
            list(ids.iter().map(|id| id.map_or("None".into(), |id| name(case, id))).collect())
        }
    }
}

/// PyTorch picks the overload from the arguments' names and types.
fn statement(case: &Case, node: &Node) -> String {
    let (mut args, mut by_position) = (Vec::new(), true);
    for (parameter, arg) in node.operator.parameters.iter().zip(&node.args) {
        let is_default = parameter.default.as_ref() == Some(arg);
        by_position &= !is_default && (args.is_empty() || matches!(arg, Arg::Tensor(_)));
        let text = argument(case, parameter.kind, arg);
        if by_position {
            args.push(text);
        } else if !is_default && parameter.name != "memory_format" {
            args.push(format!("{}={text}", parameter.name));
        }
    }
    let base = node.operator.base_name();
    let result = node.results.first().map(|&id| dtype(case.tensors[id].dtype)).unwrap_or_default();
    let is_used = |id: TensorId| {
        case.outputs.contains(&id) || case.nodes.iter().flat_map(Node::operands).any(|it| it == id)
    };
    // A model that wants no indices makes this call, and a partitioner may take no other.
    if base == "max_pool2d_with_indices" && !is_used(node.results[1]) {
        let pooled = name(case, node.results[0]);
        return format!("{pooled} = torch.ops.aten.max_pool2d({})", args.join(", "));
    }
    let call = match base {
        "_to_dim_order_copy" | "_to_copy" => format!("{}.to({result}, copy=True)", args[0]),
        "_clone_dim_order" | "_h2d_copy" | "_d2h_copy" => format!("{}.clone()", args[0]),
        "where"
            if case.export.is_some_and(|it| it.control_flow)
                && node.operands().next().is_some_and(|id| case.tensors[id].shape.is_empty()) =>
        {
            format!(
                "torch.cond({}, lambda a, b: a.clone(), lambda a, b: b.clone(), ({}))",
                args[0],
                args[1..].join(", ")
            )
        }
        "_empty_dim_order" => format!("torch.empty({}, dtype={result})", args[0]),
        _ => {
            // Where the program's result decides the dtype, PyTorch wants it said.
            if node.operands().next().is_none() || base.ends_with("_like") {
                args.push(format!("dtype={result}"));
            }
            let namespace = node.operator.name.split("::").next().unwrap_or_default();
            // The overload for scales that are numbers would take tensors too.
            let overload =
                if node.operator.stage.is_some() && node.operator.name.ends_with("Tensor_out") {
                    ".tensor"
                } else {
                    ""
                };
            format!("torch.ops.{namespace}.{base}{overload}({})", args.join(", "))
        }
    };
    match (&node.results[..], node.operator.results) {
        ([], _) => call,
        (results, crate::case::Results::List) => format!("[{}] = {call}", names(case, results)),
        (results, _) => format!("{} = {call}", names(case, results)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    use crate::generate::Suite;
    use crate::oracle::Problem;

    #[test]
    fn a_pooling_asks_for_indices_only_if_they_are_used() {
        let call = "opgauge 1\ninput x f32[1,2,2] = ramp(1)\n\
            y f32[1,1,1], at i64[1,1,1] = max_pool2d_with_indices.out(x, kernel_size=[2,2])";
        for (outputs, called) in [("y", "max_pool2d("), ("y, at", "max_pool2d_with_indices(")] {
            let case = crate::oracle::fixture::from_text(&format!("{call}\noutput {outputs}"))
                .unwrap()
                .case;
            assert!(statement(&case, &case.nodes[0]).contains(called));
        }
    }

    #[test]
    #[ignore = "needs PyTorch; ci/peers runs it"]
    fn every_operators_script_gives_the_oracles_answer() {
        let (suite, out) = (Suite::new(&[], 1).unwrap(), tempfile::tempdir().unwrap());
        for index in 0..10 * suite.operators.len() as u64 {
            let (index, Problem { case, forecast }) =
                suite.one_execution(index, crate::generate::Admits::up_to(50_000)).unwrap();
            let script = in_pytorch(&case, 0, "two\nlines").unwrap();
            let path = out.path().join(suite.id(index).replace('/', "-"));
            if forecast.dispute.is_none() {
                folder::write(&path, &case, &forecast, "").unwrap();
                std::fs::write(path.join(folder::SCRIPT), script).unwrap();
                constants(&case)
                    .unwrap()
                    .inspect(|bytes| std::fs::write(path.join(folder::CONSTANTS), bytes).unwrap());
            }
        }
        let output = std::process::Command::new(
            std::env::var_os("OPGAUGE_PYTHON").expect("ci/peers sets OPGAUGE_PYTHON"),
        )
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/run_scripts.py"))
        .arg(out.path())
        .output()
        .unwrap();
        let text =
            String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{text}");
    }
}
