//! The calls on which a bug shows, and that as text, both ways.

use super::traits::{CallTraits, INVALID, TraitSet, UNUSUAL_ORDER};
use crate::case::Signature;
use crate::ops::Operator;

use crate::support::text::suggestion;
use crate::tensor::dtype::{self, ALL, DTypes};

const ORDINARY: &str = "ordinary input";
const OR: &str = "; or ";
const SIZES: &str = "a size is written as in \"last dimension over 16\" or \"over 128 elements\", and is no smaller";

/// The calls in one of the dtypes that have all of the traits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Alternative {
    pub set: TraitSet,
    pub dtypes: DTypes,
}

impl Alternative {
    pub fn holds_for(self, traits: CallTraits) -> bool {
        self.dtypes.contains(traits.dtype) && traits.set.contains(self.set)
    }

    /// Whether it has all of the other's triggers. A valid call never stands for an invalid one.
    fn refines(self, other: Self) -> bool {
        self.set.contains(other.set.triggers())
            && self.set.contains(INVALID) == other.set.contains(INVALID)
    }
}

/// The calls on which a bug shows: those of any of its alternatives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    pub alternatives: Vec<Alternative>,
}

impl Condition {
    pub fn new(set: TraitSet, dtypes: DTypes) -> Self {
        Self { alternatives: vec![Alternative { set, dtypes }] }
    }

    pub fn holds_for(&self, traits: CallTraits) -> bool {
        self.alternatives.iter().any(|alternative| alternative.holds_for(traits))
    }

    /// Those of all its alternatives.
    pub fn dtypes(&self) -> DTypes {
        self.alternatives.iter().fold(DTypes::default(), |all, it| all.union(it.dtypes))
    }

    /// Widens it to cover another's calls. No dtype comes to need fewer triggers than it failed with.
    pub fn absorb(&mut self, other: &Self) {
        for mut new in other.alternatives.iter().copied() {
            for old in &mut self.alternatives {
                let overlaps = old.dtypes.without(new.dtypes) != old.dtypes;
                match (new.refines(*old), old.refines(new)) {
                    (true, true) => {
                        old.set = old.set & new.set;
                        old.dtypes = old.dtypes.union(std::mem::take(&mut new.dtypes));
                    }
                    (true, false) if overlaps => {
                        old.set = old.set & new.set;
                        new.dtypes = new.dtypes.without(old.dtypes);
                    }
                    (false, true) if overlaps => {
                        new.set = new.set & old.set;
                        old.dtypes = old.dtypes.without(new.dtypes);
                    }
                    _ => {}
                }
                if new.dtypes.is_empty() {
                    break;
                }
            }
            self.alternatives.push(new);
            self.alternatives.retain(|alternative| !alternative.dtypes.is_empty());
        }
    }

    /// Whether two runs' conditions look like those of one bug.
    pub fn resembles(&self, other: &Self) -> bool {
        let alike = |a: &Alternative, b: &Alternative| {
            let overlaps = a.dtypes.without(b.dtypes) != a.dtypes;
            let (a, b) = (a.set.kinds(), b.set.kinds());
            overlaps
                && a.contains(INVALID) == b.contains(INVALID)
                && (a.contains(b) || b.contains(a))
                && (a == TraitSet::NONE) == (b == TraitSet::NONE)
        };
        self.alternatives.iter().any(|a| other.alternatives.iter().any(|b| alike(a, b)))
    }

    /// A few words for a folder's name: the first alternative's triggers, or failing those a sole dtype.
    pub fn label(&self, operator: &Signature) -> String {
        let Alternative { set, dtypes } = self.alternatives[0];
        let triggers = set.triggers().names(operator);
        if triggers.is_empty() && dtypes.iter().count() <= 2 {
            dtypes.to_string()
        } else {
            triggers.join(" ")
        }
    }

    /// Such as `f16|bf16: channels-last input, alpha set; or NaN; or c64: broadcast`.
    pub fn text(&self, operator: &Signature) -> String {
        let mut groups: Vec<(String, Vec<String>)> = Vec::new();
        for Alternative { set, dtypes } in &self.alternatives {
            let dtypes = dtypes_text(*dtypes, operator);
            let traits = match set.names(operator) {
                names if names.is_empty() => ORDINARY.into(),
                names => names.join(", "),
            };
            match groups.iter_mut().find(|(own, _)| *own == dtypes) {
                Some((_, alternatives)) => alternatives.push(traits),
                None => groups.push((dtypes, vec![traits])),
            }
        }
        // Dtypes hold until the next are named, so the alternatives without any come first.
        groups.sort_by_key(|(dtypes, _)| !dtypes.is_empty());
        let groups = groups.into_iter().map(|(dtypes, alternatives)| match alternatives.join(OR) {
            traits if dtypes.is_empty() => traits,
            traits if traits == ORDINARY => dtypes,
            traits => format!("{dtypes}: {traits}"),
        });
        groups.collect::<Vec<_>>().join(OR)
    }
}

/// Empty if they are all that the operator takes.
fn dtypes_text(dtypes: DTypes, operator: &Signature) -> String {
    let spared: Vec<_> = Operator::of(operator).dtypes.without(dtypes).iter().collect();
    match spared[..] {
        [] => String::new(),
        [only] if dtypes.iter().count() > 4 => format!("any dtype but {only}"),
        _ => dtypes.to_string(),
    }
}

/// Reads what [`Condition::text`] writes.
pub fn parse(text: &str, operator: &Signature) -> Result<Condition, String> {
    let (mut alternatives, mut dtypes) = (Vec::new(), ALL);
    let parts = text.split(';').map(str::trim);
    for part in parts.filter(|part| !part.is_empty() || text.trim().is_empty()) {
        let part = part.strip_prefix("or ").unwrap_or(part);
        let named;
        (dtypes, named) = match part.split_once(':') {
            Some((head, rest)) => (dtype_set(head)?, rest),
            None if part.contains('|') => (dtype_set(part)?, ""),
            None => dtype_set(part).map_or((dtypes, part), |dtypes| (dtypes, "")),
        };
        alternatives.push(Alternative { set: traits(named, Some(operator))?, dtypes });
    }
    Ok(Condition { alternatives })
}

fn dtype_set(text: &str) -> Result<DTypes, String> {
    let spared = text.trim().strip_prefix("any dtype but ");
    let names = spared.unwrap_or(text).split(['|', ',']).map(str::trim);
    let listed = names.filter(|name| !name.is_empty()).map(|name| {
        let hint = || suggestion(name, ALL.iter().map(|dtype| dtype.name()));
        dtype::parse(name).ok_or_else(|| format!("unknown dtype {name:?}{}", hint()))
    });
    let listed: Vec<_> = listed.collect::<Result<_, _>>()?;
    let is_meant = |dtype: &_| listed.is_empty() || listed.contains(dtype) != spared.is_some();
    Ok(ALL.iter().filter(is_meant).fold(DTypes::default(), DTypes::with))
}

/// Traits with commas between them. Those of arguments need an operator.
pub fn traits(text: &str, operator: Option<&Signature>) -> Result<TraitSet, String> {
    let mut named: Vec<_> =
        TraitSet::named(operator.map_or(&[], |operator| &operator.parameters)).collect();
    let permuted = named.iter().filter(|(_, name)| name.contains("channels-last"));
    let permuted: Vec<_> = permuted
        .map(|(it, name)| (*it | UNUSUAL_ORDER, name.replace("channels-last", "permuted")))
        .collect();
    named.extend(permuted.into_iter().chain([(TraitSet::NONE, ORDINARY.into())]));
    let plain = |name: &str| name.to_ascii_lowercase().replace(['_', '-', ' ', '\t'], "");
    // A comma between a digit and three more is part of a number.
    let in_number = |at: usize| {
        text[..at].ends_with(|c: char| c.is_ascii_digit())
            && text
                .as_bytes()
                .get(at + 1..at + 4)
                .is_some_and(|next| next.iter().all(u8::is_ascii_digit))
    };
    let text: String =
        text.char_indices().filter(|&(at, c)| c != ',' || !in_number(at)).map(|it| it.1).collect();
    let mut typed = text.split(',').map(str::trim).filter(|name| !name.is_empty());
    typed.try_fold(TraitSet::NONE, |all, typed| {
        let found = named.iter().find(|(_, name)| plain(name) == plain(typed));
        match found.map(|it| it.0).or_else(|| TraitSet::parse_extent(typed)) {
            Some(member) => Ok(all | member),
            None if typed.contains("over") => Err(format!("unknown trait {typed:?}; {SIZES}")),
            None => {
                let hint = suggestion(typed, named.iter().map(|(_, name)| name.as_str()));
                Err(format!("unknown trait {typed:?}{hint}"))
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::Operators;

    #[rstest::rstest]
    #[case("c64: broadcast", "f32: broadcast, NaN", "c64: broadcast; or f32: broadcast, NaN")]
    #[case("f32|f16: broadcast, NaN", "f32: broadcast", "f16: broadcast, NaN; or f32: broadcast")]
    #[case("f32: NaN, zero", "f16: NaN", "f32|f16: NaN")]
    #[case(
        "f32: over 4096 elements, last dimension over 4,096",
        "f32: over 5,000 elements",
        "f32: over 4,096 elements"
    )]
    #[case("f32", "f32: NaN", "f32")]
    #[case("f32", "f32: invalid call", "f32: ordinary input; or invalid call")]
    #[case("i8", "empty tensor", "i8; or any dtype but i8: empty tensor")]
    fn joined_conditions_hold_for_no_other_dtype(
        #[case] first: &str,
        #[case] second: &str,
        #[case] joined: &str,
    ) {
        let operator = Operators::table().named("div.out").unwrap();
        let mut condition = parse(first, operator).unwrap();
        condition.absorb(&parse(second, operator).unwrap());
        assert_eq!(condition.text(operator), joined);
        assert_eq!(parse(joined, operator).unwrap().text(operator), joined);
    }
}
