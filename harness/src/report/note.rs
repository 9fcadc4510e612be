//! The note in a finding's folder, written to be pasted into a bug report.

use super::markdown::escaped;
use super::{Entry, Report};
use crate::findings::Exportable;
use crate::support::text::printable_lines;

/// A fenced block that the text cannot close early.
pub fn fenced(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}\n{}\n{fence}\n", printable_lines(text).trim_end())
}

pub fn note(report: &Report, entry: &Entry, steps: usize) -> String {
    let exportable = match entry.exportable {
        Exportable::Yes => "yes",
        Exportable::No => "no",
        Exportable::Unknown => "not established",
    };
    let mut note =
        format!("# `{}`{}\n\n", entry.operator, &entry.headline()[entry.operator.len()..]);
    note +=
        &format!("- Backend: {}\n- When: {}\n", escaped(&report.backend_version), entry.condition);
    note += &format!(
        "- Reachable with `torch.export`: {exportable} ({})\n",
        escaped(&entry.exportable_because)
    );
    if let Some(how) = &entry.pytorch_bug {
        note += &format!("- PyTorch 2.15 has a bug of its own on such calls: {how}\n");
    }
    note += &format!(
        "- Found by opgauge {} in {} cases, such as `{}` of seed {}\n\n",
        env!("CARGO_PKG_VERSION"),
        entry.cases,
        entry.origin,
        report.seed
    );
    note += &format!("## What happens\n\n{}\n", fenced(&entry.detail));
    if !entry.stderr.trim().is_empty() {
        note += &format!("The backend printed:\n\n{}\n", fenced(&entry.stderr));
    }
    note += &format!(
        "## The case\n\n{}\nValues are listed in logical row-major order, whatever a tensor's dimension order.\n\n",
        fenced(&entry.fixture)
    );
    note += &format!("## To reproduce\n\n{}\n", fenced(&entry.rerun));
    note += "Without opgauge, run `forward` of `program.pte` on `inputs.safetensors`, each input laid out in the dimension\n";
    note += "order that the program declares. `expected.safetensors` holds the right answer, where there is only one.\n";
    if entry.fixture.lines().any(|line| line.starts_with("memory ")) {
        note += "The failure may also need what the fixture's `memory` line says, which is up to the caller of the program.\n";
    }
    if steps > 1 {
        note +=
            "The files hold only the execution that failed; the fixture has those before it too.\n";
    }
    note
}
