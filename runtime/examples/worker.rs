//! A backend in Rust: the portable kernels with one replaced, served to the harness.
//!
//! ```text
//! cargo build --example worker
//! opgauge run --backend worker:target/debug/examples/worker
//! ```

use opgauge_runtime::{KernelContext, Registry, Result};

/// `neg.out` for row-major `f32` matrices.
fn negate(context: &KernelContext) -> Result<()> {
    let (input, mut output) = (context.tensor(0)?, context.output(1)?);
    output.resize(input.sizes())?;
    for (result, value) in output.data_mut::<f32>()?.iter_mut().zip(input.data::<f32>()?) {
        *result = -value;
    }
    Ok(())
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let mut registry = Registry::portable();
    registry.register_keyed("aten::neg.out", "v1/6;0,1|6;0,1|6;0,1".parse()?, negate)?;
    Ok(opgauge_runtime::serve("example worker", &mut registry)?)
}
