//! Puts many cases in one ONNX model, for a runtime that is slow to compile.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use opgauge_runtime::Tensor;
use opgauge_runtime::internal::worker::{File, Reply, Request};

use super::Checker;
use crate::case::Case;
use crate::format::onnx;
use crate::tensor::dtype::DType;

/// A runtime that is not known to compile gets merged models once most cases have taken it longer than this.
const SLOW: Duration = Duration::from_millis(3);
/// A case of more elements spends its time running, and not compiling.
const MOST_ELEMENTS: usize = 1 << 14;
/// A model that stops is halved, down to this many programs. Fewer run alone.
const FEWEST: usize = 3;
const MOST: usize = 24;
/// A merged model gets this many times the timeout of a case.
const PATIENCE: u32 = 3;

/// An operator, and the dtypes of its first operand and its result.
type Kind = (usize, [DType; 2]);

#[derive(Default)]
pub struct Merged {
    outputs: Vec<(Case, Vec<Tensor>)>,
    /// A model has this many programs more than the fewest. That falls each time one stops.
    further: usize,
    /// Of the cases that ran alone: the slow ones, less the quick ones.
    slowness: i64,
    /// Those of the calls that have stopped a model of their own, and would stop a merged one.
    stopping: HashSet<Kind>,
    /// The last outputs came from a merged model.
    pub was_used: bool,
}

fn kinds(case: &Case) -> impl Iterator<Item = Kind> {
    case.nodes.iter().filter_map(|node| {
        let ends = [node.subject()?, *node.results.first()?];
        Some((node.operator.index, ends.map(|id| case.tensors[id].dtype)))
    })
}

fn has_same_program(a: &Case, b: &Case) -> bool {
    (&a.nodes, &a.outputs, &a.tensors) == (&b.nodes, &b.outputs, &b.tensors)
}

impl Merged {
    pub fn reply_for(&mut self, case: &Case) -> Option<Reply> {
        let position = self
            .outputs
            .iter()
            .position(|(other, _)| has_same_program(other, case) && other.steps == case.steps)?;
        Some(Reply { executions: vec![self.outputs.swap_remove(position).1], ..Reply::default() })
    }

    /// Takes note of a case that ran alone.
    pub fn learn(&mut self, case: &Case, reply: &Reply, took: Duration) {
        match reply.stop {
            None => self.slowness += if took > SLOW { 1 } else { -1 },
            Some(_) if case.nodes.len() == 1 && is_plain(case) => self.stopping.extend(kinds(case)),
            Some(_) => {}
        }
    }
}

fn is_plain(case: &Case) -> bool {
    let has_odd_size = case.tensors.iter().any(|it| it.dynamic || it.shape.contains(&0));
    case.steps.len() == 1 && !has_odd_size && case.elements() <= MOST_ELEMENTS
}

impl Checker {
    /// Runs these cases together, ahead of their turns.
    pub(super) fn merge<'a>(&mut self, cases: impl Iterator<Item = &'a Case>) -> Result<()> {
        self.merged.outputs.clear();
        if self.capabilities.choices.is_none() && self.merged.slowness <= 0 {
            return Ok(());
        }
        let cases = cases.filter(|case| {
            is_plain(case)
                && kinds(case).all(|kind| !self.merged.stopping.contains(&kind))
                && self.intake.skip(case).is_none()
        });
        let forms = cases.flat_map(|case| {
            (case.nodes.len() == 1 && !case.is_exposed())
                .then(|| case.exposed())
                .into_iter()
                .chain([case.clone()])
        });
        let mut programs: Vec<Vec<Case>> = Vec::new();
        for case in forms.filter(|case| onnx::write(&[case]).is_ok()) {
            // Refills follow their program, whose exposed form may lie between them.
            match programs.iter_mut().rev().take(2).find(|cases| has_same_program(&cases[0], &case))
            {
                Some(cases) => cases.push(case),
                None => programs.push(vec![case]),
            }
        }
        let mut left = &mut programs[..];
        while let Some(part) = left
            .split_off_mut(..left.len().min(FEWEST + self.merged.further))
            .filter(|it| !it.is_empty())
        {
            self.run_together(part)?;
        }
        Ok(())
    }

    /// Each program has the cases that differ only in their inputs.
    fn run_together(&mut self, programs: &mut [Vec<Case>]) -> Result<()> {
        let firsts: Vec<_> = programs.iter().map(|cases| &cases[0]).collect();
        let Some(Ok(model)) = (programs.len() >= FEWEST).then(|| onnx::write(&firsts)) else {
            return Ok(());
        };
        let counts: Vec<_> = firsts.iter().map(|case| case.outputs.len()).collect();
        let inputs = |turn: usize| {
            programs.iter().flat_map(|it| self.format.inputs(&it[turn % it.len()], 0)).collect()
        };
        let inputs: Vec<_> =
            (0..programs.iter().map(Vec::len).max().unwrap_or(0)).map(inputs).collect();
        let request = Request { format: onnx::NAME, ..Request::new(File::Bytes(&model), &inputs) };
        let start = Instant::now();
        let reply = self.runner.run(&request, PATIENCE * self.limits.timeout)?;
        self.waited += start.elapsed();
        if reply.stop.is_some()
            || reply.executions.iter().any(|it| it.len() != counts.iter().sum::<usize>())
        {
            self.merged.further = self.merged.further * 2 / 3;
            return programs
                .chunks_mut(counts.len().div_ceil(2))
                .try_for_each(|half| self.run_together(half));
        }
        self.merged.further = MOST.min(self.merged.further + 1);
        let mut waiting: Vec<_> = programs.iter_mut().map(|cases| cases.drain(..)).collect();
        for mut outputs in reply.executions.into_iter().map(Vec::into_iter) {
            for (cases, &count) in waiting.iter_mut().zip(&counts) {
                let own = outputs.by_ref().take(count).collect();
                self.merged.outputs.extend(cases.next().map(|case| (case, own)));
            }
        }
        Ok(())
    }
}
