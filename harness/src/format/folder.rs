//! Case folders: one execution of a program, in files that other tools read.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::pte::{Model, Pte, StoredPoison};
use crate::case::Case;
use crate::oracle::{Forecast, fixture};
use crate::support::files;
use crate::tensor::{Array, file, row_major};

pub const PROGRAM: &str = "program.pte";
/// It stands in place of the program, in a finding on an ONNX backend.
pub const MODEL: &str = "model.onnx";
pub const WEIGHTS: &str = "program.ptd";
pub const INPUTS: &str = "inputs.safetensors";
pub const EXPECTED: &str = "expected.safetensors";
pub const FIXTURE: &str = "fixture.case";
pub const SCRIPT: &str = "reproduce.py";
/// What the script reads besides the inputs.
pub const CONSTANTS: &str = "constants.safetensors";
pub const NOTE: &str = "note.md";
pub const TRACE: &str = "trace.bin";
const OF_CASE: [&str; 4] = [PROGRAM, INPUTS, EXPECTED, FIXTURE];
/// All that a finding's folder may have.
pub const OF_FINDING: [&str; 9] =
    [PROGRAM, MODEL, INPUTS, EXPECTED, FIXTURE, SCRIPT, CONSTANTS, NOTE, TRACE];

/// Whether it is a finding on an ONNX backend. Its fixture then stands for all of it.
pub fn is_of_onnx(path: &Path) -> bool {
    path.join(MODEL).exists() && path.join(FIXTURE).exists() && !path.join(PROGRAM).exists()
}

/// A folder's program with its inputs, and its recorded outputs if it has them.
pub fn read(path: &Path, memory_limit: u64) -> Result<(Model, Option<file::Positioned>)> {
    let optional = |name| Some(path.join(name)).filter(|path| path.exists());
    let (program, inputs, weights) = (path.join(PROGRAM), path.join(INPUTS), optional(WEIGHTS));
    let model = Model::open(&program, "forward", &inputs, weights.as_deref(), memory_limit)?;
    Ok((model, optional(EXPECTED).map(|path| file::read(&path, memory_limit)).transpose()?))
}

/// Whether a folder may be written: it is new or empty, or it is one that opgauge wrote with nothing but `names` in it.
pub fn is_replaceable(path: &Path, names: &[&str]) -> bool {
    let is_ours = |paths: Vec<PathBuf>| {
        let has = |name| paths.contains(&path.join(name));
        let is_named = |own: &PathBuf| names.iter().any(|name| own.ends_with(name));
        paths.is_empty()
            || (has(FIXTURE) && (has(PROGRAM) || has(MODEL)) && paths.iter().all(is_named))
    };
    path.symlink_metadata().is_err() || files::list(path).is_ok_and(is_ours)
}

/// Fails unless writing a case folder there would lose nothing.
pub fn check_replaceable(path: &Path) -> Result<()> {
    ensure!(
        is_replaceable(path, &OF_CASE),
        "{}: it has files of its own, so it cannot become a case folder; name a new one",
        path.display()
    );
    Ok(())
}

/// The files for one step of a case, with the whole case as its fixture. The program is not among them.
pub fn contents(
    case: &Case,
    forecast: &Forecast,
    step: usize,
    comment: &str,
) -> Result<Vec<(&'static str, Vec<u8>)>> {
    let encode = |arrays: &[Array]| {
        file::encode(
            arrays.iter().map(|array| array.to_tensor(&row_major(array.rank()))).enumerate(),
        )
    };
    let mut contents = vec![
        (INPUTS, encode(&case.steps[step].inputs)?),
        (FIXTURE, fixture::to_text(case, forecast, comment).into_bytes()),
    ];
    // A folder is run once on a fresh method, so it expects what this step would give as the first.
    // Its readers take that for PyTorch's answer, so there is none where PyTorch has a bug.
    let alone = Case { steps: vec![case.steps[step].clone()], ..case.clone() };
    let expected: Option<Vec<_>> = Forecast::of(&alone)
        .ok()
        .filter(|forecast| forecast.dispute.is_none())
        .and_then(|forecast| case.outputs.iter().map(|&id| forecast.pinned(0, id)).collect());
    if let Some(expected) = expected {
        contents.push((EXPECTED, encode(&expected)?));
    }
    Ok(contents)
}

/// Writes a case's first step as a folder that any runtime loads.
pub fn write(path: &Path, case: &Case, forecast: &Forecast, comment: &str) -> Result<()> {
    check_replaceable(path)?;
    let mut contents = contents(case, forecast, 0, comment)?;
    contents.push((PROGRAM, Pte::new(StoredPoison::Omitted).write(case).0.to_vec()));
    files::write_folder(path, &contents, &[EXPECTED])
}
