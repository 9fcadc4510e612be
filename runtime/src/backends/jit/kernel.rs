//! What a generated kernel is specialised to, and which kernels are compiled together.

use crate::DType::{self, BF16, Bool, F16, F32, F64, I8, I16, I32, I64, U8};

pub const DTYPES: [DType; 10] = [Bool, U8, I8, I16, I32, I64, F16, BF16, F32, F64];

/// What arithmetic on a dtype is done in.
pub fn compute_dtype(dtype: DType) -> DType {
    match dtype {
        F64 => F64,
        F16 | BF16 | F32 => F32,
        _ => I64,
    }
}

/// Whether the innermost loop steps by one element, or by strides that it is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Layout {
    Dense,
    Strided,
}

/// One element of a result, as a C expression in the operands `a`, `b`, `c` and `d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Formula {
    /// Empty if bools and integers are not allowed.
    pub integer: &'static str,
    /// The same for floats. `#` stands for the `f` that marks a `float` function or constant.
    pub float: &'static str,
    pub gives_bool: bool,
}

impl Formula {
    pub const fn new(integer: &'static str, float: &'static str) -> Self {
        Self { integer, float, gives_bool: false }
    }

    pub fn text(self, dtype: DType) -> Option<&'static str> {
        Some(if dtype.is_float() { self.float } else { self.integer })
            .filter(|text| !text.is_empty())
    }
}

/// What an operand is converted to before a formula sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// The dtype in which the operands meet.
    Common,
    /// What that dtype computes in.
    Wide,
    Flag,
}

impl Role {
    pub fn dtype(self, common: DType) -> DType {
        match self {
            Self::Common => common,
            Self::Wide => compute_dtype(common),
            Self::Flag => Bool,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    /// The next tensor argument, which holds this dtype.
    Tensor(DType, Role),
    /// The result of the stage before.
    Previous(Role),
    /// The next number, which is converted already.
    Number,
}

/// One elementwise operator in a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Stage {
    pub formula: Formula,
    pub dtype: DType,
    pub inputs: Vec<Input>,
}

impl Stage {
    pub fn result(&self) -> DType {
        if self.formula.gives_bool { Bool } else { self.dtype }
    }

    /// The same operator on tensors of another dtype.
    fn in_dtype(&self, dtype: DType) -> Self {
        let inputs = self.inputs.iter().map(|&input| match input {
            Input::Tensor(_, role) => Input::Tensor(role.dtype(dtype), role),
            other => other,
        });
        Self { formula: self.formula, dtype, inputs: inputs.collect() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fold {
    Sum,
    Mean,
    Product,
    Any,
    /// The value, and its position.
    Largest,
    Smallest,
    /// The variance, and the mean.
    Variance,
}

impl Fold {
    /// The dtype of the first result, unless the call asks for another.
    pub fn result(self, input: DType) -> DType {
        if self == Self::Any && input != U8 { Bool } else { input }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Work {
    Map(Vec<Stage>),
    Reduce { fold: Fold, input: DType, result: DType },
    MatrixProduct(DType),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    pub work: Work,
    pub layout: Layout,
}

const CAST: Formula = Formula::new("(a)", "(a)");

impl Kernel {
    pub fn cast(from: DType, to: DType, layout: Layout) -> Self {
        let inputs = vec![Input::Tensor(from, Role::Common)];
        Self { work: Work::Map(vec![Stage { formula: CAST, dtype: to, inputs }]), layout }
    }

    /// The kernels to compile with this one. Starting a compiler costs as much as several kernels,
    /// so an operator gets all its dtypes and layouts at once, and the same ones whichever is wanted
    /// first, which lets the cache serve every worker. Chains are too many for that.
    pub fn batch(&self) -> Vec<Self> {
        let sibling = |dtype: DType| match self.work {
            Work::Map(ref stages) => match &stages[..] {
                [only] if only.formula == CAST => {
                    Some(Self::cast(dtype, only.dtype, self.layout).work)
                }
                [only] => only.formula.text(dtype).map(|_| Work::Map(vec![only.in_dtype(dtype)])),
                _ => None,
            },
            Work::Reduce { fold: Fold::Mean | Fold::Variance, .. } if !dtype.is_float() => None,
            Work::Reduce { fold, .. } => {
                Some(Work::Reduce { fold, input: dtype, result: fold.result(dtype) })
            }
            Work::MatrixProduct(_) => Some(Work::MatrixProduct(dtype)),
        };
        let layouts = |work: Work| {
            [Layout::Dense, Layout::Strided].map(|layout| Self { work: work.clone(), layout })
        };
        let batch: Vec<_> = DTYPES.into_iter().filter_map(sibling).flat_map(layouts).collect();
        if batch.contains(self) { batch } else { vec![self.clone()] }
    }
}
