//! `opgauge convert`

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::{Status, print};

#[derive(Args)]
pub struct Arguments {
    /// A .case file, a case folder or a .bpte file
    #[arg(value_name = "FROM")]
    from: PathBuf,
    /// What to write. A name that does not end in .case, .bpte or .onnx is a case folder
    #[arg(value_name = "TO")]
    to: PathBuf,
}

pub fn run(Arguments { from, to }: Arguments) -> Result<Status> {
    let remark = crate::tools::convert::convert(&from, &to)?.map(|remark| format!("; {remark}"));
    print(format_args!("wrote {}{}\n", to.display(), remark.unwrap_or_default()))?;
    Ok(Status::Success)
}
