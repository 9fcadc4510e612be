//! A tensor's elements as loads or stores.

use arrayvec::ArrayVec;

use crate::trace::tracer::SAMPLED_ELEMENTS;
use crate::trace::{Event, EventKind, Level, Tracer, ValueType};
use crate::{MAX_RANK, TensorView};

/// An event holds at most this many neighbours along the last dimension.
const MOST_LANES: usize = 16;

/// Calls `visit` with the index and the byte offsets of each run of neighbours, in logical order,
/// until `count` elements have been seen.
fn runs(tensor: TensorView, count: usize, mut visit: impl FnMut(&[usize], &[usize])) {
    let (sizes, strides, size) = (tensor.sizes(), tensor.strides(), tensor.dtype().size());
    let (row, step) = (sizes.last().map_or(1, |&row| row), strides.last().map_or(0, |&step| step));
    let (mut index, mut left) = ([0; MAX_RANK], count);
    let index = &mut index[..sizes.len()];
    while left > 0 {
        let lanes = (row - index.last().unwrap_or(&0)).min(MOST_LANES).min(left);
        let first: usize = index.iter().zip(&strides).map(|(at, stride)| at * stride).sum();
        let offsets: ArrayVec<usize, MOST_LANES> =
            (0..lanes).map(|lane| (first + lane * step) * size).collect();
        visit(index, &offsets);
        left -= lanes;
        let mut carry = lanes;
        for (at, &size) in index.iter_mut().zip(sizes).rev() {
            (*at, carry) = if *at + carry < size { (*at + carry, 0) } else { (0, 1) };
        }
    }
}

/// Emits a copy of `access`, a load or a store, for each run of the elements that the level shows.
pub(super) fn emit_elements(tracer: &Tracer, access: Event, tensor: TensorView) {
    let value_type = ValueType::of(tensor.dtype());
    let shown = if tracer.level == Level::Elements { usize::MAX } else { SAMPLED_ELEMENTS };
    runs(tensor, tensor.len().min(shown), |index, offsets| {
        let mut coordinates = ArrayVec::<i32, { MAX_RANK * MOST_LANES }>::new();
        for (dim, &at) in index.iter().enumerate() {
            let step = usize::from(dim + 1 == index.len());
            coordinates.extend((0..offsets.len()).map(|lane| (at + lane * step) as i32));
        }
        // A complex number is a tuple of two parts.
        for part in 0..tensor.dtype().size() / value_type.size() {
            let lane = |offset| &tensor.bytes()[offset + part * value_type.size()..];
            let lanes = offsets.iter().flat_map(|offset| &lane(offset)[..value_type.size()]);
            let value: ArrayVec<u8, { 8 * MOST_LANES }> = lanes.copied().collect();
            let event = access.at(&coordinates).with_value_index(part as i32);
            tracer.emit(&event.with_bytes(value_type, &value).expect("a run has whole lanes"));
        }
    });
}

/// Emits a tag that stands for the elements which the level leaves out, if there are any.
pub(super) fn emit_checksum(tracer: &Tracer, name: &str, pipeline: i32, tensor: TensorView) {
    if tracer.level == Level::Elements || tensor.len() <= SAMPLED_ELEMENTS {
        return;
    }
    let (size, mut sum) = (tensor.dtype().size(), 0u64);
    runs(tensor, tensor.len(), |_, offsets| {
        for piece in offsets.iter().flat_map(|&offset| tensor.bytes()[offset..][..size].chunks(8)) {
            let word = piece.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
            // Each step is one-to-one, so a single changed element always changes the sum.
            sum = (sum ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29).wrapping_add(1);
        }
    });
    let tag = format!("checksum: {sum:016x}");
    tracer.emit(&Event::new(EventKind::Tag, name).under(pipeline).with_tag(&tag));
}
