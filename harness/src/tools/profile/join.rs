//! Shares out what the counters rose by between two samples, in proportion to time.

use opgauge_runtime::internal::worker::profile::{Call, Profile, Sample};

/// What falls to some spans of the run.
#[derive(Clone, Debug, PartialEq)]
pub struct Share {
    pub calls: f64,
    pub nanoseconds: f64,
    pub samples: f64,
    pub lost: f64,
    pub counters: Vec<f64>,
}

impl Share {
    pub fn new(counters: usize) -> Self {
        Self {
            calls: 0.0,
            nanoseconds: 0.0,
            samples: 0.0,
            lost: 0.0,
            counters: vec![0.0; counters],
        }
    }

    pub fn add(&mut self, other: &Self, factor: f64) {
        self.calls += factor * other.calls;
        self.nanoseconds += factor * other.nanoseconds;
        self.samples += factor * other.samples;
        self.lost += factor * other.lost;
        self.counters.iter_mut().zip(&other.counters).for_each(|(sum, part)| *sum += factor * part);
    }
}

pub fn by_site(profile: &Profile) -> Vec<Share> {
    share_out(profile, &profile.calls, profile.sites.len())
}

/// The run in this many steps of equal length.
pub fn by_step(profile: &Profile, steps: usize) -> Vec<Share> {
    let length = u128::from(profile.end - profile.start);
    let edge = |step| profile.start + (length * u128::from(step) / steps as u128) as u64;
    let span = |step| Call { site: step, start: edge(step), end: edge(step + 1) };
    share_out(profile, &(0..steps as u64).map(span).collect::<Vec<_>>(), steps)
}

/// The whole run. Its samples include those that were taken just before and after it.
pub fn total(profile: &Profile) -> Share {
    let (samples, lost) = (profile.samples().len() as f64, profile.lost as f64);
    Share { samples, lost, ..by_step(profile, 1).remove(0) }
}

/// The spans are in order and apart, and each adds to the share that its `site` gives.
fn share_out(profile: &Profile, spans: &[Call], shares: usize) -> Vec<Share> {
    let mut shares = vec![Share::new(profile.counters.len()); shares];
    for span in spans {
        shares[span.site as usize].calls += 1.0;
        shares[span.site as usize].nanoseconds += (span.end - span.start) as f64;
    }
    let from = |time| spans[spans.partition_point(|span| span.end <= time)..].iter();
    let mut latest: Vec<Option<Sample>> = Vec::new();
    for sample in profile.samples() {
        if let Some(span) = from(sample.time).next().filter(|span| span.start <= sample.time) {
            shares[span.site as usize].samples += 1.0;
        }
        latest.resize(latest.len().max(sample.thread + 1), None);
        let previous = *latest[sample.thread].get_or_insert(sample);
        if sample.time <= previous.time {
            continue;
        }
        latest[sample.thread] = Some(sample);
        for span in from(previous.time).take_while(|span| span.start < sample.time) {
            let overlap = span.end.min(sample.time) - span.start.max(previous.time);
            let part = overlap as f64 / (sample.time - previous.time) as f64;
            let share = &mut shares[span.site as usize];
            share.lost += part * sample.lost_before as f64;
            for ((sum, now), then) in
                share.counters.iter_mut().zip(sample.totals).zip(previous.totals)
            {
                *sum += part * now.saturating_sub(*then) as f64;
            }
        }
    }
    shares
}
