//! The run as a timeline for Perfetto: a slice for each call, and a track for each counter.

use std::io;

use serde_json::json;

use super::Report;
use crate::trace::timeline::Timeline;

const MOST_POINTS: usize = 100_000;

impl Report {
    pub fn perfetto(&self) -> io::Result<Vec<u8>> {
        let (profile, mut timeline) = (&self.profile, Timeline::new(Vec::new(), &self.title())?);
        let microseconds = |from: u64, to: u64| (to - from) as f64 / 1e3;
        let track = timeline.track("operators")?;
        for call in &profile.calls {
            let site = &profile.sites[call.site as usize];
            let (start, length) =
                (microseconds(profile.start, call.start), microseconds(call.start, call.end));
            timeline.slice(track, &site.operator, start, length, json!({"result": site.result}))?;
        }
        for (name, levels) in self.tracks(MOST_POINTS) {
            let step = microseconds(profile.start, profile.end) / levels.len() as f64;
            // A last point ends the last step.
            for (index, level) in levels.into_iter().chain([0.0]).enumerate() {
                timeline.counter(&name, step * index as f64, level)?;
            }
        }
        timeline.finish()
    }
}
