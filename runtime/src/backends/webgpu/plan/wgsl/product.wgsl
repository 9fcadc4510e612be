// Batches of matrix products. A workgroup makes one tile of a result, and shares the tiles of
// both factors that it passes on the way.

// Sizes and strides are of the batch, the rows and the columns.
struct Matrices {
    strides: vec3u,
    start: u32,
}

struct Call {
    sizes: vec3u,
    depth: u32,
    result: Matrices,
    left: Matrices,
    right: Matrices,
    // This dispatch adds the terms from here to `depth` to what the one before it left.
    first: u32,
}

const TILE = 8u;

var<workgroup> left_tile: array<Value, GROUP_SIZE>;

var<workgroup> right_tile: array<Value, GROUP_SIZE>;

fn place_of(matrices: Matrices, index: vec3u) -> u32 {
    return matrices.start + dot(matrices.strides, index);
}

fn entry(matrices: Matrices, index: vec3u, sizes: vec3u) -> Value {
    if any(index >= sizes) { return Value(); }
    return load(place_of(matrices, index));
}

@compute @workgroup_size(GROUP_SIZE)
fn main(own: Invocation) {
    let tiles = (call.sizes.yz + (TILE - 1u)) / TILE;
    let tile = serial_number(own) / GROUP_SIZE;
    let inner = vec2u(own.member / TILE, own.member % TILE);
    let corner = vec2u(tile / tiles.y % tiles.x, tile % tiles.y) * TILE;
    let index = vec3u(tile / tiles.y / tiles.x, corner + inner);
    let left_sizes = vec3u(call.sizes.xy, call.depth);
    let right_sizes = vec3u(call.sizes.x, call.depth, call.sizes.z);
    var sum = Value();
    if call.first > 0u { sum = entry(call.result, index, call.sizes); }
    for (var first = call.first; first < call.depth; first += TILE) {
        left_tile[own.member] = entry(call.left, vec3u(index.xy, first + inner.y), left_sizes);
        right_tile[own.member] = entry(call.right, vec3u(index.x, first + inner.x, index.z), right_sizes);
        workgroupBarrier();
        for (var k = 0u; k < TILE; k++) {
            sum = plus(sum, times(left_tile[inner.x * TILE + k], right_tile[k * TILE + inner.y]));
        }
        workgroupBarrier();
    }
    if all(index < call.sizes) { save(place_of(call.result, index), sum); }
}
