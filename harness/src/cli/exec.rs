//! `opgauge exec`

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;

use super::options::{BackendOptions, LimitOptions, PROGRAM_TIMEOUT};
use super::{Status, complain, print};
use crate::array::Typed;
use crate::backend::{Ending, Outcome};
use crate::model::Model;
use crate::{files, tensor_file};

#[derive(Args)]
pub struct Arguments {
    /// The program
    #[arg(value_name = "MODEL.pte")]
    program: PathBuf,
    /// Its inputs: safetensors keyed "0", "1", ...
    #[arg(long, value_name = "IN")]
    input: PathBuf,
    /// Where its outputs go, in the same form
    #[arg(long, value_name = "OUT")]
    output: PathBuf,
    /// Its weights, if it keeps them outside
    #[arg(long, value_name = "W.ptd")]
    data: Option<PathBuf>,
    /// The method to run
    #[arg(long, default_value = "forward", value_name = "M")]
    method: String,
    #[command(flatten)]
    backend: BackendOptions,
    #[command(flatten)]
    limits: LimitOptions,
}

pub fn run(arguments: Arguments) -> Result<Status> {
    let limits = arguments.limits.or_timeout(PROGRAM_TIMEOUT);
    let model = Model::open(
        &arguments.program,
        &arguments.method,
        &arguments.input,
        arguments.data.as_deref(),
        limits.memory,
    )?;
    files::check_file(&arguments.output)?;
    let Outcome { mut executions, ending, stderr, .. } =
        model.run(&mut arguments.backend.resolve()?.start()?, limits)?;
    let (path, backend) = (model.path.display(), &arguments.backend.backend);
    match ending {
        Ending::Finished { .. } => eprint!("{stderr}"),
        Ending::NotLoaded(why) | Ending::Unsupported(why) => {
            bail!("{path}: backend {backend} cannot load it: {why}\n{stderr}")
        }
        failed => {
            let (symptom, detail) =
                failed.symptom("").unwrap_or_else(|why| unreachable!("{why} is handled above"));
            complain(format_args!(
                "{path}: the execution failed on backend {backend} ({symptom}): {detail}\n{stderr}"
            ));
            return Ok(Status::SubjectFailed);
        }
    }
    let outputs: Vec<_> = model.positioned(executions.remove(0)).collect();
    let listing: String = outputs
        .iter()
        .map(|(position, tensor)| {
            format!("{position}: {}\n", Typed(tensor.meta().dtype(), tensor.meta().sizes()))
        })
        .collect();
    files::write(&arguments.output, &tensor_file::encode(outputs)?)?;
    print(listing).map(|()| Status::Well)
}
