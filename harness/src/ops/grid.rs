//! Sampling an image at coordinates that a tensor gives.

use super::call::{Answer, Call, defined, same_dtype, valid};
use super::draw::Draw;
use super::fill::Fill;
use super::resample::{Taps, blend, cubic};
use super::{Entry, args, op};
use crate::bound::{Arith, Bound, Cell};
use crate::case::Arg;
use crate::tensor::dtype::FLOATS;
use crate::tensor::{Class, Few, element_count, flatten};

pub const OPERATORS: &[Entry] = &[op("grid_sampler_2d.out", FLOATS, draw, sample)];

const BILINEAR: i64 = 0;
const NEAREST: i64 = 1;
const BORDER: i64 = 1;
const REFLECTION: i64 = 2;

fn draw(g: &mut Draw) -> Vec<Arg> {
    let x = g.subject(4..=4);
    let fill = g.pick(&[
        Fill::Reals(-1.0, 1.0),
        Fill::Reals(-1.5, 1.5),
        Fill::Reals(-4.0, 4.0),
        Fill::Class(Class::Ties),
    ]);
    let shape = [x.size(0), g.extent_within(5), g.extent_within(5), 2];
    args![&x, g.filled(x.dtype, &shape, fill), g.int(0..=2), g.int(0..=2), g.flag()]
}

#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    padding: i64,
    align_corners: bool,
}

impl Axis {
    /// From the grid's -1 to 1, to pixels.
    ///
    /// It also gives the error. PyTorch takes these steps, and those of a reflection, in the tensor's own format.
    fn pixel(self, m: Arith, coordinate: f64) -> (f64, f64) {
        let size = self.size as f64;
        let (scale, shift) =
            if self.align_corners { ((size - 1.0) / 2.0, 0.0) } else { (size / 2.0, 0.5) };
        let pixel =
            m.sub(m.mul(m.add(coordinate.into(), Bound::ONE), m.constant(scale)), shift.into());
        let reflection = if self.padding == REFLECTION {
            3.0 * m.storage.roundoff() * (pixel.magnitude() + 0.5)
        } else {
            0.0
        };
        let regrouping = 4.0 * m.working.roundoff() * (coordinate.abs() + 2.0) * size;
        let edge = (m.storage.round(size) - size).abs()
            + (m.storage.round(size - 1.0) - (size - 1.0)).abs();
        ((pixel.lo + pixel.hi) / 2.0, (pixel.hi - pixel.lo) / 2.0 + reflection + regrouping + edge)
    }

    /// Brings a pixel coordinate inside the image, unless the padding is zeros.
    fn padded(self, pixel: f64) -> f64 {
        let last = (self.size - 1) as f64;
        let (start, span) = if self.align_corners { (0.0, last) } else { (-0.5, last + 1.0) };
        match self.padding {
            REFLECTION if span > 0.0 => (start + span
                - ((pixel - start).rem_euclid(2.0 * span) - span).abs())
            .clamp(0.0, last),
            BORDER | REFLECTION => pixel.clamp(0.0, last),
            _ => pixel,
        }
    }

    fn inside(self, pixel: f64) -> Option<usize> {
        (0.0..self.size as f64).contains(&pixel).then_some(pixel as usize)
    }

    /// The pixels within `radius` of a coordinate that is known to within `error`.
    fn taps(self, pixel: f64, error: f64, radius: i64, weight: impl Fn(f64) -> Bound) -> Taps {
        let reach =
            (pixel - error).floor() as i64 - radius + 1..=(pixel + error).floor() as i64 + radius;
        let place = |near: i64| {
            self.inside(if radius > 1 { self.padded(near as f64) } else { near as f64 })
        };
        reach.filter_map(|near| Some((place(near)?, weight(near as f64 - pixel)))).collect()
    }
}

fn sample(c: &Call) -> Answer {
    let (x, grid, mode, padding) = (c.tensor(0), c.tensor(1), c.int(2), c.int(3));
    same_dtype(x.dtype, [grid])?;
    valid(
        x.rank() == 4 && grid.rank() == 4 && grid.shape[0] == x.shape[0] && grid.shape[3] == 2,
        "the grid does not fit the input",
    )?;
    defined(
        !x.shape[2..].contains(&0) && (0..=2).contains(&mode) && (0..=2).contains(&padding),
        "the image is empty, or a mode is unknown",
    )?;
    let axes = [2, 3].map(|dim| Axis { size: x.shape[dim], padding, align_corners: c.flag(4) });
    let (shape, m) = ([x.shape[0], x.shape[1], grid.shape[1], grid.shape[2]], c.arith(x.dtype));
    c.spend(element_count(&shape), 512)?;
    // The images of a batch may lie among one another, and a view's among other elements.
    let spread =
        element_count(&x.shape[usize::from(c.order(0)[0] == 0)..]) << usize::from(c.is_view(0));
    c.dispute(
        x.dtype.size() == 2 && spread > i16::MAX as usize,
        "in 16-bit floats, offsets into the image are 16-bit integers too, and overflow",
    );
    let result = c.tabulate(x.dtype, &shape, |index| {
        let coordinate = |part| {
            grid.at(&[index[0], index[2], index[3], part])
                .finite_point()
                .filter(|value| value.abs() < 1e3)
        };
        let Some((y, x_coordinate)) = coordinate(1).zip(coordinate(0)) else { return Cell::Any };
        let located = [(axes[0], y), (axes[1], x_coordinate)].map(|(axis, coordinate)| {
            let (pixel, error) = axis.pixel(m, coordinate);
            (axis, pixel, error)
        });
        if located.iter().any(|&(_, _, error)| error > 0.5) {
            return Cell::Any;
        }
        if mode == NEAREST {
            let [rows, columns] = located.map(|(axis, pixel, error)| {
                [0.0, -error, error]
                    .map(|shift| axis.inside((axis.padded(pixel) + shift).round_ties_even()))
            });
            let read = |row: Option<usize>, column| {
                row.zip(column).map_or(Bound::ZERO.into(), |(row, column)| {
                    x.at(&[index[0], index[1], row, column])
                })
            };
            let sources: Few<_> =
                rows.iter().flat_map(|&row| columns.map(|column| read(row, column))).collect();
            return c.one_of(0, flatten(index, &shape), &sources);
        }
        let [rows, columns] = located.map(|(axis, pixel, error)| match mode {
            BILINEAR => axis.taps(axis.padded(pixel), error, 1, |distance| {
                Bound::from((1.0 - distance.abs()).max(0.0)).widen(error)
            }),
            // The cubic is no steeper than 1.5, and its terms reach 8 before they cancel.
            _ => axis.taps(pixel, error, 2, |distance| {
                Bound::from(cubic(distance, -0.75)).widen(1.5 * error + 24.0 * m.storage.roundoff())
            }),
        });
        blend(c, x, index, &rows, &columns).into()
    });
    Ok(vec![result?])
}
