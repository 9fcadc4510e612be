//! The note in a finding's folder, written to be pasted into the backend's tracker as it is.

use std::env;

use super::markdown::escaped;
use super::values::Values;
use super::{Entry, Report, script};
use crate::backend::{Spec, Target};
use crate::case::Export;
use crate::findings::{Exportable, Reach};
use crate::oracle::Failing;
use crate::support::text::{printable_lines, without_folders};

const MOST_ELEMENTS: usize = 8;

/// What all the notes of a run say alike.
pub struct Setting<'a> {
    spec: &'a Spec,
    /// The backend as a stranger would name it.
    name: String,
    versions: String,
    seed: u64,
    /// Those that messages are likely to name, the longest first.
    folders: Vec<String>,
}

impl<'a> Setting<'a> {
    pub fn of(report: &Report, backend: &'a Target) -> Self {
        let name = match (&backend.spec, backend.name.split_once(':')) {
            (Spec::Remote(address, _), _) => {
                address.backend.split(':').next().unwrap_or_default().into()
            }
            (Spec::Command(_), _) => "cmd:PROGRAM".into(),
            (_, Some((kind, file))) => {
                format!("{kind}:{}", file.rsplit('/').next().unwrap_or(file))
            }
            _ => backend.name.clone(),
        };
        let file =
            backend.name.split_once(':').and_then(|(_, file)| std::path::absolute(file).ok());
        let folders = [
            file.and_then(|it| Some(it.parent()?.into())),
            env::current_dir().ok(),
            env::home_dir(),
        ];
        let mut folders: Vec<_> = folders
            .iter()
            .flatten()
            .map(|it| it.display().to_string())
            .filter(|it| it.len() > 1)
            .collect();
        folders.sort_by_key(|it| std::cmp::Reverse(it.len()));
        let version =
            without_folders(&report.backend_version.replace(&backend.name, &name), &folders);
        let mut versions = format!("- Backend: {}\n", escaped(&version));
        versions
            .extend(backend.pytorch_version().map(|it| format!("- PyTorch: {}\n", escaped(&it))));
        // Of a remote device only what it calls itself is known.
        if !matches!(backend.spec, Spec::Remote(..)) {
            versions += &format!("- Platform: {}\n", platform());
        }
        Self { spec: &backend.spec, name, versions, seed: report.seed, folders }
    }
}

fn platform() -> String {
    #[cfg(target_arch = "x86_64")]
    let vectors = match (is_x86_feature_detected!("avx512f"), is_x86_feature_detected!("avx2")) {
        (true, _) => " with AVX-512",
        (_, true) => " with AVX2",
        _ => "",
    };
    #[cfg(not(target_arch = "x86_64"))]
    let vectors = "";
    format!("{} {}{vectors}", env::consts::OS, env::consts::ARCH)
}

/// A fenced block that the text cannot close early.
fn fenced(language: &str, text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}{language}\n{}\n{fence}\n", printable_lines(text).trim_end())
}

pub fn note(setting: &Setting, entry: &Entry, failing: &Failing, reach: &Reach) -> String {
    let exportable = match reach.answer {
        Exportable::Yes => "yes",
        Exportable::No => "no",
        Exportable::Unknown => "not established",
    };
    let mut note =
        format!("# `{}`{}\n\n", entry.operator, &entry.headline()[entry.operator.len()..]);
    note += &format!("{}- When: {}\n", setting.versions, entry.condition);
    let takes_onnx = matches!(setting.spec.innermost(), Spec::Onnx(_));
    if !takes_onnx {
        note += &format!(
            "- Reachable with `torch.export`: {exportable} ({})\n",
            escaped(&without_folders(&reach.because, &setting.folders))
        );
    }
    if let Some(how) = &entry.pytorch_bug {
        note += &format!("- PyTorch 2.15 has a bug of its own on such calls: {how}\n");
    }
    note += &format!(
        "- Found by opgauge {} in {} cases, such as `{}` of seed {}\n\n",
        env!("CARGO_PKG_VERSION"),
        entry.cases,
        entry.origin,
        setting.seed
    );
    // A script that exports its own program needs no attachment.
    let proof = reach.proof.as_ref().filter(|it| it.failure.is_like(&failing.failure));
    let mut shown = proof.unwrap_or(failing).clone();
    if reach.answer == Exportable::Yes
        && reach.proof.is_none()
        && matches!(setting.spec, Spec::ExecuTorch)
    {
        shown.case.export.get_or_insert(Export::default());
    }
    // The long inputs in the folder are those of its own case.
    let shown = if script::reads_files(&shown.case) { failing } else { &shown };
    note += &what_happens(shown, &setting.folders);
    if takes_onnx {
        note += "## In ONNX\n\nAttach the finding's folder. Its `reproduce.py` runs `model.onnx`, and needs only `onnx` and the runtime.\n\n";
    } else if let Some(script) = script::of_failure(shown, setting.spec, "") {
        note += &format!("## In PyTorch\n\n{}\n", fenced("python", &script));
        if script.contains("__file__") {
            note += "It reads files of the finding's folder, so attach that.\n\n";
        }
    }
    note += &format!(
        "## With opgauge\n\nSave this as `fixture.case`. Values are listed in row-major order, whatever a tensor's dimension order.\n\n{}\n",
        fenced("", &shown.case.fixture(""))
    );
    let name = shlex::try_quote(&setting.name).unwrap_or_default();
    note + &fenced("sh", &format!("opgauge check fixture.case --backend {name}"))
}

fn what_happens(Failing { failure, .. }: &Failing, folders: &[String]) -> String {
    let mut text =
        format!("## What happens\n\n{}\n", fenced("", &without_folders(&failure.detail, folders)));
    if let Some(Values { tensor, elements }) = failure.evidence.as_deref().map(Values::from) {
        text += &format!("| Element of `{tensor}` | Expected | Got |\n|---|---|---|\n");
        let wrong = elements.iter().filter(|it| it.wrong).take(MOST_ELEMENTS);
        text.extend(
            wrong.map(|it| format!("| `{}` | {} | {} |\n", it.index, it.accepted, it.actual)),
        );
        text += "\n";
    }
    if !failure.stderr.trim().is_empty() {
        text += &format!(
            "The backend printed:\n\n{}\n",
            fenced("", &without_folders(&failure.stderr, folders))
        );
    }
    text
}
