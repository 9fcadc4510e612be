//! The portable kernels as a worker, with bugs planted that real models meet. `ci/locate` has them found.
//!
//! There are two in float kernels, unless `PLANTED` names one in quantized kernels: `truncation`, `scale` or `zero`.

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

/// The scale and the zero point of each element, for `i8` in row-major order and one of each for a run of elements.
fn grids(call: &KernelContext, out: usize) -> Result<Option<Vec<(f64, f64)>>> {
    let (input, output) = (call.tensor(0)?, call.output(out)?);
    let mut dtypes = [input.dtype(), output.dtype()];
    dtypes.sort_by_key(|dtype| dtype.size());
    if dtypes != [DType::I8, DType::F32] || !input.is_row_major() || !output.is_row_major() {
        return Ok(None);
    }
    let grids: Vec<_> = match (call.double(1), call.tensor(1), call.tensor(2)) {
        (Ok(scale), ..) => vec![(scale, call.int(2)? as f64)],
        (_, Ok(scales), Ok(zeros)) if zeros.dtype() == DType::I64 => {
            let scales: Vec<f64> = match scales.dtype() {
                DType::F32 => scales.data::<f32>()?.iter().map(|&it| it.into()).collect(),
                _ => scales.data::<f64>()?.into(),
            };
            scales.into_iter().zip(zeros.data::<i64>()?.iter().map(|&it| it as f64)).collect()
        }
        _ => return Ok(None),
    };
    let count: usize = input.sizes().iter().product();
    let run = count
        .checked_div(grids.len())
        .filter(|run| run * grids.len() == count && output.sizes() == input.sizes());
    Ok(run.map(|run| grids.into_iter().flat_map(|grid| std::iter::repeat_n(grid, run)).collect()))
}

/// Puts `bug` in place of a kernel, for the calls that it takes. It says whether it took one.
fn plant(
    registry: &mut Registry,
    name: &str,
    bug: impl Fn(&KernelContext) -> Result<bool> + Send + Sync + 'static,
) -> Result<()> {
    let name = format!("quantized_decomposed::{name}.out");
    let sound = registry.take_fallback(&name).expect("the portable library has it");
    registry.register(&name, move |call| if bug(call)? { Ok(()) } else { sound(call) })
}

fn truncating(call: &KernelContext) -> Result<bool> {
    let Some(grids) = grids(call, 6)? else { return Ok(false) };
    let (input, mut output, [min, max]) =
        (call.tensor(0)?, call.output(6)?, [call.int(3)?, call.int(4)?]);
    for ((y, &x), (scale, zero)) in
        output.data_mut::<i8>()?.iter_mut().zip(input.data::<f32>()?).zip(grids)
    {
        *y = (((f64::from(x) / scale).trunc() + zero) as i64).max(min).min(max) as i8;
    }
    Ok(true)
}

fn dequantizing(call: &KernelContext, out: usize, value: fn(f64, f64, f64) -> f64) -> Result<bool> {
    let Some(grids) = grids(call, out)? else { return Ok(false) };
    let (input, mut output) = (call.tensor(0)?, call.output(out)?);
    for ((y, &step), (scale, zero)) in
        output.data_mut::<f32>()?.iter_mut().zip(input.data::<i8>()?).zip(grids)
    {
        *y = value(step.into(), scale, zero) as f32;
    }
    Ok(true)
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let mut registry = Registry::portable();
    match std::env::var("PLANTED").as_deref() {
        Ok("truncation") => {
            plant(&mut registry, "quantize_per_tensor", truncating)?;
            plant(&mut registry, "quantize_per_token", truncating)?;
        }
        Ok("scale") => plant(&mut registry, "dequantize_per_channel", |call| {
            Ok(call.int(3)? == 0
                && dequantizing(call, 8, |step, scale, zero| (step - zero) * scale * 1.002)?)
        })?,
        Ok("zero") => {
            for name in ["dequantize_per_tensor", "dequantize_per_token"] {
                plant(&mut registry, name, |call| {
                    dequantizing(call, 7, |step, scale, _| step * scale)
                })?;
            }
        }
        _ => {
            let sound = registry.take_fallback("aten::convolution.out").ok_or("no convolution")?;
            registry.register("aten::convolution.out", move |call| match is_strided(call)? {
                true => strided_convolution(call),
                false => sound(call),
            })?;
            registry.take_fallback("aten::gelu.out");
            registry.register("aten::gelu.out", gelu)?;
        }
    }
    Ok(opgauge_runtime::serve("planted", &mut registry)?)
}
