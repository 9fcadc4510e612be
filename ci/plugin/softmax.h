/* Softmax and its logarithm: online along rows, and in tiles along columns. */

enum { SOFTMAX_BLOCK = 128, SOFTMAX_SPLIT = 16384, SOFTMAX_COLUMNS = 64 };

/* The greatest value so far, and the sum of exp(x - peak). A NaN shows in the sum. */
typedef struct { float peak; double total; } normalizer;

/* While everything is masked there is no peak to subtract. */
static float shift_of(float peak) { return peak == -INFINITY ? 0 : peak; }

static normalizer scan_row(const float *x, i64 n) {
    normalizer s = {-INFINITY, 0};
    for (i64 first = 0; first < n; first += SOFTMAX_BLOCK) {
        i64 end = lesser(n, first + SOFTMAX_BLOCK);
        float peak = s.peak;
        for (i64 i = first; i < end; i++) peak = x[i] > peak ? x[i] : peak;
        if (BUG(softmax_tail_lanes_zero) && first > 0 && end - first < SOFTMAX_BLOCK) peak = fmaxf(peak, 0);
        float shift = BUG(softmax_masked_first_block) && n > SOFTMAX_BLOCK ? peak : shift_of(peak);
        s.total *= expf(s.peak - shift);
        for (i64 i = first; i < end; i++) s.total += expf(x[i] - shift);
        s.peak = peak;
    }
    return s;
}

/* A row as long as a vocabulary is shared among threads. */
static normalizer normalizer_of(const float *x, i64 n) {
    if (n < SOFTMAX_SPLIT) return scan_row(x, n);
    normalizer parts[THREADS], whole = {-INFINITY, 0};
    i64 share = ceil_div(n, THREADS);
    for (int t = 0; t < THREADS; t++) {
        parts[t] = scan_row(x + t * share, lesser(share, n - t * share));
        whole.peak = fmaxf(whole.peak, parts[t].peak);
    }
    for (int t = 0; t < THREADS; t++)
        whole.total += parts[t].total * (BUG(log_softmax_split_merge) ? 1 : expf(parts[t].peak - shift_of(whole.peak)));
    return whole;
}

static void softmax_row(const float *x, float *y, i64 n, int logarithm) {
    normalizer s = normalizer_of(x, n);
    if (!logarithm) {
        float scale = (float)(1 / s.total);
        for (i64 i = 0; i < n; i++) y[i] = expf(x[i] - s.peak) * scale;
        return;
    }
    /* The peak comes off first: added to it, the logarithm could be rounded away. */
    float log_total = (float)log(s.total);
    i64 i = 0;
    if (BUG(log_softmax_absorbed_sum))
        for (; i < n / 32 * 32; i++) y[i] = x[i] - (s.peak + log_total);
    for (; i < n; i++) y[i] = (x[i] - s.peak) - log_total;
}

static void softmax_columns(const float *x, float *y, i64 n, i64 inner, int logarithm) {
    float peaks[SOFTMAX_COLUMNS];
    double totals[SOFTMAX_COLUMNS] = {0};
    for (i64 first = 0; first < inner; first += SOFTMAX_COLUMNS) {
        i64 width = lesser(SOFTMAX_COLUMNS, inner - first);
        const float *tile = x + first;
        if (width == SOFTMAX_COLUMNS || !BUG(softmax_column_tail_sums)) memset(totals, 0, sizeof totals);
        for (i64 j = 0; j < width; j++) peaks[j] = -INFINITY;
        for (i64 i = 0; i < n; i++)
            for (i64 j = 0; j < width; j++) peaks[j] = tile[i * inner + j] > peaks[j] ? tile[i * inner + j] : peaks[j];
        for (i64 i = 0; i < n; i++)
            for (i64 j = 0; j < width; j++) totals[j] += expf(tile[i * inner + j] - peaks[j]);
        for (i64 i = 0; i < n; i++)
            for (i64 j = 0; j < width; j++) {
                float shifted = tile[i * inner + j] - peaks[j];
                y[i * inner + first + j] = (float)(logarithm ? shifted - log(totals[j]) : expf(shifted) / totals[j]);
            }
    }
}

static void softmax_either(og_call *call, int logarithm) {
    og_tensor input = f32_input(call, 0);
    axis a = axis_of(&input, wrap_dim(call, og_int(call, 1), input.rank));
    REQUIRE(!og_bool(call, 2));
    result out = begin(call, 3, OG_F32, input.rank, input.sizes);
    if (input.count == 0) return;
    const float *x = row_major(call, &input);
    float *y = out.data;
    for (i64 at = 0; at < input.count; at += a.n * a.inner) {
        if (a.inner == 1) softmax_row(x + at, y + at, a.n, logarithm);
        else softmax_columns(x + at, y + at, a.n, a.inner, logarithm);
    }
    finish(&out);
}

static void softmax(og_call *call) { softmax_either(call, 0); }
static void log_softmax(og_call *call) { softmax_either(call, 1); }
