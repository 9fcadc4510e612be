//! Finds the calls that make one layer. Whatever is out of the ordinary, or invalid, is left to its own kernel.

use super::constants::{Dim, Known};
use super::epilogue::Step;
use super::image::Shape;
use super::packed::{Description, Packed};
use super::{Head, Layer, Slide, by_panel};
use crate::backends::common::{Window, per_axis};
use crate::backends::cpu::machine::Machine;
use crate::backends::cpu::normalise::inverse_deviation;
use crate::backends::cpu::quantize::{Grid, QUANTIZE};
use crate::program::plan::Value;
use crate::{DType, TensorMeta};

pub const PRODUCTS: [&str; 3] = ["aten::convolution.out", "aten::addmm.out", "aten::mm.out"];

/// With so few filters most lanes of a panel idle, which costs too much on a large image.
const FEW_FILTERS: usize = 8;
const MANY_PIXELS: usize = 4096;

/// The padded copy of an input may have this many elements, or twice the input's.
const MODEST: usize = 1 << 22;

/// A layer, and what it stands for.
pub struct Match {
    pub layer: Layer,
    /// The positions of its head and of the calls that follow it.
    pub chain: Vec<usize>,
    /// Those of the calls before it whose work it does too. Other calls may still need them.
    pub absorbed: Vec<usize>,
    pub input: usize,
    pub residual: Option<usize>,
    pub output: usize,
}

pub struct Matcher<'a> {
    pub known: Known<'a>,
    pub machine: Machine,
    /// For each instruction, whether it is in a layer's chain.
    pub is_taken: Vec<bool>,
    /// The bytes that packed weights may still take.
    pub room: usize,
}

/// The windows of an image with one or two dimensions, if they give this output.
fn slides(
    lists: [&[i64]; 4],
    ceil_mode: bool,
    [input, output]: [&TensorMeta; 2],
) -> Option<[Slide; 2]> {
    let count =
        input.rank().checked_sub(2).filter(|&it| it <= 2 && output.rank() == input.rank())?;
    let mut slides = [Slide { kernel: 1, stride: 1, padding: 0, dilation: 1 }; 2];
    for axis in 0..count {
        let entry = |list: usize, least| {
            let entry = per_axis("", lists[list], axis, count, least).ok()?;
            u16::try_from(entry).ok().map(usize::from)
        };
        let slide = Slide {
            kernel: entry(0, 1)?,
            stride: entry(1, 1)?,
            padding: entry(2, 0)?,
            dilation: entry(3, 1)?,
        };
        let [kernel, stride, padding, dilation] =
            [slide.kernel, slide.stride, slide.padding, slide.dilation].map(|it| it as i128);
        let places =
            Window { kernel, stride, padding, dilation }.places(input.sizes()[2 + axis], ceil_mode);
        slides[2 - count + axis] = (places.ok()? == output.sizes()[2 + axis]).then_some(slide)?;
    }
    (input.sizes()[0] == output.sizes()[0]).then_some(slides)
}

impl<'a> Matcher<'a> {
    /// The layer whose head is at this position.
    pub fn find(&mut self, position: usize) -> Option<Match> {
        let mut found = match self.known.flow.call(position)? {
            ("aten::max_pool2d_with_indices.out", args) => self.max_pool(args)?,
            (name, args) if PRODUCTS.contains(&name) => self.product(name, args)?,
            _ => return None,
        };
        found.chain.push(position);
        let mut before = found.output;
        while let Some((position, step, output)) = self.follower(&mut found) {
            found.chain.push(position);
            found.layer.steps.push(step);
            before = std::mem::replace(&mut found.output, output);
        }
        // The next layer would rather have the steps.
        if found.layer.steps.pop_if(|step| matches!(step, Step::Dequantize(_))).is_some() {
            found.chain.pop();
            found.output = before;
        }
        found.chain.iter().for_each(|&position| self.is_taken[position] = true);
        Some(found)
    }

    fn floats(&self, value: usize) -> Option<&'a TensorMeta> {
        self.known.tensor(value, DType::F32)
    }

    /// The steps that a value is dequantized from, their grid, and the position of that call.
    fn steps_of(&self, value: usize, shape: Shape) -> Option<(usize, Grid, usize)> {
        let position = self.known.flow.writer(value).filter(|&it| !self.is_taken[it])?;
        let (steps, grid) = self.known.dequantized(position)?;
        shape.fits(self.known.tensor(steps, DType::I8)?).then_some((steps, grid, position))
    }

    /// A constant with one of these shapes, in a row.
    fn vector(
        &self,
        value: usize,
        shapes: &[&[usize]],
        absorbed: &mut Vec<usize>,
    ) -> Option<Vec<f32>> {
        let mut constant =
            self.known.constant(value).filter(|it| shapes.contains(&&it.sizes()[..]))?;
        absorbed.append(&mut constant.calls);
        constant.dims.reverse();
        Some((0..constant.dims[0].size).map(|at| constant.value(&[at])).collect())
    }

    fn begin(
        &self,
        head: Head,
        [input, output]: [usize; 2],
        steps: Option<(usize, Grid, usize)>,
        mut absorbed: Vec<usize>,
    ) -> Option<Match> {
        let shape = |value| Shape::of(self.floats(value)?.sizes());
        let grids = [steps.map(|(_, grid, _)| grid), None];
        let layer =
            Layer { head, steps: Vec::new(), input: shape(input)?, output: shape(output)?, grids };
        absorbed.extend(steps.map(|(.., position)| position));
        let input = steps.map_or(input, |(steps, ..)| steps);
        Some(Match { layer, chain: Vec::new(), absorbed, input, residual: None, output })
    }

    fn product(&mut self, name: &str, args: &[usize]) -> Option<Match> {
        let known = &self.known;
        let (input, weights, bias, output) = match (name, args) {
            ("aten::convolution.out", &[input, weights, bias, .., output, _]) => {
                (input, weights, Some(bias).filter(|&bias| !known.is_none(bias)), output)
            }
            ("aten::addmm.out", &[bias, input, weights, beta, alpha, output, _])
                if [known.number(beta)?, known.number(alpha)?] == [1.0; 2] =>
            {
                (input, weights, Some(bias), output)
            }
            ("aten::mm.out", &[input, weights, output, _]) => (input, weights, None, output),
            _ => return None,
        };
        let (mut weights, metas) =
            (known.constant(weights)?, [self.floats(input)?, self.floats(output)?]);
        let (shape, result) = (Shape::of(metas[0].sizes())?, Shape::of(metas[1].sizes())?);
        let kernel: Vec<_> = weights.dims.iter().skip(2).map(|dim| dim.size as i64).collect();
        let slides = match *args {
            _ if weights.dims.len() != metas[0].rank() => return None,
            [_, _, _, stride, padding, dilation, transposed, output_padding, groups, _, _] => {
                let extra = known.ints(output_padding)?;
                let is_plain = (known.flag(transposed)?, known.int(groups)?) == (false, 1)
                    && !kernel.is_empty()
                    && extra.len() <= kernel.len()
                    && extra.iter().all(|&extra| extra == 0);
                let lists = [
                    &kernel[..],
                    &known.ints(stride)?,
                    &known.ints(padding)?,
                    &known.ints(dilation)?,
                ];
                slides(lists, false, metas).filter(|_| is_plain)?
            }
            _ if name != PRODUCTS[0] && kernel.is_empty() => {
                weights.dims.reverse();
                slides([&[]; 4], false, metas)?
            }
            _ => return None,
        };
        weights.dims.splice(2..2, vec![Dim::UNIT; 2 - kernel.len()]);
        let (filters, [_, height, width]) = (result.channels, shape.pixels);
        let padded = (height + 2 * slides[0].padding).checked_mul(width + 2 * slides[1].padding)?;
        if weights.sizes()[..2] != [filters, shape.channels]
            || padded.checked_mul(shape.pixels[0] * shape.channels)?
                > MODEST.max(2 * metas[0].len())
            || (filters < FEW_FILTERS && result.pixel_count() > MANY_PIXELS)
        {
            return None;
        }
        let mut absorbed = weights.calls.clone();
        let shapes: &[&[usize]] = &[&[filters], &[1, filters]];
        let biases = match bias {
            Some(bias) => {
                self.vector(bias, &shapes[..if kernel.is_empty() { 2 } else { 1 }], &mut absorbed)?
            }
            None => vec![0.0; filters],
        };
        let description = Description { weights, biases, input: shape, slides };
        let steps =
            self.steps_of(input, shape).filter(|it| description.integer_scales(it.1).is_some());
        let packed = Packed::new(self.machine, &description, steps.map(|it| it.1), &mut self.room)?;
        self.begin(Head::Product(packed), [input, output], steps, absorbed)
    }

    fn max_pool(&self, args: &[usize]) -> Option<Match> {
        let &[input, kernel, stride, padding, dilation, ceil_mode, output, indices, _] = args
        else {
            return None;
        };
        let (known, metas) = (&self.known, [self.floats(input)?, self.floats(output)?]);
        let (kernel, stride) = (known.ints(kernel)?, known.ints(stride)?);
        let stride = if stride.is_empty() { &kernel } else { &stride };
        let lists = [&kernel[..], stride, &known.ints(padding)?, &known.ints(dilation)?];
        let slides = slides(lists, known.flag(ceil_mode)?, metas)?;
        let steps = self.steps_of(input, Shape::of(metas[0].sizes())?);
        // Only a layer gives it the channels last.
        let writer = known.flow.writer(steps.map_or(input, |(steps, ..)| steps))?;
        let is_plain = self.is_taken[writer]
            && (metas[0].rank(), metas[0].sizes()[1]) == (4, metas[1].sizes()[1])
            && known.flow.readers(indices).is_empty()
            && known.tensor(indices, DType::I64)?.sizes() == metas[1].sizes()
            && slides.iter().all(|slide| slide.dilation == 1 && slide.padding <= slide.kernel / 2);
        self.begin(Head::MaxPool(slides), [input, output], steps, Vec::new()).filter(|_| is_plain)
    }

    /// The position of the one call that reads the layer's output, that call as a step, and its result.
    fn follower(&self, found: &mut Match) -> Option<(usize, Step, usize)> {
        let (known, flow, shape) = (&self.known, self.known.flow, found.layer.output);
        let &[position] = flow.readers(found.output) else { return None };
        let (name, args) = flow.call(position).filter(|_| !self.is_taken[position])?;
        let is_own = |value: usize| flow.home(value) == found.output;
        let operand = *args
            .iter()
            .take(if name == "aten::add.out" { 2 } else { 1 })
            .find(|&&it| is_own(it))?;
        let output = *flow.calls[position].results.first()?;
        let result = known.tensor(output, if name == QUANTIZE { DType::I8 } else { DType::F32 })?;
        if let Some((_, grid)) = known.dequantized(position) {
            return shape.fits(result).then_some((position, Step::Dequantize(grid), output));
        } else if self.floats(operand)?.sizes() != result.sizes() || !shape.fits(result) {
            return None;
        }
        let bound = |value, otherwise| match known.is_none(value) {
            true => Some(otherwise),
            false => known.number(value).map(|it| it as f32).filter(|it| it.is_finite()),
        };
        let step = match (name, args) {
            ("aten::relu.out", [_, _, _]) => Step::Clamp(0.0, f32::INFINITY),
            ("aten::hardtanh.out" | "aten::clamp.out", &[_, low, high, _, _])
                if !(known.is_none(low) && known.is_none(high)) =>
            {
                Step::Clamp(bound(low, f32::NEG_INFINITY)?, bound(high, f32::INFINITY)?)
            }
            ("aten::gelu.out", &[_, approximate, _, _]) => match known.value(approximate)? {
                Value::String(text) if text == "none" => Step::Gelu,
                Value::String(text) if text == "tanh" => Step::GeluByTanh,
                _ => return None,
            },
            (QUANTIZE, &[_, scale, zero, min, max, dtype, _, _]) => {
                Step::Quantize(known.grid([scale, zero, min, max, dtype])?)
            }
            ("aten::add.out", &[left, right, alpha, _, _]) if found.residual.is_none() => {
                let other = if is_own(left) { right } else { left };
                let meta =
                    self.floats(other).filter(|it| it.sizes() == result.sizes() && shape.fits(it));
                meta.and(known.number(alpha)).filter(|&alpha| alpha == 1.0)?;
                let steps = self.steps_of(other, shape);
                found.residual = Some(steps.map_or(other, |(steps, ..)| steps));
                found.layer.grids[1] = steps.map(|(_, grid, _)| grid);
                found.absorbed.extend(steps.map(|(.., position)| position));
                Step::AddResidual
            }
            ("aten::_native_batch_norm_legit_no_training.out", _) if shape.is_that_of(result) => {
                self.batch_norm(args, shape.channels, &mut found.absorbed)?
            }
            _ => return None,
        };
        Some((position, step, output))
    }

    fn batch_norm(
        &self,
        args: &[usize],
        channels: usize,
        absorbed: &mut Vec<usize>,
    ) -> Option<Step> {
        let &[_, weight, bias, mean, variance, _, eps, _, saved_mean, saved_deviation, _] = args
        else {
            return None;
        };
        let mut vector = |value, otherwise: Option<f32>| match self.known.is_none(value) {
            true => Some(vec![otherwise?; channels]),
            false => self.vector(value, &[&[channels]], absorbed),
        };
        let (mut scales, biases) = (vector(weight, Some(1.0))?, vector(bias, Some(0.0))?);
        let (means, eps) = (vector(mean, None)?, self.known.number(eps)?);
        for (scale, variance) in scales.iter_mut().zip(vector(variance, None)?) {
            *scale *= inverse_deviation(variance.into(), eps);
        }
        let panels = by_panel(&means).zip(by_panel(&scales)).zip(by_panel(&biases));
        let is_unread =
            [saved_mean, saved_deviation].iter().all(|&it| self.known.flow.readers(it).is_empty());
        is_unread.then(|| Step::Normalize(panels.map(|((a, b), c)| [a, b, c]).collect()))
    }
}
