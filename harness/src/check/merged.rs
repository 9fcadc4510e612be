//! Puts many cases in one ONNX model, for a runtime that is slow to compile.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use opgauge_runtime::internal::worker::{File, Reply, Request, Stop};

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
    replies: Vec<(Case, Reply)>,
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
            .replies
            .iter()
            .position(|(other, _)| has_same_program(other, case) && other.steps == case.steps)?;
        Some(self.replies.swap_remove(position).1)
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
        self.merged.replies.clear();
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

    /// Each program has the cases that differ only in their inputs. Says whether they ran as one model.
    fn run_together(&mut self, programs: &mut [Vec<Case>]) -> Result<bool> {
        let firsts: Vec<_> = programs.iter().map(|cases| &cases[0]).collect();
        let Some(Ok(model)) = (programs.len() >= FEWEST).then(|| onnx::write(&firsts)) else {
            return Ok(false);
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
            let (first, (front, back)) =
                (self.merged.replies.len(), programs.split_at_mut(counts.len().div_ceil(2)));
            let halves_run = self.run_together(front)? & self.run_together(back)?;
            // No one program is to blame for this crash, so the first stands for all.
            if halves_run
                && matches!(reply.stop, Some(Stop::Crashed(_)))
                && let Some((_, own)) = self.merged.replies.get_mut(first)
            {
                *own = reply;
            }
            return Ok(false);
        }
        self.merged.further = MOST.min(self.merged.further + 1);
        let mut waiting: Vec<_> = programs.iter_mut().map(|cases| cases.drain(..)).collect();
        for mut outputs in reply.executions.into_iter().map(Vec::into_iter) {
            for (cases, &count) in waiting.iter_mut().zip(&counts) {
                let executions = vec![outputs.by_ref().take(count).collect()];
                let own = Reply { executions, ..Reply::default() };
                self.merged.replies.extend(cases.next().map(|case| (case, own)));
            }
        }
        Ok(true)
    }
}
