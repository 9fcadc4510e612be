//! Chooses operators by the names that users type.

use super::Operators;
use crate::case::{Set, Signature};
use crate::support::text::suggestion;

impl Operators {
    /// The operators that match one of the globs; the standard ones if there are none.
    pub fn chosen(globs: &[String]) -> Result<Vec<&'static Signature>, String> {
        let mut operators: Vec<_> = Self::table()
            .iter()
            .filter(|it| globs.is_empty() && matches!(it.set, Set::Portable | Set::Defined))
            .collect();
        for glob in globs.iter().map(|glob| glob.trim()).filter(|glob| !glob.is_empty()) {
            operators.extend(Self::matching(glob)?);
        }
        operators.sort_by_key(|operator| operator.index);
        operators.dedup();
        if operators.is_empty() { Err("it names no operator".into()) } else { Ok(operators) }
    }

    /// The operators of a set, or those whose names, with or without namespace or overload, match a glob.
    ///
    /// Primitives have names like the tensor operators', so only `primitives`, their namespace or a whole name chooses them.
    pub fn matching(glob: &str) -> Result<Vec<&'static Signature>, String> {
        let pattern =
            glob::Pattern::new(glob).map_err(|error| format!("{glob:?} is not a glob: {error}"))?;
        let without_overload = |name: &'static str| name.split('.').next().unwrap_or(name);
        let matches = |operator: &&Signature| {
            let names = [operator.name, operator.short_name];
            if let Some(set) = Set::named(glob) {
                return operator.set == set;
            }
            if operator.is_primitive() {
                return names.contains(&glob)
                    || (glob.starts_with("executorch_prim::") && pattern.matches(operator.name));
            }
            names.into_iter().any(|name| pattern.matches(name) || glob == without_overload(name))
        };
        let operators: Vec<_> = Self::table().iter().filter(matches).collect();
        if operators.is_empty() {
            let names = Self::table().iter().map(|it| it.short_name);
            let names = names.flat_map(|name| [name, without_overload(name)]);
            let hint = suggestion(glob.trim_start_matches("aten::"), names);
            return Err(format!("no operator matches {glob:?}{hint} (`opgauge ops` lists them)"));
        }
        Ok(operators)
    }
}
