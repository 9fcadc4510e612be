//! Distances between the rows of matrices.

use crate::backends::common::*;

pub const KERNELS: Family =
    &[("aten::_cdist_forward.out", between_matrices), ("aten::_pdist_forward.out", within_matrix)];

fn norm_order(cx: &KernelContext, arg: usize, input: TensorView) -> Result<f64> {
    let p = cx.double(arg)?;
    require!(input.dtype().is_float(), "expected floats, got {}", *input);
    require!(p >= 0.0, "the order of a norm cannot be {p}");
    Ok(p)
}

/// `larger` settles whether the norm of infinite order heeds NaN: PyTorch's two operators differ.
fn distance(a: &[f64], b: &[f64], p: f64, larger: fn(f64, f64) -> f64) -> f64 {
    let gaps = a.iter().zip(b).map(|(a, b)| (a - b).abs());
    let sum = |term: &dyn Fn(f64) -> f64| gaps.clone().fold(0.0, |sum, gap| sum + term(gap));
    match p {
        0.0 => sum(&|gap| minimum(gap.ceil(), 1.0)),
        1.0 => sum(&|gap| gap),
        2.0 => sum(&|gap| gap * gap).sqrt(),
        f64::INFINITY => gaps.fold(0.0, larger),
        _ => libm::pow(sum(&|gap| libm::pow(gap, p)), p.recip()),
    }
}

fn between_matrices(cx: &KernelContext) -> Result<()> {
    let (a, b) = (cx.tensor(0)?, cx.tensor(1)?);
    let (dtype, p) = (same_dtype(a, b)?, norm_order(cx, 2, a)?);
    let mode = cx.optional(3, KernelContext::int)?.unwrap_or(0);
    require!((0..=2).contains(&mode), "the compute mode {mode} is not 0, 1 or 2");
    let (batch, a_rows, b_rows, len) = match (a.sizes(), b.sizes()) {
        ([a_batch @ .., a_rows, len], [b_batch @ .., b_rows, same]) if len == same => {
            (broadcast(a_batch, b_batch)?, *a_rows, *b_rows, *len)
        }
        _ => {
            return Err(error!(
                InvalidArgument,
                "{} and {} do not have rows of one length", *a, *b
            ));
        }
    };
    let batched = |matrix: [usize; 2]| batch.iter().copied().chain(matrix).collect::<Dims>();
    let out = Output::new(cx, 4, dtype, &batched([a_rows, b_rows]))?;
    if out.is_empty() {
        return Ok(());
    }
    let a = Operand::Tensor(a).load::<f64>(cx, DType::F64, &batched([a_rows, len]))?;
    let b = Operand::Tensor(b).load::<f64>(cx, DType::F64, &batched([b_rows, len]))?;
    out.generate(cx, |index| {
        let a_row = index / b_rows;
        let b_row = a_row / a_rows * b_rows + index % b_rows;
        distance(&a[a_row * len..][..len], &b[b_row * len..][..len], p, f64::max)
    })
}

fn within_matrix(cx: &KernelContext) -> Result<()> {
    let input = cx.tensor(0)?;
    let p = norm_order(cx, 1, input)?;
    let &[rows, len] = input.sizes() else {
        return Err(error!(InvalidArgument, "{} is not a matrix", *input));
    };
    let count = to_size(rows as i128 * (rows as i128 - 1) / 2)?;
    let (out, elements) = (Output::new(cx, 2, input.dtype(), &[count])?, load::<f64>(cx, input)?);
    let row = |index: usize| &elements[index * len..][..len];
    let pairs = (0..rows).flat_map(|first| (first + 1..rows).map(move |second| (first, second)));
    out.write(cx, pairs.map(|(first, second)| distance(row(first), row(second), p, maximum)))
}
