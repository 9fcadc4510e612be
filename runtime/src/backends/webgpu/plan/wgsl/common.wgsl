// What every shader may use. In all these files an empty line ends an item.

// Every tensor of the method, and the scratch space. Places in it are counted in words.
@group(0) @binding(0) var<storage, read_write> memory: array<u32>;

// Each shader has its own `Call`.
@group(0) @binding(1) var<uniform> call: Call;

const GROUP_SIZE = 64u;

struct Invocation {
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
    @builtin(local_invocation_index) member: u32,
}

// Workgroups come in rows, because one dimension holds only 65,535.
fn serial_number(own: Invocation) -> u32 {
    return (own.group.y * own.groups.x + own.group.x) * GROUP_SIZE + own.member;
}

struct Axis {
    strides: vec4u,
    size: u32,
}

// A way through up to four tensors at once. The innermost axis is first.
struct Walk {
    starts: vec4u,
    count: u32,
    rank: u32,
    axes: array<Axis, 16>,
}

// Where each tensor of `call.walk` has its element with this number.
fn locate(number: u32) -> vec4u {
    var at = call.walk.starts;
    var rest = number;
    for (var dim = 0u; dim < call.walk.rank; dim++) {
        let axis = call.walk.axes[dim];
        at += rest % axis.size * axis.strides;
        rest /= axis.size;
    }
    return at;
}

// A 64-bit integer in two's complement, low word first. WGSL has none of its own.
alias Whole = vec2u;

fn save_whole(at: u32, value: Whole) {
    memory[at] = value.x;
    memory[at + 1u] = value.y;
}

fn flag(holds: bool) -> Whole {
    return Whole(u32(holds), 0u);
}

fn widened(value: i32) -> Whole {
    return Whole(u32(value), u32(value >> 31u));
}

fn full_product(a: u32, b: u32) -> Whole {
    let x = vec2u(a & 0xffffu, a >> 16u);
    let y = vec2u(b & 0xffffu, b >> 16u);
    let first = x.y * y.x + ((x.x * y.x) >> 16u);
    let second = x.x * y.y + (first & 0xffffu);
    return Whole(a * b, x.y * y.y + (first >> 16u) + (second >> 16u));
}

const SIGN = 0x80000000u;

const INFINITY = 0x7f800000u;

const LEAST_NORMAL = 0x00800000u;
