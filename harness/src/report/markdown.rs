//! The report as one Markdown page.

use super::{Entry, Report};
use crate::findings::Exportable;
use crate::support::text::printable;

/// One line, or a table's cell, in which nothing is markup.
pub fn escaped(text: &str) -> String {
    let escape = |c: char| match c {
        '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '&' | '~' | '$' => format!("\\{c}"),

        _ => c.into(),
    };
    printable(text).chars().map(escape).collect()
}

fn row(entry: &Entry) -> String {
    let exportable = match entry.exportable {
        Exportable::Yes => "yes",
        Exportable::No => "no",
        Exportable::Unknown => "?",
    };
    let operator =
        entry.operator.split_once("::").map_or(entry.operator.as_str(), |(_, short)| short);
    let cells = [
        operator,
        &entry.symptom.to_string(),
        &entry.condition,
        &entry.detail,
        exportable,
        &entry.folder,
    ];
    format!("| {} |\n", cells.map(escaped).join(" | "))
}

/// It leaves out the time, so that the same results give the same page.
pub fn page(report: &Report) -> String {
    let mut page = format!("# Findings on {}\n\n", escaped(&report.backend_version));
    page += &format!(
        "Written by `opgauge --markdown`. {} of {} cases failed. ",
        report.counts.fail,
        report.counts.total()
    );
    page += "\"Export\" says whether an ordinary `torch.export` produces the program.\n";
    let blockers = report.blockers();
    if !blockers.is_empty() {
        page += "\n## Problems with the run\n\n";
        page.extend(blockers.iter().map(|blocker| format!("- {}\n", escaped(&blocker.headline))));
    }
    for (title, entries) in report.groups() {
        let operators: std::collections::BTreeSet<_> =
            entries.iter().map(|entry| &entry.operator).collect();
        page += &format!("\n## {title}: {} in {} operators\n\n", entries.len(), operators.len());
        page += "| Operator | Symptom | When | What | Export | Case |\n|---|---|---|---|---|---|\n";
        page.extend(entries.into_iter().map(row));
    }
    page
}
