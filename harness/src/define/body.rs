//! A traced reference, and what a kernel that fuses its calls may give.

use std::cell::RefCell;
use std::collections::BTreeMap;

use serde::Deserialize;

use super::rounding::{self, Debt, Inputs};
use crate::bound::{Accepted, Bound, Cell};
use crate::case::{Arg, Case, Kind, Node, Source, TensorId, parse};
use crate::ops::{Call, Context, Operators, Rejection};
use crate::oracle::Values;
use crate::oracle::forecast::{answer, declared_dtype};
use crate::tensor::dtype::DType;
use crate::tensor::float::Format;
use crate::tensor::{Elements, Number, element_count};

/// What the tracer gives.
#[derive(Deserialize)]
pub struct Trace {
    /// A fixture, whose inputs are the reference's tensors.
    text: String,
    /// For each call, the line of the reference that made it.
    places: Vec<String>,
    domains: Vec<Option<Domain>>,
    work: usize,
}

/// The values of an integer input that the reference takes for positions.
#[derive(Deserialize)]
pub struct Domain {
    pub lo: i64,
    pub hi: i64,
    /// Further ones that the reference compares it with, such as a loss's -100.
    pub marks: Vec<i64>,
}

impl Domain {
    pub fn has(&self, value: i64) -> bool {
        (self.lo..=self.hi).contains(&value) || self.marks.contains(&value)
    }
}

pub struct Body {
    case: Case,
    places: Vec<String>,
    result_dtypes: Vec<DType>,
    /// For each tensor, the last call that reads it.
    last_reads: Vec<usize>,
    /// For each argument.
    pub domains: Vec<Option<Domain>>,
    /// As [`Notes::work`](crate::ops::Notes::work) counts it, but with every call's pass over its tensors.
    pub work: usize,
    pub has_product: bool,
}

/// What a call does to the errors of its operands.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    Move,
    /// It computes, and does not round.
    Exact,
    Choice,
    Conversion,
    Addition,
    Exponential,
    Sum,
    Mean,
    Product,
    Other,
}

impl Step {
    fn of(node: &Node) -> Self {
        match node.operator.base_name() {
            "_to_copy" => Self::Conversion,
            "where" => Self::Choice,
            "add" | "sub" | "rsub" => Self::Addition,
            "exp" => Self::Exponential,
            "sum" => Self::Sum,
            "mean" => Self::Mean,
            "mm" | "bmm" | "convolution" => Self::Product,
            "abs"
            | "neg"
            | "relu"
            | "sign"
            | "floor"
            | "ceil"
            | "round"
            | "trunc"
            | "clamp"
            | "hardtanh"
            | "maximum"
            | "minimum"
            | "max"
            | "min"
            | "amax"
            | "amin"
            | "topk"
            | "max_pool2d_with_indices" => Self::Exact,
            "scatter_add" | "index_put" => Self::Other,
            _ if node.operator.computes => Self::Other,
            _ => Self::Move,
        }
    }
}

/// How a tensor came about, as far as later calls need to know.
#[derive(Clone, Default)]
struct History {
    debt: Debt,
    /// It depends on an input.
    is_variable: bool,
    /// It has been through a 16-bit dtype since it was computed.
    is_narrow: bool,
    /// If it is a sum, to which a kernel may add further terms in any order: how many it has.
    terms: usize,
    /// If it comes of additions: the sum of their operands' magnitudes.
    magnitudes: Option<Accepted>,
}

impl Body {
    pub fn new(Trace { text, places, domains, work }: Trace) -> Result<Self, String> {
        let parsed = parse(&text, |name| Operators::table().find(name));
        let mut case = parsed
            .map_err(|error| format!("the oracle cannot read the reference's trace: {error}"))?
            .0;
        let result_dtypes = case.outputs.iter().map(|&id| case.tensors[id].dtype).collect();
        // A reference computes in `f64` to be exact, and not to ask that of a kernel for narrower inputs.
        let dtypes = || case.inputs().map(|id| case.tensors[id].dtype);
        if dtypes().any(DType::is_float) && dtypes().all(|dtype| dtype != DType::F64) {
            let [double, single] =
                [DType::F64, DType::F32].map(|it| Arg::Number(Number::Int(it as i64)));
            case.tensors
                .iter_mut()
                .filter(|it| it.dtype == DType::F64)
                .for_each(|it| it.dtype = DType::F32);
            let args = case
                .nodes
                .iter_mut()
                .flat_map(|node| node.operator.parameters.iter().zip(&mut node.args));
            args.filter(|(parameter, arg)| parameter.kind == Kind::DType && **arg == double)
                .for_each(|(_, arg)| *arg = single.clone());
        }
        let mut last_reads = vec![0; case.tensors.len()];
        for (position, node) in case.nodes.iter().enumerate() {
            node.operands().for_each(|id| last_reads[id] = position);
        }
        let has_product = case.nodes.iter().any(|node| Step::of(node) == Step::Product);
        Ok(Self { case, places, result_dtypes, last_reads, domains, work, has_product })
    }

    pub fn results(&self) -> usize {
        self.case.outputs.len()
    }

    /// The elements of its largest input or result.
    pub fn largest(&self) -> usize {
        let ends = self.case.inputs().chain(self.case.outputs.iter().copied());
        ends.map(|id| element_count(&self.case.tensors[id].shape)).max().unwrap_or(0)
    }

    pub fn blame(&self, call: usize, why: &str) -> String {
        let name = self.case.nodes[call].operator.name;
        format!("{}: the oracle has no answer for its call of {name}: {why}", self.places[call])
    }

    /// An error names the call that has no answer.
    pub fn evaluate(
        &self,
        context: Context,
        mut operands: Vec<Accepted>,
    ) -> Result<Vec<Accepted>, (usize, &'static str)> {
        let inputs = Inputs::survey(&mut operands);
        // What is made of integers alone stays exact where the reference is.
        let has_floats = operands.iter().any(|it| it.dtype.is_float());
        let mut operands = operands.into_iter();
        let values = self.case.tensors.iter().map(|tensor| match &tensor.source {
            Source::Input => operands.next(),
            Source::Constant(contents) => Some(rounding::converted(&contents.into(), tensor.dtype)),
            _ => None,
        });
        let history = |source: &Source| History {
            is_variable: *source == Source::Input && has_floats,
            ..History::default()
        };
        let mut evaluation = Evaluation {
            case: &self.case,
            context: Context {
                numerics: context.numerics,
                is_fused: has_floats,
                ..Context::STRICT
            },
            half: inputs.half,
            values: values.collect(),
            histories: self.case.tensors.iter().map(|it| history(&it.source)).collect(),
        };
        for (position, node) in self.case.nodes.iter().enumerate() {
            evaluation
                .take(node)
                .map_err(|(Rejection::Invalid(why) | Rejection::Undefined(why))| (position, why))?;
            for id in node.operands().filter(|&id| self.last_reads[id] == position) {
                (evaluation.values[id], evaluation.histories[id].magnitudes) = (None, None);
            }
        }
        let results = self.case.outputs.iter().zip(&self.result_dtypes).map(|(&id, &dtype)| {
            let result =
                evaluation.values[id].take().expect("each output is a copy that nothing reads");
            inputs.settle(Accepted { dtype, ..result })
        });
        Ok(results.collect())
    }
}

struct Evaluation<'a> {
    case: &'a Case,
    context: Context,
    /// The inputs' 16-bit format, if they have one.
    half: Option<Format>,
    values: Values,
    histories: Vec<History>,
}

impl Evaluation<'_> {
    fn value(&mut self, id: TensorId) -> &mut Accepted {
        self.values[id].as_mut().expect("it is kept until its last reader")
    }

    fn take(&mut self, node: &Node) -> Result<(), Rejection> {
        let step = Step::of(node);
        let (case, dtype) = (self.case, declared_dtype(self.case, node));
        for id in
            node.operands().filter(|&id| step != Step::Move || case.tensors[id].dtype != dtype)
        {
            let debt = std::mem::take(&mut self.histories[id].debt);
            debt.pay(self.value(id));
        }
        let mut history = self.inherited(node, step);
        let originals = self.loosen_operands(node, step);
        let results = self.results(node, step, &mut history);
        originals.into_iter().rev().for_each(|(id, value)| *self.value(id) = value);
        for (&id, mut result) in node.results.iter().zip(results?) {
            let declared = &self.case.tensors[id];
            // PyTorch's side results, such as a norm's statistics, may have a wider dtype.
            if result.shape != declared.shape && self.case.readers(id).next().is_some() {
                return Err(Rejection::Undefined("it gives another shape than PyTorch does"));
            }
            result.dtype = declared.dtype;
            let mut history = history.clone();
            history.is_narrow |= result.dtype.size() == 2;
            match step {
                Step::Move | Step::Exact | Step::Choice => {}
                Step::Conversion => history.debt = Debt::Conversion,
                _ if result.dtype.is_float() => {
                    history.debt = Debt::Rounding;
                    let is_reduction = !node.operator.is_elementwise;
                    rounding::round(
                        &mut result,
                        history.is_variable,
                        is_reduction,
                        step == Step::Product,
                    );
                }
                _ => {}
            }
            (self.values[id], self.histories[id]) = (Some(result), history);
        }
        Ok(())
    }

    fn inherited(&self, node: &Node, step: Step) -> History {
        let floats = || {
            node.operands()
                .filter(|&id| self.case.tensors[id].dtype.is_float())
                .map(|id| &self.histories[id])
        };
        let is_variable = node.operands().any(|id| self.histories[id].is_variable);
        let elements =
            |id: Option<TensorId>| id.map_or(0, |id| element_count(&self.case.tensors[id].shape));
        match step {
            Step::Move | Step::Exact | Step::Choice | Step::Conversion => History {
                debt: floats().map(|it| it.debt).max().unwrap_or_default(),
                is_variable,
                is_narrow: floats().next().is_some() && floats().all(|it| it.is_narrow),
                terms: floats()
                    .map(|it| it.terms)
                    .max()
                    .filter(|_| step != Step::Exact)
                    .unwrap_or(0),
                magnitudes: floats()
                    .find_map(|it| it.magnitudes.clone())
                    .filter(|_| step == Step::Conversion),
            },
            Step::Sum => {
                let terms = elements(node.operands().next())
                    / elements(node.results.first().copied()).max(1);
                History { is_variable, terms, ..History::default() }
            }
            Step::Product => {
                let left = node.operands().next().map(|id| &self.case.tensors[id].shape);
                History {
                    is_variable,
                    terms: left.and_then(|it| it.last().copied()).unwrap_or(0),
                    ..History::default()
                }
            }
            _ => History { is_variable, ..History::default() },
        }
    }

    /// Widens the operands as only this call may take them, and gives them back as they were.
    fn loosen_operands(&mut self, node: &Node, step: Step) -> Vec<(TensorId, Accepted)> {
        let mut originals = Vec::new();
        for id in node.operands().take(2).filter(|&id| self.case.tensors[id].dtype.is_float()) {
            let (half, is_narrow) = (self.half, self.histories[id].is_narrow);
            let value = self.value(id);
            let loosened = match (step, half) {
                (Step::Exponential, _) => rounding::as_exponent(value),
                (Step::Product, Some(half)) if !is_narrow && value.dtype.size() > 2 => {
                    rounding::fed(value, half)
                }
                _ => continue,
            };
            originals.push((id, std::mem::replace(value, loosened)));
        }
        originals
    }

    fn results(
        &self,
        node: &Node,
        step: Step,
        history: &mut History,
    ) -> Result<Vec<Accepted>, Rejection> {
        let dtype = declared_dtype(self.case, node);
        let c = Call {
            context: self.context,
            args: &node.args,
            declared: &self.case.tensors,
            has_views: false,
            values: &self.values,
            loosened: &BTreeMap::new(),
            result_dtype: dtype,
            witnesses: &[],
            notes: RefCell::default(),
        };
        match step {
            Step::Conversion => return Ok(vec![rounding::converted(c.tensor(0), dtype)]),
            Step::Choice => {
                let [a, b] = [1, 2].map(|arg| c.promoted(arg, dtype));
                return c.zip([c.tensor(0), &a, &b], dtype, rounding::chosen);
            }
            _ => {}
        }
        let mut results = answer(self.context, self.case, node, &self.values, dtype, &[])?.0;
        match step {
            Step::Addition if dtype.is_float() => self.reorder(&c, &mut results[0], history)?,
            Step::Sum | Step::Mean
                if dtype.is_float() && c.tensor(0).data.iter().all(|it| it.real().lo >= 0.0) =>
            {
                rounding::each(&mut results[0], |sum| {
                    sum.within(0.0, f64::INFINITY).or_nan(sum.nan)
                })
            }
            _ => {}
        }
        Ok(results)
    }

    /// A kernel may add in another order, or multiply a sum out. It then errs by the size of the terms.
    fn reorder(
        &self,
        c: &Call,
        sum: &mut Accepted,
        history: &mut History,
    ) -> Result<(), Rejection> {
        let before = [0, 1].map(|arg| c.args[arg].tensors().next().map(|id| &self.histories[id]));
        let operands = [0, 1].map(|arg| c.operand(arg));
        let parts = [0, 1]
            .map(|arg| before[arg].and_then(|it| it.magnitudes.as_ref()).unwrap_or(&operands[arg]));
        let size = |cell: Cell| cell.real().within(f64::MIN, f64::MAX).magnitude();
        let magnitudes =
            c.zip(parts, sum.dtype, |[a, b]| Bound::from(size(a) + size(b)).into())?.remove(0);
        history.terms = before.iter().map(|it| it.map_or(1, |it| it.terms.max(1))).sum();
        let is_chain = before.iter().flatten().any(|it| it.magnitudes.is_some());
        let m = c.arith(sum.dtype);
        let share = history.terms as f64 * m.working.roundoff()
            + if is_chain { m.storage.roundoff() } else { 0.0 };
        let mut sizes = magnitudes.data.iter();
        rounding::each(sum, |value| {
            let size = sizes.next().map_or(0.0, size);
            if !history.is_variable && value.point().is_some() {
                value
            } else {
                value.widen(share * size)
            }
        });
        drop(sizes);
        history.magnitudes = Some(magnitudes);
        Ok(())
    }
}
