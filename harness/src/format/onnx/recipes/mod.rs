//! The ONNX nodes that stand for each operator.

mod elementwise;
mod indexing;
mod layers;
mod movement;
mod quantize;
mod reduce;
mod spatial;

use std::sync::LazyLock;

use super::builder::Value;
use super::call::Call;
use crate::case::Signature;
use crate::ops::Operators;

/// Gives the first result. It hands over any others through the call.
pub type Recipe = fn(&Call) -> Value;

/// Each with an operator's short name, or with the name of all its overloads.
type Recipes = &'static [(&'static str, Recipe)];

const FAMILIES: [Recipes; 7] = [
    elementwise::RECIPES,
    indexing::RECIPES,
    layers::RECIPES,
    movement::RECIPES,
    quantize::RECIPES,
    reduce::RECIPES,
    spatial::RECIPES,
];

fn names(operator: &Signature, name: &str) -> bool {
    !operator.is_primitive() && [operator.short_name, operator.base_name()].contains(&name)
}

pub fn of(operator: &Signature) -> Option<Recipe> {
    static BY_INDEX: LazyLock<Vec<Option<Recipe>>> = LazyLock::new(|| {
        let find = |operator| FAMILIES.into_iter().flatten().find(|it| names(operator, it.0));
        Operators::table().iter().map(|operator| Some(find(operator)?.1)).collect()
    });
    *BY_INDEX.get(operator.index)?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_recipe_is_for_some_operator() {
        for (name, _) in FAMILIES.into_iter().flatten() {
            assert!(Operators::table().iter().any(|operator| names(operator, name)), "{name}");
        }
    }
}
