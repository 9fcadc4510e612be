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
use crate::tensor::dtype::{ALL, DTypes};

/// Enough of an operator's cases to meet each layout in each dtype.
const SAMPLE: usize = 600;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    backend: BackendOptions,
    #[command(flatten)]
    suite: SuiteOptions,
}

/// For each dtype that an operator's first cases have, the letters of their layouts.
fn coverage(operator: &'static Signature, seed: u64) -> Vec<String> {
    let suite = Suite::of_one(operator, seed);
    let (mut dtypes, mut letters) = (DTypes::default(), ['-'; 3]);
    for case in suite.small_indices().take(SAMPLE).map(|index| suite.first_call(index).case) {
        let subject = case.nodes[0].subject();
        dtypes = subject.map_or(dtypes, |id| dtypes.with(case.tensors[id].dtype));
        for layout in case.tensors.iter().map(|tensor| Layout::of(&tensor.order) as usize) {
            letters[layout] = ['r', 'c', 'p'][layout];
        }
    }
    ALL.iter()
        .map(|it| if dtypes.contains(it) { String::from_iter(letters) } else { ".".into() })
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
            .try_for_each(|letters| write!(text, " {letters:>4}"))?;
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
