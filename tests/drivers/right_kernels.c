/* Right f32 kernels that use the algorithms of optimized libraries, not the textbook loop. They show false alarms.
 * ALGORITHM names the one to register; right_kernels.txt lists them. Calls are taken to be valid. */
#include <complex.h>
#include <math.h>
#include <stdlib.h>
#include "opgauge.h"

#define FOR(i, n) for (int64_t i = 0; i < (n); i++)
#define NEW(type, n) ((type *)memset(og_temp(call, sizeof(type) * ((n) + 1)), 0, sizeof(type) * ((n) + 1)))
#define LOG2E 1.44269504f
#define LN2 0.693147181f

typedef struct { float n, mean, m2; } moments;
enum { PLAIN, EXP2, EXP2_FMA, ONLINE, RECIPROCAL, LOGSUMEXP, FOLDED, FUSED, TANH_FORM, BLOCKED, BIAS_FIRST,
       WINOGRAD_2, WINOGRAD_4, DFT, SEPARABLE, LERP, GEMM };
typedef struct {
    const char *name, *op;
    og_kernel *kernel;
    int how;
    float (*map)(float);
    float (*sum)(const float *, int64_t);
    float (*dot)(const float *, const float *, int64_t);
    moments (*spread)(const float *, int64_t);
} algorithm;
static const algorithm *chosen;

/* ---- Kernels work on row-major copies, so that only these helpers know about strides ---- */
static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static og_tensor f32(og_call *call, og_tensor t) {
    if (t.dtype != OG_F32) og_unsupported(call, "only f32");
    return t;
}
static og_tensor input(og_call *call, int arg) { return f32(call, og_input(call, arg)); }
static float *load(og_call *call, og_tensor t) {
    float *v = NEW(float, t.count);
    FOR(i, t.count) v[i] = ((float *)t.data)[og_offset(&t, &t, i)];
    return v;
}
static float *optional(og_call *call, int arg) { return og_is_none(call, arg) ? NULL : load(call, input(call, arg)); }
/* Moves the dimensions in `mask` to the end, where they make rows. */
static og_tensor rows(og_tensor t, unsigned mask) {
    og_tensor r = t;
    int to = 0;
    FOR(last, 2) FOR(d, t.rank) if ((mask >> d & 1) == last) r.sizes[to] = t.sizes[d], r.strides[to++] = t.strides[d];
    return r;
}
static void store(og_call *call, int arg, og_tensor shape, unsigned mask, const float *v) {
    og_tensor t = rows(f32(call, og_output(call, arg, shape.rank, shape.sizes)), mask);
    FOR(i, t.count) ((float *)t.data)[og_offset(&t, &t, i)] = v[i];
}
static int64_t extent(og_tensor t, unsigned mask) {
    int64_t n = 1;
    FOR(d, t.rank) if (mask >> d & 1) n *= t.sizes[d];
    return n;
}
static int axis(og_call *call, og_tensor t, int64_t d) {
    int rank = t.rank ? t.rank : 1;
    if (d < -rank || d >= rank) og_fail(call, "no such dimension");
    return (int)(d < 0 ? d + rank : d);
}
/* Item `i` of a list of ints, in which one item stands for all. */
static int64_t item(og_call *call, int arg, int64_t i, int64_t absent) {
    og_list list = og_ints(call, arg);
    return list.count ? ((const int64_t *)list.data)[least(i, list.count - 1)] : absent;
}

/* ---- Elementwise ---- */
static float p[3]; /* The call's scalars. */
static float gelu_exp(float x) { return x / (1 + expf(-2 * (0.797884561f * (x + 0.044715f * x * x * x)))); }
static float gelu_exp2(float x) { return x / (1 + exp2f(x * fmaf(x * x, -0.102943240f, -2.30220820f))); }
static float gelu_horner(float x) {
    float half = 0.5f * x;
    return fmaf(half, tanhf(x * fmaf(x * x, 0.0356774081f, 0.797884561f)), half);
}
static float gelu_erfc(float x) { return 0.5f * x * erfcf(x * -0.707106781f); }
static float gelu_polynomial(float x) { /* erf by Abramowitz and Stegun 7.1.26 */
    float z = x * 0.707106781f, t = 1 / fmaf(0.3275911f, fabsf(z), 1), q = fmaf(1.061405429f, t, -1.453152027f);
    q = fmaf(fmaf(fmaf(q, t, 1.421413741f), t, -0.284496736f), t, 0.254829592f);
    return 0.5f * x * (1 + copysignf(fmaf(-q * t, expf(-z * z), 1), x));
}
static float sigmoid_tanh(float x) { return (1 + tanhf(x / 2)) / 2; }
static float sigmoid_exp2(float x) { return 1 / (1 + exp2f(x * -LOG2E)); }
static float sigmoid_mirror(float x) { /* exp cannot overflow */
    float e = expf(-fabsf(x)), s = e / (1 + e);
    return x > 0 ? 1 - s : s;
}
static float tanh_exp(float x) { return 1 - 2 / (expf(2 * x) + 1); }
static float tanh_expm1(float x) {
    float e = expm1f(-2 * fabsf(x));
    return copysignf(e / (e + 2), x);
}
static float elu_exp(float x) { return x > 0 ? x * p[1] : (expf(x * p[2]) - 1) * (p[0] * p[1]); }
static float elu_scale_last(float x) { return p[1] * (x > 0 ? x : p[0] * expm1f(x * p[2])); }
static float logit_logs(float x) {
    if (p[0] >= 0) x = x < p[0] ? p[0] : x > 1 - p[0] ? 1 - p[0] : x;
    return logf(x) - log1pf(-x);
}
static float leaky_split(float x) { return fmaf(x > 0 ? 0 : x, p[0], x > 0 ? x : 0); }
static float div_reciprocal(float x) { return x * (1 / p[0]); }
static float rsqrt_newton(float x) {
    float y = 1 / sqrtf(x);
    if (!isnormal(y)) return y;
    int e;
    y = roundf(frexpf(y, &e) * 4096), y = ldexpf(y, e - 12); /* like the hardware's 12-bit estimate */
    return fmaf(0.5f * y, fmaf(-x * y, y, 1), y);
}
static float pow_squaring(float x) {
    float y = 1;
    for (int n = (int)fabsf(p[0]); n; n /= 2, x *= x) if (n & 1) y *= x;
    return p[0] < 0 ? 1 / y : y;
}
static float pow_exp2(float x) { /* Libraries patch the special operands too. */
    return x > 0 && isfinite(x) && isfinite(p[0]) ? exp2f(p[0] * log2f(x)) : powf(x, p[0]);
}
static void elementwise(og_call *call, int scalars, int out) {
    og_tensor x = input(call, 0);
    FOR(i, scalars) p[i] = og_is_none(call, 1 + i) ? -1 : (float)og_double(call, 1 + i);
    float *v = load(call, x);
    FOR(i, x.count) v[i] = chosen->map(v[i]);
    store(call, out, x, 0, v);
}
static void unary(og_call *call) { elementwise(call, 0, 1); }
static void with_scalar(og_call *call) { elementwise(call, 1, 2); }
static void elu(og_call *call) { elementwise(call, 3, 4); }
static void gelu(og_call *call) {
    if (strcmp(og_string(call, 1), chosen->how == TANH_FORM ? "tanh" : "none")) og_unsupported(call, "other form");
    elementwise(call, 0, 2);
}
static void small_power(og_call *call) {
    double n = og_double(call, 1);
    if (n != floor(n) || fabs(n) > 4) og_unsupported(call, "only small whole exponents");
    with_scalar(call);
}
static void glu(og_call *call) {
    og_tensor x = input(call, 0);
    int d = axis(call, x, og_int(call, 1));
    float *v = load(call, rows(x, 1u << d)), *y = NEW(float, x.count);
    int64_t n = x.sizes[d] /= 2;
    FOR(i, x.count / 2) {
        float a = v[i + i / n * n], b = v[i + i / n * n + n];
        y[i] = chosen->map ? a * chosen->map(b) : a / (1 + expf(-b));
    }
    store(call, 2, x, 1u << d, y);
}

/* ---- Sums and moments ---- */
static float pairwise(const float *v, int64_t n) {
    return n < 2 ? (n ? v[0] : 0) : pairwise(v, n / 2) + pairwise(v + n / 2, n - n / 2);
}
static float lanes(const float *v, int64_t n) {
    float lane[8] = {0};
    FOR(i, n) lane[i % 8] += v[i];
    return pairwise(lane, 8);
}
static float kahan(const float *v, int64_t n) {
    float sum = 0, lost = 0;
    FOR(i, n) {
        float term = v[i] - lost, next = sum + term;
        lost = (next - sum) - term, sum = next;
    }
    return sum;
}
static moments welford(const float *v, int64_t n) {
    moments m = {0};
    FOR(i, n) {
        float delta = v[i] - m.mean;
        m.mean += delta / ++m.n, m.m2 += delta * (v[i] - m.mean);
    }
    return m;
}
static moments chan(const float *v, int64_t n) { /* Welford in chunks, merged as a tree */
    if (n <= 8) return welford(v, n);
    moments a = chan(v, n / 2), b = chan(v + n / 2, n - n / 2);
    float delta = b.mean - a.mean, share = b.n / n;
    return (moments){n, a.mean + delta * share, a.m2 + b.m2 + delta * delta * a.n * share};
}
static moments two_pass(const float *v, int64_t n) { /* in lanes, with fma and a reciprocal */
    float mean = lanes(v, n) * (1.0f / n), lane[8] = {0};
    FOR(i, n) lane[i % 8] = fmaf(v[i] - mean, v[i] - mean, lane[i % 8]);
    return (moments){n, mean, pairwise(lane, 8)};
}
static void reduce(og_call *call, int keepdim, float (*of_row)(const float *, int64_t)) {
    og_tensor x = input(call, 0), shape = {0};
    unsigned mask = 0;
    if (!og_is_none(call, 1)) FOR(i, og_ints(call, 1).count) mask |= 1u << axis(call, x, item(call, 1, i, 0));
    if (!mask) mask = ~0u;
    int64_t n = extent(x, mask), count = extent(x, ~mask);
    float *v = load(call, rows(x, mask)), *y = NEW(float, count);
    FOR(r, count) y[r] = of_row(v + r * n, n);
    FOR(d, x.rank) {
        if (!(mask >> d & 1)) shape.sizes[shape.rank++] = x.sizes[d];
        else if (og_bool(call, keepdim)) shape.sizes[shape.rank++] = 1;
    }
    store(call, 4, shape, 0, y);
}
static double correction;
static float mean_row(const float *v, int64_t n) {
    return chosen->how == RECIPROCAL ? chosen->sum(v, n) * (1.0f / n) : chosen->sum(v, n) / n;
}
static float var_row(const float *v, int64_t n) {
    return n ? chosen->spread(v, n).m2 / (float)fmax(0, n - correction) : NAN;
}
static void sum(og_call *call) { reduce(call, 2, chosen->sum); }
static void mean(og_call *call) { reduce(call, 2, mean_row); }
static void var(og_call *call) {
    correction = og_is_none(call, 2) ? 1 : og_double(call, 2);
    reduce(call, 3, var_row);
}

/* ---- Along one dimension ---- */
static void along(og_call *call, void (*change)(float *, float *, int64_t)) {
    og_tensor x = input(call, 0);
    unsigned mask = 1u << axis(call, x, og_int(call, 1));
    int64_t n = extent(x, mask);
    float *v = load(call, rows(x, mask)), *scratch = NEW(float, n);
    if (n) FOR(r, x.count / n) change(v + r * n, scratch, n);
    store(call, 3, x, mask, v);
}
/* Gives the sum of the shifted exponentials, and leaves them in `e` and the shift in `top`. */
static float exponentials(const float *v, float *e, int64_t n, float *top) {
    int how = chosen->how;
    float max = -INFINITY, running = 0;
    for (int64_t start = 0; start < n; start += 4) {
        float old = max;
        int64_t count = least(4, n - start);
        FOR(i, count) max = fmaxf(max, v[start + i]);
        if (how != ONLINE) continue;
        float shift = max == -INFINITY ? 0 : max; /* A masked block must not make a NaN. */
        running *= expf(old - shift);
        FOR(i, count) running += expf(v[start + i] - shift);
    }
    FOR(i, n) e[i] = how == EXP2 ? exp2f((v[i] - max) * LOG2E)
                   : how == EXP2_FMA ? exp2f(fmaf(v[i], LOG2E, -max * LOG2E)) : expf(v[i] - max);
    *top = max;
    return how == ONLINE ? running : lanes(e, n);
}
static void softmax_row(float *v, float *e, int64_t n) {
    float max, total = exponentials(v, e, n, &max);
    FOR(i, n) v[i] = chosen->how == LOGSUMEXP ? expf(v[i] - max - logf(total))
                   : chosen->how == RECIPROCAL ? e[i] * (1 / total) : e[i] / total;
}
static void log_softmax_row(float *v, float *e, int64_t n) {
    float max, total = exponentials(v, e, n, &max), shift = chosen->how == EXP2 ? log2f(total) * LN2 : logf(total);
    FOR(i, n) v[i] = chosen->how == LOGSUMEXP ? v[i] - (max + shift) : v[i] - max - shift;
}
static void scan_row(float *v, float *scratch, int64_t n) { /* log-step, whole or in blocks with a carry */
    (void)scratch;
    int64_t block = chosen->how == BLOCKED ? 8 : n;
    for (int64_t start = 0; start < n; start += block) {
        int64_t count = least(block, n - start);
        for (int64_t step = 1; step < count; step *= 2)
            for (int64_t i = start + count - 1; i >= start + step; i--) v[i] += v[i - step];
        if (start) FOR(i, count) v[start + i] += v[start - 1];
    }
}
static void softmax(og_call *call) { along(call, softmax_row); }
static void log_softmax(og_call *call) { along(call, log_softmax_row); }
static void cumsum(og_call *call) { along(call, scan_row); }

/* ---- Normalisation ---- */
static float normalise(float x, float mean, float rstd, const float *weight, const float *bias, int64_t c) {
    float w = weight ? weight[c] : 1, b = bias ? bias[c] : 0, scale = rstd * w;
    if (chosen->how == FOLDED) return x * scale + (b - mean * scale);
    if (chosen->how == FUSED) return fmaf(x, scale, fmaf(-mean, scale, b));
    return fmaf(x - mean, scale, b);
}
/* Normalises rows of `n`. Each weight serves `run` elements in a row, and there are `channels` of them. */
static void norm(og_call *call, og_tensor stats, int64_t n, int64_t run, int64_t channels, int weight, int eps) {
    og_tensor x = input(call, 0);
    if (!n) og_unsupported(call, "nothing to take the moments of");
    float *v = load(call, x), *w = optional(call, weight), *b = optional(call, weight + 1);
    float *means = NEW(float, x.count / n), *rstds = NEW(float, x.count / n);
    FOR(r, x.count / n) {
        moments m = chosen->spread(v + r * n, n);
        means[r] = m.mean, rstds[r] = 1 / sqrtf(m.m2 / n + (float)og_double(call, eps));
    }
    FOR(i, x.count) v[i] = normalise(v[i], means[i / n], rstds[i / n], w, b, i / run % channels);
    store(call, eps + 1, x, 0, v), store(call, eps + 2, stats, 0, means), store(call, eps + 3, stats, 0, rstds);
}
static void layer_norm(og_call *call) {
    og_tensor stats = input(call, 0);
    int64_t n = 1;
    for (int64_t d = stats.rank - og_ints(call, 1).count; d < stats.rank; d++) n *= stats.sizes[d], stats.sizes[d] = 1;
    norm(call, stats, n, 1, n, 2, 4);
}
static void group_norm(og_call *call) {
    int64_t channels = og_int(call, 4), area = og_int(call, 5), groups = og_int(call, 6);
    og_tensor stats = {.rank = 2, .sizes = {og_int(call, 3), groups}};
    norm(call, stats, channels / groups * area, area, channels, 1, 7);
}
static void batch_norm(og_call *call) {
    og_tensor x = input(call, 0), empty = {.rank = 1};
    float *v = load(call, x), *w = optional(call, 1), *b = optional(call, 2);
    float *means = optional(call, 3), *vars = optional(call, 4), eps = (float)og_double(call, 6);
    FOR(i, x.count) {
        int64_t c = i / extent(x, ~3u) % x.sizes[1];
        v[i] = normalise(v[i], means[c], 1 / sqrtf(vars[c] + eps), w, b, c);
    }
    store(call, 7, x, 0, v), store(call, 8, empty, 0, v), store(call, 9, empty, 0, v);
}

/* ---- Matrix products and distances ---- */
static float chain(float sum, const float *a, const float *b, int64_t n) {
    FOR(i, n) sum = fmaf(a[i], b[i], sum);
    return sum;
}
static float dot_fma(const float *a, const float *b, int64_t n) { return chain(0, a, b, n); }
static float dot_split(const float *a, const float *b, int64_t n) {
    float part[4];
    FOR(s, 4) part[s] = chain(0, a + n * s / 4, b + n * s / 4, n * (s + 1) / 4 - n * s / 4);
    return pairwise(part, 4);
}
static float dot_lanes(const float *a, const float *b, int64_t n) {
    float lane[8] = {0};
    FOR(i, n) lane[i % 8] += a[i] * b[i];
    return pairwise(lane, 8);
}
static void gemm(og_call *call, int adds) {
    og_tensor left = input(call, adds), right = input(call, adds + 1), shape = left, c = input(call, 0);
    int last = left.rank - 1, first = chosen->how == BIAS_FIRST;
    int64_t k = left.sizes[last], m = left.sizes[last - 1], n = shape.sizes[last] = right.sizes[last];
    float beta = adds ? og_double(call, 3) : 0, alpha = adds ? og_double(call, 4) : 1;
    float *a = load(call, left), *b = load(call, rows(right, 1u << (last - 1))), *y = NEW(float, extent(shape, ~0u));
    if (first) FOR(i, right.count) b[i] *= alpha; /* while packing, as BLAS does */
    FOR(i, extent(shape, ~0u)) {
        const float *row = a + i / n * k, *column = b + (i / n / m * n + i % n) * k;
        int64_t depth = alpha == 0 ? 0 : k; /* BLAS reads no operand whose factor is zero. */
        float bias = beta == 0 ? 0 : beta * ((float *)c.data)[og_offset(&c, &shape, i)];
        y[i] = first || !depth ? chain(bias, row, column, depth) : fmaf(alpha, chosen->dot(row, column, k), bias);
    }
    store(call, adds ? 5 : 2, shape, 0, y);
}
static void mm(og_call *call) { gemm(call, 0); }
static void addmm(og_call *call) { gemm(call, 1); }
static void cdist(og_call *call) {
    og_tensor a = input(call, 0), b = input(call, 1);
    int64_t k = a.sizes[a.rank - 1], m = a.sizes[a.rank - 2], n = b.sizes[b.rank - 2];
    int64_t mode = og_is_none(call, 3) ? 0 : og_int(call, 3);
    if (og_double(call, 2) != 2) og_unsupported(call, "only Euclidean");
    if (chosen->how == GEMM && mode != 1 && (mode || (m <= 25 && n <= 25))) og_unsupported(call, "not this mode");
    a.sizes[a.rank - 1] = b.sizes[b.rank - 2] = b.sizes[b.rank - 1] = 1;
    og_tensor shape = a;
    og_broadcast(call, &shape, &b);
    shape.sizes[shape.rank - 1] = b.sizes[b.rank - 1] = n;
    int64_t a_step = a.strides[a.rank - 1], b_step = b.strides[b.rank - 1];
    b.strides[b.rank - 1] = b.strides[b.rank - 2]; /* The rows of b run along the result's columns. */
    float *u = NEW(float, k), *v = NEW(float, k), *y = NEW(float, extent(shape, ~0u));
    FOR(i, extent(shape, ~0u)) {
        float *from = (float *)a.data + og_offset(&a, &shape, i), *to = (float *)b.data + og_offset(&b, &shape, i);
        FOR(j, k) u[j] = from[j * a_step], v[j] = to[j * b_step];
        if (chosen->how != GEMM) FOR(j, k) u[j] -= v[j];
        float square = chosen->dot(u, u, k);
        if (chosen->how == GEMM) square = square + chosen->dot(v, v, k) - 2 * chosen->dot(u, v, k);
        y[i] = sqrtf(square < 0 ? 0 : square);
    }
    store(call, 4, shape, 0, y);
}

/* ---- Convolution. Index 0 is the height, which is 1 in one dimension ---- */
typedef struct { int64_t channels, in[2], taps[2], out[2], stride[2], pad[2], dilation[2]; } window;
static float pixel(const window *g, const float *x, int64_t c, int64_t i, int64_t j) { /* of the padded input */
    i -= g->pad[0], j -= g->pad[1];
    return i < 0 || j < 0 || i >= g->in[0] || j >= g->in[1] ? 0 : x[(c * g->in[0] + i) * g->in[1] + j];
}
static float tap(const window *g, const float *w, int64_t c, int64_t i, int64_t j) { /* of the dilated filter */
    if (i % g->dilation[0] || j % g->dilation[1]) return 0;
    i /= g->dilation[0], j /= g->dilation[1];
    return i < g->taps[0] && j < g->taps[1] ? w[(c * g->taps[0] + i) * g->taps[1] + j] : 0;
}
/* Each of the three makes the planes of one group, from its `filters` filters. */
static void im2col(og_call *call, const window *g, const float *x, const float *w, int64_t filters, float *y) {
    int64_t area = g->out[0] * g->out[1], k = g->channels * g->taps[0] * g->taps[1];
    float *column = NEW(float, k);
    FOR(o, area) {
        float *to = column;
        FOR(c, g->channels) FOR(i, g->taps[0]) FOR(j, g->taps[1])
            *to++ = pixel(g, x, c, o / g->out[1] * g->stride[0] + i * g->dilation[0],
                          o % g->out[1] * g->stride[1] + j * g->dilation[1]);
        FOR(f, filters) y[f * area + o] = chosen->dot ? y[f * area + o] + chosen->dot(column, w + f * k, k)
                                                      : chain(y[f * area + o], column, w + f * k, k);
    }
}
/* v = M v Mᵀ, for an r × c matrix. Zeros are skipped, as in an unrolled transform. */
static void sandwich(const float *m, int r, int c, float v[6][6]) {
    FOR(pass, 2) {
        float t[6][6] = {{0}};
        FOR(i, r) FOR(k, c) if (m[i * c + k] != 0) FOR(j, 6) t[j][i] += m[i * c + k] * v[k][j];
        memcpy(v, t, sizeof t);
    }
}
static void winograd(og_call *call, const window *g, const float *x, const float *w, int64_t filters, float *y) {
    static const float data[2][36] = {{1, 0, -1, 0, 0, 1, 1, 0, 0, -1, 1, 0, 0, 1, 0, -1},
        {4, 0, -5, 0, 1, 0, 0, -4, -4, 1, 1, 0, 0, 4, -4, -1, 1, 0,
         0, -2, -1, 2, 1, 0, 0, 2, -1, -2, 1, 0, 0, 4, 0, -5, 0, 1}};
    static const float filter[2][18] = {{1, 0, 0, .5f, .5f, .5f, .5f, -.5f, .5f, 0, 0, 1},
        {.25f, 0, 0, -1.f / 6, -1.f / 6, -1.f / 6, -1.f / 6, 1.f / 6, -1.f / 6,
         1.f / 24, 1.f / 12, 1.f / 6, 1.f / 24, -1.f / 12, 1.f / 6, 0, 0, 1}};
    static const float back[2][24] = {{1, 1, 1, 0, 0, 1, -1, -1},
        {1, 1, 1, 1, 1, 0, 0, 1, -1, 2, -2, 0, 0, 1, 1, 4, 4, 0, 0, 1, -1, 8, -8, 1}};
    typedef float tile[6][6];
    int big = chosen->how == WINOGRAD_4, m = big ? 4 : 2, n = m + 2;
    FOR(d, 2) if ((g->taps[d] - 1) * g->dilation[d] > 2 || (g->stride[d] > 1 && g->out[d] > 1))
        og_unsupported(call, "only filters within 3 x 3, at stride 1");
    tile *u = NEW(tile, filters * g->channels), *v = NEW(tile, g->channels);
    FOR(c, filters * g->channels) {
        FOR(i, 3) FOR(j, 3) u[c][i][j] = tap(g, w, c, i, j);
        sandwich(filter[big], n, 3, u[c]);
    }
    for (int64_t top = 0; top < g->out[0]; top += m) for (int64_t left = 0; left < g->out[1]; left += m) {
        FOR(c, g->channels) {
            FOR(i, n) FOR(j, n) v[c][i][j] = pixel(g, x, c, top + i, left + j);
            sandwich(data[big], n, n, v[c]);
        }
        FOR(f, filters) {
            tile t = {{0}};
            FOR(c, g->channels) FOR(i, n) FOR(j, n) t[i][j] += u[f * g->channels + c][i][j] * v[c][i][j];
            sandwich(back[big], m, n, t);
            FOR(i, least(m, g->out[0] - top)) FOR(j, least(m, g->out[1] - left))
                y[(f * g->out[0] + top + i) * g->out[1] + left + j] += t[i][j];
        }
    }
}
/* Radix 2, in place. `roots` has the n-th roots of unity at every `skip`-th place. */
static void fft(float complex *v, int64_t n, int64_t step, const float complex *roots, int64_t skip) {
    for (int64_t i = 1, j = 0; i < n; i++) {
        for (int64_t bit = n / 2; !((j ^= bit) & bit); bit /= 2) {}
        float complex t = v[i * step];
        if (i < j) v[i * step] = v[j * step], v[j * step] = t;
    }
    for (int64_t half = 1; half < n; half *= 2) FOR(i, n) if (!(i & half)) {
        float complex t = v[(i + half) * step] * roots[(i & (half - 1)) * (n / half / 2) * skip];
        v[(i + half) * step] = v[i * step] - t, v[i * step] += t;
    }
}
static void fft2(float complex *v, const int64_t n[2], const float complex *roots) {
    FOR(i, n[0]) fft(v + i * n[1], n[1], 1, roots, n[0]);
    FOR(j, n[1]) fft(v + j, n[0], n[1], roots, n[1]);
}
static void fourier(og_call *call, const window *g, const float *x, const float *w, int64_t filters, float *y) {
    int64_t n[2] = {1, 1};
    FOR(d, 2) while (n[d] < g->in[d] + 2 * g->pad[d]) n[d] *= 2;
    int64_t area = n[0] * n[1];
    if (area * filters * g->channels > 50000) og_unsupported(call, "too large");
    float complex *roots = NEW(float complex, area), *v = NEW(float complex, area * g->channels);
    float complex *u = NEW(float complex, area), *total = NEW(float complex, area);
    FOR(i, area) roots[i] = cexp(-2 * acos(-1) * I * i / area);
    FOR(i, area * g->channels) v[i] = pixel(g, x, i / area, i % area / n[1], i % n[1]);
    FOR(c, g->channels) fft2(v + c * area, n, roots);
    FOR(f, filters) {
        FOR(i, area) total[i] = 0;
        FOR(c, g->channels) {
            FOR(i, area) u[i] = tap(g, w, f * g->channels + c, i / n[1], i % n[1]);
            fft2(u, n, roots);
            FOR(i, area) total[i] += conjf(v[c * area + i]) * u[i]; /* conjugated, so that fft2 inverts it */
        }
        fft2(total, n, roots);
        FOR(i, g->out[0]) FOR(j, g->out[1]) *y++ += crealf(total[i * g->stride[0] * n[1] + j * g->stride[1]]) / area;
    }
}
static void convolution(og_call *call) {
    og_tensor x = input(call, 0), w = input(call, 1), shape = x;
    if (og_bool(call, 6) || x.rank > 4 || !x.sizes[1]) og_unsupported(call, "only forward, in 1 or 2 dimensions");
    window g = {w.sizes[1], {1, 1}, {1, 1}, {1, 1}, {1, 1}, {0, 0}, {1, 1}};
    FOR(i, x.rank - 2) {
        int64_t d = i + 4 - x.rank;
        g.in[d] = x.sizes[i + 2], g.taps[d] = w.sizes[i + 2];
        g.stride[d] = item(call, 3, i, 1), g.pad[d] = item(call, 4, i, 0), g.dilation[d] = item(call, 5, i, 1);
        g.out[d] = (g.in[d] + 2 * g.pad[d] - (g.taps[d] - 1) * g.dilation[d] - 1) / g.stride[d] + 1;
        shape.sizes[i + 2] = g.out[d];
    }
    shape.sizes[1] = w.sizes[0];
    int64_t groups = og_int(call, 8), filters = w.sizes[0] / groups, area = g.out[0] * g.out[1];
    float *v = load(call, x), *taps = load(call, w), *bias = optional(call, 2), *y = NEW(float, extent(shape, ~0u));
    if (bias) FOR(i, extent(shape, ~0u)) y[i] = bias[i / area % w.sizes[0]];
    FOR(i, x.sizes[0] * groups) (chosen->how == PLAIN ? im2col : chosen->how == DFT ? fourier : winograd)(
        call, &g, v + i * g.channels * g.in[0] * g.in[1], taps + i % groups * (w.count / groups), filters,
        y + i * filters * area);
    store(call, 9, shape, 0, y);
}

/* ---- Pooling and resizing ---- */
static void avg_pool(og_call *call) {
    og_tensor x = input(call, 0), shape = x;
    int64_t *in = x.sizes + x.rank - 2, *out = shape.sizes + x.rank - 2, size[2], stride[2], pad[2];
    FOR(d, 2) {
        size[d] = item(call, 1, d, 1), stride[d] = item(call, 2, d, size[d]), pad[d] = item(call, 3, d, 0);
        out[d] = (in[d] + 2 * pad[d] - size[d] + (og_bool(call, 4) ? stride[d] - 1 : 0)) / stride[d] + 1;
        if (og_bool(call, 4) && (out[d] - 1) * stride[d] >= in[d] + pad[d]) out[d]--;
    }
    int padded = og_bool(call, 5), forced = !og_is_none(call, 6);
    float *v = load(call, x), *y = NEW(float, extent(shape, ~0u)), *sums = NEW(float, size[0]);
    FOR(o, extent(shape, ~0u)) {
        int64_t at[2] = {o / out[1] % out[0], o % out[1]}, n[2], by[2];
        FOR(d, 2) {
            int64_t start = at[d] * stride[d] - pad[d], end = least(start + size[d], in[d] + pad[d]);
            at[d] = start < 0 ? 0 : start, n[d] = least(end, in[d]) - at[d], by[d] = padded ? end - start : n[d];
        }
        if (forced) by[0] = og_int(call, 6), by[1] = 1;
        FOR(i, n[0]) sums[i] = lanes(v + (o / out[1] / out[0] * in[0] + at[0] + i) * in[1] + at[1], n[1]);
        if (chosen->how == SEPARABLE) FOR(i, n[0]) sums[i] /= by[1]; /* the mean of the rows' means */
        y[o] = chosen->how == SEPARABLE ? lanes(sums, n[0]) / by[0] : lanes(sums, n[0]) * (1.0f / (by[0] * by[1]));
    }
    store(call, 7, shape, 0, y);
}
static float lerp(float a, float b, float t) { return fmaf(b - a, t, a); }
static void bilinear(og_call *call) {
    og_tensor x = input(call, 0), shape = x;
    int64_t *in = x.sizes + 2, *out = shape.sizes + 2;
    int corners = og_bool(call, 2);
    float scale[2];
    FOR(d, 2) {
        double factor = og_is_none(call, 3) ? 0 : ((const double *)og_doubles(call, 3).data)[d];
        out[d] = factor ? (int64_t)(in[d] * factor) : item(call, 1, d, 0);
        scale[d] = corners ? (out[d] > 1 ? (in[d] - 1.0f) / (out[d] - 1) : 0)
                           : factor ? (float)(1 / factor) : (float)in[d] / out[d];
        if (in[d] == out[d] && scale[d] != 1 && in[d] > 1) og_unsupported(call, "libraries differ on this factor");
    }
    float *v = load(call, x), *y = NEW(float, extent(shape, ~0u));
    FOR(o, extent(shape, ~0u)) {
        int64_t at[2] = {o / out[1] % out[0], o % out[1]}, next[2];
        float t[2];
        FOR(d, 2) {
            float source = corners ? at[d] * scale[d] : fmaxf(0, fmaf(at[d], scale[d], 0.5f * scale[d] - 0.5f));
            at[d] = least((int64_t)source, in[d] - 1), next[d] = at[d] < in[d] - 1, t[d] = source - at[d];
        }
        const float *a = v + (o / out[1] / out[0] * in[0] + at[0]) * in[1] + at[1], *b = a + next[0] * in[1];
        float corner[4] = {a[0], a[next[1]], b[0], b[next[1]]};
        float weight[4] = {(1 - t[0]) * (1 - t[1]), (1 - t[0]) * t[1], t[0] * (1 - t[1]), t[0] * t[1]};
        y[o] = chosen->how == LERP ? lerp(lerp(corner[0], corner[1], t[1]), lerp(corner[2], corner[3], t[1]), t[0])
                                   : dot_fma(corner, weight, 4);
    }
    store(call, 4, shape, 0, y);
}

#define BATCH_NORM "_native_batch_norm_legit_no_training.out"
static const algorithm algorithms[] = {
    {"gelu_exp", "gelu.out", gelu, TANH_FORM, .map = gelu_exp},
    {"gelu_exp2", "gelu.out", gelu, TANH_FORM, .map = gelu_exp2},
    {"gelu_horner", "gelu.out", gelu, TANH_FORM, .map = gelu_horner}, {"gelu_erfc", "gelu.out", gelu, .map = gelu_erfc},
    {"gelu_polynomial", "gelu.out", gelu, .map = gelu_polynomial},
    {"sigmoid_tanh", "sigmoid.out", unary, .map = sigmoid_tanh},
    {"sigmoid_exp2", "sigmoid.out", unary, .map = sigmoid_exp2},
    {"sigmoid_mirror", "sigmoid.out", unary, .map = sigmoid_mirror}, {"tanh_exp", "tanh.out", unary, .map = tanh_exp},
    {"tanh_expm1", "tanh.out", unary, .map = tanh_expm1}, {"glu_divide", "glu.out", glu, .how = PLAIN},
    {"glu_mirror", "glu.out", glu, .map = sigmoid_mirror}, {"elu_exp", "elu.out", elu, .map = elu_exp},
    {"elu_scale_last", "elu.out", elu, .map = elu_scale_last},
    {"logit_logs", "logit.out", with_scalar, .map = logit_logs},
    {"leaky_split", "leaky_relu.out", with_scalar, .map = leaky_split},
    {"div_reciprocal", "div.Scalar_out", with_scalar, .map = div_reciprocal},
    {"rsqrt_newton", "rsqrt.out", unary, .map = rsqrt_newton},
    {"pow_squaring", "pow.Tensor_Scalar_out", small_power, .map = pow_squaring},
    {"pow_exp2", "pow.Tensor_Scalar_out", with_scalar, .map = pow_exp2},
    {"softmax_exp2", "_softmax.out", softmax, .how = EXP2},
    {"softmax_exp2_fma", "_softmax.out", softmax, .how = EXP2_FMA},
    {"softmax_online", "_softmax.out", softmax, .how = ONLINE},
    {"softmax_reciprocal", "_softmax.out", softmax, .how = RECIPROCAL},
    {"softmax_logsumexp", "_softmax.out", softmax, .how = LOGSUMEXP},
    {"log_softmax_exp2", "_log_softmax.out", log_softmax, .how = EXP2},
    {"log_softmax_online", "_log_softmax.out", log_softmax, .how = ONLINE},
    {"log_softmax_logsumexp", "_log_softmax.out", log_softmax, .how = LOGSUMEXP},
    {"layer_norm_welford", "native_layer_norm.out", layer_norm, .spread = welford},
    {"layer_norm_lanes", "native_layer_norm.out", layer_norm, .spread = two_pass},
    {"layer_norm_folded", "native_layer_norm.out", layer_norm, FUSED, .spread = chan},
    {"group_norm_chan", "native_group_norm.out", group_norm, .spread = chan},
    {"group_norm_folded", "native_group_norm.out", group_norm, FOLDED, .spread = welford},
    {"batch_norm_folded", BATCH_NORM, batch_norm, .how = FOLDED},
    {"batch_norm_fma", BATCH_NORM, batch_norm, .how = FUSED},
    {"var_welford", "var.correction_out", var, .spread = welford},
    {"var_chan", "var.correction_out", var, .spread = chan},
    {"var_lanes", "var.correction_out", var, .spread = two_pass},
    {"sum_pairwise", "sum.IntList_out", sum, .sum = pairwise}, {"sum_lanes", "sum.IntList_out", sum, .sum = lanes},
    {"sum_kahan", "sum.IntList_out", sum, .sum = kahan}, {"mean_pairwise", "mean.out", mean, .sum = pairwise},
    {"mean_reciprocal", "mean.out", mean, RECIPROCAL, .sum = lanes},
    {"cumsum_blocked", "cumsum.out", cumsum, .how = BLOCKED}, {"cumsum_log_step", "cumsum.out", cumsum, .how = PLAIN},
    {"mm_fma", "mm.out", mm, .dot = dot_fma}, {"bmm_split_k", "bmm.out", mm, .dot = dot_split},
    {"addmm_lanes", "addmm.out", addmm, .dot = dot_lanes}, {"addmm_bias_first", "addmm.out", addmm, .how = BIAS_FIRST},
    {"cdist_lanes", "_cdist_forward.out", cdist, .dot = dot_lanes},
    {"cdist_gemm", "_cdist_forward.out", cdist, GEMM, .dot = dot_fma},
    {"im2col_bias_first", "convolution.out", convolution, .how = PLAIN},
    {"im2col_bias_last", "convolution.out", convolution, .dot = dot_lanes},
    {"winograd_2", "convolution.out", convolution, .how = WINOGRAD_2},
    {"winograd_4", "convolution.out", convolution, .how = WINOGRAD_4},
    {"convolution_fft", "convolution.out", convolution, .how = DFT},
    {"avg_pool_reciprocal", "avg_pool2d.out", avg_pool, .how = RECIPROCAL},
    {"avg_pool_separable", "avg_pool2d.out", avg_pool, .how = SEPARABLE},
    {"bilinear_lerp", "upsample_bilinear2d.vec_out", bilinear, .how = LERP},
    {"bilinear_weights", "upsample_bilinear2d.vec_out", bilinear, .how = PLAIN},
};

OG_PLUGIN(registry) {
    static char op[80];
    const char *name = getenv("ALGORITHM");
    for (size_t i = 0; name && i < sizeof algorithms / sizeof *algorithms; i++) {
        if (strcmp(name, algorithms[i].name)) continue;
        chosen = &algorithms[i];
        snprintf(op, sizeof op, "aten::%s", chosen->op);
        og_register(registry, op, NULL, chosen->kernel);
    }
}
