// Pooling: one invocation for each result. `apply` is written for the operator. The walk goes
// through the results and the planes of the input, and one more tensor that depends on the operator.

struct Call {
    // Rows, then columns.
    sizes: vec2i,
    places: vec2i,
    strides: vec2u,
    kernel: vec2i,
    stride: vec2i,
    padding: vec2i,
    dilation: vec2i,
    walk: Walk,
}

// Some positions of a plane, a dilation apart.
struct Area {
    start: vec2i,
    end: vec2i,
}

// With the padding that it covers.
fn padded_window(place: vec2i) -> Area {
    let start = place * call.stride - call.padding;
    return Area(start, min(start + call.dilation * (call.kernel - 1) + 1, call.sizes + call.padding));
}

fn window(place: vec2i) -> Area {
    let padded = padded_window(place);
    let skipped = (max(-padded.start, vec2i()) + call.dilation - 1) / call.dilation;
    return Area(padded.start + skipped * call.dilation, min(padded.end, call.sizes));
}

fn adaptive_window(place: vec2i) -> Area {
    return Area(place * call.sizes / call.places, ((place + 1) * call.sizes + call.places - 1) / call.places);
}

fn count_of(area: Area) -> Value {
    return times(from_count(area.end.x - area.start.x), from_count(area.end.y - area.start.y));
}

fn element(plane: u32, row: i32, column: i32) -> Value {
    return load(plane + dot(vec2u(vec2i(row, column)), call.strides));
}

fn save_average(at: vec4u, area: Area, divisor: Value) {
    var sum = Value();
    for (var row = area.start.x; row < area.end.x; row++) {
        for (var column = area.start.y; column < area.end.y; column++) {
            sum = plus(sum, element(at.y, row, column));
        }
    }
    save(at.x, quotient(sum, divisor));
}

// The first of equal elements, but the last NaN.
fn save_largest(at: vec4u, area: Area) {
    var best = least();
    var index = area.start.x * call.sizes.y + area.start.y;
    for (var row = area.start.x; row < area.end.x; row += call.dilation.x) {
        for (var column = area.start.y; column < area.end.y; column += call.dilation.y) {
            let value = element(at.y, row, column);
            if less(best, value) || is_nan(value) {
                best = value;
                index = row * call.sizes.y + column;
            }
        }
    }
    save(at.x, best);
    save_whole(at.z, widened(index));
}

@compute @workgroup_size(GROUP_SIZE)
fn main(own: Invocation) {
    let number = serial_number(own);
    if number >= call.walk.count { return; }
    let places = vec2u(call.places);
    apply(locate(number), vec2i(vec2u(number / places.y, number) % places));
}
