/* Matrix products: packed panels around a register tile. Convolution uses them too. */

/* The register tile, the unrolling of K, and the cache blocks. */
enum { MR = 4, NR = 8, KR = 4, MC = 96, KC = 256, NC = 512 };

/* The strides count elements, and are 0 where the matrix is broadcast. */
typedef struct { const float *data; i64 row, column; } matrix;

/* c = alpha * a * b + beta * bias. The bias may be null. */
typedef struct {
    i64 m, n, k;
    matrix a, b, bias;
    float alpha, beta, *c;
    i64 c_row;
} gemm;

typedef struct { float *a, *b; } panels;

static float element(matrix x, i64 i, i64 j) { return x.data[i * x.row + j * x.column]; }
static float bias_term(const gemm *g, i64 i, i64 j) { return g->bias.data ? g->beta * element(g->bias, i, j) : 0; }

/* Packing does not pay for small or thin products. */
static int worth_packing(i64 m, i64 n, i64 k) { return m >= 2 && n >= 4 && m * n * k >= 4096; }
static i64 packed_b_count(i64 n, i64 k) { return round_up(n, NR) * round_up(k, KR); }
static float *a_panel(og_call *call) { return scratch(call, MC * KC, sizeof(float)); }

/* Room for any product up to this size. */
static panels panels_for(og_call *call, i64 m, i64 n, i64 k) {
    if (!worth_packing(m, n, k)) return (panels){NULL, NULL};
    return (panels){a_panel(call), scratch(call, packed_b_count(n, k), sizeof(float))};
}

static void gemm_direct(const gemm *g) {
    for (i64 i = 0; i < g->m; i++)
        for (i64 j = 0; j < g->n; j++) {
            double total = 0;
            for (i64 p = 0; p < g->k; p++) total += (double)element(g->a, i, p) * element(g->b, p, j);
            g->c[i * g->c_row + j] = (float)(g->alpha * total + bias_term(g, i, j));
        }
}

/* One row, as in decoding: the weights are streamed once. */
static void gemv(const gemm *g) {
    for (i64 j0 = 0; j0 < g->n; j0 += NC) {
        double totals[NC] = {0};
        i64 width = lesser(NC, g->n - j0);
        for (i64 p = 0; p < g->k; p++) {
            double x = element(g->a, 0, p);
            if (BUG(mm_gemv_skips_zeros) && x == 0) continue;
            for (i64 j = 0; j < width; j++) totals[j] += x * element(g->b, p, j0 + j);
        }
        for (i64 j = 0; j < width; j++) g->c[j0 + j] = (float)(g->alpha * totals[j] + bias_term(g, 0, j0 + j));
    }
}

/* All of b, as panels of NR columns that are padded with zeros. */
static void pack_b(const gemm *g, float *to) {
    i64 depth = round_up(g->k, KR);
    for (i64 j0 = 0; j0 < g->n; j0 += NR)
        for (i64 p = 0; p < depth; p++)
            for (i64 j = j0; j < j0 + NR; j++) *to++ = p < g->k && j < g->n ? element(g->b, p, j) : 0;
}

/* One block of a, as panels of MR rows. The padding matters: garbage times zero may be NaN. */
static void pack_a(const gemm *g, i64 i0, i64 rows, i64 p0, i64 depth, float *to) {
    matrix block = g->a;
    block.data += i0 * (BUG(mm_transposed_block_offset) ? g->k : block.row) + p0 * block.column;
    for (i64 top = 0; top < rows; top += MR)
        for (i64 p = 0; p < round_up(depth, KR); p++)
            for (i64 i = top; i < top + MR; i++, to++) {
                if (p >= depth && BUG(mm_pack_pad_uncleared)) continue;
                *to = p < depth && i < rows ? element(block, i, p) : 0;
            }
}

static void multiply_tile(const float *a, const float *b, i64 depth, float tile[restrict MR][NR]) {
    memset(tile, 0, sizeof(float[MR][NR]));
    for (i64 p = 0; p < depth; p++, a += MR, b += NR)
        for (int i = 0; i < MR; i++)
            for (int j = 0; j < NR; j++) tile[i][j] += a[i] * b[j];
}

/* Columns [j0, j1) of one block of rows and depth. The first block in K brings in the bias. */
static void multiply_block(const gemm *g, panels packed, i64 i0, i64 rows, i64 j0, i64 j1, i64 p0, i64 depth) {
    float keep = BUG(addmm_beta_every_k_block) ? g->beta : 1;
    i64 bias_shift = BUG(addmm_bias_column_block) ? j0 / NC * NC : 0;
    for (i64 left = j0; left < j1; left += NR)
        for (i64 top = 0; top < rows; top += MR) {
            float tile[MR][NR];
            multiply_tile(packed.a + top * depth, packed.b + left * round_up(g->k, KR) + p0 * NR, depth, tile);
            for (i64 i = 0; i < lesser(MR, rows - top); i++)
                for (i64 j = 0; j < lesser(NR, j1 - left); j++) {
                    i64 row = i0 + top + i;
                    float *c = g->c + row * g->c_row + left + j;
                    *c = g->alpha * tile[i][j] + (p0 ? keep * *c : bias_term(g, row, left + j - bias_shift));
                }
        }
}

/* Takes b already packed. Each thread has a range of its panels. */
static void gemm_packed(const gemm *g, panels packed) {
    i64 count = ceil_div(g->n, NR);
    i64 threads = count >= 16 && g->m * g->n * g->k >= 1 << 22 ? THREADS : 1;
    i64 share = NR * (BUG(mm_thread_remainder) ? count / threads : ceil_div(count, threads));
    for (i64 thread = 0; thread < threads; thread++) {
        i64 end = lesser(g->n, (thread + 1) * share);
        for (i64 j0 = thread * share; j0 < end; j0 += NC)
            for (i64 p0 = 0; p0 < g->k; p0 += KC)
                for (i64 i0 = 0; i0 < g->m; i0 += MC) {
                    i64 rows = lesser(MC, g->m - i0), depth = lesser(KC, g->k - p0);
                    pack_a(g, i0, rows, p0, depth, packed.a);
                    multiply_block(g, packed, i0, rows, j0, lesser(j0 + NC, end), p0, round_up(depth, KR));
                }
    }
}

static void gemm_run(const gemm *g, panels room) {
    if (worth_packing(g->m, g->n, g->k)) {
        pack_b(g, room.b);
        gemm_packed(g, room);
    } else if (g->m == 1 && g->n >= 32 && g->k >= 32) {
        gemv(g);
    } else {
        gemm_direct(g);
    }
}

/* The last weights that mm packed. A buffer can be refilled, so their values are kept to compare. */
static float *cached_weights(og_call *call, const gemm *g) {
    static _Thread_local struct { matrix source; i64 n, k; float *values; } cache;
    i64 count = g->n * g->k;
    int hit = cache.values && cache.source.data == g->b.data && cache.source.row == g->b.row &&
              cache.source.column == g->b.column && cache.n == g->n && cache.k == g->k;
    if (hit && !BUG(mm_weight_cache_by_address)) hit = !memcmp(cache.values, g->b.data, count * sizeof(float));
    if (!hit) {
        free(cache.values);
        cache.values = malloc((count + packed_b_count(g->n, g->k)) * sizeof(float));
        REQUIRE(cache.values);
        cache.source = g->b;
        cache.n = g->n;
        cache.k = g->k;
        copy_floats(cache.values, g->b.data, count);
        pack_b(g, cache.values + count);
    }
    return cache.values + count;
}

/* The product of the last two dimensions of a and b. */
static gemm gemm_of(og_call *call, const og_tensor *a, const og_tensor *b, int rank) {
    REQUIRE(a->rank == rank && b->rank == rank);
    int row = rank - 2, column = rank - 1;
    REQUIRE(a->sizes[column] == b->sizes[row]);
    return (gemm){.m = a->sizes[row], .n = b->sizes[column], .k = b->sizes[row],
                  .a = {a->data, a->strides[row], a->strides[column]},
                  .b = {b->data, b->strides[row], b->strides[column]},
                  .alpha = 1, .beta = 1, .c_row = b->sizes[column]};
}

static void mm(og_call *call) {
    og_tensor a = f32_input(call, 0), b = f32_input(call, 1);
    gemm g = gemm_of(call, &a, &b, 2);
    result out = begin(call, 2, OG_F32, 2, (i64[]){g.m, g.n});
    g.c = out.data;
    if (b.count >= 4096 && worth_packing(g.m, g.n, g.k))
        gemm_packed(&g, (panels){a_panel(call), cached_weights(call, &g)});
    else
        gemm_run(&g, panels_for(call, g.m, g.n, g.k));
    finish(&out);
}

static void addmm(og_call *call) {
    og_tensor bias = f32_input(call, 0), a = f32_input(call, 1), b = f32_input(call, 2);
    gemm g = gemm_of(call, &a, &b, 2);
    g.beta = f32_scalar(call, 3);
    g.alpha = f32_scalar(call, 4);
    /* Whether a zero alpha hides a NaN depends on the BLAS. */
    REQUIRE(isnormal(g.alpha) && (isnormal(g.beta) || og_double(call, 3) == 0));
    REQUIRE(bias.rank <= 2);
    i64 rows = bias.rank == 2 ? bias.sizes[0] : 1, columns = bias.rank ? bias.sizes[bias.rank - 1] : 1;
    REQUIRE((rows == 1 || rows == g.m) && (columns == 1 || columns == g.n));
    /* With a zero beta the bias is not read, even if it is NaN. */
    if (g.beta != 0)
        g.bias = (matrix){bias.data, rows == 1 ? 0 : bias.strides[0], columns == 1 ? 0 : bias.strides[bias.rank - 1]};
    result out = begin(call, 5, OG_F32, 2, (i64[]){g.m, g.n});
    g.c = out.data;
    gemm_run(&g, panels_for(call, g.m, g.n, g.k));
    finish(&out);
}

static int same_rows(matrix x, matrix y, i64 rows, i64 columns) {
    for (i64 i = 0; i < rows; i++)
        for (i64 j = 0; j < columns; j++)
            if (element(x, i, j) != element(y, i, j)) return 0;
    return 1;
}

static void bmm(og_call *call) {
    og_tensor a = f32_input(call, 0), b = f32_input(call, 1);
    gemm first = gemm_of(call, &a, &b, 3);
    REQUIRE(a.sizes[0] == b.sizes[0]);
    result out = begin(call, 2, OG_F32, 3, (i64[]){a.sizes[0], first.m, first.n});
    if (out.tensor.count == 0) return;
    panels room = panels_for(call, first.m, first.n, first.k);
    matrix previous = first.b;
    for (i64 batch = 0; batch < a.sizes[0]; batch++) {
        gemm g = first;
        if (g.k) {
            g.a.data += batch * a.strides[0];
            g.b.data += batch * b.strides[0];
        }
        g.c = (float *)out.data + batch * g.m * g.n;
        /* Grouped-query attention repeats each key head, which then needs packing only once. */
        if (batch && room.b && same_rows(g.b, previous, BUG(bmm_shared_panel) ? 1 : g.k, g.n))
            gemm_packed(&g, room);
        else
            gemm_run(&g, room);
        previous = g.b;
    }
    finish(&out);
}
