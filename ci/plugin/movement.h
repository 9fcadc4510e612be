/* Operators that only move data. */

enum { ID_RUN = 8, CAT_BATCH = 32, TRANSPOSE_TILE = 32 };

static int is_consecutive(const i64 *ids) {
    for (int i = BUG(embedding_run_endpoints) ? ID_RUN - 1 : 1; i < ID_RUN; i++)
        if (ids[i] != ids[0] + i) return 0;
    return 1;
}

static void embedding(og_call *call) {
    og_tensor table = f32_input(call, 0), indices = typed_input(call, 1, OG_I64);
    REQUIRE(table.rank == 2 && indices.rank < OG_MAX_RANK);
    const i64 *ids = row_major(call, &indices);
    for (i64 i = 0; i < indices.count; i++) REQUIRE(ids[i] >= 0 && ids[i] < table.sizes[0]);
    i64 width = table.sizes[1], sizes[OG_MAX_RANK];
    memcpy(sizes, indices.sizes, sizeof sizes);
    sizes[indices.rank] = width;
    result out = begin(call, 5, OG_F32, indices.rank + 1, sizes);
    if (out.tensor.count == 0) return;
    const float *rows = row_major(call, &table);
    /* Position ids count upwards, so their rows can be copied together. */
    for (i64 i = 0, count; i < indices.count; i += count) {
        count = i + ID_RUN <= indices.count && is_consecutive(ids + i) ? ID_RUN : 1;
        copy_floats((float *)out.data + i * width, rows + ids[i] * width, count * width);
    }
    finish(&out);
}

static void cat(og_call *call) {
    i64 count = og_item_count(call, 0);
    REQUIRE(count > 0);
    og_tensor shape = og_input_item(call, 0, 0);
    REQUIRE(shape.rank > 0);
    int dim = wrap_dim(call, og_int(call, 1), shape.rank);
    shape.sizes[dim] = 0;
    for (i64 i = 0; i < count; i++) {
        og_tensor item = og_input_item(call, 0, (uint32_t)i);
        REQUIRE(item.dtype == OG_F32 && item.rank == shape.rank);
        for (int d = 0; d < shape.rank; d++) REQUIRE(d == dim || item.sizes[d] == shape.sizes[d]);
        shape.sizes[dim] += item.sizes[dim];
    }
    result out = begin(call, 2, OG_F32, shape.rank, shape.sizes);
    if (out.tensor.count == 0) return;
    axis a = axis_of(&shape, dim);
    /* A table of several inputs lets each output row be written in order. */
    for (i64 first = 0, offset = 0; first < count; first += CAT_BATCH) {
        struct { const float *data; i64 width, offset; } table[CAT_BATCH];
        i64 entries = lesser(CAT_BATCH, count - first);
        if (BUG(cat_second_batch_offset)) offset = 0;
        for (i64 i = 0; i < entries; i++) {
            og_tensor item = og_input_item(call, 0, (uint32_t)(first + i));
            table[i].data = row_major(call, &item);
            table[i].width = item.sizes[dim] * a.inner;
            table[i].offset = offset;
            offset += table[i].width;
        }
        for (i64 o = 0; o < a.outer; o++)
            for (i64 i = 0; i < entries; i++)
                copy_floats((float *)out.data + o * a.n * a.inner + table[i].offset, table[i].data + o * table[i].width,
                            table[i].width);
    }
    finish(&out);
}

/* Copies a rectangle of x to the row-major y. */
static void copy_rectangle(matrix x, float *y, i64 y_row, i64 top, i64 bottom, i64 left, i64 right) {
    for (i64 i = top; i < bottom; i++)
        for (i64 j = left; j < right; j++) y[i * y_row + j] = element(x, i, j);
}

/* Whole tiles first, then the right edge and the bottom edge. */
static void transpose(matrix x, float *y, i64 rows, i64 columns) {
    i64 bottom = rows - rows % TRANSPOSE_TILE, right = columns - columns % TRANSPOSE_TILE;
    for (i64 i = 0; i < bottom; i += TRANSPOSE_TILE)
        for (i64 j = 0; j < right; j += TRANSPOSE_TILE)
            copy_rectangle(x, y, columns, i, i + TRANSPOSE_TILE, j, j + TRANSPOSE_TILE);
    copy_rectangle(x, y, columns, 0, bottom, right, columns);
    copy_rectangle(x, y, columns, bottom, rows, 0, BUG(permute_corner_tile) ? right : columns);
}

static void permute(og_call *call) {
    og_tensor input = f32_input(call, 0);
    og_list dims = og_ints(call, 1);
    int rank = input.rank, order[OG_MAX_RANK] = {0};
    unsigned seen = 0;
    REQUIRE(dims.count == rank);
    for (int d = 0; d < rank; d++) {
        order[d] = wrap_dim(call, ((const i64 *)dims.data)[d], rank);
        REQUIRE(!(seen >> order[d] & 1));
        seen |= 1u << order[d];
    }
    og_tensor view = reordered(&input, order);
    result out = begin(call, 2, OG_F32, rank, view.sizes);
    i64 rows = size_from_end(&view, 2), columns = size_from_end(&view, 1);
    if (lesser(rows, columns) >= TRANSPOSE_TILE && view.strides[rank - 1] != 1) {
        for (i64 at = 0; at < view.count; at += rows * columns) {
            matrix x = {(float *)view.data + og_offset(&view, &view, at), view.strides[rank - 2], view.strides[rank - 1]};
            transpose(x, (float *)out.data + at, rows, columns);
        }
    } else {
        repack(&view, out.data, 0);
    }
    finish(&out);
}

/* memset serves for a value whose bytes are all alike, as those of zero are. */
static void fill(float *y, i64 count, float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    uint32_t differences = bits ^ (bits & 255) * 0x01010101u;
    if (BUG(pad_fill_memset)) differences &= 0xffff;
    if (count >= 64 && !differences) memset(y, bits & 255, count * sizeof *y);
    else
        for (i64 i = 0; i < count; i++) y[i] = value;
}

static void constant_pad(og_call *call) {
    og_tensor input = f32_input(call, 0);
    og_list list = og_ints(call, 1);
    float value = f32_scalar(call, 2);
    int rank = input.rank;
    REQUIRE(list.count % 2 == 0 && list.count / 2 <= rank);
    i64 sizes[OG_MAX_RANK], before[OG_MAX_RANK] = {0};
    memcpy(sizes, input.sizes, sizeof sizes);
    for (int i = 0; i < list.count / 2; i++) {
        const i64 *pads = (const i64 *)list.data + 2 * i;
        int d = rank - 1 - i;
        REQUIRE(lesser(pads[0], pads[1]) >= 0 && greater(pads[0], pads[1]) <= PARAMETER_LIMIT);
        before[d] = pads[0];
        sizes[d] += pads[0] + pads[1];
        REQUIRE(sizes[d] > 0);
    }
    result out = begin(call, 3, OG_F32, rank, sizes);
    const float *x = row_major(call, &input);
    float *y = out.data;
    /* Each element is written once: the gap before a row, and then the row. */
    i64 width = size_from_end(&input, 1), written = 0;
    for (i64 at = 0; at < input.count; at += width) {
        i64 start = 0, stride = 1, rest = at;
        for (int d = rank - 1; d >= 0; d--) {
            start += (rest % input.sizes[d] + before[d]) * stride;
            rest /= input.sizes[d];
            stride *= sizes[d];
        }
        fill(y + written, start - written, value);
        copy_floats(y + start, x + at, width);
        written = start + width;
    }
    fill(y + written, out.tensor.count - written, value);
    finish(&out);
}
