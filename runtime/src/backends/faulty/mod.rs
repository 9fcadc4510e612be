//! The `faulty` backend: the portable kernels with planted bugs of the kinds that real kernels have.
//!
//! It is the harness's own test. Each bug must be found, shrunk and reported as exactly one finding.

mod faults;
mod scene;

use faults::*;
use scene::Scene;

use crate::{DType, Kernel, KernelContext, Registry, Result, Scalar};

/// A planted bug.
pub struct Bug {
    /// What it is called in tests.
    pub name: &'static str,
    /// The operator whose kernel has it.
    pub operator: &'static str,
    /// The symptom that it must be reported with.
    pub symptom: &'static str,
    /// The mistake.
    pub description: &'static str,
    fault: Fault,
}

#[derive(Clone, Copy)]
enum Fault {
    /// Works on a copy of the call, and runs the right kernel itself.
    Staged(fn(&mut Scene) -> Result<()>),
    /// Gets the real call and the right kernel.
    Direct(fn(&KernelContext, &Kernel) -> Result<()>),
}

use Fault::{Direct, Staged};

const fn bug(
    name: &'static str,
    operator: &'static str,
    symptom: &'static str,
    description: &'static str,
    fault: Fault,
) -> Bug {
    Bug { name, operator, symptom, description, fault }
}

/// Every planted bug.
pub const BUGS: &[Bug] = &[
    bug(
        "alpha-ignored",
        "aten::add.out",
        "value",
        "alpha is taken to be 1",
        Staged(|s| with_scalar(s, 2, Some(Scalar::Int(1)))),
    ),
    bug(
        "nan-to-zero",
        "aten::add.out",
        "value",
        "a NaN result is stored as 0",
        Staged(|s| then(s, |_, x| if x.is_nan() { 0.0 } else { x })),
    ),
    bug(
        "dropped-tail",
        "aten::mul.out",
        "unwritten",
        "elements after the last whole vector of 8 are skipped",
        Staged(dropped_tail),
    ),
    bug(
        "half-accumulator",
        "aten::cumsum.out",
        "value",
        "f16 is summed in f16",
        Staged(half_accumulator),
    ),
    bug(
        "one-pass-variance",
        "aten::var.correction_out",
        "value",
        "the squared mean is taken from the mean square",
        Staged(one_pass_variance),
    ),
    bug(
        "layout-ignored",
        "aten::flip.out",
        "value",
        "the input is read as if it were row-major",
        Staged(layout_ignored),
    ),
    bug(
        "nan-dropped",
        "aten::maximum.out",
        "value",
        "NaN loses to every number",
        Staged(nan_dropped),
    ),
    bug(
        "naive-sigmoid",
        "aten::sigmoid.out",
        "value",
        "exp(x) / (1 + exp(x)) overflows",
        Staged(naive_sigmoid),
    ),
    bug(
        "round-half-away",
        "aten::round.out",
        "value",
        "ties round away from zero",
        Staged(|s| before(s, 0, |_, x| x.round())),
    ),
    bug(
        "truncating-floor",
        "aten::floor.out",
        "value",
        "floor goes through a cast, which truncates",
        Staged(|s| before(s, 0, |_, x| x.trunc())),
    ),
    bug(
        "grouped-bias",
        "aten::convolution.out",
        "value",
        "the bias is left out when there are groups",
        Staged(grouped_bias),
    ),
    bug(
        "padding-counted",
        "aten::avg_pool2d.out",
        "value",
        "count_include_pad is taken to be true",
        Staged(|s| with_scalar(s, 5, Some(Scalar::Bool(true)))),
    ),
    bug(
        "zero-identity",
        "aten::amax.out",
        "value",
        "the running maximum starts at 0",
        Staged(|s| then(s, |_, x| if x < 0.0 { 0.0 } else { x })),
    ),
    bug(
        "stale-output",
        "aten::mm.out",
        "unwritten",
        "with no terms to add, the output is not cleared",
        Staged(stale_output),
    ),
    bug(
        "truncating-cast",
        "aten::_to_copy.out",
        "value",
        "f32 becomes bf16 by dropping its low bits",
        Staged(truncating_cast),
    ),
    bug(
        "approximation-ignored",
        "aten::gelu.out",
        "value",
        "the exact form is always used",
        Staged(exact_gelu),
    ),
    bug(
        "int-through-double",
        "aten::abs.out",
        "value",
        "i64 passes through a double",
        Staged(int_through_double),
    ),
    bug(
        "scalar-truncated",
        "aten::lt.Scalar_out",
        "value",
        "a float scalar is cut to the tensor's integer type",
        Staged(scalar_truncated),
    ),
    bug(
        "eps-ignored",
        "aten::logit.out",
        "value",
        "the input is not clamped",
        Staged(|s| with_scalar(s, 1, None)),
    ),
    bug(
        "index-unchecked",
        "aten::index_select.out",
        "value",
        "an index out of range is clamped, not refused",
        Staged(index_unchecked),
    ),
    bug(
        "fused-away",
        "aten::tanh.out",
        "value",
        "it is skipped when it follows a result that is not an output",
        Staged(fused_away),
    ),
    bug(
        "output-not-resized",
        "aten::masked_select.out",
        "shape",
        "the result keeps its upper bound as its size",
        Staged(output_not_resized),
    ),
    bug(
        "vector-overrun",
        "aten::relu.out",
        "overrun",
        "the last store writes a whole vector of 4",
        Direct(vector_overrun),
    ),
    bug(
        "input-as-scratch",
        "aten::neg.out",
        "overrun",
        "the input is overwritten with zeros",
        Direct(input_as_scratch),
    ),
    bug(
        "empty-crash",
        "aten::cat.out",
        "crash",
        "an empty tensor's first element is read",
        Direct(empty_crash),
    ),
    bug(
        "overflow-trap",
        "aten::remainder.Tensor_out",
        "crash",
        "the least i32 divided by -1 traps",
        Staged(overflow_trap),
    ),
    bug(
        "endless-wrap",
        "aten::roll.out",
        "hang",
        "a shift is reduced by subtraction, for ever if the tensor is empty",
        Direct(endless_wrap),
    ),
    bug(
        "negative-pad",
        "aten::constant_pad_nd.out",
        "refused",
        "negative padding is refused",
        Direct(negative_pad),
    ),
    bug(
        "rank-limit",
        "aten::permute_copy.out",
        "refused",
        "more than four dimensions are refused",
        Direct(|cx, kernel| refuse_if(cx, kernel, |x| x.rank() > 4, "at most 4 dimensions")),
    ),
    bug(
        "missing-dtype",
        "aten::sqrt.out",
        "refused",
        "bf16 is refused",
        Direct(|cx, kernel| refuse_if(cx, kernel, |x| x.dtype() == DType::BF16, "unhandled dtype")),
    ),
];

/// The portable kernels, with every bug planted.
pub fn registry() -> Registry {
    let mut registry = Registry::portable();
    for &Bug { operator, fault, .. } in BUGS {
        let right = registry.take_fallback(operator).expect("bugs are planted in portable kernels");
        let planted = move |context: &KernelContext| match fault {
            Direct(fault) => fault(context, &right),
            Staged(fault) => {
                let mut scene = Scene::capture(context, &right)?;
                fault(&mut scene).and_then(|()| scene.commit())
            }
        };
        registry.register(operator, planted).expect("the fallback was just taken");
    }
    // Printing is no bug, and must not be taken for one.
    let right = registry.take_fallback("aten::sin.out").expect("sin is a portable kernel");
    let talkative = move |context: &KernelContext| {
        println!("sin.out called with {} arguments", context.arg_count());
        right(context)
    };
    registry.register("aten::sin.out", talkative).expect("the fallback was just taken");
    registry
}
