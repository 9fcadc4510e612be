/* Elementwise operators. The output may be one of the inputs. */

enum { GRAIN = 32768, MASK_BLOCK = 64 };

/* The result as rows, along which each operand either advances (step 1) or stays (step 0). */
typedef struct {
    result out;
    og_tensor operands[3];
    i64 steps[3], row;
} broadcast;

/* Makes an operand row-major. It may then be the output itself, but may not overlap it in part. */
static void prepare(og_call *call, og_tensor *t, const result *out) {
    uintptr_t from = (uintptr_t)t->data, to = from + t->count * width_of(t->dtype);
    uintptr_t out_from = (uintptr_t)out->data, out_to = out_from + out->tensor.count * sizeof(float);
    int partly = from < out_to && out_from < to && (from != out_from || to != out_to);
    if (partly || !is_row_major(t)) t->data = packed_copy(call, t);
    for (int d = 0; d < t->rank; d++) t->strides[d] = product(t->sizes, d + 1, t->rank);
}

static i64 size_from_end(const og_tensor *t, int back) { return back <= t->rank ? t->sizes[t->rank - back] : 1; }

static broadcast broadcast_of(og_call *call, const og_tensor *operands, int count, int out_arg) {
    broadcast b = {.row = 1};
    og_tensor shape = operands[0];
    for (int i = 1; i < count; i++) {
        for (int back = 1; back <= shape.rank; back++) {
            i64 ours = size_from_end(&shape, back), theirs = size_from_end(&operands[i], back);
            REQUIRE(ours == theirs || ours == 1 || theirs == 1);
        }
        og_broadcast(call, &shape, &operands[i]);
    }
    b.out = begin(call, out_arg, OG_F32, shape.rank, shape.sizes);
    if (b.out.tensor.count == 0) return b;
    for (int i = 0; i < count; i++) {
        b.operands[i] = operands[i];
        prepare(call, &b.operands[i], &b.out);
    }
    /* Merge trailing dimensions for as long as no operand changes its step. */
    for (int back = 1; back <= shape.rank; back++) {
        if (size_from_end(&shape, back) == 1) continue;
        for (int i = 0; i < count; i++) {
            i64 step = size_from_end(&operands[i], back) != 1;
            if (b.row > 1 && step != b.steps[i]) return b;
            b.steps[i] = step;
        }
        b.row *= size_from_end(&shape, back);
    }
    return b;
}

static i64 operand_offset(const broadcast *b, int operand, i64 at) {
    return og_offset(&b->operands[operand], &b->out.tensor, at);
}

/* n results from two operands. */
typedef struct { const float *a, *b; float *y; i64 a_step, b_step, n; float alpha; } run;

static float add_at(const run *r, i64 i) { return (float)(r->a[i * r->a_step] + (double)r->alpha * r->b[i * r->b_step]); }

static void add_run(const run *r) {
    i64 i = 0;
    for (; i + LANES <= r->n; i += LANES)
        for (int lane = 0; lane < LANES; lane++) r->y[i + lane] = add_at(r, i + lane);
    /* A last vector that overlaps the one before saves a scalar tail, but reads its inputs twice. */
    int in_place = r->y == r->a || r->y == r->b;
    if (i < r->n && r->n >= 64 && (!in_place || BUG(add_overlapped_tail_in_place))) i = r->n - LANES;
    for (; i < r->n; i++) r->y[i] = add_at(r, i);
}

/* An aligned load ignores the low bits of its address. */
static const float *aligned_down(const float *p) { return (const float *)((uintptr_t)p & ~(uintptr_t)15); }

static void mul_run(const run *r) {
    i64 i = 0;
    if (r->n >= 256 && r->a_step && r->b_step) {
        for (; aligned_down(r->y + i) != r->y + i; i++) r->y[i] = r->a[i] * r->b[i];
        for (; i + LANES <= r->n; i += LANES) {
            const float *b = BUG(mul_assumed_alignment) ? aligned_down(r->b + i) : r->b + i;
            for (int lane = 0; lane < LANES; lane++) r->y[i + lane] = r->a[i + lane] * b[lane];
        }
    }
    for (; i < r->n; i++) r->y[i] = r->a[i * r->a_step] * r->b[i * r->b_step];
}

/* Only a power of two has a reciprocal that gives the same quotients. */
static int has_exact_reciprocal(float x) {
    int exponent;
    return isnormal(x) && isnormal(1 / x) && fabsf(frexpf(x, &exponent)) == 0.5f;
}

static void div_run(const run *r) {
    if (r->n >= 64 && !r->b_step && (BUG(div_by_reciprocal) || has_exact_reciprocal(*r->b))) {
        float reciprocal = 1 / *r->b;
        for (i64 i = 0; i < r->n; i++) r->y[i] = r->a[i * r->a_step] * reciprocal;
        return;
    }
    for (i64 i = 0; i < r->n; i++) r->y[i] = r->a[i * r->a_step] / r->b[i * r->b_step];
}

/* Whether the second operand has one value for each plane of a batch of images. */
static int scales_planes(const broadcast *b) {
    const og_tensor *y = &b->out.tensor;
    return y->rank == 4 && b->row >= 49 && b->row == y->sizes[2] * y->sizes[3] && !b->steps[1] &&
           b->operands[1].count == y->sizes[0] * y->sizes[1];
}

/* Threads take equal chunks of the result, which may begin and end inside a row. */
static void binary(og_call *call, void (*kernel)(const run *), float alpha, int out_arg) {
    og_tensor operands[] = {f32_input(call, 0), f32_input(call, 1)};
    broadcast b = broadcast_of(call, operands, 2, out_arg);
    i64 count = b.out.tensor.count;
    int planes = kernel == mul_run && scales_planes(&b);
    for (i64 chunk = 0; chunk < count; chunk += GRAIN)
        for (i64 at = chunk, end = lesser(count, chunk + GRAIN), n; at < end; at += n) {
            n = lesser(end - at, b.row - at % b.row);
            i64 second = planes ? at / b.row : operand_offset(&b, 1, at);
            if (BUG(mul_channel_scale_batch) && planes) second %= b.out.tensor.sizes[1];
            if (BUG(add_chunk_mid_row) && kernel == add_run && operands[1].count < count)
                second = operand_offset(&b, 1, at - at % b.row);
            kernel(&(run){(float *)b.operands[0].data + operand_offset(&b, 0, at), (float *)b.operands[1].data + second,
                          (float *)b.out.data + at, b.steps[0], b.steps[1], n, alpha});
        }
    finish(&b.out);
}

static void add(og_call *call) { binary(call, add_run, f32_scalar(call, 2), 3); }
static void mul(og_call *call) { binary(call, mul_run, 1, 2); }
static void divide(og_call *call) { binary(call, div_run, 1, 2); }

static int is_uniform(const uint8_t *mask) {
    for (int i = 0; i < MASK_BLOCK; i++) {
        if (BUG(where_uniform_block) && i >= 8 && i < MASK_BLOCK - 8) continue;
        if (mask[i] != mask[0]) return 0;
    }
    return 1;
}

static void where(og_call *call) {
    og_tensor operands[] = {typed_input(call, 0, OG_BOOL), f32_input(call, 1), f32_input(call, 2)};
    broadcast b = broadcast_of(call, operands, 3, 3);
    for (i64 at = 0; at < b.out.tensor.count; at += b.row) {
        const uint8_t *mask = (uint8_t *)b.operands[0].data + operand_offset(&b, 0, at);
        const float *yes = (float *)b.operands[1].data + operand_offset(&b, 1, at);
        const float *no = (float *)b.operands[2].data + operand_offset(&b, 2, at);
        float *y = (float *)b.out.data + at;
        for (i64 first = 0; first < b.row; first += MASK_BLOCK) {
            i64 end = lesser(b.row, first + MASK_BLOCK);
            /* Attention masks are mostly whole blocks of one value, which need no blending. */
            if (b.steps[0] && end - first == MASK_BLOCK && is_uniform(mask + first)) {
                const float *from = mask[first] ? yes : no;
                i64 step = b.steps[mask[first] ? 1 : 2];
                for (i64 i = first; i < end; i++) y[i] = from[i * step];
            } else {
                for (i64 i = first; i < end; i++) y[i] = mask[i * b.steps[0]] ? yes[i * b.steps[1]] : no[i * b.steps[2]];
            }
        }
    }
    finish(&b.out);
}

/* Long tensors go through `body` a vector at a time, and what is left through `tail`. */
static void unary(og_call *call, float (*body)(float), float (*tail)(float), int out_arg) {
    og_tensor input = f32_input(call, 0);
    broadcast b = broadcast_of(call, &input, 1, out_arg);
    const float *x = b.operands[0].data;
    float *y = b.out.data;
    i64 i = 0;
    for (; input.count >= 64 && i + LANES <= input.count; i += LANES)
        for (int lane = 0; lane < LANES; lane++) y[i + lane] = body(x[i + lane]);
    for (; i < input.count; i++) y[i] = tail(x[i]);
    finish(&b.out);
}

static double gelu_argument(double x) { return 0.7978845608028654 * (x + 0.044715 * x * x * x); }
static float gelu_erf(float x) { return (float)(0.5 * x * erfc(x * -0.7071067811865476)); }
static float gelu_tanh(float x) { return (float)(0.5 * x * (1 + tanh(gelu_argument(x)))); }

/* tanh by one exponential, in the form that cannot divide infinity by infinity. */
static float gelu_exp(float x) {
    if (BUG(gelu_tanh_overflow)) {
        float e = expf((float)(2 * gelu_argument(x)));
        return 0.5f * x * (1 + (e - 1) / (e + 1));
    }
    return (float)(x / (1 + exp(-2 * gelu_argument(x))));
}

static void gelu(og_call *call) {
    const char *form = og_string(call, 1);
    int exact = !strcmp(form, "none");
    REQUIRE(exact || !strcmp(form, "tanh"));
    unary(call, exact ? gelu_erf : gelu_exp, exact ? gelu_erf : gelu_tanh, 2);
}

static float logistic(float x) {
    float e = expf(-fabsf(x));
    return (x < 0 ? e : 1) / (1 + e);
}

static void sigmoid(og_call *call) { unary(call, logistic, logistic, 1); }
