//! The calls on which a bug shows, and that as text, both ways.

use crate::case::Signature;
use crate::dtypes::{self, DTypes, EVERY};
use crate::features::{Features, INVALID, Traits, UNUSUAL_ORDER};
use crate::ops::Operator;
use crate::spelling::suggestion;

const ORDINARY: &str = "ordinary input";

/// The calls on which a bug shows: those in one of the dtypes that have all the traits of one alternative.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Condition {
    pub alternatives: Vec<Features>,
    pub dtypes: DTypes,
}

impl Condition {
    pub fn holds_for(&self, traits: Traits) -> bool {
        self.dtypes.contains(traits.dtype)
            && self.alternatives.iter().any(|&needed| traits.features.contains(needed))
    }

    /// Widens it to cover another's calls. Alternatives that differ only in circumstances become one.
    pub fn absorb(&mut self, other: &Self) {
        self.dtypes = self.dtypes.and(other.dtypes);
        for &new in &other.alternatives {
            let covers =
                |wide: Features, narrow: Features| narrow.triggers().contains(wide.triggers());
            match self.alternatives.iter_mut().find(|old| covers(**old, new) || covers(new, **old))
            {
                Some(old) => *old = *old & new,
                None => self.alternatives.push(new),
            }
        }
    }

    /// Makes it hold for a call with these traits, giving up as little as it can.
    pub fn widen(&mut self, features: Features) {
        let is_near = |old: &&mut Features| {
            features.contains(old.triggers()) && old.contains(INVALID) == features.contains(INVALID)
        };
        match self.alternatives.iter_mut().find(is_near) {
            Some(old) => *old = *old & features,
            None => self.alternatives.push(features.triggers()),
        }
    }

    /// Whether two runs' conditions look like those of one bug.
    pub fn resembles(&self, other: &Self) -> bool {
        let alike = |a: Features, b: Features| {
            a.contains(INVALID) == b.contains(INVALID)
                && (a.kinds().contains(b.kinds()) || b.kinds().contains(a.kinds()))
                && (a.kinds() == Features::NONE) == (b.kinds() == Features::NONE)
        };
        self.dtypes.iter().any(|dtype| other.dtypes.contains(dtype))
            && self.alternatives.iter().any(|&a| other.alternatives.iter().any(|&b| alike(a, b)))
    }

    /// A few words for a folder's name: the first alternative's triggers, or failing those a sole dtype.
    pub fn label(&self, operator: &Signature) -> String {
        let triggers = self
            .alternatives
            .first()
            .map(|features| features.triggers().names(operator))
            .unwrap_or_default();
        if triggers.is_empty() && self.dtypes.iter().count() <= 2 {
            self.dtypes.to_string()
        } else {
            triggers.join(" ")
        }
    }

    /// Such as `f16|bf16: channels-last input, alpha set; or NaN`.
    pub fn text(&self, operator: &Signature) -> String {
        // Ordinary input takes in every other valid call, but no invalid one.
        let is_ordinary = self.alternatives.contains(&Features::NONE);
        let alternatives: Vec<_> = (self.alternatives.iter())
            .filter(|features| !is_ordinary || features.contains(INVALID))
            .map(|features| features.names(operator).join(", "))
            .collect();
        let opening = if is_ordinary { format!("{ORDINARY}; or ") } else { String::new() };
        let traits = (!alternatives.is_empty()).then(|| opening + &alternatives.join("; or "));
        let known = Operator::of(operator).dtypes;
        let spared: Vec<_> = known.iter().filter(|&dtype| !self.dtypes.contains(dtype)).collect();
        let dtypes = match spared[..] {
            [] => return traits.unwrap_or_else(|| ORDINARY.into()),
            [only] if self.dtypes.iter().count() > 4 => format!("any dtype but {only}"),
            _ => self.dtypes.to_string(),
        };
        traits.map_or(dtypes.clone(), |traits| format!("{dtypes}: {traits}"))
    }
}

/// Reads what [`Condition::text`] writes.
pub fn parse(text: &str, operator: &Signature) -> Result<Condition, String> {
    let (dtypes, traits_text) = match text.split_once(':') {
        Some((head, rest)) => (dtype_set(head)?, rest),
        None if text.contains('|') => (dtype_set(text)?, ""),
        None => dtype_set(text).map_or((EVERY, text), |dtypes| (dtypes, "")),
    };
    let alternatives = traits_text
        .split(';')
        .map(str::trim)
        .filter(|part| !part.is_empty() || traits_text.trim().is_empty())
        .map(|part| traits(part.strip_prefix("or ").unwrap_or(part), Some(operator)));
    Ok(Condition { alternatives: alternatives.collect::<Result<_, _>>()?, dtypes })
}

fn dtype_set(text: &str) -> Result<DTypes, String> {
    let spared = text.trim().strip_prefix("any dtype but ");
    let names = spared.unwrap_or(text).split(['|', ',']).map(str::trim);
    let listed = names.filter(|name| !name.is_empty()).map(|name| {
        let hint = || suggestion(name, EVERY.iter().map(|dtype| dtype.name()));
        dtypes::parse(name).ok_or_else(|| format!("unknown dtype {name:?}{}", hint()))
    });
    let listed: Vec<_> = listed.collect::<Result<_, _>>()?;
    let is_meant = |dtype: &_| listed.is_empty() || listed.contains(dtype) != spared.is_some();
    Ok(EVERY.iter().filter(is_meant).fold(DTypes::default(), DTypes::with))
}

/// Traits with commas between them. Those of arguments need an operator.
pub fn traits(text: &str, operator: Option<&Signature>) -> Result<Features, String> {
    let mut named: Vec<_> =
        Features::named(operator.map_or(&[], |operator| &operator.parameters)).collect();
    let permuted = named.iter().filter(|(_, name)| name.contains("channels-last"));
    let permuted: Vec<_> = permuted
        .map(|(it, name)| (*it | UNUSUAL_ORDER, name.replace("channels-last", "permuted")))
        .collect();
    named.extend(permuted.into_iter().chain([(Features::NONE, ORDINARY.into())]));
    let plain = |name: &str| name.to_ascii_lowercase().replace(['_', '-', ' ', '\t'], "");
    let mut typed = text.split(',').map(str::trim).filter(|name| !name.is_empty());
    typed.try_fold(Features::NONE, |all, typed| {
        match named.iter().find(|(_, name)| plain(name) == plain(typed)) {
            Some(&(feature, _)) => Ok(all | feature),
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
    use crate::generate::Suite;

    #[test]
    fn a_condition_read_from_its_text_holds_for_its_call_and_prints_the_same() {
        let suite = Suite::new(&[], 1).unwrap();
        for case in (0..20_000).map(|index| suite.case(index).case) {
            let (traits, operator) = (Traits::of(&case, 0), case.nodes[0].operator);
            if !Operator::of(operator).dtypes.contains(traits.dtype) {
                continue;
            }
            let whole = Condition { alternatives: vec![traits.features], ..traits.condition() };
            let text = whole.text(operator);
            let read = parse(&text, operator).unwrap();
            assert!(read.holds_for(traits), "{}: {text}", operator.name);
            assert_eq!(read.text(operator), text);
        }
    }
}
