//! Graphs of fewer calls that are cut from a case.

use super::{Case, Node, Source, TensorId};
use crate::tensor::Array;

impl Case {
    /// The position of the call that gives a result.
    pub fn producer(&self, id: TensorId) -> Option<usize> {
        self.nodes.iter().position(|node| node.results.contains(&id))
    }

    pub fn readers(&self, id: TensorId) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(move |node| node.operands().any(|operand| operand == id))
    }

    /// The smallest come first. `contents` gives the results that become inputs.
    pub fn smaller_graphs(&self, contents: impl Fn(TensorId) -> Option<Array>) -> Vec<Self> {
        let is_quantized = self.is_quantized();
        let mut smaller = Vec::new();
        let mut offer = |edit: &dyn Fn(&mut Self) -> Option<()>| {
            let mut case = self.clone();
            if edit(&mut case).is_some() {
                case.drop_dead_calls();
                if (1..self.nodes.len()).contains(&case.nodes.len()) && !smaller.contains(&case) {
                    smaller.push(case);
                }
            }
        };
        for (position, node) in self.nodes.iter().enumerate().rev().filter(|_| self.nodes.len() > 1)
        {
            if !is_quantized {
                offer(&|case| case.remove_node(position, &contents));
            }
            let Some(&id) = node.results.first() else { continue };
            // A delegate takes a call together with the stages around it.
            let is_boundary = match node.operator.stage {
                _ if !is_quantized => true,
                Some(_) => node.quantizes_statically(),
                None => !self.readers(id).any(Node::quantizes_statically),
            };
            if is_boundary || self.outputs.contains(&id) {
                offer(&|case| {
                    case.outputs = vec![id];
                    Some(())
                });
            }
            if is_boundary && node.results.len() == 1 && !self.outputs.contains(&id) {
                offer(&|case| {
                    case.nodes.remove(position);
                    contents(id).map(|contents| case.make_input(id, &contents))
                });
            }
            if node.operator.stage.is_none() {
                offer(&|case| case.bypass(position));
            }
        }
        smaller.sort_by_key(|case| case.nodes.len());
        smaller
    }

    /// Has those that read a call's result read its first operand, if that is of the same type.
    fn bypass(&mut self, position: usize) -> Option<()> {
        let node = &self.nodes[position];
        let (operand, result) = (node.operands().next()?, *node.results.first()?);
        let [before, after] = [operand, result].map(|id| &self.tensors[id]);
        let may_be_output = before.source == Source::Result && !self.outputs.contains(&operand);
        let is_alike = (before.dtype, &before.shape) == (after.dtype, &after.shape);
        (is_alike && (may_be_output || !self.outputs.contains(&result))).then_some(())?;
        let new_id = |id| if id == result { operand } else { id };
        self.nodes.iter_mut().flat_map(|node| &mut node.args).for_each(|arg| arg.rename(new_id));
        self.outputs.iter_mut().for_each(|id| *id = new_id(*id));
        Some(())
    }

    /// Drops the calls that change no buffer, and on which no output depends.
    pub fn drop_dead_calls(&mut self) {
        let mut is_needed = self.mask(self.outputs.iter().copied());
        for position in (0..self.nodes.len()).rev() {
            let node = &self.nodes[position];
            if node.written().count() > node.results.len() || node.written().any(|id| is_needed[id])
            {
                node.operands().for_each(|id| is_needed[id] = true);
            } else {
                self.nodes.remove(position);
            }
        }
        let outputs = &self.outputs;
        self.steps.iter_mut().for_each(|step| step.expected.retain(|(id, _)| outputs.contains(id)));
        self.drop_unused();
    }

    /// Takes a node out. Those of its results that others read become inputs, holding what `contents` gives.
    fn remove_node(
        &mut self,
        position: usize,
        contents: impl Fn(TensorId) -> Option<Array>,
    ) -> Option<()> {
        let removed = self.nodes.remove(position);
        for &id in &removed.results {
            if self.readers(id).next().is_some() {
                self.make_input(id, &contents(id)?);
            }
        }
        self.outputs.retain(|id| !removed.results.contains(id));
        let unseen: Vec<_> =
            self.sinks().into_iter().filter(|id| !self.outputs.contains(id)).collect();
        self.outputs.extend(unseen);
        self.drop_unused();
        Some(())
    }

    /// One node on its own, with `contents` giving the operands that other nodes made.
    pub fn cut_out(
        &self,
        position: usize,
        contents: impl Fn(TensorId) -> Option<Array>,
    ) -> Option<Self> {
        let node = self.nodes[position].clone();
        let mut alone =
            Self { outputs: node.written().collect(), nodes: vec![node], ..self.clone() };
        alone.steps.iter_mut().for_each(|step| step.expected.clear());
        for id in self.nodes[position].operands() {
            if matches!(alone.tensors[id].source, Source::Result) {
                alone.make_input(id, &contents(id)?);
            }
        }
        alone.drop_unused();
        Some(alone)
    }
}
