/* Layer, group and batch normalization. */

enum { NORM_BLOCK = 4096, CHANNEL_BLOCK = 512 };

static double scale_at(const float *weight, i64 i) { return weight ? weight[i] : 1; }
static double offset_at(const float *bias, i64 i) { return bias ? bias[i] : 0; }
static double rstd_of(moments m, i64 n, double eps) { return 1 / sqrt(m.m2 / n + eps); }

/* Reads the row once, at the price of cancellation. */
static moments one_pass_moments(const float *x, i64 n) {
    float total = 0, squares = 0;
    for (i64 i = 0; i < n; i++) {
        total += x[i];
        squares += x[i] * x[i];
    }
    float centre = total / n;
    return (moments){centre, fmaxf(squares / n - centre * centre, 0) * n};
}

static const float *layer_parameter(og_call *call, int arg, og_list shape) {
    if (og_is_none(call, arg)) return NULL;
    og_tensor t = f32_input(call, arg);
    REQUIRE(t.rank == shape.count && !memcmp(t.sizes, shape.data, t.rank * sizeof(i64)));
    return row_major(call, &t);
}

static void layer_norm(og_call *call) {
    og_tensor input = f32_input(call, 0);
    og_list shape = og_ints(call, 1);
    REQUIRE(shape.count >= 1 && shape.count <= input.rank);
    int split = input.rank - (int)shape.count;
    REQUIRE(!memcmp(input.sizes + split, shape.data, shape.count * sizeof(i64)));
    i64 rows = product(input.sizes, 0, split), n = product(input.sizes, split, input.rank), kept[OG_MAX_RANK];
    double eps = og_double(call, 4);
    REQUIRE(n > 0 && eps >= 0);
    const float *weight = layer_parameter(call, 2, shape), *bias = layer_parameter(call, 3, shape);
    for (int d = 0; d < input.rank; d++) kept[d] = d < split ? input.sizes[d] : 1;
    result out = begin(call, 5, OG_F32, input.rank, input.sizes);
    result means = begin(call, 6, OG_F32, input.rank, kept), rstds = begin(call, 7, OG_F32, input.rank, kept);

    const float *all = row_major(call, &input);
    i64 share = rows >= 64 && input.count >= 65536 ? ceil_div(rows, THREADS) : rows;
    for (i64 first = 0; first < rows; first += share)
        for (i64 row = first; row < lesser(rows, first + share); row++) {
            const float *x = all + row * n;
            float *y = (float *)out.data + row * n;
            moments m = BUG(layer_norm_one_pass) && n >= 256 ? one_pass_moments(x, n) : moments_of(x, n);
            double rstd = rstd_of(m, n, eps);
            for (i64 i = 0; i < n; i++) y[i] = (float)((x[i] - m.mean) * rstd * scale_at(weight, i) + offset_at(bias, i));
            i64 slot = BUG(layer_norm_thread_statistics) ? row - first : row;
            ((float *)means.data)[slot] = (float)m.mean;
            ((float *)rstds.data)[slot] = (float)rstd;
        }
    finish(&out);
    finish(&means);
    finish(&rstds);
}

/* PyTorch folds these into a scale and a shift, so an infinite one has no settled result. */
static const float *finite_vector(og_call *call, int arg, i64 channels) {
    const float *vector = channel_vector(call, arg, channels);
    REQUIRE(!vector || all_finite(vector, channels));
    return vector;
}

/* The moments of each group of one channels-last image, without transposing it. */
static void moments_channels_last(const float *x, i64 pixels, i64 channels, i64 groups, moments *to) {
    i64 size = channels / groups, step = size;
    if (BUG(group_norm_group_shift))
        for (step = 1; step < size;) step <<= 1;
    memset(to, 0, groups * sizeof *to);
    for (i64 p = 0; p < pixels; p++)
        for (i64 c = 0; c < channels; c++) to[c / step].mean += x[p * channels + c];
    for (i64 g = 0; g < groups; g++) to[g].mean /= size * pixels;
    for (i64 p = 0; p < pixels; p++)
        for (i64 c = 0; c < channels; c++) {
            double distance = x[p * channels + c] - to[c / step].mean;
            to[c / step].m2 += distance * distance;
        }
}

static void group_norm(og_call *call) {
    og_tensor input = f32_input(call, 0);
    i64 batch = og_int(call, 3), channels = og_int(call, 4), pixels = og_int(call, 5), groups = og_int(call, 6);
    double eps = og_double(call, 7);
    REQUIRE(input.rank >= 2 && input.count > 0 && eps >= 0);
    REQUIRE(batch == input.sizes[0] && channels == input.sizes[1] && pixels == product(input.sizes, 2, input.rank));
    REQUIRE(groups > 0 && channels % groups == 0);
    const float *weight = finite_vector(call, 1, channels), *bias = finite_vector(call, 2, channels);
    result out = begin(call, 8, OG_F32, input.rank, input.sizes);
    result means = begin(call, 9, OG_F32, 2, (i64[]){batch, groups});
    result rstds = begin(call, 10, OG_F32, 2, (i64[]){batch, groups});

    int channels_last = 0;
    if (input.rank == 4 && channels >= 32 && !is_row_major(&input)) {
        og_tensor view = reordered(&input, (int[OG_MAX_RANK]){0, 2, 3, 1});
        channels_last = is_row_major(&view);
    }
    const float *all = row_major(call, &input);
    i64 size = channels / groups, n = size * pixels;
    moments *found = scratch(call, groups, sizeof *found);
    for (i64 image = 0; image < batch; image++) {
        if (channels_last)
            moments_channels_last((float *)input.data + image * channels * pixels, pixels, channels, groups, found);
        for (i64 group = 0; group < groups; group++) {
            i64 slot = image * groups + group;
            const float *x = all + slot * n;
            float *y = (float *)out.data + slot * n;
            moments m = channels_last ? found[group] : moments_of(x, n);
            double rstd = rstd_of(m, n, eps);
            /* A block ends with its channel, so that it has one scale and one offset. */
            for (i64 first = 0, end; first < n; first = end) {
                i64 channel = group * size + first / pixels;
                i64 limit = BUG(group_norm_block_straddle) && pixels > NORM_BLOCK ? n : (first / pixels + 1) * pixels;
                end = lesser(first + NORM_BLOCK, limit);
                double scale = rstd * scale_at(weight, channel), offset = offset_at(bias, channel);
                for (i64 i = first; i < end; i++) y[i] = (float)((x[i] - m.mean) * scale + offset);
            }
            ((float *)means.data)[slot] = (float)m.mean;
            ((float *)rstds.data)[slot] = (float)rstd;
        }
    }
    finish(&out);
    finish(&means);
    finish(&rstds);
}

static void batch_norm(og_call *call) {
    og_tensor input = f32_input(call, 0);
    REQUIRE(input.rank >= 2 && input.count > 0);
    axis a = axis_of(&input, 1);
    const float *weight = finite_vector(call, 1, a.n), *bias = finite_vector(call, 2, a.n);
    const float *centre = finite_vector(call, 3, a.n), *variance = finite_vector(call, 4, a.n);
    double eps = og_double(call, 6);
    REQUIRE(centre && variance && eps >= 0);
    for (i64 c = 0; c < a.n; c++) REQUIRE(variance[c] >= 0 && variance[c] + eps >= FLT_MIN);
    result out = begin(call, 7, OG_F32, input.rank, input.sizes);
    /* Inference saves no statistics. */
    begin(call, 8, OG_F32, 1, (i64[]){0});
    begin(call, 9, OG_F32, 1, (i64[]){0});

    const float *x = row_major(call, &input);
    float *y = out.data;
    for (i64 first = 0; first < a.n; first += CHANNEL_BLOCK) {
        i64 width = lesser(CHANNEL_BLOCK, a.n - first);
        const float *centres = BUG(batch_norm_block_mean) ? centre : centre + first;
        double scales[CHANNEL_BLOCK];
        for (i64 c = 0; c < width; c++) scales[c] = scale_at(weight, first + c) / sqrt(variance[first + c] + eps);
        for (i64 image = 0; image < a.outer; image++)
            for (i64 c = 0; c < width; c++) {
                i64 at = (image * a.n + first + c) * a.inner;
                for (i64 i = at; i < at + a.inner; i++)
                    y[i] = (float)(((double)x[i] - centres[c]) * scales[c] + offset_at(bias, first + c));
            }
    }
    finish(&out);
}
