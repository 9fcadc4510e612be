//! The system's C compiler, as the helper runs it.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::helper::{Failure, ROLE_VARIABLE};
use super::{Job, Toolchain};

/// The file in the scratch folder where the compiler lists what it read, as a rule for `make`.
const RULE: &str = "included.d";

/// The program, then its first arguments.
pub fn words() -> Vec<String> {
    let chosen = std::env::var("CC").unwrap_or_default();
    match chosen.trim() {
        "" => vec!["cc".into()],
        path if Path::new(path).is_file() => vec![path.into()],
        line => line.split_whitespace().map(Into::into).collect(),
    }
}

pub fn compile(job: &Job, scratch: &Path) -> Result<Vec<u8>, Failure> {
    let (source, library) = (scratch.join("opgauge-source.c"), scratch.join("opgauge-output"));
    // Each byte is escaped, so that no name can end the string.
    let name: String = job.name().bytes().map(|byte| format!("\\{byte:03o}")).collect();
    let mut file = File::create_new(&source)?;
    file.write_all(format!("#line 1 \"{name}\"\n").as_bytes())?;
    file.write_all(&job.source)?;
    drop(file);

    let words = words();
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).args(["-O2", "-shared", "-fPIC", "-pipe"]);
    if job.target() != Toolchain::Cc.default_architecture() {
        command.arg(format!("-march={}", job.target()));
    }
    if let Some(folder) = job.folder() {
        command.arg("-iquote").arg(folder);
    }
    command.arg("-I").arg(scratch).args(["-MMD", "-MT", "it", "-MF"]).arg(scratch.join(RULE));
    command.arg(&source).args(&job.options).args(["-lm", "-o"]).arg(&library);
    let ran = command.env_remove(ROLE_VARIABLE).stdin(Stdio::null()).output();
    let ran =
        ran.map_err(|error| Failure::Unavailable(format!("cannot run {}: {error}", words[0])))?;
    let log = String::from_utf8_lossy(&[ran.stdout, ran.stderr].concat()).into_owned();
    match ran.status.code() {
        Some(0) => {
            std::io::stderr().write_all(log.as_bytes())?;
            fs::read(library)
                .map_err(|_| Failure::Rejected(format!("{} made no library", words[0])))
        }
        Some(_) if !log.is_empty() => Err(Failure::Rejected(log)),
        Some(code) => Err(Failure::Rejected(format!("{} exited with code {code}", words[0]))),
        None => Err(Failure::Rejected(format!("{} crashed: {}\n{log}", words[0], ran.status))),
    }
}

/// The user's files that a compile in this folder read. System headers are not listed.
pub fn included_files(scratch: &Path) -> Vec<PathBuf> {
    let rule = fs::read(scratch.join(RULE)).unwrap_or_default();
    // NUL stands in for a space that is part of a name.
    let rule = [("\\\r\n", " "), ("\\\n", " "), ("\\ ", "\0"), ("\\#", "#"), ("$$", "$")]
        .iter()
        .fold(String::from_utf8_lossy(&rule).into_owned(), |rule, (from, to)| {
            rule.replace(from, to)
        });
    let files = rule.split_ascii_whitespace().skip(1).map(|name| name.replace('\0', " ").into());
    files.filter(|file: &PathBuf| !file.starts_with(scratch)).collect()
}
