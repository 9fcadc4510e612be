//! Cuts a failing graph down to the calls that are to blame.

use anyhow::Result;

use super::Checker;
use crate::oracle::{Failing, Forecast, Problem, Verdict};
use crate::tensor::Array;

impl Checker {
    /// Like `try_case`, but a graph that fails is replaced by a node that fails alone, or else by
    /// the fewest nodes that fail together.
    pub fn try_and_isolate(&mut self, problem: &mut Problem) -> Result<Verdict> {
        let verdict = self.try_case(&problem.case, &problem.forecast)?;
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

    fn prune(&mut self, graph: &mut Problem, mut verdict: Verdict) -> Result<Verdict> {
        let mut position = graph.case.nodes.len();
        while position > 0 {
            position -= 1;
            let mut case = graph.case.clone();
            let removed = case
                .remove_node(position, |id| graph.forecast.typical(0, id))
                .filter(|()| !case.nodes.is_empty());
            let Some(forecast) = removed.and_then(|()| Forecast::of(&case).ok()) else { continue };
            if let smaller @ Verdict::Fail(_) = self.try_case(&case, &forecast)? {
                (position, *graph, verdict) =
                    (case.nodes.len(), Problem { case, forecast }, smaller);
            }
        }
        Ok(verdict)
    }
}
