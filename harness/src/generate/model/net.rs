//! A graph that is being built layer by layer, and evaluated as it grows.

use std::ops::{Deref, DerefMut};

use crate::case::{Arg, Case, Declared, Node, Role, Signature, Source, Step, TensorId};
use crate::ops::{Draw, Fill, Operand, Operator, Operators, Scale, Style};
use crate::oracle::{Forecast, Values};
use crate::support::rng::Rng;
use crate::tensor::dtype::DType;
use crate::tensor::{Array, Elements};

/// What a model is like, throughout.
#[derive(Clone, Copy, Default)]
pub struct Habit {
    /// It has channels for a few tiles.
    pub is_roomy: bool,
    /// Its inputs are small, its biases large, and some of its channels dead, as training leaves them.
    pub is_lopsided: bool,
    /// Its batch norms have been folded into the weights, as quantizers do.
    pub is_folded: bool,
    /// It gives a list of one item where all sides are alike, as few models do.
    pub is_terse: bool,
    /// It has the idioms that graph optimizers rewrite.
    pub has_formulas: bool,
    /// That of its floats, unless it is `f32`.
    pub dtype: Option<DType>,
}

/// It dereferences to its random number generator.
#[derive(Clone)]
pub struct Net<'a> {
    rng: Rng,
    pub habit: Habit,
    pub case: Case,
    pub values: Values,
    /// How each input was filled.
    pub fills: Vec<Fill>,
    pub allows: &'a dyn Fn(&Signature) -> bool,
}

impl Deref for Net<'_> {
    type Target = Rng;

    fn deref(&self) -> &Rng {
        &self.rng
    }
}

impl DerefMut for Net<'_> {
    fn deref_mut(&mut self) -> &mut Rng {
        &mut self.rng
    }
}

impl<'a> Net<'a> {
    pub fn new(rng: &mut Rng, habit: Habit, allows: &'a dyn Fn(&Signature) -> bool) -> Self {
        let case = Case { steps: vec![Step::default()], ..Case::default() };
        Self {
            rng: Rng::new(rng.next(), "", 0),
            habit,
            case,
            values: Vec::new(),
            fills: Vec::new(),
            allows,
        }
    }

    pub fn dtype(&self) -> DType {
        self.habit.dtype.unwrap_or(DType::F32)
    }

    pub fn operand(&self, id: TensorId) -> Operand {
        let Declared { dtype, shape, .. } = &self.case.tensors[id];
        Operand { id, dtype: *dtype, shape: shape.clone() }
    }

    pub fn leaf(&mut self, contents: Array, source: impl FnOnce(Array) -> Source) -> Operand {
        let (dtype, shape) = (contents.dtype, contents.shape.clone());
        self.values.push(Some((&contents).into()));
        self.case.tensors.push(Declared::new(dtype, &shape, source(contents)));
        self.operand(self.case.tensors.len() - 1)
    }

    /// `fill` gives other contents of the same kind.
    pub fn input_of(&mut self, contents: Array, fill: Fill) -> Operand {
        self.case.steps[0].inputs.push(contents.clone());
        self.fills.push(fill);
        self.leaf(contents, |_| Source::Input)
    }

    pub fn input(&mut self, shape: &[usize]) -> Operand {
        let high = if self.habit.is_lopsided { 0.01 } else { self.pick(&[1.0, 2.0, 4.0]) };
        let fill = Fill::Reals(self.pick(&[-high, -high, -high / 4.0, 0.0]), high);
        let dtype = self.dtype();
        let contents = fill.array(self, dtype, shape);
        self.input_of(contents, fill)
    }

    pub fn constant(&mut self, shape: &[usize], low: f64, high: f64) -> Operand {
        let dtype = self.dtype();
        let contents = Fill::Reals(low, high).array(self, dtype, shape);
        self.leaf(contents, Source::Constant)
    }

    pub fn has(&self, name: &str) -> bool {
        Operators::table().named(name).is_some_and(self.allows)
    }

    /// Leaves nothing behind unless `build` succeeds.
    pub fn attempt<T>(&mut self, build: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let before = self.clone();
        let built = build(self);
        if built.is_none() {
            *self = Self { rng: self.rng.clone(), ..before };
        }
        built
    }

    /// The first result of a call. Arguments that are left out have their defaults.
    pub fn call(&mut self, name: &str, args: Vec<Arg>) -> Option<Operand> {
        self.results(name, args)?.into_iter().next()
    }

    pub fn results(&mut self, name: &str, mut args: Vec<Arg>) -> Option<Vec<Operand>> {
        let operator = Operators::table().named(name).expect("models call known operators");
        let defaults = operator.parameters[args.len()..].iter().map(|it| it.default.clone());
        args.extend(defaults.map(|default| default.expect("only defaults are left out")));
        self.push(operator, args, self.dtype())
    }

    /// `None` if the operator is not wanted, the call is invalid, or little is known of its result.
    pub fn push(
        &mut self,
        operator: &'static Signature,
        args: Vec<Arg>,
        dtype: DType,
    ) -> Option<Vec<Operand>> {
        (self.allows)(operator).then_some(())?;
        self.case.nodes.push(Node { operator, args, results: Vec::new() });
        let (position, context) = (self.case.nodes.len() - 1, Scale::Tiled.context());
        Forecast::default()
            .fit_node(context, &mut self.case, position, &mut self.values, dtype, true)
            .ok()?;
        let node = &self.case.nodes[position];
        let first = self.values[node.written().next()?].as_ref()?;
        let vague = first.data.iter().filter(|cell| cell.is_undecided(first.dtype)).count();
        let is_finite =
            first.data.iter().all(|cell| cell.real().magnitude() < 1e6 && !cell.real().nan);
        let is_usable = (is_finite || !first.dtype.is_float()) && 4 * vague <= first.len();
        is_usable.then(|| node.results.iter().map(|&id| self.operand(id)).collect())
    }

    /// A call from the operator's own generator, which reads `x` if that is given.
    pub fn draw(&mut self, operator: &'static Signature, x: Option<&Operand>) -> Option<Operand> {
        let Operator { definition, dtypes, .. } = Operator::of(operator);
        let dtype = dtypes.iter().find(|&it| it == self.dtype()).or(dtypes.iter().next())?;
        let (known, style, pool) = (
            self.case.tensors.len(),
            Style::plain(self, Scale::Small),
            Vec::from_iter(x.map(|x| x.id)),
        );
        let Self { rng, case, fills, .. } = self;
        let mut draw = Draw {
            rng,
            style,
            case,
            fills,
            pool: &pool,
            dtypes: *dtypes,
            dtype,
            result_dtype: dtype,
        };
        let (args, dtype) = (definition.draw(&mut draw), draw.result_dtype);
        let node = Node { operator, args, results: Vec::new() };
        x.is_none_or(|x| node.operands().any(|id| id == x.id)).then_some(())?;
        let has_weights = operator.parameters.iter().any(|it| it.role == Role::Weight);
        for id in known..self.case.tensors.len() {
            let contents = self.case.contents(id)[0].clone();
            self.values.push(Some((&contents).into()));
            let position = self.case.inputs().position(|input| input == id);
            match (position, Some(id) == node.activation()) {
                (None, true) => return None,
                (Some(position), false) if has_weights && node.written().all(|it| it != id) => {
                    self.case.steps[0].inputs.remove(position);
                    self.fills.remove(position);
                    self.case.tensors[id].source = Source::Constant(contents);
                }
                _ => {}
            }
        }
        self.push(operator, node.args, dtype)?.into_iter().next()
    }
}
