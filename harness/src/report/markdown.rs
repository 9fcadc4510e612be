//! The report as one Markdown page.

use super::{Entry, Report};
use crate::findings::Exportable;
use crate::oracle::Symptom;
use crate::support::text::{counted, printable};

/// One line in which nothing is markup.
pub fn escaped(text: &str) -> String {
    let escape = |c: char| match c {
        '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '&' | '~' | '$' => format!("\\{c}"),

        _ => c.into(),
    };
    printable(text).chars().map(escape).collect()
}

fn place(entry: &Entry, shows_export: bool) -> String {
    let exportable = match entry.exportable {
        Exportable::Yes => "yes",
        Exportable::No => "no",
        Exportable::Unknown => "not established",
    };
    let export = if shows_export { format!("Export: {exportable}. ") } else { String::new() };
    format!("{export}Case: {}", entry.folder)
}

fn item(number: usize, title: &str, members: &[&Entry], shows_export: bool) -> String {
    let place = |entry| place(entry, shows_export);
    let (best, others) = (members[0], &members[1..]);
    let mut lines =
        vec![format!("{} ({}): {}", best.headline(), best.condition, best.detail), place(best)];
    // One check can refuse calls of every operator.
    if best.symptom == Symptom::Refused && !others.is_empty() {
        lines.push(format!(
            "Also: {}",
            others.iter().map(|it| it.short_name()).collect::<Vec<_>>().join(", ")
        ));
    } else {
        lines.extend(
            others
                .iter()
                .map(|it| format!("Also {} ({}). {}", it.short_name(), it.condition, place(it))),
        );
    }
    let indent = " ".repeat(number.ilog10() as usize + 3);
    let lines: String = lines.iter().map(|line| format!("{indent}- {}\n", escaped(line))).collect();
    format!("{number}. **{}**\n{lines}", escaped(title.trim()))
}

/// It leaves out the time, so that the same results give the same page.
pub fn page(report: &Report) -> String {
    let mut page = format!("# Findings on {}\n\n", escaped(&report.backend_version));
    page += &format!(
        "Written by `opgauge --markdown`. {} of {} cases failed: {} in {}, the worst first.\n",
        report.counts.fail,
        report.counts.total(),
        counted(report.findings.len() as u64, "finding"),
        counted(report.groups.len() as u64, "group")
    );
    let shows_export = !report.profile.onnx_rules;
    if shows_export {
        page += "\"Export\" says whether an ordinary `torch.export` leads to the finding.\n";
    }
    let blockers = report.blockers();
    if !blockers.is_empty() {
        page += "\n## Problems with the run\n\n";
        page.extend(blockers.iter().map(|blocker| format!("- {}\n", escaped(&blocker.headline))));
    }
    let mut harm = None;
    for (position, group) in report.groups.iter().enumerate() {
        if harm.replace(group.harm) != Some(group.harm) {
            page += &format!("\n## {}\n\n", group.harm.heading());
        }
        page += &item(position + 1, &group.title, &report.members(group), shows_export);
    }
    page
}
