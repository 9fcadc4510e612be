//! Runs the oracles over a whole case.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;

use super::{liberties, onnx};
use crate::bound::{Accepted, Bound, Cell, Cells, Numerics};
use crate::case::{Case, Declared, Node, Placement, Source, TensorId};
use crate::ops::{Call, Context, Notes, Operator, Rejection};
use crate::tensor::dtype::{DType, REAL, is_integral, part_dtype};
use crate::tensor::float::F32;
use crate::tensor::{
    Array, Elements, Number, Order, Shape, Typed, element_count, row_major, tolerance,
};

/// What each tensor of a case may hold, as far as the evaluation has got.
pub type Values = Vec<Option<Accepted>>;

/// What the oracle expects of each step that must succeed, before any backend has run.
#[derive(Clone, Debug, Default)]
pub struct Forecast {
    /// Only the tensors that are written, state or outputs have values.
    pub steps: Vec<Values>,
    /// Those under which it was made.
    pub numerics: Numerics,
    /// Some element has several right answers, so the oracle must see the backend's.
    pub wants_witness: bool,
    /// Only the dtypes and shapes of the results are specified.
    pub unspecified: bool,
    /// The ranges of some call are too wide for a pass to mean much.
    pub is_vague: bool,
    /// How PyTorch itself is known to get a call like one of these wrong.
    pub dispute: Option<&'static str>,
    /// That of all its calls, as [`Notes::work`] counts it.
    pub work: usize,
}

/// A call that has no right answer, or whose results are declared otherwise than they come out.
#[derive(Clone, Debug, PartialEq)]
pub struct Unfit {
    pub node: usize,
    pub reason: Reason,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    Rejected(Rejection),
    Misdeclared(String),
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rejected(Rejection::Invalid(why)) => {
                write!(f, "the call is invalid: {why} (\"expect error\" tests that it is refused)")
            }
            Self::Rejected(Rejection::Undefined(why)) => {
                write!(f, "the call has no defined result: {why}")
            }
            Self::Misdeclared(why) => f.write_str(why),
        }
    }
}

/// Asks one node's oracle. `witnesses` are the backend's answers for what the node writes.
pub fn answer(
    context: Context,
    case: &Case,
    node: &Node,
    values: &Values,
    result_dtype: DType,
    witnesses: &[Option<&Array>],
) -> Result<(Vec<Accepted>, Notes), Rejection> {
    let operator = Operator::of(node.operator);
    let dtype_of = |id: TensorId| values[id].as_ref().map_or(result_dtype, |value| value.dtype);
    let subject =
        node.subject().filter(|id| !node.results.contains(id)).map_or(result_dtype, dtype_of);
    let is_known = |dtype| REAL.contains(dtype) || operator.dtypes.contains(dtype);
    if !operator.dtypes.contains(subject) || !node.operands().map(dtype_of).all(is_known) {
        return Err(Rejection::Undefined("PyTorch lacks the operator for this dtype"));
    }
    if case.nodes.len() > 1 && node.operands().any(|id| case.is_number(id)) {
        return Err(Rejection::Undefined("an operand is a number, not a tensor"));
    }
    if node.written().any(|id| matches!(case.tensors[id].source, Source::Constant(_))) {
        return Err(Rejection::Undefined("the operator changes an argument that is a constant"));
    }
    let numerics = context.numerics;
    let loosen = |tensor: &mut Accepted| {
        let dtype = part_dtype(tensor.dtype);
        tensor.data.to_mut().iter_mut().for_each(|cell| *cell = numerics.loosen_cell(*cell, dtype));
    };
    let mut loosened = BTreeMap::new();
    if numerics.loosens() {
        loosened.extend(node.operands().filter_map(|id| Some((id, values[id].clone()?))));
        loosened.values_mut().for_each(loosen);
    }
    let is_integer_graph = numerics.has_integer_liberties() && case.is_quantized();
    if is_integer_graph {
        liberties::loosen_operands(numerics, case, node, values, &mut loosened);
    }
    let mut context = context;
    if numerics.onnx_rules {
        context.numerics = onnx::numerics(node, numerics);
        onnx::open_operands(node, result_dtype, &mut loosened);
    }
    let call = Call {
        context,
        args: &node.args,
        declared: &case.tensors,
        has_views: case.memory.placement.is_view() || case.memory.placement == Placement::Unaligned,
        values,
        loosened: &loosened,
        result_dtype,
        witnesses,
        notes: RefCell::default(),
    };
    let mut written = operator.definition.accept(&call)?;
    if numerics.onnx_rules {
        onnx::open_results(&call, node, &mut written);
    }
    if let Some(result) = written.first_mut().filter(|_| is_integer_graph) {
        liberties::loosen_result(numerics, case, node, values, result);
    }
    // A range may hold a zero of either sign, and so may what is made of it.
    let is_given =
        |id: TensorId| values[id].as_ref().is_some_and(|it| matches!(it.data, Cells::Exact(_)));
    let signs_zeros =
        node.operator.is_signed && numerics.signs_zeros() && node.operands().all(is_given);
    for tensor in &mut written {
        if numerics.loosens() {
            loosen(tensor);
        }
        store(tensor, signs_zeros);
    }
    Ok((written, call.notes.into_inner()))
}

/// Rounds a result to its dtype.
fn store(tensor: &mut Accepted, signs_zeros: bool) {
    let dtype = part_dtype(tensor.dtype);
    if let Cells::Exact(numbers) = &tensor.data
        && numbers.dtype() == dtype
        && (signs_zeros || is_integral(dtype))
    {
        return;
    }
    let signs_zeros = signs_zeros && !tensor.dtype.is_complex();
    for cell in tensor.data.to_mut() {
        if !matches!(cell, Cell::Real(_)) {
            *cell = cell.stored_as(dtype);
        }
        // In place, since a whole cell that was just written in parts is slow to read.
        let Cell::Real(Bound { lo, hi, .. }) = cell else { continue };
        let unrounded = Bound::range(*lo, *hi);
        // A backend that fuses operators may hand the next one the value from before the last rounding.
        let stored = match dtype {
            DType::F32 => unrounded.to_nearest(F32),
            _ => Cell::Real(unrounded).stored_as(dtype).real(),
        };
        let stored = stored.hull(unrounded);
        Bound { lo: *lo, hi: *hi, .. } = if signs_zeros { stored } else { stored.either_zero() };
    }
}

/// The dtype that the program gives a node's first result.
pub fn declared_dtype(case: &Case, node: &Node) -> DType {
    node.results.first().map_or(DType::F32, |&id| case.tensors[id].dtype)
}

/// The values at the start of a step. State comes from the end of the step before, if there is one.
pub fn leaves(case: &Case, step: usize, before: Option<&Values>) -> Values {
    let mut inputs = case.steps[step].inputs.iter();
    let values =
        case.tensors.iter().enumerate().map(|(id, tensor)| match (&tensor.source, before) {
            (Source::Input, _) => inputs.next().map(Accepted::from),
            (Source::State(_), Some(before)) => before[id].clone(),
            (Source::Constant(contents) | Source::State(contents), _) => Some(contents.into()),
            (Source::Result, _) => None,
        });
    values.collect()
}

impl Forecast {
    /// Evaluates a case whose results are declared already, and checks those declarations.
    pub fn of(case: &Case) -> Result<Self, Unfit> {
        Self::under(Context::STRICT, case)
    }

    pub fn under(context: Context, case: &Case) -> Result<Self, Unfit> {
        let mut forecast = Self { numerics: context.numerics, ..Self::default() };
        for step in (0..case.steps.len()).filter(|&step| !case.steps[step].expects_error) {
            let mut values = leaves(case, step, forecast.steps.last());
            for (position, node) in case.nodes.iter().enumerate() {
                let unfit = |reason| Unfit { node: position, reason };
                let answered =
                    answer(context, case, node, &values, declared_dtype(case, node), &[]);
                let (written, notes) =
                    answered.map_err(|rejection| unfit(Reason::Rejected(rejection)))?;
                check_declarations(case, node, &written, &notes)
                    .map_err(|why| unfit(Reason::Misdeclared(why)))?;
                forecast.record(node, written, &notes, &mut values);
            }
            forecast.add_step(case, values);
        }
        Ok(forecast)
    }

    /// Evaluates a case and declares its dynamic sizes and its results to match.
    pub fn fit(case: &mut Case) -> Result<Self, Rejection> {
        Self::fit_under(Context::STRICT, case)
    }

    pub fn fit_under(context: Context, case: &mut Case) -> Result<Self, Rejection> {
        for id in case.inputs().collect::<Vec<_>>() {
            let shapes: Vec<Shape> =
                case.contents(id).iter().map(|contents| contents.shape.clone()).collect();
            shapes
                .iter()
                .enumerate()
                .for_each(|(step, shape)| admit(&mut case.tensors[id], shape, step == 0));
        }
        let mut forecast = Self { numerics: context.numerics, ..Self::default() };
        for step in 0..case.steps.len() {
            let mut values = leaves(case, step, forecast.steps.last());
            for position in 0..case.nodes.len() {
                let dtype = declared_dtype(case, &case.nodes[position]);
                forecast.fit_node(context, case, position, &mut values, dtype, step == 0)?;
            }
            forecast.add_step(case, values);
        }
        Ok(forecast)
    }

    /// Keeps a step's values, less the inputs and constants that are only read: the case has those.
    pub fn add_step(&mut self, case: &Case, mut values: Values) {
        let state =
            (0..values.len()).filter(|&id| matches!(case.tensors[id].source, Source::State(_)));
        let is_kept = case.mask(state.chain(case.written()).chain(case.outputs.iter().copied()));
        values.iter_mut().zip(is_kept).filter(|(_, kept)| !kept).for_each(|(it, _)| *it = None);
        self.steps.push(values);
    }

    /// Evaluates one node and declares its results, adding those that it lacks in row-major order.
    pub fn fit_node(
        &mut self,
        context: Context,
        case: &mut Case,
        position: usize,
        values: &mut Values,
        dtype: DType,
        is_first_step: bool,
    ) -> Result<Notes, Rejection> {
        let (written, notes) = answer(context, case, &case.nodes[position], values, dtype, &[])?;
        let node = &mut case.nodes[position];
        let count = written.len() + node.results.len() - node.written().count();
        if !node.results.is_empty() && node.results.len() != count {
            return Err(Rejection::Undefined("the number of results has changed"));
        }
        for (index, result) in written[..count].iter().enumerate() {
            if index == node.results.len() {
                node.results.push(case.tensors.len());
                case.tensors.push(Declared::new(result.dtype, &result.shape, Source::Result));
                values.push(None);
            }
            let declared = &mut case.tensors[node.results[index]];
            if !is_first_step && declared.shape.len() != result.rank() {
                return Err(Rejection::Undefined("a result's rank changes between steps"));
            }
            let order = notes
                .order
                .clone()
                .or(Some(declared.order.clone()).filter(|order| order.len() == result.rank()));
            (declared.dtype, declared.order) =
                (result.dtype, order.unwrap_or_else(|| row_major(result.rank())));
            admit(declared, &result.shape, is_first_step);
            if let Some(largest) = &notes.largest_shape {
                admit(declared, largest, false);
                declared.dynamic = true;
            }
        }
        self.record(node, written, &notes, values);
        Ok(notes)
    }

    fn record(&mut self, node: &Node, written: Vec<Accepted>, notes: &Notes, values: &mut Values) {
        node.written().zip(written).for_each(|(id, value)| values[id] = Some(value));
        self.wants_witness |= notes.wants_witness;
        self.unspecified |= notes.unspecified;
        self.is_vague |= notes.is_vague;
        self.work = self.work.saturating_add(notes.work);
        self.dispute = self.dispute.or(notes.dispute);
    }

    /// A typical content of a tensor at the end of a step.
    pub fn typical(&self, step: usize, id: TensorId) -> Option<Array> {
        let value = self.steps.get(step)?[id].as_ref()?;
        let dtype = part_dtype(value.dtype);
        let numbers = value.data.iter().map(|cell| middle(cell, dtype).unwrap_or(Number::Int(1)));
        Some(Array::new(value.dtype, &value.shape, numbers))
    }

    /// Each output of at most `most` elements that has one right answer, as a fixture's `expect` lines hold them.
    pub fn expectations(&self, case: &Case, step: usize, most: usize) -> Vec<(TensorId, Array)> {
        let is_short = |id: &&TensorId| element_count(&case.tensors[**id].shape) <= most;
        case.outputs
            .iter()
            .filter(is_short)
            .filter_map(|&id| Some((id, self.pinned(step, id)?)))
            .collect()
    }

    /// The content of a tensor, if every right answer is within the plain tolerances of it.
    pub fn pinned(&self, step: usize, id: TensorId) -> Option<Array> {
        let value = self.steps.get(step)?[id].as_ref()?;
        let dtype = part_dtype(value.dtype);
        let pin = |cell: Cell| {
            let (stored, middle) = (cell.stored_as(dtype), middle(cell, dtype)?);
            let Bound { lo, hi, nan } = stored.real();
            let is_narrow = !nan
                && !is_integral(dtype)
                && [lo, hi].iter().all(|&end| tolerance::agrees(Number::Real(end), middle, dtype));
            (stored.number().is_some() || is_narrow).then_some(middle)
        };
        let pinned = Array::new(value.dtype, &value.shape, value.data.iter().map_while(pin));
        (pinned.data.len() == value.data.len()).then_some(pinned)
    }
}

fn middle(cell: Cell, dtype: DType) -> Option<Number> {
    let Bound { lo, hi, .. } = cell.real();
    let middle = cell
        .stored_as(dtype)
        .number()
        .or((lo.is_finite() && hi.is_finite()).then_some(Number::Real(lo / 2.0 + hi / 2.0)));
    middle.map(|number| number.stored_as(dtype))
}

/// Makes a declaration hold `shape` too, or only that if it is the first.
fn admit(declared: &mut Declared, shape: &Shape, is_first: bool) {
    if is_first {
        (declared.shape, declared.dynamic) = (shape.clone(), false);
    } else if declared.shape != *shape {
        declared.shape.iter_mut().zip(shape).for_each(|(bound, &size)| *bound = size.max(*bound));
        declared.dynamic = true;
    }
}

fn check_declarations(
    case: &Case,
    node: &Node,
    written: &[Accepted],
    notes: &Notes,
) -> Result<(), String> {
    if written.len() != node.written().count() {
        return Err(format!(
            "the call gives {} results, not {}",
            written.len(),
            node.results.len()
        ));
    }
    for (&id, result) in node.results.iter().zip(written) {
        let Declared { name, dtype, shape, order, dynamic, .. } = &case.tensors[id];
        let is_within = shape.len() == result.rank()
            && result.shape.iter().zip(shape).all(|(size, bound)| size <= bound);
        if *dtype != result.dtype || !(*shape == result.shape || (*dynamic && is_within)) {
            return Err(format!(
                "{name} is declared as {}, but the call gives {}",
                Typed(*dtype, shape),
                Typed(result.dtype, &result.shape)
            ));
        }
        if let Some(wanted) = notes.order.as_ref().filter(|wanted: &&Order| *wanted != order) {
            return Err(format!(
                "{name} is declared in order {order:?}, but the call asks for {wanted:?}"
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bound::Precision;
    use crate::oracle::fixture;

    /// A product of one row is small enough to be taken term by term.
    #[rstest::rstest]
    fn matrix_products_bound_each_sum_as_its_terms_do(
        #[values("f32", "f64", "bf16", "i32", "i64")] dtype: &str,
        #[values("normal", "exact", "sparse", "needle", "wide", "special")] class: &str,
        #[values(Precision::F32, Precision::F16)] precision: Precision,
    ) {
        let context =
            Context { numerics: Numerics { precision, ..Numerics::STRICT }, ..Context::STRICT };
        let product = |rows: usize, first: usize| {
            let text = format!(
                "opgauge 1\ninput a {dtype}[{rows},40] = draw({class}, start={})\n\
                 input b {dtype}[40,30] = draw(exact)\ny {dtype}[{rows},30] = mm.out(a, b)\noutput y",
                first * 40
            );
            let case = fixture::from_text(&text).unwrap().case;
            Forecast::under(context, &case).unwrap().steps[0][2].take().unwrap().data
        };
        let by_terms = (0..20).flat_map(|row| product(1, row).iter().collect::<Vec<_>>());
        for (fast, slow) in product(20, 0).iter().zip(by_terms) {
            let (a, b) = (fast.real(), slow.real());
            // The two differ only in their own rounding, which in `f64` is a part of the range.
            let slack = (b.hi - b.lo) * if dtype == "f64" { 0.25 } else { 0.02 };
            let is_near =
                (a.lo - b.lo).abs() <= slack && (a.hi - b.hi).abs() <= slack && a.nan == b.nan;
            assert!(fast == slow || is_near, "{fast:?} against {slow:?}");
        }
    }
}
