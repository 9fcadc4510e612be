"""Ten fused references, each with two right kernels and four subtly wrong ones.

The kernels are plain PyTorch that imitates Triton or CUDA code. Where one has a `bug` argument, the default is the
right kernel and each name switches on one mistake.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F

LOG2E = math.log2(math.e)
RMS_EPS = 1e-6
LN_EPS = 1e-5
SOFT_CAP = 30.0
IGNORE = -100
GROUP = 64


def tiles(n, size):
    return [slice(start, min(start + size, n)) for start in range(0, n, size)]


def next_pow2(n):
    return 1 << (n - 1).bit_length()


def pad_to(x, multiple, other=0.0):
    """A masked load: lanes past the end of the row hold `other`."""
    return F.pad(x, (0, -x.shape[-1] % multiple), value=other)


def tree_sum(x):
    """A shuffle reduction of the last axis, which is kept."""
    x = pad_to(x, next_pow2(x.shape[-1]))
    while x.shape[-1] > 1:
        low, high = x.chunk(2, -1)
        x = low + high
    return x


def lane_sum(x, lanes):
    """Each lane sums its own column of the blocks, and then the lanes are reduced."""
    return tree_sum(pad_to(x, lanes).unflatten(-1, (-1, lanes)).sum(-2))


def load(x, strides=None):
    """Read through x's pointer with the given strides (dense by default), staying inside its allocation."""
    memory = x.as_strided((x.untyped_storage().nbytes() // x.element_size(),), (1,), 0)
    strides = strides or [math.prod(x.shape[axis + 1 :]) for axis in range(x.dim())]
    address = torch.tensor(x.storage_offset())
    for size, stride in zip(x.shape, strides, strict=True):
        address = address[..., None] + torch.arange(size) * stride
    return memory[address % len(memory)]


def safe_shift(top):
    """What to subtract from scores whose maximum may still be -inf."""
    return torch.where(top == -math.inf, 0.0, top)


# RMS norm: float32 statistics, and the weight applied after the cast back.


def rms_norm(x, weight):
    h = x.float()
    h = h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + RMS_EPS)
    return weight * h.to(x.dtype)


def rms_lanes(x, weight, bug=None):
    n = x.shape[-1]
    h = (load(x, (n, x.stride(1))) if bug == "row_stride_assumed_n" else x).float()
    count = n + -n % 8 if bug == "mean_over_width_padded_to_8" else n
    mean_square = lane_sum(h * h, 256) / count
    rms = mean_square.sqrt() + RMS_EPS if bug == "eps_outside_root" else (mean_square + RMS_EPS).sqrt()
    return (h / rms * weight.float()).to(x.dtype)


def rms_one_block(x, weight, bug=None):
    h = x.float()
    seen = h[:, :8192] if bug == "statistics_stop_at_8192" else h
    inverse = (tree_sum(seen * seen) * (1.0 / seen.shape[-1]) + RMS_EPS).sqrt().reciprocal()
    return ((h * inverse).to(x.dtype).float() * weight.float()).to(x.dtype)


# Layer norm.


def layer_norm(x, weight, bias):
    return F.layer_norm(x, x.shape[-1:], weight, bias, LN_EPS)


def ln_two_pass(x, weight, bias, bug=None):
    h, n = x.float(), x.shape[-1]
    mean = lane_sum(h, 128) / n
    centred = (pad_to(h, 128) if bug == "padding_counts_in_variance" else h) - mean
    variance = lane_sum(centred * centred, 128) / (max(n - 1, 1) if bug == "unbiased_variance" else n)
    if bug == "variance_from_raw_moments":
        variance = lane_sum(h * h, 128) / n - mean * mean
    return ((h - mean) / (variance + LN_EPS).sqrt() * weight.float() + bias.float()).to(x.dtype)


def ln_welford(x, weight, bias, bug=None):
    h, count, mean, m2 = x.float(), 0, 0.0, 0.0
    for cols in tiles(x.shape[-1], 512):
        block, size = h[:, cols], cols.stop - cols.start
        block_mean = block.mean(-1, keepdim=True)
        delta, share = block_mean - mean, size / (count + size)
        m2 = m2 + (block - block_mean).square().sum(-1, keepdim=True)
        if count and bug != "merge_omits_gap_between_means":
            m2 = m2 + delta * delta * (count * share)
        mean, count = mean + delta * share, count + size
    return torch.addcmul(bias.float(), (h - mean) * torch.rsqrt(m2 / count + LN_EPS), weight.float()).to(x.dtype)


# Residual add and RMS norm with a (1 + weight) gain. Gives the normed value and the new residual.


def add_rms_norm(x, residual, weight):
    h = x.float() + residual.float()
    normed = h * torch.rsqrt((h * h).mean(-1, keepdim=True) + RMS_EPS)
    return (normed * (1.0 + weight.float())).to(x.dtype), h.to(x.dtype)


def add_rms_blocks(x, residual, weight, bug=None):
    h, total = residual.float() + x.float(), 0.0
    for cols in reversed(tiles(x.shape[-1], 128)):
        total = total + h[:, cols].square().sum(-1, keepdim=True)
        if bug == "running_sum_kept_in_bf16":
            total = total.bfloat16().float()
    eps = 1e-5 if bug == "eps_hard_coded_1e-5" else RMS_EPS
    gain = weight.float() + 1.0
    return (h / (total / x.shape[-1] + eps).sqrt() * gain).to(x.dtype), h.to(x.dtype)


def add_rms_vectors(x, residual, weight, bug=None):
    h, n = x.float() + residual.float(), x.shape[-1]
    seen = h[:, : n - n % 4] if bug == "sum_skips_vector_tail" and n > 4 else h
    per_thread = pad_to(seen, 4).unflatten(-1, (-1, 4)).square().sum(-1)
    normed = h * torch.rsqrt(tree_sum(per_thread) * (1.0 / n) + RMS_EPS)
    if bug == "overwrites_residual_input":
        residual.copy_(h)
    return (normed * (weight.float() + 1.0)).to(x.dtype), h.to(x.dtype)


# SwiGLU on a packed [gate | up] projection, in the input's dtype.


def swiglu(x):
    gate, up = x.chunk(2, dim=-1)
    return F.silu(gate) * up


def swiglu_exp2(x, bug=None):
    h = x.shape[-1] // 2
    start = h // 2 * 2 if bug == "up_offset_counted_in_pairs" else h
    gate, up = x[:, :h].float(), x[:, start : start + h].float()
    if bug == "clamp_for_exp_also_clamps_gate":
        gate = gate.clamp(-20.0, 20.0)
    sigmoid = (1.0 + torch.exp2(gate * -LOG2E)).reciprocal()
    if bug == "sigmoid_overflows_for_large_gate":
        sigmoid = gate.exp() / (1.0 + gate.exp())
    return (gate * sigmoid * up).to(x.dtype)


def swiglu_tiles(x, bug=None):
    h = x.shape[-1] // 2
    if bug == "column_stride_assumed_1":
        x = load(x, (x.stride(0), 1))
    out = x.new_empty(x.shape[0], h)
    for cols in tiles(h, 1024):
        gate, up = x[:, cols].float(), x[:, h:][:, cols].float()
        e = torch.exp(-gate.abs())
        silu = gate * torch.where(gate >= 0, 1.0, e) / (1.0 + e)
        out[:, cols] = silu.to(x.dtype).float() * up
    return out


# GeGLU with the tanh approximation, in float32.


def geglu(gate, up):
    return (F.gelu(gate.float(), approximate="tanh") * up.float()).to(gate.dtype)


def geglu_sigmoid(gate, up, bug=None):
    g, u = gate.float(), (load(up, gate.stride()) if bug == "up_read_with_gate_strides" else up).float()
    cdf = torch.sigmoid(g * (1.0 + 0.044715 * g * g) * math.sqrt(8 / math.pi))
    if bug == "erf_form_of_gelu":
        cdf = 0.5 * torch.erfc(-g * math.sqrt(0.5))
    return (g * cdf * u).to(gate.dtype)


def geglu_flat(gate, up, bug=None):
    gates, ups, out = gate.reshape(-1), up.reshape(-1), gate.new_zeros(gate.numel())
    covered = min(len(out), 4096 * 256) if bug == "grid_capped_at_4096_blocks" else len(out)
    for part in tiles(covered, 1 << 16):
        g = gates[part].float()
        z = math.sqrt(2 / math.pi) * (g + 0.044715 * (g * g * g))
        tanh = torch.tanh(z)
        if bug == "tanh_from_exp_overflows":
            e = torch.exp(2.0 * z)
            tanh = (e - 1.0) / (e + 1.0)
        out[part] = (0.5 * g + 0.5 * g * tanh) * ups[part].float()
    return out.view(gate.shape)


# Rotary embedding on half-split heads, with tables looked up by position, in the input's dtype.


def rope(x, cos_table, sin_table, positions):
    cos, sin = cos_table[positions].unsqueeze(1), sin_table[positions].unsqueeze(1)
    x1, x2 = x.chunk(2, dim=-1)
    return x * torch.cat((cos, cos), -1) + torch.cat((-x2, x1), -1) * torch.cat((sin, sin), -1)


def rope_pairs(x, cos_table, sin_table, positions, bug=None):
    tokens, heads, h = *x.shape[:2], cos_table.shape[1]
    if bug == "positions_assumed_consecutive":
        positions = (positions[0] + torch.arange(tokens)) % len(cos_table)
    cos, sin = (table.index_select(0, positions).float()[:, None] for table in (cos_table, sin_table))
    out = x.clone()
    covered = max(heads // 4, 1) * 4 if bug == "last_partial_head_tile_unrotated" else heads
    for part in tiles(covered, 4):
        a, b = x[:, part, :h].float(), x[:, part, h:].float()
        out[:, part, :h] = a * cos - b * sin
        out[:, part, h:] = b * cos + a * sin
    return out


def rope_lanes(x, cos_table, sin_table, positions, bug=None):
    h = cos_table.shape[1]
    lane = torch.arange(2 * h)
    partner = (lane ^ h if bug == "partner_lane_by_xor" else lane + h) % (2 * h)
    row = (positions.clamp(max=4095) if bug == "positions_clamped_to_4095" else positions)[:, None, None]
    cos, sin = cos_table[row, lane % h].float(), sin_table[row, lane % h].float()
    cross = (x.float()[..., partner] * torch.where(lane < h, -sin, sin)).to(x.dtype)
    return torch.addcmul(cross.float(), x.float(), cos).to(x.dtype)


# Causal self-attention.


def causal_attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def dot16(a, b):
    """A tensor-core product: both operands in b's dtype, the sum in float32."""
    return a.to(b.dtype).float() @ b.float()


def causal_flash(q, k, v, bug=None):
    s, d = q.shape[-2:]
    scale = LOG2E / math.sqrt(next_pow2(d) if bug == "scale_from_padded_head_dim" else d)
    top = torch.full((*q.shape[:-1], 1), 0.0 if bug == "running_max_starts_at_0" else -math.inf)
    total, acc, index = torch.zeros(top.shape), torch.zeros(q.shape), torch.arange(s)
    for cols in tiles(s, 64):
        scores = (dot16(q, k[..., cols, :].mT) * scale).masked_fill(index[cols] > index[:, None], -math.inf)
        new_top = torch.maximum(top, scores.amax(-1, keepdim=True))
        p, alpha = torch.exp2(scores - safe_shift(new_top)), torch.exp2(top - safe_shift(new_top))
        total = total * alpha + p.sum(-1, keepdim=True)
        if bug == "lazy_rescale_skips_accumulator":  # small steps of the maximum rescale only the denominator
            alpha = torch.where(alpha > 0.95, 1.0, alpha)
        acc, top = acc * alpha + dot16(p, v[..., cols, :]), new_top
    return (acc * torch.where(total == 0, 1.0, total).reciprocal()).to(q.dtype)


def causal_query_tiles(q, k, v, bug=None):
    s, d = q.shape[-2:]
    out, index = q.new_empty(q.shape), torch.arange(s)
    for rows in tiles(s, 32):
        end = rows.stop
        if bug == "partial_diagonal_tile_skipped" and end > 32:
            end = end // 32 * 32
        scores = q[..., rows, :].float() @ k[..., :end, :].float().mT / math.sqrt(d)
        scores = scores.masked_fill(index[:end] > index[rows, None], -math.inf)
        e = torch.exp(scores - safe_shift(scores.amax(-1, keepdim=True)))
        out[..., rows, :] = (e / tree_sum(e).clamp(min=1.0)) @ v[..., :end, :].float()
    return out


# Grouped-query attention over a padded cache, with soft-capped scores.


def capped_gqa(q, k, v, lengths):
    repeats = q.shape[1] // k.shape[1]
    keys, values = k.repeat_interleave(repeats, dim=1), v.repeat_interleave(repeats, dim=1)
    scores = q.float() @ keys.float().transpose(-1, -2) * q.shape[-1] ** -0.5
    scores = SOFT_CAP * torch.tanh(scores / SOFT_CAP)
    padding = torch.arange(k.shape[2]) >= lengths[:, None, None, None]
    return torch.softmax(scores.masked_fill(padding, float("-inf")), dim=-1).to(v.dtype) @ values


def gqa_split_kv(q, k, v, lengths, bug=None):
    n, d = k.shape[-2:]
    packed, index = q.reshape(*k.shape[:2], -1, d), torch.arange(n)
    splits = tiles(n, 128)[:8] if bug == "workspace_holds_8_splits" else tiles(n, 128)
    tops, totals, parts = [], [], []
    for cols in splits:
        raw = dot16(packed, k[:, :, cols].mT) * (d**-0.5 / SOFT_CAP)
        padding = index[cols] >= lengths[:, None, None, None]
        scores = (SOFT_CAP * raw.tanh()).masked_fill(padding, -math.inf)
        if bug == "mask_applied_before_cap":
            scores = SOFT_CAP * raw.masked_fill(padding, -math.inf).tanh()
        tops.append(scores.amax(-1, keepdim=True))
        p = torch.exp(scores - safe_shift(tops[-1]))
        totals.append(p.sum(-1, keepdim=True))
        parts.append(dot16(p, v[:, :, cols]))
    weight = torch.exp(torch.stack(tops) - torch.stack(tops).amax(0))
    weight = weight / (weight * torch.stack(totals)).sum(0)
    return (weight * torch.stack(parts)).sum(0).reshape(q.shape).to(q.dtype)


def gqa_per_head(q, k, v, lengths, bug=None):
    heads, (groups, n, d) = q.shape[1], k.shape[1:]
    limit = lengths + 1 if bug == "length_mask_off_by_one" else lengths
    padding, out = torch.arange(n) >= limit[:, None, None], q.new_empty(q.shape)
    for head in range(heads):
        group = head // (heads // groups)
        if bug == "kv_head_found_by_shift":  # right only when the ratio of heads is a power of two
            group = min(head >> ((heads // groups).bit_length() - 1), groups - 1)
        capped = torch.tanh(q[:, head].float() @ k[:, group].float().mT / (SOFT_CAP * math.sqrt(d)))
        scores = (capped * SOFT_CAP).masked_fill(padding, -math.inf)
        p = torch.exp2((scores - scores.amax(-1, keepdim=True)) * LOG2E)
        out[:, head] = (p * tree_sum(p).reciprocal()) @ v[:, group].float()
    return out


# Mean cross entropy with ignored targets. The loss is float32.


def cross_entropy(logits, targets):
    return F.cross_entropy(logits.float(), targets, ignore_index=IGNORE)


def mean_loss(logits, targets, top, log_total, bug):
    kept = targets != IGNORE
    column = torch.where(kept, targets, 0)
    if bug == "target_held_in_int16":
        column = column.to(torch.int16).long()
    picked = logits[torch.arange(len(targets)), column].float()
    losses = torch.where(kept, (top - picked) + log_total, 0.0)
    return (losses / (len(targets) if bug == "mean_counts_ignored_rows" else kept.sum())).sum()


def ce_online(logits, targets, bug=None):
    top, total = torch.full(targets.shape, -math.inf), 0.0
    for cols in tiles(logits.shape[1], 1024):
        block = logits[:, cols].float()
        new_top = torch.maximum(top, block.amax(-1))
        shift = new_top if bug == "nan_when_first_block_is_all_neg_inf" else safe_shift(new_top)
        total, top = total * torch.exp(top - shift) + torch.exp(block - shift[:, None]).sum(-1), new_top
    return mean_loss(logits, targets, top, total.log(), bug)


def ce_base2(logits, targets, bug=None):
    row = pad_to(logits.float(), 8, 0.0 if bug == "tail_lanes_load_0" else -math.inf)
    top = row.amax(-1)
    total = lane_sum(torch.exp2((row - top[:, None]) * LOG2E), 512)[:, 0]
    return mean_loss(logits, targets, top, total.log2() * math.log(2), bug)


# A linear layer with packed 4-bit weights (low nibble first), and a scale and a zero point for each 64 of them.


def int4_linear(x, packed, scales, zeros):
    n, groups = scales.shape
    codes = torch.stack((packed & 15, packed >> 4), dim=-1).reshape(n, groups, GROUP)
    weight = (codes.to(x.dtype) - zeros.to(x.dtype)[..., None]) * scales[..., None]
    return F.linear(x, weight.reshape(n, groups * GROUP))


def int4_tiles(x, packed, scales, zeros, bug=None):
    acc, zero = torch.zeros(len(x), len(packed)), zeros.int()
    if bug == "zero_point_0_wraps_to_16":  # stored less one in a nibble, with the one added back after the mask
        zero = ((zero - 1) & 15) + 1
    for g, cols in enumerate(tiles(x.shape[1], GROUP)):
        byte = packed[:, cols.start // 2 : cols.stop // 2].int()
        codes = torch.stack((byte % 16, byte // 16), -1).flatten(1)
        weight = ((codes - zero[:, g, None]) * scales[:, g, None].float()).to(x.dtype)
        acc = acc + dot16(x[:, cols], weight.T)
        if bug == "accumulator_kept_in_bf16":
            acc = acc.bfloat16().float()
    return acc.to(x.dtype)


def int4_split_k(x, packed, scales, zeros, bug=None):
    groups = scales.shape[1]
    if bug == "scales_assumed_row_major":
        scales = load(scales)
    byte, pairs = packed.int().unflatten(1, (groups, -1)), x.float().unflatten(1, (groups, -1, 2))
    zero, scale = zeros.int()[..., None], scales.float()[..., None]
    low, high = ((byte & 15) - zero) * scale, ((byte >> 4) - zero) * scale
    step = -(-groups // 4)
    covered = groups // 4 * 4 if bug == "split_k_drops_remainder" and groups > 4 else groups
    parts = [
        torch.einsum("mgk,ngk->mn", pairs[:, part, :, nibble], weight[:, part])
        for part in tiles(covered, step)
        for nibble, weight in enumerate((low, high))
    ]
    return torch.stack(parts).sum(0).to(x.dtype)


def randn(dtype, *shapes):
    return tuple(torch.randn(shape).to(dtype) for shape in shapes)


def int4_example(dtype):
    packed, zeros = torch.randint(256, (128, 2048), dtype=torch.uint8), torch.randint(6, 10, (128, 64)).byte()
    return *randn(dtype, (8, 4096)), packed, (0.002 + 0.02 * torch.rand(128, 64)).to(dtype), zeros


def bugs(kernel, *names):
    return {name: partial(kernel, bug=name) for name in names}


class Problem(NamedTuple):
    reference: Callable
    inputs: list[str]
    sizes: dict[str, tuple[int, int]]
    right: dict[str, Callable]
    wrong: dict[str, Callable]
    example: Callable  # example(dtype) -> inputs of one typical model-like size, as a casual test would make them


PROBLEMS: dict[str, Problem] = {
    "rms_norm": Problem(
        rms_norm,
        ["T[rows, n]", "T[n]"],
        {"rows": (1, 64), "n": (1, 16384)},
        {"lanes": rms_lanes, "one_block": rms_one_block},
        bugs(rms_lanes, "eps_outside_root", "mean_over_width_padded_to_8", "row_stride_assumed_n")
        | bugs(rms_one_block, "statistics_stop_at_8192"),
        lambda dtype: randn(dtype, (32, 4096), (4096,)),
    ),
    "layer_norm": Problem(
        layer_norm,
        ["T[rows, n]", "T[n]", "T[n]"],
        {"rows": (1, 64), "n": (1, 12288)},
        {"two_pass": ln_two_pass, "welford": ln_welford},
        bugs(ln_two_pass, "padding_counts_in_variance", "unbiased_variance", "variance_from_raw_moments")
        | bugs(ln_welford, "merge_omits_gap_between_means"),
        lambda dtype: randn(dtype, (32, 4096), (4096,), (4096,)),
    ),
    "add_rms_norm": Problem(
        add_rms_norm,
        ["T[rows, n]", "T[rows, n]", "T[n]"],
        {"rows": (1, 64), "n": (1, 8192)},
        {"blocks": add_rms_blocks, "vectors": add_rms_vectors},
        bugs(add_rms_blocks, "running_sum_kept_in_bf16", "eps_hard_coded_1e-5")
        | bugs(add_rms_vectors, "sum_skips_vector_tail", "overwrites_residual_input"),
        lambda dtype: randn(dtype, (32, 3072), (32, 3072), (3072,)),
    ),
    "swiglu": Problem(
        swiglu,
        ["T[rows, 2*h]"],
        {"rows": (1, 64), "h": (1, 14336)},
        {"exp2": swiglu_exp2, "tiles": swiglu_tiles},
        bugs(swiglu_exp2, "up_offset_counted_in_pairs", "clamp_for_exp_also_clamps_gate")
        | bugs(swiglu_exp2, "sigmoid_overflows_for_large_gate")
        | bugs(swiglu_tiles, "column_stride_assumed_1"),
        lambda dtype: randn(dtype, (16, 2 * 11008)),
    ),
    "geglu": Problem(
        geglu,
        ["T[rows, n]", "T[rows, n]"],
        {"rows": (1, 128), "n": (1, 16384)},
        {"sigmoid": geglu_sigmoid, "flat": geglu_flat},
        bugs(geglu_sigmoid, "up_read_with_gate_strides", "erf_form_of_gelu")
        | bugs(geglu_flat, "grid_capped_at_4096_blocks", "tanh_from_exp_overflows"),
        lambda dtype: randn(dtype, (16, 9216), (16, 9216)),
    ),
    "rope": Problem(
        rope,
        ["T[tokens, heads, 2*h]", "T[p, h] = reals(-1, 1)", "T[p, h] = reals(-1, 1)", "i64[tokens] = ints(0, p - 1)"],
        {"tokens": (1, 256), "heads": (1, 32), "h": (1, 64), "p": (1, 8192)},
        {"pairs": rope_pairs, "lanes": rope_lanes},
        bugs(rope_pairs, "positions_assumed_consecutive", "last_partial_head_tile_unrotated")
        | bugs(rope_lanes, "partner_lane_by_xor", "positions_clamped_to_4095"),
        lambda dtype: (
            *randn(dtype, (128, 32, 128)),
            *(
                f(torch.arange(2048)[:, None] * 1e4 ** (-torch.arange(64) / 64)).to(dtype)
                for f in (torch.cos, torch.sin)
            ),
            torch.arange(128),
        ),
    ),
    "causal_attention": Problem(
        causal_attention,
        ["T[b, heads, s, d]"] * 3,
        {"b": (1, 2), "heads": (1, 8), "s": (1, 1024), "d": (1, 128)},
        {"flash": causal_flash, "query_tiles": causal_query_tiles},
        bugs(causal_flash, "scale_from_padded_head_dim", "running_max_starts_at_0", "lazy_rescale_skips_accumulator")
        | bugs(causal_query_tiles, "partial_diagonal_tile_skipped"),
        lambda dtype: randn(dtype, *[(1, 8, 256, 64)] * 3),
    ),
    "capped_gqa": Problem(
        capped_gqa,
        ["T[b, groups*r, m, d]", "T[b, groups, n, d]", "T[b, groups, n, d]", "i64[b] = ints(1, n)"],
        {"b": (1, 4), "groups": (1, 4), "r": (1, 8), "m": (1, 8), "n": (1, 2048), "d": (1, 128)},
        {"split_kv": gqa_split_kv, "per_head": gqa_per_head},
        bugs(gqa_split_kv, "workspace_holds_8_splits", "mask_applied_before_cap")
        | bugs(gqa_per_head, "length_mask_off_by_one", "kv_head_found_by_shift"),
        lambda dtype: (*randn(dtype, (2, 16, 1, 128), *[(2, 4, 512, 128)] * 2), torch.randint(256, 513, (2,))),
    ),
    "cross_entropy": Problem(
        cross_entropy,
        ["T[rows, vocab]", "i64[rows]"],
        {"rows": (1, 64), "vocab": (1, 65536)},
        {"online": ce_online, "base2": ce_base2},
        bugs(ce_online, "nan_when_first_block_is_all_neg_inf", "mean_counts_ignored_rows")
        | bugs(ce_base2, "tail_lanes_load_0", "target_held_in_int16"),
        lambda dtype: (*randn(dtype, (32, 32000)), torch.randint(32000, (32,))),
    ),
    "int4_linear": Problem(
        int4_linear,
        ["T[m, 64*g]", "u8[n, 32*g]", "T[n, g] = reals(0.001, 0.1)", "u8[n, g] = ints(0, 15)"],
        {"m": (1, 32), "n": (1, 512), "g": (1, 64)},
        {"tiles": int4_tiles, "split_k": int4_split_k},
        bugs(int4_tiles, "zero_point_0_wraps_to_16", "accumulator_kept_in_bf16")
        | bugs(int4_split_k, "scales_assumed_row_major", "split_k_drops_remainder"),
        int4_example,
    ),
}
