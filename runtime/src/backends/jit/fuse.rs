//! Rewrites a plan so that each chain of elementwise calls is one call.

use std::collections::HashMap;

use super::elementwise::OPERATORS;
use super::map::{Definition, Link};
use crate::DType;
use crate::program::plan::{Instruction, Plan, Value};

/// A longer chain is cut, so that no kernel is slow to compile.
const MOST_LINKS: usize = 16;

/// The name of a fused operator, and its links.
type Chain = (String, Vec<Link>);

/// An elementwise call.
struct Member<'a> {
    name: &'a str,
    define: Definition,
    /// Without the output and the slot for the result, which repeats it.
    args: &'a [usize],
    out: usize,
}

fn member<'a>(plan: &'a Plan, instruction: &'a Instruction) -> Option<Member<'a>> {
    let Instruction::Kernel { operator, args } = instruction else { return None };
    let &(name, define) = OPERATORS.iter().find(|(name, _)| *name == plan.operators[*operator])?;
    let (args, &[out, again]) = args.split_last_chunk()?;
    (out == again && plan.tensor(out).is_some()).then_some(Member { name, define, args, out })
}

/// How often each value is mentioned, or nothing if the plan has control flow, which could enter a
/// chain half-way.
fn mentions(plan: &Plan) -> Option<Vec<usize>> {
    let mut counts = vec![0; plan.values.len()];
    let mut count = |&value: &usize| counts[value] += 1;
    for instruction in &plan.instructions {
        match instruction {
            Instruction::Kernel { args, .. } | Instruction::Delegate { args, .. } => {
                args.iter().for_each(&mut count);
            }
            Instruction::Free { value } => count(value),
            Instruction::Move { .. } | Instruction::JumpFalse { .. } => return None,
        }
    }
    for value in &plan.values {
        if let Value::Tensors(items) = value {
            items.iter().flatten().for_each(&mut count);
        }
    }
    plan.inputs.iter().chain(&plan.outputs).for_each(count);
    Some(counts)
}

/// A result's dtype and sizes, and whether those are only bounds.
type Declared = (DType, Vec<usize>, bool);

/// All that tells two links of one operator apart.
fn form_of(link: &Link) -> (Vec<Option<usize>>, Option<Declared>) {
    let declared = link.declared.as_ref();
    let declared = declared.map(|spec| (spec.meta.dtype(), spec.meta.sizes().into(), spec.dynamic));
    (link.positions.clone(), declared)
}

/// The new plan, and the fused operators that it calls; nothing if there is no chain.
pub fn chains(plan: &Plan) -> Option<(Plan, Vec<Chain>)> {
    let mentions = (plan.instructions.len() > 1).then(|| mentions(plan))??;
    let calls: Vec<_> = plan.instructions.iter().map(|call| (call, member(plan, call))).collect();
    // Only the next call may read a result that is never stored.
    let feeds = |first: &Member, second: &Member| {
        let reads = second.args.iter().filter(|&&arg| arg == first.out).count();
        reads > 0 && mentions[first.out] == 2 + reads
    };
    let runs = calls.chunk_by(|(_, first), (_, second)| {
        first.as_ref().zip(second.as_ref()).is_some_and(|(first, second)| feeds(first, second))
    });

    let (mut fused, mut chains) = (Plan { instructions: Vec::new(), ..plan.clone() }, Vec::new());
    let mut operators = HashMap::new();
    for run in runs.flat_map(|run| run.chunks(MOST_LINKS)) {
        if let [(alone, _)] = run {
            fused.instructions.push((*alone).clone());
            continue;
        }
        let members: Vec<_> = run.iter().filter_map(|(_, member)| member.as_ref()).collect();
        let (mut args, mut links, mut previous) = (Vec::new(), Vec::new(), None);
        for member in &members {
            let place = |&arg: &usize| {
                (Some(arg) != previous).then(|| {
                    args.push(arg);
                    args.len() - 1
                })
            };
            let positions = member.args.iter().map(place).collect();
            let is_last = links.len() + 1 == members.len();
            let declared = plan.tensor(member.out).filter(|_| !is_last).cloned();
            links.push(Link { define: member.define, positions, declared });
            previous = Some(member.out);
        }
        args.extend([previous?; 2]);
        let names: Vec<_> =
            members.iter().map(|one| one.name.trim_start_matches("aten::")).collect();
        // Equal chains are one operator, so that a profile adds them up.
        let form = (names.join(","), links.iter().map(form_of).collect::<Vec<_>>());
        let operator = *operators.entry(form).or_insert_with_key(|(names, _)| {
            let name = format!("jit::chain{}({names})", chains.len());
            fused.operators.push(name.clone());
            chains.push((name, links));
            fused.operators.len() - 1
        });
        fused.instructions.push(Instruction::Kernel { operator, args });
    }
    (!chains.is_empty()).then_some((fused, chains))
}
