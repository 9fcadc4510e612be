//! Properties of the generated cases, and of the text and the oracle that go with them.

use proptest::prelude::*;

use super::*;
use crate::ops::Operator;
use crate::oracle::condition::{self, Condition};
use crate::oracle::traits::{self, CallTraits, TraitSet};
use crate::oracle::{Forecast, fixture};
use crate::support::rng::Rng;
use crate::tensor::dtype::{DType, DTypes};

fn suite(seed: u64) -> Suite {
    Suite::new(&[], seed).unwrap()
}

/// The first index from this one on whose case has at most that scale.
fn up_to(scale: Scale, suite: &Suite, index: u64) -> u64 {
    (index..).find(|&index| suite.scale(index) <= scale).unwrap()
}

fn small_cases(suite: Suite, count: usize) -> impl Iterator<Item = Problem> {
    let indices: Vec<_> = suite.small_indices().take(count).collect();
    indices.into_iter().map(move |index| suite.case(index))
}

fn alone(operator: &'static Signature) -> Suite {
    Suite::of_one(operator, 1)
}

proptest! {
    #![proptest_config(crate::seeded(4_000))]

    #[test]
    fn a_fixture_reads_back_as_the_case_that_was_printed(seed: u64, index in 0..1u64 << 40) {
        let suite = suite(seed);
        let Problem { case, forecast } = suite.case(up_to(Scale::Tiled, &suite, index));
        let text = fixture::to_text(&case, &forecast, "a comment\nof two lines");
        let read = fixture::from_text(&text).map_err(|error| TestCaseError::fail(format!("{error}\n{text}")))?;
        prop_assert_eq!(read.case.fixture("a comment\nof two lines"), text);
        prop_assert_eq!(&read.case.steps.iter().map(|step| &step.inputs).collect::<Vec<_>>(), &case.steps.iter().map(|step| &step.inputs).collect::<Vec<_>>());
    }

    #[test]
    fn a_mistyped_fixture_is_read_or_refused_with_its_place(index in 0..1u64 << 40, edits: [(prop::sample::Index, prop::sample::Index); 2]) {
        const WORDS: [&str; 14] = ["0", "1", "2", "-1", "7", "9223372036854775807", "-9223372036854775808", "4000000", "none", "[", "]", "c64", "bool", ""];
        let text = suite(1).case(up_to(Scale::Small, &suite(1), index)).case.fixture("");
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
        let traits: Vec<_> = small_cases(alone(operator), 1500)
            .map(|problem| CallTraits::of(&problem.case, 0))
            .collect();
        let seen = traits.iter().fold(TraitSet::NONE, |seen, traits| seen | traits.set);
        let mut wanted = traits::REPEATED | traits::SIZE_ONE | traits::LONG;
        if small_cases(alone(operator), 1)
            .any(|problem| problem.case.nodes[0].operands().next().is_some())
        {
            wanted = wanted | traits::CONSTANT;
            if Operator::of(operator).dtypes.contains(DType::F32) {
                wanted = wanted
                    | traits::NAN
                    | traits::INFINITY
                    | traits::HUGE
                    | traits::TINY
                    | traits::NEGATIVE;
            }
        } else if operator.short_name == "scalar_tensor.out" {
            wanted = traits::REPEATED;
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
fn a_case_made_into_layers_keeps_its_calls_and_its_answers() {
    let (plain, mut suite, mut with_weights) = (suite(1), suite(1), 0);
    suite.mix.rewrites_graphs = true;
    for index in
        suite.small_indices().filter(|&it| suite.variant(it) == Variant::Layer).take(10_000)
    {
        let (plain, layers) = (plain.first_call(index), suite.first_call(index));
        assert_eq!(plain.case.nodes, layers.case.nodes);
        assert_eq!(Forecast::of(&layers.case).unwrap().steps, plain.forecast.steps);
        with_weights += usize::from(layers.case.inputs().count() < plain.case.inputs().count());
        let Problem { case, forecast } = suite.case(index);
        fixture::from_text(&fixture::to_text(&case, &forecast, "")).unwrap();
    }
    assert!(with_weights > 2000, "{with_weights}");
}

/// A change here means that a seed no longer gives the cases that it gave.
#[test]
fn the_cases_of_a_seed_do_not_drift() {
    let digests = Operators::table().iter().map(|operator| {
        let suite = alone(operator);
        let indices = (0..30).map(|index| up_to(Scale::Large, &suite, index));
        let text: String = indices.map(|index| suite.case(index).case.fixture("")).collect();
        format!("{:08x} {}\n", Rng::new(0, &text, 0).next() >> 32, operator.name)
    });
    let digests: String = digests.collect();
    insta::with_settings!({ snapshot_path => "../../../snapshots", prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!("generators", digests);
    });
    // A new operator must not outdate what users have recorded of the others. Raise it when GENERATORS changes.
    const DIGESTED_OPERATORS: usize = 243;
    let digested: String = digests.split_inclusive('\n').take(DIGESTED_OPERATORS).collect();
    assert_eq!(
        Rng::new(0, &digested, 0).next(),
        GENERATORS,
        "set GENERATORS to the first of these"
    );
}

#[test]
fn a_condition_read_from_its_text_holds_for_its_call_and_prints_the_same() {
    let suite = Suite::new(&[], 1).unwrap();
    for case in (0..10_000).map(|index| suite.case(up_to(Scale::Tiled, &suite, index)).case) {
        let (traits, operator) = (CallTraits::of(&case, 0), case.nodes[0].operator);
        if !Operator::of(operator).dtypes.contains(traits.dtype) {
            continue;
        }
        let whole = Condition::new(traits.set, DTypes::of(&[traits.dtype]));
        let text = whole.text(operator);
        let read = condition::parse(&text, operator).unwrap();
        assert!(read.holds_for(traits), "{}: {text}", operator.name);
        assert_eq!(read.text(operator), text);
    }
}

fn models(change: impl FnOnce(&mut Suite), count: u64) -> impl Iterator<Item = Problem> {
    let mut suite = suite(1);
    suite.include_layers();
    suite.only_models().unwrap();
    change(&mut suite);
    (0..count).map(move |index| suite.case(up_to(Scale::Small, &suite, index)))
}

/// The traits of them all. Each must read back from its fixture.
fn traits_of(problems: impl Iterator<Item = Problem>) -> TraitSet {
    problems.fold(TraitSet::NONE, |seen, Problem { case, forecast }| {
        let text = fixture::to_text(&case, &forecast, "");
        let read = fixture::from_text(&text).unwrap_or_else(|error| panic!("{error}\n{text}"));
        assert_eq!((read.case.fixture(""), read.case.export), (text, case.export));
        (0..case.nodes.len()).fold(seen, |seen, node| seen | CallTraits::of(&case, node).set)
    })
}

#[test]
fn quantized_and_exported_models_have_each_of_their_traits() {
    use traits::*;
    let quantized = traits_of(models(|suite| suite.only_quantized().unwrap(), 800));
    let wanted = QUANTIZED | NARROW_RANGE | UNSIGNED | DYNAMIC_SCALE | GROUPED | LARGE_BIAS | GRAPH;
    assert_eq!(wanted.without(quantized), TraitSet::NONE);
    let exported = traits_of(models(|suite| suite.mix.exported = 1.0, 300));
    let wanted = EXPORTED | CONTROL_FLOW | METHODS | CONSTRAINED | DYNAMIC | STATE | INVALID;
    assert_eq!(wanted.without(exported), TraitSet::NONE);
}

#[test]
fn a_model_hides_its_results_and_has_only_the_chosen_operators() {
    let chosen = Operators::chosen(&["convolution".into(), "relu".into(), "cat".into()]).unwrap();
    let mut hidden = 0;
    for Problem { case, .. } in models(|suite| suite.operators = chosen.clone(), 200) {
        assert!(case.nodes.iter().all(|node| chosen.contains(&node.operator)));
        hidden += usize::from(!case.is_exposed());
    }
    assert!(hidden > 150, "{hidden}");
}

#[test]
fn each_smaller_graph_of_a_quantized_model_keeps_its_stages_together() {
    let mut count = 0;
    for Problem { case, forecast } in models(|suite| suite.only_quantized().unwrap(), 100) {
        for smaller in case.smaller_graphs(|id| forecast.typical(0, id)) {
            let is_integer = |id: usize| !smaller.tensors[id].dtype.is_float();
            let weights = smaller
                .nodes
                .iter()
                .filter(|node| node.operator.stage.is_some() && smaller.is_of_weights(node));
            assert!(weights.into_iter().all(|node| node.operands().take(1).all(is_integer)));
            assert!(
                smaller.nodes.len() < case.nodes.len() && Forecast::of(&smaller).is_ok(),
                "{}",
                smaller.fixture("")
            );
            count += 1;
        }
    }
    assert!(count > 500, "{count}");
}

#[test]
fn a_delegates_plain_cases_do_not_depend_on_its_quantizer() {
    let [mut with, mut without] = [suite(1), suite(1)];
    (with.mix.rewrites_graphs, without.mix.rewrites_graphs) = (true, true);
    with.mix.quantizer = Some(Quantizer::Backends);
    let stable =
        |suite: &Suite| (0..4000).filter(|&index| suite.is_stable(index)).collect::<Vec<_>>();
    assert!(stable(&with) == stable(&without) && stable(&with).len() > 800);
}
