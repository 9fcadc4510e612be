//! `opgauge gen`

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::{Args, value_parser};

use super::options::{SizeOptions, SuiteOptions};
use super::{Status, print, progress_bar};
use crate::format::folder;
use crate::generate::{Admits, MOST_CASES};
use crate::oracle::Problem;
use crate::support::files;
use crate::support::interrupt::{self, Interrupted};

#[derive(Args)]
pub struct Arguments {
    /// Where each case gets its folder
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    suite: SuiteOptions,
    #[command(flatten)]
    size: SizeOptions,
    /// How many cases to write, over all the operators
    #[arg(long, default_value_t = 10_000, value_name = "N", value_parser = value_parser!(u64).range(1..=MOST_CASES))]
    cases: u64,
}

pub fn run(Arguments { out, suite, size, cases }: Arguments) -> Result<Status> {
    let suite = suite.suite()?;
    files::check_folder(&out)?;

    let (mut written, mut with_answer) = (0, 0);
    let admits = Admits::up_to(size.max_elements.unwrap_or(usize::MAX));
    for index in progress_bar(cases).wrap_iter(0..cases) {
        if interrupt::is_requested() {
            bail!(Interrupted);
        }
        let Some((index, Problem { case, forecast })) = suite.one_execution(index, admits) else {
            continue;
        };
        let id = suite.id(index);
        written += 1;
        let path = out.join(id.replace('/', "-"));
        folder::write(&path, &case, &forecast, &format!("case {id} of seed {}", suite.seed))?;
        with_answer += u64::from(path.join(folder::EXPECTED).exists());
    }
    print(format_args!(
        "wrote {written} case folders in {}; {with_answer} have {}\n",
        out.display(),
        folder::EXPECTED
    ))?;
    Ok(Status::Success)
}
