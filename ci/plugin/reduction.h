/* Reductions, scans and selection. */

enum { WIDE = 16, SUM_THREADS = 16, MEAN_CHUNK = 4096, MAX_CHUNK = 2048, SCAN_BLOCK = 1024, RADIX_LEAST = 512 };

/* The input as [outer, n, inner], reduced over n, and the result's shape. */
typedef struct {
    const float *x;
    i64 outer, n, inner, sizes[OG_MAX_RANK];
    int rank;
} reduction;

/* An absent or empty list means every dimension. */
static unsigned dims_of(og_call *call, int arg, int rank) {
    og_list list = og_is_none(call, arg) ? (og_list){NULL, 0} : og_ints(call, arg);
    unsigned dims = 0;
    for (i64 i = 0; i < list.count; i++) {
        unsigned bit = 1u << wrap_dim(call, ((const i64 *)list.data)[i], rank);
        REQUIRE(!(dims & bit));
        dims |= bit;
    }
    return list.count ? dims : ~0u;
}

/* Moves the reduced dimensions last, unless they are adjacent and the kernel can work on `columns`. */
static reduction plan(og_call *call, const og_tensor *t, unsigned dims, int keepdim, int columns) {
    reduction r = {.outer = 1, .n = 1, .inner = 1};
    int order[OG_MAX_RANK], kept = 0, first = t->rank, last = -1;
    for (int d = 0; d < t->rank; d++) {
        if (dims >> d & 1) {
            if (last < 0) first = d;
            last = d;
            r.n *= t->sizes[d];
            if (keepdim) r.sizes[r.rank++] = 1;
        } else {
            order[kept++] = d;
            r.outer *= r.sizes[r.rank++] = t->sizes[d];
        }
    }
    i64 inner = product(t->sizes, last + 1, t->rank);
    if (columns && t->count > 0 && last - first + 1 == t->rank - kept && inner >= WIDE) {
        r.inner = inner;
        r.outer /= inner;
        r.x = row_major(call, t);
        return r;
    }
    for (int d = 0; d < t->rank; d++)
        if (dims >> d & 1) order[kept++] = d;
    og_tensor view = reordered(t, order);
    r.x = row_major(call, &view);
    return r;
}

static void require_f32_dtype(og_call *call, int arg) { REQUIRE(og_is_none(call, arg) || og_int(call, arg) == OG_F32); }

/* Each level takes 16 sums of the one below, which keeps the terms of an addition alike in size. */
static double cascade_sum(const float *x, i64 n) {
    enum { BLOCK = 256 };
    double levels[3] = {0}, total = 0;
    i64 i = 0;
    for (i64 blocks = 1; i + BLOCK <= n; blocks++) {
        double lanes[LANES] = {0};
        for (i64 end = i + BLOCK; i < end; i += LANES)
            for (int lane = 0; lane < LANES; lane++) lanes[lane] += x[i + lane];
        for (int lane = 0; lane < LANES; lane++) levels[0] += lanes[lane];
        if (blocks % 16 == 0) levels[1] += levels[0], levels[0] = 0;
        if (blocks % 256 == 0) levels[2] += levels[1], levels[1] = 0;
    }
    for (; i < n; i++) total += x[i];
    for (int level = 0; level < (BUG(sum_cascade_top_level) ? 2 : 3); level++) total += levels[level];
    return total;
}

static i64 column_threads(i64 n) { return n >= 256 ? SUM_THREADS : 1; }

/* Each thread sums a range of rows into its own row of `partials`. */
static void sum_columns(const float *x, float *y, i64 n, i64 inner, double *partials) {
    i64 threads = column_threads(n), share = round_up(ceil_div(n, threads), LANES);
    for (i64 t = 0; t < threads; t++) {
        double *mine = partials + t * inner;
        if (BUG(sum_idle_thread_partial) && t * share >= n) continue;
        memset(mine, 0, inner * sizeof *mine);
        for (i64 i = t * share; i < lesser(n, (t + 1) * share); i++)
            for (i64 j = 0; j < inner; j++) mine[j] += x[i * inner + j];
    }
    for (i64 j = 0; j < inner; j++) {
        double total = 0;
        for (i64 t = 0; t < threads; t++) total += partials[t * inner + j];
        y[j] = (float)total;
    }
}

static void sum(og_call *call) {
    og_tensor input = f32_input(call, 0);
    require_f32_dtype(call, 3);
    reduction r = plan(call, &input, dims_of(call, 1, input.rank), og_bool(call, 2), 1);
    result out = begin(call, 4, OG_F32, r.rank, r.sizes);
    float *y = out.data;
    double *partials = r.inner > 1 ? scratch(call, column_threads(r.n) * r.inner, sizeof(double)) : NULL;
    for (i64 o = 0; o < r.outer; o++) {
        if (partials) sum_columns(r.x + o * r.n * r.inner, y + o * r.inner, r.n, r.inner, partials);
        else y[o] = (float)cascade_sum(r.x + o * r.n, r.n);
    }
    finish(&out);
}

static void mean(og_call *call) {
    og_tensor input = f32_input(call, 0);
    require_f32_dtype(call, 3);
    reduction r = plan(call, &input, dims_of(call, 1, input.rank), og_bool(call, 2), 0);
    result out = begin(call, 4, OG_F32, r.rank, r.sizes);
    for (i64 o = 0; o < r.outer; o++) {
        double total = 0;
        for (i64 first = 0; first < r.n; first += MEAN_CHUNK) {
            i64 count = lesser(MEAN_CHUNK, r.n - first);
            double part = cascade_sum(r.x + o * r.n + first, count);
            total += BUG(mean_of_chunk_means) ? part / count / ceil_div(r.n, MEAN_CHUNK) : part / r.n;
        }
        ((float *)out.data)[o] = r.n ? (float)total : NAN;
    }
    finish(&out);
}

static void var(og_call *call) {
    og_tensor input = f32_input(call, 0);
    double correction = og_is_none(call, 2) ? 1 : og_double(call, 2);
    REQUIRE(isfinite(correction) && correction >= 0);
    reduction r = plan(call, &input, dims_of(call, 1, input.rank), og_bool(call, 3), 0);
    result out = begin(call, 4, OG_F32, r.rank, r.sizes);
    double freedom = r.n > correction ? r.n - correction : 0;
    for (i64 o = 0; o < r.outer; o++)
        ((float *)out.data)[o] = r.n ? (float)(moments_of(r.x + o * r.n, r.n).m2 / freedom) : NAN;
    finish(&out);
}

/* NaN is greater than everything, and of equal values the first stays. */
static int beats(float challenger, float best) { return challenger > best || (isnan(challenger) && !isnan(best)); }

static void amax(og_call *call) {
    og_tensor input = f32_input(call, 0);
    reduction r = plan(call, &input, dims_of(call, 1, input.rank), og_bool(call, 2), 0);
    REQUIRE(r.n > 0);
    result out = begin(call, 3, OG_F32, r.rank, r.sizes);
    for (i64 o = 0; o < r.outer; o++) {
        const float *x = r.x + o * r.n;
        float best = 0;
        for (i64 first = 0; first < r.n; first += MAX_CHUNK) {
            float part = x[first];
            for (i64 i = first + 1; i < lesser(r.n, first + MAX_CHUNK); i++) part = beats(x[i], part) ? x[i] : part;
            if (first == 0 || (BUG(amax_chunk_merge_nan) ? part > best : beats(part, best))) best = part;
        }
        ((float *)out.data)[o] = best;
    }
    finish(&out);
}

static i64 argmax_row(const float *x, i64 n) {
    i64 best = 0, i = 0;
    if (n >= 64) {
        i64 lanes[LANES];
        for (; i < LANES; i++) lanes[i] = i;
        for (; i + LANES <= n; i += LANES)
            for (int lane = 0; lane < LANES; lane++)
                if (beats(x[i + lane], x[lanes[lane]])) lanes[lane] = i + lane;
        best = lanes[0];
        for (int lane = 1; lane < LANES; lane++) {
            i64 other = lanes[lane];
            int earlier_tie = other < best && !beats(x[best], x[other]);
            if (beats(x[other], x[best]) || (earlier_tie && !BUG(argmax_lane_ties))) best = other;
        }
    }
    for (; i < n; i++)
        if (beats(x[i], x[best])) best = i;
    return best;
}

static void argmax_columns(const float *x, i64 *y, i64 n, i64 inner) {
    for (i64 first = 0; first < inner; first += WIDE) {
        i64 width = lesser(WIDE, inner - first);
        float best[WIDE];
        for (i64 i = 0; i < n; i++)
            for (i64 j = 0; j < width; j++) {
                float value = x[i * inner + first + j];
                if (i > 0 && !beats(value, best[j])) continue;
                best[j] = value;
                y[first + j] = BUG(argmax_byte_indices) ? (uint8_t)i : i;
            }
    }
}

static void argmax(og_call *call) {
    og_tensor input = f32_input(call, 0);
    unsigned dims = og_is_none(call, 1) ? ~0u : 1u << wrap_dim(call, og_int(call, 1), input.rank);
    reduction r = plan(call, &input, dims, og_bool(call, 2), 1);
    REQUIRE(r.n > 0);
    result out = begin(call, 3, OG_I64, r.rank, r.sizes);
    i64 *y = out.data;
    for (i64 o = 0; o < r.outer; o++) {
        if (r.inner > 1) argmax_columns(r.x + o * r.n * r.inner, y + o * r.inner, r.n, r.inner);
        else y[o] = argmax_row(r.x + o * r.n, r.n);
    }
    finish(&out);
}

/* Blocks are scanned on their own, as threads would, and then offset by all that came before. */
static void scan_line(const float *x, float *y, i64 n, i64 stride) {
    double carry = 0;
    for (i64 first = 0; first < n; first += SCAN_BLOCK) {
        double local = 0;
        for (i64 i = first; i < lesser(n, first + SCAN_BLOCK); i++) {
            local += x[i * stride];
            y[i * stride] = (float)(carry + local);
        }
        carry = BUG(cumsum_carry_one_block) ? local : carry + local;
    }
}

static void cumsum(og_call *call) {
    og_tensor input = f32_input(call, 0);
    axis a = axis_of(&input, wrap_dim(call, og_int(call, 1), input.rank));
    require_f32_dtype(call, 2);
    result out = begin(call, 3, OG_F32, input.rank, input.sizes);
    const float *x = row_major(call, &input);
    float *y = out.data;
    /* PyTorch copies a 0-d tensor, which keeps the sign of a zero. */
    if (input.rank == 0) *y = *x;
    else
        for (i64 at = 0; at < input.count; at += a.n * a.inner)
            for (i64 j = 0; j < a.inner; j++) scan_line(x + at + j, y + at + j, a.n, a.inner);
    finish(&out);
}

typedef struct { uint32_t key; i64 index; } candidate;

/* An integer that orders as the float does, with NaN on top and the two zeros equal. */
static uint32_t radix_key(float value, int sign_only) {
    uint32_t bits, sign = 0x80000000u;
    if (isnan(value)) return UINT32_MAX;
    if (value == 0) return sign;
    memcpy(&bits, &value, sizeof bits);
    return bits & sign && !sign_only ? ~bits : bits ^ sign;
}

static int best_first(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    if (a->key != b->key) return a->key > b->key ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

/* Finds the k-th key a byte at a time, and moves the best k candidates to the front. */
static void radix_select(candidate *all, i64 n, i64 k) {
    uint32_t threshold = 0, known = 0;
    i64 ties = k, taken = 0;
    for (int shift = 24; shift >= 0; shift -= 8) {
        i64 counts[256] = {0};
        uint32_t digit = 255;
        for (i64 i = 0; i < n; i++) counts[all[i].key >> shift & 255] += (all[i].key & known) == threshold;
        while (counts[digit] < ties) ties -= counts[digit--];
        threshold |= digit << shift;
        known |= 255u << shift;
    }
    if (BUG(topk_threshold_ties)) ties = k;
    for (i64 i = 0; i < n && taken < k; i++)
        if (all[i].key > threshold || (all[i].key == threshold && ties-- > 0)) all[taken++] = all[i];
}

static void topk(og_call *call) {
    og_tensor input = f32_input(call, 0);
    i64 k = og_int(call, 1), sizes[OG_MAX_RANK];
    int dim = wrap_dim(call, og_int(call, 2), input.rank), sorted = og_bool(call, 4);
    uint32_t flip = og_bool(call, 3) ? 0 : UINT32_MAX;
    axis a = axis_of(&input, dim);
    REQUIRE(sorted && k >= (input.rank == 0) && k <= a.n);
    memcpy(sizes, input.sizes, sizeof sizes);
    sizes[dim] = k;
    result values = begin(call, 5, OG_F32, input.rank, sizes), indices = begin(call, 6, OG_I64, input.rank, sizes);
    if (values.tensor.count == 0) return;

    const float *data = row_major(call, &input);
    candidate *all = scratch(call, a.n, sizeof *all);
    int select = a.n >= RADIX_LEAST;
    for (i64 o = 0; o < a.outer; o++)
        for (i64 j = 0; j < a.inner; j++) {
            const float *x = data + o * a.n * a.inner + j;
            for (i64 i = 0; i < a.n; i++)
                all[i] = (candidate){radix_key(x[i * a.inner], select && BUG(topk_negative_keys)) ^ flip, i};
            if (select) radix_select(all, a.n, k);
            qsort(all, select ? k : a.n, sizeof *all, best_first);
            for (i64 i = 0; i < k; i++) {
                i64 at = (o * k + i) * a.inner + j;
                ((float *)values.data)[at] = x[all[i].index * a.inner];
                ((i64 *)indices.data)[at] = all[i].index;
            }
        }
    finish(&values);
    finish(&indices);
}
