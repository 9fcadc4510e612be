//! Type promotion and broadcasting, for the families that work element by element.

use std::borrow::Cow;

use super::call::{Answer, Call, Checked, broadcast_shape};
use crate::bound::{Accepted, Bound, Cell, Cells};
use crate::case::{Arg, TensorId};
use crate::tensor::dtype::{DType, is_integral};
use crate::tensor::{Array, Elements, Number, Packed, Shape, element_count, for_each_offset};

/// The smallest dtype that PyTorch makes two dtypes meet in.
pub fn promote(a: DType, b: DType) -> DType {
    use DType::{BF16, Bool, F16, F32, I8, I16, U8};
    match (a, b) {
        (U8, I8) | (I8, U8) => I16,
        (F16, BF16) | (BF16, F16) => F32,
        _ => std::cmp::max_by_key(a, b, |&dtype| (dtype.is_float(), dtype != Bool, dtype.size())),
    }
}

/// The dtype of a function that gives floats whatever it is given.
pub fn to_float(dtype: DType) -> DType {
    if dtype.is_float() { dtype } else { DType::F32 }
}

/// PyTorch's result type. Tensors with dimensions outrank those without, which outrank scalars;
/// a lower rank counts only if it brings a higher kind (bool, integer, float).
pub fn common_dtype<'a>(
    args: impl IntoIterator<Item = &'a Arg>,
    dtype_and_rank: impl Fn(TensorId) -> (DType, usize),
) -> DType {
    let mut by_standing = [None; 3];
    for arg in args {
        let (standing, dtype) = match *arg {
            Arg::Tensor(id) => {
                let (dtype, rank) = dtype_and_rank(id);
                (usize::from(rank == 0), dtype)
            }
            Arg::Number(Number::Real(_)) => (2, DType::F32),
            Arg::Number(Number::Int(_)) => (2, DType::I64),
            Arg::Bool(_) => (2, DType::Bool),
            _ => continue,
        };
        by_standing[standing] =
            Some(by_standing[standing].map_or(dtype, |other| promote(other, dtype)));
    }
    let kind = |dtype: DType| (dtype.is_float(), dtype != DType::Bool);
    let ranked = by_standing.into_iter().flatten().rev();
    let common =
        ranked.reduce(|lower, higher| if kind(lower) > kind(higher) { lower } else { higher });
    common.expect("an elementwise call has an operand")
}

impl<'a> Call<'a> {
    /// A tensor argument, or a scalar as a tensor of rank 0.
    pub fn operand(&self, arg: usize) -> Cow<'a, Accepted> {
        let dtype = match self.args[arg] {
            Arg::Bool(_) => DType::Bool,
            Arg::Number(Number::Int(_)) => DType::I64,
            Arg::Number(Number::Real(_)) => DType::F64,
            _ => return Cow::Borrowed(self.tensor(arg)),
        };
        Cow::Owned(Array {
            dtype,
            shape: Shape::new(),
            data: Cells::Exact(Packed::new(dtype, [self.number(arg)])),
        })
    }

    pub fn common_dtype(&self, args: &[usize]) -> DType {
        let describe = |id| (self.value(id).dtype, self.value(id).rank());
        common_dtype(args.iter().map(|&arg| &self.args[arg]), describe)
    }

    /// An operand converted to `dtype`.
    pub fn cast(&self, arg: usize, dtype: DType) -> Cow<'a, Accepted> {
        let operand = self.operand(arg);
        if operand.dtype == dtype {
            operand
        } else {
            Cow::Owned(operand.map(dtype, |cell| cell.cast(dtype)))
        }
    }

    /// An operand of arithmetic in `dtype`. A kernel may round it to that dtype or keep its precision.
    pub fn promoted(&self, arg: usize, dtype: DType) -> Cow<'a, Accepted> {
        let operand = self.operand(arg);
        if operand.dtype == dtype || is_integral(dtype) {
            return self.cast(arg, dtype);
        }
        // A number that is ordinary in its own dtype may be subnormal in this one.

        Cow::Owned(operand.map(dtype, |cell| {
            let either = cell.real().hull(cell.cast(dtype).real()).into();
            self.context.numerics.loosen_cell(either, dtype)
        }))
    }

    /// Broadcasts the operands and applies `element` to each set of their elements.
    #[inline]
    pub fn zip<const N: usize>(
        &self,
        operands: [&Accepted; N],
        dtype: DType,
        element: impl Fn([Cell; N]) -> Cell,
    ) -> Answer {
        let shape: Checked<Shape> = operands
            .iter()
            .try_fold(Shape::new(), |shape, operand| broadcast_shape(&shape, &operand.shape));
        let shape = shape?;
        self.affordable(&shape)?;
        let strides = operands.map(|operand| operand.broadcast_strides(shape.len()));
        let mut data = Vec::with_capacity(element_count(&shape));
        let strides = strides.each_ref().map(|it| &it[..]);
        // Given floats get a loop of their own, in which the compiler sees that both ends of a range are one.
        let singles = operands.map(|operand| operand.data.singles().unwrap_or_default());
        let is_nan = |any, &bytes| any | f32::from_le_bytes(bytes).is_nan();
        if singles.iter().all(|values| !values.is_empty() && !values.iter().fold(false, is_nan)) {
            for_each_offset(
                &shape,
                strides,
                #[inline(always)]
                |offsets| {
                    let mut cells = [Cell::Any; N];
                    for at in 0..N {
                        let value = f64::from(f32::from_le_bytes(singles[at][offsets[at]]));
                        cells[at] = Cell::Real(Bound::range(value, value));
                    }
                    data.push(element(cells));
                },
            );
        } else {
            for_each_offset(
                &shape,
                strides,
                #[inline(always)]
                |offsets| {
                    let mut cells = [Cell::Any; N];
                    for at in 0..N {
                        cells[at] = operands[at].data.get(offsets[at]);
                    }
                    data.push(element(cells));
                },
            );
        }
        Ok(vec![Array { dtype, shape, data: data.into() }])
    }
}
