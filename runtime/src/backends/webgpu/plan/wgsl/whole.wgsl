// Arithmetic on integers and bools. It wraps at 64 bits, and so at any narrower width.

alias Value = Whole;

fn load(at: u32) -> Value {
    return Value(memory[at], memory[at + 1u]);
}

fn save(at: u32, value: Value) {
    save_whole(at, value);
}

fn from_count(count: i32) -> Value {
    return widened(count);
}

fn least() -> Value {
    return Value(0u, SIGN);
}

fn greatest() -> Value {
    return ~least();
}

fn is_nan(a: Value) -> bool {
    return false;
}

fn is_infinite(a: Value) -> bool {
    return false;
}

fn is_zero(a: Value) -> bool {
    return (a.x | a.y) == 0u;
}

fn is_negative(a: Value) -> bool {
    return a.y >= SIGN;
}

fn equal(a: Value, b: Value) -> bool {
    return all(a == b);
}

fn unsigned_less(a: Value, b: Value) -> bool {
    return select((a.y < b.y), (a.x < b.x), a.y == b.y);
}

fn less(a: Value, b: Value) -> bool {
    return unsigned_less(a ^ least(), b ^ least());
}

fn plus(a: Value, b: Value) -> Value {
    let sum = a + b;
    return Value(sum.x, sum.y + u32(sum.x < a.x));
}

fn minus(a: Value, b: Value) -> Value {
    return a - b - Value(0u, u32(a.x < b.x));
}

fn negated(a: Value) -> Value {
    return minus(Value(), a);
}

fn negated_if(a: Value, wanted: bool) -> Value {
    return select(a, negated(a), wanted);
}

fn absolute(a: Value) -> Value {
    return negated_if(a, is_negative(a));
}

fn times(a: Value, b: Value) -> Value {
    return full_product(a.x, b.x) + Value(0u, a.x * b.y + a.y * b.x);
}

// A negative or oversized count shifts every bit out, here and in `shifted_right`.
fn shifted_left(a: Value, count: Value) -> Value {
    if count.y != 0u || count.x > 63u { return Value(); }
    let by = count.x & 31u;
    if count.x > 31u { return Value(0u, a.x << by); }
    return Value(a.x << by, (a.y << by) | ((a.x >> 1u) >> (31u - by)));
}

fn shifted_right(a: Value, count: Value) -> Value {
    let fill = u32(i32(a.y) >> 31u);
    if count.y != 0u || count.x > 63u { return Value(fill); }
    let by = count.x & 31u;
    let high = u32(i32(a.y) >> by);
    if count.x > 31u { return Value(high, fill); }
    return Value((a.x >> by) | ((a.y << 1u) << (31u - by)), high);
}

struct Division {
    quotient: Value,
    rest: Value,
}

fn unsigned_division(a: Value, b: Value) -> Division {
    if (a.y | b.y) == 0u { return Division(Value(a.x / b.x, 0u), Value(a.x % b.x, 0u)); }
    // The dividend leaves `bits` at the top as the quotient enters at the bottom.
    var bits = a;
    var rest = Value();
    for (var turn = 0; turn < 64; turn++) {
        rest = plus(rest, rest) | flag(is_negative(bits));
        let fits = !unsigned_less(rest, b);
        rest = select(rest, minus(rest, b), fits);
        bits = plus(bits, bits) | flag(fits);
    }
    return Division(bits, rest);
}

fn truncated_quotient(a: Value, b: Value) -> Value {
    let division = unsigned_division(absolute(a), absolute(b));
    return negated_if(division.quotient, is_negative(a) != is_negative(b));
}

fn truncated_rest(a: Value, b: Value) -> Value {
    return negated_if(unsigned_division(absolute(a), absolute(b)).rest, is_negative(a));
}

fn quotient(a: Value, b: Value) -> Value {
    return truncated_quotient(a, b);
}

fn floored_quotient(a: Value, b: Value) -> Value {
    let nearer = truncated_quotient(a, b);
    return minus(nearer, flag(rounded_up(minus(a, times(nearer, b)), b)));
}

fn floored_rest(a: Value, b: Value) -> Value {
    let rest = truncated_rest(a, b);
    return select(rest, plus(rest, b), rounded_up(rest, b));
}

fn power(base: Value, exponent: Value) -> Value {
    var result = from_count(1);
    if is_negative(exponent) && !equal(absolute(base), result) { return Value(); }
    var square = base;
    for (var bits = exponent; !is_zero(bits); bits = Value((bits.x >> 1u) | (bits.y << 31u), bits.y >> 1u)) {
        if (bits.x & 1u) == 1u { result = times(result, square); }
        square = times(square, square);
    }
    return result;
}

fn ceiling(a: Value) -> Value {
    return a;
}

fn floored(a: Value) -> Value {
    return a;
}

fn rounded(a: Value) -> Value {
    return a;
}

fn truncated(a: Value) -> Value {
    return a;
}
