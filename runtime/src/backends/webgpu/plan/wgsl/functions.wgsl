// The elementary functions, on top of real.wgsl.

const PI = 3.14159265358979324;

const LN_2 = 0.693147180559945309;

// Below zero, and not so close that it counts as zero.
fn is_clearly_negative(x: f32) -> bool {
    return sign_bit(x) != 0u && !is_tiny(x);
}

fn square_root(x: f32) -> f32 {
    if is_clearly_negative(x) { return nan(); }
    if is_tiny(x) { return from_bits(sign_bit(x)); }
    return select(x, sqrt(x), is_finite(x));
}

fn inverse_root(x: f32) -> f32 {
    if is_nan(x) || is_clearly_negative(x) { return nan(); }
    if is_tiny(x) { return with_sign_of(greatest(), x); }
    return select(0.0, inverseSqrt(x), is_finite(x));
}

fn exponential(x: f32) -> f32 {
    if is_nan(x) { return x; }
    if less(88.72283, x) { return greatest(); }
    return select(exp(x), 0.0, less(x, -87.4));
}

fn exponential_minus_1(x: f32) -> f32 {
    if !less(absolute(x), 0.5) { return exponential(x) - 1.0; }
    let tail = 1.0 / 120.0 + x * (1.0 / 720.0 + x * (1.0 / 5040.0 + x * (1.0 / 40320.0)));
    return x + x * x * (0.5 + x * (1.0 / 6.0 + x * (1.0 / 24.0 + x * tail)));
}

// Passes `computed` on where a logarithm of `x` is finite.
fn checked_logarithm(x: f32, computed: f32) -> f32 {
    if is_clearly_negative(x) { return nan(); }
    if is_tiny(x) { return least(); }
    return select(x, computed, is_finite(x));
}

fn logarithm(x: f32) -> f32 {
    return checked_logarithm(x, log(x));
}

fn binary_logarithm(x: f32) -> f32 {
    return checked_logarithm(x, log2(x));
}

fn decimal_logarithm(x: f32) -> f32 {
    return checked_logarithm(x, log(x) * 0.434294481903251828);
}

fn logarithm_of_1_plus(x: f32) -> f32 {
    if !less(absolute(x), 0.125) { return logarithm(1.0 + x); }
    let tail = 1.0 / 5.0 - x * (1.0 / 6.0 - x * (1.0 / 7.0 - x * (1.0 / 8.0)));
    return x - x * x * (0.5 - x * (1.0 / 3.0 - x * (0.25 - x * tail)));
}

fn power(base: f32, exponent: f32) -> f32 {
    if is_zero(exponent) || equal(base, 1.0) { return 1.0; }
    if is_nan(base) || is_nan(exponent) { return nan(); }
    let is_whole = equal(truncated(exponent), exponent);
    if !is_whole && is_finite(base) && is_clearly_negative(base) { return nan(); }
    let size = absolute(base);
    var result = select(0.0, greatest(), less(1.0, size) == less(0.0, exponent));
    if equal(size, 1.0) {
        result = 1.0;
    } else if is_finite(size) && !is_tiny(size) && is_finite(exponent) {
        let doublings = exponent * log2(size);
        result = select(exp2(doublings), 0.0, less(doublings, -126.0));
        result = select(greatest(), result, less(doublings, 128.0));
    }
    let is_odd = is_whole && less(absolute(exponent), 0x1p24f) && (i32(exponent) & 1) == 1;
    return select(result, with_sign_of(result, base), is_odd);
}

// The same angle within half a turn of zero, the only range in which WGSL's sine is accurate.
// The significand is multiplied by those 64 bits of 1 / (2 pi) that give the fraction of a turn.
fn within_half_turn(x: f32) -> f32 {
    if abs(x) <= 3.1415925 { return x; }
    var turns_per_radian = array<u32, 7>(
        0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u);
    let split = parts(x);
    let skipped = min(split.y, 254u) - 118u;
    let word = skipped / 32u;
    let shift = skipped % 32u;
    let near = vec2u(turns_per_radian[word], turns_per_radian[word + 1u]);
    let far = vec2u(turns_per_radian[word + 1u], turns_per_radian[word + 2u]);
    let window = (near << vec2u(shift)) | ((far >> vec2u(1u)) >> vec2u(31u - shift));
    let fraction = i32(split.x * window.x + full_product(split.x, window.y).y);
    return f32(fraction) * (PI * 0x1p-31) * sign(x);
}

fn sine(x: f32) -> f32 {
    return select(nan(), sin(within_half_turn(x)), is_finite(x));
}

fn cosine(x: f32) -> f32 {
    return select(nan(), cos(within_half_turn(x)), is_finite(x));
}

fn tangent(x: f32) -> f32 {
    let angle = within_half_turn(x);
    return select(nan(), quotient(sin(angle), cos(angle)), is_finite(x));
}

fn angle_of(y: f32, x: f32) -> f32 {
    if is_nan(x) || is_nan(y) { return nan(); }
    let rise = absolute(y);
    let run = absolute(x);
    var angle = atan(quotient(minimum(rise, run), maximum(rise, run)));
    if is_infinite(rise) && is_infinite(run) { angle = PI / 4.0; }
    if less(run, rise) { angle = PI / 2.0 - angle; }
    if is_tiny(rise) && is_tiny(run) { angle = 0.0; }
    return with_sign_of(select(angle, PI - angle, sign_bit(x) != 0u), y);
}

// The other short side of a right triangle whose long side is 1.
fn complement(x: f32) -> f32 {
    return square_root((1.0 - x) * (1.0 + x));
}

// Half of `exp(x)`, which must not overflow before it is halved.
fn half_exponential(x: f32) -> f32 {
    return select(0.5 * exponential(x), exponential(x - 1.0) * 1.35914091422952262, less(88.0, x));
}

fn hyperbolic_sine(x: f32) -> f32 {
    let size = absolute(x);
    if !less(size, 10.0) { return with_sign_of(half_exponential(size), x); }
    return 0.5 * (exponential_minus_1(x) - exponential_minus_1(-x));
}

fn hyperbolic_cosine(x: f32) -> f32 {
    return half_exponential(x) + half_exponential(negated(x));
}

fn hyperbolic_tangent(x: f32) -> f32 {
    if is_nan(x) { return x; }
    let grown = exponential_minus_1(2.0 * minimum(absolute(x), 10.0));
    return with_sign_of(min(grown / (grown + 2.0), 1.0), x);
}

fn inverse_hyperbolic_sine(x: f32) -> f32 {
    let size = absolute(x);
    if !less(size, 4096.0) { return with_sign_of(logarithm(size) + LN_2, x); }
    return with_sign_of(logarithm_of_1_plus(size + x * x / (1.0 + sqrt(1.0 + x * x))), x);
}

fn inverse_hyperbolic_cosine(x: f32) -> f32 {
    if less(x, 1.0) { return nan(); }
    if !less(x, 4096.0) { return logarithm(x) + LN_2; }
    return logarithm(x + square_root((x - 1.0) * (x + 1.0)));
}

fn inverse_hyperbolic_tangent(x: f32) -> f32 {
    return 0.5 * (logarithm_of_1_plus(x) - logarithm_of_1_plus(negated(x)));
}

// The Taylor series below 1, and above it formula 7.1.26 of Abramowitz and Stegun.
fn error_function(x: f32) -> f32 {
    if is_nan(x) { return x; }
    let size = minimum(absolute(x), 6.0);
    let square = size * size;
    if size < 1.0 {
        var series = 0.0;
        for (var n = 10; n > 0; n--) {
            series = (1.0 / f32(2 * n + 1) - series) * square / f32(n);
        }
        return 1.12837916709551257 * x * (1.0 - series);
    }
    let t = 1.0 / (1.0 + 0.3275911 * size);
    let tail = 1.421413741 + t * (-1.453152027 + t * 1.061405429);
    return with_sign_of(1.0 - t * (0.254829592 + t * (-0.284496736 + t * tail)) * exp(-square), x);
}

fn sigmoid(x: f32) -> f32 {
    return quotient(1.0, 1.0 + exponential(negated(x)));
}

fn gelu(x: f32) -> f32 {
    return x * 0.5 * (1.0 + error_function(x * 0.707106781186547524));
}

fn gelu_by_tanh(x: f32) -> f32 {
    return x * 0.5 * (1.0 + hyperbolic_tangent(0.797884560802865356 * (x + 0.044715 * (x * x * x))));
}

// Not a clamp: the lower bound wins if they cross.
fn logit(x: f32, low: f32, high: f32) -> f32 {
    let held = select(minimum(x, high), low, less(x, low));
    return logarithm(quotient(held, 1.0 - held));
}
