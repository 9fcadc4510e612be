//! Cuts a failing graph down to the calls that are to blame.

use anyhow::Result;

use super::Checker;
use crate::case::Case;
use crate::oracle::{Failing, Forecast, Problem, Skip, Symptom, Verdict};
use crate::tensor::Array;

impl Checker {
    /// Like `try_case`, but a graph that fails is replaced by a node that fails alone, or else by
    /// the fewest nodes that fail together.
    pub fn try_and_isolate(&mut self, problem: &mut Problem) -> Result<Verdict> {
        if problem.case.awaits_quantizer && self.intake.skip(&problem.case).is_none() {
            match self.converted(&[&problem.case])?.remove(0) {
                Ok(converted) => *problem = converted,
                Err(why) => return Ok(Verdict::Unsupported(Skip::Declined, why)),
            }
        }
        let mut verdict = self.try_case(&problem.case, &problem.forecast)?;
        // A kernel's bug is found much sooner without the exporter.
        if matches!(verdict, Verdict::Fail(_))
            && problem.case.export.is_some()
            && !problem.case.expects_error()
        {
            let case = Case { export: None, ..problem.case.clone() };
            if let direct @ Verdict::Fail(_) = self.try_case(&case, &problem.forecast)? {
                (problem.case, verdict) = (case, direct);
            }
        }
        let graph = &problem.case;
        if !matches!(verdict, Verdict::Fail(_)) || (graph.nodes.len() == 1 && graph.is_exposed()) {
            return Ok(verdict);
        }
        // Other tools run a finding's program as it stands, so a wrong result must be an output.
        if graph.nodes.len() == 1 {
            let case = graph.exposed();
            let exposed = self.run(&case, &problem.forecast)?.0;
            let Verdict::Fail(_) = exposed else { return Ok(verdict) };
            problem.case = case;
            return Ok(exposed);
        }
        if self.exports(graph) {
            return self.prune(problem, verdict);
        }
        let mut made: Vec<Option<Array>> = vec![None; graph.tensors.len()];
        for (position, node) in graph.nodes.iter().enumerate() {
            let Some(case) = graph.cut_out(position, |id| made[id].clone()) else { break };
            let Ok(forecast) = Forecast::of(&case) else { break };
            let (alone, executions) = self.run(&case, &forecast)?;
            if matches!(alone, Verdict::Fail(_)) {
                *problem = Problem { case, forecast };
                return Ok(alone);
            }
            node.written()
                .zip(executions.iter().flatten())
                .for_each(|(id, tensor)| made[id] = Some(Array::from_tensor(tensor)));
        }
        self.prune(problem, verdict)
    }

    /// The isolated failure of a case, if it fails.
    pub fn failing(&mut self, mut problem: Problem) -> Result<Option<Failing>> {
        let failure = self.try_and_isolate(&mut problem)?.failure();
        let Problem { case, forecast } = problem;
        Ok(failure.map(|failure| Failing { case, forecast, failure }))
    }

    fn prune(&mut self, graph: &mut Problem, verdict: Verdict) -> Result<Verdict> {
        let Verdict::Fail(failure) = &verdict else { return Ok(verdict) };

        let smaller = graph.case.smaller_graphs(|id| graph.forecast.typical(0, id));
        // A case that stops the program would stop its whole batch.
        if failure.symptom == Symptom::Value && self.capabilities.exports() {
            self.prepare(smaller.iter())?;
        }
        for case in smaller {
            let Ok(forecast) = Forecast::of(&case) else { continue };
            let tried = self.try_case(&case, &forecast)?;
            if matches!(&tried, Verdict::Fail(other) if other.is_like(failure)) {
                *graph = Problem { case, forecast };
                return self.prune(graph, tried);
            }
        }
        Ok(verdict)
    }
}
