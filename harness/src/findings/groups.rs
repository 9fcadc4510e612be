//! Joins the findings that look like one cause, across operators.

use std::cmp::Reverse;
use std::collections::HashMap;

use serde::Serialize;

use super::title::title;
use super::{Exportable, Harm};
use crate::case::{Kind, Signature};
use crate::ops::{Operator, Operators};
use crate::oracle::condition::{Alternative, Condition};
use crate::oracle::traits::*;
use crate::oracle::{LEFT_OUT, Manner, Symptom, gist};
use crate::tensor::dtype::{DType, DTypes};

/// A fault that needs one of these lies in the handling of programs, whichever operator shows it.
const OF_PROGRAM: TraitSet =
    TraitSet::any_of(&[NARROW_RANGE, LARGE_BIAS, CONTROL_FLOW, METHODS, CONSTRAINED]);
const HALVES: DTypes = DTypes::of(&[DType::F16, DType::BF16]);

/// What grouping and ranking need to know of a finding, from this run or from a stored report.
pub struct Sketch<'a> {
    pub operator: &'a str,
    pub symptom: Symptom,
    /// A stored program has none.
    pub condition: Option<Condition>,
    pub detail: &'a str,
    pub stderr: &'a str,
    /// That of the wrong output.
    pub dtype: Option<DType>,
    pub manner: Option<Manner>,
    pub is_plain: bool,
    pub is_invalid: bool,
    pub is_disputed: bool,
    pub fails_to_lower: bool,
    pub accepted_by: Option<&'a str>,
    pub pass: Option<&'a str>,
    pub reach: Exportable,
    pub cases: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Group {
    pub title: String,
    /// That of its first finding.
    pub harm: Harm,
    /// Their positions, the best example first.
    pub findings: Vec<usize>,
}

/// What the findings of a group have in common, besides their family of symptoms.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Cause<'a> {
    /// The reason that the backend gave.
    Message(String),
    /// The key of a profile that would accept them.
    Liberty(&'a str),
    /// The optimizer's pass that they need.
    Pass(&'a str),
    Fault {
        triggers: TraitSet,
        manner: Option<Manner>,
        signal: String,
        kin: Kin<'a>,
    },
    /// Nothing is known by which to join it to another. This is its position.
    Unknown(usize),
}

/// The operators that a fault may span.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kin<'a> {
    All,
    Elementwise,
    Reductions,
    WithScalar,
    Family(usize),
    /// With whether the wrong result is of floats, for which there is mostly other code.
    Overloads(&'a str, bool),
}

fn by_layout(operator: &Signature, set: TraitSet) -> Kin<'static> {
    let is_mixed = !set.contains(INPUT_ORDER | OUTPUT_ORDER);
    if set.kinds().contains(BROADCAST) || (operator.is_elementwise && is_mixed) {
        Kin::Elementwise
    } else if operator.parameters.iter().any(|it| it.name == "keepdim") {
        Kin::Reductions
    } else {
        Kin::Family(Operator::of(operator).family)
    }
}

/// The worst come first. Each finding is in exactly one.
pub fn group(findings: &[Sketch]) -> Vec<Group> {
    let mut by_cause = HashMap::<_, Vec<_>>::new();
    for (position, finding) in findings.iter().enumerate() {
        let key = (finding.symptom.family(), finding.is_invalid, finding.cause(position));
        by_cause.entry(key).or_default().push(position);
    }
    let groups = by_cause.into_iter().map(|((.., cause), mut positions)| {
        positions.sort_by_cached_key(|&at| {
            let finding = &findings[at];
            let oddness = finding
                .simplest()
                .map(|it| (!it.dtypes.contains(DType::F32), it.set.triggers().count()));
            (finding.rank(), oddness, Reverse(finding.cases))
        });
        let members: Vec<_> = positions.iter().map(|&at| &findings[at]).collect();
        Group { title: title(&members, &cause), harm: members[0].harm(), findings: positions }
    });
    let mut groups: Vec<_> = groups.collect();
    groups.sort_by_cached_key(|Group { findings: positions, .. }| {
        let cases = positions.iter().map(|&at| findings[at].cases).fold(0, u64::saturating_add);
        (findings[positions[0]].rank(), Reverse(cases), positions[0])
    });
    groups
}

impl<'a> Sketch<'a> {
    pub(super) fn signature(&self) -> Option<&'static Signature> {
        Operators::table().named(self.operator)
    }

    /// Its operator without namespace and overload.
    pub(super) fn base(&self) -> &'a str {
        let short = self.operator.rsplit("::").next().unwrap_or(self.operator);
        short.split('.').next().unwrap_or(short)
    }

    /// The alternative of its condition that needs least.
    pub(super) fn simplest(&self) -> Option<Alternative> {
        let alternatives = self.condition.as_ref()?.alternatives.iter().copied();
        alternatives.min_by_key(|it| {
            (it.set.kinds().of_tensors().count(), it.set.kinds(), Reverse(it.dtypes.iter().count()))
        })
    }

    /// What the backend said, or why the call is invalid. A bare signal or error code is no reason.
    pub(super) fn reason(&self) -> Option<&'a str> {
        let is_said = self.is_invalid || matches!(self.symptom, Symptom::Refused | Symptom::Crash);
        let said = self.detail.split(LEFT_OUT).next().filter(|_| is_said)?;
        Some(said.split_once(": ")?.1)
    }

    fn cause(&self, position: usize) -> Cause<'a> {
        if let Some(pass) = self.pass {
            return Cause::Pass(pass);
        }
        if let Some(reason) = self.reason() {
            return Cause::Message(self.gist(reason));
        }
        let Some((signature, Alternative { set, dtypes })) = self.signature().zip(self.simplest())
        else {
            return Cause::Unknown(position);
        };
        if let Some(line) = self.accepted_by {
            return Cause::Liberty(line.split(' ').next().unwrap_or(line));
        }
        let signal = match self.symptom {
            Symptom::Refused | Symptom::Crash => self.gist(self.detail),
            _ => self.gist(self.stderr.lines().next().unwrap_or_default()),
        };
        let (triggers, manner, kin) = match set.kinds().of_tensors() {
            kinds if kinds.meets(OF_PROGRAM) => (kinds & OF_PROGRAM, None, Kin::All),
            // Elements from the wrong places can be wrong in any manner.
            kinds if kinds.contains(INPUT_ORDER) => {
                (kinds & (INPUT_ORDER | BROADCAST), None, by_layout(signature, set))
            }
            kinds => self.by_values(signature, kinds, dtypes),
        };
        Cause::Fault { triggers, manner, signal, kin }
    }

    fn by_values(
        &self,
        operator: &Signature,
        kinds: TraitSet,
        dtypes: DTypes,
    ) -> (TraitSet, Option<Manner>, Kin<'a>) {
        let (family, is_halves) =
            (Kin::Family(Operator::of(operator).family), HALVES.covers(dtypes));
        // Such values only bring a rounding to light.
        let of_rounding = kinds.without(HUGE | TINY);
        let takes_scalar = operator
            .parameters
            .iter()
            .any(|it| it.kind == Kind::Scalar && !it.optional && it.default.is_none());
        // Being quantized, exported or in a graph is the way to the kernel, and no trigger in it.
        let is_telling = kinds.without(QUANTIZED | EXPORTED | GRAPH | CONSTANT | FOREIGN_SCALAR)
            != TraitSet::NONE;
        match self.manner {
            Some(_) if is_halves && takes_scalar && of_rounding == TraitSet::NONE => {
                (of_rounding, None, Kin::WithScalar)
            }
            Some(Manner::ThroughFloat | Manner::SinglePrecision) => {
                (of_rounding, Some(Manner::ThroughFloat), family)
            }
            Some(Manner::WrongTruth) => (of_rounding, self.manner, family),
            manner if is_telling => (kinds, manner, family),
            manner => (
                kinds.without(FOREIGN_SCALAR),
                manner,
                Kin::Overloads(self.base(), self.dtype.is_some_and(DType::is_float)),
            ),
        }
    }

    /// A message without its numbers, its dtypes and its operator.
    fn gist(&self, message: &str) -> String {
        let short = self.signature().map_or(self.operator, |it| it.short_name);
        gist(&message.replace(self.operator, "").replace(short, ""))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::oracle::condition;

    /// From `operator | symptom | condition | detail or manner`.
    fn sketch(line: &str) -> Sketch<'_> {
        let [operator, symptom, condition, detail] = line.split(" | ").collect::<Vec<_>>()[..]
        else {
            panic!("{line}")
        };
        let operator = Operators::table().named(operator).unwrap();
        Sketch {
            operator: operator.name,
            symptom: serde_json::from_value(symptom.into()).unwrap(),
            is_invalid: condition.contains("invalid"),
            condition: Some(condition::parse(condition, operator).unwrap()),
            detail,
            stderr: "",
            dtype: None,
            manner: serde_json::from_value(detail.into()).ok(),
            is_plain: true,
            is_disputed: false,
            fails_to_lower: false,
            accepted_by: None,
            pass: None,
            reach: Exportable::Unknown,
            cases: 1,
        }
    }

    #[rstest::rstest]
    #[case(
        "add.out | value | channels-last input, broadcast | gross",
        "where.self_out | value | permuted output, unequal ranks | wrong_truth",
        true
    )]
    #[case(
        "add.out | value | channels-last input, broadcast | gross",
        "add.out | value | broadcast | gross",
        false
    )]
    #[case(
        "add.out | value | channels-last input, broadcast | gross",
        "sub.out | refused | channels-last input, broadcast | Error",
        false
    )]
    #[case(
        "amax.out | value | channels-last input | gross",
        "flip.out | value | channels-last input | gross",
        false
    )]
    #[case(
        "ceil.out | value | i64: huge value | through_float",
        "floor.out | value | i32: huge value | through_float",
        true
    )]
    #[case(
        "ceil.out | value | huge value | gross",
        "floor.out | value | huge value | not_finite",
        false
    )]
    #[case("ceil.out | value | f32 | gross", "floor.out | value | f32 | gross", false)]
    #[case(
        "remainder.Scalar_out | value | i64 | gross",
        "remainder.Tensor_out | value | f64 | gross",
        true
    )]
    #[case(
        "eq.Scalar_out | value | f16 | wrong_truth",
        "fmod.Scalar_out | value | bf16: tiny value | gross",
        true
    )]
    #[case(
        "exp.out | value | channels-last output | gross",
        "exp.out | value | channels-last input, channels-last output | gross",
        false
    )]
    #[case(
        "mul.out | refused | c64 | E: no ComplexFloat for mul.out",
        "sub.out | refused | c128 | E: no ComplexDouble for sub.out",
        true
    )]
    #[case(
        "mul.out | refused | c64 | E: no ComplexFloat for mul.out",
        "sub.out | refused | c64 | E: no alpha for sub.out",
        false
    )]
    #[case(
        "amax.out | crash | empty tensor | SIGABRT: size 0",
        "flip.out | crash | rank 0 | SIGABRT: size 1",
        true
    )]
    #[case(
        "amax.out | crash | rank 0 | SIGABRT: bad",
        "flip.out | crash | invalid call | SIGABRT: bad",
        false
    )]
    #[case(
        "amax.out | crash | empty tensor | killed by SIGFPE",
        "div.out | crash | huge value | killed by SIGFPE",
        false
    )]
    #[case(
        "amax.out | value | narrow quantized range | gross",
        "relu.out | value | narrow quantized range | last_digits",
        true
    )]
    fn findings_share_a_group_only_if_they_look_like_one_cause(
        #[case] first: &str,
        #[case] second: &str,
        #[case] is_one: bool,
    ) {
        assert_eq!(group(&[sketch(first), sketch(second)]).len() == 1, is_one);
    }

    #[test]
    fn groups_are_ranked_by_harm_and_named_in_words() {
        let findings = [
            "abs.out | refused | channels-last input | Error: the layouts differ",
            "bmm.out | value | invalid call | it gave a result where it must refuse: no fit",
            "avg_pool2d.out | value | f64 | single_precision",
            "sign.out | value | f32: NaN | gross",
            "ceil.out | value | i64: huge value | through_float",
            "floor.out | value | i64: huge value | through_float",
            "remainder.Tensor_out | value | i64 | gross",
            "_softmax.out | overrun | channels-last input | 8 bytes",
        ];
        let groups = group(&findings.map(sketch));
        let titles: Vec<_> = groups.iter().map(|it| (it.harm, it.title.as_str())).collect();
        assert_eq!(
            titles,
            [
                (Harm::Memory, "Writes out of bounds in _softmax: channels-last layout"),
                (Harm::Ordinary, "Wrong values in remainder: i64"),
                (Harm::Rare, "Integers rounded through a float in ceil and floor: i64"),
                (Harm::Rare, "Wrong values in sign: NaN"),
                (Harm::LastDigits, "Only the digits of f32 in avg_pool2d: f64"),
                (Harm::InvalidCall, "Invalid calls not refused in bmm: no fit"),
                (Harm::Refusal, "Refusals in abs: the layouts differ"),
            ]
        );
    }
}
