// Arithmetic on floats. A driver may assume that there are no infinities or NaNs, and may take a
// subnormal for zero. So tests look at the bits, and built-in functions get only ordinary numbers.

alias Value = f32;

fn load(at: u32) -> f32 {
    return bitcast<f32>(memory[at]);
}

fn save(at: u32, value: f32) {
    memory[at] = bitcast<u32>(value);
}

fn from_count(count: i32) -> f32 {
    return f32(count);
}

// A constant expression may not be infinite, but the result of a call may.
fn from_bits(bits: u32) -> f32 {
    return bitcast<f32>(bits);
}

fn nan() -> f32 {
    return from_bits(0x7fc00000u);
}

fn least() -> f32 {
    return from_bits(SIGN | INFINITY);
}

fn greatest() -> f32 {
    return from_bits(INFINITY);
}

fn magnitude_bits(a: f32) -> u32 {
    return bitcast<u32>(a) & ~SIGN;
}

fn sign_bit(a: f32) -> u32 {
    return bitcast<u32>(a) & SIGN;
}

fn with_sign_of(a: f32, signed: f32) -> f32 {
    return from_bits(magnitude_bits(a) | sign_bit(signed));
}

fn is_nan(a: f32) -> bool {
    return magnitude_bits(a) > INFINITY;
}

fn is_infinite(a: f32) -> bool {
    return magnitude_bits(a) == INFINITY;
}

fn is_finite(a: f32) -> bool {
    return magnitude_bits(a) < INFINITY;
}

fn is_zero(a: f32) -> bool {
    return magnitude_bits(a) == 0u;
}

// Zero or subnormal.
fn is_tiny(a: f32) -> bool {
    return magnitude_bits(a) < LEAST_NORMAL;
}

// An integer that sorts as the number does.
fn ordinal(a: f32) -> i32 {
    let size = i32(magnitude_bits(a));
    return select(size, -size, sign_bit(a) != 0u);
}

fn equal(a: f32, b: f32) -> bool {
    return !is_nan(a) && ordinal(a) == ordinal(b);
}

fn less(a: f32, b: f32) -> bool {
    return !is_nan(a) && !is_nan(b) && ordinal(a) < ordinal(b);
}

fn plus(a: f32, b: f32) -> f32 {
    return a + b;
}

fn times(a: f32, b: f32) -> f32 {
    return a * b;
}

fn negated(a: f32) -> f32 {
    return from_bits(bitcast<u32>(a) ^ SIGN);
}

fn absolute(a: f32) -> f32 {
    return from_bits(magnitude_bits(a));
}

fn quotient(a: f32, b: f32) -> f32 {
    let undefined = (is_tiny(a) && is_tiny(b)) || (is_infinite(a) && is_infinite(b));
    if undefined || is_nan(a) || is_nan(b) { return nan(); }
    let side = sign_bit(a) ^ sign_bit(b);
    if is_infinite(a) || is_tiny(b) { return from_bits(side | INFINITY); }
    if is_infinite(b) || is_tiny(a) { return from_bits(side); }
    // Division is accurate only for divisors up to 2^126.
    let scale = select(1.0, 0.25, abs(b) > 0x1p126f);
    return (a * scale) / (b * scale);
}

// From 2^23 on every number is whole. Infinities and NaNs are passed on with them.
fn may_have_fraction(a: f32) -> bool {
    return magnitude_bits(a) < 0x4b000000u;
}

// A number that rounds as `a` does, and is not subnormal.
fn lifted(a: f32) -> f32 {
    return select(a, with_sign_of(0.25, a), is_tiny(a) && !is_zero(a));
}

fn ceiling(a: f32) -> f32 {
    return select(a, with_sign_of(ceil(lifted(a)), a), may_have_fraction(a));
}

fn floored(a: f32) -> f32 {
    return select(a, with_sign_of(floor(lifted(a)), a), may_have_fraction(a));
}

fn rounded(a: f32) -> f32 {
    return select(a, with_sign_of(round(a), a), may_have_fraction(a));
}

fn truncated(a: f32) -> f32 {
    return select(a, with_sign_of(trunc(a), a), may_have_fraction(a));
}

// The significand as a whole number, and the exponent field that goes with it.
fn parts(a: f32) -> vec2u {
    let exponent = max(magnitude_bits(a) >> 23u, 1u);
    return vec2u(magnitude_bits(a) - ((exponent - 1u) << 23u), exponent);
}

// Exact, by long division of the significands. WGSL's `%` loses what the quotient cannot hold.
fn truncated_rest(a: f32, b: f32) -> f32 {
    if !is_finite(a) || is_nan(b) || is_zero(b) { return nan(); }
    if magnitude_bits(a) < magnitude_bits(b) { return a; }
    let dividend = parts(a);
    let divisor = parts(b);
    var rest = dividend.x % divisor.x;
    for (var left = dividend.y - divisor.y; left > 0u; left -= min(left, 8u)) {
        rest = (rest << min(left, 8u)) % divisor.x;
    }
    let shift = min(countLeadingZeros(rest) - 8u, divisor.y - 1u);
    let bits = (rest << shift) + ((divisor.y - 1u - shift) << 23u);
    return from_bits(select(bits, 0u, rest == 0u) | sign_bit(a));
}

fn truncated_quotient(a: f32, b: f32) -> f32 {
    return truncated(quotient(a, b));
}

// Times 2^64, exactly. A remainder by a small divisor may be subnormal, and must not be flushed.
fn magnified(a: f32) -> f32 {
    return select(a * 0x1p64f, with_sign_of(f32(magnitude_bits(a)) * 0x1p-85f, a), is_tiny(a));
}

fn is_small(a: f32) -> bool {
    return less(absolute(a), 0x1p-64f);
}

fn floored_rest(a: f32, b: f32) -> f32 {
    let rest = truncated_rest(a, b);
    if is_nan(rest) || !rounded_up(rest, b) { return rest; }
    return select(rest + b, (magnified(rest) + magnified(b)) * 0x1p-64f, is_small(b));
}

// It works from the exact remainder, because a quotient may round up to a whole number.
fn floored_quotient(dividend: f32, divisor: f32) -> f32 {
    if is_zero(divisor) { return quotient(dividend, divisor); }
    let are_small = is_small(divisor) && less(absolute(dividend), 0x1p32f);
    let a = select(dividend, magnified(dividend), are_small);
    let b = select(divisor, magnified(divisor), are_small);
    let rest = truncated_rest(a, b);
    if is_nan(rest) { return rest; }
    let whole = rounded(quotient(a - rest, b)) - f32(rounded_up(rest, b));
    return from_bits(magnitude_bits(whole) | (sign_bit(a) ^ sign_bit(b)));
}
