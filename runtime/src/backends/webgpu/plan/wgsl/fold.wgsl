// One pass of a reduction: each invocation joins one piece of one lane. `nothing` and `joined` are
// written for the operator. The walk goes through the input, lane after lane.

struct Call {
    result: u32,
    result_stride: u32,
    lanes: u32,
    lane_len: u32,
    pieces: u32,
    piece_len: u32,
    walk: Walk,
}

@compute @workgroup_size(GROUP_SIZE)
fn main(own: Invocation) {
    let number = serial_number(own);
    let lane = number / call.pieces;
    if lane >= call.lanes { return; }
    let first = number % call.pieces * call.piece_len;
    var total = nothing();
    for (var position = first; position < min(first + call.piece_len, call.lane_len); position++) {
        total = joined(total, load(locate(lane * call.lane_len + position).x));
    }
    save(call.result + number * call.result_stride, total);
}
