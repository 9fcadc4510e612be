//! The report of a profile whose numbers can be followed by hand.

use opgauge_runtime::internal::worker::profile::{Call, SourceChoice};
use serde_json::json;

use super::*;

const HOSTILE: &str = "</title><script>alert(1)</script>\"\u{1b}[2J";

/// Times are in microseconds here: `a` runs 100–300 and 600–700, and `b` 300–500.
fn profile() -> Profile {
    let site =
        |operator: &str, result: &str| Site { operator: operator.into(), result: result.into() };
    let call = |site, start: u64, end: u64| Call { site, start: 1000 * start, end: 1000 * end };
    let sample =
        |thread, lost, time: u64, cpu: u64, faults| [thread, lost, 1000 * time, 1000 * cpu, faults];
    Profile {
        source: "test".into(),
        counters: vec!["cpu-nanoseconds".into(), "page-faults".into()],
        notes: vec![HOSTILE.into()],
        sites: vec![site("a", "v1"), site(HOSTILE, HOSTILE), site("a", "v2")],
        calls: vec![call(0, 100, 300), call(1, 300, 500), call(2, 600, 700)],
        start: 0,
        end: 800_000,
        lost: 6,
        sample_words: [
            sample(0, 0, 0, 0, 0),
            sample(0, 0, 200, 200, 10),
            sample(1, 0, 300, 0, 0),
            sample(0, 6, 500, 500, 40),
            sample(1, 0, 400, 100, 7),
            sample(0, 0, 800, 800, 43),
        ]
        .concat(),
    }
}

fn report(profile: Profile) -> Report {
    let sampling =
        Sampling { source: SourceChoice::Any, period_nanoseconds: 200_000, warmup: 0, repeat: 1 };
    Report::new(HOSTILE.into(), "portable".into(), &Plan::default(), sampling, profile)
}

#[test]
fn counters_and_losses_are_shared_out_by_time_for_each_thread() {
    let report = report(Profile::decode(&profile().encode()).unwrap());
    let numbers = |cost: &Cost| {
        json!([cost.calls, cost.seconds, cost.cpu_seconds, cost.faults, cost.samples, cost.lost])
    };
    assert_eq!(numbers(&report.operators[0].cost), json!([2, 300e-6, 300e-6, 5 + 10 + 1, 1, 2]));
    assert_eq!(numbers(&report.operators[1].cost), json!([1, 200e-6, 300e-6, 20 + 7, 2, 4]));
    assert_eq!(numbers(&report.between_operators), json!([0, 300e-6, 300e-6, 5 + 1 + 1, 3, 0]));
    assert_eq!(numbers(&report.total), json!([3, 800e-6, 900e-6, 50, 6, 6]));
    assert_eq!(report.tracks(100)[0], ("busy cores".into(), vec![1.0, 1.5, 1.0, 1.0]));
}

#[test]
fn names_stay_text() {
    let report = report(profile());
    let page = report.page().unwrap();
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script"));
    assert!(!report.to_string().contains('\u{1b}'));
    serde_json::from_slice::<serde_json::Value>(&report.perfetto().unwrap()).unwrap();
}

proptest::proptest! {
    #![proptest_config(crate::seeded(500))]

    #[test]
    fn a_damaged_profile_is_refused_or_reported(at: proptest::sample::Index, byte: u8) {
        let mut bytes = profile().encode();
        *at.get_mut(&mut bytes) = byte;
        if let Ok(report) = Profile::decode(&bytes).map(report) {
            assert!(report.to_string().contains("total") && report.page().is_ok());
        }
    }
}
