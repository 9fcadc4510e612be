//! Which call writes each value of a plan and which calls read it, and new places where a rewrite needs them.

use std::collections::HashMap;
use std::ops::Range;

use crate::method::outline::{Call, Outline, callee};
use crate::program::analysis::is_in_place;
use crate::program::plan::{Instruction, Place, Plan, TensorSpec};

const VIEW: &str = "executorch_prim::et_view.default";
const ALIGNMENT: u64 = 64;

pub struct Flow<'a> {
    pub plan: &'a Plan,
    /// For each instruction.
    pub calls: Vec<Call>,
    /// For each value, the one whose memory it is. The exporter makes a view by planning it on its source.
    homes: Vec<usize>,
    /// By home.
    writers: Vec<Option<usize>>,
    /// By home, once for each mention. The method's caller reads after the last instruction.
    readers: Vec<Vec<usize>>,
}

impl<'a> Flow<'a> {
    /// `None` unless the plan is a straight line of kernel calls that writes each value once and keeps no state.
    pub fn of(plan: &'a Plan) -> Option<Self> {
        let (count, outline) = (plan.values.len(), Outline::of(plan));
        let mut flow = Self {
            plan,
            calls: Vec::new(),
            homes: (0..count).collect(),
            writers: vec![None; count],
            readers: vec![Vec::new(); count],
        };
        let mut memory = Memory { plan, is_set: vec![false; count], latest: HashMap::new() };
        plan.inputs.iter().for_each(|&input| memory.set(input));
        for (position, instruction) in plan.instructions.iter().enumerate() {
            let Instruction::Kernel { operator, .. } = *instruction else { return None };
            let mut call = Call::EMPTY;
            outline.find_call(plan, position, &mut call);
            call.operands.iter().try_for_each(|&it| flow.read(&mut memory, it, position))?;
            let name = &plan.operators[operator];
            if changes_an_operand(name) {
                return None;
            }
            for &result in &call.results {
                if memory.is_set[result] || plan.tensor(result).is_some_and(|it| it.data.is_some())
                {
                    return None;
                }
                memory.set(result);
                match name == VIEW {
                    true => flow.homes[result] = flow.homes[*call.operands.first()?],
                    false => flow.writers[result] = Some(position),
                }
            }
            flow.calls.push(call);
        }
        let end = plan.instructions.len();
        plan.outputs.iter().try_for_each(|&output| flow.read(&mut memory, output, end))?;
        Some(flow)
    }

    fn read(&mut self, memory: &mut Memory, value: usize, position: usize) -> Option<()> {
        if let Some((spec, key)) = memory.key(value).filter(|_| !memory.is_set[value]) {
            // Otherwise it is state, or a part of another tensor.
            let source = *memory.latest.get(&key).filter(|_| spec.data.is_none())?;
            let (own, other) = (&spec.meta, &self.plan.tensor(source)?.meta);
            let is_reshaped = (own.dtype(), own.len()) == (other.dtype(), other.len())
                && own.is_row_major()
                && other.is_row_major();
            (own == other || is_reshaped).then_some(())?;
            (self.homes[value], memory.is_set[value]) = (self.homes[source], true);
        }
        self.readers[self.homes[value]].push(position);
        Some(())
    }

    pub fn home(&self, value: usize) -> usize {
        self.homes[value]
    }

    pub fn writer(&self, value: usize) -> Option<usize> {
        self.writers[self.homes[value]]
    }

    pub fn readers(&self, value: usize) -> &[usize] {
        &self.readers[self.homes[value]]
    }

    /// The operator and the arguments of the instruction at this position, if there is one.
    pub fn call(&self, position: usize) -> Option<(&'a str, &'a [usize])> {
        self.plan.instructions.get(position).and_then(|_| callee(self.plan, position))
    }

    /// Fusing makes tensors live longer than was planned. Each that would now be written over a live one
    /// moves to a further arena. `calls` are those of the rewritten plan.
    pub fn replan(&self, plan: &mut Plan, calls: &[Call]) {
        let mut ends = vec![0; self.homes.len()];
        for (position, call) in calls.iter().enumerate() {
            let mentioned = call.operands.iter().chain(&call.results);
            mentioned.for_each(|&value| ends[self.homes[value]] = position);
        }
        plan.outputs.iter().for_each(|&output| ends[self.homes[output]] = calls.len());
        let span = |value: usize| {
            let spec = self.plan.tensor(value).filter(|it| !it.meta.is_empty())?;
            let Place { arena, offset } = spec.place?;
            Some(Span { arena, bytes: offset..offset + spec.meta.byte_len() as u64, value })
        };
        let (further, mut further_size) = (plan.arena_sizes.len(), 0);
        let mut live: Vec<_> = plan.inputs.iter().filter_map(|&input| span(input)).collect();
        let mut moved = HashMap::new();
        for (position, call) in calls.iter().enumerate() {
            live.retain(|it| ends[it.value] >= position);
            let born = call.results.iter().filter(|&&result| self.homes[result] == result);
            for mut own in born.filter_map(|&result| span(result)) {
                if live.iter().any(|other| own.overlaps(other)) {
                    let len = own.bytes.end - own.bytes.start;
                    (own.arena, own.bytes) = (further, 0..len);
                    while let Some(other) = live.iter().find(|other| own.overlaps(other)) {
                        let start = other.bytes.end.next_multiple_of(ALIGNMENT);
                        own.bytes = start..start + len;
                    }
                    further_size = own.bytes.end.max(further_size);
                    moved.insert(own.value, Place { arena: further, offset: own.bytes.start });
                }
                live.push(own);
            }
        }
        plan.arena_sizes.push(further_size);
        for (value, home) in self.homes.iter().enumerate() {
            if let Some((&place, spec)) = moved.get(home).zip(plan.tensor_mut(value)) {
                spec.place = spec.place.and(Some(place));
            }
        }
    }
}

/// A layer reads later than its first call did, and would see the change.
fn changes_an_operand(operator: &str) -> bool {
    let base = operator.split('.').next().unwrap_or(operator);
    let is_cache = base.starts_with("llama::") && base.contains("cache");
    is_in_place(operator) || is_cache || operator == "aten::_native_batch_norm_legit.out"
}

/// What the instructions so far have written.
struct Memory<'a> {
    plan: &'a Plan,
    is_set: Vec<bool>,
    /// By arena and offset.
    latest: HashMap<(usize, u64), usize>,
}

impl<'a> Memory<'a> {
    fn key(&self, value: usize) -> Option<(&'a TensorSpec, (usize, u64))> {
        let spec = self.plan.tensor(value).filter(|it| !it.meta.is_empty())?;
        spec.place.map(|place| (spec, (place.arena, place.offset)))
    }

    fn set(&mut self, value: usize) {
        self.is_set[value] = true;
        self.latest.extend(self.key(value).map(|(_, key)| (key, value)));
    }
}

struct Span {
    arena: usize,
    bytes: Range<u64>,
    value: usize,
}

impl Span {
    fn overlaps(&self, other: &Self) -> bool {
        let (a, b) = (&self.bytes, &other.bytes);
        self.arena == other.arena && a.start < b.end && b.start < a.end
    }
}
