//! What the harness knows of each operator: how to draw a call, and what a right answer is.
//!
//! Nothing here shares code with the kernels, so a mistake in one shows against the other.

mod call;
mod complex;
mod draw;
mod elementwise;
mod fill;
mod lanes;

mod binary;
mod convolution;
mod create;
mod fourier;
mod grid;
mod indexing;
mod join;
mod matrix;
mod normalise;
mod pad;
mod pool;
mod primitive;
mod random;
mod reduce;
mod resample;
mod select;
mod unary;
mod view;

use std::sync::LazyLock;

pub use call::{Answer, Call, Notes, Rejection, with_element_limit};
pub use draw::{Draw, Style};
pub use elementwise::promote;
pub use fill::{CLASSES, Class, EDGES, Fill};

use crate::case::{Arg, Signature};
use crate::tensor::dtype::DTypes;

#[derive(Clone, Copy)]
pub struct Operator {
    name: &'static str,
    /// The dtypes in which PyTorch takes the call's first operand, or makes its result if it has none.
    pub dtypes: DTypes,
    /// Proposes arguments. It may propose an invalid call: the oracle is the judge of that.
    pub draw: fn(&mut Draw) -> Vec<Arg>,
    /// Gives what each result may hold, then each buffer that the call changes.
    pub oracle: fn(&Call) -> Answer,
}

const fn op(
    name: &'static str,
    dtypes: DTypes,
    draw: fn(&mut Draw) -> Vec<Arg>,
    oracle: fn(&Call) -> Answer,
) -> Operator {
    Operator { name, dtypes, draw, oracle }
}

const FAMILIES: [&[Operator]; 18] = [
    binary::OPERATORS,
    convolution::OPERATORS,
    create::OPERATORS,
    fourier::OPERATORS,
    grid::OPERATORS,
    indexing::OPERATORS,
    join::OPERATORS,
    matrix::OPERATORS,
    normalise::OPERATORS,
    pad::OPERATORS,
    pool::OPERATORS,
    primitive::OPERATORS,
    random::OPERATORS,
    reduce::OPERATORS,
    resample::OPERATORS,
    select::OPERATORS,
    unary::OPERATORS,
    view::OPERATORS,
];

impl Operator {
    pub fn of(signature: &Signature) -> &'static Self {
        static BY_INDEX: LazyLock<Vec<&Operator>> = LazyLock::new(|| {
            let find = |signature: &Signature| {
                let found = FAMILIES
                    .into_iter()
                    .flatten()
                    .find(|operator| operator.name == signature.short_name());
                found.unwrap_or_else(|| {
                    panic!("{} has a signature but no entry in a family", signature.name)
                })
            };
            Signature::all().iter().map(find).collect()
        });
        BY_INDEX[signature.index]
    }

    /// Whether it works values out, as against moving or making them.
    pub fn computes(&self) -> bool {
        let families = [
            binary::OPERATORS,
            convolution::OPERATORS,
            grid::OPERATORS,
            matrix::OPERATORS,
            normalise::OPERATORS,
            pool::OPERATORS,
            reduce::OPERATORS,
            resample::OPERATORS,
            select::OPERATORS,
            unary::OPERATORS,
        ];
        families.into_iter().flatten().any(|other| other.name == self.name)
    }

    /// Whether its results are drawn at random.
    pub fn is_random(&self) -> bool {
        random::OPERATORS.iter().any(|other| other.name == self.name)
    }

    /// Whether its operands are matched element by element, so that unequal shapes mean broadcasting.
    pub fn broadcasts(&self) -> bool {
        binary::OPERATORS.iter().any(|other| other.name == self.name)
            || ["copy.out", "copy_", "masked_select.out"].contains(&self.name)
    }
}

/// A call's arguments, each converted to an [`Arg`].
macro_rules! args {
    ($($arg:expr),* $(,)?) => { vec![$($crate::case::Arg::from($arg)),*] };
}
use args;

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn each_signature_has_one_entry_and_a_kernel() {
        let mut entries: Vec<_> =
            FAMILIES.into_iter().flatten().map(|operator| operator.name).collect();
        let mut signatures: Vec<_> = Signature::all().iter().map(Signature::short_name).collect();
        entries.sort_unstable();
        signatures.sort_unstable();
        assert_eq!(entries, signatures);

        let registry = opgauge_runtime::Registry::portable();
        let kernels: BTreeSet<_> = registry.operators().collect();
        let missing: Vec<_> = Signature::all()
            .iter()
            .map(|signature| signature.name)
            .filter(|name| !kernels.contains(name))
            .collect();
        assert_eq!(missing, [""; 0]);
    }
}
