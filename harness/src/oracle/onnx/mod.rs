//! What ONNX's specification leaves open where PyTorch does not. A runtime is blamed only for the rest.
//!
//! `docs/onnx.md` gives the same rules to users.

mod exceptions;
mod forbidden;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use exceptions::*;
pub use forbidden::forbidden;

use crate::bound::{Accepted, Bound, Cell, Numerics, relative};
use crate::case::{Arg, Case, Kind, Node, Signature, Stage, TensorId};
use crate::ops::{Call, Context, Operator};
use crate::tensor::dtype::{DType, int_range, is_integral};
use crate::tensor::float::Format;
use crate::tensor::{Array, Elements, Number};

/// ONNX states no accuracy. Its own tests allow this share, and results near zero need the absolute part.
const RELATIVE_ERROR: f64 = 1e-3;
const ABSOLUTE_ERROR: f64 = 1e-5;
/// Arithmetic in `f64` gets this much of that, since it may not be narrowed to `f32`.
const OF_DOUBLES: f64 = 1e-8;

/// The values that make whatever they reach open.
#[derive(Clone, Copy, PartialEq)]
enum Open {
    Nothing,
    Nan,
    NotFinite,
    /// One such value opens the whole result, as a kernel may multiply it by zero anywhere.
    Spreading,
}

#[derive(Clone, Copy, PartialEq)]
enum Accuracy {
    Exact,
    Arithmetic,
    Function,
    /// A function whose formula ends in a difference, and so errs by a share of 1 at least.
    Cancelling,
    /// A product with a function, which magnifies that function's absolute error.
    Gated,
}

#[derive(Clone, Copy)]
struct Rule {
    open: Open,
    accuracy: Accuracy,
    /// An integer result is open if any step on the way overflows.
    may_overflow: bool,
    /// Opens the elements that are special to the operator.
    further: fn(&Call, &mut [Accepted]),
}

const STATED: Rule = Rule {
    open: Open::Nothing,
    accuracy: Accuracy::Exact,
    may_overflow: false,
    further: |_, _| (),
};
const ORDERING: Rule = Rule { open: Open::Nan, ..STATED };
const DIVISION: Rule = Rule { open: Open::NotFinite, accuracy: Accuracy::Arithmetic, ..STATED };
const ARITHMETIC: Rule = Rule { may_overflow: true, ..DIVISION };
const FUNCTION: Rule = Rule { accuracy: Accuracy::Function, ..ARITHMETIC };
const CANCELLING: Rule = Rule { accuracy: Accuracy::Cancelling, ..FUNCTION };

/// By the names of the operators. Any other is a `FUNCTION` if it computes, and `STATED` if it only moves elements.
#[rustfmt::skip]
const RULES: [(Rule, &[&str]); 19] = [
    (STATED, &[
        "any", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "ceil",
        "floor", "fmod", "isinf", "isnan", "logical_and", "logical_not", "logical_or", "logical_xor", "masked_fill", "round",
        "trunc", "where",
    ]),
    (Rule { accuracy: Accuracy::Function, ..STATED }, &["sqrt"]),
    (ORDERING, &[
        "amax", "amin", "argmax", "argmin", "clamp", "eq", "ge", "gt", "hardtanh", "le", "lt", "max",
        "max_pool2d_with_indices", "maximum", "min", "minimum", "ne", "nonzero", "relu", "sign", "topk",
    ]),
    (Rule { further: in_fine_steps, ..ORDERING }, &[
        "quantize_per_channel", "quantize_per_channel_group", "quantize_per_tensor", "quantize_per_token",
    ]),
    (Rule { further: shifted_out, ..STATED }, &["bitwise_left_shift"]),
    (DIVISION, &["div", "floor_divide", "remainder"]),
    (ARITHMETIC, &[
        "abs", "add", "addmm", "arange", "bmm", "cumsum", "index_put", "linear", "mean", "mm", "mul", "neg",
        "prod", "rsub", "scatter_add", "sub", "sum",
    ]),
    (Rule { open: Open::Spreading, ..ARITHMETIC }, &["convolution"]),
    (CANCELLING, &["expm1"]),
    (Rule { further: overflowing_on_the_way, ..CANCELLING }, &["_native_batch_norm_legit_no_training"]),
    (Rule { accuracy: Accuracy::Gated, ..FUNCTION }, &["glu", "silu"]),
    (Rule { open: Open::Spreading, ..FUNCTION }, &["prelu", "scaled_dot_product_attention"]),
    (Rule { open: Open::Spreading, further: loosely_weighted, ..FUNCTION }, &[
        "_upsample_bicubic2d_aa", "_upsample_bilinear2d_aa", "grid_sampler_2d", "upsample_bilinear2d",
    ]),
    (Rule { further: below_underflow, ..CANCELLING }, &["_log_softmax"]),
    (Rule { further: far_from_zero, ..CANCELLING }, &["native_group_norm", "native_layer_norm"]),
    (Rule { further: overhanging, ..FUNCTION }, &["avg_pool2d"]),
    (Rule { further: on_an_edge, ..STATED }, &["upsample_nearest2d"]),
    (Rule { further: unrounded, ..STATED }, &["_to_copy"]),
    (Rule { open: Open::Nothing, ..DIVISION }, &[
        "dequantize_per_channel", "dequantize_per_channel_group", "dequantize_per_tensor", "dequantize_per_token",
    ]),
];

fn rule(operator: &Signature) -> Rule {
    let listed = RULES.iter().find(|(_, names)| names.contains(&operator.base_name()));
    listed.map_or(if operator.computes { FUNCTION } else { STATED }, |row| row.0)
}

impl Open {
    fn holds_for(self, value: Bound) -> bool {
        match self {
            Self::Nothing => false,
            Self::Nan => value.nan,
            Self::NotFinite | Self::Spreading => !value.is_finite(),
        }
    }
}

/// Whether ONNX asks more of the case than PyTorch does: `TopK` takes the lower index at a tie.
pub fn is_stricter(case: &Case) -> bool {
    case.nodes.iter().any(|node| node.operator.base_name() == "topk")
}

/// Those under which a call's oracle works.
pub fn numerics(node: &Node, usual: Numerics) -> Numerics {
    let least = if rule(node.operator).accuracy == Accuracy::Gated { ABSOLUTE_ERROR } else { 0.0 };
    Numerics { function_absolute_error: usual.function_absolute_error.max(least), ..usual }
}

/// `dtype` is that of the call's result.
pub fn open_operands(node: &Node, dtype: DType, operands: &mut BTreeMap<TensorId, Accepted>) {
    let (open, is_stage) = (rule(node.operator).open, node.operator.stage.is_some());
    let cells = operands.values_mut().flat_map(|operand| operand.data.to_mut());
    cells.filter(|cell| open.holds_for(cell.real())).for_each(|cell| *cell = Cell::Any);
    let half = operands
        .values()
        .map(|it| it.dtype)
        .chain([dtype])
        .find(|it| it.is_float() && it.size() == 2);
    let ulp = half.filter(|_| !is_stage).map_or(0.0, |half| 2.0 * Format::of(half).roundoff());
    let has_mode = node.args.iter().any(|arg| matches!(arg, Arg::Text(_)));
    let rounds_quotient = match node.operator.base_name() {
        "div" => has_mode && dtype.is_float(),
        "floor_divide" => dtype.is_float(),
        _ => node.operator.stage == Some(Stage::Quantize),
    };
    let parameters = node.operator.parameters.iter().zip(&node.args);
    // A scaled term may be stored in sixteen bits, rounded either way, before the others cancel it.
    let scales_a_term = node.operator.base_name().contains("batch_norm")
        || parameters.clone().any(|(parameter, arg)| {
            matches!(parameter.name, "alpha" | "beta")
                && matches!(arg, Arg::Number(factor) if factor.to_f64().abs() != 1.0)
        });
    let data: BTreeSet<_> =
        parameters.filter(|(it, _)| !it.steers()).flat_map(|(_, arg)| arg.tensors()).collect();
    for (id, operand) in operands.iter_mut().filter(|(id, _)| data.contains(id)) {
        // A quotient that is about to be rounded may err as any other, and a conversion to sixteen bits may round either way.
        let is_dividend = rounds_quotient && node.operands().next() == Some(*id);
        let format = Format::of(half.unwrap_or(DType::F64));
        // Even a given double is a range, if it may be narrowed.
        let is_double = operand.dtype == DType::F64;
        for cell in operand.data.to_mut().iter_mut().filter(|cell| **cell != Cell::Any) {
            match cell.real() {
                // What is compared may not have been rounded, and so not have overflowed.
                value
                    if dtype == DType::Bool
                        && value.is_finite()
                        && format.round(value.magnitude()).is_infinite() =>
                {
                    *cell = Cell::Any
                }
                value if scales_a_term && ulp > 0.0 => *cell = relative(value, ulp).into(),
                value if is_dividend => *cell = relative(value, RELATIVE_ERROR + ulp).into(),
                value
                    if ulp > 0.0
                        && value.has_numbers()
                        && (value.lo == value.hi || is_double)
                        && format.round(value.lo) != value.lo =>
                {
                    *cell = relative(value, ulp / 2.0).into()
                }
                _ => {}
            }
        }
    }
}

/// The call's operands have been through `open_operands`.
pub fn open_results(c: &Call, node: &Node, results: &mut [Accepted]) {
    let Rule { open, accuracy, may_overflow, further } = rule(node.operator);
    let is_open = |operand: &&Accepted| operand.data.iter().any(|cell| cell == Cell::Any);
    let opened: Vec<_> = c.loosened.values().filter(is_open).collect();
    let narrows = c.context.numerics.narrow_64_bits;
    let has_narrowed =
        |dtype| narrows && c.loosened.values().chain(&*results).any(|it| it.dtype == dtype);
    // In these, the last digits of a scalar can decide the whole answer.
    let is_touchy = node.operator.computes && !may_overflow && has_narrowed(DType::F64);
    let mut scalars =
        node.operator.parameters.iter().zip(c.args).filter(|(it, _)| it.kind == Kind::Scalar);
    let has_open_scalar = scalars.any(|(_, arg)| match *arg {
        Arg::Number(Number::Int(value)) => {
            has_narrowed(DType::I64) && i32::try_from(value).is_err()
        }
        Arg::Number(Number::Real(value)) => {
            open.holds_for(value.into()) || (is_touchy && f64::from(value as f32) != value)
        }
        _ => false,
    });
    if has_open_scalar || (open == Open::Spreading && !opened.is_empty()) {
        return results.iter_mut().for_each(|result| result.data.to_mut().fill(Cell::Any));
    }
    further(c, results);
    for operand in opened.iter().filter(|_| node.operator.is_elementwise && open != Open::Nothing) {
        let reached =
            c.zip(
                [&results[0], operand],
                results[0].dtype,
                |[own, x]| if x == Cell::Any { x } else { own },
            );
        reached.into_iter().flatten().for_each(|reached| results[0] = reached);
    }
    let dtype = results[0].dtype;
    if may_overflow && is_integral(dtype) && dtype != DType::Bool && !c.loosened.is_empty() {
        let (least, most) =
            int_range(if narrows && dtype == DType::I64 { DType::I32 } else { dtype });
        let steps = unwrapped(c, node, dtype);
        // Doubles cannot tell the last few integers below 2^63 apart.
        let fits = |it: Bound| {
            it.lo > least as f64 - 0.5 && it.hi < most as f64 + 0.5 && it.magnitude() < 9.2e18
        };
        open_where(&mut results[0], |at, _| {
            steps.as_ref().is_none_or(|steps| !fits(steps.data.get(at).real()))
        });
    }
    for result in results.iter_mut().filter(|result| result.dtype.is_float()) {
        let dtype = result.dtype;
        for cell in result.data.to_mut() {
            let value = accuracy.widened(cell.real(), dtype);
            let is_open =
                *cell == Cell::Any || open.holds_for(value.map(|end| Format::of(dtype).round(end)));
            *cell = if is_open { Cell::Any } else { value.into() };
        }
    }
}

impl Accuracy {
    fn widened(self, value: Bound, dtype: DType) -> Bound {
        let size = value.within(f64::MIN, f64::MAX).magnitude();
        // A function of sixteen bits may round each step of its formula to them.
        let steps = if dtype.size() == 2 { 4.0 * Format::of(dtype).roundoff() } else { 0.0 };
        let usual = RELATIVE_ERROR * size + ABSOLUTE_ERROR;
        value.widen(match self {
            Self::Exact => 0.0,
            Self::Arithmetic if dtype == DType::F64 => OF_DOUBLES * usual,
            // Nor does ONNX say which way a result rounds.
            Self::Arithmetic => usual + 0.25 * steps * size,
            Self::Function | Self::Gated => usual + steps * (size + 0.5),
            Self::Cancelling => (RELATIVE_ERROR + steps) * (size + 1.0),
        })
    }
}

fn open_where(result: &mut Accepted, is_open: impl Fn(usize, Bound) -> bool) {
    let cells = result.data.to_mut().iter_mut().enumerate();
    cells.filter(|(at, cell)| is_open(*at, cell.real())).for_each(|(_, cell)| *cell = Cell::Any);
}

/// An integer call in doubles, which do not wrap. Its ranges hold each partial sum or product, in any order.
fn unwrapped(c: &Call, node: &Node, dtype: DType) -> Option<Accepted> {
    let parameters = || node.operator.parameters.iter().zip(c.args);
    let is_scaled =
        parameters().any(|(it, arg)| it.name == "alpha" && it.default.as_ref() != Some(arg));
    let neutral = match node.operator.base_name() {
        "prod" => Bound::ONE,
        _ if node.operator.is_elementwise && !is_scaled => Bound::NOTHING,
        _ => Bound::ZERO,
    };
    let data = parameters().filter(|(it, _)| !it.steers()).flat_map(|(_, arg)| arg.tensors());
    let in_doubles = |id| {
        (id, c.loosened[&id].map(DType::F64, |cell| cell.cast(dtype).real().hull(neutral).into()))
    };
    let loosened: BTreeMap<_, _> = data.map(in_doubles).collect();
    let args = parameters().map(|(parameter, arg)| match (parameter.kind, arg) {
        (Kind::DType, _) => Arg::None,
        (Kind::Scalar, Arg::Number(number)) => Arg::Number(number.stored_as(dtype)),
        _ => arg.clone(),
    });
    let args: Vec<_> = args.collect();
    let call = Call {
        context: Context::STRICT,
        args: &args,
        loosened: &loosened,
        notes: RefCell::default(),
        ..*c
    };
    Operator::of(node.operator).definition.accept(&call).ok()?.pop()
}

/// What the next call may have read, given an output. A runtime that computes sixteen bits in `f32` rounds only the output.
pub fn handed_on(output: &Array) -> Accepted {
    let (exact, format) = (Accepted::from(output), Format::of(output.dtype));
    if !output.dtype.is_float() || output.dtype.size() > 2 {
        return exact;
    }
    let before =
        |value: Bound| value.widen(format.roundoff() * value.magnitude().max(format.min_normal()));
    exact.map(output.dtype, |cell| before(cell.real()).into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::Operators;
    use crate::oracle::judge::judge_under;
    use crate::oracle::{Problem, Verdict, fixture};
    use crate::tensor::row_major;

    /// Of the call that gives `y`, on an input `x`.
    fn problem(input: &str, call: &str) -> Problem {
        fixture::from_text(&format!("opgauge 1\ninput x {input}\n{call}\noutput y")).unwrap()
    }

    fn is_blamed(numerics: Numerics, Problem { case, forecast }: &Problem, given: &[f64]) -> bool {
        let declared = &case.tensors[case.outputs[0]];
        let given =
            Array::new(declared.dtype, &declared.shape, given.iter().copied().map(Number::Real));
        let outputs = [vec![given.to_tensor(&row_major(given.rank()))]];
        matches!(judge_under(numerics, case, forecast, &outputs), Verdict::Fail(_))
    }

    #[rstest::rstest]
    #[case("f32[2] = [nan, -1]", "y f32[2] = relu.out(x)", &[0.0, 0.0], &[0.0, -1.0])]
    #[case("f32[2,2] = [nan, 5, -inf, -inf]", "y f32[2] = amax.out(x, [1])", &[1.0, f64::NEG_INFINITY], &[1.0, -3e38])]
    #[case("f32[2] = [inf, 88.5]", "y f32[2] = exp.out(x)", &[0.0, 2.723e38], &[0.0, f64::INFINITY])]
    #[case("f32[2] = [-1, 4]", "y f32[2] = sqrt.out(x)", &[f64::NAN, 2.001], &[0.0, 2.0])]
    #[case("f32[2] = [1, 1e-6]", "y f32[2] = tanh.out(x)", &[0.762, 0.0], &[0.763, 0.0])]
    #[case("f64[1] = [1]", "y f64[1] = mul.Scalar_out(x, 1.000000001)", &[1.000_000_001_001], &[1.0])]
    #[case("i8[2] = [100, -100]", "y i8[2] = add.Scalar_out(x, 100)", &[127.0, 0.0], &[127.0, 1.0])]
    #[case("u8[2] = [1, 5]", "y u8[2] = sub.Scalar_out(x, 2)", &[0.0, 3.0], &[0.0, 0.0])]
    #[case("i32[2,3] = [2000000000, 2000000000, -2000000000, 1, 2, 3]", "y i32[2] = sum.IntList_out(x, [1], dtype=i32)", &[7.0, 6.0], &[7.0, 7.0])]
    #[case("u8[2] = [10, 1]", "y u8[2] = bitwise_left_shift.Tensor_Scalar_out(x, 6)", &[255.0, 64.0], &[128.0, 65.0])]
    #[case("i32[2] = [2797, 3]", "y bf16[2] = _to_copy.out(x)", &[2784.0, 3.0], &[2768.0, 3.0])]
    #[case("f32[2] = [16.499, 3.4]", "y i8[2] = quantize_per_tensor.out(x, 1.0, 0, -128, 127, i8)", &[17.0, 3.0], &[16.0, 4.0])]
    #[case("f16[2,2] = [200, 200, 1, 1]", "const m f16[2] = [-65504, 0]\nconst v f16[2] = [256, 1]\ny f16[2,2], a f16[0], b f16[0] = _native_batch_norm_legit_no_training.out(x, none, none, m, v, 0.1, 1e-5)", &[f64::INFINITY, 200.0, 4094.0, 1.0], &[4106.0, f64::INFINITY, 4094.0, 1.0])]
    #[case("bf16[2] = [-3, 1]", "const z bf16[2] = [1.82, 1]\ny bf16[2] = sub.out(x, z, alpha=-3)", &[2.4375, 4.0], &[2.25, 4.0])]
    #[case("f32[2] = [0, -200]", "y f32[2] = _log_softmax.out(x, 0, false)", &[0.0, f64::NEG_INFINITY], &[0.1, -200.0])]
    #[case("f32[1,1,3] = [2, 2, 2]", "y f32[1,1,2] = avg_pool2d.out(x, [1,2], ceil_mode=true)", &[2.0, 1.0], &[1.0, 1.0])]
    #[case("f32[1,1,1,4] = [0, 0, 0, 1e6]", "y f32[1,1,1,4] = upsample_bilinear2d.vec_out(x, [1,4], false, none)", &[0.9, 0.0, 0.0, 1e6], &[2.0, 0.0, 0.0, 1e6])]
    #[case("f16[2] = [inf, 1]", "const z i32[2] = [100000, 5]\ny bool[2] = gt.Tensor_out(x, z)", &[1.0, 0.0], &[1.0, 1.0])]
    fn what_is_open_is_accepted_and_no_more(
        #[case] input: &str,
        #[case] call: &str,
        #[case] allowed: &[f64],
        #[case] wrong: &[f64],
    ) {
        let problem = problem(input, call);
        assert!(is_blamed(Numerics::STRICT, &problem, allowed));
        assert!(!is_blamed(Numerics::ONNX, &problem, allowed));
        assert!(is_blamed(Numerics::ONNX, &problem, wrong));
    }

    #[test]
    fn a_convolution_is_wholly_open_only_if_an_input_is_not_finite() {
        let call = "const w f32[1,1,1] = [2]\n\
            y f32[1,1,2] = convolution.out(x, w, none, [1], [0], [1], false, [0], 1)";
        let (open, finite) =
            (problem("f32[1,1,2] = [nan, 1]", call), problem("f32[1,1,2] = [3, 1]", call));
        let given = [6.0, f64::NAN];
        assert!(!is_blamed(Numerics::ONNX, &open, &given));
        assert!(is_blamed(Numerics::ONNX, &finite, &given));
    }

    #[test]
    fn a_narrowed_double_may_round_either_way_too() {
        let problem = problem("f64[1] = [2.9201146398077835]", "y bf16[1] = _to_copy.out(x)");
        assert!(!is_blamed(Numerics::OPENVINO, &problem, &[2.906_25]));
        assert!(is_blamed(Numerics::OPENVINO, &problem, &[2.875]));
    }

    #[test]
    fn of_equal_elements_topk_must_take_the_first() {
        let problem = problem("f32[3] = [1, 3, 3]", "v f32[1], y i64[1] = topk.values(x, 1)");
        assert!(
            !is_blamed(Numerics::STRICT, &problem, &[2.0])
                && !is_blamed(Numerics::ONNX, &problem, &[1.0])
        );
        assert!(is_blamed(Numerics::ONNX, &problem, &[2.0]));
    }

    #[rstest::rstest]
    #[case("f64[1] = [0.1]", "y f64[1] = alias_copy.out(x)", 0.1f32.into())]
    #[case("i64[1] = [4294967297]", "y i64[1] = alias_copy.out(x)", 1.0)]
    #[case("i64[2] = [2000000000, 2000000000]", "y i64[] = sum.IntList_out(x, [0])", 0.0)]
    fn only_a_profile_allows_narrowing(
        #[case] input: &str,
        #[case] call: &str,
        #[case] given: f64,
    ) {
        assert!(is_blamed(Numerics::ONNX, &problem(input, call), &[given]));
        assert!(!is_blamed(Numerics::OPENVINO, &problem(input, call), &[given]));
    }

    #[rstest::rstest]
    #[case("i32[1] = [-2147483648]", "y i32[1] = div.Scalar_mode_out(x, -1, \"trunc\")", true)]
    #[case("i32[1] = [-2147483648]", "y i32[1] = remainder.Scalar_out(x, -1)", false)]
    #[case("i32[1] = [-1]", "y i32[1] = pow.Scalar_out(2, x)", true)]
    #[case("i64[2] = [1, 1]", "y i64[2] = scatter.src_out(x, 0, x, x)", true)]
    #[case("i64[2] = [1, 0]", "y i64[2] = scatter.src_out(x, 0, x, x)", false)]
    #[case("i64[2] = [1, -1]", "y i64[2] = index_put.out(x, [x], x)", true)]
    #[case("i64[2] = [1, -1]", "y i64[2] = index_put.out(x, [x], x, accumulate=true)", false)]
    fn a_call_that_onnx_does_not_define_is_not_made(
        #[case] input: &str,
        #[case] call: &str,
        #[case] is_forbidden: bool,
    ) {
        assert_eq!(forbidden(&problem(input, call).case).is_some(), is_forbidden);
    }

    #[test]
    fn each_rule_names_operators() {
        for name in RULES.iter().flat_map(|row| row.1) {
            assert!(
                Operators::table().iter().any(|operator| operator.base_name() == *name),
                "{name}"
            );
        }
    }
}
