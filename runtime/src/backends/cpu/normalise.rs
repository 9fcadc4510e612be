//! Layer and group normalisation, and batch normalisation by running statistics.

use super::keys::Slot::{self, Optional, Rank};
use super::keys::{BROADCAST, FULL, VECTOR};
use super::machine::{Machine, run_tasks};
use super::{Call, Family, lanes};
use crate::backends::common::{Dims, Output, load, to_size, to_sizes};
use crate::{DType, KernelContext, Result, TensorMeta, TensorView};

const BY_CHANNEL: Slot = Optional(&VECTOR);
const BY_ELEMENT: Slot = Optional(&BROADCAST);

pub const KERNELS: Family = &[
    (
        "aten::_native_batch_norm_legit_no_training.out",
        &[FULL, BY_CHANNEL, BY_CHANNEL, VECTOR, VECTOR, FULL, VECTOR, VECTOR],
        batch,
    ),
    ("aten::native_group_norm.out", &[FULL, BY_CHANNEL, BY_CHANNEL, FULL, Rank(2), Rank(2)], group),
    ("aten::native_layer_norm.out", &[FULL, BY_ELEMENT, BY_ELEMENT, FULL, FULL, FULL], layer),
];

/// The work for one element where statistics are taken, in copies of an element.
const COST: usize = 6;

/// The weights and the biases, from the argument `first` on, or `None` unless they have these sizes.
fn parameters<'a>(
    cx: &KernelContext<'a>,
    first: usize,
    sizes: &[usize],
) -> Result<Option<[&'a [f32]; 2]>> {
    let parameter = |arg, otherwise| match cx.optional(arg, KernelContext::tensor)? {
        Some(tensor) => (tensor.sizes() == sizes).then(|| load(cx, tensor)).transpose(),
        None => cx.temp(sizes.iter().product()).map(|values: &mut [f32]| {
            values.fill(otherwise);
            Some(&*values)
        }),
    };
    Ok(parameter(first, 1.0)?.zip(parameter(first + 1, 0.0)?).map(Into::into))
}

pub fn inverse_deviation(variance: f64, eps: f64) -> f32 {
    (variance + eps).sqrt().recip() as f32
}

#[inline(always)]
fn write_channel(values: &[f32], results: &mut [f32], mean: f32, scale: f32, bias: f32) {
    for (result, x) in results.iter_mut().zip(values) {
        *result = (x - mean) * scale + bias;
    }
}

fn batch(machine: &Machine, cx: &KernelContext) -> Result<Call> {
    let (input, means, variances, eps) =
        (cx.tensor(0)?, cx.tensor(3)?, cx.tensor(4)?, cx.double(6)?);
    let channels = means.len();
    if input.is_empty() || input.sizes().get(1) != Some(&channels) || variances.len() != channels {
        return Ok(Call::Declined);
    }
    let Some([weights, biases]) = parameters(cx, 1, &[channels])? else {
        return Ok(Call::Declined);
    };
    let mut out = Output::new(cx, 7, DType::F32, input.sizes())?;
    let (elements, means, scales) = (load(cx, input)?, means.data()?, cx.temp::<f32>(channels)?);
    for ((scale, weight), &variance) in scales.iter_mut().zip(weights).zip(variances.data::<f32>()?)
    {
        *scale = weight * inverse_deviation(variance.into(), eps);
    }
    let plane = input.sizes()[2..].iter().product();
    machine.split(out.elements(), plane, 1, |position, part| {
        let planes = elements[position..].chunks(plane).zip(part.chunks_mut(plane));
        let order = (0..channels).cycle().skip(position / plane % channels);
        machine.vectorised(
            #[inline(always)]
            || {
                for ((values, results), channel) in planes.zip(order) {
                    write_channel(
                        values,
                        results,
                        means[channel],
                        scales[channel],
                        biases[channel],
                    );
                }
            },
        );
    });
    // Only training saves statistics.
    cx.output(8)?.resize(&[0])?;
    cx.output(9)?.resize(&[0])?;
    out.finish(cx).map(|()| Call::Done)
}

fn group(machine: &Machine, cx: &KernelContext) -> Result<Call> {
    let (input, size) = (cx.tensor(0)?, |arg| to_size(cx.int(arg)?));
    let (batch, channels, plane, groups) = (size(3)?, size(4)?, size(5)?, size(6)?);
    let fits = batch.saturating_mul(channels).saturating_mul(plane) == input.len();
    if input.is_empty() || !fits || !channels.is_multiple_of(groups) {
        return Ok(Call::Declined);
    }
    let Some([weights, biases]) = parameters(cx, 1, &[channels])? else {
        return Ok(Call::Declined);
    };
    let lanes =
        Lanes { input, statistics: TensorMeta::new(DType::F32, &[batch, groups])?, eps_arg: 7 };
    lanes.normalise(
        machine,
        cx,
        #[inline(always)]
        |index, values, results, mean, inverse| {
            let planes = values.chunks(plane).zip(results.chunks_mut(plane));
            for (channel, (values, results)) in (index % groups * (channels / groups)..).zip(planes)
            {
                write_channel(values, results, mean, inverse * weights[channel], biases[channel]);
            }
        },
    )
}

fn layer(machine: &Machine, cx: &KernelContext) -> Result<Call> {
    let (input, shape) = (cx.tensor(0)?, to_sizes(cx.ints(1)?)?);
    let outer = input.sizes().strip_suffix(&shape[..]);
    let Some(outer) = outer.filter(|_| !input.is_empty() && !shape.is_empty()) else {
        return Ok(Call::Declined);
    };
    let Some([weights, biases]) = parameters(cx, 2, &shape)? else {
        return Ok(Call::Declined);
    };
    let reduced: Dims = outer.iter().copied().chain(shape.iter().map(|_| 1)).collect();
    let lanes = Lanes { input, statistics: TensorMeta::new(DType::F32, &reduced)?, eps_arg: 4 };
    lanes.normalise(
        machine,
        cx,
        #[inline(always)]
        |_, values, results, mean, inverse| {
            let terms = values.iter().zip(weights.iter().zip(biases));
            for (result, (x, (weight, bias))) in results.iter_mut().zip(terms) {
                *result = (x - mean) * inverse * weight + bias;
            }
        },
    )
}

/// An input that is one lane after another, each with its own statistics.
struct Lanes<'a> {
    input: TensorView<'a>,
    statistics: TensorMeta,
    /// The three outputs follow this argument.
    eps_arg: usize,
}

impl<'a> Lanes<'a> {
    /// `write` gets a lane's index, its values and results, its mean and its inverse deviation.
    fn normalise(
        &self,
        machine: &Machine,
        cx: &KernelContext<'a>,
        write: impl Fn(usize, &[f32], &mut [f32], f32, f32) + Sync,
    ) -> Result<Call> {
        let (eps, count) = (cx.double(self.eps_arg)?, self.statistics.len());
        let output = |nth, sizes| Output::<f32>::new(cx, self.eps_arg + nth, DType::F32, sizes);
        let mut out = output(1, self.input.sizes())?;
        let (mut means, mut inverses) =
            (output(2, self.statistics.sizes())?, output(3, self.statistics.sizes())?);
        let (elements, len) = (load::<f32>(cx, self.input)?, self.input.len() / count);
        let (share, threads) = machine.shares(count, elements.len().saturating_mul(COST));
        let statistics =
            means.elements().chunks_mut(share).zip(inverses.elements().chunks_mut(share));
        let parts =
            (0..).step_by(share).zip(out.elements().chunks_mut(share * len)).zip(statistics);
        run_tasks(0..threads, parts, |_, ((first, part), (means, inverses))| {
            machine.vectorised(
                #[inline(always)]
                || {
                    for (at, results) in part.chunks_mut(len).enumerate() {
                        let values = &elements[(first + at) * len..][..len];
                        // In `f64`, a constant lane has no variance for a tiny epsilon to magnify.
                        let mean = lanes::fold(values, 0.0, f64::from, |a, b| a + b) / len as f64;
                        let square = |x: f32| (f64::from(x) - mean) * (f64::from(x) - mean);
                        let variance = lanes::fold(values, 0.0, square, |a, b| a + b) / len as f64;
                        (means[at], inverses[at]) = (mean as f32, inverse_deviation(variance, eps));
                        write(first + at, values, results, means[at], inverses[at]);
                    }
                },
            );
        });
        [out, means, inverses].into_iter().try_for_each(|output| output.finish(cx))?;
        Ok(Call::Done)
    }
}
