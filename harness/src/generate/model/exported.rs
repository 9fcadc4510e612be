//! What only the real exporter makes: control flow, sizes that vary or depend on data, state, and methods.

use super::layers::{activation, any_shape, near_identity};
use super::net::Net;
use super::{grow, with_fresh_inputs};
use crate::case::{Arg, Export, Keep, Signature, Source, resized};
use crate::ops::{Fill, Operand, args};
use crate::oracle::Forecast;
use crate::tensor::dtype::DType;

/// Beside its layers it has a call of `operator`, so that the exporter meets each in time.
pub fn build(net: &mut Net, operator: &'static Signature) -> Option<()> {
    net.case.export = Some(Export { methods: net.percent(15), ..Export::default() });
    if net.percent(20) {
        return varying_size(net);
    }
    if !(operator.is_primitive() || operator.is_random)
        && let Some(result) = (0..4).find_map(|_| net.attempt(|net| net.draw(operator, None)))
    {
        net.case.outputs.push(result.id);
    }
    type Feature = fn(&mut Net, &Operand) -> Option<Operand>;
    let feature =
        net.pick::<Feature>(&[branches, selection, state, |net, x| Some(grow(net, x.clone(), 2))]);
    net.attempt(|net| {
        let (shape, layers) = (any_shape(net), usize::from(net.percent(20)));
        let x = net.input(&shape);
        let x = grow(net, x, layers);
        let y = feature(net, &x).filter(|y| net.case.producer(y.id).is_some())?;
        net.case.outputs.push(y.id);
        Some(())
    });
    if net.case.has_state() {
        let steps = [with_fresh_inputs(net), with_fresh_inputs(net)];
        net.case.steps.extend(steps);
    }
    Some(())
}

fn elementwise(net: &mut Net, x: &Operand) -> Option<Operand> {
    let layer = net.pick(&[activation, near_identity]);
    (0..4).find_map(|_| net.attempt(|net| layer(net, x)))
}

/// Choices between two branches, one after another or side by side.
fn branches(net: &mut Net, x: &Operand) -> Option<Operand> {
    net.case.export.as_mut()?.control_flow = true;
    let choose = |net: &mut Net, x: &Operand| {
        let (total, name) = (
            net.call("sum.IntList_out", args![x, Arg::None])?,
            net.pick(&["gt.Scalar_out", "lt.Scalar_out"]),
        );
        let condition = net.call(name, args![total, 0])?;
        let args = args![condition, elementwise(net, x)?, elementwise(net, x)?];
        net.call("where.self_out", args)
    };
    let mut last = choose(net, x)?;
    for _ in 0..net.size(0..=2) {
        let is_beside = net.percent(60);
        net.case.outputs.extend(is_beside.then_some(last.id));
        last = choose(net, if is_beside { x } else { &last })?;
    }
    Some(last)
}

/// A result whose size depends on the data, and what reads it.
fn selection(net: &mut Net, x: &Operand) -> Option<Operand> {
    let mask = net.call("gt.Scalar_out", args![x, 0.25])?;
    let chosen = if net.percent(65) {
        net.call("nonzero.out", args![mask])
    } else {
        net.call("masked_select.out", args![x, mask])
    }?;
    let chosen =
        net.values[chosen.id].as_ref().is_some_and(|it| !it.is_empty()).then_some(chosen)?;
    match net.below(4) {
        0 => Some(chosen),
        1 => net.call("mul.Scalar_out", args![chosen, 2]),
        2 => net.call("sum.IntList_out", args![chosen, vec![0i64]]),
        _ => {
            let row = Fill::Ints(0, 9).array(net, chosen.dtype, &chosen.resized(0, 1));
            let row = net.leaf(row, Source::Constant);
            net.call("cat.out", args![vec![chosen, row]])
        }
    }
}

/// A buffer that gathers the inputs. The result is made from it as it was, or as it becomes.
fn state(net: &mut Net, x: &Operand) -> Option<Operand> {
    let contents = Fill::Reals(-1.0, 1.0).array(net, DType::F32, &x.shape);
    let buffer = net.leaf(contents, Source::State);
    let earlier = net.flag().then(|| elementwise(net, &buffer)).flatten();
    let sum = net.call("add.out", args![&buffer, x])?;
    net.results("copy_", args![&buffer, &sum])?;
    earlier.or_else(|| elementwise(net, &sum))
}

/// A model whose batch is dynamic, and perhaps a multiple of something. Then some sizes must be refused.
fn varying_size(net: &mut Net) -> Option<()> {
    let (factor, times, mut shape) = (net.pick(&[1, 1, 2, 3, 4]), net.size(3..=4), any_shape(net));
    shape[0] = factor * times;
    let (x, layers, is_refused) = (net.input(&shape), net.size(1..=2), factor > 1 && net.flag());
    // A size is refused before any call, so the plainest will do.
    let y = is_refused
        .then(|| net.call("relu.out", args![&x]))
        .flatten()
        .unwrap_or_else(|| grow(net, x, layers));
    net.case.outputs.push(y.id);
    net.case.export.as_mut()?.multiple_of = (factor > 1).then_some(factor);
    let (mut step, size) =
        (with_fresh_inputs(net), factor * net.size(1..=times - 1) + usize::from(is_refused));
    for input in &mut step.inputs {
        *input = (input.shape.first() == Some(&shape[0]))
            .then(|| resized(input, 0, size, Keep::Start))?;
    }
    net.case.steps.push(step);
    if is_refused {
        // The results are declared for both sizes, and then only the odd one is kept.
        Forecast::fit(&mut net.case).ok()?;
        net.case.steps.remove(0);
        net.case.steps[0].expects_error = true;
    }
    Some(())
}
