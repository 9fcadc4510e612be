//! Each `.case` file under `fixtures/` is a test of the `portable` backend and, if it is deterministic,
//! has a snapshot of its trace. They are listed when the tests run, so a new file needs no rebuild.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use libtest_mimic::{Arguments, Failed, Trial};

const SNAPSHOTS: &str = "snapshots/traces";

fn opgauge(arguments: &[&str], fixture: &Path) -> Result<Output, Failed> {
    Ok(Command::new(env!("CARGO_BIN_EXE_opgauge")).args(arguments).arg(fixture).output()?)
}

fn stdout(output: Output) -> Result<String, Failed> {
    match output.status.success() {
        true => Ok(String::from_utf8(output.stdout)?),
        false => Err(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into()),
    }
}

/// `name` is the fixture's path under `fixtures/`.
fn check(name: &Path) -> Result<(), Failed> {
    let fixture = Path::new("fixtures").join(name);
    stdout(opgauge(&["check"], &fixture)?)?;
    let traced = opgauge(&["trace", "snapshot"], &fixture)?;
    let snapshot = Path::new(SNAPSHOTS).join(name).with_extension("snap");
    if String::from_utf8_lossy(&traced.stderr).contains("is not deterministic")
        && !snapshot.exists()
    {
        return Ok(());
    }
    let (trace, stem) = (stdout(traced)?, name.file_stem().unwrap_or_default().to_string_lossy());
    let mut settings = insta::Settings::new();
    settings.set_snapshot_path(Path::new("..").join(snapshot.parent().unwrap_or(&snapshot)));
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    settings.bind(|| insta::assert_snapshot!(&*stem, trace));
    Ok(())
}

/// The files with this extension at or below a folder, without the folder.
fn list(folder: &str, extension: &str) -> Result<Vec<PathBuf>, Failed> {
    let paths = glob::glob(&format!("{folder}/**/*.{extension}"))?;
    paths.map(|path| Ok(path?.strip_prefix(folder)?.to_owned())).collect()
}

fn every_snapshot_has_a_fixture() -> Result<(), Failed> {
    let mut orphans = list(SNAPSHOTS, "snap")?;
    orphans.retain(|name| !Path::new("fixtures").join(name).with_extension("case").exists());
    match orphans[..] {
        [] => Ok(()),
        _ => Err(format!("remove from {SNAPSHOTS}: {orphans:?}").into()),
    }
}

fn main() -> Result<(), Failed> {
    let trials = list("fixtures", "case")?.into_iter().map(|name| {
        let stem = name.with_extension("");
        let parts: Vec<_> = stem.iter().map(|part| part.to_string_lossy()).collect();
        Trial::test(parts.join("::"), move || check(&name))
    });
    let orphans = Trial::test("every_snapshot_has_a_fixture", every_snapshot_has_a_fixture);
    libtest_mimic::run(&Arguments::from_args(), trials.chain([orphans]).collect()).exit()
}
