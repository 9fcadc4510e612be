//! Turns a seed and a number into a case.

#[cfg(test)]
mod tests;
mod variation;

use anyhow::{Result, anyhow};

use crate::case::{Case, Node, Set, Signature, Step, TensorId};
use crate::ops::{Context, Draw, Fill, Operator, Operators, Style};
use crate::oracle::{Forecast, Problem, Values};
use crate::support::rng::Rng;
use crate::support::text::suggestion;
use crate::tensor::Few;
use crate::tensor::dtype::{DType, part_dtype};

/// A digest of `snapshots/generators.snap`. What was recorded of other generators' cases does not apply.
pub const GENERATORS: u64 = 2271173813473226075;
/// Draws are filtered by the oracle; no operator comes near to needing this many.
const MOST_ATTEMPTS: usize = 1000;
/// A generated result may have this many elements, and one that other nodes read, the second number.
const MOST_ELEMENTS: [usize; 2] = [20_000, 400];
/// Strict, so that a seed means the same cases on every backend. Without the limit, the peak of memory
/// would be that of the largest draft ever thrown away.
const DRAFTING: Context = Context { element_limit: MOST_ELEMENTS[0], ..Context::STRICT };
const MOST_NODES: usize = 30;
/// The bits of an index from here up count refills: the same case with other input values.
const REFILL_BIT: u32 = 56;
/// An index with this bit gives the same calls as a model would make them.
const AS_LAYERS: u64 = 1 << (REFILL_BIT - 1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Form {
    Single,
    /// A single call, changed at random after it was drawn.
    Perturbed,
    Graph,
    Repeated,
    Dynamic,
    Invalid,
}

const FORMS: [(usize, Form); 6] = [
    (83, Form::Single),
    (4, Form::Perturbed),
    (4, Form::Graph),
    (3, Form::Repeated),
    (3, Form::Dynamic),
    (3, Form::Invalid),
];

/// An endless series of cases that takes the chosen operators in turn.
#[derive(Clone, Debug)]
pub struct Suite {
    pub operators: Vec<&'static Signature>,
    pub seed: u64,
}

impl Suite {
    pub fn new(globs: &[String], seed: u64) -> Result<Self> {
        Ok(Self { operators: Self::chosen(globs).map_err(|why| anyhow!("--ops: {why}"))?, seed })
    }

    /// The operators that match one of the globs; the standard ones if there are none.
    pub fn chosen(globs: &[String]) -> Result<Vec<&'static Signature>, String> {
        let mut operators: Vec<_> = Operators::table()
            .iter()
            .filter(|it| globs.is_empty() && it.set == Set::Portable)
            .collect();
        for glob in globs.iter().map(|glob| glob.trim()).filter(|glob| !glob.is_empty()) {
            operators.extend(Self::matching(glob)?);
        }
        operators.sort_by_key(|operator| operator.index);
        operators.dedup();
        if operators.is_empty() { Err("it names no operator".into()) } else { Ok(operators) }
    }

    /// The operators of a set, or those whose names, with or without namespace or overload, match a glob.
    ///
    /// Primitives have names like the tensor operators', so only `primitives`, their namespace or a whole name chooses them.
    pub fn matching(glob: &str) -> Result<Vec<&'static Signature>, String> {
        let pattern =
            glob::Pattern::new(glob).map_err(|error| format!("{glob:?} is not a glob: {error}"))?;
        let without_overload = |name: &'static str| name.split('.').next().unwrap_or(name);
        let matches = |operator: &&Signature| {
            let names = [operator.name, operator.short_name];
            if let Some(set) = Set::named(glob) {
                return operator.set == set;
            }
            if operator.is_primitive() {
                return names.contains(&glob)
                    || (glob.starts_with("executorch_prim::") && pattern.matches(operator.name));
            }
            names.into_iter().any(|name| pattern.matches(name) || glob == without_overload(name))
        };
        let operators: Vec<_> = Operators::table().iter().filter(matches).collect();
        if operators.is_empty() {
            let names = Operators::table().iter().map(|it| it.short_name);
            let names = names.flat_map(|name| [name, without_overload(name)]);
            let hint = suggestion(glob.trim_start_matches("aten::"), names);
            return Err(format!("no operator matches {glob:?}{hint} (`opgauge ops` lists them)"));
        }
        Ok(operators)
    }

    /// The operator that a case starts from, and which of its cases this is.
    pub fn place(&self, index: u64) -> (&'static Signature, u64) {
        let (count, index) = (self.operators.len() as u64, index % AS_LAYERS);
        (self.operators[(index % count) as usize], index / count)
    }

    /// Whether the case is the same whatever other operators were chosen, and in every kind of run.
    pub fn is_stable(&self, index: u64) -> bool {
        let (operator, ordinal) = self.place(index);
        index < AS_LAYERS
            && Rng::new(self.seed, operator.name, ordinal).weighted(&FORMS) != Form::Graph
    }

    /// Such as `add.out/17`.
    pub fn id(&self, index: u64) -> String {
        let (operator, ordinal) = self.place(index);
        let (name, form) = (operator.short_name, if index & AS_LAYERS == 0 { "" } else { "w" });
        match index >> REFILL_BIT {
            0 => format!("{name}/{ordinal}{form}"),
            refill => format!("{name}/{ordinal}{form}+{refill}"),
        }
    }

    /// For half of all cases, the index of their form with weights and no side results. They are drawn,
    /// because a shard may hold only every other case.
    pub fn half_as_layers(&self, index: u64) -> u64 {
        if Rng::new(self.seed, "layers", index).flag() { index | AS_LAYERS } else { index }
    }

    /// Further cases with this one's program, and their indices.
    pub fn refills(&self, index: u64) -> impl Iterator<Item = (u64, Problem)> {
        let original = self.case(index).case;
        let indices = (1..=variation::REFILLS).map(move |refill| index + (refill << REFILL_BIT));
        let refills = indices.map(|index| (index, self.case(index)));
        refills.filter(move |(_, refill)| refill.case != original)
    }

    pub fn case(&self, index: u64) -> Problem {
        self.generate(index, |_| true)
    }

    /// The case, or if it is not one valid execution, the call that it was made from.
    pub fn one_execution(&self, index: u64) -> Problem {
        self.generate(index, |form| matches!(form, Form::Perturbed | Form::Graph))
    }

    /// The call that the case starts from.
    pub fn first_call(&self, index: u64) -> Problem {
        self.generate(index, |_| false)
    }

    fn generate(&self, index: u64, allows: fn(Form) -> bool) -> Problem {
        let (operator, ordinal) = self.place(index);
        let mut rng = Rng::new(self.seed, operator.name, ordinal);
        let form = rng.weighted(&FORMS);
        let mut draft = Draft::first(&mut rng, operator, form);
        if form == Form::Graph && allows(form) {
            draft.grow(&mut rng, &self.operators);
        }
        let Draft { mut case, values, mut forecast, mut fills, .. } = draft;
        case.outputs = case.sinks();
        variation::hide_side_results(&mut case, || rng.percent(30));
        if index & AS_LAYERS != 0 {
            variation::make_layers(&mut case, &mut fills);
        }
        forecast.add_step(&case, values);
        let mut vary = |change: fn(&mut Rng, &Case, &[Fill]) -> Option<Problem>| {
            (0..8).find_map(|_| change(&mut rng, &case, &fills))
        };
        let varied = match form {
            _ if !allows(form) => None,
            Form::Single | Form::Graph if index >> REFILL_BIT > 0 => {
                let mut rng = Rng::new(self.seed, "refill", index);
                variation::refilled(&mut rng, &case, &fills, index >> REFILL_BIT)
            }
            Form::Single | Form::Graph => None,
            Form::Perturbed => vary(variation::perturbed),
            Form::Repeated => vary(variation::repeated),
            Form::Dynamic => vary(variation::dynamic),
            Form::Invalid => vary(variation::invalid),
        };
        varied.unwrap_or(Problem { case, forecast })
    }
}

/// A case of one step that is still gaining nodes.
struct Draft {
    case: Case,
    values: Values,
    forecast: Forecast,
    fills: Vec<Fill>,
    style: Style,
    /// The results that a further node may read.
    pool: Vec<TensorId>,
}

impl Draft {
    fn first(rng: &mut Rng, operator: &'static Signature, form: Form) -> Self {
        let dtypes: Few<_> = Operator::of(operator)
            .dtypes
            .iter()
            .map(|dtype| (weight(dtype, form), dtype))
            .collect();
        for _ in 0..MOST_ATTEMPTS {
            let is_plain = form == Form::Invalid || (form == Form::Graph && rng.percent(85));
            let style = if is_plain { Style::plain(rng) } else { Style::any(rng) };
            let case = Case { steps: vec![Step::default()], ..Case::default() };
            let mut draft = Self {
                case,
                values: Vec::new(),
                forecast: Forecast::default(),
                fills: Vec::new(),
                style,
                pool: Vec::new(),
            };
            let dtype = rng.weighted(&dtypes);
            if draft.add(rng, operator, dtype) {
                return draft;
            }
        }
        panic!("the generator of {} gives no valid call", operator.name)
    }

    fn grow(&mut self, rng: &mut Rng, operators: &[&'static Signature]) {
        let wanted = if rng.percent(15) { rng.size(2..=MOST_NODES) } else { rng.size(2..=5) };
        for _ in 0..4 * wanted {
            let Some(&newest) = self.pool.last().filter(|_| self.case.nodes.len() < wanted) else {
                return;
            };
            let (operator, dtype) = (rng.pick(operators), self.case.tensors[newest].dtype);
            if Operator::of(operator).dtypes.contains(dtype) {
                self.add(rng, operator, dtype);
            }
        }
    }

    /// Draws one more call, and keeps it if it is valid and, in a graph, of use.
    fn add(&mut self, rng: &mut Rng, operator: &'static Signature, dtype: DType) -> bool {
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
        if self.settle(rng, result_dtype) {
            return true;
        }
        self.case.nodes.pop();
        self.case.tensors.truncate(tensors);
        self.case.steps[0].inputs.truncate(inputs);
        self.values.truncate(tensors);
        self.fills.truncate(inputs);
        self.forecast = forecast;
        false
    }

    fn settle(&mut self, rng: &mut Rng, result_dtype: DType) -> bool {
        let position = self.case.nodes.len() - 1;
        let node = &self.case.nodes[position];
        // Changing a tensor in place would hide its earlier value from the judge.
        let is_pure = node.written().next().is_none();
        let is_joined = node.operands().any(|id| self.pool.contains(&id));
        if position > 0 && !(is_pure && is_joined) {
            return false;
        }
        let Ok(notes) = self.forecast.fit_node(
            DRAFTING,
            &mut self.case,
            position,
            &mut self.values,
            result_dtype,
            true,
        ) else {
            return false;
        };
        let (mut usable, is_primitive) =
            (Few::new(), self.case.nodes[position].operator.is_primitive());
        for &id in &self.case.nodes[position].results {
            let (declared, value) = (
                &mut self.case.tensors[id],
                self.values[id].as_ref().expect("it was just evaluated"),
            );
            if value.len() > MOST_ELEMENTS[0] {
                return false;
            }
            if notes.order.is_none() {
                declared.order = self.style.order(rng, value.rank());
            }
            let undecided =
                value.data.iter().filter(|cell| cell.is_undecided(part_dtype(value.dtype))).count();
            if !declared.dynamic
                && !is_primitive
                && (1..=MOST_ELEMENTS[1]).contains(&value.len())
                && 4 * undecided <= value.len()
            {
                usable.push(id);
            }
        }
        self.pool.extend(usable.iter().rev());
        position == 0 || !usable.is_empty()
    }
}

/// `f32` matters most, and graphs are mostly made of it, as models are.
fn weight(dtype: DType, form: Form) -> usize {
    match dtype {
        DType::F32 if form == Form::Graph => 40,
        DType::F32 => 8,
        DType::F16 | DType::BF16 | DType::I32 | DType::I64 => 3,
        _ => 2,
    }
}
