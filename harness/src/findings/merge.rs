//! Decides whether two shrunk failures of one operator are the same bug.

use super::Finding;
use crate::oracle::traits::{
    FOREIGN_SCALAR, HUGE, INFINITY, INVALID, MIXED_DTYPES, NAN, TINY, TraitSet,
};
use crate::oracle::{Symptom, cause};
use crate::tensor::Number;

/// Adds a finding, or folds it into one that looks like the same bug. Gives its position.
pub fn merge(findings: &mut Vec<Finding>, new: Finding, is_on_pytorch: bool) -> usize {
    // That PyTorch has one bug on both calls says nothing of another backend.
    let known_bug = |finding: &Finding| finding.failing.forecast.dispute.filter(|_| is_on_pytorch);
    let is_known_alike =
        |old: &Finding| known_bug(old).is_some() && known_bug(old) == known_bug(&new);
    let Some(position) =
        findings.iter().position(|old| is_known_alike(old) || is_same_bug(old, &new))
    else {
        findings.push(new);
        return findings.len() - 1;
    };
    let old = &mut findings[position];
    if old.symptom() == Symptom::Flaky {
        *old = Finding { cases: old.cases + new.cases, ..new };
    } else {
        old.condition.absorb(&new.condition);
        old.cases += new.cases;
        old.weigh_with(new.manner);
    }
    position
}

/// What the backend gave in place of a NaN. That is a lapse of its own kind, not a loss of accuracy.
fn instead_of_nan(finding: &Finding) -> Option<Number> {
    let mut elements = finding.failing.failure.evidence.as_ref()?.elements.iter();
    let lapse =
        elements.find(|(_, accepted, is_wrong)| *is_wrong && !accepted.real().has_numbers());
    lapse.map(|(given, ..)| *given)
}

fn is_same_bug(old: &Finding, new: &Finding) -> bool {
    if old.failing.failure.pass.is_some() || new.failing.failure.pass.is_some() {
        return old.failing.failure.pass == new.failing.failure.pass;
    }
    let kinds = |finding: &Finding| finding.condition.alternatives[0].set.kinds();
    let (old_kinds, new_kinds) = (kinds(old), kinds(new));
    let has_other_cause = cause(&old.failing.failure) != cause(&new.failing.failure);
    // Damaged memory ends in any message, but an assertion names one place in the source.
    let asserts = |it: &Finding| {
        it.symptom() == Symptom::Crash && it.failing.failure.detail.contains("assert")
    };
    if has_other_cause && asserts(old) && asserts(new) {
        return false;
    }
    if old.symptom() == Symptom::Flaky || (old_kinds & new_kinds).contains(INVALID) {
        return true;
    }
    // Complex calls take a path of their own, so another message from there is another bug.
    let is_complex = |finding: &Finding| finding.failing.traits().dtype.is_complex();
    if has_other_cause && is_complex(old) != is_complex(new) {
        return false;
    }
    if old_kinds == new_kinds {
        return old_kinds != TraitSet::NONE || !has_other_cause;
    }
    // Several edge values may lead to the NaN that one mistake loses.
    let (lapses, edges) = ([old, new].map(instead_of_nan), NAN | INFINITY | HUGE | TINY);
    if lapses[0].is_some()
        && lapses[0] == lapses[1]
        && old_kinds.without(edges) == new_kinds.without(edges)
    {
        return true;
    }
    // A bug may take further triggers to show in another dtype, or to grow from a small error to a plain one.
    let is_other_dtype = !old.condition.dtypes().covers(new.condition.dtypes());
    let helpers = HUGE | TINY | MIXED_DTYPES | FOREIGN_SCALAR;
    // And any of several arguments may be what brings out a fault in the handling of tensors.
    (old_kinds != TraitSet::NONE && new_kinds.contains(old_kinds))
        || (old_kinds.of_tensors() != TraitSet::NONE
            && old_kinds.of_tensors() == new_kinds.of_tensors())
        || (old_kinds.without(helpers) == new_kinds.without(helpers)
            && lapses[0].is_some() == lapses[1].is_some()
            && (is_other_dtype || old.failing.failure.plain != new.failing.failure.plain))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::oracle::{Failing, Failure, Problem};

    fn refusal(dtype: &str, detail: &str) -> Finding {
        let inputs = format!("input a {dtype}[2] = fill(1)\ninput b {dtype}[1] = fill(1)");
        let text = format!("opgauge 1\n{inputs}\ny {dtype}[2] = add.out(a, b)\noutput y");
        let Problem { case, forecast } = crate::oracle::fixture::from_text(&text).unwrap();
        let failure = Failure::new(Symptom::Refused, 0, detail.into());
        Finding { cases: 1, ..Finding::new(Failing { case, forecast, failure }, String::new()) }
    }

    fn wrong(condition: &str) -> Finding {
        let mut finding = refusal("f32", "");
        finding.failing.failure.symptom = Symptom::Value;
        finding.condition = crate::oracle::condition::parse(condition, finding.operator()).unwrap();
        finding
    }

    #[rstest::rstest]
    #[case::any_two_invalid_calls("invalid call, rank 0", "invalid call, NaN", true)]
    #[case::the_same_kinds("f32: broadcast", "f32: unequal ranks", true)]
    #[case::a_further_trigger("f32: broadcast", "f32: broadcast, NaN", true)]
    #[case::another_argument("f32: rank 0, alpha set", "f32: rank 0", true)]
    #[case::a_helper_in_another_dtype("f16", "f32: huge value", true)]
    #[case::a_helper_in_the_same_dtype("f32", "f32: huge value", false)]
    #[case::other_triggers("f32: broadcast", "f32: NaN", false)]
    fn each_rule_joins_only_what_it_names(
        #[case] old: &str,
        #[case] new: &str,
        #[case] is_same: bool,
    ) {
        assert_eq!(is_same_bug(&wrong(old), &wrong(new)), is_same);
    }

    #[test]
    fn a_steady_failure_takes_the_place_of_a_flaky_one() {
        let mut findings = vec![wrong("f32: NaN")];
        findings[0].failing.failure.symptom = Symptom::Flaky;
        merge(&mut findings, wrong("f32: broadcast"), false);
        assert_eq!(
            (findings.len(), findings[0].symptom(), findings[0].cases),
            (1, Symptom::Value, 2)
        );
    }

    #[test]
    fn a_complex_refusal_is_the_same_bug_only_with_the_same_message() {
        let real = refusal("f32", "the rank is fixed");
        assert!(is_same_bug(&real, &refusal("c64", "the rank is fixed")));
        assert!(!is_same_bug(&real, &refusal("c64", "the shapes differ")));
    }

    #[rstest::rstest]
    #[case("assert failed (rank)", "assert failed (dtype)", false)]
    #[case("assert failed (rank 1)", "assert failed (rank 2)", true)]
    #[case("free(): invalid pointer", "killed by SIGSEGV", true)]
    fn crashes_at_two_assertions_are_two_bugs(
        #[case] old: &str,
        #[case] new: &str,
        #[case] is_same: bool,
    ) {
        let [old, new] = [old, new].map(|detail| {
            let mut finding = refusal("f32", detail);
            finding.failing.failure.symptom = Symptom::Crash;
            finding
        });
        assert_eq!(is_same_bug(&old, &new), is_same);
    }

    #[test]
    fn a_known_bug_of_pytorch_joins_findings_only_on_pytorch() {
        let [first, second] = [("f32", "one"), ("c64", "another")].map(|(dtype, detail)| {
            move || {
                let mut finding = refusal(dtype, detail);
                finding.failing.forecast.dispute = Some("a bug");
                finding
            }
        });
        assert_eq!(merge(&mut vec![first()], second(), true), 0);
        assert_eq!(merge(&mut vec![first()], second(), false), 1);
    }
}
