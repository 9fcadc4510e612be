//! Finds the line of a profile that would accept a failure which is only a loss of accuracy.

use anyhow::Result;

use super::Checker;
use crate::bound::{Numerics, Precision};
use crate::oracle::judge::judge_under;
use crate::oracle::{Failing, Manner, Problem, Symptom, Verdict};

/// Beyond these, an error is no longer a matter of the last digits.
const MOST_DIVISION_ULPS: f64 = 16.0;
const MOST_FUNCTION_ULPS: f64 = 4096.0;
const MOST_ABSOLUTE_ERROR: f64 = 1e-3;

/// How many other failures a line is tried on, for a quantized graph.
const MOST_GRAPHS: usize = 12;

/// Each line that could be added to a profile, with what it makes of it. The narrowest come first.
fn liberties(base: Numerics, is_quantized: bool) -> Vec<(String, Numerics)> {
    if is_quantized {
        return integer_liberties(base);
    }
    let mut lines = vec![
        ("flush_to_zero = true".into(), Numerics { flush_to_zero: true, ..base }),
        ("inexact_sums = true".into(), Numerics { inexact_sums: true, ..base }),
    ];
    let powers = |most: f64| {
        (0..).map(|exponent| f64::from(1 << exponent)).take_while(move |&it| it <= most)
    };
    lines.extend(powers(MOST_DIVISION_ULPS).map(|it| {
        (
            format!("division_ulps = {it}"),
            Numerics { division_ulps: it.max(base.division_ulps), ..base },
        )
    }));
    lines.extend(
        powers(MOST_FUNCTION_ULPS)
            .filter(|&it| it > base.function_ulps)
            .map(|it| (format!("function_ulps = {it}"), Numerics { function_ulps: it, ..base })),
    );
    lines.extend([1e-9, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4, MOST_ABSOLUTE_ERROR].map(|it: f64| {
        let function_absolute_error = it.max(base.function_absolute_error);
        (format!("function_absolute_error = {it:e}"), Numerics { function_absolute_error, ..base })
    }));
    lines.extend([
        (
            "transformed_convolution = true".into(),
            Numerics { transformed_convolution: true, ..base },
        ),
        ("narrow_sums = true".into(), Numerics { narrow_sums: true, ..base }),
        ("precision = \"f16\"".into(), Numerics { precision: Precision::F16, ..base }),
    ]);
    let narrowed = ("narrow_64_bits = true".into(), Numerics { narrow_64_bits: true, ..base });
    lines.extend(base.onnx_rules.then_some(narrowed));
    lines
}

fn integer_liberties(base: Numerics) -> Vec<(String, Numerics)> {
    let multipliers = [21, 15].map(|bits| {
        (format!("multiplier_bits = {bits}"), Numerics { multiplier_bits: Some(bits), ..base })
    });
    let mut lines = vec![("integer_bias = true".into(), Numerics { integer_bias: true, ..base })];
    lines.extend(multipliers);
    lines.extend([
        ("bf16_scales = true".into(), Numerics { bf16_scales: true, ..base }),
        ("scales_by_row = true".into(), Numerics { scales_by_row: true, ..base }),
        ("double_rounding = true".into(), Numerics { double_rounding: true, ..base }),
    ]);
    lines
}

/// One that takes the liberties of all the lines for floats.
fn loosest(base: Numerics) -> Numerics {
    Numerics {
        flush_to_zero: true,
        inexact_sums: true,
        transformed_convolution: true,
        narrow_sums: true,
        precision: if base.precision == Precision::F32 { Precision::F16 } else { base.precision },
        division_ulps: base.division_ulps.max(MOST_DIVISION_ULPS),
        narrow_64_bits: base.narrow_64_bits || base.onnx_rules,
        function_ulps: base.function_ulps.max(MOST_FUNCTION_ULPS),
        function_absolute_error: base.function_absolute_error.max(MOST_ABSOLUTE_ERROR),
        ..base
    }
}

/// Counts a pass for a line, and any other verdict against it. Gives false for a failure.
fn tally(verdict: Verdict, lead: &mut i32) -> bool {
    *lead += if verdict == Verdict::Pass { 1 } else { -1 };
    !matches!(verdict, Verdict::Fail(_))
}

impl Checker {
    /// The narrowest line under which neither the case nor any of the `others` like it fails, and most pass.
    pub fn accepting_line(
        &mut self,
        failing: &Failing,
        others: impl Iterator<Item = Problem>,
    ) -> Result<Option<String>> {
        let Failing { case, forecast, failure } = failing;
        if failure.symptom == Symptom::ZeroSign {
            return Ok(Some("any_zero_sign = true".into()));
        }
        if failure.symptom != Symptom::Value || case.expects_error() {
            return Ok(None);
        }
        let lines = liberties(self.expectations.profile, case.is_quantized());
        let timeout = self.limits.timeout_for(case, forecast);
        let outputs = self.execute(case, timeout)?.reply.executions;
        let base = self.expectations.profile;
        let verdict = |numerics| judge_under(numerics, case, forecast, &outputs);
        let fails = |numerics| matches!(verdict(numerics), Verdict::Fail(_));
        let is_inexact = fails(base) && (case.is_quantized() || !fails(loosest(base)));
        // Each with the passes that it gives, less the cases that it leaves undecided.
        let mut lines: Vec<_> =
            lines.into_iter().map(|(line, numerics)| (line, numerics, 0)).collect();
        // A gross error must be accepted outright, and not just be left undecided.
        let is_small = failure.manner().is_some_and(Manner::is_small);
        lines.retain_mut(|(_, numerics, lead)| {
            is_inexact && tally(verdict(*numerics), lead) && (is_small || *lead > 0)
        });
        if lines.is_empty() {
            return Ok(None);
        }
        // Each graph may cost an export.
        let most = if case.is_quantized() { MOST_GRAPHS } else { usize::MAX };
        let is_comparable = |Problem { case, .. }: &Problem| {
            case.nodes.len() == 1 || case.is_quantized() || case.awaits_quantizer
        };
        for other in others.filter(is_comparable).take(most) {
            let converted =
                other.case.awaits_quantizer.then(|| self.converted(&[&other.case])).transpose()?;
            let Ok(Problem { case, forecast }) = converted.map_or(Ok(other), |mut it| it.remove(0))
            else {
                continue;
            };
            let outputs =
                self.execute(&case, self.limits.timeout_for(&case, &forecast))?.reply.executions;
            lines.retain_mut(|(_, numerics, lead)| {
                tally(judge_under(*numerics, &case, &forecast, &outputs), lead)
            });
        }
        Ok(lines.into_iter().find(|(.., lead)| *lead > 0).map(|(line, ..)| line))
    }
}
