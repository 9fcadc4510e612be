//! Runs a model once with every result as an output, so that each call can be judged as it happened.
//!
//! The program stays the user's own. Only its memory plan and its list of outputs are replaced.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::Result;
use opgauge_runtime::internal::field;
use opgauge_runtime::internal::plan::{Instruction, Place, Plan, Value};
use opgauge_runtime::internal::worker::{File, Request, Stop};
use opgauge_runtime::{OwnKernels, Tensor};

use crate::backend::{Limits, Runner};
use crate::case::{Poison, Signature};
use crate::check::verdict_if_stopped;
use crate::format::pte::Model;
use crate::format::pte::calls::{spread, tensor_index, written};
use crate::format::pte::patch::Flat;
use crate::ops::Operators;
use crate::oracle::{Failure, Symptom, Verdict};

/// Untouched bytes on both sides of each tensor, which also keep it aligned.
const GUARD: u64 = 64;
/// Segments keep their offset within a page, as runtimes map them.
const PAGE: usize = 4096;
const POISON: u8 = Poison::Huge as u8;

/// What the backend gave, by the index of the value.
pub type Observed = HashMap<usize, Tensor>;

/// What came of the run with every result as an output.
#[derive(Default)]
pub struct Exposure {
    /// Empty if the method branches, needs too much memory, falls back, does not finish, or writes where it should not.
    pub observed: Observed,
    /// A crash or a stray write. A refusal or a hang may be due to the further memory and outputs.
    pub failure: Option<Failure>,
}

pub fn observe(model: &Model, runner: &mut dyn Runner, limits: Limits) -> Result<Exposure> {
    let layout = Layout::of(&model.plan).filter(|it| it.sizes.iter().sum::<u64>() <= limits.memory);
    let method = model.program.method_names().position(|name| name == model.method);
    let rewritten = layout.zip(method).and_then(|(it, at)| Some((it.rewrite(model, at)?, it)));
    let Some((program, layout)) = rewritten else { return Ok(Exposure::default()) };
    let poison = Some(POISON).filter(|_| !layout.reads_blank_memory);
    // The run cannot tell which calls fell back, so if any did, each must be run alone.
    let request = Request {
        program: File::Bytes(&program),
        poison,
        own_kernels: OwnKernels::All,
        ..model.request(limits.memory)
    };
    let mut reply = runner.run(&request, limits.timeout)?;
    let arena = reply.memory.as_ref().filter(|_| poison.is_some());
    let failure = match &reply.stop {
        Some(Stop::Crashed(_)) => verdict_if_stopped(&reply, 0).and_then(Verdict::failure),
        None if arena.is_some_and(|arena| !layout.guards_hold(arena)) => {
            Some(Failure::new(Symptom::Overrun, 0, "it wrote between two tensors".into()))
        }
        _ => None,
    };
    let is_sound = reply.stop.is_none() && failure.is_none();
    let outputs = reply.executions.pop().filter(|it| is_sound && it.len() == layout.outputs.len());
    let observed = layout.outputs.into_iter().zip(outputs.into_iter().flatten()).collect();
    Ok(Exposure { observed, failure })
}

/// A memory plan in which nothing is reused.
struct Layout {
    /// By the index of the tensor.
    places: Vec<Option<Place>>,
    sizes: Vec<u64>,
    /// Where the guards of the first arena start.
    guards: Vec<u64>,
    outputs: Vec<usize>,
    /// A buffer with no initial contents is read, so memory must start as zeros.
    reads_blank_memory: bool,
}

impl Layout {
    fn of(plan: &Plan) -> Option<Self> {
        let index = |value: usize| tensor_index(&plan.values, value);
        let span = |tensor: usize| -> Option<(usize, Range<u64>)> {
            let Place { arena, offset } = plan.tensors[tensor].place?;
            Some((arena, offset..offset + plan.tensors[tensor].meta.byte_len() as u64))
        };
        // A view of fixed shape has no call. It is read without being written, and lies in its base.
        let mut bases: Vec<Option<usize>> = vec![None; plan.tensors.len()];
        let mut filled: Vec<_> = (0..bases.len())
            .filter(|&tensor| plan.tensors[tensor].data.is_some())
            .chain(plan.inputs.iter().filter_map(|&value| index(value)))
            .collect();
        filled.iter().for_each(|&tensor| bases[tensor] = Some(tensor));
        let (mut writes, mut results) = (vec![0; bases.len()], Vec::new());
        let mut reads_blank_memory = false;
        for instruction in &plan.instructions {
            let Instruction::Kernel { operator, args } = instruction else { return None };
            let name = &plan.operators[*operator];
            let (signature, own) =
                (Operators::table().named(name), written(&plan.values, name, args));
            let given =
                &args[..signature.map_or(args.len(), |it| it.parameters.len().min(args.len()))];
            let operands = given.iter().flat_map(|&value| spread(&plan.values, value));
            let operands: Vec<_> =
                operands.filter(|value| signature.is_some() || !own.contains(value)).collect();
            for tensor in operands.iter().filter_map(|&value| index(value)) {
                let Some((arena, inner)) = span(tensor).filter(|_| bases[tensor].is_none()) else {
                    continue;
                };
                let holds = |other: &usize| {
                    span(*other).is_some_and(|(its, outer)| {
                        its == arena && outer.start <= inner.start && inner.end <= outer.end
                    })
                };
                let base = filled.iter().copied().rfind(holds);
                reads_blank_memory |= base.is_none() && !inner.is_empty();
                bases[tensor] = base.or(Some(tensor));
                filled.extend(base.is_none().then_some(tensor));
            }
            for (value, tensor) in own.iter().filter_map(|&value| Some((value, index(value)?))) {
                let base = *bases[tensor].get_or_insert(tensor);
                // What is changed in place shows only its last contents.
                writes[base] += if operands.contains(&value) { 2 } else { 1 };
                filled.push(base);
                if !signature.is_some_and(Signature::is_primitive) {
                    results.push((value, base));
                }
            }
        }
        let outputs = results.into_iter().filter(|&(_, base)| writes[base] == 1);
        let mut layout = Self {
            places: vec![None; bases.len()],
            sizes: vec![GUARD; plan.arena_sizes.len()],
            guards: vec![0],
            outputs: outputs.map(|(value, _)| value).collect(),
            reads_blank_memory,
        };
        let base_of = |tensor: usize| bases[tensor].unwrap_or(tensor);
        for tensor in (0..bases.len()).filter(|&tensor| base_of(tensor) == tensor) {
            let Some((arena, old)) = span(tensor) else { continue };
            let (offset, end) = (layout.sizes[arena], layout.sizes[arena] + old.end - old.start);
            layout.places[tensor] = Some(Place { arena, offset });
            layout.guards.extend((arena == 0).then_some(end));
            layout.sizes[arena] = end.next_multiple_of(GUARD) + GUARD;
        }
        for tensor in (0..bases.len()).filter(|&tensor| base_of(tensor) != tensor) {
            let (base, Place { arena, offset }) =
                (base_of(tensor), layout.places[base_of(tensor)]?);
            let offset = offset + span(tensor)?.1.start - span(base)?.1.start;
            layout.places[tensor] = Some(Place { arena, offset });
        }
        Some(layout)
    }

    fn guards_hold(&self, arena: &[u8]) -> bool {
        let guard = |&start: &u64| arena.get(start as usize..(start + GUARD) as usize);
        self.guards.iter().filter_map(guard).flatten().all(|&byte| byte == POISON)
    }

    /// A FlatBuffer's offsets point forwards, so new tables go at its end, and old fields are aimed at them.
    fn rewrite(&self, model: &Model, method: usize) -> Option<Vec<u8>> {
        let file = model.program.bytes();
        let number = |at: usize| Some(u64::from_le_bytes(*file.get(at..)?.first_chunk()?) as usize);
        let has_header = file.get(8..12) == Some(b"eh00");
        let (len, segments) = if has_header { (number(16)?, number(24)?) } else { (file.len(), 0) };
        let mut flat = Flat(file.get(..len)?.to_vec());
        let methods = flat.field(flat.target(0)?, field::program::METHODS)?;
        let method = flat.item(methods, method)?;
        let values = flat.field(method, field::method::VALUES)?;
        let vtable = flat.append(&[10u16, 16, 4, 8, 12].map(u16::to_le_bytes).concat());
        for (value, contents) in model.plan.values.iter().enumerate() {
            let &Value::Tensor(index) = contents else { continue };
            let Some(Place { arena, offset }) = self.places[index] else { continue };
            let tensor = flat.target(flat.field(flat.item(values, value)?, 1)?)?;
            let back = flat.next_start() - vtable;
            let words = [back as u32, arena as u32 + 1, offset as u32, (offset >> 32) as u32];
            let allocation = flat.field(tensor, field::tensor::ALLOCATION)?;
            flat.replace(allocation, &words.map(u32::to_le_bytes).concat())?;
        }
        let outputs = [self.outputs.len()].into_iter().chain(self.outputs.iter().copied());
        let outputs: Vec<_> = outputs.flat_map(|word| (word as u32).to_le_bytes()).collect();
        flat.replace(flat.field(method, field::method::OUTPUTS)?, &outputs)?;
        let mut sizes = (self.sizes.len() as u32 + 1).to_le_bytes().to_vec();
        sizes.extend([0].iter().chain(&self.sizes).flat_map(|size| size.to_le_bytes()));
        flat.replace(flat.field(method, field::method::ARENA_SIZES)?, &sizes)?;

        let mut program = flat.0;
        let len = program.len();
        if has_header {
            program[16..24].copy_from_slice(&(len as u64).to_le_bytes());
        }
        if segments > 0 {
            let start = len.next_multiple_of(PAGE) + segments % PAGE;
            program[24..32].copy_from_slice(&(start as u64).to_le_bytes());
            program.resize(start, 0);
            program.extend(file.get(segments..)?);
        }
        Some(program)
    }
}
