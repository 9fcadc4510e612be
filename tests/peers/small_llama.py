"""A Llama with random weights of four bits, activations of eight, and a cache that holds earlier tokens."""

import torch
from torch.nn import functional

VOCABULARY, WIDTH, HIDDEN, LAYERS = 2048, 256, 704, 4
HEADS, CACHED_HEADS, HEAD = 8, 2, 32
CONTEXT, START, GROUP = 128, 40, 32

stages, llama = torch.ops.quantized_decomposed, torch.ops.llama


class Linear(torch.nn.Module):
    """ExecuTorch has no kernel for groups, so each group is a channel."""

    def __init__(self, inputs, outputs):
        super().__init__()
        groups, self.shape = inputs * outputs // GROUP, (outputs, inputs)
        self.register_buffer("steps", torch.randint(-8, 8, (groups, GROUP), dtype=torch.int8))
        self.register_buffer("scales", (0.5 + torch.rand(groups)) / (5 * inputs**0.5))
        self.register_buffer("zeros", torch.zeros(groups, dtype=torch.int64))

    def forward(self, x):
        grid = *stages.choose_qparams_per_token_asymmetric(x, torch.int8), -128, 127, torch.int8
        x = stages.dequantize_per_token(stages.quantize_per_token(x, *grid), *grid, torch.float32)
        weights = stages.dequantize_per_channel(self.steps, self.scales, self.zeros, 0, -8, 7, torch.int8)
        return functional.linear(x, weights.view(self.shape))


def norm(x):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5)


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.out = Linear(WIDTH, WIDTH), Linear(WIDTH, WIDTH)
        self.key, self.value = Linear(WIDTH, CACHED_HEADS * HEAD), Linear(WIDTH, CACHED_HEADS * HEAD)
        self.gate, self.up, self.down = Linear(WIDTH, HIDDEN), Linear(WIDTH, HIDDEN), Linear(HIDDEN, WIDTH)
        for name in "key_cache", "value_cache":
            self.register_buffer(name, torch.randn(1, CONTEXT, CACHED_HEADS, HEAD))

    def forward(self, x, cos, sin):
        def heads(layer):
            return layer(norm(x)).view(1, x.shape[1], -1, HEAD)

        def rotated(y):
            first, second = y.chunk(2, -1)
            return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)

        llama.update_cache(rotated(heads(self.key)), self.key_cache, START)
        llama.update_cache(heads(self.value), self.value_cache, START)
        seen = llama.custom_sdpa(rotated(heads(self.query)), self.key_cache, self.value_cache, START, None, 0.0, True)
        x = x + self.out(seen.view(x.shape))
        return x + self.down(functional.silu(self.gate(norm(x))) * self.up(norm(x)))


class Llama(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("table", torch.randint(256, (VOCABULARY, WIDTH // 2), dtype=torch.uint8))
        self.register_buffer("table_scales", 0.1 + 0.2 * torch.rand(VOCABULARY, WIDTH // GROUP))
        self.register_buffer(
            "angles", torch.outer(torch.arange(CONTEXT), 1e4 ** -(torch.arange(HEAD // 2) / (HEAD // 2)))
        )
        self.layers, self.logits = torch.nn.ModuleList(Layer() for _ in range(LAYERS)), Linear(WIDTH, VOCABULARY)

    def forward(self, tokens):
        x = stages.embedding_4bit(self.table, self.table_scales, None, -8, 7, tokens)
        angles = self.angles[START : START + tokens.shape[1], None]
        for layer in self.layers:
            x = layer(x, angles.cos(), angles.sin())
        return self.logits(norm(x))
