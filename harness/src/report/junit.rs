//! The report as JUnit XML: a test for each finding and mended failure, and for each operator that has neither.

use std::time::Duration;

use anyhow::Result;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::Report;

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
    for known in report.mended() {
        let status = failure("mended", "a known failure now passes", known.reason.clone());
        let name = format!("{} now passes: {}", known.operator, known.condition);
        suite.add_test_case(test(&known.operator, &name, status));
    }
    for (operator, counts) in &report.operators {
        if report.findings.iter().any(|entry| entry.operator == *operator)
            || report.mended().any(|known| known.operator == *operator)
        {
            continue;
        }
        let is_checked = counts.pass + counts.fail > 0;
        let mut status =
            if is_checked { TestCaseStatus::success() } else { TestCaseStatus::skipped() };
        status.set_message(counts.to_string());
        suite.add_test_case(test(operator, operator, status));
    }
    if report.interrupted {
        let mut status = TestCaseStatus::non_success(NonSuccessKind::Error);
        status.set_message("the run was interrupted, or its backend was lost");
        suite.add_test_case(test("opgauge", "the run finishes", status));
    }
    let mut document = quick_junit::Report::new("opgauge");
    document.add_test_suite(suite);
    Ok(document.to_string()?)
}
