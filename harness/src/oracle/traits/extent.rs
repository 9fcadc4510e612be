//! How large a call is, in the measures that kernels choose their paths by.

use indicatif::HumanCount;

use crate::tensor::element_count;

/// How each measure is written, around its number.
const WORDS: [(&str, &str); 4] = [
    ("last dimension over ", ""),
    ("a dimension over ", ""),
    ("two dimensions over ", ""),
    ("over ", " elements"),
];
/// A smaller dimension is not worth a mention, and fewer elements have traits of their own.
const LEAST: [u32; 4] = [16, 16, 16, 128];

/// For each measure, a number that some tensor of the call is over, or else 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Extent([u32; 4]);

impl Extent {
    pub const NONE: Self = Self([0; 4]);

    pub fn of(shape: &[usize]) -> Self {
        let longest_two = |(first, second): (usize, usize), &size: &usize| {
            (first.max(size), second.max(size.min(first)))
        };
        let (longest, second) = shape.iter().fold((0, 0), longest_two);
        let sizes = [shape.last().copied().unwrap_or(0), longest, second, element_count(shape)];
        let over =
            Self(sizes.map(|size| u32::try_from(size.saturating_sub(1)).unwrap_or(u32::MAX)));
        over.zip(Self(LEAST), |over, least| if over < least { 0 } else { over })
    }

    #[inline]
    pub fn zip(self, other: Self, combine: impl Fn(u32, u32) -> u32) -> Self {
        Self(std::array::from_fn(|measure| combine(self.0[measure], other.0[measure])))
    }

    /// Each of its measures alone.
    pub fn each(self) -> impl Iterator<Item = Self> {
        let alone = move |measure| {
            Self(std::array::from_fn(|it| if it == measure { self.0[it] } else { 0 }))
        };
        (0..4).map(alone).filter(|&one| one != Self::NONE)
    }

    /// The elements that a tensor of this extent has, at the least.
    pub fn least_elements(self) -> u64 {
        (u64::from(self.0[3]) + 1).max(self.elements_by_dimensions())
    }

    fn elements_by_dimensions(self) -> u64 {
        let [last, longest, second, _] = self.0.map(u64::from);
        (last.max(longest).max(second) + 1).saturating_mul(second + 1)
    }

    /// Those that no other implies.
    pub fn names(self) -> impl Iterator<Item = String> {
        let [last, longest, second, elements] = self.0;
        let is_news = [
            last > 0,
            longest > last.max(second),
            second > 0,
            u64::from(elements) >= self.elements_by_dimensions(),
        ];
        (0..4).filter(move |&measure| is_news[measure]).map(move |measure| {
            let (before, after) = WORDS[measure];
            format!("{before}{}{after}", HumanCount(self.0[measure].into()))
        })
    }

    /// Reads one of those names. Its number may have commas or underscores, or neither.
    pub fn parse(name: &str) -> Option<Self> {
        let name = name.split_whitespace().collect::<Vec<_>>().join(" ").to_ascii_lowercase();
        WORDS.iter().enumerate().find_map(|(measure, (before, after))| {
            let over: u32 = name
                .strip_prefix(before)?
                .strip_suffix(after)?
                .replace([',', '_'], "")
                .parse()
                .ok()?;
            let mut extent = Self::NONE;
            extent.0[measure] = over;
            (over >= LEAST[measure]).then_some(extent)
        })
    }
}
