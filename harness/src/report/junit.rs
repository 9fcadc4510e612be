//! The report as JUnit XML: a test for each finding and each problem, and for each operator that has neither.

use std::time::Duration;

use anyhow::Result;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::Report;
use super::blockers::{Blocker, Kind};
use crate::support::text::printable_lines;

pub fn document(report: &Report) -> Result<String> {
    let test = |operator: &str, name: &str, status| {
        let mut test = TestCase::new(name, status);
        test.set_classname(operator);
        test
    };
    let failure = |kind: &str, message: &str, description: String| {
        let mut status = TestCaseStatus::non_success(NonSuccessKind::Failure);
        status.set_type(kind).set_message(message).set_description(description);
        status
    };
    let mut suite = TestSuite::new(format!("opgauge {}", report.backend));
    suite.set_time(Duration::try_from_secs_f64(report.seconds).unwrap_or_default());
    for entry in &report.findings {
        let description = format!("{}\n\n{}\n{}", entry.detail, entry.fixture, entry.rerun);
        let status = failure(&entry.symptom.to_string(), &entry.detail, description);
        let name = format!("{} ({})", entry.headline(), entry.folder);
        let mut test = test(&entry.operator, &name, status);
        test.set_system_err(&entry.stderr);
        suite.add_test_case(test);
    }
    let blockers = report.blockers();
    for Blocker { kind, operator, headline, detail } in &blockers {
        let status = match kind {
            Kind::Incomplete => {
                let mut status = TestCaseStatus::non_success(NonSuccessKind::Error);
                status.set_message(headline);
                status
            }
            _ => failure(&format!("{kind:?}").to_lowercase(), headline, detail.clone()),
        };
        suite.add_test_case(test(
            if operator.is_empty() { "opgauge" } else { operator },
            headline,
            status,
        ));
    }
    for (operator, counts) in &report.operators {
        if report.findings.iter().any(|entry| entry.operator == *operator)
            || blockers.iter().any(|blocker| blocker.operator == *operator)
        {
            continue;
        }
        let is_checked = counts.pass + counts.fail > 0;
        let mut status =
            if is_checked { TestCaseStatus::success() } else { TestCaseStatus::skipped() };
        status.set_message(if is_checked {
            counts.to_string()
        } else {
            format!("{counts}: {}", report.why_unjudged(operator))
        });
        suite.add_test_case(test(operator, operator, status));
    }

    let mut document = quick_junit::Report::new("opgauge");
    document.add_test_suite(suite);
    Ok(printable_lines(&document.to_string()?))
}
