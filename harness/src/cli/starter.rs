//! `opgauge starter`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;

use super::{Status, print};
use crate::ops::Operators;
use crate::support::files;
use crate::tensor::dtype::{self, DType};
use crate::tools::scaffold::kernel::{self, FIXTURE_FOLDER, SOURCE_FILE};

#[derive(Args)]
pub struct Arguments {
    /// Names or globs, as for --ops: add.out, or conv*
    #[arg(required = true, value_delimiter = ',', value_name = "OPERATOR")]
    operators: Vec<String>,
    /// Where kernels.c, opgauge.h and fixtures/ go. No file there is replaced
    #[arg(long, default_value = "kernels", value_name = "DIR")]
    out: PathBuf,
    /// The dtype that the kernels and fixtures are for
    #[arg(long, default_value = "f32", value_parser = dtype)]
    dtype: DType,
}

fn dtype(name: &str) -> Result<DType, &'static str> {
    dtype::parse(name).ok_or("expected a dtype such as f32, bf16 or i64")
}

pub fn run(Arguments { operators, out, dtype }: Arguments) -> Result<Status> {
    let operators = Operators::chosen(&operators).map_err(anyhow::Error::msg)?;
    files::check_folder(&out)?;
    let made = kernel::files(&operators, dtype)?;
    for (path, text) in made.iter().map(|(name, text)| (out.join(name), text)) {
        let is_same = files::read(&path, text.len() as u64).is_ok_and(|old| old == text.as_bytes());
        ensure!(
            is_same || path.symlink_metadata().is_err(),
            "{}: it exists already; name another folder with --out",
            path.display()
        );
    }
    made.iter().try_for_each(|(name, text)| files::write(&out.join(name), text.as_bytes()))?;

    let (source, fixtures) = (out.join(SOURCE_FILE), out.join(FIXTURE_FOLDER));
    let count = made.iter().filter(|(name, _)| name.starts_with(FIXTURE_FOLDER)).count();
    let unwritten = operators.iter().filter(|operator| !kernel::is_complete(operator, dtype));
    let state = match unwritten.map(|operator| operator.short_name).collect::<Vec<_>>() {
        names if names.is_empty() => "It passes as it stands; put your own code in".into(),
        names => format!("Fill in the \"To do\" parts of {}", names.join(", ")),
    };
    let quoted = |word: String| shlex::try_quote(&word).map(|word| word.into_owned());
    let backend = quoted(format!("plugin:{}", source.display()))?;
    print(format_args!(
        "wrote {} and {count} fixtures. {state}, then:\n  \
         opgauge check {} --backend {backend}\n  opgauge run --backend {backend}\n",
        source.display(),
        quoted(fixtures.display().to_string())?
    ))?;
    Ok(Status::Success)
}
