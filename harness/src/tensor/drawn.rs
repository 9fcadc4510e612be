//! Contents that are drawn from a seed: a strided window onto an endless series of numbers.
//!
//! Each number depends only on its place in the series, so a tensor can be cropped and stay drawn.
//! Fixtures name these series. What a class gives for a seed must therefore never change.

use super::dtype::{DType, int_range, is_integral, parts};
use super::float::{Format, power_of_two};
use super::{Number, Order, Shape, dense_strides, element_count, for_each_offset, row_major};
use crate::support::rng::Rng;

/// A kind of data. Each is there for the kind of bug that it shows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    /// Distinct whole numbers: a misplaced element.
    Distinct,
    /// Small whole numbers other than zero, whose sums are exact: a dropped or doubled term.
    Exact,
    /// A few values with zero and the halves among them: ties and rounding.
    Ties,
    Normal,
    /// Inside (-1, 1), where every inverse function is defined.
    Unit,
    Positive,
    /// A maximum that starts from zero, or lanes that are padded with it.
    Negative,
    /// Half of them zero, as after a ReLU: a shortcut for zeros.
    Rectified,
    /// One value throughout: a narrow accumulator.
    Constant,
    /// Noise around a large mean: cancellation.
    Offset,
    /// Every magnitude that the dtype has: intermediates that overflow.
    Wide,
    /// NaN, infinities, zeros and the ends of the range, among ordinary values.
    Special,
    /// One of those among ordinary values, so that a bug with another cannot hide a bug with it.
    Lone(Edge),
    /// One large value in each row: a term that a long softmax or norm drops, or a missed rescale.
    Peak,
    /// A few values among zeros, whose long sums are nearly exact: lost digits.
    Sparse,
    /// One NaN or infinity in some rows: a block that forgets it.
    Needle,
    /// A run of minus infinity in each row, as attention's masks leave.
    Masked,
    /// Rows that rise or fall: blocks whose maxima and means differ.
    Slope,
    /// Each row around a level of its own, far above or below zero: another row's maximum or mean.
    Shifted,
    /// Mostly 1 and -1, whose long products stay in range.
    Factors,
    /// Each row is a permutation of the positions in it.
    Shuffled,
    /// Between two numbers, both included.
    Ints(i64, i64),
    Reals(f64, f64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edge {
    NaN,
    Infinity,
    Zero,
    One,
    Greatest,
    LeastNormal,
    LeastSubnormal,
}

impl Edge {
    fn value(self, format: Format) -> f64 {
        match self {
            Self::NaN => f64::NAN,
            Self::Infinity => f64::INFINITY,
            Self::Zero => 0.0,
            Self::One => 1.0,
            Self::Greatest => format.max(),
            Self::LeastNormal => format.min_normal(),
            Self::LeastSubnormal => format.min_subnormal(),
        }
    }
}

impl Class {
    /// All but those with a range.
    pub const NAMED: [(&str, Self); 27] = [
        ("distinct", Self::Distinct),
        ("exact", Self::Exact),
        ("ties", Self::Ties),
        ("normal", Self::Normal),
        ("unit", Self::Unit),
        ("positive", Self::Positive),
        ("negative", Self::Negative),
        ("rectified", Self::Rectified),
        ("constant", Self::Constant),
        ("offset", Self::Offset),
        ("wide", Self::Wide),
        ("special", Self::Special),
        ("with_nan", Self::Lone(Edge::NaN)),
        ("with_infinity", Self::Lone(Edge::Infinity)),
        ("with_zero", Self::Lone(Edge::Zero)),
        ("with_one", Self::Lone(Edge::One)),
        ("with_greatest", Self::Lone(Edge::Greatest)),
        ("with_least_normal", Self::Lone(Edge::LeastNormal)),
        ("with_least_subnormal", Self::Lone(Edge::LeastSubnormal)),
        ("peak", Self::Peak),
        ("sparse", Self::Sparse),
        ("needle", Self::Needle),
        ("masked", Self::Masked),
        ("slope", Self::Slope),
        ("shifted", Self::Shifted),
        ("factors", Self::Factors),
        ("shuffled", Self::Shuffled),
    ];

    /// Whether its series is made of rows with a pattern in each.
    pub fn has_rows(self) -> bool {
        use Class::*;
        matches!(self, Peak | Sparse | Needle | Masked | Slope | Shifted | Factors | Shuffled)
    }

    /// Whether each float of its series comes from [`Series::real`].
    fn is_memoryless(self) -> bool {
        !(self.has_rows() || matches!(self, Self::Distinct | Self::Ints(..) | Self::Reals(..)))
    }

    /// The length of a row of the series, for a tensor that shows it as it comes.
    pub fn usual_period(self, shape: &[usize]) -> usize {
        match self {
            Self::Distinct => element_count(shape).max(1),
            _ if self.has_rows() => shape.last().map_or(1, |&size| size.max(1)),
            _ => 1,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Drawn {
    pub class: Class,
    /// Each zero is replaced by 1, as for integer divisors.
    pub nonzero: bool,
    pub seed: u64,
    /// The length of each row of the series; at least 1.
    pub period: usize,
    pub shape: Shape,
    /// The place of the tensor's first element in the series.
    pub start: usize,
    pub strides: Shape,
}

impl Drawn {
    pub fn new(class: Class, seed: u64, shape: &[usize]) -> Self {
        let (period, strides) =
            (class.usual_period(shape), dense_strides(shape, &row_major(shape.len())));
        Self { class, nonzero: false, seed, period, shape: shape.into(), start: 0, strides }
    }

    /// With a row of `period` numbers for each run of elements along a dimension.
    pub fn along(self, dim: usize, period: usize) -> Self {
        let mut order: Order = row_major(self.shape.len());
        order.sort_by_key(|&other| usize::from(other) == dim);
        let mut whole = self.shape.clone();
        whole.iter_mut().skip(dim).take(1).for_each(|size| *size = period);
        Self { period: period.max(1), strides: dense_strides(&whole, &order), ..self }
    }

    /// Whether the elements follow one another in the series.
    pub fn is_dense(&self) -> bool {
        let dense = dense_strides(&self.shape, &row_major(self.shape.len()));
        (0..self.shape.len()).all(|dim| self.shape[dim] < 2 || self.strides[dim] == dense[dim])
    }

    /// Gives the floats in blocks, before they are rounded to the dtype, if they are a plain run of the series.
    #[inline(always)]
    pub(super) fn for_each_block(&self, dtype: DType, mut visit: impl FnMut(&[f64])) -> bool {
        const BLOCK: usize = 256;
        if !(dtype.is_float() && self.class.is_memoryless() && self.is_dense() && !self.nonzero) {
            return false;
        }
        let (series, len) = (Series::new(self, dtype), element_count(&self.shape));
        let mut block = [0.0; BLOCK];
        for done in (0..len).step_by(BLOCK) {
            let block = &mut block[..BLOCK.min(len - done)];
            series.fill(self.start + done, block);
            visit(block);
        }
        true
    }

    /// Gives each number in row-major order, before it is rounded to the dtype.
    #[inline(always)]
    pub(super) fn for_each(&self, dtype: DType, mut visit: impl FnMut(Number)) {
        let mut series = Series::new(self, dtype);
        let parts = parts(dtype);
        for_each_offset(&self.shape, [&self.strides], |[offset]| {
            for part in 0..parts {
                let number = series.number((self.start + offset) * parts + part);
                let is_unwanted = self.nonzero && number.stored_as(dtype).to_f64() == 0.0;
                visit(if is_unwanted { Number::Int(1) } else { number });
            }
        });
    }
}

struct Series {
    class: Class,
    dtype: DType,
    format: Format,
    period: usize,
    key: u64,
    /// Shared by the whole series: the constant, the offset, or how dense special values are.
    level: f64,
    row: Row,
}

/// What is chosen once for each row.
struct Row {
    /// Its first place in the series.
    start: usize,
    /// Two positions in it, where a kernel's blocks are likely to begin or end.
    marks: [usize; 2],
    choice: u64,
}

fn marked_position(rng: &mut Rng, len: usize) -> usize {
    let block = 16 << rng.below(10).min(len.ilog2().saturating_sub(5) as usize);
    let edge = (block * rng.size(1..=len / block) - rng.below(2)).min(len - 1);
    let (in_tail, anywhere) = (len - 1 - rng.below(len.min(16)), rng.below(len));
    rng.weighted(&[(20, len - 1), (8, 0), (17, in_tail), (25, edge), (30, anywhere)])
}

/// A permutation of `0..len` for each key: one of the next power of two, repeated until it lands inside.
fn shuffled(position: usize, len: usize, key: u64) -> i64 {
    let bits = len.next_power_of_two().ilog2().max(2);
    let round = |value: u64, key: u64| {
        let value = value.wrapping_mul(key >> 3 | 1).wrapping_add(key >> 32) & ((1 << bits) - 1);
        value ^ (value >> bits.div_ceil(2))
    };
    let mut value = position as u64;
    loop {
        value = [0, 19, 41].iter().fold(value, |value, &turn| round(value, key.rotate_left(turn)));
        if value < len as u64 {
            return value as i64;
        }
    }
}

#[inline]
fn sign(rng: &mut Rng) -> f64 {
    std::hint::select_unpredictable(rng.flag(), -1.0, 1.0)
}

impl Series {
    fn new(drawn: &Drawn, dtype: DType) -> Self {
        let mut rng = Rng::new(drawn.seed, "", 0);
        Self {
            class: drawn.class,
            dtype,
            format: Format::of(dtype),
            period: drawn.period * parts(dtype),
            key: rng.next(),
            level: rng.unit(),
            row: Row { start: usize::MAX, marks: [0; 2], choice: 0 },
        }
    }

    /// Goes to the row that holds a place, and gives the position in it.
    #[inline]
    fn enter_row(&mut self, place: usize) -> usize {
        if place.checked_sub(self.row.start).is_none_or(|position| position >= self.period) {
            let start = place - place % self.period;
            let mut rng = Rng::at(!self.key, start);
            let marks = [(); 2].map(|()| marked_position(&mut rng, self.period));
            self.row = Row { start, marks, choice: rng.next() };
        }
        place - self.row.start
    }

    #[inline(always)]
    fn number(&mut self, place: usize) -> Number {
        let rng = &mut Rng::at(self.key, place);
        match self.class {
            Class::Ints(lo, hi) => Number::Int(rng.int(lo..=hi)),
            Class::Reals(lo, hi) => Number::Real(lo + (hi - lo) * rng.unit()),
            Class::Shuffled => {
                let position = self.enter_row(place);
                Number::Int(shuffled(position, self.period, self.row.choice))
            }
            _ if self.dtype == DType::Bool => Number::Int(self.flag(rng, place).into()),
            Class::Distinct => {
                let from_one = self.dtype == DType::U8 || self.level < 0.5;
                let first =
                    if from_one { 1 + (self.key & 3) as i64 } else { -(self.period as i64) / 2 };
                Number::Int(first + shuffled(place % self.period, self.period, self.key))
            }
            class if class.has_rows() => self.patterned(rng, place),
            _ if is_integral(self.dtype) => Number::Int(self.int(rng)),
            class => Number::Real(self.real(class, rng)),
        }
    }

    fn flag(&mut self, rng: &mut Rng, place: usize) -> bool {
        match self.class {
            Class::Constant => self.level < 0.5,
            Class::Peak | Class::Sparse | Class::Needle => {
                let is_marked = self.enter_row(place) == self.row.marks[0];
                (is_marked && self.row.choice & 3 != 0) != (self.level < 0.2)
            }
            Class::Masked | Class::Slope => self.enter_row(place) >= self.row.marks[0],
            _ => rng.percent([50, 50, 50, 10, 90][(self.level * 5.0) as usize]),
        }
    }

    fn patterned(&mut self, rng: &mut Rng, place: usize) -> Number {
        let position = self.enter_row(place);
        let Row { marks: [mark, other], choice, .. } = self.row;
        let choose = |shift: u32, count: u64| ((choice >> shift & 0xffff) % count) as usize;
        let is_marked = position == mark;
        let is_rare = is_marked || rng.below(self.period) < 3;
        let (min, max) = int_range(self.dtype);
        let value = match self.class {
            Class::Peak if is_marked => {
                [8.0, 16.0, 30.0, 100.0, 1000.0][choose(0, 5)]
                    * [1.0, 1.0, 1.0, -1.0][choose(16, 4)]
            }
            Class::Sparse if is_rare && choose(0, 8) > 0 => sign(rng) * (1.0 + 3.0 * rng.unit()),
            Class::Sparse => 0.0,
            Class::Needle if is_marked && choose(0, 3) > 0 => {
                [f64::NAN, f64::NAN, f64::INFINITY, f64::NEG_INFINITY][choose(16, 4)]
            }
            Class::Masked => {
                let runs =
                    [0..mark, 0..mark, mark + 1..self.period, mark.min(other)..mark.max(other)];
                if runs[choose(0, 4)].contains(&position) {
                    f64::NEG_INFINITY
                } else {
                    2.0 * rng.normal()
                }
            }
            Class::Slope => {
                let along = position as f64 / self.period as f64;
                let noise = if self.level < 0.5 { 0.0 } else { rng.normal() / 4.0 };
                [8.0, 40.0, 120.0][choose(0, 3)] * [along, along, 1.0 - along][choose(16, 3)]
                    + noise
            }
            Class::Shifted => {
                [-1000.0, -200.0, -120.0, -30.0, 0.0, 30.0, 120.0][choose(0, 7)]
                    + 2.0 * rng.normal()
            }
            Class::Factors if is_rare => sign(rng) * rng.pick(&[2.0, 3.0, 1.25, 1.0625]),
            Class::Factors => sign(rng),
            _ => 2.0 * rng.normal(),
        };
        match value {
            _ if !is_integral(self.dtype) => Number::Real(value),
            _ if min == 0 => Number::Int((value.abs() as i64).min(max)),
            _ => Number::Int((value as i64).clamp(min, max)),
        }
    }

    fn int(&self, rng: &mut Rng) -> i64 {
        let ((min, max), level) = (int_range(self.dtype), self.level);
        match self.class {
            Class::Exact => rng.int(1..=3) * if min < 0 && rng.flag() { -1 } else { 1 },
            Class::Ties | Class::Unit => rng.int(min.max(-2)..=2),
            Class::Positive => rng.int(1..=9),
            Class::Negative if min < 0 => rng.int(-9..=-1),
            Class::Rectified => rng.int(-9..=9).max(0),
            Class::Constant => 1 + (level * 100.0) as i64,
            Class::Offset => max / 2 + rng.int(-3..=3),
            Class::Wide => rng.int(min..=max) >> rng.below(self.dtype.size() * 8),
            Class::Special if level > 0.6 => rng.pick(&[min, min, -1, -1, max]),
            Class::Special | Class::Lone(_) if rng.unit() < 0.3 + level => {
                rng.pick(&[min, min, min + 1, max, max, max - 1, -1, -1, 0, 1])
            }
            _ => rng.int(min.max(-20)..=20),
        }
    }

    /// The classes that are named here each get a loop of vectors.
    #[inline(always)]
    fn fill(&self, first: usize, block: &mut [f64]) {
        match self.class {
            Class::Normal => self.fill_with(Class::Normal, first, block),
            Class::Unit => self.fill_with(Class::Unit, first, block),
            Class::Positive => self.fill_with(Class::Positive, first, block),
            Class::Negative => self.fill_with(Class::Negative, first, block),
            Class::Rectified => self.fill_with(Class::Rectified, first, block),
            Class::Offset => self.fill_with(Class::Offset, first, block),
            class => self.fill_with(class, first, block),
        }
    }

    #[inline(always)]
    fn fill_with(&self, class: Class, first: usize, block: &mut [f64]) {
        for (step, value) in block.iter_mut().enumerate() {
            *value = self.real(class, &mut Rng::at(self.key, first + step));
        }
    }

    #[inline(always)]
    fn real(&self, class: Class, rng: &mut Rng) -> f64 {
        let (format, level) = (self.format, self.level);
        match class {
            Class::Exact => [1.0, 2.0, 3.0, -1.0, -2.0, -3.0][rng.below(6)],
            Class::Ties => rng.int(-5..=5) as f64 / 2.0,
            Class::Unit => rng.unit() * 2.0 - 1.0,
            Class::Positive => 0.1 + 4.0 * rng.unit(),
            Class::Negative => -0.1 - 4.0 * rng.unit(),
            Class::Rectified => {
                Some(2.0 * rng.normal()).filter(|&value| value > 0.0).unwrap_or(0.0)
            }
            Class::Constant => 0.1 + 2.0 * level,
            Class::Offset => 20.0 + 200.0 * level + rng.normal(),
            Class::Wide => {
                // Half of the tensors stay in the middle of the range, where functions saturate.
                let (least, most) = (libm::ilogb(format.min_normal()), libm::ilogb(format.max()));
                let exponent = if level < 0.5 {
                    rng.int(-12..=9)
                } else {
                    rng.int(least.into()..=most.into())
                };
                ((1.0 + rng.unit()) * power_of_two(exponent as i32)).min(format.max()) * sign(rng)
            }
            Class::Special if rng.unit() < 0.05 + 0.5 * level => {
                use Edge::*;
                let edges = [
                    (2, NaN),
                    (2, Infinity),
                    (2, Zero),
                    (1, One),
                    (1, Greatest),
                    (1, LeastNormal),
                    (1, LeastSubnormal),
                ];
                rng.weighted(&edges).value(format) * sign(rng)
            }
            Class::Lone(edge) if rng.flag() => edge.value(format) * sign(rng),
            _ => 2.0 * rng.normal(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::dtype::ARITHMETIC;
    use crate::tensor::{Array, Elements};

    /// Users' fixtures hold these values. A class that needs other ones needs another name.
    #[test]
    fn what_each_class_draws_never_changes() {
        let ranges = [("ints", Class::Ints(-3, 70)), ("reals", Class::Reals(-1.5, 4.0))];
        let digests = Class::NAMED.iter().chain(&ranges).map(|&(name, class)| {
            let arrays = ARITHMETIC.iter().flat_map(|dtype| {
                (0..8).map(move |seed| Array::from_drawn(dtype, Drawn::new(class, seed, &[7, 300])))
            });
            let text: String = arrays.map(|array| format!("{:?}", array.data)).collect();
            format!("{:016x} {name}\n", Rng::new(0, &text, 0).next())
        });
        let digests: String = digests.collect();
        insta::with_settings!({ snapshot_path => "../../../snapshots", prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!("drawn", digests);
        });
    }

    #[test]
    fn each_shuffled_row_holds_every_position_once() {
        for len in [1, 2, 3, 17, 256, 1000] {
            let drawn = Drawn::new(Class::Shuffled, 1, &[len, 3]).along(0, len);
            let rows = Array::from_drawn(DType::I64, drawn).permuted(&[1, 0]);
            let mut numbers: Vec<_> = rows.data.iter().map(|it| it.to_f64() as usize).collect();
            for row in numbers.chunks_mut(len) {
                row.sort_unstable();
                assert!(row.iter().copied().eq(0..len));
            }
        }
    }
}
