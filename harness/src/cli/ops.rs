//! `opgauge ops`

use std::fmt::Write;

use anyhow::Result;
use clap::Args;
use opgauge_runtime::internal::faulty;

use super::options::{BackendOptions, SuiteOptions};
use super::{Status, print};
use crate::backend::Spec;
use crate::case::Signature;
use crate::generate::Suite;
use crate::tensor::Layout;
use crate::tensor::dtype::{ALL, DType};

/// Enough of an operator's cases to meet each layout in each dtype.
const SAMPLE: u64 = 600;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    backend: BackendOptions,
    #[command(flatten)]
    suite: SuiteOptions,
}

/// For each dtype, the letters of the layouts that an operator's first cases have.
fn coverage(operator: &'static Signature, seed: u64) -> Vec<(DType, String)> {
    let suite = Suite { operators: vec![operator], seed };
    let mut seen: Vec<_> = ALL.iter().map(|dtype| (dtype, [false; 3])).collect();
    for case in (0..SAMPLE).map(|index| suite.first_call(index).case) {
        let dtype = case.nodes[0].subject().map(|id| case.tensors[id].dtype);
        let Some((_, layouts)) = seen.iter_mut().find(|(known, _)| Some(*known) == dtype) else {
            continue;
        };
        for order in case.tensors.iter().map(|tensor| &tensor.order) {
            layouts[Layout::of(order) as usize] = true;
        }
    }
    let letters = |layouts: [bool; 3]| {
        layouts
            .iter()
            .zip("rcp".chars())
            .map(|(&seen, letter)| if seen { letter } else { '-' })
            .collect()
    };
    seen.into_iter()
        .map(|(dtype, layouts)| {
            (dtype, if layouts == [false; 3] { ".".into() } else { letters(layouts) })
        })
        .collect()
}

pub fn run(arguments: Arguments) -> Result<Status> {
    let (suite, backend) = (arguments.suite.suite()?, arguments.backend.resolve()?);
    let runner = backend.start()?;
    let width = suite.operators.iter().map(|operator| operator.name.len()).max().unwrap_or(0);
    let mut text = format!("{:width$}", "operator");
    ALL.iter().try_for_each(|dtype| write!(text, " {dtype:>4}"))?;
    for operator in &suite.operators {
        write!(text, "\n{:width$}", operator.name)?;
        coverage(operator, suite.seed)
            .iter()
            .try_for_each(|(_, letters)| write!(text, " {letters:>4}"))?;
        text +=
            if runner.description().has(operator.name) { "" } else { "  missing from the backend" };
    }
    let present =
        suite.operators.iter().filter(|operator| runner.description().has(operator.name)).count();
    writeln!(
        text,
        "\n\nLayouts generated: r row-major, c channels-last, p any other permutation. A dot is a dtype that PyTorch lacks."
    )?;
    writeln!(
        text,
        "{} has {present} of these {} operators.",
        runner.description().version,
        suite.operators.len()
    )?;
    if *backend.spec.innermost() == Spec::BuiltIn("faulty") {
        writeln!(text, "\nIts planted bugs:")?;
        faulty::BUGS.iter().try_for_each(|bug| {
            writeln!(text, "  {:24} {:40} {}", bug.name, bug.operator, bug.description)
        })?;
    }
    print(text).map(|()| Status::Success)
}
