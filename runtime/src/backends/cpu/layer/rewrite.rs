//! Rewrites a plan so that each layer is one call.

use std::collections::HashMap;

use super::Layer;
use super::constants::Known;
use super::flow::Flow;
use super::pattern::{Match, Matcher, PRODUCTS};
use crate::backends::cpu::machine::Machine;
use crate::method::outline::Call;
use crate::program::plan::{Instruction, Plan, Value};
use crate::{MethodOptions, Program, TensorMeta};

/// The new plan and its layers, or nothing if it has none. The operators that it adds come last.
pub fn fuse(
    machine: Machine,
    program: &Program,
    plan: &Plan,
    options: &MethodOptions,
) -> Option<(Plan, Vec<Layer>)> {
    plan.operators.iter().find(|name| PRODUCTS.contains(&name.as_str()))?;
    plan.check_memory(options.memory_limit).ok()?;
    let (flow, count) = (&Flow::of(plan)?, plan.instructions.len());
    let known = Known { flow, program, external_data: options.external_data.as_ref() };
    let mut matcher =
        Matcher { known, machine, is_taken: vec![false; count], room: options.memory_limit };
    let matches: Vec<_> = (0..count).filter_map(|position| matcher.find(position)).collect();
    matches.first()?;

    let mut fused = Plan { instructions: Vec::new(), ..plan.clone() };
    let mut lines: Vec<_> =
        plan.instructions.iter().cloned().zip(flow.calls.iter().cloned()).map(Some).collect();
    for (number, found) in matches.iter().enumerate() {
        found.chain.iter().for_each(|&position| lines[position] = None);
        // Only there does it have all its operands.
        lines[*found.chain.last()?] = Some(line_of(flow, found, number, &mut fused));
    }
    let mut mentions = vec![0; plan.values.len()];
    let operands = lines.iter().flatten().flat_map(|(_, call)| &call.operands);
    operands.chain(&plan.outputs).for_each(|&value| mentions[flow.home(value)] += 1);
    let mut absorbed: Vec<_> = matches.iter().flat_map(|found| found.absorbed.clone()).collect();
    absorbed.sort_unstable();
    for &position in absorbed.iter().rev() {
        let is_unread =
            |(_, call): &mut (_, Call)| call.results.iter().all(|&it| mentions[it] == 0);
        if let Some((_, call)) = lines[position].take_if(is_unread) {
            call.operands.iter().for_each(|&value| mentions[flow.home(value)] -= 1);
        }
    }
    put_channels_last(&matches, &mentions, &mut fused);

    let calls: Vec<_>;
    (fused.instructions, calls) = lines.into_iter().flatten().unzip();
    flow.replan(&mut fused, &calls);
    fused.check_memory(matcher.room).ok()?;
    Some((fused, matches.into_iter().map(|found| found.layer).collect()))
}

/// Layers of the same calls are one operator, so that a profile adds them up.
fn line_of(flow: &Flow, found: &Match, number: usize, fused: &mut Plan) -> (Instruction, Call) {
    let names = found.chain.iter().filter_map(|&at| flow.call(at)?.0.split([':', '.']).nth(2));
    let name = format!("cpu::layer({})", names.collect::<Vec<_>>().join(","));
    let first = flow.plan.operators.len();
    let operator =
        first + fused.operators[first..].iter().take_while(|other| **other != name).count();
    if operator == fused.operators.len() {
        fused.operators.push(name);
    }
    let operands: Vec<_> = [found.input].into_iter().chain(found.residual).collect();
    let args = [&[fused.values.len()], &operands[..], &[found.output; 2]].concat();
    fused.values.push(Value::Int(number as i64));
    (Instruction::Kernel { operator, args }, Call { operands, results: vec![found.output] })
}

/// For each output of a layer that only layers read, and in its own shape.
fn put_channels_last(matches: &[Match], mentions: &[usize], fused: &mut Plan) {
    let mut reads = HashMap::<usize, usize>::new();
    for Match { layer, input, residual, .. } in matches {
        for (value, shape) in
            [(*input, layer.input)].into_iter().chain(residual.zip(Some(layer.output)))
        {
            let is_own = fused.tensor(value).is_some_and(|spec| shape.is_that_of(&spec.meta));
            *reads.entry(value).or_default() += usize::from(is_own);
        }
    }
    for Match { layer, output, .. } in matches {
        if let Some(spec) = fused.tensor_mut(*output)
            && reads.get(output) == Some(&mentions[*output])
            && layer.output.is_that_of(&spec.meta)
        {
            let order: Vec<_> =
                [0].into_iter().chain(2..spec.meta.rank() as u8).chain([1]).collect();
            spec.meta = TensorMeta::with_dim_order(spec.meta.dtype(), spec.meta.sizes(), &order)
                .expect("only the order differs");
        }
    }
}
