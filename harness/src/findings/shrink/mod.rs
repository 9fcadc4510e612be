//! Makes a failing case as small and as ordinary as it can be while it fails in the same way.
//!
//! The edits know no operator. Each candidate is first put to the oracle, which costs no round trip
//! and weeds out invalid calls, so the same shrinker serves generated cases, fixtures and real models.

mod needs;
mod sizes;
mod structure;
mod values;

use std::time::Instant;

use anyhow::Result;

use crate::case::Case;
use crate::check::Checker;
use crate::ops::{Context, Operator};
use crate::oracle::condition::Condition;
use crate::oracle::traits::{CallTraits, TraitSet};
use crate::oracle::{Failing, Failure, Forecast, Problem, invalidity};
use crate::tensor::Number;
use crate::tensor::dtype::{DType, DTypes};

/// Each run may be a round trip to a device.
const MOST_RUNS: usize = 400;
/// Where the other cases need no exporter, one that is exported again counts as this many runs.
const RUNS_FOR_EXPORT: usize = 32;
/// Candidates that the oracle may look at; most never reach the backend.
const MOST_CANDIDATES: usize = 6000;

/// A case with more elements is cut down before anything else is tried. Finding its thresholds takes
/// more runs.
const LARGE: usize = 3000;
/// The elements of all the candidates that are run. A bug that needs a million takes about this many to pin down.
const MOST_ELEMENTS: usize = 400_000_000;

/// What is minimised, the most important first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    nodes_and_steps: usize,
    triggers: u32,
    dtype: usize,
    elements: usize,
    shapes: u64,
    values: usize,
}

impl Cost {
    fn of(case: &Case, traits: CallTraits) -> Self {
        let shapes = case
            .tensors
            .iter()
            .map(|tensor| 1 + tensor.shape.len() as u64 + u64::from(!tensor.order.is_sorted()));
        Self {
            nodes_and_steps: case.nodes.len() + case.steps.len(),
            triggers: traits.set.triggers().count(),
            dtype: usize::from(traits.dtype != DType::F32),
            elements: case.elements(),
            shapes: shapes
                .chain(case.knobs().iter().map(|(_, value)| value.unsigned_abs()))
                .fold(0, u64::saturating_add),
            values: values::complexity(case),
        }
    }
}

/// The smallest case that was found, and the condition that its failure needs.
pub struct Shrunk {
    pub failing: Failing,
    pub condition: Condition,
    /// False if time ran out while there was more to gain.
    pub is_finished: bool,
}

/// Whether it is so small that shrinking could gain nothing worth having.
pub fn is_minimal(case: &Case) -> bool {
    case.float_calls().count() <= 1 && case.steps.len() == 1 && case.largest() <= 4
}

pub struct Shrinker<'a> {
    checker: &'a mut Checker,
    best: Failing,
    traits: CallTraits,
    cost: Cost,
    is_pinned: bool,
    /// Why the call is invalid, if that is the point of it.
    invalidity: Option<&'static str>,
    /// The traits that every failing case on the way has had.
    shared: TraitSet,
    /// Bugs of the same operator and symptom that are already found; the case must not turn into one.
    known: &'a [Condition],
    /// Nor may it turn into a failure that the expectation file lists.
    is_listed: &'a dyn Fn(&Failing) -> bool,
    deadline: Option<Instant>,
    /// Whether each candidate meets a worker that has run nothing.
    pub renews: bool,
    runs: usize,
    most_runs: usize,
    candidates: usize,
    elements: usize,
}

impl<'a> Shrinker<'a> {
    pub fn new(
        checker: &'a mut Checker,
        failing: Failing,
        known: &'a [Condition],
        is_listed: &'a dyn Fn(&Failing) -> bool,
        deadline: Option<Instant>,
    ) -> Self {
        let traits = failing.traits();
        let (cost, is_pinned, invalidity) = (
            Cost::of(&failing.case, traits),
            failing.is_pinned(),
            invalidity(Context::STRICT, &failing.case),
        );
        Self {
            most_runs: if cost.elements > LARGE && !checker.capabilities.is_slow() {
                3 * MOST_RUNS
            } else {
                MOST_RUNS
            },
            elements: 0,
            checker,
            best: failing,
            traits,
            cost,
            is_pinned,
            invalidity,
            shared: traits.set,
            known,
            is_listed,
            deadline,
            renews: false,
            runs: 0,
            candidates: 0,
        }
    }

    pub fn shrink(mut self) -> Result<Shrunk> {
        structure::plain_memory(&mut self)?;
        if self.cost.elements > LARGE {
            sizes::fold(&mut self)?;
            sizes::shorten(&mut self)?;
        } else if self.checker.exports(self.case()) {
            // Other values need no new export, and tell most about the bug should time run out.
            values::simplify_elements(&mut self)?;
        }
        loop {
            let before = self.cost;
            structure::drop_parts(&mut self)?;
            values::replace_whole(&mut self)?;
            structure::make_ordinary(&mut self)?;
            sizes::shorten(&mut self)?;
            sizes::lower_ranks(&mut self)?;
            if self.cost == before {
                values::simplify_elements(&mut self)?;
            }
            if self.cost == before {
                break;
            }
        }
        let is_finished = !self.is_late() || is_minimal(self.case());
        let condition = Condition::new(needs::traits(&mut self)?, self.failing_dtypes()?);
        Ok(Shrunk { failing: self.best, condition, is_finished })
    }

    fn case(&self) -> &Case {
        &self.best.case
    }

    fn is_spent(&self) -> bool {
        self.runs >= self.most_runs
            || self.elements >= MOST_ELEMENTS
            || self.candidates >= MOST_CANDIDATES
            || self.is_late()
    }

    fn is_late(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() > deadline)
            || crate::support::interrupt::is_urgent()
    }

    /// Declares the edited case's results, and gives its forecast if it is a case of the same sort.
    fn admit(&self, case: &mut Case) -> Option<Forecast> {
        case.steps.iter_mut().for_each(|step| step.expected.clear());
        case.drop_unused();
        match case.expects_error() {
            true => (self.invalidity.is_some()
                && invalidity(Context::STRICT, case) == self.invalidity)
                .then(Forecast::default),
            false => {
                let forecast = Forecast::fit(case).ok().filter(|_| !case.breaks_constraint())?;
                if case.outputs.is_empty() {
                    case.outputs = case.sinks();
                }
                case.memory = case.memory_in_effect();
                Some(forecast)
            }
        }
    }

    /// Runs a case, and gives it back if it fails as the best one does.
    fn reproduce(&mut self, Problem { case, forecast }: Problem) -> Result<Option<Failing>> {
        let Case { tensors, nodes, export, .. } = self.case();
        let is_new = (&case.tensors, &case.nodes, &case.export) != (tensors, nodes, export);
        self.runs += if is_new && export.is_some() && self.checker.exports(&case) {
            RUNS_FOR_EXPORT
        } else {
            1
        };
        self.elements += case.elements() + forecast.work / 64;
        let (old, operator) =
            (&self.best.failure, self.case().nodes[self.best.failure.node].operator);
        let (symptom, cause) = (old.symptom, crate::oracle::cause(old));
        if self.renews {
            self.checker.runner.renew();
        }
        let failure = self.checker.try_case(&case, &forecast)?.failure();
        // Under another poison, what was never written may look like a number.
        let has_other_poison = case.memory.poison != self.case().memory.poison;
        let is_same = |failure: &Failure| {
            (failure.symptom == symptom
                || (has_other_poison && failure.symptom.family() == symptom.family()))
                && crate::oracle::cause(failure) == cause
                && case.nodes[failure.node].operator == operator
        };
        let failing = failure.filter(is_same).map(|failure| Failing { case, forecast, failure });
        Ok(failing.filter(|failing| !(self.is_listed)(failing)))
    }

    /// Like `attempt`, for an edit that always applies.
    fn change(&mut self, edit: impl FnOnce(&mut Case)) -> Result<bool> {
        self.attempt(|case| {
            edit(case);
            Some(())
        })
    }

    /// Keeps an edit if it is valid, lowers the cost, brings in no new trigger, and still fails.
    fn attempt(&mut self, edit: impl FnOnce(&mut Case) -> Option<()>) -> Result<bool> {
        if self.is_spent() {
            return Ok(false);
        }
        let mut case = self.case().clone();
        if edit(&mut case).is_none() || case == self.best.case || case.nodes.is_empty() {
            return Ok(false);
        }
        self.candidates += 1;
        let Some(forecast) = self.admit(&mut case) else { return Ok(false) };
        if forecast.dispute.is_some() && self.best.forecast.dispute.is_none() {
            return Ok(false);
        }
        let is_smaller_graph = case.nodes.len() < self.case().nodes.len();
        let traits = CallTraits::of(&case, self.best.failure.node.min(case.nodes.len() - 1));
        let strays = !self.traits.set.contains(traits.set.triggers())
            || (traits.dtype != self.traits.dtype
                && self.known.iter().any(|known| known.holds_for(traits)));
        if Cost::of(&case, traits) >= self.cost || (strays && !is_smaller_graph) {
            return Ok(false);
        }
        let Some(failing) = self.reproduce(Problem { case, forecast })? else { return Ok(false) };
        let (is_pinned, traits) = (failing.is_pinned(), failing.traits());
        let cost = Cost::of(&failing.case, traits);
        if cost >= self.cost
            || (self.best.failure.plain
                && (!failing.failure.plain || (self.is_pinned && !is_pinned)))
        {
            return Ok(false);
        }
        (self.best, self.traits, self.cost, self.is_pinned, self.shared) =
            (failing, traits, cost, is_pinned, self.shared & traits.set);
        Ok(true)
    }

    /// The dtypes in which the smallest case fails too.
    fn failing_dtypes(&mut self) -> Result<DTypes> {
        let own: DType = self.traits.dtype;
        let mut dtypes = DTypes::of(&[own]);
        if self.case().is_quantized() || self.case().export.is_some() {
            return Ok(dtypes);
        }
        for dtype in Operator::of(self.case().nodes[self.best.failure.node].operator)
            .dtypes
            .iter()
            .filter(|&dtype| dtype != own)
        {
            // Numbers that differ would all become true, and hide where each element went.
            let patterns: &[Option<usize>] =
                if dtype == DType::Bool { &[None, Some(2), Some(3)] } else { &[None] };
            for &period in patterns {
                if self.fails_in(dtype, period)? {
                    dtypes = dtypes.with(dtype);
                    break;
                }
            }
        }
        Ok(dtypes)
    }

    /// With a `period`, one element in so many is true.
    fn fails_in(&mut self, dtype: DType, period: Option<usize>) -> Result<bool> {
        let (mut case, own) = (self.case().clone(), self.traits.dtype);
        let data: Vec<_> =
            case.leaves().into_iter().filter(|&id| case.tensors[id].dtype == own).collect();
        case.retype_all(own, dtype);
        for id in data {
            if let Some(period) = period.filter(|_| case.tensors[id].dtype == dtype) {
                let flag = |position: usize, _| Number::Int((position % period == 1).into());
                case.contents_mut(id).into_iter().for_each(|contents| contents.rewrite(flag));
            }
        }
        let Some(forecast) =
            self.admit(&mut case).filter(|_| !crate::support::interrupt::is_urgent())
        else {
            return Ok(false);
        };
        Ok(self
            .reproduce(Problem { case, forecast })?
            .is_some_and(|failing| failing.traits().dtype == dtype))
    }
}
