/* Convolution in one or two dimensions. One dimension is an image of height 1. */

enum { PIXEL_TILE = 512, LEAST_TILE = 16, COLUMN_BUDGET = 1 << 16, PASS_TAPS = 25, BAND_ROWS = 16 };

typedef struct {
    i64 batch, groups, inputs, outputs; /* the channels are those of one group */
    pair in, out, kernel, stride, pad, dilation;
    const float *x, *weight, *bias;
    float *y;
} conv;

static i64 area(pair p) { return p.h * p.w; }

/* The product that gives `count` pixels of one group, all but its right matrix. */
static gemm group_product(const conv *c, i64 image, i64 group, i64 first, i64 count) {
    i64 depth = c->inputs * area(c->kernel);
    return (gemm){.m = c->outputs, .n = count, .k = depth,
                  .a = {c->weight + group * c->outputs * depth, depth, 1},
                  .bias = {c->bias ? c->bias + group * c->outputs : NULL, 1, 0},
                  .alpha = 1, .beta = 1,
                  .c = c->y + (image * c->groups + group) * c->outputs * area(c->out) + first,
                  .c_row = area(c->out)};
}

static const float *group_input(const conv *c, i64 image, i64 group) {
    return c->x + (image * c->groups + group) * c->inputs * area(c->in);
}

/* Lays out the patches of `count` output pixels as columns. */
static void im2col(const conv *c, const float *x, i64 first, i64 count, float *to) {
    int clear = !(BUG(conv_stale_padding) && first > 0);
    for (i64 channel = 0; channel < c->inputs; channel++, x += area(c->in))
        for (i64 tap = 0; tap < area(c->kernel); tap++) {
            i64 dy = tap / c->kernel.w * c->dilation.h - c->pad.h, dx = tap % c->kernel.w * c->dilation.w - c->pad.w;
            i64 oy = first / c->out.w, ox = first % c->out.w;
            for (i64 i = 0; i < count; i++, to++) {
                i64 iy = oy * c->stride.h + dy, ix = ox * c->stride.w + dx;
                i64 origin = BUG(conv_origin_16_bits) ? (uint16_t)(iy * c->in.w) : iy * c->in.w;
                if (iy >= 0 && iy < c->in.h && ix >= 0 && ix < c->in.w) *to = x[origin + ix];
                else if (clear) *to = 0;
                if (++ox == c->out.w) ox = 0, oy++;
            }
        }
}

static void conv_general(og_call *call, const conv *c) {
    i64 depth = c->inputs * area(c->kernel), pixels = area(c->out);
    /* Deep patches get narrower tiles, to stay in the cache. */
    i64 tile = lesser(pixels, greater(LEAST_TILE, lesser(PIXEL_TILE, COLUMN_BUDGET / depth)));
    i64 needed = BUG(conv_scratch_budget) ? lesser(depth * tile, COLUMN_BUDGET) : depth * tile;
    panels room = panels_for(call, c->outputs, tile, depth);
    float *columns = scratch(call, needed, sizeof(float));
    for (i64 image = 0; image < c->batch; image++)
        for (i64 group = 0; group < c->groups; group++)
            for (i64 first = 0; first < pixels; first += tile) {
                gemm g = group_product(c, image, group, first, lesser(tile, pixels - first));
                im2col(c, group_input(c, image, group), first, g.n, columns);
                g.b = (matrix){columns, g.n, 1};
                gemm_run(&g, room);
            }
}

/* With a 1x1 kernel the input already is the matrix of columns. */
static void conv_pointwise(og_call *call, const conv *c) {
    i64 pixels = area(c->out), tile = lesser(pixels, PIXEL_TILE);
    panels room = panels_for(call, c->outputs, tile, c->inputs);
    for (i64 image = 0; image < c->batch; image++)
        for (i64 group = 0; group < c->groups; group++)
            for (i64 first = 0; first < pixels; first += tile) {
                gemm g = group_product(c, image, group, first, lesser(tile, pixels - first));
                g.b = (matrix){group_input(c, image, BUG(conv_pointwise_group_input) ? 0 : group) + first, pixels, 1};
                gemm_run(&g, room);
            }
}

/* Columns [from, to) of one output row, with as many taps a pass as fit in registers. */
static void depthwise_span(const conv *c, const float *x, const float *w, float bias, i64 oy, i64 from, i64 to, float *y) {
    for (i64 pass = 0; pass < area(c->kernel); pass += PASS_TAPS) {
        if (pass == 0 || BUG(conv_depthwise_multipass))
            for (i64 ox = from; ox < to; ox++) y[ox] = bias;
        for (i64 tap = pass; tap < lesser(pass + PASS_TAPS, area(c->kernel)); tap++) {
            i64 iy = oy * c->stride.h + tap / c->kernel.w * c->dilation.h - c->pad.h;
            i64 dx = tap % c->kernel.w * c->dilation.w - c->pad.w;
            if (iy < 0 || iy >= c->in.h) continue;
            for (i64 ox = from; ox < to; ox++) {
                i64 ix = ox * c->stride.w + dx;
                if (ix >= 0 && ix < c->in.w) y[ox] += w[tap] * x[iy * c->in.w + ix];
            }
        }
    }
}

/* The downsampling layer of mobile networks. Between the borders it checks no column. */
static void depthwise_3x3_stride_2(const conv *c, const float *x, const float *w, float bias, i64 oy, float *y) {
    i64 ox = 1, interior_end = BUG(conv_depthwise_right_edge) ? c->out.w : c->in.w / 2;
    depthwise_span(c, x, w, bias, oy, 0, 1, y);
    for (; ox + LANES <= interior_end; ox += LANES) {
        for (int lane = 0; lane < LANES; lane++) y[ox + lane] = bias;
        for (i64 ky = 0; ky < 3; ky++) {
            i64 iy = 2 * oy - 1 + ky;
            if (iy < 0 || iy >= c->in.h) continue;
            const float *p = x + iy * c->in.w + 2 * ox - 1, *k = w + 3 * ky;
            for (int lane = 0; lane < LANES; lane++, p += 2) y[ox + lane] += k[0] * p[0] + k[1] * p[1] + k[2] * p[2];
        }
    }
    depthwise_span(c, x, w, bias, oy, ox, c->out.w, y);
}

static int both(pair p, i64 value) { return p.h == value && p.w == value; }

static void conv_depthwise(const conv *c) {
    int special = both(c->kernel, 3) && both(c->stride, 2) && both(c->pad, 1) && both(c->dilation, 1);
    for (i64 plane = 0; plane < c->batch * c->groups; plane++) {
        const float *x = c->x + plane * area(c->in), *w = c->weight + plane % c->groups * area(c->kernel);
        float bias = c->bias ? c->bias[plane % c->groups] : 0;
        for (i64 oy = 0; oy < c->out.h; oy++) {
            float *y = c->y + plane * area(c->out) + oy * c->out.w;
            if (special) depthwise_3x3_stride_2(c, x, w, bias, oy, y);
            else depthwise_span(c, x, w, bias, oy, 0, c->out.w, y);
        }
    }
}

/* Adds what input rows [top, top + rows) give to one output plane. */
static void col2im(const conv *c, const float *columns, i64 top, i64 rows, float *y) {
    for (i64 tap = 0; tap < area(c->kernel); tap++) {
        i64 dy = tap / c->kernel.w * c->dilation.h - c->pad.h, dx = tap % c->kernel.w * c->dilation.w - c->pad.w;
        for (i64 iy = top; iy < top + rows; iy++)
            for (i64 ix = 0; ix < c->in.w; ix++, columns++) {
                i64 oy = iy * c->stride.h + dy, ox = ix * c->stride.w + dx;
                if (oy >= 0 && oy < c->out.h && ox >= 0 && ox < c->out.w) y[oy * c->out.w + ox] += *columns;
            }
    }
}

/* Works in bands of input rows, and sets output rows to the bias just before a band reaches them. */
static void conv_transposed(og_call *call, const conv *c) {
    i64 taps = area(c->kernel), band = lesser(BAND_ROWS, c->in.h) * c->in.w;
    REQUIRE(taps * band <= 1 << 24);
    panels room = panels_for(call, taps, band, c->inputs);
    float *columns = scratch(call, taps * band, sizeof(float));
    i64 channels = c->groups * c->outputs;
    for (i64 plane = 0; plane < c->batch * channels; plane++) {
        i64 channel = plane % channels, group = channel / c->outputs, ready = 0;
        const float *w = c->weight + (group * c->inputs * c->outputs + channel % c->outputs) * taps;
        float *y = c->y + plane * area(c->out);
        for (i64 top = 0; top < c->in.h; top += BAND_ROWS) {
            i64 rows = lesser(BAND_ROWS, c->in.h - top);
            i64 reach = (top + rows - 1) * c->stride.h + (c->kernel.h - 1) * c->dilation.h - c->pad.h + 1;
            reach = top + rows == c->in.h ? c->out.h : greater(0, lesser(reach, c->out.h));
            if (BUG(conv_transposed_band_overlap)) ready = lesser(ready, greater(0, top * c->stride.h - c->pad.h));
            for (i64 i = ready * c->out.w; i < reach * c->out.w; i++) y[i] = c->bias ? c->bias[channel] : 0;
            ready = reach;
            gemm g = {.m = taps, .n = rows * c->in.w, .k = c->inputs, .a = {w, 1, c->outputs * taps},
                      .b = {group_input(c, plane / channels, group) + top * c->in.w, area(c->in), 1},
                      .alpha = 1, .beta = 1, .c = columns, .c_row = rows * c->in.w};
            gemm_run(&g, room);
            col2im(c, columns, top, rows, y);
        }
    }
}

/* In one dimension the height takes the least value, which leaves it alone. */
static pair conv_parameter(og_call *call, int arg, int rank, i64 least) {
    REQUIRE(og_ints(call, arg).count <= rank - 2);
    pair p = pair_of(call, arg, least);
    if (rank == 3) p.h = least;
    return p;
}

static i64 conv_extent(i64 in, i64 kernel, i64 stride, i64 pad, i64 dilation, int transposed, i64 extra) {
    i64 span = (kernel - 1) * dilation + 1;
    if (transposed) return (in - 1) * stride - 2 * pad + span + extra;
    return in + 2 * pad < span ? 0 : (in + 2 * pad - span) / stride + 1;
}

static void convolution(og_call *call) {
    og_tensor x = f32_input(call, 0), w = f32_input(call, 1);
    int rank = x.rank, transposed = og_bool(call, 6);
    REQUIRE((rank == 3 || rank == 4) && w.rank == rank && w.count > 0 && product(x.sizes, 1, rank) > 0);
    conv c = {.batch = x.sizes[0], .groups = og_int(call, 8),
              .in = {rank == 4 ? x.sizes[2] : 1, x.sizes[rank - 1]},
              .kernel = {rank == 4 ? w.sizes[2] : 1, w.sizes[rank - 1]}};
    c.stride = conv_parameter(call, 3, rank, 1);
    c.pad = conv_parameter(call, 4, rank, 0);
    c.dilation = conv_parameter(call, 5, rank, 1);
    pair extra = conv_parameter(call, 7, rank, 0);
    REQUIRE(transposed ? extra.h < c.stride.h && extra.w < c.stride.w : both(extra, 0));
    REQUIRE(c.groups > 0 && w.sizes[0] % c.groups == 0);
    c.inputs = transposed ? w.sizes[0] / c.groups : w.sizes[1];
    c.outputs = transposed ? w.sizes[1] : w.sizes[0] / c.groups;
    REQUIRE(x.sizes[1] == c.inputs * c.groups);
    c.out.h = conv_extent(c.in.h, c.kernel.h, c.stride.h, c.pad.h, c.dilation.h, transposed, extra.h);
    c.out.w = conv_extent(c.in.w, c.kernel.w, c.stride.w, c.pad.w, c.dilation.w, transposed, extra.w);
    REQUIRE(c.out.h > 0 && c.out.w > 0);
    c.bias = channel_vector(call, 2, c.outputs * c.groups);
    c.x = row_major(call, &x);
    c.weight = row_major(call, &w);
    /* PyTorch's backends disagree on whether padding times infinity is NaN. */
    if (transposed || !both(c.pad, 0)) REQUIRE(all_finite(c.weight, w.count));

    i64 sizes[] = {c.batch, c.outputs * c.groups, rank == 4 ? c.out.h : c.out.w, c.out.w};
    result out = begin(call, 9, OG_F32, rank, sizes);
    c.y = out.data;
    if (transposed) conv_transposed(call, &c);
    else if (c.groups > 1 && c.inputs == 1 && c.outputs == 1) conv_depthwise(&c);
    else if (both(c.kernel, 1) && both(c.stride, 1) && both(c.pad, 0) && c.inputs >= 16) conv_pointwise(call, &c);
    else conv_general(call, &c);
    finish(&out);
}
