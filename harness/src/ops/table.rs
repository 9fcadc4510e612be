//! The table of operators.

use std::collections::HashMap;
use std::sync::{LazyLock, OnceLock};

use super::{Definition, FAMILIES, Scale};
use crate::case::{Set, Signature};
use crate::support::text::suggestion;
use crate::tensor::dtype::DTypes;

pub struct Operator {
    pub signature: &'static Signature,
    /// The dtypes in which PyTorch takes the call's first operand, or makes its result if it has none.
    pub dtypes: DTypes,
    pub definition: Box<dyn Definition>,
    /// The same for operators that do like work, such as reductions. Their kernels tend to share code.
    pub family: usize,
    /// No call of it is of a smaller scale.
    pub least_scale: Scale,
}

/// An operator of the user's.
pub struct Further {
    /// As a line of `signatures.txt`.
    pub signature: String,
    pub dtypes: DTypes,
    pub least_scale: Scale,
    pub definition: Box<dyn Definition>,
}

/// The built-in operators at their usual indices, and then the user's.
static EXTENDED: OnceLock<Operators> = OnceLock::new();

impl Operator {
    pub fn of(signature: &Signature) -> &'static Self {
        &Operators::table().by_index[signature.index]
    }
}

#[derive(Default)]
pub struct Operators {
    by_index: Vec<Operator>,
    /// Each full name, and each short one for the first operator that had it.
    by_name: HashMap<&'static str, &'static Signature>,
}

impl Operators {
    /// Those that this process knows.
    pub fn table() -> &'static Self {
        static TABLE: LazyLock<Operators> = LazyLock::new(Operators::built_in);
        EXTENDED.get().unwrap_or_else(|| &TABLE)
    }

    /// Adds the user's operators. A process can do that once.
    pub fn extend(further: Vec<Further>) -> Result<(), String> {
        let mut operators = Self::built_in();
        for Further { signature, dtypes, least_scale, definition } in further {
            let (line, family) = (&*signature.leak(), operators.len());
            let signature = operators.declare(line, Set::Defined).ok_or_else(|| {
                format!("there is an operator {} already", line.split(' ').next().unwrap_or(line))
            })?;
            operators.add(Operator { signature, dtypes, definition, family, least_scale });
        }
        EXTENDED.set(operators).map_err(|_| "a process can define operators only once".into())
    }

    fn built_in() -> Self {
        let members = FAMILIES.into_iter().enumerate().flat_map(|(family, entries)| {
            entries.iter().map(move |entry| (entry.name, (family, *entry)))
        });
        let mut entries: HashMap<_, _> = members.collect();
        let mut operators = Self::default();
        let mut set = Set::Portable;
        let lines = include_str!("signatures.txt").lines();
        for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
            if let Some(name) = line.strip_prefix('[') {
                set = Set::named(name.trim_end_matches(']')).expect("a set's name is known");
                continue;
            }
            let signature = operators.declare(line, set).unwrap_or_else(|| panic!("bad: {line}"));
            let entry = entries.remove(signature.name).or(entries.remove(signature.short_name));
            let (family, entry) =
                entry.unwrap_or_else(|| panic!("{} is in no family", signature.name));
            operators.add(Operator {
                signature,
                dtypes: entry.dtypes,
                definition: Box::new(entry),
                family,
                least_scale: Scale::Small,
            });
        }
        assert!(entries.is_empty(), "these have no signature: {:?}", entries.keys());
        operators
    }

    /// The signature of the next operator to be added; `None` if the line is bad or its name is taken.
    fn declare(&self, line: &'static str, set: Set) -> Option<&'static Signature> {
        let mut signature = Signature::parse(line, set, self.len())?;
        // A later release might take the short name of a user's operator.
        if set == Set::Defined || self.by_name.contains_key(signature.short_name) {
            signature.short_name = signature.name;
        }
        self.named(signature.name).is_none().then(|| &*Box::leak(signature.into()))
    }

    fn add(&mut self, operator: Operator) {
        let signature = operator.signature;
        self.by_name.extend([(signature.name, signature), (signature.short_name, signature)]);
        self.by_index.push(operator);
    }

    pub fn len(&self) -> usize {
        self.by_index.len()
    }

    pub fn at(&self, index: usize) -> &'static Signature {
        self.by_index[index].signature
    }

    pub fn iter(&self) -> impl Iterator<Item = &'static Signature> {
        self.by_index.iter().map(|operator| operator.signature)
    }

    /// By its full name or its short one.
    pub fn named(&self, name: &str) -> Option<&'static Signature> {
        self.by_name.get(name).copied()
    }

    /// The same, with the nearest name in place of none, worded for the end of a message.
    pub fn find(&self, name: &str) -> Result<&'static Signature, String> {
        let names = self.iter().map(|it| it.short_name);
        let is_foreign =
            |space: &str| !self.iter().any(|it| it.name.split("::").next() == Some(space));
        self.named(name).ok_or_else(|| match name.split_once("::") {
            Some((space, _)) if is_foreign(space) => {
                "; --define names the file of your own operators".into()
            }
            _ => suggestion(name.trim_start_matches("aten::"), names),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_operator_has_a_kernel_and_atens_have_their_short_names() {
        let registry = opgauge_runtime::Registry::portable();
        for Signature { name, short_name, .. } in Operators::table().iter() {
            assert!(registry.operators().any(|kernel| kernel == *name), "{name}");
            assert!(name.strip_prefix("aten::").is_none_or(|short| short == *short_name), "{name}");
        }
    }

    #[test]
    fn a_namesake_in_another_namespace_is_another_operator() {
        let mut operators = Operators::built_in();
        assert!(operators.declare("aten::add.out self:tensor -> 1", Set::Optimized).is_none());
        let signature =
            operators.declare("other::add.out self:tensor -> 1", Set::Optimized).unwrap();
        let entry = FAMILIES[0][0];
        operators.add(Operator {
            signature,
            dtypes: entry.dtypes,
            definition: Box::new(entry),
            family: 0,
            least_scale: Scale::Small,
        });
        assert_eq!(operators.named("add.out").unwrap().name, "aten::add.out");
        assert_eq!(operators.named(signature.short_name).unwrap().name, "other::add.out");
    }
}
