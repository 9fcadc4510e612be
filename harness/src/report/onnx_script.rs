//! The script in the folder of a finding on an ONNX backend. It needs only `onnx` and the runtime.

use super::script_check;
use crate::backend::onnx::Runtime;
use crate::oracle::{Failing, Symptom};
use crate::support::text::printable;
use crate::tensor::bracketed;
use crate::tensor::dtype::{DType, torch_name};

macro_rules! source {
    ($name:literal) => {
        include_str!(concat!("../../python/opgauge/_runtimes/", $name))
    };
}

const RUN: &str = r#"

import json
from math import inf, nan
from pathlib import Path

import numpy
import onnx

folder = Path(__file__).parent
model = (folder / "model.onnx").read_bytes()
onnx.checker.check_model(model, full_check=True)
graph = onnx.load_from_string(model).graph
print(onnx.printer.to_text(graph)[:3000])

stored = (folder / "inputs.safetensors").read_bytes()
start = 8 + int.from_bytes(stored[:8], "little")
header, inputs = json.loads(stored[8:start]), []
for position, declared in enumerate(graph.input):
    entry = header[str(position)]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type)
    data = stored[start:][slice(*entry["data_offsets"])]
    inputs.append(numpy.frombuffer(data, dtype).reshape(entry["shape"]).copy())
print("The inputs are", inputs)
actual = run(model, inputs)
actual = actual if isinstance(actual, (list, tuple)) else [actual]
print("The runtime gives", actual)
"#;

/// The source that defines `run`.
fn adapter(runtime: &Runtime) -> String {
    match runtime {
        Runtime::Library => source!("onnxruntime.py").into(),
        Runtime::OpenVino => source!("openvino.py").into(),
        Runtime::Tvm => source!("tvm.py").into(),
        Runtime::File(path) => {
            let path = serde_json::json!(
                std::path::absolute(path).unwrap_or(path.clone()).to_string_lossy()
            );
            format!(
                "\"\"\"Runs an ONNX model with your adapter.\"\"\"\n\nimport os\nimport runpy\nimport sys\n\n\
                 os.environ[\"ORT_DISABLE_TELEMETRY\"] = \"1\"\nsys.modules[\"openvino_telemetry\"] = None\nadapter = {path}\n\
                 sys.path.insert(0, os.path.dirname(adapter))\nrun = runpy.run_path(adapter)[\"run\"]\n"
            )
        }
    }
}

/// It fails as the finding does, or says why it cannot.
pub fn of_failure(failing: &Failing, runtime: &Runtime, comment: &str) -> String {
    let Failing { case, forecast, failure } = failing;
    let mut text = adapter(runtime) + "\n\n";
    text.extend(comment.lines().map(|line| format!("# {}\n", printable(line))));
    let mut ends = case.inputs().chain(case.outputs.iter().copied());
    if *runtime == Runtime::Library && ends.any(|id| case.tensors[id].dtype == DType::BF16) {
        return text + &script_check::cannot("the Python bindings pass no bf16 arrays");
    }
    text += &RUN[1..];
    for (position, &id) in case.outputs.iter().enumerate() {
        let right =
            forecast.steps[failure.step][id].as_ref().expect("the forecast covers every output");
        let (dtype, shape) = (torch_name(right.dtype), bracketed(&right.shape));
        text += &format!(
            "assert (actual[{position}].dtype.name, list(actual[{position}].shape)) == (\"{dtype}\", {shape})\n"
        );
    }
    let element = script_check::element(failing);
    let why = match failure.symptom {
        Symptom::Flaky => Some("it comes and goes"),
        _ if failure.step > 0 => Some("it needs the executions before this one"),
        Symptom::Value | Symptom::Unwritten | Symptom::ZeroSign if element.is_none() => {
            Some("the wrong result is no output")
        }
        _ => None,
    };
    text.extend(element);
    text.extend(why.map(script_check::cannot));
    text
}
