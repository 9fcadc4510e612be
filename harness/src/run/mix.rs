//! The variants of case that a backend gets.

use std::time::Duration;

use anyhow::Result;

use super::Budget;
use crate::backend::{Spec, Target};
use crate::case::Set;
use crate::format::onnx;
use crate::generate::{GRAPH_SHARE, Quantizer, Suite};
use crate::ops::Operators;

/// An export takes as long as ten thousand other cases, and one that fails takes ten more.
const USUALLY_EXPORTED: f64 = 1.0 / 40_000.0;
/// A run that is given this long has time for more.
const LONG: Duration = Duration::from_secs(60);
const EXPORTED_IF_LONG: f64 = 1.0 / 3000.0;

/// The share of all cases that go through the real exporter.
fn exported_share(budget: Budget) -> f64 {
    match budget {
        // Starting the exporter would take longer than the run.
        Budget::Cases(..2000) => 0.0,
        Budget::Cases(cases) => (USUALLY_EXPORTED + 12.0 / cases as f64).min(1.0 / 500.0),
        Budget::Time(time) if time >= LONG => EXPORTED_IF_LONG,
        _ => USUALLY_EXPORTED,
    }
}

/// Adds the operators that a backend gets beyond the standard ones, where the user has chosen none.
pub fn add_own_operators(suite: &mut Suite, backend: &Target) {
    suite.include(backend.expectations.scope.beyond_default.iter().copied());
    if backend.capabilities.takes_onnx {
        suite.include(Operators::table().iter().filter(|it| onnx::has(it)));
    }
    if backend.capabilities.exports() {
        suite.include_layers();
    }
}

/// Completes the suite's mix, which holds what the user asked for. `jobs` runners will follow.
pub fn fit_mix(suite: &mut Suite, backend: &Target, budget: Budget, jobs: usize) -> Result<()> {
    let (mix, scope) = (&mut suite.mix, &backend.expectations.scope);
    mix.rewrites_graphs = backend.capabilities.rewrites_graphs;
    mix.is_for_onnx = backend.capabilities.takes_onnx;
    mix.unwanted = suite
        .operators
        .iter()
        .copied()
        .filter(|it| scope.excludes_operator(it).is_some() || (mix.is_for_onnx && !onnx::has(it)))
        .collect();
    match backend.spec {
        _ if backend.has_quantizer(jobs)? => mix.quantizer = Some(Quantizer::Backends),
        _ if mix.is_for_onnx => mix.quantizer = Some(Quantizer::BuiltIn),
        Spec::Delegate(_) => {}
        _ if mix.rewrites_graphs => mix.quantizer = Some(Quantizer::BuiltIn),
        Spec::ExecuTorch if suite.operators.iter().all(|it| it.set == Set::Defined) => {}
        Spec::ExecuTorch if mix.only_models => mix.exported = 1.0,
        // A build of the user's needs no wheel, and so may have no exporter.
        Spec::ExecuTorch if backend.tools.executorch.is_some() => {}
        Spec::ExecuTorch => mix.exported = exported_share(budget) / GRAPH_SHARE,
        _ => {}
    }
    if mix.exported > 0.0 {
        let runner = backend.start()?;
        // The exporter is known to replace the others.
        let kept =
            suite.operators.iter().copied().filter(|it| !it.is_rewritten && it.set != Set::Defined);
        mix.lacking = kept.filter(|it| !runner.description().has(it.name)).collect();
    }
    Ok(())
}
