//! Folding a lane in several interleaved parts, which a compiler may not do to floats by itself.

/// Two registers of `f32` with AVX2, so that one step need not wait for the last.
const PARTS: usize = 16;

/// Joins the terms of all the elements, in some order. `identity` is used many times.
#[inline(always)]
pub fn fold<T: Copy>(
    lane: &[f32],
    identity: T,
    term: impl Fn(f32) -> T,
    join: impl Fn(T, T) -> T,
) -> T {
    let (whole, rest) = lane.as_chunks::<PARTS>();
    let mut parts = [identity; PARTS];
    for elements in whole {
        for at in 0..PARTS {
            parts[at] = join(parts[at], term(elements[at]));
        }
    }
    for (part, &element) in parts.iter_mut().zip(rest) {
        *part = join(*part, term(element));
    }
    for half in [PARTS / 2, PARTS / 4, PARTS / 8, PARTS / 16] {
        for at in 0..half {
            parts[at] = join(parts[at], parts[at + half]);
        }
    }
    parts[0]
}
