//! Runs an elementwise operator, or a chain of them, as one kernel.

use super::kernel::{Formula, Input, Kernel, Role, Stage, Work};
use super::store::Store;
use super::walk::{Place, Walk, check_declared, check_dtype, converted};
use crate::backends::common::{Dims, Operand, Source, broadcast, error, require, scalar_as};
use crate::program::plan::TensorSpec;
use crate::{DType, KernelContext, Result, Scalar, TensorMeta, TensorView};

/// Checks a call of an operator, and says what to compute.
pub type Definition = for<'a> fn(&Call<'a, '_>) -> Result<Step<'a>>;

#[derive(Clone)]
#[allow(clippy::large_enum_variant)] // A call has only a few.
pub enum Term<'a> {
    /// It has no bytes if it is the result of the operator before, which is never stored.
    Tensor(TensorMeta, Option<&'a [u8]>),
    Number(Scalar),
}

impl Term<'_> {
    /// For the rules of promotion, which read no elements.
    pub fn operand(&self) -> Operand<'_> {
        match self {
            Self::Tensor(meta, _) => Operand::Tensor(TensorView { meta, bytes: &[] }),
            Self::Number(value) => Operand::Scalar(*value),
        }
    }
}

pub struct Step<'a> {
    pub formula: Formula,
    /// The dtype in which the terms meet.
    pub dtype: DType,
    pub terms: Vec<(Term<'a>, Role)>,
}

/// One operator of a chain.
pub struct Link {
    pub define: Definition,
    /// Where each of its arguments is among the chain's, unless it is the result of the link before.
    pub positions: Vec<Option<usize>>,
    /// What the program declares for its result. The last link's is a real output instead.
    pub declared: Option<TensorSpec>,
}

/// The arguments of one operator, in a chain or not.
pub struct Call<'a, 'c> {
    cx: &'c KernelContext<'a>,
    positions: &'c [Option<usize>],
    previous: Option<&'c TensorMeta>,
}

fn output_position(cx: &KernelContext) -> usize {
    cx.arg_count().saturating_sub(2)
}

impl<'a> Call<'a, '_> {
    fn position(&self, arg: usize) -> Result<usize> {
        let found = self.positions.get(arg).copied().flatten();
        found.ok_or_else(|| error!(InvalidType, "argument {arg} is missing or of another kind"))
    }

    pub fn tensor(&self, arg: usize) -> Result<Term<'a>> {
        if let (Some(None), Some(previous)) = (self.positions.get(arg), self.previous) {
            return Ok(Term::Tensor(previous.clone(), None));
        }
        let position = self.position(arg)?;
        let meta = self.cx.peek(position, |view| view.meta().clone())?;
        check_dtype(meta.dtype())?;
        // The memory plan may give an input's bytes to the output of a later link.
        let source = Source::apart_from(self.cx, position, output_position(self.cx))?;
        Ok(Term::Tensor(meta, Some(source.bytes)))
    }

    pub fn scalar(&self, arg: usize) -> Result<Scalar> {
        self.cx.scalar(self.position(arg)?)
    }

    pub fn number(&self, arg: usize) -> Result<Term<'a>> {
        self.scalar(arg).map(Term::Number)
    }

    pub fn string(&self, arg: usize) -> Result<&'a str> {
        self.cx.string(self.position(arg)?)
    }

    pub fn optional<T>(
        &self,
        arg: usize,
        read: fn(&Self, usize) -> Result<T>,
    ) -> Result<Option<T>> {
        match self.positions.get(arg) {
            Some(&Some(position)) => self.cx.optional(position, |_, _| read(self, arg)),
            _ => read(self, arg).map(Some),
        }
    }

    pub fn rounded(&self, value: f64, dtype: DType) -> Result<f64> {
        scalar_as(self.cx, Scalar::Double(value), dtype)
    }
}

/// A scalar as it is once stored in `dtype`, in the bits of the prelude's `number`.
pub fn number_bits(cx: &KernelContext, value: Scalar, dtype: DType) -> Result<u64> {
    if dtype.is_float() {
        scalar_as(cx, value, dtype).map(f64::to_bits)
    } else {
        scalar_as(cx, value, dtype).map(i64::cast_unsigned)
    }
}

pub fn single(store: &Store, cx: &KernelContext, define: Definition) -> Result<()> {
    let positions = (0..output_position(cx)).map(Some).collect();
    chain(store, cx, &[Link { define, positions, declared: None }])
}

pub fn chain(store: &Store, cx: &KernelContext, links: &[Link]) -> Result<()> {
    let (mut stages, mut inputs, mut numbers) = (Vec::new(), Vec::new(), Vec::new());
    let mut previous = None;
    for Link { define, positions, declared } in links {
        let Step { formula, dtype, terms } =
            define(&Call { cx, positions, previous: previous.as_ref() })?;
        require!(formula.text(dtype).is_some(), "the operator does not take {dtype}");
        let mut stage = Stage { formula, dtype, inputs: Vec::new() };
        let mut sizes = Dims::new();
        for (term, role) in terms {
            sizes = broadcast(&sizes, term.operand().sizes())?;
            let wanted = role.dtype(dtype);
            stage.inputs.push(match term {
                Term::Number(value) => {
                    numbers.push(number_bits(cx, value, wanted)?);
                    Input::Number
                }
                Term::Tensor(_, None) => Input::Previous(role),
                Term::Tensor(meta, Some(bytes)) => {
                    // Converting first spares an operator a kernel for each mixture of dtypes.
                    let place = if links.len() == 1 && meta.dtype() != wanted {
                        let to =
                            TensorMeta::with_dim_order(wanted, meta.sizes(), meta.dim_order())?;
                        converted(store, cx, (&meta, bytes), &to)?
                    } else {
                        Place::input(&meta, bytes)
                    };
                    let input = Input::Tensor(place.dtype, role);
                    inputs.push(place);
                    input
                }
            });
        }
        require!(
            previous.is_none()
                || stage.inputs.iter().any(|input| matches!(input, Input::Previous(_))),
            "the operator has a tensor where it takes none"
        );
        if let Some(TensorSpec { meta, dynamic, .. }) = declared {
            check_declared(meta, stage.result())?;
            crate::tensor::resize(&mut meta.clone(), *dynamic, meta.byte_len(), &sizes)?;
        }
        previous = Some(TensorMeta::new(stage.result(), &sizes)?);
        stages.push(stage);
    }
    let result = previous.expect("a chain has a link");
    let (out, order) = Place::output(cx, output_position(cx), result.dtype(), result.sizes())?;
    let inputs = inputs.into_iter().map(|place| place.with_rank(result.rank()));
    let places: Vec<_> = [out].into_iter().chain(inputs).collect();
    let Some(walk) = Walk::new(result.sizes(), &order, &places) else { return Ok(()) };
    let function = store.get(&Kernel { work: Work::Map(stages), layout: walk.layout() })?;
    // SAFETY: every link reads the one before, so each input broadcasts to the output's sizes; the
    // stages were made together with the places and numbers.
    unsafe { walk.run(&function, &[], &numbers) }
}
