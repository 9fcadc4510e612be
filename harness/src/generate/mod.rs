//! Turns a seed and a number into a case.

mod draft;
mod mix;
mod model;
#[cfg(test)]
mod tests;
mod variation;

use anyhow::{Result, anyhow, ensure};

use draft::{Draft, Unwanted};
pub use mix::{Mix, Quantizer, Variant};
use variation::Base;

use crate::case::{Case, Role, Set, Signature};
use crate::ops::{Operator, Operators, Scale};
use crate::oracle::Problem;
use crate::support::rng::Rng;

/// A digest of `snapshots/generators.snap`. What was recorded of other generators' cases does not apply.
pub const GENERATORS: u64 = 8891001891332299082;

/// The bits of an index from here up count refills: the same case with other input values.
const REFILL_BIT: u32 = 56;
/// A model's program is run on this many further inputs.
const MODEL_REFILLS: u64 = 3;
/// The ten bits from here up count stand-ins: other cases for the place of one that is out of scope.
const STAND_IN_BIT: u32 = 45;
const STAND_INS: u64 = 1000;
/// The first stand-ins have the scale of their place, so that a narrow scope gets its share of large cases.
const STAND_INS_TO_SCALE: u64 = 8;
/// After this many, a scope is taken to have no room for the variant, and single calls stand in.
const STAND_INS_OF_VARIANT: u64 = 40;
/// No run has more cases, so that an index has room for those bits.
pub const MOST_CASES: u64 = 1 << 36;

/// The cases that a backend takes.
#[derive(Clone, Copy)]
pub struct Admits<'a> {
    /// Of each tensor.
    pub max_elements: usize,
    /// Whether it takes a case, or one that has begun so.
    pub test: &'a dyn Fn(&Case) -> bool,
}

impl Admits<'_> {
    pub fn up_to(max_elements: usize) -> Self {
        Self { max_elements, test: &|_| true }
    }

    fn case(self, case: &Case) -> bool {
        case.largest() <= self.max_elements && (self.test)(case)
    }
}

/// The share of an operator's cases that has each scale. Each takes about as much time as the small ones together.
const SCALES: [(f64, Scale); 3] =
    [(0.0016, Scale::Huge), (0.02, Scale::Large), (0.14, Scale::Tiled)];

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

/// That of the cases which are random graphs.
pub const GRAPH_SHARE: f64 = FORMS[2].0 as f64 / 100.0;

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
    pub mix: Mix,
}

impl Suite {
    pub fn new(globs: &[String], seed: u64) -> Result<Self> {
        let operators = Operators::chosen(globs).map_err(|why| anyhow!("--ops: {why}"))?;
        Ok(Self { operators, seed, mix: Mix::default() })
    }

    pub fn of_one(operator: &'static Signature, seed: u64) -> Self {
        Self { operators: vec![operator], seed, mix: Mix::default() }
    }

    /// Adds operators after its own.
    pub fn include(&mut self, operators: impl IntoIterator<Item = &'static Signature>) {
        for operator in operators {
            if !self.operators.contains(&operator) {
                self.operators.push(operator);
            }
        }
    }

    /// Adds the layers that models have and partitioners keep whole, but that the exporter otherwise decomposes.
    pub fn include_layers(&mut self) {
        self.include(
            Operators::table()
                .iter()
                .filter(|it| it.set == Set::Layers || it.short_name == "linear.out"),
        );
    }

    /// Leaves only the quantized forms, and the operators that have one.
    pub fn only_quantized(&mut self) -> Result<()> {
        self.operators.retain(|it| it.set == Set::Quantized || mix::is_layer(it));
        (self.mix.only_quantized, self.mix.quantizer) = (true, Some(Quantizer::BuiltIn));
        ensure!(
            !self.operators.is_empty(),
            "--quantize: none of the chosen operators has a quantized form"
        );
        Ok(())
    }

    /// Leaves only models, and the operators that they can have.
    pub fn only_models(&mut self) -> Result<()> {
        // A model keeps its state with `copy_`.
        self.operators.retain(|it| mix::is_layer(it) || it.short_name == "copy_");
        self.mix.only_models = true;
        ensure!(!self.operators.is_empty(), "--models: no model has any of the chosen operators");
        Ok(())
    }

    /// The operators that its cases may call: its own, and the stages around them.
    pub fn reach(&self) -> Vec<&'static Signature> {
        let stages = Operators::table()
            .iter()
            .filter(|it| it.stage.is_some() && self.mix.quantizer.is_some());
        let mut all = self.clone();
        all.include(stages);
        all.operators
    }

    /// The operator that a case starts from, and which of its cases this is.
    pub fn place(&self, index: u64) -> (&'static Signature, u64) {
        let (count, index) = (self.operators.len() as u64, index % (1 << STAND_IN_BIT));
        (self.operators[(index % count) as usize], index / count)
    }

    /// The position of a case's operator in a suite of this many.
    pub fn position(index: u64, operators: usize) -> usize {
        (index % (1 << STAND_IN_BIT) % operators as u64) as usize
    }

    fn stand_in(index: u64) -> u64 {
        (index % (1 << REFILL_BIT)) >> STAND_IN_BIT
    }

    pub fn variant(&self, index: u64) -> Variant {
        if self.mix.is_plain() {
            return Variant::Plain;
        }
        let (operator, ordinal) = self.place(index);
        let mut rng = Rng::new(self.seed ^ 1 << 63, operator.name, ordinal);
        let is_graph = || self.begin(index % (1 << STAND_IN_BIT)).1 == Form::Graph;
        match self.mix.variant(&mut rng, operator, is_graph) {
            variant
                if self.mix.has_only_graphs() || Self::stand_in(index) < STAND_INS_OF_VARIANT =>
            {
                variant
            }
            Variant::Plain | Variant::Exported => Variant::Plain,
            _ => Variant::Layer,
        }
    }

    /// The stream that a case is drawn from, and its form, which is the first draw.
    fn begin(&self, index: u64) -> (Rng, Form) {
        let (operator, ordinal) = self.place(index);
        let mut rng =
            Rng::new(self.seed, operator.name, ordinal + (Self::stand_in(index) << STAND_IN_BIT));
        let form = match (rng.weighted(&FORMS), self.scale(index)) {
            (Form::Perturbed | Form::Invalid, Scale::Tiled | Scale::Large) | (_, Scale::Huge) => {
                Form::Single
            }
            (form, _) => form,
        };
        (rng, form)
    }

    /// The large cases of an operator are evenly spaced, so that every run of some length has them.
    pub fn scale(&self, index: u64) -> Scale {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let (operator, ordinal) = self.place(index);
        let turn = Self::stand_in(index).saturating_sub(STAND_INS_TO_SCALE - 1);
        let start = Rng::new(!self.seed, operator.name, turn).next();
        let mut point =
            start.wrapping_add(ordinal.wrapping_mul(GOLDEN_RATIO)) as f64 / u64::MAX as f64;
        // Only the count of its elements matters to a copy or an elementwise kernel; others have more paths.
        if operator.computes && !operator.is_elementwise {
            point /= 2.0;
        }
        let found = SCALES.iter().find(|(share, _)| {
            point -= share;
            point < 0.0
        });
        found.map_or(Scale::Small, |&(_, scale)| scale).max(Operator::of(operator).least_scale)
    }

    /// Whether the case has its place whatever other operators were chosen, and in every kind of run.
    pub fn is_stable(&self, index: u64) -> bool {
        let mut tried =
            (0..=Self::stand_in(index)).map(|earlier| index - (earlier << STAND_IN_BIT));
        index >> REFILL_BIT == 0
            && self.variant(index) == Variant::Plain
            && tried.all(|index| self.begin(index).1 != Form::Graph)
    }

    /// Such as `add.out/17`, or `add.out/17.2` for its second stand-in.
    pub fn id(&self, index: u64) -> String {
        let (operator, ordinal) = self.place(index);
        let marked = |mark: &str, number: u64| {
            if number == 0 { String::new() } else { format!("{mark}{number}") }
        };
        let (stand_in, refill) =
            (marked(".", Self::stand_in(index)), marked("+", index >> REFILL_BIT));
        let form = self.variant(index).mark();
        format!("{}/{ordinal}{stand_in}{form}{refill}", operator.short_name)
    }

    /// The index of the same case with other values. Refills count from 1.
    pub fn refill(index: u64, number: u64) -> u64 {
        index + (number << REFILL_BIT)
    }

    /// Further cases with this one's program, and their indices.
    pub fn refills(&self, index: u64) -> impl Iterator<Item = (u64, Problem)> {
        let original = self.case(index).case;
        let count = match self.variant(index) {
            // Other inputs would give it other scales.
            _ if self.scale(index) > Scale::Tiled || original.awaits_quantizer => 0,
            Variant::Plain | Variant::Layer => variation::REFILLS,
            _ => MODEL_REFILLS,
        };
        let indices = (1..=count).map(move |refill| Self::refill(index, refill));
        let refills = indices.map(|index| (index, self.case(index)));
        refills.filter(move |(_, refill)| refill.case != original)
    }

    pub fn case(&self, index: u64) -> Problem {
        self.any(index, |_| true)
    }

    /// The case, or if `admits` turns it down, the first of its stand-ins that it takes. It gives the index too.
    pub fn admitted(&self, index: u64, admits: Admits) -> Option<(u64, Problem)> {
        self.first_admitted(index, |_| true, admits)
    }

    /// Whether an operator has any case that `admits` takes. It is known by its position.
    pub fn has_admitted(&self, position: u64, admits: Admits) -> bool {
        // A model in its place need not have the operator.
        let mix = if self.mix.has_only_graphs() { self.mix.clone() } else { Mix::default() };
        Self { mix, ..self.clone() }
            .admitted(position + (STAND_INS_TO_SCALE << STAND_IN_BIT), admits)
            .is_some()
    }

    /// Like `admitted`. In place of a case that is not one valid execution, it gives the call that it was made from.
    pub fn one_execution(&self, index: u64, admits: Admits) -> Option<(u64, Problem)> {
        self.first_admitted(index, |form| matches!(form, Form::Perturbed | Form::Graph), admits)
    }

    /// The call that the case starts from.
    pub fn first_call(&self, index: u64) -> Problem {
        self.any(index, |_| false)
    }

    /// The indices from 0 up whose cases are small, for those who want only examples.
    pub fn small_indices(&self) -> impl Iterator<Item = u64> {
        (0..).filter(|&index| self.scale(index) == Operator::of(self.place(index).0).least_scale)
    }

    fn any(&self, index: u64, allows: fn(Form) -> bool) -> Problem {
        self.generate(index, allows, Admits::up_to(usize::MAX))
            .ok()
            .expect("nothing is turned down")
    }

    fn first_admitted(
        &self,
        index: u64,
        allows: fn(Form) -> bool,
        admits: Admits,
    ) -> Option<(u64, Problem)> {
        // A graph is whole before it can be turned down, so fewer are tried.
        let most = if self.mix.has_only_graphs() { 3 * STAND_INS_OF_VARIANT } else { STAND_INS };
        let indices = (0..most.saturating_sub(Self::stand_in(index)))
            .map(|further| index + (further << STAND_IN_BIT));
        let mut fitting = indices.filter(|&it| self.scale(it).is_within(admits.max_elements));
        fitting.find_map(|index| {
            let problem = self.generate(index, allows, admits).ok()?;
            let Case { nodes, awaits_quantizer, .. } = &problem.case;
            let is_float =
                !awaits_quantizer && nodes.iter().all(|it| it.operator.set != Set::Quantized);
            (admits.case(&problem.case) && !(self.mix.only_quantized && is_float))
                .then_some((index, problem))
        })
    }

    fn generate(
        &self,
        index: u64,
        allows: fn(Form) -> bool,
        admits: Admits,
    ) -> Result<Problem, Unwanted> {
        let (operator, (mut rng, form)) = (self.place(index).0, self.begin(index));
        let (variant, scale) = (self.variant(index), self.scale(index));
        if !matches!(variant, Variant::Plain | Variant::Layer) {
            let refill = (index >> REFILL_BIT > 0).then(|| Rng::new(self.seed, "refill", index));
            let order = model::Order { suite: self, operator, variant, scale, refill };
            if let Some(problem) = model::generate(&mut rng.clone(), &order) {
                return Ok(problem);
            }
        }
        // No time goes to a form that ONNX cannot have.
        let form = if form == Form::Invalid && self.mix.is_for_onnx { Form::Single } else { form };
        let mut draft = Draft::first(&mut rng, operator, form, scale, admits)?;
        if form == Form::Graph && allows(form) {
            let wanted = self
                .operators
                .iter()
                .copied()
                .filter(|it| !(self.mix.is_for_onnx && self.mix.unwanted.contains(it)));
            draft.grow(&mut rng, &wanted.collect::<Vec<_>>())?;
        }
        let Draft { mut case, values, mut forecast, mut fills, scale, .. } = draft;
        case.outputs = case.sinks();
        variation::hide_side_results(&mut case, || rng.percent(30));
        let has_weights = operator.parameters.iter().any(|it| it.role == Role::Weight);
        if (rng.percent(25) && has_weights) || variant != Variant::Plain {
            variation::make_layers(&mut case, &mut fills);
        }
        variation::vary_memory(&mut rng, &mut case);
        forecast.add_step(&case, values);
        let base = Base { case: &case, fills: &fills, context: scale.context() };
        let mut vary = |change: fn(&mut Rng, &Base) -> Option<Problem>| {
            (0..8).find_map(|_| change(&mut rng, &base))
        };
        let varied = match form {
            _ if !allows(form) => None,
            Form::Single | Form::Graph if index >> REFILL_BIT > 0 => {
                let mut rng = Rng::new(self.seed, "refill", index);
                variation::refilled(&mut rng, &base, index >> REFILL_BIT)
            }
            Form::Single | Form::Graph => None,
            Form::Perturbed => vary(variation::perturbed),
            Form::Repeated => vary(variation::repeated),
            Form::Dynamic => vary(variation::dynamic),
            Form::Invalid => vary(variation::invalid),
        };
        let mut problem = varied.unwrap_or(Problem { case, forecast });
        problem.case.memory = problem.case.memory_in_effect();
        if self.mix.is_for_onnx {
            variation::drop_layouts(&mut problem);
        }
        Ok(problem)
    }
}
