/* A plugin whose bugs are switched on by name, in the variable BUGS. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "opgauge.h"

static int has(const char *bug) { return getenv("BUGS") && strstr(getenv("BUGS"), bug); }

/* The bugs that any elementwise kernel can have. `right` is the answer for element `i`, whose operand is `x`. */
static void store(og_tensor *y, int64_t i, float x, float right) {
    float value = right;
    if (has("tail") && i >= y->count - y->count % 8) return;
    if (has("six") && y->count == 6) value = right + 1;
    if (has("ten") && y->count == 10) value = right + 1;
    if (has("stray") && y->count == 6) value = (float)(rand() + getpid());
    if (has("nan") && isnan(x)) value = 0;
    if (has("infinity") && isinf(x)) value = 3;
    if (has("large") && fabsf(x) > 1000 && isfinite(x)) value = right / 2;
    if (has("rank") && y->rank == 3) value = -right - 2;
    if (has("long") && i >= 64) value = 5;
    if (has("digits")) value *= 1.00001f;
    if (has("always")) value = right + 7;
    ((float *)y->data)[has("layout") ? i : og_offset(y, y, i)] = value;
}

static float at(const og_tensor *x, const og_tensor *y, int64_t i) {
    return ((const float *)x->data)[og_offset(x, y, i)];
}

/* Under `spoil`, a worker that has written out of bounds hangs in its next call of either kernel. */
static int is_spoilt;

static void neg(og_call *call) {
    og_tensor x = og_input(call, 0);
    if (x.dtype != OG_F32) og_unsupported(call, "only f32");
    if (has("declines") && x.count > 0) og_unsupported(call, "only empty tensors");
    if (has("shy") && x.rank == 4) og_unsupported(call, "not rank 4");
    if (has("crash") && x.count == 1 && isnan(*(float *)x.data)) abort();
    og_tensor y = og_output(call, 1, x.rank, x.sizes);
    if (has("abort")) fprintf(stderr, "a count of %d\n", (int)y.count);
    if (has("abort") && y.count == 6) abort();
    while (has("stall") && y.count == 6) mkdir("stalled", 0700), pause();
    for (int64_t i = 0; i < y.count; i++) store(&y, i, at(&x, &y, i), -at(&x, &y, i));
    static int calls;
    while (is_spoilt) pause();
    if (has("overrun") && y.count == 6) ((float *)y.data)[6] = 1, is_spoilt = has("spoil");
    /* Only the first worker to get so far sleeps. */
    if (has("doze") && ++calls == 50 && mkdir("dozed", 0700) == 0) sleep(2);
    if (has("deadlock") && ++calls == 100) pause();
    if (has("once") && y.count > 0 && ++calls == 100) *(float *)y.data = 12345;
}

static void mul(og_call *call) {
    og_tensor a = og_input(call, 0), b = og_input(call, 1), shape = a;
    if (a.dtype != OG_F32 || b.dtype != OG_F32) og_unsupported(call, "only f32");
    og_broadcast(call, &shape, &b);
    og_tensor y = og_output(call, 2, shape.rank, shape.sizes);
    while (is_spoilt) pause();
    if (has("square") && a.data == b.data && a.count > 0) abort();
    for (int64_t i = 0; i < y.count; i++) store(&y, i, at(&a, &y, i), at(&a, &y, i) * at(&b, &y, i));
}

OG_PLUGIN(registry) {
    if (!has("gone")) og_register(registry, "aten::neg.out", NULL, neg);
    og_register(registry, "aten::mul.out", NULL, mul);
}
