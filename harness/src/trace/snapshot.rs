//! A fixture's trace as a short text that is the same on every machine.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use opgauge_runtime::internal::trace::text::Number;
use opgauge_runtime::internal::worker::Stop;
use opgauge_runtime::trace::{Event, EventKind, Level, ValueType};

use super::Reader;
use super::dump::{exact, lane_coordinates};
use super::record::run_case;
use crate::backend::Runner;
use crate::check::verdict_if_stopped;
use crate::oracle::{Problem, Symptom, Verdict};
use crate::support::rng::Rng;
use crate::tensor::Elements as _;
use crate::tensor::Typed;
use crate::tensor::dtype::part_dtype;

/// A longer list of values is cut, and gets a checksum.
const MOST_VALUES: usize = 48;
const LINE_WIDTH: usize = 100;

/// The error for a fixture that the backend declines.
#[derive(Debug)]
pub struct Unsupported(String);

impl std::fmt::Display for Unsupported {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the backend does not support the fixture: {}", self.0)
    }
}

/// The text of the fixture's trace, or `None` if its results are random or unspecified.
/// A refusal is part of the text. A crash, or a backend that cannot trace, is an error.
pub fn snapshot(
    runner: &mut dyn Runner,
    fixture: &Problem,
    timeout: Duration,
) -> Result<Option<String>> {
    let Problem { case, forecast } = fixture;
    let draws = case.nodes.iter().any(|node| node.operator.is_random);
    if forecast.unspecified || (draws && forecast.wants_witness) {
        return Ok(None);
    }
    let reply = run_case(runner, case, Level::Elements, timeout)?;
    match (&reply.stop, verdict_if_stopped(&reply, 0)) {
        (Some(Stop::NotLoaded(why)), _) => return Ok(Some(format!("Not loaded: {why}\n"))),
        (Some(Stop::Unsupported(why)), _) => {
            bail!(Unsupported(why.clone()))
        }
        (_, Some(Verdict::Fail(failure))) if failure.symptom != Symptom::Refused => {
            bail!("the backend {}: {}", failure.symptom.phrase(), failure.detail)
        }
        _ => {}
    }
    let trace = reply.trace.transpose().map_err(|why| anyhow!(why))?;
    let trace = trace.filter(|trace| !trace.is_empty()).context("the backend cannot trace")?;
    let mut printer = Printer {
        fixture,
        names: case.names(),
        text: String::new(),
        step: 0,
        open: Vec::new(),
        accesses: BTreeMap::new(),
        shown: HashMap::new(),
    };
    let mut reader = Reader::new(&trace[..], "the backend's trace");
    while let Some(packet) = reader.next()? {
        printer.add(packet.id, &packet.event)?;
    }
    printer.print_accesses()?;
    Ok(Some(printer.text))
}

/// Lanes by their coordinates and their place in a tuple, so in row-major order whichever thread came first.
type Elements = BTreeMap<(Vec<i32>, i32), (ValueType, Number)>;

struct Printer<'a> {
    fixture: &'a Problem,
    /// The fixture's name for each tensor.
    names: Vec<String>,
    text: String,
    /// How many pipelines have ended.
    step: usize,
    /// The ids and bounds of the open pipelines and calls.
    open: Vec<(i32, Vec<i32>)>,
    /// The loads, then the stores, of each name since the last event of another kind.
    accesses: BTreeMap<(i32, String), Elements>,
    /// What each name held when it was last shown.
    shown: HashMap<String, String>,
}

impl Printer<'_> {
    /// Tensor `n` of a case is value `n` of its program.
    fn tensor(&self, name: &str) -> Option<usize> {
        name.strip_prefix('v')?.parse().ok().filter(|&id| id < self.names.len())
    }

    fn name(&self, name: &str) -> String {
        self.tensor(name).map_or(name, |id| &self.names[id]).into()
    }

    fn print(&mut self, line: &str) -> Result<()> {
        Ok(writeln!(self.text, "{}{line}", "  ".repeat(self.open.len()))?)
    }

    fn add(&mut self, id: i32, event: &Event) -> Result<()> {
        let (kind, tag) = (event.kind(), event.tag());
        if let Some(value_type) = event.value_type() {
            let elements = self.accesses.entry((kind as i32, event.name().into())).or_default();
            for (lane, number) in Number::all(event).enumerate() {
                let place = (lane_coordinates(event, lane), event.value_index());
                elements.insert(place, (value_type, number));
            }
            return Ok(());
        }
        self.print_accesses()?;
        let heading = format!("{} {}", kind.name(), self.name(&event.name()));
        let sizes: Vec<_> =
            event.coordinates().iter().skip(1).step_by(2).map(|&size| size as usize).collect();
        let is_end = matches!(kind, EventKind::EndPipeline | EventKind::EndProduce);
        let ended = self.open.pop_if(|(id, _)| is_end && *id == event.parent());
        match kind {
            EventKind::BeginPipeline => {
                self.print(&heading)?;
                self.open.push((id, Vec::new()));
            }
            EventKind::Produce if !tag.is_empty() => {
                self.print(&format!("{heading} by {tag}"))?;
                self.open.push((id, event.coordinates().into()));
            }
            EventKind::EndPipeline => {
                self.step += 1;
                self.shown.clear();
                self.print(&heading)?;
            }
            // A dynamic result's size is known only now.
            EventKind::EndProduce
                if ended.is_some_and(|(_, bounds)| bounds != event.coordinates()) =>
            {
                self.print(&format!("{heading} with sizes {sizes:?}"))?;
            }
            EventKind::BeginRealization => {
                let shape = self.tensor(&event.name()).map_or(format!("{sizes:?}"), |id| {
                    Typed(self.fixture.case.tensors[id].dtype, &sizes).to_string()
                });
                self.print(&format!("{heading} {shape}"))?;
            }
            EventKind::EndRealization => self.print(&heading)?,
            EventKind::Tag if !tag.starts_with("func_type_and_dim:") => {
                self.print(&format!("{heading} {tag:?}"))?;
            }
            // Consumes and further produces show as their loads and stores.
            _ => {}
        }
        Ok(())
    }

    /// Whether the oracle accepts several values for an element, so that machines may round it differently.
    fn is_inexact(&self, name: &str, position: usize) -> bool {
        let fixture = self.fixture;
        let accepted = self.tensor(name).and_then(|id| {
            let steps = &fixture.case.steps[..self.step.min(fixture.case.steps.len())];
            let step = steps.iter().filter(|step| !step.expects_error).count();
            fixture.forecast.steps.get(step)?[id].as_ref()
        });
        accepted.is_some_and(|accepted| {
            let cell = (position < accepted.data.len()).then(|| accepted.data.get(position));
            cell.is_none_or(|cell| cell.stored_as(part_dtype(accepted.dtype)).number().is_none())
        })
    }

    fn print_accesses(&mut self) -> Result<()> {
        for ((kind, name), elements) in std::mem::take(&mut self.accesses) {
            let values =
                elements.into_values().enumerate().map(|(position, (value_type, number))| {
                    let real = match number {
                        Number::Single(value) => value.into(),
                        Number::Real(value) => value,
                        _ => f64::NAN,
                    };
                    match real.is_finite() && self.is_inexact(&name, position) {
                        true => format!("~{}", four_digits(real)),
                        false => exact(value_type, number),
                    }
                });
            let list = self.list(values.collect());
            let is_known =
                self.shown.insert(name.clone(), list.clone()).is_some_and(|old| old == list);
            let name = self.name(&name);
            self.print(&match kind == EventKind::Load as i32 {
                true if is_known => format!("Load {name}"),
                true => format!("Load {name} = {list}"),
                false => format!("Store {name} = {list}"),
            })?;
        }
        Ok(())
    }

    fn list(&self, mut values: Vec<String>) -> String {
        if values.len() > MOST_VALUES {
            let rest = values.split_off(MOST_VALUES);
            let checksum = Rng::new(0, &rest.join(","), 0).next() as u32;
            values.push(format!("and {} more with checksum {checksum:08x}", rest.len()));
        }
        let mut lines: Vec<String> = Vec::new();
        for value in values {
            match lines.last_mut().filter(|line| line.len() + value.len() + 20 < LINE_WIDTH) {
                Some(line) => line.extend([", ", &value]),
                None => lines.push(value),
            }
        }
        format!("[{}]", lines.join(&format!(",\n{}", "  ".repeat(self.open.len() + 2))))
    }
}

fn four_digits(value: f64) -> String {
    let scientific = format!("{:.3e}", value + 0.0);
    match scientific.parse::<f64>() {
        Ok(rounded) if rounded == 0.0 || (1e-4..1e7).contains(&rounded.abs()) => {
            rounded.to_string()
        }
        _ => scientific,
    }
}
