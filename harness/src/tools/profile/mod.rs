//! A worker's profile, joined to operator boundaries and written for people and tools.

mod join;
mod page;
mod perfetto;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use opgauge_runtime::internal::plan::Plan;
use opgauge_runtime::internal::worker::profile::{Profile, Sampling, Site};
use serde::Serialize;

use crate::support::text::duration;
use crate::tensor::Typed;
use join::Share;

/// Positions among every source's counters.
const CPU_TIME: usize = 0;
const FAULTS: usize = 1;

/// What some part of the run cost.
#[derive(Serialize)]
struct Cost {
    calls: u64,
    seconds: f64,
    cpu_seconds: f64,
    faults: u64,
    samples: u64,
    lost: u64,
    counters: BTreeMap<String, u64>,
}

#[derive(Serialize)]
struct Row {
    operator: String,
    /// Only for a site: its first result's name and declared type.
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<String>,
    #[serde(flatten)]
    cost: Cost,
}

/// It serialises as the JSON report.
#[derive(Serialize)]
pub struct Report {
    version: u32,
    model: String,
    backend: String,
    source: String,
    rate: u64,
    executions: u32,
    notes: Vec<String>,
    #[serde(flatten)]
    total: Cost,
    /// Copying inputs and outputs, and the executor's own work.
    between_operators: Cost,
    /// Both with the slowest first.
    operators: Vec<Row>,
    sites: Vec<Row>,
    #[serde(skip)]
    profile: Profile,
}

impl Report {
    pub fn new(
        model: String,
        backend: String,
        plan: &Plan,
        sampling: Sampling,
        profile: Profile,
    ) -> Self {
        let empty = Share::new(profile.counters.len());
        let by_site = join::by_site(&profile);
        let (mut by_operator, mut within) = (BTreeMap::new(), empty.clone());
        for (site, share) in profile.sites.iter().zip(&by_site) {
            by_operator.entry(&site.operator).or_insert_with(|| empty.clone()).add(share, 1.0);
            within.add(share, 1.0);
        }
        let total = join::total(&profile);
        let mut between = total.clone();
        between.add(&within, -1.0);

        let cost = |share: &Share| Cost::new(share, &profile.counters);
        let row = |operator: &str, result, share| Row {
            operator: operator.into(),
            result,
            cost: cost(share),
        };
        let operators = by_operator.iter().map(|(operator, share)| row(operator, None, share));
        let sites = profile.sites.iter().zip(&by_site);
        let sites =
            sites.map(|(site, share)| row(&site.operator, Some(describe(plan, site)), share));
        Self {
            version: 1,
            model,
            backend,
            source: profile.source.clone(),
            rate: (1e9 / sampling.period_nanoseconds as f64).round() as u64,
            executions: sampling.repeat,
            notes: profile.notes.clone(),
            total: Cost { calls: profile.calls.len() as u64, ..cost(&total) },
            between_operators: Cost { calls: 0, ..cost(&between) },
            operators: slowest_first(operators),
            sites: slowest_first(sites),
            profile,
        }
    }

    fn title(&self) -> String {
        format!("{} on {}", self.model, self.backend)
    }

    fn summary(&self) -> String {
        let Cost { seconds, samples, lost, .. } = self.total;
        let plural = if self.executions == 1 { "" } else { "s" };
        format!(
            "{} execution{plural} in {}; {samples} samples at {} Hz ({}), {lost} lost",
            self.executions,
            duration(seconds),
            self.rate,
            self.source
        )
    }

    fn percent(&self, cost: &Cost) -> f64 {
        100.0 * cost.seconds / self.total.seconds.max(f64::MIN_POSITIVE)
    }

    /// Each counter's level in equal steps of the run, with its name: busy cores, or events a millisecond.
    fn tracks(&self, most_steps: usize) -> Vec<(String, Vec<f64>)> {
        let steps = ((self.total.seconds * self.rate as f64) as usize).clamp(1, most_steps);
        let shares = join::by_step(&self.profile, steps);
        let track = |(index, name): (usize, &String)| {
            let (name, scale) = match index {
                CPU_TIME => ("busy cores".into(), 1.0),
                _ => (format!("{name} per ms"), 1e6),
            };
            let level = |share: &Share| scale * share.counters[index] / share.nanoseconds.max(1.0);
            (name, shares.iter().map(level).collect())
        };
        self.profile.counters.iter().enumerate().map(track).collect()
    }
}

impl Cost {
    fn new(share: &Share, names: &[String]) -> Self {
        let whole = |count: f64| count.round() as u64;
        Self {
            calls: whole(share.calls),
            seconds: share.nanoseconds.max(0.0) / 1e9,
            cpu_seconds: whole(share.counters[CPU_TIME]) as f64 / 1e9,
            faults: whole(share.counters[FAULTS]),
            samples: whole(share.samples),
            lost: whole(share.lost),
            counters: names
                .iter()
                .cloned()
                .zip(share.counters.iter().copied().map(whole))
                .collect(),
        }
    }
}

fn slowest_first(rows: impl Iterator<Item = Row>) -> Vec<Row> {
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by(|a, b| b.cost.seconds.total_cmp(&a.cost.seconds));
    rows
}

fn describe(plan: &Plan, site: &Site) -> String {
    let value = site.result.strip_prefix('v').and_then(|index| index.parse().ok());
    match value.filter(|&value| value < plan.values.len()).and_then(|value| plan.tensor(value)) {
        Some(spec) => format!("{} {}", site.result, Typed(spec.meta.dtype(), spec.meta.sizes())),
        None => site.result.clone(),
    }
}
