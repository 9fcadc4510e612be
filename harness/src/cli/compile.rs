//! `opgauge compile`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Args;
use opgauge_runtime::compile::{CompileError, Compiler, Job, Toolchain};
use opgauge_runtime::internal::compile::SIZE_LIMIT;

use super::options::seconds;
use super::{Status, complain, print};
use crate::support::files;
use crate::support::interrupt::{self, Interrupted};

#[derive(Args)]
pub struct Arguments {
    /// C for cc, CUDA for nvrtc, HIP for hiprtc
    source: PathBuf,
    /// Where the shared library, PTX, cubin or code object goes
    #[arg(long, short, value_name = "OUT")]
    output: PathBuf,
    /// cc, nvrtc or hiprtc
    #[arg(long, default_value = "cc", value_name = "NAME", value_parser = toolchain)]
    compiler: Toolchain,
    /// For cc, the value of -march; for nvrtc, compute_NN (PTX) or sm_NN (cubin); for hiprtc, gfxNNN
    /// [default: this machine's baseline, compute_75, gfx90a]
    #[arg(long, value_name = "A")]
    arch: Option<String>,
    /// Kill the compiler after this long
    #[arg(long, default_value = "60", value_name = "SECONDS", value_parser = seconds)]
    timeout: Duration,
    /// Neither read nor write the cache
    #[arg(long)]
    no_cache: bool,
    /// Options for the compiler
    #[arg(last = true, value_name = "OPTION")]
    options: Vec<String>,
}

fn toolchain(name: &str) -> Result<Toolchain, &'static str> {
    Toolchain::from_name(name).ok_or("expected cc, nvrtc or hiprtc")
}

pub fn run(arguments: Arguments) -> Result<Status> {
    let Arguments { source, output, compiler, arch, timeout, no_cache, options } = arguments;
    let text = files::read(&source, SIZE_LIMIT as u64)?;
    files::check_file(&output)?;
    let mut job = Job::new(text).toolchain(compiler).options(options).path(&source);
    if let Some(arch) = arch {
        job = job.architecture(arch);
    }

    let compiler = if no_cache { Compiler::new() } else { Compiler::from_environment() };
    let compiled =
        match compiler.timeout(timeout).cancel_when(interrupt::is_requested).compile(&job) {
            Ok(compiled) => compiled,
            Err(CompileError::Cancelled) => bail!(Interrupted),
            Err(error @ (CompileError::InvalidJob(_) | CompileError::Unavailable(_))) => {
                return Err(error).with_context(|| source.display().to_string());
            }
            Err(error) => {
                complain(format_args!("{}: {error}", source.display()));
                return Ok(Status::SubjectFailed);
            }
        };
    crate::support::text::to_stderr(compiled.log());
    files::write(&output, compiled.code())?;
    // The code itself may be going to stdout.
    if output.is_file() {
        let origin = if compiled.is_cached() { ", from the cache" } else { "" };
        print(format_args!(
            "wrote {}: {} bytes{origin}\n",
            output.display(),
            compiled.code().len()
        ))?;
    }
    Ok(Status::Success)
}
