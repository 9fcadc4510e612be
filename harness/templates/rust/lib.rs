//! A backend for opgauge.

use opgauge_runtime::{
    Backend, DType, ErrorCode, Executable, KernelContext, MethodOptions, Program, Registry, Result,
};

/// Runs programs on opgauge's runtime with its own kernels.
///
/// To test a runtime of your own, hand it `program.bytes()` in `load`, and implement [`Executable`] for what it gives.
pub struct MyBackend(Registry);

impl Default for MyBackend {
    fn default() -> Self {
        let mut kernels = Registry::new();
        for (operator, function) in [
            ("aten::neg.out", neg as fn(f32) -> f32),
            ("aten::relu.out", relu),
        ] {
            kernels
                .register(operator, move |call| map(call, function))
                .expect("each is registered once");
        }
        Self(kernels)
    }
}

impl Backend for MyBackend {
    fn operators(&self) -> Option<Vec<String>> {
        Backend::operators(&self.0)
    }

    fn load(
        &mut self,
        program: &Program,
        method: &str,
        options: MethodOptions,
    ) -> Result<Box<dyn Executable>> {
        self.0.load(program, method, options)
    }
}

fn neg(x: f32) -> f32 {
    -x
}

/// This has a bug for opgauge to find. `if x < 0.0 { 0.0 } else { x }` fixes it.
fn relu(x: f32) -> f32 {
    x.max(0.0)
}

fn map(call: &KernelContext, function: fn(f32) -> f32) -> Result<()> {
    let (input, mut output) = (call.tensor(0)?, call.output(1)?);
    if input.dtype() != DType::F32 || input.dim_order() != output.dim_order() {
        return call.fail(ErrorCode::NotSupported, "only f32, in one layout");
    }
    output.resize(input.sizes())?;
    for (result, &value) in output
        .data_mut::<f32>()?
        .iter_mut()
        .zip(input.data::<f32>()?)
    {
        *result = function(value);
    }
    Ok(())
}
