/* Pooling and resizing of images. */

typedef struct {
    pair in, out, kernel, stride, pad, dilation;
    i64 planes, sizes[OG_MAX_RANK];
} pool;

static i64 pool_extent(i64 in, i64 kernel, i64 stride, i64 pad, i64 dilation, int ceil_mode) {
    i64 room = in + 2 * pad - (kernel - 1) * dilation - 1 + (ceil_mode ? stride - 1 : 0);
    if (room < 0) return 0;
    i64 out = room / stride + 1;
    /* The last window must start before the far padding. */
    return ceil_mode && (out - 1) * stride >= in + pad ? out - 1 : out;
}

/* Both pools have the kernel, the stride and the padding as arguments 1 to 3. */
static pool pool_of(og_call *call, const og_tensor *x, pair dilation, int ceil_mode) {
    int rank = x->rank;
    REQUIRE((rank == 3 || rank == 4) && product(x->sizes, rank - 3, rank) > 0);
    pool p = {.in = {x->sizes[rank - 2], x->sizes[rank - 1]}, .dilation = dilation,
              .planes = product(x->sizes, 0, rank - 2)};
    p.kernel = pair_of(call, 1, 1);
    p.stride = og_ints(call, 2).count ? pair_of(call, 2, 1) : p.kernel;
    p.pad = pair_of(call, 3, 0);
    REQUIRE(p.pad.h <= p.kernel.h / 2 && p.pad.w <= p.kernel.w / 2);
    memcpy(p.sizes, x->sizes, sizeof p.sizes);
    p.sizes[rank - 2] = p.out.h = pool_extent(p.in.h, p.kernel.h, p.stride.h, p.pad.h, dilation.h, ceil_mode);
    p.sizes[rank - 1] = p.out.w = pool_extent(p.in.w, p.kernel.w, p.stride.w, p.pad.w, dilation.w, ceil_mode);
    REQUIRE(p.out.h > 0 && p.out.w > 0);
    return p;
}

/* The part of a window that is inside the image, and its length counting padding. */
typedef struct { i64 from, to, padded; } window;

/* The windows along one axis, worked out once for all planes. */
static window *windows_of(og_call *call, i64 in, i64 out, i64 kernel, i64 stride, i64 pad, i64 dilation) {
    window *all = scratch(call, out, sizeof *all);
    for (i64 o = 0; o < out; o++) {
        i64 from = o * stride - pad, to = from + (kernel - 1) * dilation + 1;
        all[o] = (window){from < 0 ? from + round_up(-from, dilation) : from, lesser(to, in), lesser(to, in + pad) - from};
        REQUIRE(all[o].from < all[o].to);
    }
    return all;
}

static void max_pool(og_call *call) {
    og_tensor input = f32_input(call, 0);
    pool p = pool_of(call, &input, pair_of(call, 4, 1), og_bool(call, 5));
    window *rows = windows_of(call, p.in.h, p.out.h, p.kernel.h, p.stride.h, p.pad.h, p.dilation.h);
    window *columns = windows_of(call, p.in.w, p.out.w, p.kernel.w, p.stride.w, p.pad.w, p.dilation.w);
    if (BUG(max_pool_ceil_overhang) && p.pad.w == 0 && p.out.w >= 16)
        for (i64 ox = 0; ox < p.out.w; ox++) columns[ox].to = columns[ox].from + (p.kernel.w - 1) * p.dilation.w + 1;
    result values = begin(call, 6, OG_F32, input.rank, p.sizes), indices = begin(call, 7, OG_I64, input.rank, p.sizes);
    const float *x = row_major(call, &input);
    for (i64 plane = 0, at = 0; plane < p.planes; plane++, x += area(p.in))
        for (i64 oy = 0; oy < p.out.h; oy++)
            for (i64 ox = 0; ox < p.out.w; ox++, at++) {
                i64 best = rows[oy].from * p.in.w + columns[ox].from;
                for (i64 iy = rows[oy].from; iy < rows[oy].to; iy += p.dilation.h)
                    for (i64 ix = columns[ox].from; ix < columns[ox].to; ix += p.dilation.w) {
                        /* As in PyTorch: the first of equal values, but the last NaN. */
                        i64 i = iy * p.in.w + ix;
                        if (x[i] > x[best] || isnan(x[i])) best = i;
                    }
                ((float *)values.data)[at] = x[best];
                ((i64 *)indices.data)[at] = best;
            }
    finish(&values);
    finish(&indices);
}

static void avg_pool(og_call *call) {
    og_tensor input = f32_input(call, 0);
    pool p = pool_of(call, &input, (pair){1, 1}, og_bool(call, 4));
    int count_padding = og_bool(call, 5), overridden = !og_is_none(call, 6);
    i64 divisor = overridden ? og_int(call, 6) : 1;
    REQUIRE(divisor != 0);
    window *rows = windows_of(call, p.in.h, p.out.h, p.kernel.h, p.stride.h, p.pad.h, 1);
    window *columns = windows_of(call, p.in.w, p.out.w, p.kernel.w, p.stride.w, p.pad.w, 1);
    result out = begin(call, 7, OG_F32, input.rank, p.sizes);
    const float *x = row_major(call, &input);
    float *y = out.data;
    /* The pool before a classifier is one contiguous sum for each plane. */
    int covers = BUG(avg_pool_global_shortcut) || (p.kernel.h == p.in.h && p.kernel.w == p.in.w);
    int global = covers && both(p.out, 1) && both(p.pad, 0) && !overridden && area(p.in) >= 49;
    for (i64 plane = 0; plane < p.planes; plane++, x += area(p.in)) {
        if (global) {
            *y++ = (float)(cascade_sum(x, area(p.in)) / area(p.in));
            continue;
        }
        for (i64 oy = 0; oy < p.out.h; oy++)
            for (i64 ox = 0; ox < p.out.w; ox++) {
                window v = rows[oy], h = columns[ox];
                double total = 0;
                for (i64 iy = v.from; iy < v.to; iy++) total += cascade_sum(x + iy * p.in.w + h.from, h.to - h.from);
                if (!overridden) divisor = count_padding ? v.padded * h.padded : (v.to - v.from) * (h.to - h.from);
                *y++ = (float)(total / divisor);
            }
    }
    finish(&out);
}

/* One axis of a resize. The step is a float, because PyTorch's coordinates are. */
typedef struct { i64 in, out; float step; } resize;

static resize resize_of(og_call *call, const og_tensor *x, int which, int factors_arg) {
    REQUIRE(x->rank == 4 && product(x->sizes, 1, 4) > 0);
    int sized = !og_is_none(call, 1), scaled = !og_is_none(call, factors_arg);
    REQUIRE(sized != scaled);
    og_list list = sized ? og_ints(call, 1) : og_doubles(call, factors_arg);
    REQUIRE(list.count == 2);
    i64 in = x->sizes[2 + which];
    double out = sized ? ((const i64 *)list.data)[which] : in * ((const double *)list.data)[which];
    /* Where a factor gives no whole size, PyTorch's own paths differ on which ratio to use. */
    REQUIRE(out >= 1 && out <= PARAMETER_LIMIT && out == floor(out));
    return (resize){in, (i64)out, sized ? (float)in / (float)out : (float)(1 / ((const double *)list.data)[which])};
}

static i64 nearest_source(resize r, i64 o) { return lesser((i64)floorf((float)o * r.step), r.in - 1); }

static void nearest(og_call *call) {
    og_tensor input = f32_input(call, 0);
    resize v = resize_of(call, &input, 0, 2), h = resize_of(call, &input, 1, 2);
    result out = begin(call, 3, OG_F32, 4, (i64[]){input.sizes[0], input.sizes[1], v.out, h.out});
    i64 *sources = scratch(call, h.out, sizeof *sources), fixed_step = (h.in << 16) / h.out;
    for (i64 ox = 0; ox < h.out; ox++)
        sources[ox] = BUG(nearest_fixed_point_drift) && h.out >= 256 ? ox * fixed_step >> 16 : nearest_source(h, ox);
    const float *x = row_major(call, &input);
    float *y = out.data;
    for (i64 plane = 0; plane < input.sizes[0] * input.sizes[1]; plane++, x += v.in * h.in)
        for (i64 oy = 0; oy < v.out; oy++, y += h.out) {
            i64 iy = nearest_source(v, oy);
            if (oy > 0 && iy == nearest_source(v, oy - 1)) copy_floats(y, y - h.out, h.out);
            else
                for (i64 ox = 0; ox < h.out; ox++) y[ox] = x[iy * h.in + sources[ox]];
        }
    finish(&out);
}

/* Two neighbours, and the weight of the second. */
typedef struct { i64 low, high; float weight; } blend;

static blend blend_at(resize r, i64 o, int align_corners) {
    float corner_step = r.out > 1 ? (float)(r.in - 1) / (float)(r.out - 1) : 0;
    float source = align_corners ? corner_step * (float)o : fmaxf(r.step * ((float)o + 0.5f) - 0.5f, 0);
    i64 low = lesser((i64)source, r.in - 1);
    return (blend){low, lesser(low + 1, r.in - 1), fminf(source - (float)low, 1)};
}

static float mix(float low, float high, float weight) { return (float)((1.0 - weight) * low + (double)weight * high); }

static void stretch_row(const float *x, const blend *blends, i64 count, float *to) {
    for (i64 i = 0; i < count; i++) to[i] = mix(x[blends[i].low], x[blends[i].high], blends[i].weight);
}

/* Stretches two source rows, and keeps them for as long as the output lies between them. */
static void bilinear(og_call *call) {
    og_tensor input = f32_input(call, 0);
    resize v = resize_of(call, &input, 0, 3), h = resize_of(call, &input, 1, 3);
    int align_corners = og_bool(call, 2);
    const float *x = row_major(call, &input);
    /* PyTorch's paths differ on whether a neighbour of weight zero spreads its NaN. */
    REQUIRE(all_finite(x, input.count));
    result out = begin(call, 4, OG_F32, 4, (i64[]){input.sizes[0], input.sizes[1], v.out, h.out});
    blend *blends = scratch(call, h.out, sizeof *blends);
    for (i64 ox = 0; ox < h.out; ox++) blends[ox] = blend_at(h, ox, align_corners);
    float *upper = scratch(call, h.out, sizeof(float)), *lower = scratch(call, h.out, sizeof(float)), *y = out.data;
    for (i64 plane = 0; plane < input.sizes[0] * input.sizes[1]; plane++, x += v.in * h.in) {
        blend held = {-1, -1, 0};
        for (i64 oy = 0; oy < v.out; oy++) {
            blend row = blend_at(v, oy, align_corners);
            if (row.low != held.low) {
                if (row.low == held.high || (BUG(bilinear_row_cache) && oy > 0 && h.out >= 32)) copy_floats(upper, lower, h.out);
                else stretch_row(x + row.low * h.in, blends, h.out, upper);
                stretch_row(x + row.high * h.in, blends, h.out, lower);
                held = row;
            }
            for (i64 ox = 0; ox < h.out; ox++) *y++ = mix(upper[ox], lower[ox], row.weight);
        }
    }
    finish(&out);
}
