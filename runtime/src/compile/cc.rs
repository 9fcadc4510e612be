//! The system's C compiler, as the helper runs it.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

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

const SOURCE: &str = "opgauge-source.c";
const LIBRARY: &str = "opgauge-output";

fn write_source(job: &Job, scratch: &Path) -> std::io::Result<()> {
    // Each byte is escaped, so that no name can end the string.
    let name: String = job.name().bytes().map(|byte| format!("\\{byte:03o}")).collect();
    let mut file = File::create_new(scratch.join(SOURCE))?;
    file.write_all(format!("#line 1 \"{name}\"\n").as_bytes())?;
    file.write_all(&job.source)
}

/// Runs the compiler on the source in the scratch folder, with `last` after all other arguments.
fn run(
    job: &Job,
    scratch: &Path,
    last: impl FnOnce(&mut Command) -> &mut Command,
) -> Result<Output, Failure> {
    let words = words();
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).args(["-O2", "-shared", "-fPIC", "-pipe"]);
    if job.target() != Toolchain::Cc.default_architecture() {
        command.arg(format!("-march={}", job.target()));
    }
    if let Some(folder) = job.folder() {
        command.arg("-iquote").arg(folder);
    }
    command.arg("-I").arg(scratch).args(["-MD", "-MT", "it", "-MF"]).arg(scratch.join(RULE));
    last(command.arg(scratch.join(SOURCE)).args(&job.options));
    let ran = command.env_remove(ROLE_VARIABLE).stdin(Stdio::null()).output();
    ran.map_err(|error| Failure::Unavailable(format!("cannot run {}: {error}", words[0])))
}

fn link<'a>(command: &'a mut Command, scratch: &Path) -> &'a mut Command {
    command.args(["-lm", "-o"]).arg(scratch.join(LIBRARY))
}

/// The commands that `compile` would have the compiler run, a NUL, and the preprocessed source.
pub fn probe(job: &Job, scratch: &Path) -> Result<Vec<u8>, Failure> {
    write_source(job, scratch)?;
    let commands = run(job, scratch, |command| link(command, scratch).arg("-###"))?;
    // Clang would warn of the linker's options, which -Werror makes an error.
    let source = run(job, scratch, |command| command.args(["-E", "-fpch-preprocess", "-w"]))?;
    match commands.status.success() && source.status.success() {
        true => Ok([commands.stderr, source.stdout].join(&0)),
        false => Err(Failure::Rejected("the compiler does not tell what it reads".into())),
    }
}

pub fn compile(job: &Job, scratch: &Path) -> Result<Vec<u8>, Failure> {
    write_source(job, scratch)?;
    let (ran, words) = (run(job, scratch, |command| link(command, scratch))?, words());
    let log = String::from_utf8_lossy(&[ran.stdout, ran.stderr].concat()).into_owned();
    match ran.status.code() {
        Some(0) => {
            std::io::stderr().write_all(log.as_bytes())?;
            fs::read(scratch.join(LIBRARY))
                .map_err(|_| Failure::Rejected(format!("{} made no library", words[0])))
        }
        Some(_) if !log.is_empty() => Err(Failure::Rejected(log)),
        Some(code) => Err(Failure::Rejected(format!("{} exited with code {code}", words[0]))),
        None => Err(Failure::Rejected(format!("{} crashed: {}\n{log}", words[0], ran.status))),
    }
}

/// The headers that a compile or a probe in this folder read.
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
