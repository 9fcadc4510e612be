//! The oracle beside PyTorch's answers, recorded and live.

use std::time::Duration;

use super::Checker;
use crate::backend::{Limits, Target, Tools};
use crate::case::{Case, Set, Signature};
use crate::generate::Suite;
use crate::ops::{Operator, Operators};
use crate::oracle::judge::judge;
use crate::oracle::traits::{CallTraits, TraitSet};
use crate::oracle::{Problem, Verdict, fixture};
use crate::support::rng::Rng;
use crate::tensor::dtype::{ARITHMETIC, DType, is_integral, part_dtype};
use crate::tensor::{Array, Number, element_count, row_major};

fn cases_of(operator: &'static Signature, count: usize) -> impl Iterator<Item = Problem> {
    let suite = Suite::of_one(operator, 1);
    let indices: Vec<_> = suite.small_indices().take(count).collect();
    indices.into_iter().map(move |index| suite.case(index))
}

/// The others are ExecuTorch's or torchao's own. `tests/programs/quantized` has answers for those.
fn in_pytorch() -> impl Iterator<Item = &'static Signature> {
    Operators::table().iter().filter(|operator| match operator.set {
        Set::Quantized => operator.stage.is_some() && !operator.name.starts_with("torchao"),
        set => set != Set::Llm,
    })
}

const RECORDED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/pytorch-answers.txt");

/// A recorded fixture's `expect` lines as a backend's outputs, which the oracle alone must judge.
fn recorded() -> impl Iterator<Item = (Problem, Vec<Array>)> {
    let texts: Vec<_> = std::fs::read_to_string(RECORDED)
        .unwrap()
        .split("\n\n")
        .skip(1)
        .map(String::from)
        .collect();
    texts.into_iter().map(|text| {
        let mut problem =
            fixture::from_text(&text).unwrap_or_else(|error| panic!("{error}\n{text}"));
        let answers = problem.case.steps[0].expected.drain(..).map(|(_, answer)| answer).collect();
        (problem, answers)
    })
}

fn verdict_on(Problem { case, forecast }: &Problem, answers: &[Array]) -> Verdict {
    judge(
        case,
        forecast,
        &[answers.iter().map(|answer| answer.to_tensor(&row_major(answer.rank()))).collect()],
    )
}

#[test]
fn the_oracle_accepts_pytorchs_recorded_answers() {
    let mut operators = std::collections::BTreeSet::new();
    for (problem, answers) in recorded() {
        assert_eq!(verdict_on(&problem, &answers), Verdict::Pass, "{}", problem.case.fixture(""));
        operators.insert(problem.case.nodes[0].operator.name);
    }
    assert_eq!(operators.len(), in_pytorch().count());
}

#[test]
fn a_factor_may_underflow_when_it_is_scaled_first() {
    let operands =
        "input a f32[1,1] = [1e-45]\ninput b f32[1,1] = [1.7014118e38]\ninput c f32[1] = [0]";
    let text =
        format!("opgauge 1\n{operands}\ny f32[1,1] = addmm.out(c, a, b, alpha=0.5)\noutput y");
    let problem = fixture::from_text(&text).unwrap();
    // PyTorch gives the first.
    for (answer, is_right) in [(0.0, true), (1.1920929e-7f32, true), (1e-6, false)] {
        let answers = [Array::new(DType::F32, &[1, 1], [Number::Real(answer.into())])];
        assert_eq!(verdict_on(&problem, &answers) == Verdict::Pass, is_right);
    }
}

#[test]
fn an_adaptive_mean_may_divide_by_its_height_and_then_by_its_width() {
    let call = "y f32[1,1,1] = _adaptive_avg_pool2d.out(x, output_size=[1,1])\noutput y";
    let text = format!("opgauge 1\ninput x f32[1,13,5] = [4{}]\n{call}", ", 0".repeat(64));
    let problem = fixture::from_text(&text).unwrap();
    for (answer, is_right) in
        [(4.0f32 / 13.0 / 5.0, true), (4.0 / 65.0, true), (0.061_538_5, false)]
    {
        let answers = [Array::new(DType::F32, &[1, 1, 1], [Number::Real(answer.into())])];
        assert_eq!(verdict_on(&problem, &answers) == Verdict::Pass, is_right);
    }
}

fn floats(shape: &[usize], values: &[f64]) -> Array {
    Array::new(DType::F32, shape, values.iter().map(|&value| Number::Real(value)))
}

#[rstest::rstest]
fn each_copy_of_a_repeated_output_is_judged(
    #[values(-1.0, 7.0)] first: f64,
    #[values(-1.0, 7.0)] second: f64,
) {
    let text = "opgauge 1\ninput x f32[1] = [1]\ny f32[1] = neg.out(x)\noutput y, y";
    let answers = [first, second].map(|value| floats(&[1], &[value]));
    let verdict = verdict_on(&fixture::from_text(text).unwrap(), &answers);
    assert_eq!(verdict == Verdict::Pass, first == -1.0 && second == -1.0);
}

/// With padding, the middle of three places meets the input.
#[rstest::rstest]
#[case::no_padding(0, [f64::INFINITY, 2.0], true)]
#[case::nothing_to_multiply(0, [f64::NAN, 2.0], false)]
#[case::its_own_filter(1, [f64::NAN, 2.0], true)]
#[case::another_filter(1, [f64::INFINITY, f64::NAN], false)]
fn an_infinite_weight_spoils_only_its_filter_and_only_with_padding(
    #[case] padding: usize,
    #[case] middles: [f64; 2],
    #[case] is_right: bool,
) {
    let len = 1 + 2 * padding;
    let call = format!("convolution.out(x, w, none, [1], [{padding}], [1], false, [0], 1)");
    let operands = "input x f32[1,1,1] = [1]\ninput w f32[2,1,1] = [inf, 2]";
    let text = format!("opgauge 1\n{operands}\ny f32[1,2,{len}] = {call}\noutput y");
    let mut values = vec![0.0; 2 * len];
    [values[padding], values[len + padding]] = middles;
    let verdict = verdict_on(&fixture::from_text(&text).unwrap(), &[floats(&[1, 2, len], &values)]);
    assert_eq!(verdict == Verdict::Pass, is_right);
}

#[rstest::rstest]
fn gradients_that_meet_no_zero_are_not_nan(
    #[values(f64::INFINITY, f64::NAN)] of_input: f64,
    #[values(f64::INFINITY, f64::NAN)] of_weight: f64,
) {
    let operands = "input g f32[1,1,1] = [inf]\ninput x f32[1,1,1] = [1]";
    let call =
        "convolution_backward.out(g, x, g, [1], [1], [0], [1], false, [0], 1, [true,true,true])";
    let text = format!(
        "opgauge 1\n{operands}\na f32[1,1,1], b f32[1,1,1], c f32[1] = {call}\noutput a, b"
    );
    let answers = [of_input, of_weight].map(|value| floats(&[1, 1, 1], &[value]));
    let verdict = verdict_on(&fixture::from_text(&text).unwrap(), &answers);
    assert_eq!(matches!(verdict, Verdict::Fail(_)), of_input.is_nan() || of_weight.is_nan());
}

#[rstest::rstest]
#[case("bf16", 9e-41, true)]
#[case("bf16", 1.18e-38, false)]
#[case("f32", 9e-41, false)]
fn only_a_subnormal_bf16_factor_may_count_as_zero(
    #[case] dtype: &str,
    #[case] factor: f64,
    #[case] is_right: bool,
    #[values("bmm.out(a, b)", "convolution.out(a, b, none, [1], [0], [1], false, [0], 1)")]
    call: &str,
) {
    let operands =
        format!("input a {dtype}[1,1,1] = [{factor:e}]\ninput b {dtype}[1,1,1] = [1e38]");
    let text = format!("opgauge 1\n{operands}\ny {dtype}[1,1,1] = {call}\noutput y");
    let problem = fixture::from_text(&text).unwrap();
    let zero = Array::new(problem.case.tensors[0].dtype, &[1, 1, 1], [Number::Real(0.0)]);
    assert_eq!(!matches!(verdict_on(&problem, &[zero]), Verdict::Fail(_)), is_right);
}

#[test]
fn each_fixture_of_a_bug_in_pytorch_is_known_as_one() {
    let pattern = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/pytorch*/*.case");
    let paths: Vec<_> = glob::glob(pattern).unwrap().flatten().collect();
    assert!(paths.len() > 10);
    for path in paths {
        let problem = fixture::from_text(&std::fs::read_to_string(&path).unwrap()).unwrap();
        assert!(problem.forecast.dispute.is_some(), "{}", path.display());
    }
}

#[test]
fn the_oracle_rejects_those_answers_once_they_are_a_little_off() {
    let (mut rejected, mut all) = (0, 0);
    for (problem, mut answers) in recorded() {
        let dtype = part_dtype(answers[0].dtype);
        let off = 64.0 * crate::tensor::float::Format::of(dtype).roundoff().max(1e-5);
        answers[0].rewrite(|_, number| {
            let value = if number.to_f64().is_finite() { number.to_f64() } else { 0.0 };
            match number {
                Number::Int(whole) if is_integral(dtype) => Number::Int(whole ^ 1),
                _ => Number::Real(value + off * value.abs().max(1.0)),
            }
        });
        rejected += usize::from(matches!(verdict_on(&problem, &answers), Verdict::Fail(_)));
        all += 1;
    }
    // What is left are the operators whose values are random or unspecified.
    assert!(rejected * 100 >= all * 97, "{rejected} of {all}");
}

#[test]
fn random_operators_are_judged_by_their_moments() {
    let mut rng = Rng::new(1, "", 0);
    type Sampler = fn(&mut Rng) -> f64;
    let samplers: [(&str, Sampler, bool); 6] = [
        ("rand", Rng::unit, true),
        ("rand", |rng| rng.unit() * rng.unit(), false),
        ("rand", |_| 0.5, false),
        ("randn", Rng::normal, true),
        ("randn", |rng| rng.unit() * 2.0 - 1.0, false),
        ("randn", |rng| rng.normal() + 0.5, false),
    ];
    for (operator, sample, is_right) in samplers {
        let problem = fixture::from_text(&format!(
            "opgauge 1\ny f64[2000] = {operator}.out([2000])\noutput y"
        ))
        .unwrap();
        let samples =
            Array::new(DType::F64, &[2000], (0..2000).map(|_| Number::Real(sample(&mut rng))));
        assert_eq!(verdict_on(&problem, &[samples]) == Verdict::Pass, is_right);
    }
}

fn torch() -> impl FnMut(&Case) -> Option<Vec<Array>> {
    let torch = Target::named("torch", &Tools::from_environment()).unwrap();
    let limits = Limits { timeout: Duration::from_secs(60), memory: 1 << 30 };
    let mut checker = Checker::start(&torch, limits).unwrap();
    move |case| {
        let reply = checker.execute(case, limits.timeout).unwrap().reply;
        reply.stop.is_none().then(|| reply.executions[0].iter().map(Array::from_tensor).collect())
    }
}

#[test]
#[ignore = "needs PyTorch; ci/peers runs it"]
fn pytorch_lacks_the_dtypes_that_an_operator_leaves_out() {
    let (mut torch, mut surprises) = (torch(), Vec::new());
    for operator in Suite::new(&[], 1).unwrap().operators {
        let dtypes = Operator::of(operator).dtypes;
        let own = dtypes.iter().next().unwrap();
        let is_ordinary = |case: &Case| {
            CallTraits::of(case, 0).dtype == own
                && CallTraits::of(case, 0).set.triggers().of_tensors() == TraitSet::NONE
        };
        let cases: Vec<_> = cases_of(operator, 300)
            .map(|problem| problem.case)
            .filter(is_ordinary)
            .take(12)
            .collect();
        for dtype in ARITHMETIC
            .iter()
            .filter(|&dtype| !dtype.is_complex() && !own.is_complex() && !dtypes.contains(dtype))
        {
            let mut retyped = cases.iter().cloned().map(|mut case| {
                case.retype_all(own, dtype);
                case
            });
            if !cases.is_empty() && retyped.all(|case| torch(&case).is_some()) {
                surprises.push((operator.name, dtype));
            }
        }
    }
    assert_eq!(surprises, []);
}

#[test]
#[ignore = "rewrites tests/pytorch-answers.txt; ci/record runs it"]
fn record_pytorchs_answers() {
    let mut torch = torch();
    let mut text = String::from(
        "Fixtures whose expect lines are what PyTorch 2.15 gave on a CPU. ci/record writes this file.\n",
    );
    for operator in in_pytorch() {
        let is_small =
            |case: &Case| case.tensors.iter().all(|tensor| element_count(&tensor.shape) <= 16);
        let is_single =
            |case: &Case| case.nodes.len() == 1 && case.steps.len() == 1 && !case.expects_error();
        let mut dtypes = Vec::new();
        for Problem { mut case, forecast } in cases_of(operator, 3000)
            .filter(|problem| is_small(&problem.case) && is_single(&problem.case))
        {
            let dtype = CallTraits::of(&case, 0).dtype;
            if dtypes.len() == 4 || dtypes.contains(&dtype) || forecast.dispute.is_some() {
                continue;
            }
            let answers = torch(&case).unwrap();
            // A wrong answer is recorded like any other, so that the test above then shows it.
            if answers[0].is_empty()
                || verdict_on(&Problem { case: case.clone(), forecast }, &answers)
                    == Verdict::Undecided
            {
                continue;
            }
            case.steps[0].expected = case.outputs.iter().copied().zip(answers).collect();
            text += &format!("\n{}", case.fixture(""));
            dtypes.push(dtype);
        }
    }
    std::fs::write(RECORDED, text).unwrap();
}
