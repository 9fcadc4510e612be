// What is the same for integers and floats, given the arithmetic of either.

fn at_most(a: Value, b: Value) -> bool {
    return less(a, b) || equal(a, b);
}

// NaN wins, here and in `minimum`.
fn maximum(a: Value, b: Value) -> Value {
    return select(a, b, less(a, b) || is_nan(b));
}

fn minimum(a: Value, b: Value) -> Value {
    return select(a, b, less(b, a) || is_nan(b));
}

fn signum(a: Value) -> Value {
    return from_count(i32(less(Value(), a)) - i32(less(a, Value())));
}

// Whether the division that left `rest` rounded up, as truncating a negative quotient does.
fn rounded_up(rest: Value, divisor: Value) -> bool {
    return !is_zero(rest) && less(rest, Value()) != less(divisor, Value());
}
