/* A plugin with three bugs of the usual kinds. Find them, then set BUGS to 0:
 *
 *     opgauge run --backend plugin:runtime/examples/kernels.c --ops add.out,relu.out,clamp.Tensor_out
 */
#define BUGS 1

#include <math.h>

#include "opgauge.h"

enum { LANES = 4 };

static og_tensor floats(og_call *call, int arg) {
    og_tensor tensor = og_input(call, arg);
    if (tensor.dtype != OG_F32) og_unsupported(call, "only f32");
    return tensor;
}

/* The element for row-major position `i` of `whole`. */
static float *at(const og_tensor *tensor, const og_tensor *whole, int64_t i) {
    return (float *)tensor->data + og_offset(tensor, whole, i);
}

static void add(og_call *call) {
    og_tensor a = floats(call, 0), b = floats(call, 1), shape = a;
    float alpha = (float)og_double(call, 2);
    og_broadcast(call, &shape, &b);
    og_tensor out = og_output(call, 3, shape.rank, shape.sizes);
    int64_t whole_vectors = out.count - out.count % LANES, i = 0;
    for (; i < whole_vectors; i++) *at(&out, &out, i) = *at(&a, &out, i) + alpha * *at(&b, &out, i);
#if !BUGS /* A tail bug: the last elements are left out. */
    for (; i < out.count; i++) *at(&out, &out, i) = *at(&a, &out, i) + alpha * *at(&b, &out, i);
#endif
}

static void relu(og_call *call) {
    og_tensor x = floats(call, 0), out = og_output(call, 1, x.rank, x.sizes);
    int64_t padded = (out.count + LANES - 1) / LANES * LANES;
    float *staged = og_temp(call, padded * sizeof(float));
    memset(staged, 0, padded * sizeof(float));
    for (int64_t i = 0; i < out.count; i++) {
        float value = *at(&x, &out, i);
        staged[og_offset(&out, &out, i)] = value < 0 ? 0 : value;
    }
#if BUGS /* An overrun: whole vectors are stored. */
    memcpy(out.data, staged, padded * sizeof(float));
#else
    memcpy(out.data, staged, out.count * sizeof(float));
#endif
}

static void clamp(og_call *call) {
    og_tensor x = floats(call, 0), shape = x, low = {0}, high = {0};
    int has_low = !og_is_none(call, 1), has_high = !og_is_none(call, 2);
    if (!has_low && !has_high) og_fail(call, "neither bound is given");
    if (has_low) low = floats(call, 1);
    if (has_high) high = floats(call, 2);
    og_broadcast(call, &shape, &low);
    og_broadcast(call, &shape, &high);
    og_tensor out = og_output(call, 3, shape.rank, shape.sizes);
    for (int64_t i = 0; i < out.count; i++) {
        float value = *at(&x, &out, i), least = has_low ? *at(&low, &out, i) : -INFINITY;
#if BUGS /* A segfault: the upper bound may be absent. */
        float most = *at(&high, &out, i);
#else
        float most = has_high ? *at(&high, &out, i) : INFINITY;
#endif
        value = value >= least || isnan(value) ? value : least;
        *at(&out, &out, i) = value <= most || isnan(value) ? value : most;
    }
}

OG_PLUGIN(registry) {
    og_register(registry, "aten::add.out", NULL, add);
    og_register(registry, "aten::relu.out", NULL, relu);
    og_register(registry, "aten::clamp.Tensor_out", NULL, clamp);
}
