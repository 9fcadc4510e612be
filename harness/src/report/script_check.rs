//! The end of a finding's script: the check that fails, or the reason why none can.

use crate::bound::{Bound, Cell};
use crate::case::Case;
use crate::oracle::traits::OF_MEMORY;
use crate::oracle::{Failing, Symptom};
use crate::tensor::Layout;

pub const NO_BACKEND: &str = "print(\"This script cannot show the failure, as it cannot run the backend. `opgauge check` does.\")\n";

/// Ends the script with the status by which test runners know a skip.
pub fn cannot(why: &str) -> String {
    format!(
        "print(\"This script cannot show the failure, as {why}. `opgauge check` does.\")\nraise SystemExit(77)\n"
    )
}

/// What keeps ExecuTorch's Python bindings from running the case at all. They would raise an error of their own.
pub fn obstacle(case: &Case) -> Option<String> {
    let is_odd = |id: usize| Layout::of(&case.tensors[id].order) == Layout::Permuted;
    case.inputs()
        .any(is_odd)
        .then(|| cannot("the Python bindings take no input in that dimension order"))
}

/// It reads the lists `actual` and `expected`.
pub fn of(failing: &Failing) -> String {
    let Failing { case, forecast, failure } = failing;
    if case.steps[failure.step].expects_error {
        return "raise AssertionError(\"ExecuTorch ran an invalid call\")\n".into();
    }
    let is_random = case.nodes.iter().any(|node| node.operator.is_random);
    let mut text = String::new();
    // PyTorch's is then only one of the right answers, or none of them.
    if !(is_random || forecast.unspecified || forecast.dispute.is_some()) {
        text += "torch.testing.assert_close(actual, expected, equal_nan=True)\n";
    }
    let element = element(failing).filter(|_| !forecast.wants_witness && failure.step == 0);
    let why = match failure.symptom {
        _ if is_random => Some("it depends on random draws"),
        Symptom::Flaky => Some("it comes and goes"),
        Symptom::Overrun | Symptom::Overread => Some("it takes guards around the tensors"),
        Symptom::Unwritten => Some("it takes outputs that are filled beforehand"),
        _ if failing.traits().set.meets(OF_MEMORY) => {
            Some("it needs the memory that the fixture describes")
        }
        _ if failure.step > 0 => Some("it needs the executions before this one"),
        _ if case.export.is_some_and(|it| it.methods || it.control_flow) => {
            Some("it needs the program's other methods or branches")
        }
        Symptom::Value | Symptom::ZeroSign if element.is_none() => {
            Some("what is right depends on the backend's other results")
        }
        Symptom::Shape | Symptom::Dtype if text.is_empty() => {
            Some("PyTorch's answer is no measure here")
        }
        _ => None,
    };
    text.extend(element);
    text.extend(why.map(cannot));
    text
}

/// Holds the first wrong element to its accepted range, which PyTorch's tolerances may be wider than.
pub fn element(Failing { case, failure, .. }: &Failing) -> Option<String> {
    let (evidence, names) = (failure.evidence.as_deref()?, case.names());
    let output = case.outputs.iter().position(|&id| names[id] == evidence.name)?;
    let offset = evidence.elements.iter().position(|(.., is_wrong)| *is_wrong)?;
    let (given, accepted, _) = evidence.elements[offset];
    let number = |value: f64| format!("{value:?}");
    let test = match (accepted, accepted.real()) {
        (Cell::Int(value), _) => format!("got == {value}"),
        _ if failure.symptom == Symptom::ZeroSign => {
            format!("repr(got) != \"{}\"", number(given.to_f64()))
        }
        (_, range) if !range.has_numbers() => "got != got".into(),
        (_, Bound { lo, hi, nan: false }) if lo == hi => format!("got == {}", number(lo)),
        (_, Bound { lo, hi, nan }) => format!(
            "{} <= got <= {}{}",
            number(lo),
            number(hi),
            if nan { " or got != got" } else { "" }
        ),
    };
    let tensor = match evidence.dtype.is_complex() {
        true => format!("torch.view_as_real(actual[{output}].resolve_conj())"),
        false => format!("actual[{output}]"),
    };
    let position = evidence.start + offset;
    Some(format!(
        "got = {tensor}.flatten()[{position}].item()\nassert {test}, f\"element {position} is {{got}}\"\n"
    ))
}
