//! One HTML page that needs nothing else: a timeline, the counters under it, and bars by operator.

use std::collections::HashMap;
use std::fmt::Write;

use anyhow::Result;
use minijinja::{Environment, Value, context};

use super::Report;
use crate::support::text::duration;

/// The width of the timeline's drawings, in their own units.
const WIDTH: f64 = 1000.0;
/// The last lane is shared by all the remaining operators.
const LANES: usize = 10;
const MOST_STEPS: usize = 500;
const MOST_SITES: usize = 25;

/// Calls in one lane that are too close to tell apart.
struct Mark {
    start: u64,
    end: u64,
    nanoseconds: u64,
    calls: usize,
    site: usize,
}

impl Report {
    pub fn page(&self) -> Result<String> {
        let lanes: HashMap<_, _> = (self.operators.iter().enumerate())
            .map(|(rank, row)| (row.operator.as_str(), rank.min(LANES - 1)))
            .collect();
        let row = |name: &str, result: &str, cost| {
            let lane = lanes.get(name).copied().unwrap_or(LANES - 1);
            let percent = format!("{:.2}", self.percent(cost));
            context! { name => name, result => result, lane => lane, percent => percent, cells => self.cells(cost) }
        };
        let sites = self.sites.iter().take(MOST_SITES);
        let sites =
            sites.map(|site| row(&site.operator, site.result.as_deref().unwrap_or(""), &site.cost));
        let ticks = (1..=4).map(|quarter| duration(self.total.seconds * f64::from(quarter) / 4.0));
        let values = context! {
            title => self.title(),
            summary => self.summary(),
            notes => self.notes.clone(),
            lanes => self.lanes(&lanes),
            tracks => self.tracks(MOST_STEPS).iter().map(|(name, levels)| chart(name, levels)).collect::<Vec<_>>(),
            ticks => ticks.collect::<Vec<_>>(),
            headings => self.headings(),
            operators => self.rows().map(|(name, cost)| row(name, "", cost)).collect::<Vec<_>>(),
            sites => sites.collect::<Vec<_>>(),
        };
        // The name's ending turns escaping on.
        Ok(Environment::new().render_named_str("page.html", include_str!("page.html"), values)?)
    }

    fn lanes(&self, lane_of: &HashMap<&str, usize>) -> Vec<Value> {
        let profile = &self.profile;
        let scale = WIDTH / (profile.end - profile.start).max(1) as f64;
        let mut lanes: Vec<Vec<Mark>> =
            self.operators.iter().take(LANES).map(|_| Vec::new()).collect();
        for call in &profile.calls {
            let (site, nanoseconds) = (call.site as usize, call.end - call.start);
            let marks = &mut lanes[lane_of[profile.sites[site].operator.as_str()]];
            match marks.last_mut() {
                Some(last) if (call.end - last.start) as f64 * scale < 2.0 => {
                    (last.end, last.calls) = (call.end, last.calls + 1);
                    last.nanoseconds += nanoseconds;
                }
                _ => marks.push(Mark {
                    start: call.start,
                    end: call.end,
                    nanoseconds,
                    calls: 1,
                    site,
                }),
            }
        }
        let drawn = |mark: &Mark| {
            let (site, time) = (&profile.sites[mark.site], duration(mark.nanoseconds as f64 / 1e9));
            context! {
                x => format!("{:.2}", ((mark.start - profile.start) as f64 * scale).min(WIDTH - 1.0)),
                width => format!("{:.2}", (mark.nanoseconds as f64 * scale).max(1.0)),
                tip => match mark.calls {
                    1 => format!("{} → {}: {time}", site.operator, site.result),
                    calls => format!("{calls} calls: {time}"),
                },
            }
        };
        let lane = |(rank, marks): (usize, &Vec<Mark>)| {
            let name = match self.operators.len() - rank {
                others @ 2.. if rank == LANES - 1 => format!("{others} other operators"),
                _ => self.operators[rank].operator.clone(),
            };
            context! { name => name, marks => marks.iter().map(drawn).collect::<Vec<_>>() }
        };
        lanes.iter().enumerate().map(lane).collect()
    }
}

/// A counter's outline, in a box that is 100 high.
fn chart(name: &str, levels: &[f64]) -> Value {
    let (peak, step) = (levels.iter().copied().fold(0.0, f64::max), WIDTH / levels.len() as f64);
    let mut path = String::from("M0 100");
    for (index, level) in levels.iter().enumerate() {
        let (top, right) =
            (100.0 - 100.0 * level / peak.max(f64::MIN_POSITIVE), step * (index + 1) as f64);
        _ = write!(path, "V{top:.1}H{right:.1}");
    }
    let decimals = if peak < 100.0 { 2 } else { 0 };
    context! { name => name, path => path + "V100Z", peak => format!("{peak:.decimals$}") }
}
