//! The named traits of a call. Those that a failure needs become its finding's condition.

mod call;
mod extent;

use std::ops::{BitAnd, BitOr};

pub use call::{CallTraits, call_dtype, value_traits};
use extent::Extent;

use crate::case::{Kind, Parameter, Signature};

/// A set of traits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TraitSet {
    /// The upper half has two for each argument: given, and negative.
    bits: u128,
    /// A circumstance. A larger one has the smaller ones in it.
    extent: Extent,
}

macro_rules! traits {
    ($($bit:literal $constant:ident $name:literal)*) => {
        $(pub const $constant: TraitSet = TraitSet::of_bits(1 << $bit);)*
        const NAMES: &[(TraitSet, &str)] = &[$(($constant, $name)),*];
    };
}

traits! {
    0 INVALID "invalid call"
    1 GRAPH "several operators"
    2 REPEATED "repeated execution"
    3 DYNAMIC "dynamic shape"
    4 STATE "mutable buffer"
    5 CONSTANT "constant operand"
    6 INPUT_ORDER "channels-last input"
    7 OUTPUT_ORDER "channels-last output"
    8 UNUSUAL_ORDER "unusual dimension order"
    9 EMPTY "empty tensor"
    10 RANK_ZERO "rank 0"
    11 BROADCAST "broadcast"
    12 UNEQUAL_RANKS "unequal ranks"
    13 SAME_TENSOR "the same tensor twice"
    14 MIXED_DTYPES "mixed dtypes"
    15 FOREIGN_SCALAR "scalar of another kind"
    16 NAN "NaN"
    17 INFINITY "infinity"
    18 HUGE "huge value"
    19 TINY "tiny value"
    20 QUANTIZED "quantized"
    21 NARROW_RANGE "narrow quantized range"
    22 UNSIGNED "unsigned activations"
    23 DYNAMIC_SCALE "dynamic quantization"
    24 GROUPED "weights in groups"
    25 LARGE_BIAS "bias beyond i32"
    26 EXPORTED "real exporter"
    27 CONTROL_FLOW "control flow"
    28 METHODS "several methods"
    29 CONSTRAINED "constrained size"
    30 GUARD_AFTER "guard page after input"
    31 GUARD_BEFORE "guard page before input"
    32 UNALIGNED "unaligned input"
    33 STRIDED "strided input"
    34 SLICED "sliced input"
    35 IN_PLACE "output on an input"
    36 NAN_POISON "NaN in fresh memory"
    37 NEGATIVE_POISON "negative fresh memory"
    38 RELOADED "reloaded weights"
    // The rest are circumstances, which many failures have without needing them.
    39 NEGATIVE "negative value"
    40 ZERO "zero"
    41 FRACTION "fraction"
    42 SIZE_ONE "size-1 dimension"
    43 RANK_THREE "rank 3 or more"
    44 RANK_FIVE "rank 5 or more"
    45 LONG "8 or more elements"
    46 VERY_LONG "64 or more elements"
}

/// Those of the memory that the case runs in.
pub const OF_MEMORY: TraitSet = TraitSet::of_bits(NEGATIVE.bits - GUARD_AFTER.bits);
pub const CIRCUMSTANCES: TraitSet = TraitSet::of_bits(2 * VERY_LONG.bits - NEGATIVE.bits);
const FIRST_ARGUMENT_BIT: usize = 64;
const GIVEN_BITS: u128 = 0x5555_5555_5555_5555 << FIRST_ARGUMENT_BIT;

impl BitOr for TraitSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self { bits: self.bits | other.bits, extent: self.extent.zip(other.extent, u32::max) }
    }
}

impl BitAnd for TraitSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self { bits: self.bits & other.bits, extent: self.extent.zip(other.extent, u32::min) }
    }
}

impl TraitSet {
    pub const NONE: Self = Self::of_bits(0);

    /// Of traits that are no extents.
    pub const fn any_of(members: &[Self]) -> Self {
        match members {
            [] => Self::NONE,
            [first, rest @ ..] => Self::of_bits(first.bits | Self::any_of(rest).bits),
        }
    }

    const fn of_bits(bits: u128) -> Self {
        Self { bits, extent: Extent::NONE }
    }

    fn of_extent(extent: Extent) -> Self {
        Self { bits: 0, extent }
    }

    /// Reads a trait such as `last dimension over 4,096`.
    pub fn parse_extent(name: &str) -> Option<Self> {
        Extent::parse(name).map(Self::of_extent)
    }

    pub fn without_extent(self) -> Self {
        Self::of_bits(self.bits)
    }

    /// Drops each size that is well below the `smallest` failure's. Its bug does not depend on that measure.
    pub fn with_thresholds_of(self, smallest: Self) -> Self {
        let is_near = |own: u32, shrunk: u32| own >= shrunk - shrunk / 4;
        Self {
            extent: self
                .extent
                .zip(smallest.extent, |own, shrunk| if is_near(own, shrunk) { own } else { 0 }),
            ..self
        }
    }

    pub fn contains(self, other: Self) -> bool {
        self & other == other
    }

    pub fn meets(self, other: Self) -> bool {
        self & other != Self::NONE
    }

    pub fn without(self, other: Self) -> Self {
        let extent = self.extent.zip(other.extent, |own, other| if own > other { own } else { 0 });
        Self { bits: self.bits & !other.bits, extent }
    }

    pub fn count(self) -> u32 {
        self.bits.count_ones() + self.extent.each().count() as u32
    }

    /// Each of the traits alone: the triggers, then the circumstances.
    pub fn each(self) -> impl Iterator<Item = Self> {
        let bits = |set: Self| {
            (0..u128::BITS).map(|bit| Self::of_bits(1 << bit)).filter(move |it| set.contains(*it))
        };
        bits(self.triggers())
            .chain(self.extent.each().map(Self::of_extent))
            .chain(bits(self & CIRCUMSTANCES))
    }

    /// The position of the argument that a single trait is about.
    pub fn argument(self) -> Option<usize> {
        Some((self.bits.checked_ilog2()? as usize).checked_sub(FIRST_ARGUMENT_BIT)? / 2)
    }

    /// The traits that are known to trigger bugs, as against circumstances.
    pub fn triggers(self) -> Self {
        self.without_extent().without(CIRCUMSTANCES)
    }

    /// One trait for each kind of trigger. Failures with the same kinds are taken for one bug.
    pub fn kinds(self) -> Self {
        let merge = |set: Self, group: Self, into: Self| {
            if set & group == Self::NONE { set } else { set.without(group) | into }
        };
        let arguments = (self.bits | self.bits >> 1) & GIVEN_BITS;
        let kinds = self.triggers().of_tensors() | Self::of_bits(arguments);
        merge(
            merge(kinds, INPUT_ORDER | OUTPUT_ORDER | UNUSUAL_ORDER, INPUT_ORDER),
            BROADCAST | UNEQUAL_RANKS,
            BROADCAST,
        )
    }

    /// Leaves out what is said of arguments.
    pub fn of_tensors(self) -> Self {
        Self::of_bits(self.bits & u128::from(u64::MAX))
    }

    fn given(arg: usize) -> Self {
        Self::of_bits(1 << (FIRST_ARGUMENT_BIT + 2 * arg))
    }

    fn negative(arg: usize) -> Self {
        Self::of_bits(2 << (FIRST_ARGUMENT_BIT + 2 * arg))
    }

    fn add(&mut self, member: Self, holds: bool) {
        self.bits |= if holds { member.bits } else { 0 };
    }

    /// Every trait that a call with these parameters can have, with its name.
    pub fn named(parameters: &[Parameter]) -> impl Iterator<Item = (Self, String)> {
        let arguments = parameters.iter().enumerate().flat_map(|(arg, parameter)| {
            let negative = matches!(parameter.kind, Kind::Int | Kind::Ints)
                .then(|| (Self::negative(arg), format!("negative {}", parameter.name)));
            [(Self::given(arg), format!("{} set", parameter.name))].into_iter().chain(negative)
        });
        let (triggers, circumstances): (Vec<_>, Vec<_>) = NAMES
            .iter()
            .map(|&(member, name)| (member, name.to_owned()))
            .partition(|(member, _)| !CIRCUMSTANCES.contains(*member));
        triggers.into_iter().chain(arguments).chain(circumstances)
    }

    /// The traits that another one implies, and that need no mention beside it.
    fn implied(self) -> Self {
        let mut implied = Self::NONE;
        for (by, member) in [
            (DYNAMIC, REPEATED),
            (UNEQUAL_RANKS, BROADCAST),
            (RANK_FIVE, RANK_THREE),
            (VERY_LONG, LONG),
            (TINY, FRACTION),
            (GUARD_AFTER, UNALIGNED),
            (DYNAMIC_SCALE, QUANTIZED),
            (GROUPED, DYNAMIC_SCALE),
            (LARGE_BIAS, QUANTIZED),
            (UNSIGNED, QUANTIZED),
            (CONTROL_FLOW, EXPORTED),
            (METHODS, EXPORTED),
            (CONSTRAINED, EXPORTED),
        ] {
            implied.add(member, self.contains(by));
        }
        implied.add(LONG, self.extent.least_elements() >= 8);
        implied.add(VERY_LONG, self.extent.least_elements() >= 64);
        implied.add(RANK_THREE, self & (INPUT_ORDER | OUTPUT_ORDER) != Self::NONE);
        implied | Self::of_bits(self.bits >> 1 & GIVEN_BITS)
    }

    pub fn names(self, operator: &Signature) -> Vec<String> {
        let (shown, is_unusual) =
            (self.without(self.implied() | UNUSUAL_ORDER), self.contains(UNUSUAL_ORDER));
        let names = Self::named(&operator.parameters)
            .filter(|(member, _)| shown.contains(*member))
            .map(|(_, name)| name);
        let mut names: Vec<_> = names
            .map(|name| if is_unusual { name.replace("channels-last", "permuted") } else { name })
            .collect();
        if is_unusual && self & (INPUT_ORDER | OUTPUT_ORDER) == Self::NONE {
            names.extend(
                NAMES
                    .iter()
                    .filter(|(it, _)| *it == UNUSUAL_ORDER)
                    .map(|(_, name)| name.to_string()),
            );
        }
        names.extend(self.extent.names());
        names
    }
}
