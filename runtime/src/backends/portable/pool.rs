//! Pooling over the last two dimensions.

use std::ops::Range;

use super::reduce::total;
use crate::backends::common::*;

pub const KERNELS: Family = &[
    ("aten::avg_pool2d.out", average),
    ("aten::_adaptive_avg_pool2d.out", adaptive_average),
    (
        "aten::max_pool2d_with_indices.out",
        |cx| with_number!(cx.tensor(0)?.dtype(), T => largest::<T>(cx)),
    ),
    (
        "aten::max_pool2d_with_indices_backward.grad_input",
        |cx| with_float!(cx.tensor(0)?.dtype(), T => largest_backward::<T>(cx)),
    ),
];

impl<'a> Planes<'a> {
    /// The plane, row and column of each element of the result, which must not be empty.
    fn places<T: Element>(
        &self,
        cx: &KernelContext<'a>,
    ) -> Result<impl Iterator<Item = (&'a [T], usize, usize)> + use<'a, T>> {
        let (planes, [rows, columns]) =
            (load(cx, self.input)?.chunks(self.from[0] * self.from[1]), self.to);
        Ok(planes.flat_map(move |plane| {
            (0..rows).flat_map(move |row| (0..columns).map(move |column| (plane, row, column)))
        }))
    }

    /// Writes averages. `covered` gives the range of a place along an axis, and its share of the
    /// divisor.
    fn write_averages(
        &self,
        cx: &KernelContext<'a>,
        out: usize,
        covered: &dyn Fn(usize, usize) -> (Range<usize>, i128),
    ) -> Result<()> {
        let dtype = self.input.dtype();
        with_number!(dtype, T => {
            let out = Output::<T>::new(cx, out, dtype, &self.result_sizes())?;
            if out.is_empty() {
                return Ok(());
            }
            out.write(cx, self.places::<T>(cx)?.map(|(plane, row, column)| {
                let ((rows, height), (columns, width)) = (covered(0, row), covered(1, column));
                let lines = rows.map(|row| total(&plane[row * self.from[1]..][columns.clone()]));
                quotient(lines.fold(Arithmetic::ZERO, Arithmetic::plus), height * width).cast()
            }))
        })
    }
}

fn quotient<S: Arithmetic>(sum: S, divisor: i128) -> S {
    if S::DTYPE == DType::I64 {
        S::from_i64((i128::from(sum.cast::<i64>()) / divisor) as i64)
    } else {
        S::from_f64(sum.cast::<f64>() / divisor as f64)
    }
}

fn average(cx: &KernelContext) -> Result<()> {
    let (planes, windows) = Planes::windowed(cx, cx.tensor(0)?, 1, &[1], cx.bool(4)?)?;
    let (count_padding, divisor) = (cx.bool(5)?, cx.optional(6, KernelContext::int)?);
    require!(divisor != Some(0), "the divisor is zero");
    // The limit on padding leaves an element of the input in every window.
    planes.write_averages(cx, 7, &|axis, place| {
        let (window, size) = (windows[axis], planes.from[axis]);
        let divisor = divisor.map(|divisor| [divisor, 1][axis]);
        (
            window.inside(place, size),
            divisor.map_or_else(|| averaged(window, size, place, count_padding), i128::from),
        )
    })
}

fn adaptive_average(cx: &KernelContext) -> Result<()> {
    let wanted = cx.ints(1)?;
    require!(wanted.len() == 2, "the output size {wanted:?} must have 2 entries");
    let planes = Planes::new(cx.tensor(0)?, |axis, _| to_size(wanted[axis]))?;
    planes.write_averages(cx, 2, &|axis, place| {
        let [from, to, place] = [planes.from[axis], planes.to[axis], place].map(|n| n as u128);
        let (start, end) = (place * from / to, ((place + 1) * from).div_ceil(to));
        (start as usize..end as usize, (end - start) as i128)
    })
}

/// Gives the first of equal elements, but the last NaN. Dilation can leave a window with nothing
/// but padding; PyTorch then gives the least value and an index that may be outside the plane.
fn largest<T: Number>(cx: &KernelContext) -> Result<()> {
    let (planes, windows) = Planes::windowed(cx, cx.tensor(0)?, 1, cx.ints(4)?, cx.bool(5)?)?;
    let (dtype, sizes, [height, width]) =
        (planes.input.dtype(), planes.result_sizes(), planes.from);
    let mut values = Output::<T>::new(cx, 6, dtype, &sizes)?;
    let mut indices = Output::<i64>::new(cx, 7, DType::I64, &sizes)?;
    if values.is_empty() {
        return Ok(());
    }
    let least = match is_integral(dtype) {
        true => T::from_i64(*integer_range(dtype).start()),
        false => T::from_f64(f64::NEG_INFINITY),
    };
    let [down, across] =
        windows.map(|window| usize::try_from(window.dilation).unwrap_or(usize::MAX));
    let results = values.elements().iter_mut().zip(indices.elements());
    for ((plane, row, column), (value, index)) in planes.places::<T>(cx)?.zip(results) {
        let (rows, columns) = (windows[0].inside(row, height), windows[1].inside(column, width));
        let mut best = (least, rows.start.wrapping_mul(width).wrapping_add(columns.start));
        for row in rows.step_by(down) {
            for offset in columns.clone().step_by(across).map(|column| row * width + column) {
                if plane[offset] > best.0 || plane[offset].is_nan() {
                    best = (plane[offset], offset);
                }
            }
        }
        (*value, *index) = (best.0, best.1 as i64);
    }
    values.finish(cx)?;
    indices.finish(cx)
}

fn largest_backward<T: Float>(cx: &KernelContext) -> Result<()> {
    let (gradient, input, indices) = (cx.tensor(0)?, cx.tensor(1)?, cx.tensor(7)?);
    let (planes, _) = Planes::windowed(cx, input, 2, cx.ints(5)?, cx.bool(6)?)?;
    let sizes = planes.result_sizes();
    require!(
        gradient.sizes() == &sizes[..] && indices.sizes() == &sizes[..],
        "the gradient {} and the indices {} must have sizes {sizes:?}",
        *gradient,
        *indices
    );
    let mut out = Output::<T>::new(cx, 8, same_dtype(gradient, input)?, input.sizes())?;
    out.elements().fill(T::ZERO);
    let [from, to] = [planes.from, planes.to].map(|[height, width]| height * width);
    let pooled = load::<T>(cx, gradient)?.chunks(to).zip(load_indices(cx, indices)?.chunks(to));
    for (sums, (gradients, indices)) in out.elements().chunks_mut(from).zip(pooled) {
        // PyTorch takes -1 for a window that chose nothing.
        for (&gradient, &index) in gradients.iter().zip(indices).filter(|(_, index)| **index != -1)
        {
            let sum = &mut sums[to_position(index, from)?];
            *sum = *sum + gradient;
        }
    }
    out.finish(cx)
}
