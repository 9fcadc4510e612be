//! One call as an oracle sees it, and the helpers that every family uses.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;

use opgauge_runtime::MAX_RANK;

use crate::bound::{Accepted, Arith, Cell, Numerics};
use crate::case::{Arg, Declared, MAX_ELEMENTS, Source, TensorId};
use crate::tensor::dtype::{DType, REAL, int_range, is_integral};
use crate::tensor::float::Format;
use crate::tensor::{Array, Elements, Number, Order, Packed, Shape, element_count, for_each_index};

/// Why a call has no right answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejection {
    /// PyTorch refuses it for its shapes, dimensions or indices, and so must any backend.
    Invalid(&'static str),
    /// Nothing can be demanded of it: PyTorch lacks it or leaves it undefined.
    Undefined(&'static str),
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Invalid(reason) | Self::Undefined(reason)) = self;
        f.write_str(reason)
    }
}

pub type Checked<T> = Result<T, Rejection>;
pub type Answer = Checked<Vec<Accepted>>;

pub fn valid(holds: bool, otherwise: &'static str) -> Checked<()> {
    if holds { Ok(()) } else { Err(Rejection::Invalid(otherwise)) }
}

pub fn defined(holds: bool, otherwise: &'static str) -> Checked<()> {
    if holds { Ok(()) } else { Err(Rejection::Undefined(otherwise)) }
}

/// What an oracle says besides its values.
#[derive(Clone, Debug, Default)]
pub struct Notes {
    /// More than one answer is right, so the oracle must run again once the backend's is known.
    pub wants_witness: bool,
    /// What is wrong with the backend's answer as a whole.
    pub complaint: Option<String>,
    /// The largest shape of a result whose shape depends on the data.
    pub largest_shape: Option<Shape>,
    /// The dimension order that the arguments ask of the result.
    pub order: Option<Order>,
    /// How PyTorch itself is known to get calls like this one wrong.
    pub dispute: Option<&'static str>,
    /// Only the result's dtype and shape are specified.
    pub unspecified: bool,
    /// Its ranges are too wide for a pass to mean much.
    pub is_vague: bool,
    /// What it costs beyond a pass over its tensors, in multiplications of a matrix product.
    pub work: usize,
}

/// What an oracle's answers depend on besides the call.
#[derive(Clone, Copy, Debug)]
pub struct Context {
    pub numerics: Numerics,
    /// A larger result is refused before it is made.
    pub element_limit: usize,
    /// So is a call of more [work](Notes::work).
    pub work_limit: usize,
    /// The call is one step of a fused kernel, which may move factors into its sums.
    pub is_fused: bool,
}

impl Context {
    pub const STRICT: Self = Self {
        numerics: Numerics::STRICT,
        element_limit: MAX_ELEMENTS,
        work_limit: usize::MAX,
        is_fused: false,
    };
}

/// The arguments have the kinds that the signature names, so reading one as another kind is a bug.
pub struct Call<'a> {
    pub context: Context,
    pub args: &'a [Arg],
    pub declared: &'a [Declared],
    /// The inputs are views of larger tensors.
    pub has_views: bool,
    pub values: &'a [Option<Accepted>],
    /// Operands as a profile lets the backend take them. They stand in for those in `values`.
    pub loosened: &'a BTreeMap<TensorId, Accepted>,
    /// What the program declares, for operators whose result decides the dtype.
    pub result_dtype: DType,
    /// What the backend gave for each written tensor, where that is known.
    pub witnesses: &'a [Option<&'a Array>],
    pub notes: RefCell<Notes>,
}

impl<'a> Call<'a> {
    pub(super) fn value(&self, id: TensorId) -> &'a Accepted {
        let value = self.loosened.get(&id).or(self.values[id].as_ref());
        value.expect("operands are defined before they are used")
    }

    fn wrong_kind(&self, arg: usize) -> ! {
        unreachable!("argument {arg} is {:?}", self.args[arg])
    }

    pub fn optional<T>(&self, arg: usize, read: impl FnOnce(&Self, usize) -> T) -> Option<T> {
        (self.args[arg] != Arg::None).then(|| read(self, arg))
    }

    pub fn tensor(&self, arg: usize) -> &'a Accepted {
        if let Arg::Tensor(id) = self.args[arg] { self.value(id) } else { self.wrong_kind(arg) }
    }

    /// The dimension order of a tensor argument.
    pub fn order(&self, arg: usize) -> Order {
        if let Arg::Tensor(id) = self.args[arg] {
            self.declared[id].order.clone()
        } else {
            self.wrong_kind(arg)
        }
    }

    /// Whether a tensor argument may be a view of a larger tensor.
    pub fn is_view(&self, arg: usize) -> bool {
        self.has_views
            && self.args[arg].tensors().any(|id| self.declared[id].source == Source::Input)
    }

    /// In PyTorch's sense.
    pub fn is_contiguous(&self, arg: usize) -> bool {
        self.order(arg).is_sorted() && !self.is_view(arg)
    }

    /// Whether an operand's sizes may change between executions.
    pub fn is_dynamic(&self) -> bool {
        self.args.iter().flat_map(Arg::tensors).any(|id| self.declared[id].dynamic)
    }

    pub fn indices(&self, arg: usize) -> Vec<Option<&'a Accepted>> {
        let Arg::Tensors(ids) = &self.args[arg] else { self.wrong_kind(arg) };
        ids.iter().map(|id| id.map(|id| self.value(id))).collect()
    }

    pub fn tensors(&self, arg: usize) -> Vec<&'a Accepted> {
        self.args[arg].tensors().map(|id| self.value(id)).collect()
    }

    /// A scalar; a bool reads as 0 or 1.
    pub fn number(&self, arg: usize) -> Number {
        match self.args[arg] {
            Arg::Number(number) => number,
            Arg::Bool(flag) => Number::Int(flag.into()),
            _ => self.wrong_kind(arg),
        }
    }

    pub fn float(&self, arg: usize) -> f64 {
        self.number(arg).to_f64()
    }

    pub fn int(&self, arg: usize) -> i64 {
        if let Number::Int(value) = self.number(arg) { value } else { self.wrong_kind(arg) }
    }

    pub fn flag(&self, arg: usize) -> bool {
        self.int(arg) != 0
    }

    pub fn ints(&self, arg: usize) -> &'a [i64] {
        if let Arg::Ints(items) = &self.args[arg] { items } else { self.wrong_kind(arg) }
    }

    pub fn floats(&self, arg: usize) -> &'a [f64] {
        if let Arg::Floats(items) = &self.args[arg] { items } else { self.wrong_kind(arg) }
    }

    pub fn flags(&self, arg: usize) -> &'a [bool] {
        if let Arg::Bools(items) = &self.args[arg] { items } else { self.wrong_kind(arg) }
    }

    pub fn text(&self, arg: usize) -> &'a str {
        if let Arg::Text(text) = &self.args[arg] { text } else { self.wrong_kind(arg) }
    }

    /// An optional dtype argument.
    pub fn dtype(&self, arg: usize) -> Checked<Option<DType>> {
        let dtype = self
            .optional(arg, Self::int)
            .map(|code| DType::from_code(code).filter(|&dtype| REAL.contains(dtype)));
        dtype
            .map(|dtype| {
                dtype.ok_or(Rejection::Undefined("the dtype argument is not a real dtype"))
            })
            .transpose()
    }

    /// A list of sizes, or of other numbers that cannot be negative.
    pub fn sizes(&self, arg: usize) -> Checked<Shape> {
        self.ints(arg).iter().map(|&number| size(number)).collect()
    }

    /// A scalar that PyTorch converts to `dtype` with a check for overflow.
    pub fn scalar_as(&self, arg: usize, dtype: DType) -> Checked<Cell> {
        let number = self.number(arg);
        defined(fits(number, dtype), "a scalar does not fit the dtype")?;
        Ok(Cell::from(number).cast(dtype))
    }

    /// The same for a value that `count` elements get. PyTorch skips its check for some single elements.
    pub fn fill_value(&self, arg: usize, dtype: DType, count: usize) -> Checked<Cell> {
        valid(count < 2 || fits(self.number(arg), dtype), "the value does not fit the dtype")?;
        self.scalar_as(arg, dtype)
    }

    /// Marks a call on which PyTorch has a bug of its own. The right answer is still the one demanded.
    pub fn dispute(&self, applies: bool, how: &'static str) {
        if applies {
            self.notes.borrow_mut().dispute = Some(how);
        }
    }

    /// What the backend gave for a written tensor, if that is known and has the right length.
    pub fn witness(&self, written: usize, len: usize) -> Option<&'a Packed> {
        self.notes.borrow_mut().wants_witness = true;
        self.witnesses
            .get(written)
            .copied()
            .flatten()
            .map(|array| &array.data)
            .filter(|data| data.len() == len)
    }

    /// For an element with several right answers: the one that the backend chose, else the first.
    pub fn one_of(&self, written: usize, position: usize, answers: &[Cell]) -> Cell {
        if answers.iter().all(|answer| *answer == answers[0]) {
            return answers[0];
        }
        self.notes.borrow_mut().wants_witness = true;
        match self
            .witnesses
            .get(written)
            .copied()
            .flatten()
            .filter(|array| position < array.data.len())
        {
            Some(array) => {
                let chosen = array.data.get(position);
                answers.iter().copied().find(|answer| answer.contains(chosen)).unwrap_or(answers[0])
            }
            None => Cell::Any,
        }
    }
}

/// Whether PyTorch converts a scalar to a dtype without complaint. It lets `u8` wrap small negative integers.
pub fn fits(number: Number, dtype: DType) -> bool {
    let (min, max) = int_range(dtype);
    match number {
        _ if dtype == DType::Bool => true,
        Number::Int(value) if dtype == DType::U8 => (-max..=max).contains(&value),
        Number::Int(value) if is_integral(dtype) => (min..=max).contains(&value),
        Number::Real(value) if is_integral(dtype) => {
            value >= min as f64 && value < max as f64 + 1.0
        }
        _ => !number.to_f64().is_finite() || number.to_f64().abs() <= Format::of(dtype).max(),
    }
}

/// A size, stride or count, small enough that arithmetic on a few of them cannot overflow.
pub fn size(number: i64) -> Checked<usize> {
    defined((0..=MAX_ELEMENTS as i64).contains(&number), "a size is negative or too large")?;
    Ok(number as usize)
}

/// A dimension, counted from either end. Rank 0 takes 0 and -1, as in PyTorch.
pub fn dim(dim: i64, rank: usize) -> Checked<usize> {
    let rank = rank.max(1) as i64;
    valid((-rank..rank).contains(&dim), "a dimension is out of range")?;
    Ok(dim.rem_euclid(rank) as usize)
}

/// For each dimension, whether the list names it.
pub fn dim_mask(dims: &[i64], rank: usize) -> Checked<Vec<bool>> {
    let mut mask = vec![false; rank.max(1)];
    for &named in dims {
        defined(
            !std::mem::replace(&mut mask[dim(named, rank)?], true),
            "a dimension is named twice",
        )?;
    }
    mask.truncate(rank);
    Ok(mask)
}

impl Call<'_> {
    pub fn arith(&self, dtype: DType) -> Arith {
        let Context { numerics, is_fused, .. } = self.context;
        Arith::new(dtype, Numerics { inexact_sums: numerics.inexact_sums || is_fused, ..numerics })
    }

    pub fn affordable(&self, shape: &[usize]) -> Checked<()> {
        let nonzero: Shape = shape.iter().map(|&size| size.max(1)).collect();
        defined(
            shape.len() <= MAX_RANK && element_count(&nonzero) <= self.context.element_limit,
            "the result is too large",
        )
    }

    /// Counts `steps` of this much work each, before they are taken.
    pub fn spend(&self, steps: usize, each: usize) -> Checked<()> {
        let work = &mut self.notes.borrow_mut().work;
        *work = work.saturating_add(steps.saturating_mul(each));
        defined(*work <= self.context.work_limit, "the call is too much work")
    }

    /// A tensor made one element at a time.
    #[inline]
    pub fn tabulate(
        &self,
        dtype: DType,
        shape: &[usize],
        mut element: impl FnMut(&[usize]) -> Cell,
    ) -> Checked<Accepted> {
        self.affordable(shape)?;
        let mut data = Vec::with_capacity(element_count(shape));
        for_each_index(shape, |index| data.push(element(index)));
        Ok(Array { dtype, shape: shape.into(), data: data.into() })
    }

    /// The only result of a call that just moves elements: `source` maps an index to a position in `x`.
    pub fn moved(
        &self,
        x: &Accepted,
        shape: &[usize],
        source: impl FnMut(&[usize]) -> usize,
    ) -> Answer {
        self.affordable(shape)?;
        Ok(vec![x.rearranged(shape, source)])
    }
}

pub fn broadcast_shape(a: &[usize], b: &[usize]) -> Checked<Shape> {
    let (long, short) = if a.len() < b.len() { (b, a) } else { (a, b) };
    let mut shape = Shape::from(long);
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        valid(*size == other || *size == 1 || other == 1, "the shapes do not broadcast")?;
        *size = if *size == 1 { other } else { *size };
    }
    Ok(shape)
}

pub fn broadcasts_to(from: &[usize], to: &[usize]) -> Checked<()> {
    valid(broadcast_shape(from, to)?[..] == *to, "the shapes do not broadcast")
}

pub fn same_dtype<'a>(dtype: DType, others: impl IntoIterator<Item = &'a Accepted>) -> Checked<()> {
    defined(others.into_iter().all(|other| other.dtype == dtype), "the dtypes differ")
}

/// The elements of a tensor on which the result's shape or the call's validity depends.
pub fn known_ints(x: &Accepted) -> Checked<Vec<i64>> {
    x.data
        .iter()
        .map(|cell| cell.int().ok_or(Rejection::Undefined("an index is not known")))
        .collect()
}
