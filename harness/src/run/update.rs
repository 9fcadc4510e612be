//! `--update`: from a run to an expectation file with which the same run passes, and little else does.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Result, bail};

use super::{Budget, Logged, Results, Run};
use crate::case::Signature;
use crate::expect::record::{Failures, MOST_CASES, Mark, Record, RunKey};
use crate::expect::{Addition, Expectations, Known, Revision};
use crate::findings::{Finding, Group, KnownEntry, Reach, Standing, Tally, group};
use crate::oracle::condition::Condition;
use crate::oracle::traits::{CallTraits, INVALID, OF_MEMORY};
use crate::oracle::{Problem, Symptom};
use crate::support::interrupt::{self, Interrupted};
use crate::support::share::Share;
use crate::support::text::{note, printable};
use crate::tensor::dtype::DTypes;

/// The failures are run again under the new entries until those excuse them all, at most this often.
const MOST_ROUNDS: usize = 8;

/// The expectations under which to run for an update: what was counted before is about to be replaced.
pub fn without_counts(expectations: &Expectations) -> Expectations {
    let mut plain = expectations.clone();
    plain.recorded.clear();
    plain.known.iter_mut().for_each(|known| known.fails = None);
    plain
}

/// `results` are those of `run`, with its log. They gain the findings that the new entries uncover.
/// `before` is the file with its counts.
pub fn revise(run: &Run, results: &mut Results, before: &Expectations) -> Result<Revision> {
    let expectations = &run.backend.expectations;
    let mut standings = results.known.iter();
    let reach = run.suite.reach();
    let is_chosen = |known: &Known| reach.contains(&known.operator);
    let kept = expectations.known.iter().map(|known| {
        let is_gone = is_chosen(known) && standings.next().is_some_and(is_outdated);
        (!is_gone).then(|| known.clone())
    });
    let mut kept: Vec<_> = kept.collect();
    let mut added = entries(&results.findings, &results.failures);

    let failed: Vec<_> = results.log.iter().filter(|logged| logged.failure.is_some()).collect();
    let indices: Vec<_> = failed.iter().map(|logged| logged.index).collect();
    let mut varying = HashSet::new();
    for round in (0..=MOST_ROUNDS).take_while(|_| !indices.is_empty()) {
        if round == MOST_ROUNDS {
            note(
                "the failures kept changing, so the last entries are untried; run again to see whether the file holds",
            );
            break;
        }
        let mut trial = Expectations::clone(expectations);
        trial.known = added.iter().chain(kept.iter().flatten()).cloned().collect();
        let mut backend = run.backend.clone();
        backend.expectations = Arc::new(trial);
        let again =
            Run { backend: &backend, budget: Budget::Listed(&indices), ..run.clone() }.execute()?;
        again.lost.map_or(Ok(()), Err)?;
        if interrupt::is_requested() {
            bail!(Interrupted);
        }
        for first in &failed {
            let second = again.log.binary_search_by_key(&first.index, |logged| logged.index);
            let is_same = second.is_ok_and(|at| again.log[at].failure == first.failure);
            varying.extend((!is_same).then_some(first.index));
        }
        // An example that has just failed, and does so no longer, comes and goes.
        let unsteady = added.iter_mut().zip(&again.known).filter(|(_, entry)| is_outdated(entry));
        if unsteady.map(|(known, _)| make_flaky(known)).count() > 0 {
            continue;
        }
        if again.findings.is_empty() {
            break;
        }
        added.extend(entries(&again.findings, &again.failures));
        results.findings.extend(again.findings);
    }
    added.sort_by_key(|known| (known.operator.short_name, known.symptom));

    let mut calls = HashMap::<_, Vec<_>>::new();
    for logged in results.log.iter().filter(|logged| run.suite.is_stable(logged.index)) {
        calls.entry(logged.operator.index).or_default().push(logged);
    }
    let calls_of = |operator: &Signature| calls.get(&operator.index).map_or(&[][..], Vec::as_slice);
    for known in kept.iter_mut().flatten().chain(&mut added) {
        known.fails = share(known, calls_of(known.operator));
    }
    let judged = results.coverage.judged();
    let is_whole = results.cases.is_some() && run.shard.of == 1;
    let removed =
        expectations.known.iter().zip(&kept).filter(|(_, kept)| kept.is_none()).map(|it| it.0);
    let changed: Vec<_> = removed.chain(&added).map(|known| known.operator).collect();
    // A timed run or a shard records less, so it replaces only what its own changes outdate.
    let is_replaced = |operator: &&Signature| {
        is_whole
            || changed.contains(operator)
            || before.recorded.get(operator.name).is_none_or(|it| it.run.is_none())
    };
    let operators = run.suite.operators.iter().enumerate().filter(|(_, it)| is_replaced(it));
    let records = operators.map(|(position, &operator)| {
        let judged = judged.get(&operator.index).copied().filter(|judged| judged.count > 0);
        (
            operator,
            judged
                .map(|judged| record(run, results, position, judged, calls_of(operator), &varying)),
        )
    });
    // A timed run of a delegate seeks out what is delegated, so its shares hold for no other run.
    // Nor do those of a run that has only graphs.
    let records =
        records.filter(|_| !run.is_selective() && !run.suite.mix.has_only_graphs()).collect();
    Ok(Revision { kept, added: grouped(added, &results.findings, run), records })
}

/// One entry for each group of the findings that they came from, the worst first. A flaky one stands alone.
fn grouped(added: Vec<Known>, findings: &[Finding], run: &Run) -> Vec<Addition> {
    let sketch = |known: &Known| {
        let example = known.example.as_ref().map(|it| &it.case);
        let is_own =
            |it: &&Finding| it.symptom() == known.symptom && Some(&it.failing.case) == example;
        let finding = findings.iter().find(is_own).expect("each entry is made from a finding");
        finding.sketch(Reach::by_rule(run.backend, &finding.failing.case).answer)
    };
    let mut additions = Vec::new();
    for Group { title, findings, .. } in group(&added.iter().map(sketch).collect::<Vec<_>>()) {
        let (flaky, steady): (Vec<_>, _) =
            findings.iter().map(|&at| added[at].clone()).partition(|it| it.is_flaky);
        let entries = [steady].into_iter().chain(flaky.into_iter().map(|it| vec![it]));
        additions.extend(
            entries
                .filter(|it| !it.is_empty())
                .map(|members| Addition { title: title.clone(), members }),
        );
    }
    additions
}

fn is_outdated(entry: &KnownEntry) -> bool {
    matches!(entry.standing, Standing::Mended | Standing::Changed)
}

/// How many of the calls that meet an entry's condition fail as it says, of those that do so or pass.
fn share(known: &Known, calls: &[&Logged]) -> Option<Share> {
    let mut share = Share::default();
    for &&Logged { operator, traits, failure, .. } in calls {
        match failure {
            Some((symptom, ..)) if known.covers(operator, symptom, traits) => {
                share += Share::one(true)
            }
            None if known.alternative_for(traits).is_some() => share += Share::one(false),
            _ => {}
        }
    }
    Some(share).filter(|share| share.of > 0)
}

/// For the operator at this position in the suite. The `varying` cases did not fail alike twice.
fn record(
    run: &Run,
    results: &Results,
    position: usize,
    judged: Share,
    calls: &[&Logged],
    varying: &HashSet<u64>,
) -> Record {
    let record = Record { judged, seed: run.suite.seed, run: None, failed: None };
    let (Some(all), 1) = (results.cases, run.shard.of) else { return record };
    let cases = results.roster.share(position, all).min(MOST_CASES);
    let marks = calls.iter().filter_map(|call| {
        let mark = if varying.contains(&call.index) { Mark::ANY } else { call.failure?.1 };
        Some((run.suite.place(call.index).1, mark))
    });
    let failed = Failures { cases, marks: marks.filter(|&(ordinal, _)| ordinal < cases).collect() };
    Record {
        run: Some(RunKey::new(run.suite, &run.backend.expectations, all)),
        failed: Some(failed)
            .filter(|failed| !failed.marks.is_empty() && !run.suite.operators[position].is_random),
        ..record
    }
}

/// An entry for each finding, widened to the failures that were counted with it, and none that is not needed.
fn entries(findings: &[Finding], failures: &Tally) -> Vec<Known> {
    let mut entries: Vec<_> = findings.iter().map(entry).collect();
    let covers = |known: &Known, &(operator, symptom, traits): &(_, Symptom, CallTraits)| {
        known.covers(operator, symptom, traits)
    };
    for failure @ (operator, symptom, traits) in failures {
        if entries.iter().any(|known| covers(known, failure)) {
            continue;
        }
        // The finding that shares the most traits with it is the likeliest to be the same bug.
        let likeness = |known: &&mut Known| {
            let alternatives = known.condition.alternatives.iter();
            alternatives
                .map(|it| (it.dtypes.contains(traits.dtype), (it.set & traits.set).count()))
                .max()
        };
        let candidates = entries.iter_mut().filter(|known| {
            known.operator == *operator
                && (known.is_flaky || known.symptom.family() == symptom.family())
        });
        if let Some(known) = candidates.max_by_key(likeness) {
            // If only its being an invalid call keeps it out, the same holds for all such calls.
            let wider = match known.condition.alternatives.iter().find(|it| it.holds_for(*traits)) {
                Some(it) => Condition::new(it.set | INVALID, it.dtypes),
                None => Condition::new(traits.set, DTypes::of(&[traits.dtype])),
            };
            known.condition.absorb(&wider);
        }
    }
    for position in (0..entries.len()).rev() {
        let known = entries.remove(position);
        let is_needed = failures.iter().any(|failure| {
            covers(&known, failure) && !entries.iter().any(|other| covers(other, failure))
        });
        if is_needed {
            entries.insert(position, known);
        }
    }
    entries
}

fn entry(finding: &Finding) -> Known {
    let (case, forecast) = (finding.failing.case.clone(), finding.failing.forecast.clone());
    let mut known = Known {
        operator: finding.operator(),
        symptom: finding.symptom(),
        condition: finding.condition.clone(),
        reason: printable(&finding.failing.failure.detail),
        is_flaky: false,
        example: Some(Problem { case, forecast }),
        fails: None,
        key: None,
        line: 0,
    };
    let is_drawn = known.symptom == Symptom::Value && known.operator.is_random;
    if known.symptom == Symptom::Flaky || is_drawn {
        make_flaky(&mut known);
    }
    known
}

/// A failure that comes and goes cannot be shown to need its circumstances, such as a size or its memory.
fn make_flaky(known: &mut Known) {
    known.is_flaky = true;
    known
        .condition
        .alternatives
        .iter_mut()
        .for_each(|it| it.set = it.set.triggers().without(OF_MEMORY));
}
