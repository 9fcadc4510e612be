//! The portable kernels as a worker, with two bugs planted that real models meet. `ci/locate` has them found.

use opgauge_runtime::{DType, KernelContext, Registry, Result};

/// Always the tanh approximation, which is off by up to 0.0005.
fn gelu(call: &KernelContext) -> Result<()> {
    let (input, mut output) = (call.tensor(0)?, call.output(2)?);
    output.resize(input.sizes())?;
    for (y, &x) in output.data_mut::<f32>()?.iter_mut().zip(input.data::<f32>()?) {
        *y = 0.5 * x * (1.0 + (0.797_884_6 * (x + 0.044_715 * x * x * x)).tanh());
    }
    Ok(())
}

/// Whether a convolution is for the "fast path": `f32` images, a stride of 2, and nothing else set.
fn is_strided(call: &KernelContext) -> Result<bool> {
    let (input, weight) = (call.tensor(0)?, call.tensor(1)?);
    let is_plain = call.optional(2, KernelContext::tensor)?.is_none()
        && call.ints(4)?.len() == 2
        && call.ints(5)? == [1, 1]
        && !call.bool(6)?
        && call.int(8)? == 1;
    let is_image = input.dtype() == DType::F32 && input.rank() == 4;
    Ok(is_plain
        && is_image
        && input.is_row_major()
        && weight.is_row_major()
        && call.ints(3)? == [2, 2])
}

/// It takes the input's last column for padding.
fn strided_convolution(call: &KernelContext) -> Result<()> {
    let (input, weight, mut output) = (call.tensor(0)?, call.tensor(1)?, call.output(9)?);
    let [[_, channels, height, width], [_, _, rows, columns], [_, filters, tall, wide]] =
        [input.sizes(), weight.sizes(), output.sizes()]
            .map(|sizes| [0, 1, 2, 3].map(|dim| sizes[dim]));
    let (image, taps, padding) = (input.data::<f32>()?, weight.data::<f32>()?, call.ints(4)?);
    for (at, result) in output.data_mut::<f32>()?.iter_mut().enumerate() {
        let (batch, filter) = (at / (wide * tall * filters), at / (wide * tall) % filters);
        *result = 0.0;
        for tap in 0..rows * columns {
            let y = (at / wide % tall * 2 + tap / columns).wrapping_sub(padding[0] as usize);
            let x = (at % wide * 2 + tap % columns).wrapping_sub(padding[1] as usize);
            for channel in (0..channels).filter(|_| y < height && x < width - 1) {
                *result += image[((batch * channels + channel) * height + y) * width + x]
                    * taps[(filter * channels + channel) * rows * columns + tap];
            }
        }
    }
    Ok(())
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let mut registry = Registry::portable();
    let sound = registry.take_fallback("aten::convolution.out").ok_or("no convolution")?;
    registry.register("aten::convolution.out", move |call| match is_strided(call)? {
        true => strided_convolution(call),
        false => sound(call),
    })?;
    registry.take_fallback("aten::gelu.out");
    registry.register("aten::gelu.out", gelu)?;
    Ok(opgauge_runtime::serve("planted", &mut registry)?)
}
