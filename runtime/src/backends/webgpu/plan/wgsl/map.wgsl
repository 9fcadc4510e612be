// One invocation for each element of the result. `apply` is written for the operator.

struct Call {
    walk: Walk,
}

@compute @workgroup_size(GROUP_SIZE)
fn main(own: Invocation) {
    let number = serial_number(own);
    if number < call.walk.count { apply(locate(number)); }
}
