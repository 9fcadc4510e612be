//! Properties of the generated cases, and of the text and the oracle that go with them.

use std::time::Duration;

use opgauge_runtime::internal::worker::{File, Request};
use proptest::prelude::*;

use super::*;
use crate::array::{Array, Number, element_count, row_major};
use crate::backend::{Backend, Ending};
use crate::dtypes::{EVERY, is_integral};
use crate::features::{self, Features, Traits};
use crate::judge::judge;
use crate::lower::{Lowerer, MemoryPlan};
use crate::rng::Rng;
use crate::verdict::Verdict;
use crate::{fixture, folder};

const RECORDED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/pytorch-answers.txt");

fn suite(seed: u64) -> Suite {
    Suite::new(&[], seed).unwrap()
}

fn cases_of(operator: &'static Signature, count: u64) -> impl Iterator<Item = Generated> {
    let suite = Suite { operators: vec![operator], seed: 1 };
    (0..count).map(move |index| suite.case(index))
}

proptest! {
    #![proptest_config(crate::seeded(10_000))]

    #[test]
    fn a_fixture_reads_back_as_the_case_that_was_printed(seed: u64, index in 0..1u64 << 40) {
        let Generated { case, forecast } = suite(seed).case(index);
        let text = folder::fixture(&case, &forecast, "a comment\nof two lines");
        let read = fixture::from_text(&text).map_err(|error| TestCaseError::fail(format!("{error}\n{text}")))?;
        prop_assert_eq!(read.case.fixture("a comment\nof two lines"), text);
        prop_assert_eq!(&read.case.steps.iter().map(|step| &step.inputs).collect::<Vec<_>>(), &case.steps.iter().map(|step| &step.inputs).collect::<Vec<_>>());
    }

    #[test]
    fn a_mistyped_fixture_is_read_or_refused_with_its_place(index in 0..1u64 << 40, edits: [(prop::sample::Index, prop::sample::Index); 2]) {
        const WORDS: [&str; 14] = ["0", "1", "2", "-1", "7", "9223372036854775807", "-9223372036854775808", "4000000", "none", "[", "]", "c64", "bool", ""];
        let text = suite(1).case(index).case.fixture("");
        let call = text.find("\ny").unwrap_or(0);
        let mut words: Vec<_> = text[call..].split_inclusive([',', '[', ']', '=', '(', ')', ' ']).map(String::from).collect();
        for (at, word) in edits {
            let old = at.get_mut(&mut words);
            *old = format!("{}{}", word.get(&WORDS), old.trim_start_matches(|c: char| c.is_alphanumeric() || "-._".contains(c)));
        }
        if let Err(error) = fixture::from_text(&format!("{}{}", &text[..call], words.concat())) {
            prop_assert!(error.to_string().split(':').take(2).all(|number| number.parse::<usize>().is_ok()), "{error}");
        }
    }
}

#[test]
fn every_operator_meets_every_dtype_and_kind_of_input() {
    for operator in suite(1).operators {
        let traits: Vec<_> =
            cases_of(operator, 1500).map(|generated| Traits::of(&generated.case, 0)).collect();
        let seen = traits.iter().fold(Features::NONE, |seen, traits| seen | traits.features);
        let mut wanted = features::REPEATED | features::SIZE_ONE | features::LONG;
        if cases_of(operator, 1)
            .any(|generated| generated.case.nodes[0].operands().next().is_some())
        {
            wanted = wanted | features::CONSTANT;
            if Operator::of(operator).dtypes.contains(DType::F32) {
                wanted = wanted
                    | features::NAN
                    | features::INFINITY
                    | features::HUGE
                    | features::TINY
                    | features::NEGATIVE;
            }
        } else if operator.short_name() == "scalar_tensor.out" {
            wanted = features::REPEATED;
        }
        assert!(seen.contains(wanted), "{} lacks {:?}", operator.name, wanted.without(seen));
        // PyTorch takes bool here only beside an operand of another dtype, which then names the call.
        let mut dtypes = Operator::of(operator).dtypes.iter().filter(|&dtype| dtype != DType::Bool);
        assert_eq!(
            dtypes.find(|&dtype| traits.iter().all(|traits| traits.dtype != dtype)),
            None,
            "{}",
            operator.name
        );
    }
}

#[test]
fn graphs_reach_thirty_nodes_and_reuse_memory_only_when_sealed() {
    let graphs: Vec<_> = (0..60_000)
        .map(|index| suite(1).case(index).case)
        .filter(|case| case.nodes.len() > 1)
        .collect();
    assert_eq!(graphs.iter().map(|case| case.nodes.len()).max(), Some(MOST_NODES));
    let shares_memory = |case: &Case| {
        let places: Vec<_> = MemoryPlan::new(case).places.into_iter().flatten().collect();
        places.iter().enumerate().any(|(position, a)| {
            places[..position].iter().any(|b| a.start.max(b.start) < a.end.min(b.end))
        })
    };
    assert!(graphs.iter().filter(|case| shares_memory(case)).count() * 2 > graphs.len());
    assert!(!graphs.iter().any(|case| shares_memory(&case.exposed())));
}

#[test]
fn a_case_made_into_layers_keeps_its_calls_and_its_answers() {
    let (suite, mut with_weights) = (suite(1), 0);
    for index in 0..10_000 {
        let (plain, layers) = (suite.first_call(index), suite.first_call(index | AS_LAYERS));
        assert_eq!(plain.case.nodes, layers.case.nodes);
        assert_eq!(Forecast::of(&layers.case).unwrap().steps, plain.forecast.steps);
        with_weights += usize::from(layers.case.inputs().count() < plain.case.inputs().count());
        let Generated { case, forecast } = suite.case(index | AS_LAYERS);
        fixture::from_text(&folder::fixture(&case, &forecast, "")).unwrap();
    }
    assert!(with_weights > 2000, "{with_weights}");
}

/// A change here means that a seed no longer gives the cases that it gave.
#[test]
fn the_cases_of_a_seed_do_not_drift() {
    let digests = Signature::all().iter().map(|operator| {
        let text: String =
            cases_of(operator, 30).map(|generated| generated.case.fixture("")).collect();
        format!("{:08x} {}\n", Rng::new(0, &text, 0).next() >> 32, operator.name)
    });
    let digests: String = digests.collect();
    insta::with_settings!({ snapshot_path => "../../../snapshots", prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!("generators", digests);
    });
    assert_eq!(Rng::new(0, &digests, 0).next(), GENERATORS, "set GENERATORS to the first of these");
}

/// A recorded fixture's `expect` lines as a backend's outputs, which the oracle alone must judge.
fn recorded() -> impl Iterator<Item = (Generated, Vec<Array>)> {
    let texts: Vec<_> = std::fs::read_to_string(RECORDED)
        .unwrap()
        .split("\n\n")
        .skip(1)
        .map(String::from)
        .collect();
    texts.into_iter().map(|text| {
        let mut generated =
            fixture::from_text(&text).unwrap_or_else(|error| panic!("{error}\n{text}"));
        let answers =
            generated.case.steps[0].expected.drain(..).map(|(_, answer)| answer).collect();
        (generated, answers)
    })
}

fn verdict_on(Generated { case, forecast }: &Generated, answers: &[Array]) -> Verdict {
    judge(
        case,
        forecast,
        &[answers.iter().map(|answer| answer.to_tensor(&row_major(answer.rank()))).collect()],
    )
}

#[test]
fn the_oracle_accepts_pytorchs_recorded_answers() {
    let mut operators = std::collections::BTreeSet::new();
    for (generated, answers) in recorded() {
        assert_eq!(
            verdict_on(&generated, &answers),
            Verdict::Pass,
            "{}",
            generated.case.fixture("")
        );
        operators.insert(generated.case.nodes[0].operator.name);
    }
    assert_eq!(operators.len(), Signature::all().len());
}

#[test]
fn a_factor_may_underflow_when_it_is_scaled_first() {
    let operands =
        "input a f32[1,1] = [1e-45]\ninput b f32[1,1] = [1.7014118e38]\ninput c f32[1] = [0]";
    let text =
        format!("opgauge 1\n{operands}\ny f32[1,1] = addmm.out(c, a, b, alpha=0.5)\noutput y");
    let generated = fixture::from_text(&text).unwrap();
    // PyTorch gives the first.
    for (answer, is_right) in [(0.0, true), (1.1920929e-7f32, true), (1e-6, false)] {
        let data = vec![Number::Real(answer.into())];
        let answers = [Array { dtype: DType::F32, shape: [1, 1][..].into(), data }];
        assert_eq!(verdict_on(&generated, &answers) == Verdict::Pass, is_right);
    }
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
    let generated = fixture::from_text(&text).unwrap();
    let zero = Array { data: vec![Number::Real(0.0)], ..generated.case.steps[0].inputs[0].clone() };
    assert_eq!(!matches!(verdict_on(&generated, &[zero]), Verdict::Fail(_)), is_right);
}

#[test]
fn each_fixture_of_a_bug_in_pytorch_is_known_as_one() {
    let pattern = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/pytorch*/*.case");
    let paths: Vec<_> = glob::glob(pattern).unwrap().flatten().collect();
    assert!(paths.len() > 10);
    for path in paths {
        let generated = fixture::from_text(&std::fs::read_to_string(&path).unwrap()).unwrap();
        assert!(generated.forecast.dispute.is_some(), "{}", path.display());
    }
}

#[test]
fn the_oracle_rejects_those_answers_once_they_are_a_little_off() {
    let (mut rejected, mut all) = (0, 0);
    for (generated, mut answers) in recorded() {
        let dtype = part_dtype(answers[0].dtype);
        let off = 64.0 * crate::float::Format::of(dtype).roundoff().max(1e-5);
        for number in &mut answers[0].data {
            let value = if number.to_f64().is_finite() { number.to_f64() } else { 0.0 };
            *number = match *number {
                Number::Int(whole) if is_integral(dtype) => Number::Int(whole ^ 1),
                _ => Number::Real(value + off * value.abs().max(1.0)).stored_as(dtype),
            };
        }
        rejected += usize::from(matches!(verdict_on(&generated, &answers), Verdict::Fail(_)));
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
        let generated = fixture::from_text(&format!(
            "opgauge 1\ny f64[2000] = {operator}.out([2000])\noutput y"
        ))
        .unwrap();
        let samples = Array {
            dtype: DType::F64,
            shape: [2000][..].into(),
            data: (0..2000).map(|_| Number::Real(sample(&mut rng))).collect(),
        };
        assert_eq!(verdict_on(&generated, &[samples]) == Verdict::Pass, is_right);
    }
}

fn torch() -> impl FnMut(&Case) -> Option<Vec<Array>> {
    let mut session = Backend::named("torch", std::env::var_os("OPGAUGE_PYTHON").map(Into::into))
        .unwrap()
        .start()
        .unwrap();
    move |case| {
        let (mut lowerer, inputs) = (Lowerer::default(), [case.input_tensors(0)]);
        let outcome = session
            .run(
                &Request::new(File::Bytes(lowerer.lower(case).0), &inputs),
                Duration::from_secs(60),
            )
            .unwrap();
        matches!(outcome.ending, Ending::Finished { .. })
            .then(|| outcome.executions[0].iter().map(Array::from_tensor).collect())
    }
}

#[test]
#[ignore = "needs PyTorch; ci/peers runs it"]
fn peers_pytorch_lacks_the_dtypes_that_an_operator_leaves_out() {
    let (mut torch, mut surprises) = (torch(), Vec::new());
    for operator in suite(1).operators {
        let dtypes = Operator::of(operator).dtypes;
        let own = dtypes.iter().next().unwrap();
        let is_ordinary = |case: &Case| {
            Traits::of(case, 0).dtype == own
                && Traits::of(case, 0).features.triggers().of_tensors() == Features::NONE
        };
        let cases: Vec<_> = cases_of(operator, 300)
            .map(|generated| generated.case)
            .filter(is_ordinary)
            .take(12)
            .collect();
        for dtype in EVERY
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
    for operator in Signature::all() {
        let is_small =
            |case: &Case| case.tensors.iter().all(|tensor| element_count(&tensor.shape) <= 16);
        let is_single =
            |case: &Case| case.nodes.len() == 1 && case.steps.len() == 1 && !case.expects_error();
        let mut dtypes = Vec::new();
        for Generated { mut case, forecast } in cases_of(operator, 3000)
            .filter(|generated| is_small(&generated.case) && is_single(&generated.case))
        {
            let dtype = Traits::of(&case, 0).dtype;
            if dtypes.len() == 4 || dtypes.contains(&dtype) || forecast.dispute.is_some() {
                continue;
            }
            let answers = torch(&case).unwrap();
            // A wrong answer is recorded like any other, so that the test above then shows it.
            if answers[0].is_empty()
                || verdict_on(&Generated { case: case.clone(), forecast }, &answers)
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
