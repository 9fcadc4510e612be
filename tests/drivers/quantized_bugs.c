/* Kernels that quantize and dequantize i8 by tensor. BUG names one to plant: truncation, scale or zero. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "opgauge.h"

static int has(const char *bug) { return getenv("BUG") && !strcmp(getenv("BUG"), bug); }

static void quantize(og_call *call) {
    og_tensor x = og_input(call, 0);
    if (x.dtype != OG_F32 || og_int(call, 5) != OG_I8) og_unsupported(call, "only f32 to i8");
    og_tensor out = og_output(call, 6, x.rank, x.sizes);
    float inverse = 1.0f / (float)og_double(call, 1), zero = og_int(call, 2);
    float least = og_int(call, 3), most = og_int(call, 4);
    for (int64_t i = 0; i < out.count; i++) {
        float steps = ((float *)x.data)[og_offset(&x, &out, i)] * inverse;
        steps = (has("truncation") ? truncf(steps) : nearbyintf(steps)) + zero;
        ((int8_t *)out.data)[og_offset(&out, &out, i)] = (int8_t)fminf(fmaxf(steps, least), most);
    }
}

static void dequantize(og_call *call) {
    og_tensor x = og_input(call, 0);
    if (x.dtype != OG_I8 || og_declared(call, 7).dtype != OG_F32) og_unsupported(call, "only i8 to f32");
    og_tensor out = og_output(call, 7, x.rank, x.sizes);
    float scale = (float)og_double(call, 1) * (has("scale") ? 1.002f : 1.0f);
    int zero = has("zero") ? 0 : (int)og_int(call, 2);
    for (int64_t i = 0; i < out.count; i++) {
        ((float *)out.data)[og_offset(&out, &out, i)] = (((int8_t *)x.data)[og_offset(&x, &out, i)] - zero) * scale;
    }
}

OG_PLUGIN(registry) {
    og_register(registry, "quantized_decomposed::quantize_per_tensor.out", NULL, quantize);
    og_register(registry, "quantized_decomposed::dequantize_per_tensor.out", NULL, dequantize);
}
