"""Exports pretrained models from Hugging Face with the stock exporter, as case folders.

Usage: export_models.py FOLDER [resnet18] [minilm] [distilgpt2]
"""

import sys
from pathlib import Path

import torch
from executorch.exir import to_edge_transform_and_lower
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


def text_model(name, kind, **options):
    import transformers

    encoded = transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt")
    model = getattr(transformers, kind).from_pretrained(name)
    return Text(model, **options), (encoded["input_ids"], encoded["attention_mask"])


MODELS = {
    "resnet18": resnet18,
    "minilm": lambda: text_model("sentence-transformers/all-MiniLM-L6-v2", "AutoModel"),
    "distilgpt2": lambda: text_model("distilbert/distilgpt2", "AutoModelForCausalLM", use_cache=False),
}


def numbered(tensors):
    return {str(position): tensor.contiguous() for position, tensor in enumerate(tensors)}


def main(out, *names):
    torch.manual_seed(0)
    for name in names or MODELS:
        model, inputs = MODELS[name]()
        folder = Path(out, name)
        folder.mkdir(parents=True, exist_ok=True)
        with torch.no_grad():
            save_file(numbered([model.eval()(*inputs)]), folder / "expected.safetensors")
            program = to_edge_transform_and_lower(torch.export.export(model, inputs)).to_executorch()
        save_file(numbered(inputs), folder / "inputs.safetensors")
        (folder / "program.pte").write_bytes(program.buffer)


if __name__ == "__main__":
    main(*sys.argv[1:])
