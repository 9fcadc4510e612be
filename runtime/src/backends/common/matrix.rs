//! The sizes of matrix products.

use super::*;

/// The sizes of the product of two matrices (`rank` 2) or two batches of them (`rank` 3).
pub fn product_sizes(a: TensorView, b: TensorView, rank: usize) -> Result<Dims> {
    same_dtype(a, b)?;
    require!(a.rank() == rank && b.rank() == rank, "{} and {} must have rank {rank}", *a, *b);
    let ((a_batch, a_matrix), (b_batch, b_matrix)) =
        (a.sizes().split_at(rank - 2), b.sizes().split_at(rank - 2));
    require!(a_batch == b_batch && a_matrix[1] == b_matrix[0], "cannot multiply {} by {}", *a, *b);
    Ok(a_batch.iter().copied().chain([a_matrix[0], b_matrix[1]]).collect())
}

/// The sizes of the result, and the rows, depth and columns of the product.
pub fn linear_sizes(input: TensorView, weight: TensorView) -> Result<(Dims, [usize; 3])> {
    match (input.sizes(), weight.sizes()) {
        ([batch @ .., depth], [features @ .., same]) if depth == same && features.len() <= 1 => {
            let sizes = batch.iter().chain(features).copied().collect();
            Ok((sizes, [batch.iter().product(), *depth, features.iter().product()]))
        }
        _ => Err(error!(InvalidArgument, "the weight {} does not fit {}", *weight, *input)),
    }
}
