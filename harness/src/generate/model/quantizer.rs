//! Turns a float graph into the graph that a quantizer would give, calibrated on its own inputs.

use super::net::Net;
use crate::bound::{Accepted, Bound};
use crate::case::{Arg, Node, Role, Source, TensorId};
use crate::ops::{Fill, Operand, args};
use crate::support::rng::Rng;
use crate::tensor::dtype::DType::{self, F32, I8, I64, U8};
use crate::tensor::float;
use crate::tensor::{Array, Elements, Number, Shape, element_count};

/// The least scale, as XNNPACK's quantizer has it.
const LEAST_SCALE: f64 = 1.0 / 4096.0;
/// The weights of a row share a scale in runs of this many, or of a multiple.
pub const GROUP: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    Static,
    /// The activations of one layer get their scale from the data. After that, ranges are too wide for another.
    Dynamic,
    /// The same by token, with weights of four bits in groups.
    Grouped,
}

#[derive(Clone, Copy)]
struct Steps {
    dtype: DType,
    min: i64,
    max: i64,
}

#[derive(Clone, Copy)]
struct Grid {
    scale: f64,
    zero: i64,
    steps: Steps,
}

impl Grid {
    fn args(self, x: &Operand) -> Vec<Arg> {
        args![x, self.scale, self.zero, self.steps.min, self.steps.max, self.steps.dtype]
    }

    fn nearest(self, contents: &Array) -> Array {
        let step = |it: Number| {
            ((it.to_f64() / self.scale).round() as i64)
                .saturating_add(self.zero)
                .clamp(self.steps.min, self.steps.max)
        };
        Array::new(
            self.steps.dtype,
            &contents.shape,
            contents.data.iter().map(step).map(Number::Int),
        )
    }
}

struct Pass<'a> {
    float: &'a Net<'a>,
    net: Net<'a>,
    /// By the float graph's tensors. Those that are quantized statically have one.
    grids: Vec<Option<Grid>>,
    /// By the same: what stands for each, which is integers if it has a grid.
    made: Vec<Option<Operand>>,
    by_channel: bool,
}

pub fn quantized<'a>(rng: &mut Rng, float: &'a Net<'a>, scheme: Scheme) -> Option<Net<'a>> {
    let (case, net) = (&float.case, Net::new(rng, float.habit, &|_| true));
    let layers: Vec<_> =
        (0..case.nodes.len()).filter(|&at| weight_of(float, &case.nodes[at]).is_some()).collect();
    let chosen = match scheme {
        Scheme::Static => None,
        Scheme::Dynamic => layers.get(rng.below(layers.len())),
        Scheme::Grouped => layers.first(),
    };
    let grids =
        if chosen.is_none() { calibrate(rng, float) } else { vec![None; case.tensors.len()] };
    let by_channel = chosen.is_some() || rng.percent(60);
    let mut pass = Pass { float, net, made: vec![None; grids.len()], grids, by_channel };
    let has_integer_ends = rng.flag();
    for (id, fill) in case.inputs().zip(&float.fills) {
        let contents = case.contents(id)[0];
        match pass.grids[id].filter(|_| has_integer_ends) {
            Some(grid) => {
                let fill = Fill::Ints(grid.steps.min, grid.steps.max);
                pass.made[id] = Some(pass.net.input_of(grid.nearest(contents), fill));
            }
            None => {
                let input = pass.net.input_of(contents.clone(), fill.clone());
                pass.store(id, input)?;
            }
        }
    }
    for (position, node) in case.nodes.iter().enumerate() {
        pass.call(
            node,
            match chosen {
                None => Some(Scheme::Static),
                Some(&at) => (at == position).then_some(scheme),
            },
        )?;
    }
    for &id in &case.outputs {
        let output = if has_integer_ends { pass.made[id].clone() } else { pass.load(id) }?;
        pass.net.case.outputs.push(output.id);
    }
    Some(pass.net).filter(|net| net.case.is_quantized())
}

/// The constant matrix or filter of a layer.
fn weight_of(float: &Net, node: &Node) -> Option<TensorId> {
    let mut args = node.operator.parameters.iter().zip(&node.args).rev();
    let id = args.find(|(parameter, _)| parameter.role == Role::Weight)?.1.tensors().next()?;
    let weight = &float.case.tensors[id];
    let is_product = ["convolution.out", "linear.out", "addmm.out", "mm.out"]
        .contains(&node.operator.short_name);
    (is_product && matches!(weight.source, Source::Constant(_)) && weight.shape.len() > 1)
        .then_some(id)
}

fn range_of(values: &Accepted) -> Bound {
    values
        .data
        .iter()
        .map(|cell| cell.real())
        .filter(|it| it.is_finite())
        .fold(Bound::ZERO, Bound::hull)
}

/// A grid for each activation. What only moves, picks or clamps elements keeps its operands' grid.
fn calibrate(rng: &mut Rng, float: &Net) -> Vec<Option<Grid>> {
    let case = &float.case;
    let (dtype, min, max) = rng.weighted(&[
        (84, (I8, -128, 127)),
        (4, (I8, -127, 127)),
        (7, (I8, -64, 63)),
        (5, (U8, 0, 255)),
    ]);
    let mut is_wanted = case.mask(case.inputs().chain(case.outputs.iter().copied()));
    let mut groups: Vec<_> = (0..case.tensors.len()).collect();
    for node in &case.nodes {
        let (operator, is_elementwise) =
            (node.operator, node.operator.broadcasts || !node.operator.computes);
        let is_clamp = ["relu.out", "hardtanh.out", "clamp.out"].contains(&operator.short_name);
        for id in node.operands() {
            is_wanted[id] |= match case.producer(id).map(|at| case.nodes[at].operator) {
                Some(_) if case.readers(id).count() > 1 => true,
                Some(source) => match operator.short_name {
                    _ if is_clamp && source.computes => rng.percent(15),
                    "convolution.out" if source.short_name == "constant_pad_nd.out" => {
                        rng.percent(35)
                    }
                    _ => true,
                },
                None => is_elementwise,
            };
            let is_unfused = is_clamp && is_wanted[id] && case.producer(id).is_some();
            if !operator.computes || operator.short_name.contains("pool2d") || is_unfused {
                for &result in node
                    .results
                    .iter()
                    .filter(|&&it| [id, it].map(|it| case.tensors[it].dtype) == [F32; 2])
                {
                    let (old, new) = (groups[result], groups[id]);
                    groups.iter_mut().filter(|group| **group == old).for_each(|group| *group = new);
                }
            }
        }
    }
    let of_group: Vec<_> = (0..groups.len())
        .map(|group| {
            let members = (0..groups.len()).filter(|&id| groups[id] == group);
            let Bound { lo, hi, .. } = members
                .filter_map(|id| float.values[id].as_ref())
                .map(range_of)
                .fold(Bound::ZERO, Bound::hull);
            // Calibration sees other data than the model does, so some elements saturate.
            let scale = float::F32.round(
                ((hi - lo) * (0.75 + 0.35 * rng.unit()) / (max - min) as f64).max(LEAST_SCALE),
            );
            Grid {
                scale,
                zero: (min - (lo / scale).round() as i64).clamp(min, max),
                steps: Steps { dtype, min, max },
            }
        })
        .collect();
    (0..groups.len())
        .map(|id| (is_wanted[id] && case.tensors[id].dtype == F32).then(|| of_group[groups[id]]))
        .collect()
}

impl Pass<'_> {
    fn store(&mut self, id: TensorId, value: Operand) -> Option<()> {
        self.made[id] = Some(match self.grids[id] {
            Some(grid) => self.net.call("quantize_per_tensor.out", grid.args(&value))?,
            None => value,
        });
        Some(())
    }

    /// Each reader gets a dequantization of its own, as partitioners expect.
    fn load(&mut self, id: TensorId) -> Option<Operand> {
        if self.made[id].is_none() {
            let contents = *self.float.case.contents(id).first()?;
            let contents =
                self.grids[id].map_or_else(|| contents.clone(), |grid| grid.nearest(contents));
            self.made[id] = Some(self.net.leaf(contents, Source::Constant));
        }
        let made = self.made[id].clone()?;
        match self.grids[id] {
            Some(grid) => self.net.call("dequantize_per_tensor.out", grid.args(&made)),
            None => Some(made),
        }
    }

    fn call(&mut self, node: &Node, scheme: Option<Scheme>) -> Option<()> {
        let weight = weight_of(self.float, node);
        let is_torchao = self.net.flag();
        let mut operand = |id: TensorId| {
            let (is_weight, is_activation) = (Some(id) == weight, Some(id) == node.activation());
            let made = match scheme {
                Some(Scheme::Grouped) if is_weight => self.grouped_weights(id, is_torchao),
                Some(Scheme::Grouped) if is_activation => self.by_token(id, is_torchao),
                Some(_) if is_weight => self.weights(node, id),
                Some(Scheme::Dynamic) if is_activation => self.dynamically(id),
                _ => self.load(id),
            };
            made.map(|it| it.id)
        };
        let args = node.args.iter().map(|arg| match arg {
            Arg::Tensor(id) => operand(*id).map(Arg::Tensor),
            Arg::Tensors(ids) => {
                let ids = ids.iter().map(|id| id.map_or(Some(None), |id| operand(id).map(Some)));
                ids.collect::<Option<_>>().map(Arg::Tensors)
            }
            other => Some(other.clone()),
        });
        let args = args.collect::<Option<_>>()?;
        let results = self.net.push(
            node.operator,
            args,
            self.float.case.tensors[*node.results.first()?].dtype,
        )?;
        node.results.iter().zip(results).try_for_each(|(&id, result)| self.store(id, result))
    }

    /// Symmetric steps up to `most`, and their scales. `owner` gives each element's place among those.
    fn symmetric(
        &mut self,
        id: TensorId,
        shape: &[usize],
        most: f64,
        format: float::Format,
        owner: impl Fn(usize) -> usize,
    ) -> (Operand, Array) {
        let weights = self.float.case.contents(id)[0];
        let mut scales = vec![LEAST_SCALE; element_count(shape)];
        for (at, weight) in weights.data.iter().enumerate() {
            scales[owner(at)] = scales[owner(at)].max(format.round(weight.to_f64().abs() / most));
        }
        let step = |(at, weight): (usize, Number)| {
            Number::Int((weight.to_f64() / scales[owner(at)]).round().clamp(-most, most) as i64)
        };
        let steps = Array::new(I8, &weights.shape, weights.data.iter().enumerate().map(step));
        (
            self.net.leaf(steps, Source::Constant),
            Array::new(F32, shape, scales.into_iter().map(Number::Real)),
        )
    }

    fn with_zeros(&mut self, scales: Array, dtype: DType) -> [Operand; 2] {
        let zeros =
            Array::new(dtype, &scales.shape, std::iter::repeat_n(Number::Int(0), scales.len()));
        [scales, zeros].map(|contents| self.net.leaf(contents, Source::Constant))
    }

    fn weights(&mut self, node: &Node, id: TensorId) -> Option<Operand> {
        let axis = match node.operator.short_name {
            "linear.out" => Some(0),
            "convolution.out" if node.args[6] == false.into() => Some(0),
            "convolution.out" if node.args[8] == 1.into() => Some(1),
            _ => None,
        };
        let Some(axis) = axis.filter(|_| self.by_channel) else {
            let (steps, scales) = self.symmetric(id, &[1], 127.0, float::F32, |_| 0);
            return self.net.call(
                "dequantize_per_tensor.out",
                args![steps, scales.data.get(0).to_f64(), 0, -127, 127, I8],
            );
        };
        let shape = &self.float.case.tensors[id].shape;
        let (count, run) = (shape[axis], element_count(&shape[axis + 1..]));
        let (steps, scales) =
            self.symmetric(id, &[count], 127.0, float::F32, |at| at / run % count);
        let [scales, zeros] = self.with_zeros(scales, I64);
        self.net
            .call("dequantize_per_channel.out", args![steps, scales, zeros, axis, -127, 127, I8])
    }

    fn dynamically(&mut self, id: TensorId) -> Option<Operand> {
        let x = self.load(id)?;
        let chosen =
            self.net.results("choose_qparams.Tensor_out", args![&x, -128, 127, LEAST_SCALE, I8])?;
        let with = |x: Operand| args![x, &chosen[0], &chosen[1], -128, 127, I8];
        let steps = self.net.call("quantize_per_tensor.Tensor_out", with(x))?;
        self.net.call("dequantize_per_tensor.Tensor_out", with(steps))
    }

    fn by_token(&mut self, id: TensorId, is_torchao: bool) -> Option<Operand> {
        let x = self.load(id)?;
        if !is_torchao {
            let chosen =
                self.net.results("choose_qparams_per_token_asymmetric.out", args![&x, I8])?;
            let with = |x: Operand| args![x, &chosen[0], &chosen[1], -128, 127, I8];
            let steps = self.net.call("quantize_per_token.out", with(x))?;
            return self.net.call("dequantize_per_token.out", [with(steps), args![F32]].concat());
        }
        let block: Shape = (1..x.rank()).map(|_| 1).chain([x.size(-1)]).collect();
        let eps = f64::from(f32::EPSILON);
        let chosen = self.net.results(
            "choose_qparams_affine",
            args![&x, "ASYMMETRIC", block.clone(), I8, -128, 127, eps, F32, I8],
        )?;
        let with = |x: Operand| args![x, block.clone(), &chosen[0], &chosen[1], I8, -128, 127];
        let steps = self.net.call("quantize_affine", with(x))?;
        self.net.call("dequantize_affine", with(steps))
    }

    fn grouped_weights(&mut self, id: TensorId, is_torchao: bool) -> Option<Operand> {
        let [rows, columns] = self.float.case.tensors[id].shape[..] else { return None };
        let group =
            Some(self.net.pick(&[GROUP, GROUP, columns])).filter(|_| columns % GROUP == 0)?;
        let format = self.net.pick(&[float::F32, float::BF16]);
        let (steps, scales) =
            self.symmetric(id, &[rows, columns / group], 7.0, format, |at| at / group);
        let [scales, zeros] = self.with_zeros(scales, I8);
        match is_torchao {
            true => self.net.call(
                "dequantize_affine",
                args![steps, vec![1, group as i64], scales, zeros, I8, -8, 7],
            ),
            false => self.net.call(
                "dequantize_per_channel_group",
                args![steps, scales, zeros, -8, 7, I8, group, F32],
            ),
        }
    }
}
