//! How far integer kernels may be from the float calls that a quantized graph spells out.

use std::collections::BTreeMap;

use super::Values;
use crate::bound::{Accepted, Bound, Cell, Numerics};
use crate::case::{Arg, Case, Node, Stage, TensorId};
use crate::tensor::Elements;
use crate::tensor::float::{BF16, F32};

fn widen(tensor: &mut Accepted, error: impl Fn(usize, Bound) -> f64) {
    for (at, cell) in tensor.data.to_mut().iter_mut().enumerate() {
        if let Cell::Real(value) = cell {
            *value = value.widen(error(at, *value));
        }
    }
}

/// The relative error of a fixed-point multiplier, for a call on dequantized operands.
fn multiplier_error(numerics: Numerics, case: &Case, node: &Node) -> Option<f64> {
    let is_integer = node.operator.computes
        && node.operator.stage.is_none()
        && case.scales_of(node.activation()?).is_some();
    numerics.multiplier_bits.filter(|_| is_integer).map(|bits| 0.5f64.powi(bits.into()))
}

/// Puts in `loosened` the operands that a call may take otherwise than they are.
pub fn loosen_operands(
    numerics: Numerics,
    case: &Case,
    node: &Node,
    values: &Values,
    loosened: &mut BTreeMap<TensorId, Accepted>,
) {
    let mut loosen = |id: TensorId, error: &dyn Fn(usize, Bound) -> f64| {
        if let Some(value) = &values[id] {
            widen(loosened.entry(id).or_insert_with(|| value.clone()), error);
        }
    };
    if let Some((bias, units)) = case.bias_units(node).filter(|_| numerics.integer_bias) {
        // The unit and the quotient are rounded too.
        loosen(bias, &|at, value| {
            0.5 * units[at % units.len()] + 2.0 * F32.roundoff() * value.magnitude()
        });
    }
    // The multipliers of a sum share one shift, which the largest scale decides.
    if let Some(error) = multiplier_error(numerics, case, node)
        .filter(|_| matches!(node.operator.short_name, "add.out" | "sub.out"))
    {
        let scales: Vec<_> =
            node.operands().filter_map(|id| Some((id, *case.scales_of(id)?.first()?))).collect();
        let largest = scales.iter().map(|(_, scale)| *scale).fold(0.0, f64::max);
        for (id, scale) in scales {
            loosen(id, &|_, value| error * largest * value.magnitude() / scale);
        }
    }
    if numerics.double_rounding
        && node.quantizes_statically()
        && let Some((id, Arg::Number(scale))) = node.operands().next().zip(node.scale())
        && case.producer(id).is_some()
    {
        loosen(id, &|_, _| 0.25 * scale.to_f64());
    }
}

pub fn loosen_result(
    numerics: Numerics,
    case: &Case,
    node: &Node,
    values: &Values,
    result: &mut Accepted,
) -> Option<()> {
    if let Some(error) = multiplier_error(numerics, case, node) {
        widen(result, |_, value| error * value.magnitude());
    }
    let scales = node
        .scale()
        .filter(|_| node.operator.stage == Some(Stage::Dequantize))?
        .tensors()
        .next()?;
    if numerics.bf16_scales && case.is_of_weights(node) && case.tensors[scales].shape.len() > 1 {
        widen(result, |_, value| BF16.roundoff() * value.magnitude());
    }
    let measured = case
        .made_by(scales, Stage::Choose)
        .filter(|_| numerics.scales_by_row)?
        .operands()
        .next()?;
    let (floats, scales) = (values[measured].as_ref()?, values[scales].as_ref()?);
    let row = result.len().checked_div(scales.len()).filter(|_| floats.shape == result.shape)?;
    for (at, cell) in result.data.to_mut().iter_mut().enumerate() {
        let step = scales.data.get(at / row).real().magnitude();
        *cell = cell.real().hull(floats.data.get(at).real().widen(0.5 * step)).into();
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::Context;
    use crate::oracle::{Forecast, fixture};

    const STEPS: &str = "zero_point=0, quant_min=-128, quant_max=127, dtype=i8";

    /// The least and the greatest value of the first element of `y`.
    fn accepted(numerics: Numerics, body: &str) -> (f64, f64) {
        let case =
            fixture::from_text(&format!("opgauge 1\n{body}\noutput y").replace("STEPS", STEPS))
                .unwrap()
                .case;
        let forecast = Forecast::under(Context { numerics, ..Context::STRICT }, &case).unwrap();
        let Bound { lo, hi, .. } =
            forecast.steps[0][case.outputs[0]].as_ref().unwrap().data.get(0).real();
        (lo, hi)
    }

    #[rstest::rstest]
    #[case(1.25, (2.0, 3.0))]
    #[case(1.2501, (3.0, 3.0))]
    #[case(1.2499, (2.0, 2.0))]
    #[case(-1.25, (-3.0, -2.0))]
    #[case(1e9, (127.0, 127.0))]
    fn both_neighbours_pass_at_a_tie_and_only_there(#[case] x: f64, #[case] steps: (f64, f64)) {
        let body = format!(
            "input x f32[1] = [{x}]\ny i8[1] = quantize_per_tensor.out(x, scale=0.5, STEPS)"
        );
        assert_eq!(accepted(Numerics::STRICT, &body), steps);
    }

    /// The sum's unit is a tenth of a step, and the exact result is 2 steps and the bias.
    fn linear(bias: f64) -> String {
        format!(
            "input x i8[1,1] = [4]\nconst w i8[1,1] = [5]\nconst b f32[1] = [{bias}]
             a f32[1,1] = dequantize_per_tensor.out(x, scale=0.5, STEPS)
             m f32[1,1] = dequantize_per_tensor.out(w, scale=0.2, STEPS)
             s f32[1,1] = linear.out(a, m, b)
             y i8[1,1] = quantize_per_tensor.out(s, scale=1.0, STEPS)"
        )
    }

    #[rstest::rstest]
    #[case(Numerics { integer_bias: true, ..Numerics::STRICT }, 0.46, 0.44)]
    #[case(Numerics { multiplier_bits: Some(8), ..Numerics::STRICT }, 0.495, 0.485)]
    #[case(Numerics { double_rounding: true, ..Numerics::STRICT }, 0.26, 0.24)]
    fn a_liberty_reaches_so_far_and_no_further(
        #[case] numerics: Numerics,
        #[case] within: f64,
        #[case] beyond: f64,
    ) {
        assert_eq!(accepted(Numerics::STRICT, &linear(within)), (2.0, 2.0));
        assert_eq!(accepted(numerics, &linear(within)), (2.0, 3.0));
        assert_eq!(accepted(numerics, &linear(beyond)), (2.0, 2.0));
    }

    #[test]
    fn scales_by_row_allow_half_a_step_around_the_unquantized_value() {
        let body = "input x f32[2] = [0.3, 255]
            s f64[1], z i64[1] = choose_qparams.Tensor_out(x, -128, 127, 1e-7, i8)
            q i8[2] = quantize_per_tensor.Tensor_out(x, s, z, -128, 127, i8)
            d f32[2] = dequantize_per_tensor.Tensor_out(q, s, z, -128, 127, i8)
            y f32[2] = neg.out(d)";
        assert_eq!(accepted(Numerics::STRICT, body), (0.0, 0.0));
        let (lo, hi) = accepted(Numerics { scales_by_row: true, ..Numerics::STRICT }, body);
        assert!((lo + 0.8).abs() < 1e-5 && (hi - 0.2).abs() < 1e-5, "{lo} to {hi}");
    }

    #[test]
    fn bf16_scales_widen_only_weights_in_groups() {
        let numerics = Numerics { bf16_scales: true, ..Numerics::STRICT };
        let body = "const w i8[1,2] = [4, 4]\nconst s f32[1,1] = [64]
            d f32[1,2] = dequantize_affine(w, [1,2], s, none, i8)\ny f32[1,2] = abs.out(d)";
        assert_eq!(accepted(numerics, body), (255.0, 257.0));
        assert_eq!(accepted(numerics, &linear(0.499)), (2.0, 2.0));
    }
}
