//! Each `.case` file under `fixtures/` is a test of the `portable` backend. They are listed when the
//! tests run, so a new file needs no rebuild.

use std::path::{Path, PathBuf};
use std::process::Command;

use libtest_mimic::{Arguments, Failed, Trial};

fn check(path: &Path) -> Result<(), Failed> {
    let output = Command::new(env!("CARGO_BIN_EXE_opgauge")).arg("check").arg(path).output()?;
    match output.status.success() {
        true => Ok(()),
        false => Err(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into()),
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let paths: Vec<PathBuf> = glob::glob("fixtures/**/*.case")?.collect::<Result<_, _>>()?;
    let trials = paths.into_iter().map(|path| {
        let name = path
            .with_extension("")
            .iter()
            .skip(1)
            .map(|part| part.to_string_lossy())
            .collect::<Vec<_>>()
            .join("::");
        Trial::test(name, move || check(&path))
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit()
}
