//! Matrix products.

use std::ops::Range;

use super::keys::BROADCAST;
use super::keys::Slot::{self, Rank, Returned};
use super::machine::{Machine, prefetch};
use super::product::{Factors, Product};
use super::strided::Strided;
use super::tile::{Line, WIDTH};
use super::{Call, Family};
use crate::backends::common::{Arithmetic, Selection, load, product_sizes};
use crate::{KernelContext, Result};

/// How many rows early the right factor is asked for. The processor does not foresee such strides.
const AHEAD: usize = 12;

const MATRIX: Slot = Rank(2);

pub const KERNELS: Family = &[
    ("aten::mm.out", &[MATRIX, MATRIX, MATRIX, Returned], |m, cx| multiply(m, cx, 2)),
    ("aten::bmm.out", &[Rank(3), Rank(3), Rank(3), Returned], |m, cx| multiply(m, cx, 3)),
    ("aten::addmm.out", &[BROADCAST, MATRIX, MATRIX, MATRIX, Returned], add_multiply),
];

/// Row-major factors, and an addend with its coefficient.
struct Matrices<'a> {
    machine: &'a Machine,
    product: &'a Product,
    left: &'a [f32],
    right: &'a [f32],
    addend: Option<(Strided<'a, f32>, f32)>,
}

impl Factors for Matrices<'_> {
    fn left(&self, item: usize) -> &[f32] {
        &self.left[item * self.product.rows * self.product.depth..]
    }

    fn pack(&self, item: usize, rows: Range<usize>, columns: Range<usize>, panels: &mut [Line]) {
        let (first, stride) = (item * self.product.depth + rows.start, self.product.columns);
        self.machine.vectorised(
            #[inline(always)]
            || {
                for step in 0..rows.len() {
                    let row = &self.right[(first + step) * stride..][columns.clone()];
                    let (whole, rest) = row.as_chunks::<WIDTH>();
                    for (panel, &line) in whole.iter().enumerate() {
                        prefetch(row, AHEAD * stride + panel * WIDTH);
                        panels[panel * rows.len() + step] = Line(line);
                    }
                    if !rest.is_empty() {
                        panels[whole.len() * rows.len() + step].0[..rest.len()]
                            .copy_from_slice(rest);
                    }
                }
            },
        );
    }

    fn start(&self, _: usize, row: usize, column: usize, results: &mut [f32]) {
        let Some((addend, beta)) = &self.addend else { return results.fill(0.0) };
        addend.read(row * self.product.columns + column, results);
        if *beta != 1.0 {
            results.iter_mut().for_each(|result| *result *= beta);
        }
    }
}

fn multiply(machine: &Machine, cx: &KernelContext, rank: usize) -> Result<Call> {
    let (a, b) = (cx.tensor(0)?, cx.tensor(1)?);
    let sizes = product_sizes(a, b, rank)?;
    if a.is_empty() || b.is_empty() {
        return Ok(Call::Declined);
    }
    let mut out = cx.output(2)?;
    out.resize(&sizes)?;
    let (rows, depth, columns) = (sizes[rank - 2], a.sizes()[rank - 1], sizes[rank - 1]);
    let product = &Product { batch: a.len() / (rows * depth), rows, depth, columns, scale: 1.0 };
    let factors =
        Matrices { machine, product, left: load(cx, a)?, right: load(cx, b)?, addend: None };
    product.write(machine, cx, &factors, out.data_mut()?)?;
    Ok(Call::Done)
}

/// A term whose coefficient is zero is left out, along with any NaN in it.
fn add_multiply(machine: &Machine, cx: &KernelContext) -> Result<Call> {
    let (addend, a, b) = (cx.tensor(0)?, cx.tensor(1)?, cx.tensor(2)?);
    let (beta, alpha) = (f32::from_scalar(cx.scalar(3)?), f32::from_scalar(cx.scalar(4)?));
    let sizes = product_sizes(a, b, 2)?;
    if a.is_empty() || b.is_empty() || alpha == 0.0 {
        return Ok(Call::Declined);
    }
    let mut out = cx.output(5)?;
    out.resize(&sizes)?;
    let addend = (Strided::new(addend, Selection::of(&addend), &out)?, beta);
    let (rows, depth, columns) = (sizes[0], a.sizes()[1], sizes[1]);
    let product = &Product { batch: 1, rows, depth, columns, scale: alpha };
    let (left, right, addend) = (load(cx, a)?, load(cx, b)?, (beta != 0.0).then_some(addend));
    product.write(
        machine,
        cx,
        &Matrices { machine, product, left, right, addend },
        out.data_mut()?,
    )?;
    Ok(Call::Done)
}
