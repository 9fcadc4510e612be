//! Draws calls until the oracle takes one, and joins further ones to it.

use super::{Admits, Form};
use crate::case::{Case, Node, Placement, Set, Signature, Step, TensorId};
use crate::ops::{Draw, Fill, Operator, Scale, Style};
use crate::oracle::{Forecast, Values};
use crate::support::rng::Rng;
use crate::tensor::dtype::{DType, part_dtype};
use crate::tensor::{Elements, Few, element_count};

/// Draws are filtered by the oracle; no operator comes near to needing this many.
const MOST_ATTEMPTS: usize = 1000;
/// Most large draws are too large. This many keep their dtype and layout, which would otherwise
/// favour what is seldom refused.
const ALIKE_ATTEMPTS: usize = 24;
/// After this many, the operator is taken to have no call of the scale.
const ATTEMPTS_AT_SCALE: usize = 4 * ALIKE_ATTEMPTS;
/// In a small graph, a result that other nodes read may have this many elements.
const MOST_SHARED_ELEMENTS: usize = 400;
const MOST_NODES: usize = 30;

const PLACEMENTS: [(usize, Placement); 6] = [
    (72, Placement::Planned),
    (13, Placement::GuardAfter),
    (3, Placement::GuardBefore),
    (6, Placement::Unaligned),
    (3, Placement::Strided),
    (3, Placement::Sliced),
];

/// The backend does not take what was drawn.
pub struct Unwanted;

/// A case of one step that is still gaining nodes.
pub struct Draft<'a> {
    pub case: Case,
    pub values: Values,
    pub forecast: Forecast,
    pub fills: Vec<Fill>,
    pub scale: Scale,
    style: Style,
    /// The results that a further node may read.
    pool: Vec<TensorId>,
    is_graph: bool,
    admits: Admits<'a>,
}

impl<'a> Draft<'a> {
    pub fn first(
        rng: &mut Rng,
        operator: &'static Signature,
        form: Form,
        mut scale: Scale,
        admits: Admits<'a>,
    ) -> Result<Self, Unwanted> {
        let mut kept: Option<(Style, DType, Placement)> = None;
        for attempt in 1..=MOST_ATTEMPTS {
            let (style, dtype, placement) = match kept.filter(|_| scale > Scale::Small) {
                Some((style, dtype, placement)) if form == Form::Graph => (style, dtype, placement),
                Some((style, dtype, placement)) => (style.with_any_class(rng), dtype, placement),
                None => {
                    let is_plain =
                        form == Form::Invalid || (form == Form::Graph && rng.percent(85));
                    let style =
                        if is_plain { Style::plain(rng, scale) } else { Style::any(rng, scale) };
                    let dtypes = Operator::of(operator).dtypes.iter();
                    let dtypes: Few<_> =
                        dtypes.map(|it| (weight(operator, it, form, scale), it)).collect();
                    let placements =
                        &PLACEMENTS[..if form == Form::Invalid { 1 } else { PLACEMENTS.len() }];
                    (style, rng.weighted(&dtypes), rng.weighted(placements))
                }
            };
            let mut case = Case { steps: vec![Step::default()], ..Case::default() };
            case.memory.placement = placement;
            let mut draft = Self {
                case,
                values: Vec::new(),
                forecast: Forecast::default(),
                fills: Vec::new(),
                scale,
                style,
                pool: Vec::new(),
                is_graph: form == Form::Graph,
                admits,
            };
            if draft.add(rng, operator, dtype)? {
                return Ok(draft);
            }
            kept = (attempt % ALIKE_ATTEMPTS != 0).then_some((style, dtype, placement));
            if attempt % ATTEMPTS_AT_SCALE == 0 {
                scale = scale.smaller().max(Operator::of(operator).least_scale);
            }
        }
        panic!("the generator of {} gives no valid call", operator.name)
    }

    pub fn grow(
        &mut self,
        rng: &mut Rng,
        operators: &[&'static Signature],
    ) -> Result<(), Unwanted> {
        let is_long = self.scale == Scale::Small && rng.percent(15);
        let wanted = rng.size(2..=if is_long { MOST_NODES } else { 5 });
        for _ in 0..4 * wanted {
            let Some(&newest) = self.pool.last().filter(|_| self.case.nodes.len() < wanted) else {
                break;
            };
            let (operator, dtype) = (rng.pick(operators), self.case.tensors[newest].dtype);
            if Operator::of(operator).dtypes.contains(dtype) {
                self.add(rng, operator, dtype)?;
            }
        }
        Ok(())
    }

    /// Draws one more call, and keeps it if it is valid and, in a graph, of use.
    fn add(
        &mut self,
        rng: &mut Rng,
        operator: &'static Signature,
        dtype: DType,
    ) -> Result<bool, Unwanted> {
        let (tensors, inputs, forecast) =
            (self.case.tensors.len(), self.fills.len(), self.forecast.clone());
        let Operator { definition, dtypes, .. } = Operator::of(operator);
        let mut draw = Draw {
            rng,
            style: self.style,
            case: &mut self.case,
            fills: &mut self.fills,
            pool: &self.pool,
            dtypes: *dtypes,
            dtype,
            result_dtype: dtype,
        };
        let (args, result_dtype) = (definition.draw(&mut draw), draw.result_dtype);
        for id in tensors..self.case.tensors.len() {
            self.values.push(self.case.contents(id).first().map(|&contents| contents.into()));
        }
        self.case.nodes.push(Node { operator, args, results: Vec::new() });
        if self.is_joined() && self.case.largest() <= self.scale.context().element_limit {
            // No value has been drawn yet, so a case that is given up here has cost little.
            if !self.admits.case(&self.case) {
                return Err(Unwanted);
            }
            if self.settle(rng, result_dtype) {
                return Ok(true);
            }
        }
        self.case.nodes.pop();
        self.case.tensors.truncate(tensors);
        self.case.steps[0].inputs.truncate(inputs);
        self.values.truncate(tensors);
        self.fills.truncate(inputs);
        self.forecast = forecast;
        Ok(false)
    }

    /// Whether the last call is the first, or reads an earlier result.
    fn is_joined(&self) -> bool {
        let [_, .., last] = &self.case.nodes[..] else { return true };
        // Changing a tensor in place would hide its earlier value from the judge.
        last.written().next().is_none() && last.operands().any(|id| self.pool.contains(&id))
    }

    fn settle(&mut self, rng: &mut Rng, result_dtype: DType) -> bool {
        let (position, context) = (self.case.nodes.len() - 1, self.scale.context());
        let fitted = self.forecast.fit_node(
            context,
            &mut self.case,
            position,
            &mut self.values,
            result_dtype,
            true,
        );
        let Ok(notes) = fitted else { return false };
        let is_small = self.scale == Scale::Small;
        let is_defined = self.case.nodes[position].operator.set == Set::Defined;
        let may_share = self.is_graph && !self.case.nodes[position].operator.is_primitive();
        let mut usable = Few::new();
        for (number, &id) in self.case.nodes[position].results.iter().enumerate() {
            let declared = &mut self.case.tensors[id];
            let value = self.values[id].as_ref().expect("it was just evaluated");
            if element_count(&declared.shape) > context.element_limit {
                return false;
            }
            if notes.order.is_none() {
                declared.order = self.style.order(rng, value.rank());
            }
            if is_small && !may_share {
                continue;
            }
            // A sample is enough to tell.
            let sample = (0..value.data.len()).step_by(value.data.len() / 1000 + 1);
            let is_undecided =
                |at: &usize| value.data.get(*at).is_undecided(part_dtype(value.dtype));
            let (count, undecided) = (sample.len(), sample.filter(is_undecided).count());
            // A large case costs too much to say little. Of a user's operator, the user must hear that it does.
            if !is_small
                && !is_defined
                && number == 0
                && 2 * undecided > count
                && !notes.wants_witness
                && !notes.unspecified
            {
                return false;
            }
            let is_shareable =
                !value.is_empty() && (!is_small || value.len() <= MOST_SHARED_ELEMENTS);
            if may_share && is_shareable && !declared.dynamic && 4 * undecided <= count {
                usable.push(id);
            }
        }
        self.pool.extend(usable.iter().rev());
        position == 0 || !usable.is_empty()
    }
}

/// `f32` matters most. Graphs and large cases are mostly made of it, as models are.
fn weight(operator: &Signature, dtype: DType, form: Form, scale: Scale) -> usize {
    match dtype {
        // The user chose each of them.
        _ if operator.set == Set::Defined => 1,
        DType::F32 if form == Form::Graph || scale > Scale::Small => 40,
        DType::F16 | DType::BF16 if scale > Scale::Small => 7,
        DType::F32 => 8,
        DType::F16 | DType::BF16 | DType::I32 | DType::I64 => 3,
        _ => 2,
    }
}
