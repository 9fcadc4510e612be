//! A group's title: what goes wrong, where, and when.

use super::Sketch;
use super::groups::{Cause, Kin};
use crate::oracle::traits::{CIRCUMSTANCES, INPUT_ORDER, TraitSet};
use crate::oracle::{Manner, Symptom};
use crate::support::text::printable;
use crate::tensor::dtype::{DType, DTypes};

const MOST_NAMED: usize = 3;
const MOST_DTYPES: usize = 5;
const LONGEST_REASON: usize = 110;

/// The best example comes first among the members.
pub fn title(members: &[&Sketch], cause: &Cause) -> String {
    let start = format!("{} in {}", what(members, cause), operators(members));
    let when = match cause {
        Cause::Message(_) => format!("{:.LONGEST_REASON$}", plain_reason(members[0])),
        Cause::Pass(pass) => format!("only with {pass}"),
        Cause::Liberty(key) => format!("{key} in the profile would accept them"),
        Cause::Fault { kin: Kin::WithScalar, .. } => {
            format!("{}, with a scalar", when(members, TraitSet::NONE))
        }
        Cause::Fault { triggers, .. } => when(members, *triggers),
        Cause::Unknown(_) => String::new(),
    };
    printable(&if when.is_empty() { start } else { format!("{start}: {when}") })
}

fn what(members: &[&Sketch], cause: &Cause) -> &'static str {
    let (best, has_doubles) =
        (members[0], members.iter().any(|it| it.manner == Some(Manner::SinglePrecision)));
    let is_of_any_manner = matches!(cause, Cause::Fault { manner: None, .. });
    match best.symptom {
        Symptom::Crash if best.is_invalid => "Crashes on invalid calls",
        Symptom::Value if best.is_invalid => "Invalid calls not refused",
        Symptom::Value => match best.manner.filter(|_| !is_of_any_manner) {
            Some(Manner::LostNan) => "NaN lost",
            Some(Manner::NotFinite) => "NaN or infinity for a number",
            Some(Manner::ThroughFloat) if !has_doubles => "Integers rounded through a float",
            Some(Manner::ThroughFloat | Manner::SinglePrecision) => "Only the digits of f32",
            _ if best.is_small() => "Wrong last digits",
            _ => "Wrong values",
        },
        Symptom::Unwritten => "Output left unwritten",
        Symptom::Shape => "Wrong shapes",
        Symptom::Dtype => "Wrong dtypes",
        Symptom::Overrun => "Writes out of bounds",
        Symptom::Overread => "Reads out of bounds",
        Symptom::Crash => "Crashes",
        Symptom::Hang => "Hangs",
        Symptom::Flaky => "Failures that come and go",
        Symptom::Refused if best.fails_to_lower => "Failures to lower",
        Symptom::Refused => "Refusals",
        Symptom::ZeroSign => "Wrong signs of zero",
    }
}

fn operators(members: &[&Sketch]) -> String {
    let mut seen = std::collections::HashSet::new();
    let names: Vec<_> =
        members.iter().map(|it| it.base()).filter(|name| seen.insert(*name)).collect();
    match &names[..] {
        [first, second, rest @ ..] if names.len() > MOST_NAMED => {
            format!("{first}, {second} and {} more", rest.len())
        }
        [others @ .., last] if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => names.concat(),
    }
}

/// ExecuTorch quotes the code of its check before it says what is wrong, if it says that at all.
fn plain_reason<'a>(best: &Sketch<'a>) -> &'a str {
    let reason = best.reason().unwrap_or_default();
    let said = reason.split_once("failed (").and_then(|(_, rest)| rest.split_once("): "));
    let said = said.map_or(reason, |it| it.1).trim_end_matches(':');
    // Nor do an error's code and the place of the call say what is wrong.
    let is_noise = |start: &str| start.starts_with("0x:") || start.starts_with("instruction ");
    said.split_once(": ").filter(|(start, _)| is_noise(start)).map_or(said, |it| it.1)
}

fn when(members: &[&Sketch], triggers: TraitSet) -> String {
    let best = members[0];
    let Some((operator, own)) = best.signature().zip(best.simplest()) else { return String::new() };
    let alternatives = || members.iter().filter_map(|it| it.simplest());
    // Arguments are known by their positions, which mean the same only within one operator.
    let is_one =
        members.iter().all(|it| it.operator == best.operator) && !triggers.contains(INPUT_ORDER);
    let shared = alternatives().fold(own.set, |all, it| all & it.set);
    let named = if is_one { shared.without(CIRCUMSTANCES) } else { triggers };
    let mut names: Vec<_> = named
        .names(operator)
        .iter()
        .map(|it| it.replace("channels-last input", "channels-last layout"))
        .collect();
    let dtypes = alternatives().fold(DTypes::default(), |all, it| all.union(it.dtypes));
    let dtypes = if dtypes.iter().count() <= MOST_DTYPES { dtypes } else { own.dtypes };
    if !dtypes.contains(DType::F32) && dtypes.iter().count() <= MOST_DTYPES {
        names.insert(0, dtypes.to_string());
    }
    names.join(", ")
}
