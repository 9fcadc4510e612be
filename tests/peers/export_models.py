"""Exports models with the stock exporter, as case folders. All but the Llama are pretrained ones from Hugging Face.

Usage: export_models.py FOLDER [resnet18] [minilm] [distilgpt2] [resnet18-int8] [llama-4bit]
"""

import importlib
import sys
from pathlib import Path

import torch
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from safetensors.torch import save_file

TEXT = "A conformance harness runs the same program on two backends and shows where they disagree. " * 4


class Text(torch.nn.Module):
    def __init__(self, model, **options):
        super().__init__()
        self.model, self.options = model, options

    def forward(self, tokens, mask):
        return self.model(input_ids=tokens, attention_mask=mask, **self.options)[0]


def resnet18():
    import timm

    return timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True), (torch.randn(1, 3, 224, 224),)


def resnet18_int8():
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    load_quantized_kernels()
    model, inputs = resnet18()
    quantizer = xnnpack.XNNPACKQuantizer().set_global(xnnpack.get_symmetric_quantization_config(is_per_channel=True))
    prepared = prepare_pt2e(torch.export.export(model.eval(), inputs).module(), quantizer)
    prepared(*inputs)
    converted = convert_pt2e(prepared)
    converted.eval = lambda: converted
    return converted, inputs


def load_quantized_kernels():
    for name in "extension.pybindings.portable_lib", "kernels.quantized", "extension.llm.custom_ops.custom_ops":
        importlib.import_module(f"executorch.{name}")


def llama_4bit():
    load_quantized_kernels()
    from small_llama import VOCABULARY, Llama

    return Llama(), (torch.randint(VOCABULARY, (1, 24)),)


def text_model(name, kind, **options):
    import transformers

    encoded = transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt")
    model = getattr(transformers, kind).from_pretrained(name)
    return Text(model, **options), (encoded["input_ids"], encoded["attention_mask"])


MODELS = {
    "resnet18": resnet18,
    "minilm": lambda: text_model("sentence-transformers/all-MiniLM-L6-v2", "AutoModel"),
    "distilgpt2": lambda: text_model("distilbert/distilgpt2", "AutoModelForCausalLM", use_cache=False),
    "resnet18-int8": resnet18_int8,
    "llama-4bit": llama_4bit,
}


def numbered(tensors):
    return {str(position): tensor.contiguous() for position, tensor in enumerate(tensors)}


def main(out, *names):
    for name in names or MODELS:
        torch.manual_seed(0)
        model, inputs = MODELS[name]()
        folder = Path(out, name)
        folder.mkdir(parents=True, exist_ok=True)
        with torch.no_grad():
            exported = torch.export.export(model.eval(), inputs)
            edge = to_edge_transform_and_lower(exported, compile_config=EdgeCompileConfig(_check_ir_validity=False))
            program = edge.to_executorch(ExecutorchBackendConfig(passes=[InitializedMutableBufferPass(["cache"])]))
            save_file(numbered([model(*inputs)]), folder / "expected.safetensors")
        save_file(numbered(inputs), folder / "inputs.safetensors")
        (folder / "program.pte").write_bytes(program.buffer)


if __name__ == "__main__":
    main(*sys.argv[1:])
