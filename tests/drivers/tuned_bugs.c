/* Kernels with the bugs that tuning brings. The variable BUG names one; without it they are right. */
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "opgauge.h"

static int has(const char *bug) { return getenv("BUG") && !strcmp(getenv("BUG"), bug); }

static og_tensor floats(og_call *call, int arg) {
    og_tensor x = og_input(call, arg);
    if (x.dtype != OG_F32) og_unsupported(call, "only f32");
    for (int64_t dim = x.rank - 1, stride = 1; dim >= 0; stride *= x.sizes[dim--])
        if (x.sizes[dim] > 1 && x.strides[dim] != stride) og_unsupported(call, "only row-major");
    return x;
}

static void neg(og_call *call) {
    og_tensor x = floats(call, 0), y = og_output(call, 1, x.rank, x.sizes);
    const volatile float *in = x.data;
    float *out = y.data, *scratch = og_temp(call, sizeof(float));
    if (x.count == 0) return;
    if (has("reads_after")) (void)in[x.count + 2];
    if (has("reads_before")) (void)in[-1];
    if (has("aligned") && (uintptr_t)in % 16 != 0) abort();
    if (has("slow")) usleep((useconds_t)(x.count / 2));
    if (has("clears_first")) memset(out, 0, (size_t)y.count * sizeof(float));
    int64_t count = has("narrow_index") && x.count > 65536 ? 65536 : x.count;
    float nothing = has("scratch") ? 0 * *scratch : 0;
    int subtracts = has("subtracts");
    for (int64_t i = 0; i < count; i++) {
        float value = subtracts ? 0 - in[i] : -in[i];
        if (has("uncleared")) value += out[og_offset(&y, &y, i)];
        if (has("races") && x.count > 40 && i == 0) value = (float)rand();
        if (!has("forgets")) out[og_offset(&y, &y, i)] = isnan(nothing) ? nothing : value;
    }
    if (has("spoils") && (uintptr_t)in % 16 != 0) *(float *)x.data = 99;
}

/* The length of the rows, for a call that must be along the last dimension. */
static int64_t row_length(og_call *call, const og_tensor *x, int64_t dim) {
    if (x->rank == 0 || x->count == 0 || (dim != -1 && dim != x->rank - 1)) og_unsupported(call, "only rows");
    return x->sizes[x->rank - 1];
}

static void sum(og_call *call) {
    og_tensor x = floats(call, 0);
    if (og_is_none(call, 1) || og_ints(call, 1).count != 1 || !og_is_none(call, 3)) og_unsupported(call, "only rows");
    int64_t length = row_length(call, &x, *(const int64_t *)og_ints(call, 1).data);
    int64_t dropped = has("dropped_term") ? 16383 : -1, rows = x.count / length;
    x.sizes[x.rank - 1] = 1;
    og_tensor y = og_output(call, 4, x.rank - !og_bool(call, 2), x.sizes);
    for (int64_t row = 0; row < rows; row++) {
        float total = 0;
        for (int64_t i = 0; i < length; i++) total += i == dropped ? 0 : ((float *)x.data)[row * length + i];
        ((float *)y.data)[og_offset(&y, &y, row)] = total;
    }
}

/* One pass over blocks of 4,096 finds the maximum and the total. */
static void softmax(og_call *call) {
    og_tensor x = floats(call, 0);
    int64_t length = row_length(call, &x, og_int(call, 1));
    og_tensor y = og_output(call, 3, x.rank, x.sizes);
    for (int64_t start = 0; start < x.count; start += length) {
        const float *in = (float *)x.data + start;
        float top = -INFINITY, total = 0;
        for (int64_t block = 0; block < length; block += 4096) {
            int64_t end = block + 4096 < length ? block + 4096 : length;
            float before = top;
            for (int64_t i = block; i < end; i++) top = fmaxf(top, in[i]);
            if (top > before && !has("no_rescale")) total *= expf(before - top);
            for (int64_t i = block; i < end; i++) total += in[i] == -INFINITY ? 0 : expf(in[i] - top);
        }
        for (int64_t i = 0; i < length; i++) ((float *)y.data)[og_offset(&y, &y, start + i)] = expf(in[i] - top) / total;
    }
}

static void mm(og_call *call) {
    static float kept[256];
    static og_tensor kept_from;
    og_tensor a = floats(call, 0), b = floats(call, 1);
    if (a.rank != 2 || b.rank != 2 || a.sizes[1] != b.sizes[0]) og_fail(call, "the matrices do not fit");
    int64_t sizes[] = {a.sizes[0], b.sizes[1]}, depth = a.sizes[1];
    og_tensor y = og_output(call, 2, 2, sizes);
    const float *left = a.data, *right = b.data;
    if (has("kept_weights") && b.count > 0 && b.count <= 256) {
        if (kept_from.data != b.data || kept_from.count != b.count) memcpy(kept, right, (size_t)b.count * sizeof(float));
        kept_from = b;
        right = kept;
    }
    float scale = has("half_percent") && depth > 8192 ? 1.005f : 1;
    int64_t skipped = has("corner_tile") && sizes[0] > 64 && sizes[1] > 64 ? y.count - 1 : -1;
    for (int64_t at = 0; at < y.count; at++) {
        float total = 0;
        for (int64_t k = 0; k < depth; k++) total += left[at / sizes[1] * depth + k] * right[k * sizes[1] + at % sizes[1]];
        if (at != skipped) ((float *)y.data)[og_offset(&y, &y, at)] = total * scale;
    }
}

OG_PLUGIN(registry) {
    og_register(registry, "aten::neg.out", NULL, neg);
    og_register(registry, "aten::sum.IntList_out", NULL, sum);
    og_register(registry, "aten::_softmax.out", NULL, softmax);
    og_register(registry, "aten::mm.out", NULL, mm);
}
