// Copies elements into another dtype, on top of whole.wgsl. Narrow elements share a word, so each
// invocation writes all those of one word. Floats are rounded in their bits, to the nearest even.

// Where a tensor starts and the size of its elements, both in bytes, and what they hold.
struct Side {
    start: u32,
    size: u32,
    encoding: u32,
    count: u32,
}

struct Call {
    source: Side,
    result: Side,
}

const BOOL = 0u;

const SIGNED = 2u;

// This encoding and those after it are floats.
const HALF = 3u;

const BRAIN = 4u;

fn shifted_to_nearest(bits: u32, by: u32) -> u32 {
    return (bits + (1u << (by - 1u)) - 1u + ((bits >> by) & 1u)) >> by;
}

fn single_of_half(bits: u32) -> u32 {
    let size = bits & 0x7fffu;
    var wide = (size << 13u) + (select(112u, 224u, size >= 0x7c00u) << 23u);
    if size < 0x400u { wide = bitcast<u32>(f32(size) * 0x1p-24f); }
    return wide | ((bits << 16u) & SIGN);
}

fn half_of_single(bits: u32) -> u32 {
    let size = bits & ~SIGN;
    let exponent = size >> 23u;
    var narrow = 0u;
    if size > INFINITY {
        narrow = 0x7e00u;
    } else if exponent > 112u {
        narrow = min(shifted_to_nearest(size - (112u << 23u), 13u), 0x7c00u);
    } else if exponent > 100u {
        narrow = shifted_to_nearest((size & 0x7fffffu) | LEAST_NORMAL, 126u - exponent);
    }
    return narrow | ((bits & SIGN) >> 16u);
}

fn brain_of_single(bits: u32) -> u32 {
    return select(shifted_to_nearest(bits, 16u), 0x7fc0u, (bits & ~SIGN) > INFINITY);
}

fn single_of_whole(value: Whole) -> u32 {
    if is_zero(value) { return 0u; }
    let size = absolute(value);
    let zeros = select(countLeadingZeros(size.y), 32u + countLeadingZeros(size.x), size.y == 0u);
    let top = shifted_left(size, Whole(zeros, 0u));
    // The lowest bit stands for all that are dropped.
    let kept = (top.y >> 1u) | u32((top.x | (top.y & 1u)) != 0u);
    return (((189u - zeros) << 23u) + shifted_to_nearest(kept, 7u)) | (value.y & SIGN);
}

fn whole_of_single(bits: u32) -> Whole {
    let exponent = (bits & ~SIGN) >> 23u;
    let significand = Whole((bits & 0x7fffffu) | LEAST_NORMAL, 0u);
    var size = shifted_right(significand, Whole(150u - exponent, 0u));
    if exponent > 150u { size = shifted_left(significand, Whole(exponent - 150u, 0u)); }
    return negated_if(size, bits >= SIGN);
}

// An integer, or in the low word the bits of an `f32`.
fn element(index: u32) -> Whole {
    let side = call.source;
    let byte = side.start + index * side.size;
    if side.size == 8u { return load(byte / 4u); }
    let spare = 32u - 8u * side.size;
    let at_top = memory[byte / 4u] << (spare - 8u * (byte % 4u));
    switch side.encoding {
        case BOOL: { return flag((at_top >> spare) != 0u); }
        case SIGNED: { return widened(i32(at_top) >> spare); }
        case HALF: { return Whole(single_of_half(at_top >> 16u), 0u); }
        case BRAIN: { return Whole(at_top & 0xffff0000u, 0u); }
        default: { return Whole(at_top >> spare, 0u); }
    }
}

fn converted(index: u32) -> Whole {
    let value = element(index);
    let is_float = call.source.encoding >= HALF;
    let encoding = call.result.encoding;
    if encoding == BOOL { return flag(!is_zero(select(value, value & Whole(~SIGN), is_float))); }
    if encoding < HALF { return select(value, whole_of_single(value.x), is_float); }
    var bits = select(single_of_whole(value), value.x, is_float);
    if encoding == HALF { bits = half_of_single(bits); }
    if encoding == BRAIN { bits = brain_of_single(bits); }
    return Whole(bits, 0u);
}

@compute @workgroup_size(GROUP_SIZE)
fn main(own: Invocation) {
    let side = call.result;
    let word = side.start / 4u + serial_number(own) * max(side.size / 4u, 1u);
    let end = min(side.start + side.count * side.size, word * 4u + 4u);
    for (var byte = max(side.start, word * 4u); byte < end; byte += side.size) {
        let value = converted((byte - side.start) / side.size);
        if side.size == 8u {
            save_whole(word, value);
        } else {
            memory[word] = insertBits(memory[word], value.x, 8u * (byte % 4u), 8u * side.size);
        }
    }
}
