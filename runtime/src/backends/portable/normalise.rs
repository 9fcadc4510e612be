//! Batch, group and layer normalisation. Statistics are stored in the dtype that the program
//! declares for them, which in PyTorch follows the parameters and not the input.

use super::reduce::Moments;
use crate::backends::common::*;

pub const KERNELS: Family = &[
    ("aten::_native_batch_norm_legit.out", |cx| match cx.bool(5)? {
        true => batch_from_input(cx, Some(cx.double(6)?), 7),
        false => batch_from_running(cx, 7),
    }),
    ("aten::_native_batch_norm_legit.no_stats_out", |cx| {
        require!(cx.bool(3)?, "without running statistics, training must be set");
        batch_from_input(cx, None, 5)
    }),
    ("aten::_native_batch_norm_legit_no_training.out", |cx| batch_from_running(cx, 6)),
    ("aten::native_group_norm.out", |cx| with_float!(cx.tensor(0)?.dtype(), T => group::<T>(cx))),
    ("aten::native_layer_norm.out", |cx| with_float!(cx.tensor(0)?.dtype(), T => layer::<T>(cx))),
];

fn check_count(tensor: &TensorMeta, count: usize) -> Result<()> {
    require!(tensor.len() == count, "the parameter {tensor} must have {count} elements");
    Ok(())
}

/// The optional weight and bias.
struct Affine<'a, T> {
    weights: Option<&'a [T]>,
    biases: Option<&'a [T]>,
}

impl<'a, T: Float> Affine<'a, T> {
    /// Reads the arguments `first` and the one after it, each of which must pass `check`.
    fn new(
        cx: &KernelContext<'a>,
        first: usize,
        check: &dyn Fn(&TensorMeta) -> Result<()>,
    ) -> Result<Self> {
        let parameter = |cx: &KernelContext<'a>, arg| {
            let tensor = cx.tensor(arg)?;
            check(&tensor)?;
            load(cx, tensor)
        };
        Ok(Self {
            weights: cx.optional(first, parameter)?,
            biases: cx.optional(first + 1, parameter)?,
        })
    }

    /// The whole formula, for elements that take the parameters at `index`.
    #[inline]
    fn normaliser(&self, index: usize, mean: f64, inverse_deviation: f64) -> impl Fn(T) -> T {
        let weight = self.weights.map_or(1.0, |weights| weights[index].cast());
        let bias = self.biases.map_or(0.0, |biases| biases[index].cast());
        move |x| T::from_f64((x.cast::<f64>() - mean) * inverse_deviation * weight + bias)
    }

    fn apply(&self, index: usize, mean: f64, inverse_deviation: f64, run: &[T], results: &mut [T]) {
        let normalise = self.normaliser(index, mean, inverse_deviation);
        results.iter_mut().zip(run).for_each(|(result, &x)| *result = normalise(x));
    }
}

/// The two outputs that follow the normalised tensor.
struct Statistics<'a> {
    means: Output<'a, f64>,
    inverse_deviations: Output<'a, f64>,
}

impl<'a> Statistics<'a> {
    fn new(cx: &KernelContext<'a>, first: usize, sizes: &[usize]) -> Result<Self> {
        let output = |arg| Output::as_declared(cx, arg, sizes);
        Ok(Self { means: output(first)?, inverse_deviations: output(first + 1)? })
    }

    fn set(&mut self, index: usize, mean: f64, inverse_deviation: f64) {
        self.means.elements()[index] = mean;
        self.inverse_deviations.elements()[index] = inverse_deviation;
    }

    fn finish(self, cx: &KernelContext<'a>) -> Result<()> {
        self.means.finish(cx)?;
        self.inverse_deviations.finish(cx)
    }
}

fn inverse_deviation(variance: f64, eps: f64) -> f64 {
    (variance + eps).sqrt().recip()
}

fn channel_count(input: TensorView) -> Result<usize> {
    require!(input.rank() >= 2, "{} has no dimension for channels", *input);
    Ok(input.sizes()[1])
}

/// Normalises each channel by the mean and inverse deviation that `statistics` gives for it.
fn normalise_channels<'a, T: Float>(
    cx: &KernelContext<'a>,
    input: TensorView<'a>,
    out: usize,
    statistics: &mut dyn FnMut(usize) -> (f64, f64),
) -> Result<()> {
    let channels = channel_count(input)?;
    let affine = Affine::<T>::new(cx, 1, &|tensor| check_count(tensor, channels))?;
    let mut out = Output::new(cx, out, input.dtype(), input.sizes())?;
    let plane = input.sizes()[2..].iter().product::<usize>().max(1);
    let runs = load(cx, input)?.chunks(plane).zip(out.elements().chunks_mut(plane));
    for ((run, results), channel) in runs.zip((0..channels).cycle()) {
        let (mean, inverse_deviation) = statistics(channel);
        affine.apply(channel, mean, inverse_deviation, run, results);
    }
    out.finish(cx)
}

/// The outputs follow the argument `eps_arg`. Those for statistics are left with no elements.
fn batch_from_running(cx: &KernelContext, eps_arg: usize) -> Result<()> {
    let (input, eps) = (cx.tensor(0)?, cx.double(eps_arg)?);
    let running = |arg| {
        let tensor = cx.tensor(arg)?;
        check_count(&tensor, channel_count(input)?)?;
        load::<f64>(cx, tensor)
    };
    let (means, variances) = (running(3)?, running(4)?);
    let statistics =
        &mut |channel: usize| (means[channel], inverse_deviation(variances[channel], eps));
    with_float!(input.dtype(), T => normalise_channels::<T>(cx, input, eps_arg + 1, statistics))?;
    Statistics::new(cx, eps_arg + 2, &[0])?.finish(cx)
}

/// With a momentum, the running statistics are updated in place.
fn batch_from_input(cx: &KernelContext, momentum: Option<f64>, eps_arg: usize) -> Result<()> {
    let (input, eps) = (cx.tensor(0)?, cx.double(eps_arg)?);
    let channels = channel_count(input)?;
    require!(!input.is_empty(), "cannot take statistics of the empty {}", *input);
    let mut saved = Statistics::new(cx, eps_arg + 2, &[channels])?;
    let (means, unbiased_variances) = (cx.temp::<f64>(channels)?, cx.temp::<f64>(channels)?);
    with_float!(input.dtype(), T => {
        let mut by_channel = Source::of(input);
        by_channel.selection.axes.swap(0, 1);
        let lanes = by_channel.load::<T>(cx)?.chunks(input.len() / channels);
        for (channel, lane) in lanes.enumerate() {
            let moments = Moments::of(lane);
            let variance = moments.variance(0.0);
            // PyTorch turns a constant channel into zeros even without an epsilon.
            let constant = variance == 0.0 && eps == 0.0;
            let inverse = if constant { 0.0 } else { inverse_deviation(variance, eps) };
            saved.set(channel, moments.mean, inverse);
            (means[channel], unbiased_variances[channel]) = (moments.mean, moments.variance(1.0));
        }
        let inverses = saved.inverse_deviations.elements();
        normalise_channels::<T>(cx, input, eps_arg + 1, &mut |at| (means[at], inverses[at]))
    })?;
    if let Some(momentum) = momentum {
        for arg in [3, 4] {
            cx.peek(arg, |tensor| check_count(&tensor, channels))??;
        }
        for (arg, observed) in [(3, means), (4, unbiased_variances)] {
            let mut running = Output::<f64>::updating(cx, arg)?;
            for (old, new) in running.elements().iter_mut().zip(observed) {
                *old = momentum * *new + (1.0 - momentum) * *old;
            }
            running.finish(cx)?;
        }
    }
    saved.finish(cx)
}

fn group<T: Float>(cx: &KernelContext) -> Result<()> {
    let (input, eps) = (cx.tensor(0)?, cx.double(7)?);
    let size = |arg| to_size(cx.int(arg)?);
    let (batch, channels, plane, groups) = (size(3)?, size(4)?, size(5)?, size(6)?);
    require!(
        channels > 0
            && plane > 0
            && batch.saturating_mul(channels).saturating_mul(plane) == input.len(),
        "{} is not {batch} samples of {channels} channels of {plane} elements",
        *input
    );
    require!(
        groups > 0 && channels.is_multiple_of(groups),
        "{channels} channels do not make {groups} groups"
    );
    let affine = Affine::<T>::new(cx, 1, &|tensor| check_count(tensor, channels))?;
    let mut out = Output::new(cx, 8, input.dtype(), input.sizes())?;
    let mut saved = Statistics::new(cx, 9, &[batch, groups])?;
    let members = channels / groups;
    let len = members.saturating_mul(plane);
    for (index, (lane, results)) in
        load(cx, input)?.chunks(len).zip(out.elements().chunks_mut(len)).enumerate()
    {
        let moments = Moments::of::<T>(lane);
        let inverse = inverse_deviation(moments.variance(0.0), eps);
        saved.set(index, moments.mean, inverse);
        let runs = lane.chunks(plane).zip(results.chunks_mut(plane));
        for (channel, (run, results)) in (index % groups * members..).zip(runs) {
            affine.apply(channel, moments.mean, inverse, run, results);
        }
    }
    out.finish(cx)?;
    saved.finish(cx)
}

fn layer<T: Float>(cx: &KernelContext) -> Result<()> {
    let (input, shape, eps) = (cx.tensor(0)?, to_sizes(cx.ints(1)?)?, cx.double(4)?);
    require!(
        !shape.is_empty() && input.sizes().ends_with(&shape),
        "{} does not end in the normalised shape {shape:?}",
        *input
    );
    let affine = Affine::<T>::new(cx, 2, &|tensor| {
        require!(tensor.sizes() == &shape[..], "the parameter {tensor} must have sizes {shape:?}");
        Ok(())
    })?;
    let outer = &input.sizes()[..input.rank() - shape.len()];
    let reduced: Dims = outer.iter().copied().chain(shape.iter().map(|_| 1)).collect();
    let mut out = Output::new(cx, 5, input.dtype(), input.sizes())?;
    let mut saved = Statistics::new(cx, 6, &reduced)?;
    let (elements, results, len) =
        (load::<T>(cx, input)?, out.elements(), shape.iter().product::<usize>());
    for index in 0..outer.iter().product() {
        let (lane, results) = (&elements[index * len..][..len], &mut results[index * len..][..len]);
        let moments = Moments::of(lane);
        let inverse = inverse_deviation(moments.variance(0.0), eps);
        // PyTorch gives an empty lane the mean zero.
        saved.set(index, if len == 0 { 0.0 } else { moments.mean }, inverse);
        for (position, (result, &x)) in results.iter_mut().zip(lane).enumerate() {
            *result = affine.normaliser(position, moments.mean, inverse)(x);
        }
    }
    out.finish(cx)?;
    saved.finish(cx)
}
