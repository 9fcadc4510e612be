// Convolution in three dimensions, ordinary or transposed: one invocation for each result.

struct Volume {
    sizes: vec3i,
    channel_stride: u32,
    strides: vec3u,
    // Between samples; for the weight, between the filters of a group.
    outer_stride: u32,
}

struct Call {
    // Of the result, the input, the weight and the bias.
    starts: vec4u,
    result: Volume,
    input: Volume,
    weight: Volume,
    stride: vec3i,
    count: u32,
    padding: vec3i,
    transposed: u32,
    dilation: vec3i,
    groups: u32,
    // In one group.
    filters: u32,
    channels: u32,
    weight_group_stride: u32,
    bias_stride: u32,
    // The channels that this dispatch adds to what the one before it left.
    first: u32,
    end: u32,
}

fn volume_of(sizes: vec3i) -> u32 {
    return u32(sizes.x * sizes.y * sizes.z);
}

fn coordinates(number: u32, sizes: vec3i) -> vec3i {
    let all_three = vec3u(sizes);
    return vec3i(vec3u(number / all_three.z / all_three.y, number / all_three.z, number) % all_three);
}

// Where in the input a tap falls. If it meets no element, that is outside.
fn position_of(place: vec3i, tap: vec3i) -> vec3i {
    let offset = tap * call.dilation - call.padding;
    if call.transposed == 0u { return place * call.stride + offset; }
    let position = (place - offset) / call.stride;
    return select(vec3i(-1), position, position * call.stride == place - offset);
}

@compute @workgroup_size(GROUP_SIZE)
fn main(own: Invocation) {
    let number = serial_number(own);
    if number >= call.count { return; }
    let place = coordinates(number, call.result.sizes);
    let plane = number / volume_of(call.result.sizes);
    let item = plane / (call.groups * call.filters);
    let channel = plane % (call.groups * call.filters);
    let part = channel / call.filters;
    let inputs = call.starts.y + item * call.input.outer_stride + (part * call.channels + call.first) * call.input.channel_stride;
    let own_filter = part * call.weight_group_stride + channel % call.filters * call.weight.outer_stride;
    let weights = call.starts.z + own_filter + call.first * call.weight.channel_stride;
    let own_plane = item * call.result.outer_stride + channel * call.result.channel_stride;
    let result = call.starts.x + own_plane + dot(vec3u(place), call.result.strides);
    var sum = load(select(result, call.starts.w + channel * call.bias_stride, call.first == 0u));
    for (var taken = 0u; taken < volume_of(call.weight.sizes); taken++) {
        let tap = coordinates(taken, call.weight.sizes);
        let position = position_of(place, tap);
        if any(position < vec3i()) || any(position >= call.input.sizes) { continue; }
        var at = vec2u(inputs + dot(vec3u(position), call.input.strides), weights + dot(vec3u(tap), call.weight.strides));
        for (var added = call.first; added < call.end; added++) {
            sum = plus(sum, times(load(at.x), load(at.y)));
            at += vec2u(call.input.channel_stride, call.weight.channel_stride);
        }
    }
    save(result, sum);
}
