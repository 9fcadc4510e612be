/* Arguments, layouts and arithmetic that all the families share. */

typedef int64_t i64;

enum { LANES = 8, THREADS = 4 };
/* Larger strides, paddings and the like are declined, so that sizes cannot overflow. */
enum { PARAMETER_LIMIT = 1 << 24 };

#define REQUIRE(condition) \
    do { \
        if (!(condition)) og_unsupported(call, "needs %s", #condition); \
    } while (0)

static i64 lesser(i64 a, i64 b) { return a < b ? a : b; }
static i64 greater(i64 a, i64 b) { return a > b ? a : b; }
static i64 ceil_div(i64 a, i64 b) { return (a + b - 1) / b; }
static i64 round_up(i64 a, i64 b) { return ceil_div(a, b) * b; }

static i64 product(const i64 *sizes, int from, int to) {
    i64 count = 1;
    for (int d = from; d < to; d++) count *= sizes[d];
    return count;
}

static size_t width_of(int dtype) { return dtype == OG_I64 ? 8 : dtype == OG_F32 ? 4 : 1; }
static void *scratch(og_call *call, i64 count, size_t width) { return og_temp(call, greater(count, 1) * width); }

/* An empty tensor's data may be null, which memcpy does not allow. */
static void copy_floats(float *to, const float *from, i64 count) {
    if (count > 0) memcpy(to, from, count * sizeof(float));
}

static int all_finite(const float *x, i64 count) {
    for (i64 i = 0; i < count; i++)
        if (!isfinite(x[i])) return 0;
    return 1;
}

/* ---- Arguments ---- */

static og_tensor typed_input(og_call *call, int arg, int dtype) {
    og_tensor tensor = og_input(call, arg);
    REQUIRE(tensor.dtype == dtype);
    return tensor;
}

static og_tensor f32_input(og_call *call, int arg) { return typed_input(call, arg, OG_F32); }

/* PyTorch refuses a finite scalar that is too large for the dtype. */
static float f32_scalar(og_call *call, int arg) {
    og_number number = og_scalar(call, arg);
    REQUIRE(number.dtype != OG_BOOL);
    REQUIRE(!isfinite(number.real) || fabs(number.real) <= FLT_MAX);
    return (float)number.real;
}

/* A 0-d tensor takes the dimensions 0 and -1. */
static int wrap_dim(og_call *call, i64 dim, int rank) {
    i64 bound = greater(rank, 1);
    REQUIRE(dim >= -bound && dim < bound);
    return (int)(dim < 0 ? dim + bound : dim);
}

/* A height and a width. One number stands for both. */
typedef struct { i64 h, w; } pair;

static pair pair_of(og_call *call, int arg, i64 least) {
    og_list list = og_ints(call, arg);
    REQUIRE(list.count == 1 || list.count == 2);
    const i64 *items = list.data;
    pair p = {items[0], items[list.count - 1]};
    REQUIRE(lesser(p.h, p.w) >= least && greater(p.h, p.w) <= PARAMETER_LIMIT);
    return p;
}

/* A tensor seen as [outer, n, inner] around one dimension. */
typedef struct { i64 outer, n, inner; } axis;

static axis axis_of(const og_tensor *t, int dim) {
    if (t->rank == 0) return (axis){1, 1, 1};
    return (axis){product(t->sizes, 0, dim), t->sizes[dim], product(t->sizes, dim + 1, t->rank)};
}

/* ---- Layouts ---- */

static int is_row_major(const og_tensor *t) {
    i64 stride = 1;
    if (t->count == 0) return 1;
    for (int d = t->rank - 1; d >= 0; d--) {
        if (t->sizes[d] != 1 && t->strides[d] != stride) return 0;
        stride *= t->sizes[d];
    }
    return 1;
}

/* A view whose dimension d is the tensor's dimension order[d]. */
static og_tensor reordered(const og_tensor *t, const int *order) {
    og_tensor view = *t;
    for (int d = 0; d < t->rank; d++) {
        view.sizes[d] = t->sizes[order[d]];
        view.strides[d] = t->strides[order[d]];
    }
    return view;
}

/* Copies between a tensor and a row-major buffer, with counters in place of divisions. */
static void repack(const og_tensor *t, void *buffer, int into_tensor) {
    size_t width = width_of(t->dtype);
    i64 at[OG_MAX_RANK] = {0}, offset = 0;
    for (i64 i = 0; i < t->count; i++) {
        char *strided = (char *)t->data + offset * width, *flat = (char *)buffer + i * width;
        memcpy(into_tensor ? strided : flat, into_tensor ? flat : strided, width);
        for (int d = t->rank - 1; d >= 0; d--) {
            offset += t->strides[d];
            if (++at[d] < t->sizes[d]) break;
            offset -= t->strides[d] * t->sizes[d];
            at[d] = 0;
        }
    }
}

static void *packed_copy(og_call *call, const og_tensor *t) {
    void *buffer = scratch(call, t->count, width_of(t->dtype));
    repack(t, buffer, 0);
    return buffer;
}

/* The elements in row-major order, copied only if they must be. */
static const void *row_major(og_call *call, const og_tensor *t) {
    return is_row_major(t) ? t->data : packed_copy(call, t);
}

/* An optional vector with one value for each channel, or null. */
static const float *channel_vector(og_call *call, int arg, i64 channels) {
    if (og_is_none(call, arg)) return NULL;
    og_tensor vector = f32_input(call, arg);
    REQUIRE(vector.rank == 1 && vector.count == channels);
    return vector.data;
}

/* An output. Kernels write `data` in row-major order, and `finish` gives it the tensor's layout. */
typedef struct { og_tensor tensor; void *data; } result;

static result begin(og_call *call, int arg, int dtype, int rank, const i64 *sizes) {
    REQUIRE(og_declared(call, arg).dtype == dtype);
    result out = {og_output(call, arg, rank, sizes), NULL};
    out.data = is_row_major(&out.tensor) ? out.tensor.data : scratch(call, out.tensor.count, width_of(dtype));
    return out;
}

static void finish(const result *out) {
    if (out->data != out->tensor.data) repack(&out->tensor, out->data, 1);
}

/* ---- Moments ---- */

/* m2 is the sum of the squared distances from the mean. */
typedef struct { double mean, m2; } moments;

/* Two passes over pieces that fit the cache, merged pairwise. */
static moments moments_of(const float *x, i64 n) {
    if (n <= 1024) {
        moments m = {0, 0};
        for (i64 i = 0; i < n; i++) m.mean += x[i];
        m.mean /= n;
        for (i64 i = 0; i < n; i++) m.m2 += (x[i] - m.mean) * (x[i] - m.mean);
        return m;
    }
    i64 left = n / 2, right = n - left;
    moments a = moments_of(x, left), b = moments_of(x + left, right);
    double delta = b.mean - a.mean;
    i64 pairs = BUG(var_merge_count_overflow) ? (int32_t)(left * right) : left * right;
    return (moments){(a.mean * left + b.mean * right) / n, a.m2 + b.m2 + delta * delta * pairs / n};
}
