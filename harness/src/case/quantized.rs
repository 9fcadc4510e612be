//! Reads a quantized graph: float calls, with the stages of quantizing and dequantizing between them.

use super::{Arg, Case, Node, Role, Source, Stage, TensorId};
use crate::tensor::dtype::{QUANTIZED, int_range};
use crate::tensor::{Elements, Few, Number};

impl Node {
    fn with_role(&self, role: Role) -> Option<usize> {
        self.operator.parameters.iter().position(|parameter| parameter.role == role)
    }

    /// The argument that holds the scale or the scales of a stage.
    pub fn scale(&self) -> Option<&Arg> {
        Some(&self.args[self.with_role(Role::Scale)?])
    }

    /// Whether it quantizes with a scale that is a number in the program.
    pub fn quantizes_statically(&self) -> bool {
        self.operator.stage == Some(Stage::Quantize) && matches!(self.scale(), Some(Arg::Number(_)))
    }

    /// Whether the limits of its result are those of no integer dtype. Packed weights' never are.
    pub fn is_narrow(&self) -> bool {
        let parameters = &self.operator.parameters;
        let last = parameters
            .iter()
            .rposition(|it| it.role == Role::Limit && !it.name.starts_with("weight"));
        match last.map(|at| &self.args[at - 1..=at]) {
            Some(&[Arg::Number(Number::Int(min)), Arg::Number(Number::Int(max))]) => {
                QUANTIZED.iter().all(|dtype| int_range(dtype) != (min, max))
            }
            _ => false,
        }
    }
}

impl Case {
    /// The calls that are no stages, by their positions.
    pub fn float_calls(&self) -> impl Iterator<Item = usize> + '_ {
        (0..self.nodes.len()).filter(|&node| self.nodes[node].operator.stage.is_none())
    }

    /// Whether it has both stages and other calls.
    pub fn is_quantized(&self) -> bool {
        self.nodes.len() > 1 && (1..self.nodes.len()).contains(&self.float_calls().count())
    }

    /// The position of the call that the case is about.
    pub fn first_call(&self) -> usize {
        self.float_calls().next().unwrap_or(0)
    }

    /// The call to blame for a wrong result of this one: a stage stands for the call that feeds it unseen.
    pub fn principal(&self, node: usize) -> usize {
        let unseen_source = |&node: &usize| {
            self.producer(
                self.nodes[node].operands().next().filter(|id| !self.outputs.contains(id))?,
            )
        };
        let mut chain = std::iter::successors(Some(node), unseen_source);
        chain.find(|&it| self.nodes[it].operator.stage.is_none()).unwrap_or(node)
    }

    /// The stage that makes a tensor, if it is one of this kind.
    pub fn made_by(&self, id: TensorId, stage: Stage) -> Option<&Node> {
        Some(&self.nodes[self.producer(id)?]).filter(|node| node.operator.stage == Some(stage))
    }

    /// Whether a stage works on a constant.
    pub fn is_of_weights(&self, stage: &Node) -> bool {
        stage
            .operands()
            .next()
            .is_some_and(|id| matches!(self.tensors[id].source, Source::Constant(_)))
    }

    /// The scales with which a tensor was dequantized, if the program holds them.
    pub fn scales_of(&self, id: TensorId) -> Option<Vec<f64>> {
        let source = &self.nodes[self.producer(id)?];
        // Padding and the like may be done on the integers.
        if !source.operator.computes {
            return self.scales_of(source.operands().next()?);
        }
        match *source.scale().filter(|_| source.operator.stage == Some(Stage::Dequantize))? {
            Arg::Number(scale) => Some(vec![scale.to_f64()]),
            Arg::Tensor(id) => {
                Some(self.contents(id).first()?.data.iter().map(Number::to_f64).collect())
            }
            _ => None,
        }
    }

    /// The bias of a product of dequantized operands, and the unit of each channel's integer sum.
    pub fn bias_units(&self, node: &Node) -> Option<(TensorId, Vec<f64>)> {
        let [input, weight, bias] = match node.operator.short_name {
            "linear.out" | "convolution.out" => [0, 1, 2],
            "addmm.out" => [1, 2, 0],
            _ => return None,
        }
        .map(|arg| node.args[arg].tensors().next());
        let [scale] = self.scales_of(input?)?[..] else { return None };
        let scales = self.scales_of(weight?).filter(|scales| !scales.is_empty())?;
        Some((bias?, scales.iter().map(|it| it * scale).collect()))
    }

    /// For each tensor, whether only stages touch it.
    pub fn inside_stages(&self) -> Few<bool> {
        let calls = self.float_calls().map(|node| &self.nodes[node]);
        let touched = self.mask(calls.flat_map(|node| node.operands().chain(node.written())));
        touched.iter().map(|&it| !it).collect()
    }

    /// Gives each stage the whole range of its integers, but for those of a graph's weights.
    pub fn widen_limits(&mut self) {
        for position in 0..self.nodes.len() {
            let node = &self.nodes[position];
            let integers = node
                .results
                .iter()
                .copied()
                .chain(node.operands())
                .map(|id| self.tensors[id].dtype);
            let dtype = integers.into_iter().find(|&dtype| QUANTIZED.contains(dtype));
            let is_kept = !node.is_narrow() || (self.is_quantized() && self.is_of_weights(node));
            let Some((min, max)) = dtype.map(int_range).filter(|_| !is_kept) else { continue };
            let Node { operator, args, .. } = &mut self.nodes[position];
            let limits =
                operator.parameters.iter().zip(args).filter(|(it, _)| it.role == Role::Limit);
            for ((_, arg), limit) in limits.zip([min, max].into_iter().cycle()) {
                *arg = Arg::Number(Number::Int(limit));
            }
        }
    }
}
