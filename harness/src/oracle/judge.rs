//! Compares what a backend gave with what the oracle accepts.

use opgauge_runtime::Tensor;

use super::{Evidence, Failure, Forecast, Symptom, Values, Verdict, WrongValues, forecast};
use crate::bound::{Accepted, Bound, Cell, Cells, Numerics};
use crate::case::{Case, Poison, TensorId};
use crate::ops::Context;
use crate::tensor::dtype::{DType, part_dtype, parts};
use crate::tensor::{Array, Elements, Few, Number, Typed, bracketed, tolerance, unflatten};

/// A report shows this many elements of a wrong output.
const MOST_SHOWN: usize = 64;
pub const NEVER_WRITTEN: &str = "was never written";

/// What is wrong with one tensor.
pub struct Mismatch {
    pub symptom: Symptom,
    pub detail: String,
    pub plain: bool,
    pub evidence: Option<Box<Evidence>>,
    pub digest: WrongValues,
}

impl Mismatch {
    fn new(symptom: Symptom, detail: String) -> Self {
        Self { symptom, detail, plain: true, evidence: None, digest: WrongValues::default() }
    }
}

/// Like `judge`, for a backend that declares how it computes.
pub fn judge_under(
    profile: Numerics,
    case: &Case,
    forecast: &Forecast,
    executions: &[Vec<Tensor>],
) -> Verdict {
    let strictly = judge(case, forecast, executions);
    // Only these accept less than the strict profile does.
    let is_tighter = profile.function_ulps < Numerics::STRICT.function_ulps
        || (profile.onnx_rules && super::onnx::is_stricter(case));
    if profile == Numerics::STRICT || !(is_tighter || matches!(strictly, Verdict::Fail(_))) {
        return strictly;
    }
    let is_only_tighter = is_tighter
        && Numerics { function_ulps: profile.function_ulps, ..Numerics::STRICT } == profile;
    if is_only_tighter && matches!(strictly, Verdict::Fail(_)) {
        return strictly;
    }
    let Ok(loose) = Forecast::under(Context { numerics: profile, ..Context::STRICT }, case) else {
        return Verdict::Undecided;
    };
    judge_beside(case, &loose, Some(forecast), executions)
}

/// Judges the executions that finished. A case is undecided if over half of its output elements are.
pub fn judge(case: &Case, forecast: &Forecast, executions: &[Vec<Tensor>]) -> Verdict {
    judge_beside(case, forecast, None, executions)
}

fn judge_beside(
    case: &Case,
    forecast: &Forecast,
    strict: Option<&Forecast>,
    executions: &[Vec<Tensor>],
) -> Verdict {
    let mut judge = Judge { case, forecast, strict, elements: 0, undecided: 0, wrong_sign: None };
    let failure = |step: usize, (node, mismatch): (usize, Mismatch)| {
        let Mismatch { symptom, detail, plain, evidence, digest } = mismatch;
        let detail =
            if case.steps.len() > 1 { format!("in step {}, {detail}", step + 1) } else { detail };
        Verdict::Fail(Failure {
            step,
            plain,
            evidence,
            digest,
            ..Failure::new(symptom, node, detail)
        })
    };
    let (mut before, mut mild) = (None, None);
    for (step, outputs) in executions.iter().enumerate().take(forecast.steps.len()) {
        match judge.step(step, outputs, before.as_ref()) {
            Ok(values) => before = values,
            Err(blamed) => return failure(step, blamed),
        }
        mild = mild.or(judge.wrong_sign.take().map(|blamed| failure(step, blamed)));
    }
    if let Some(verdict) = mild {
        verdict
    } else if forecast.is_vague || (2 * judge.undecided > judge.elements && !forecast.unspecified) {
        Verdict::Undecided
    } else {
        Verdict::Pass
    }
}

struct Judge<'a> {
    case: &'a Case,
    forecast: &'a Forecast,
    /// The strict forecast, if `forecast` is under another profile.
    strict: Option<&'a Forecast>,
    elements: usize,
    undecided: usize,
    /// The first zero of the wrong sign, with its node. It counts only if nothing else is wrong.
    wrong_sign: Option<(usize, Mismatch)>,
}

impl<'a> Judge<'a> {
    /// Gives the values that the next step starts from, or the guilty node.
    fn step(
        &mut self,
        step: usize,
        outputs: &[Tensor],
        before: Option<&Values>,
    ) -> Result<Option<Values>, (usize, Mismatch)> {
        let case = self.case;
        if outputs.len() != case.outputs.len() {
            let detail = format!("there are {} outputs, not {}", outputs.len(), case.outputs.len());
            return Err((case.nodes.len() - 1, Mismatch::new(Symptom::Shape, detail)));
        }
        let mut observed = Few::from_elem(None, case.tensors.len());
        for (&id, tensor) in case.outputs.iter().zip(outputs) {
            let got = Array::from_tensor(tensor);
            if observed[id].as_ref().is_some_and(|first| *first != got) {
                let detail = format!("{} is given twice, and the two differ", case.names()[id]);
                return Err((case.nodes.len() - 1, Mismatch::new(Symptom::Value, detail)));
            }
            observed[id] = Some(got);
        }
        // Then nothing that the backend gave bears on what is accepted, and the forecast will do.
        let is_simple = case.nodes.len() == 1
            && (case.steps.len() == 1 || !case.has_state())
            && !self.forecast.wants_witness;
        let mut values = (!is_simple).then(|| forecast::leaves(case, step, before));
        let mut last_writer = Few::from_elem(None, case.tensors.len());
        case.nodes.iter().enumerate().for_each(|(position, node)| {
            node.written().for_each(|id| last_writer[id] = Some(position))
        });
        if let Some(values) = &mut values {
            for position in 0..case.nodes.len() {
                let seen = |id: TensorId| {
                    observed[id].as_ref().filter(|_| last_writer[id] == Some(position))
                };
                self.node(step, position, values, seen).map_err(|mismatch| (position, mismatch))?;
            }
        }
        for &id in &case.outputs {
            let (got, blame) = (
                observed[id].as_ref().expect("every output was observed"),
                last_writer[id].unwrap_or(0),
            );
            if is_simple || last_writer[id].is_none() {
                self.compare(blame, id, self.foreseen(step, id), None, got)
                    .map_err(|mismatch| (blame, mismatch))?;
            }
        }
        for (id, expected) in &case.steps[step].expected {
            let Some(got) = &observed[*id] else { continue };
            let explain = |mismatch: Mismatch| Mismatch {
                detail: format!(
                    "{}; the oracle accepts the backend's answer, so check the \"expect\" line",
                    mismatch.detail
                ),
                ..mismatch
            };
            compare_plainly(
                || case.names().swap_remove(*id),
                &self.relaxed(step, *id, expected, got),
                got,
                case.memory.poison,
            )
            .map_err(|mismatch| (last_writer[*id].unwrap_or(0), explain(mismatch)))?;
        }
        Ok(values)
    }

    /// An `expect` line holds the strict answer. So it yields to the backend's in the elements where it
    /// is that answer, and the profile accepts more.
    fn relaxed(&self, step: usize, id: TensorId, expected: &Array, got: &Array) -> Array {
        let mut relaxed = expected.clone();
        let strict = self.strict.and_then(|strict| strict.steps[step][id].as_ref());
        let Some(strict) = strict.filter(|it| it.shape == got.shape) else { return relaxed };
        let dtype = part_dtype(got.dtype);
        let loose = self.foreseen(step, id);
        if expected.shape == got.shape {
            relaxed.rewrite(|at, pinned| {
                let [strict, loose] = [strict, loose].map(|it| it.data.get(at).stored_as(dtype));
                if strict != loose && is_plainly_within(pinned, strict, dtype) {
                    got.data.get(at)
                } else {
                    pinned
                }
            });
        }
        relaxed
    }

    fn foreseen(&self, step: usize, id: TensorId) -> &'a Accepted {
        self.forecast.steps[step][id].as_ref().expect("the forecast covers every output")
    }

    /// Judges a node from the operands that the backend really gave it, as far as those are known.
    fn node<'b>(
        &mut self,
        step: usize,
        position: usize,
        values: &mut Values,
        seen: impl Fn(TensorId) -> Option<&'b Array>,
    ) -> Result<(), Mismatch> {
        let (case, forecast) = (self.case, self.forecast);
        let (node, foreseen) =
            (&case.nodes[position], |id: TensorId| forecast.steps[step][id].as_ref());
        let witnesses: Few<_> = node.written().map(&seen).collect();
        let (written, notes) = match forecast::answer(
            Context { numerics: forecast.numerics, ..Context::STRICT },
            case,
            node,
            values,
            forecast::declared_dtype(case, node),
            &witnesses,
        ) {
            Ok(answer) => answer,
            Err(_) => (node.written().filter_map(foreseen).cloned().collect(), Default::default()),
        };
        for (id, accepted) in node.written().zip(written) {
            if let Some(got) = seen(id) {
                // A backend that fuses operators may be nearer the exact result than its own operands are.
                self.compare(position, id, &accepted, foreseen(id).filter(|_| position > 0), got)?;
            }
            let handed_on = |got| {
                if forecast.numerics.onnx_rules { super::onnx::handed_on(got) } else { got.into() }
            };
            values[id] = Some(seen(id).map_or(accepted, handed_on));
        }
        notes.complaint.map_or(Ok(()), |detail| {
            Err(Mismatch { plain: false, ..Mismatch::new(Symptom::Value, detail) })
        })
    }

    fn compare(
        &mut self,
        node: usize,
        id: TensorId,
        accepted: &Accepted,
        alternative: Option<&Accepted>,
        got: &Array,
    ) -> Result<(), Mismatch> {
        let name = || self.case.names().swap_remove(id);
        check_form(name, accepted.dtype, &accepted.shape, got)?;
        let dtype = part_dtype(got.dtype);
        let alternative = alternative.filter(|alternative| alternative.shape == got.shape);
        self.elements += got.data.len();
        if matches!(&accepted.data, Cells::Exact(numbers) if numbers.bytes() == got.data.bytes()) {
            return Ok(());
        }
        let cell_at = |position: usize| accepted.data.get(position).stored_as(dtype);
        let (mut wrong, mut wrong_signs) = (Vec::new(), Vec::new());
        for position in 0..got.data.len() {
            let number = got.data.get(position);
            if is_clearly_right(accepted.data.get(position), number) {
                continue;
            }
            let cell = cell_at(position);
            self.undecided += usize::from(cell.is_undecided(dtype));
            let other = alternative.map(|other| other.data.get(position).stored_as(dtype));
            let other = other.filter(|other| other.contains(number) && !other.is_undecided(dtype));
            match number {
                _ if !cell.contains(number) && other.is_none() => wrong.push(position),
                Number::Real(zero @ 0.0) if !(cell.allows_sign(zero) || other.is_some()) => {
                    wrong_signs.push(position)
                }
                _ => {}
            }
        }
        let is_plain = |&at: &usize| !is_plainly_within(got.data.get(at), cell_at(at), dtype);
        let mismatch = |wrong: &[usize]| {
            let shown = wrong.iter().copied().find(is_plain);
            let position = shown.unwrap_or(wrong[0]);
            let wanted = format!("accepted: {}", cell_at(position).text(dtype));
            let mismatch =
                describe(&name(), got, wrong, position, cell_at, &wanted, self.case.memory.poison);
            let mut digest = WrongValues::default();
            wrong.iter().for_each(|at| digest.add(*at, got.data.get(*at), is_plain(at)));
            Mismatch { plain: shown.is_some(), digest, ..mismatch }
        };
        if !wrong.is_empty() {
            return Err(mismatch(&wrong));
        }
        if !wrong_signs.is_empty() && self.wrong_sign.is_none() {
            self.wrong_sign =
                Some((node, Mismatch { symptom: Symptom::ZeroSign, ..mismatch(&wrong_signs) }));
        }
        Ok(())
    }
}

/// The quick test that nearly every element passes: it is inside a narrow range, and no zero.
#[inline(always)]
fn is_clearly_right(cell: Cell, number: Number) -> bool {
    match (cell, number) {
        (Cell::Int(wanted), Number::Int(value)) => wanted == value,
        (Cell::Real(Bound { lo, hi, .. }), Number::Real(value)) => {
            lo <= value && value <= hi && value != 0.0 && hi - lo <= 0.25 * value.abs().max(1.0)
        }
        _ => false,
    }
}

/// Whether a number is in a range, or within the plain tolerances of one of its ends.
fn is_plainly_within(number: Number, cell: Cell, dtype: DType) -> bool {
    let ends =
        cell.number().map_or([cell.real().lo, cell.real().hi].map(Number::Real), |it| [it; 2]);
    cell.contains(number) || ends.iter().any(|&end| tolerance::agrees(number, end, dtype))
}

fn check_form(
    name: impl Fn() -> String,
    dtype: DType,
    shape: &[usize],
    got: &Array,
) -> Result<(), Mismatch> {
    let symptom = match () {
        () if got.dtype != dtype => Symptom::Dtype,
        () if got.shape[..] != *shape => Symptom::Shape,
        () => return Ok(()),
    };
    let (got, wanted) = (Typed(got.dtype, &got.shape), Typed(dtype, shape));
    Err(Mismatch::new(symptom, format!("{} is {got}, not {wanted}", name())))
}

fn describe(
    name: &str,
    got: &Array,
    wrong: &[usize],
    shown: usize,
    accepted: impl Fn(usize) -> Cell,
    wanted: &str,
    poison: Poison,
) -> Mismatch {
    let dtype = part_dtype(got.dtype);
    // An integer of that poison is -1, which wrong kernels often give.
    let is_telling = poison != Poison::NaN || dtype.is_float();
    let is_poison =
        |at: usize| is_telling && got.data.bytes_at(at).iter().all(|&byte| byte == poison as u8);
    let count = wrong.len();
    // One byte in 256 looks like poison by chance, so there every wrong element must.
    let unwritten =
        if dtype.size() == 1 { wrong.iter().copied().all(is_poison) } else { is_poison(shown) };
    let index = if got.rank() == 0 {
        String::new()
    } else {
        bracketed(&unflatten(shown / parts(got.dtype), &got.shape))
    };
    let part = if got.dtype.is_complex() { [".re", ".im"][shown % 2] } else { "" };
    let state = if unwritten {
        NEVER_WRITTEN.into()
    } else {
        format!("is {}", got.data.get(shown).text(dtype))
    };
    let detail = format!(
        "{name}{index}{part} {state}; {wanted} ({count} of {} elements wrong)",
        got.data.len()
    );
    let start = shown - shown % MOST_SHOWN;
    let elements = (start..got.data.len().min(start + MOST_SHOWN))
        .map(|at| (got.data.get(at), accepted(at), wrong.binary_search(&at).is_ok()))
        .collect();
    let evidence =
        Evidence { name: name.into(), dtype: got.dtype, shape: got.shape.clone(), start, elements };
    let symptom = if unwritten { Symptom::Unwritten } else { Symptom::Value };
    Mismatch { evidence: Some(evidence.into()), ..Mismatch::new(symptom, detail) }
}

/// Compares with recorded values, within the plain tolerances.
pub fn compare_plainly(
    name: impl Fn() -> String,
    expected: &Array,
    got: &Array,
    poison: Poison,
) -> Result<(), Mismatch> {
    check_form(&name, expected.dtype, &expected.shape, got)?;
    let wrong: Vec<_> = (0..got.data.len())
        .filter(|&at| !tolerance::agrees(got.data.get(at), expected.data.get(at), got.dtype))
        .collect();
    let Some(&first) = wrong.first() else { return Ok(()) };
    Err(describe(
        &name(),
        got,
        &wrong,
        first,
        |at| expected.data.get(at).into(),
        &format!("expected: {}", expected.data.get(first).text(part_dtype(got.dtype))),
        poison,
    ))
}
