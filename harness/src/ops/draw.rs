//! What a generator draws its operands and arguments from.

use std::ops::{Deref, DerefMut, RangeInclusive};

use super::fill::Fill;
use super::scale::{self};
use super::style::{Layout, Sizes, Style};
use crate::case::{Arg, Case, Declared, Source, TensorId};
use crate::support::rng::Rng;
use crate::tensor::dtype::{DType, DTypes, REAL, int_range, is_integral};
use crate::tensor::float::Format;
use crate::tensor::{Class, Elements, Few, Number, Shape, element_count};

pub const ANY_RANK: RangeInclusive<usize> = 0..=6;
pub const SOME_RANK: RangeInclusive<usize> = 1..=6;

/// A tensor that a generator has drawn.
#[derive(Clone, Debug)]
pub struct Operand {
    pub id: TensorId,
    pub dtype: DType,
    pub shape: Shape,
}

impl Operand {
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The size of a dimension that [`Draw::dim`] gave.
    pub fn size(&self, dim: i64) -> usize {
        self.shape.get(self.axis(dim)).copied().unwrap_or(1)
    }

    pub fn axis(&self, dim: i64) -> usize {
        dim.rem_euclid(self.rank().max(1) as i64) as usize
    }

    /// Its shape with another size in one dimension.
    pub fn resized(&self, dim: i64, size: usize) -> Shape {
        let mut shape = self.shape.clone();
        shape.iter_mut().skip(self.axis(dim)).take(1).for_each(|old| *old = size);
        shape
    }
}

/// Adds the operands of one call to a case. It dereferences to its random number generator.
pub struct Draw<'a> {
    pub rng: &'a mut Rng,
    pub style: Style,
    pub case: &'a mut Case,
    /// How each input was filled.
    pub fills: &'a mut Vec<Fill>,
    /// Tensors of the graph so far, which may serve as operands.
    pub pool: &'a [TensorId],
    /// The dtypes that the operator takes.
    pub dtypes: DTypes,
    /// The dtype of the first operand, unless that comes from the pool.
    pub dtype: DType,
    /// For operators whose result decides the dtype.
    pub result_dtype: DType,
}

impl Deref for Draw<'_> {
    type Target = Rng;

    fn deref(&self) -> &Rng {
        self.rng
    }
}

impl DerefMut for Draw<'_> {
    fn deref_mut(&mut self) -> &mut Rng {
        self.rng
    }
}

impl Draw<'_> {
    /// The size of one more dimension, beside those of the first operand.
    pub fn extent(&mut self) -> usize {
        let sizes = self.style.sizes;
        match sizes {
            Sizes::Ones if self.flag() => 1,
            Sizes::Empty if self.percent(20) => 0,
            Sizes::Vector if self.percent(30) => self.pick(&[7, 8, 9, 15, 16, 17]),
            Sizes::Roomy => self.size(2..=9),
            Sizes::Large(_) => scale::extent(self.rng),
            _ => self.weighted(&[(1, 1), (6, 2), (6, 3), (3, 4), (1, 5)]),
        }
    }

    /// A limit that keeps a small case small, or the other one in a large case.
    pub fn limit(&self, small: usize, large: usize) -> usize {
        if self.style.is_large() { large } else { small }
    }

    /// True with the first chance in a hundred if the case is small, and the second if it is large.
    pub fn chance(&mut self, small: usize, large: usize) -> bool {
        let chance = self.limit(small, large);
        self.percent(chance)
    }

    /// An extent that multiplies the size of a result.
    pub fn extent_within(&mut self, most_if_small: usize) -> usize {
        self.extent().min(self.limit(most_if_small, usize::MAX))
    }

    /// For a call that may be far larger than its first operand: that is often drawn a scale smaller.
    pub fn leave_room(&mut self) {
        if let Sizes::Large(scale) = self.style.sizes
            && self.percent(45)
        {
            self.style.sizes = Sizes::Large(scale.smaller());
        }
    }

    /// Cuts down a count of parts that each have this many elements and multiplications, if a large case
    /// has no room for them. Were such cases only drawn again, long operands would seldom be seen.
    pub fn fitting(&mut self, count: usize, elements: usize, work: usize) -> usize {
        let context = self.style.scale.context();
        let room = (context.element_limit / elements.max(1)).min(context.work_limit / work.max(1));
        if self.style.is_large() && count > room { self.size(1..=room / 2) } else { count }
    }

    pub fn shape(&mut self, ranks: RangeInclusive<usize>) -> Shape {
        let weights = match self.style.layout {
            Layout::RowMajor if self.style.is_large() => [0, 12, 32, 22, 38, 3, 1],
            Layout::RowMajor => [8, 20, 28, 20, 18, 4, 2],
            Layout::ChannelsLast | Layout::Mixed => [1, 1, 1, 1, 300, 50, 1],
            _ => [1, 1, 40, 40, 30, 6, 2],
        };
        let ranks: Few<_> = ranks.map(|rank| (weights[rank], rank)).collect();
        let rank = self.weighted(&ranks);
        let (typical, most) = match self.style.sizes {
            Sizes::Large(scale) if rank > 0 => return scale.shape(self.rng, rank),
            Sizes::Roomy => (2..=12, 600),
            Sizes::Vector => (1..=3, 8),
            Sizes::Long => (1..=2, 3),
            _ => (2..=5, 100),
        };
        let ones = if self.style.sizes == Sizes::Ones { 55 } else { 4 };
        let mut shape: Shape = (0..rank)
            .map(|_| if self.percent(ones) { 1 } else { self.size(typical.clone()) })
            .collect();
        while element_count(&shape) > most {
            let (first, second) = (self.below(rank), self.below(rank));
            let larger = if shape[first] > shape[second] { first } else { second };
            shape[larger] = (shape[larger] - 1).max(1);
        }
        if rank > 0 {
            let special = if self.percent(35) { rank - 1 } else { self.below(rank) };
            shape[special] = match self.style.sizes {
                Sizes::Empty => 0,
                Sizes::Vector => self.pick(&[8, 16, 32, 64]) + self.size(0..=2) - 1,
                Sizes::Long => self.size(100..=900),
                _ => shape[special],
            };
        }
        shape
    }

    /// The operand that the others are drawn to fit.
    pub fn subject(&mut self, ranks: RangeInclusive<usize>) -> Operand {
        self.subject_with(ranks, |_, _| {})
    }

    /// Like `subject`, with `adjust` making a fresh shape fit the operator.
    pub fn subject_with(
        &mut self,
        ranks: RangeInclusive<usize>,
        adjust: impl FnOnce(&mut Self, &mut Shape),
    ) -> Operand {
        let dtypes = self.dtypes;
        if let Some(operand) = self
            .reuse(|tensor| dtypes.contains(tensor.dtype) && ranks.contains(&tensor.shape.len()))
        {
            return operand;
        }
        let mut shape = self.shape(ranks);
        adjust(self, &mut shape);
        self.filled(self.dtype, &shape, Fill::Class(self.style.class))
    }

    /// The newest tensor is favoured, so that graphs are chains with a few branches.
    fn reuse(&mut self, fits: impl Fn(&Declared) -> bool) -> Option<Operand> {
        let fitting: Few<_> =
            self.pool.iter().copied().filter(|&id| fits(&self.case.tensors[id])).collect();
        let newest = *fitting.last()?;
        let id = if self.percent(60) { newest } else { self.pick(&fitting) };
        Some(Operand {
            id,
            dtype: self.case.tensors[id].dtype,
            shape: self.case.tensors[id].shape.clone(),
        })
    }

    /// The kind of data for one more operand: mostly that of the case.
    pub fn class(&mut self) -> Class {
        let own = self.style.class;
        if !self.pool.is_empty() {
            own
        } else if let Some(rival) = rival(own).filter(|_| self.percent(35)) {
            rival
        } else if own.has_rows() && self.percent(65) {
            // Two patterns would hide each other, as two sparse factors do.
            self.pick(&[Class::Normal, Class::Exact])
        } else if self.percent(80) {
            own
        } else {
            self.style.with_any_class(self.rng).class
        }
    }

    /// An operand that may hold anything.
    pub fn tensor(&mut self, dtype: DType, shape: &[usize]) -> Operand {
        let reused = self
            .flag()
            .then(|| self.reuse(|tensor| tensor.dtype == dtype && tensor.shape[..] == *shape));
        reused.flatten().unwrap_or_else(|| {
            let fill = Fill::Class(self.class());
            self.filled(dtype, shape, fill)
        })
    }

    pub fn filled(&mut self, dtype: DType, shape: &[usize], fill: Fill) -> Operand {
        let contents = fill.array(self.rng, dtype, shape);
        let is_first = self.case.tensors.is_empty();
        // A case folder has no way to store an input of `c128`.
        let source = if dtype == DType::C128
            || (self.style.constants && self.percent(if is_first { 15 } else { 60 }))
        {
            Source::Constant(contents)
        } else {
            self.case.steps[0].inputs.push(contents);
            self.fills.push(fill);
            Source::Input
        };
        let order = self.style.order(self.rng, shape.len());
        self.case.tensors.push(Declared { order, ..Declared::new(dtype, shape, source) });
        Operand { id: self.case.tensors.len() - 1, dtype, shape: shape.into() }
    }

    /// A tensor of positions below `limit`, in a dtype that PyTorch indexes with.
    pub fn positions(&mut self, shape: &[usize], limit: usize) -> Operand {
        let dtype = if self.style.mixed_dtypes { DType::I32 } else { DType::I64 };
        self.filled(dtype, shape, Fill::Ints(0, limit as i64 - 1))
    }

    pub fn maybe<T>(&mut self, chance: usize, draw: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.percent(chance).then(|| draw(self))
    }

    pub fn any_dtype(&mut self, among: DTypes) -> DType {
        self.pick(&among.iter().collect::<Few<_>>())
    }

    pub fn has_mixed_dtypes(&self) -> bool {
        self.style.mixed_dtypes
    }

    /// For a call of which little can be said once a value is huge or not finite: makes those rare.
    pub fn tame(&mut self) {
        use Class::{Masked, Needle, Special, Wide};
        if matches!(self.style.class, Masked | Needle | Special | Wide) && self.percent(85) {
            self.style.class = Class::Normal;
        }
    }

    /// The length of equal groups of this many elements: often all of them, and else more than one.
    pub fn divisor(&mut self, count: usize) -> usize {
        let divisors: Few<_> =
            (2..=count.min(256)).filter(|it| count.is_multiple_of(*it)).collect();
        if divisors.is_empty() || self.percent(25) { count.max(1) } else { self.pick(&divisors) }
    }

    /// The dtype of another operand.
    pub fn partner_dtype(&mut self, dtype: DType) -> DType {
        if self.style.mixed_dtypes { self.any_dtype(REAL) } else { dtype }
    }

    /// A shape that broadcasts to `shape`.
    pub fn narrower(&mut self, shape: &[usize]) -> Shape {
        // As in models: a value for each channel or feature, for each row, or for each plane.
        if shape.len() > 1 && self.chance(20, 50) {
            let (rank, any) = (shape.len(), self.below(shape.len()));
            let kept = self.pick(&[
                1..2,
                1..2,
                rank - 1..rank,
                any..any + 1,
                0..rank - 1,
                0..2,
                rank - 2..rank,
            ]);
            let skipped = if self.flag() { kept.start } else { 0 };
            return (skipped..rank)
                .map(|dim| if kept.contains(&dim) { shape[dim] } else { 1 })
                .collect();
        }
        let skipped = if self.percent(60) { 0 } else { self.size(0..=shape.len()) };
        let chance = self.pick(&[0, 0, 40, 100]);
        shape[skipped..].iter().map(|&size| if self.percent(chance) { 1 } else { size }).collect()
    }

    /// A shape that broadcasts with `shape`; either may be the one that grows.
    pub fn partner_shape(&mut self, shape: &[usize]) -> Shape {
        if self.chance(45, 35) {
            return shape.into();
        }
        // The same elements under another rank: a kernel's test for "no broadcast" may pass it.
        if self.percent(12) {
            let bare = shape.iter().copied().skip_while(|&size| size == 1);
            return std::iter::repeat_n(1, self.size(0..=2)).chain(bare).take(6).collect();
        }
        let mut partner = self.narrower(shape);
        for (size, &own) in partner.iter_mut().rev().zip(shape.iter().rev()) {
            if own == 1 && self.percent(40) {
                *size = if self.style.is_large() { self.extent() } else { self.size(2..=3) };
            }
        }
        while partner.len() >= shape.len() && partner.len() < 6 && self.chance(35, 10) {
            partner.insert(0, self.pick(&[1, 1, 2]));
        }
        partner
    }

    /// Another operand of an elementwise call.
    pub fn partner(&mut self, x: &Operand) -> Operand {
        let (dtype, shape) = (self.partner_dtype(x.dtype), self.partner_shape(&x.shape));
        self.tensor(dtype, &shape)
    }

    /// A position below `count`, counted from either end.
    pub fn dim(&mut self, count: usize) -> i64 {
        let position = self.below(count);
        self.either_end(position, count.max(1))
    }

    pub fn either_end(&mut self, position: usize, count: usize) -> i64 {
        position as i64 - if self.percent(30) { count as i64 } else { 0 }
    }

    /// Distinct dimensions, in any order; sometimes none.
    pub fn dims(&mut self, rank: usize) -> Vec<i64> {
        let mut dims: Few<_> = (0..rank.max(1)).collect();
        self.shuffle(&mut dims);
        dims.truncate(if self.percent(8) {
            0
        } else if self.flag() {
            1
        } else {
            self.size(1..=rank)
        });
        if self.percent(70) {
            dims.sort_unstable();
        }
        dims.into_iter().map(|dim| self.either_end(dim, rank.max(1))).collect()
    }

    /// A scalar to go with a tensor: often one of its own elements, so that comparisons meet their edge.
    pub fn scalar_for(&mut self, x: &Operand) -> Arg {
        let own = self
            .case
            .contents(x.id)
            .first()
            .filter(|array| !array.is_empty())
            .map(|array| array.data.get(self.rng.below(array.data.len())));
        match own.filter(|_| x.dtype != DType::Bool && self.percent(35)) {
            // As a person would type it, which is seldom the element's exact value.
            Some(Number::Real(value)) => {
                Number::Real(value).text(x.dtype).parse().unwrap_or(value).into()
            }
            Some(number) => Arg::Number(number),
            None => self.scalar(x.dtype),
        }
    }

    pub fn scalar(&mut self, dtype: DType) -> Arg {
        let is_real =
            is_integral(dtype) == self.rng.percent(if self.style.mixed_dtypes { 70 } else { 10 });
        if self.percent(if dtype == DType::Bool { 40 } else { 3 }) {
            return self.flag().into();
        }
        if self.style.odd && self.percent(60) {
            return self.edge_scalar(dtype, is_real);
        }
        match is_real {
            true if self.flag() => {
                self.pick(&[0.5, -0.5, 0.1, 1.5, 2.0, 2.5, -1.0, 1.0, 3.0, 0.0]).into()
            }
            true => ((self.normal() * 200.0).round() / 100.0).into(),
            false => self.int(if dtype == DType::U8 { 0 } else { -3 }..=5).into(),
        }
    }

    fn edge_scalar(&mut self, dtype: DType, is_real: bool) -> Arg {
        let sign = self.pick(&[1, -1]);
        if is_integral(dtype) {
            let (min, max) = int_range(dtype);
            let edge =
                self.pick(&[min, max, min, max, -1]).saturating_add(self.pick(&[0, 0, 1, -1]));
            return if is_real { (edge as f64 + 0.5 * sign as f64).into() } else { edge.into() };
        }
        let max = Format::of(dtype).max();
        if !is_real {
            return (sign * self.pick(&[257, 2049, 65504, 70000, 16_777_217, 1i64 << 40])).into();
        }
        (sign as f64 * self.pick(&[f64::NAN, f64::INFINITY, max, max * 2.0, 1e5, 1e-8, 1e-3, 0.0]))
            .into()
    }

    /// A coefficient such as `alpha`: often the default, 1.
    pub fn coefficient(&mut self, dtype: DType) -> Arg {
        if self.percent(55) { 1.into() } else { self.scalar(dtype) }
    }
}

/// Zeros and values that are not finite show most when they meet, as where a kernel skips zeros.
fn rival(class: Class) -> Option<Class> {
    match class {
        Class::Rectified | Class::Ties => Some(Class::Needle),
        Class::Needle => Some(Class::Rectified),
        _ => None,
    }
}
