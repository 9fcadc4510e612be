//! The arguments of generated convolutions.

use super::Axis;
use crate::case::Arg;
use crate::ops::args;
use crate::ops::draw::{Draw, Operand};
use crate::ops::scale;
use crate::tensor::{Shape, element_count};

/// The groups, and the filters in each.
fn draw_groups(g: &mut Draw, channels: usize) -> (usize, usize) {
    let divisors =
        (1..=channels.clamp(1, g.limit(9, 64))).filter(|groups| channels.is_multiple_of(*groups));
    let divisor = g.pick(&divisors.collect::<Vec<_>>());
    if !g.style.is_large() {
        return if g.flag() || divisor == 1 { (1, g.extent()) } else { (divisor, g.size(1..=2)) };
    }
    let (usual, any, multiplier) = (scale::channels(g), g.extent(), g.pick(&[1, 1, 1, 2]));
    g.weighted(&[
        (20, (1, usual)),
        (27, (1, any)),
        (13, (1, channels)),
        (22, (channels, multiplier)),
        (10, (divisor, channels / divisor)),
        (8, (divisor, any.div_ceil(divisor))),
    ])
}

/// One dimension's settings and kernel, as models have them: same padding, patches, wide dilations.
fn draw_usual_axis(g: &mut Draw, dims: usize) -> (Axis, usize) {
    // Libraries have kernels of their own for these sizes, strides and paddings.
    if g.percent(50) {
        let (kernel, stride, padding) = g.weighted(&[
            (4, (1, 1, 0)),
            (1, (1, 2, 0)),
            (4, (3, 1, 1)),
            (4, (3, 2, 1)),
            (1, (3, 1, 0)),
            (1, (3, 2, 0)),
            (1, (5, 1, 2)),
            (1, (5, 2, 2)),
            (1, (7, 2, 3)),
        ]);
        return (Axis { stride, padding, dilation: 1, output_padding: 0 }, kernel);
    }
    let kernel = g.pick(match dims {
        1 => &[1, 2, 3, 3, 4, 5, 7, 9, 10, 15, 31][..],
        2 => &[1, 1, 1, 2, 3, 3, 3, 3, 3, 3, 4, 5, 5, 7, 7, 11, 16],
        _ => &[1, 2, 3, 3],
    });
    let is_patch = usize::is_multiple_of(kernel, 2) && g.percent(60);
    let stride = if is_patch { kernel } else { g.weighted(&[(12, 1), (6, 2), (1, 3), (1, 4)]) };
    let dilation = g.weighted(&[(24, 1), (3, 2), (1, 3), (1, 4), (1, 6), (1, 12)]);
    let (same, any) = (dilation * (kernel - 1) / 2, g.size(0..=kernel));
    let padding = g.weighted(&[(if is_patch { 1 } else { 12 }, same), (5, 0), (3, any)]);
    (Axis { stride, padding, dilation, output_padding: 0 }, kernel)
}

/// The operands and the six arguments that follow them, and the shape of the result.
fn draw_geometry(g: &mut Draw) -> (Operand, Operand, Vec<Arg>, Shape) {
    g.leave_room();
    let x = g.subject(3..=5);
    let (channels, transposed) = (x.size(1), g.chance(30, 15));
    let (mut kernels, mut places, mut axes) = (Shape::new(), Shape::new(), Vec::<Axis>::new());
    let is_usual = g.chance(40, 100);
    let is_uniform = g.percent(if is_usual { 75 } else { 35 });
    for &size in &x.shape[2..] {
        let (mut axis, mut kernel) = if is_usual {
            draw_usual_axis(g, x.rank() - 2)
        } else {
            let (stride, dilation) = (g.pick(&[1, 1, 1, 2, 2, 3]), g.pick(&[1, 1, 1, 2, 3]));
            (Axis { stride, dilation, output_padding: 0, padding: g.pick(&[0, 0, 1, 1, 2]) }, 0)
        };
        axis.output_padding = if transposed { g.below(axis.stride.max(axis.dilation)) } else { 0 };
        if is_uniform && !axes.is_empty() {
            (axis, kernel) = (axes[0], kernels[0]);
        }
        if !is_usual {
            let room =
                if transposed { 3 } else { (size + 2 * axis.padding).div_ceil(axis.dilation) };
            kernel = g.size(1..=room.min(if x.rank() == 5 { 2 } else { 4 }));
        }
        kernels.push(kernel);
        places.push(axis.output_size(size, kernel, transposed).max(0) as usize);
        axes.push(axis);
    }
    let (groups, filters) = draw_groups(g, channels);
    let (terms, positions) =
        (channels * element_count(&kernels), x.size(0) * element_count(&places));
    let filters = g.fitting(filters, terms.max(positions * groups), terms * positions);
    let sides =
        if transposed { [channels, filters] } else { [filters * groups, channels / groups] };
    let weight: Shape = sides.into_iter().chain(kernels).collect();
    let output: Shape = [x.size(0), filters * groups].into_iter().chain(places).collect();
    // One number may stand for every dimension.
    axes.truncate(if is_uniform && g.style.odd { 1 } else { 3 });
    let list = |setting: fn(&Axis) -> usize| axes.iter().map(setting).collect::<Shape>();
    let settings = args![
        list(|a| a.stride),
        list(|a| a.padding),
        list(|a| a.dilation),
        transposed,
        list(|a| a.output_padding),
        groups
    ];
    let weight = g.tensor(x.dtype, &weight);
    (x, weight, settings, output)
}

pub fn draw_forward(g: &mut Draw) -> Vec<Arg> {
    let (x, weight, settings, output) = draw_geometry(g);
    [args![&x, weight, g.maybe(60, |g| g.tensor(x.dtype, &output[1..2]))], settings].concat()
}

pub fn draw_backward(g: &mut Draw) -> Vec<Arg> {
    let (x, weight, settings, output) = draw_geometry(g);
    let mask = Arg::Bools((0..3).map(|_| g.percent(94)).collect());
    [args![g.tensor(x.dtype, &output), x, weight, Shape::from(&output[1..2])], settings, vec![mask]]
        .concat()
}
