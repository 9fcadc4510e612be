//! The backends that live in this program, which starts itself as their worker.

use anyhow::{Result, bail};
use opgauge_runtime::internal::faulty;
use opgauge_runtime::{Backend, Registry, cpu, jit, plugin, webgpu};

pub fn names() -> impl Iterator<Item = &'static str> {
    ["portable", "faulty", "cpu", "jit", "webgpu"].into_iter()
}

pub fn seconds(name: &str) -> u64 {
    if matches!(name, "jit" | "webgpu") { 30 } else { 1 }
}

pub fn make(name: &str) -> Result<Box<dyn Backend>> {
    Ok(match (name, name.strip_prefix("plugin:")) {
        ("portable", _) => Box::new(Registry::portable()),
        ("faulty", _) => Box::new(faulty::registry()),
        ("cpu", _) => cpu::backend()?,
        ("jit", _) => jit::backend()?,
        ("webgpu", _) => webgpu::backend()?,
        (_, Some(file)) => plugin::backend(file.as_ref())?,
        _ => bail!("{name:?} is not a built-in backend"),
    })
}

/// Makes this process the worker of a built-in backend.
pub fn serve(name: &str) -> Result<()> {
    let title = format!("opgauge {name} {}", env!("CARGO_PKG_VERSION"));
    Ok(opgauge_runtime::serve(&title, &mut *make(name)?)?)
}
