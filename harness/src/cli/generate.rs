//! `opgauge gen`

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::{Args, value_parser};

use super::options::{DEFAULT_CASES, SuiteOptions};
use super::{Status, print, progress_bar};
use crate::format::folder;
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
    /// How many cases to write, over all the operators
    #[arg(long, default_value_t = DEFAULT_CASES, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    cases: u64,
}

pub fn run(Arguments { out, suite, cases }: Arguments) -> Result<Status> {
    let suite = suite.suite()?;
    files::check_folder(&out)?;

    let mut with_answer = 0;
    for index in progress_bar(cases).wrap_iter(0..cases) {
        if interrupt::is_requested() {
            bail!(Interrupted);
        }
        let (Problem { case, forecast }, id) = (suite.one_execution(index), suite.id(index));
        let path = out.join(id.replace('/', "-"));
        folder::write(&path, &case, &forecast, &format!("case {id} of seed {}", suite.seed))?;
        with_answer += u64::from(path.join(folder::EXPECTED).exists());
    }
    print(format_args!(
        "wrote {cases} case folders in {}; {with_answer} have {}\n",
        out.display(),
        folder::EXPECTED
    ))?;
    Ok(Status::Success)
}
