//! Graphs as models have them. The results between their calls are no outputs, so passes and fusions happen.

mod exported;
mod formulas;
mod layers;
mod net;
mod quantizer;

use formulas::FORMULAS;
use layers::{IDIOMS, any_shape};
use net::{Habit, Net};
use quantizer::{GROUP, Scheme};

use super::Suite;
use super::mix::{Quantizer, Variant, is_layer};
use crate::case::{Export, Set, Signature, Step};
use crate::ops::{Operand, Scale};
use crate::oracle::{Forecast, Problem};
use crate::support::rng::Rng;
use crate::tensor::Shape;
use crate::tensor::dtype::DType;

const ATTEMPTS: usize = 20;
/// For one layer. Most idioms take only some ranks, and a run may want few of their operators.
const LAYER_ATTEMPTS: usize = 12;

/// What a case of some variant is made from.
pub struct Order<'a> {
    pub suite: &'a Suite,
    pub operator: &'static Signature,
    pub variant: Variant,
    pub scale: Scale,
    /// If given, the inputs are drawn afresh from it.
    pub refill: Option<Rng>,
}

/// `None` if the suite's operators make no such graph.
pub fn generate(rng: &mut Rng, order: &Order) -> Option<Problem> {
    (0..ATTEMPTS).find_map(|_| attempt(rng, order))
}

fn attempt(rng: &mut Rng, order: &Order) -> Option<Problem> {
    let &Order { suite, operator, variant, scale, .. } = order;
    let allows = |operator: &Signature| {
        // The exporter does not know a user's operator.
        operator.set != Set::Defined
            && suite.operators.contains(&operator)
            && !suite.mix.unwanted.contains(&operator)
    };
    let quantizer = suite
        .mix
        .quantizer
        .filter(|_| matches!(variant, Variant::Quantized | Variant::QuantizedModel));
    let is_built_in = quantizer == Some(Quantizer::BuiltIn);
    let habit = Habit {
        is_roomy: scale > Scale::Small && variant != Variant::Exported,
        is_lopsided: quantizer.is_some() && rng.percent(12),
        is_folded: is_built_in,
        is_terse: rng.percent(8),
        has_formulas: suite.mix.is_for_onnx && quantizer.is_none(),
        dtype: (suite.mix.is_for_onnx && quantizer.is_none())
            .then(|| rng.weighted(&[(8, DType::F32), (1, DType::F16), (1, DType::F64)])),
    };
    let scheme =
        rng.weighted(&[(68, Scheme::Static), (22, Scheme::Dynamic), (10, Scheme::Grouped)]);
    // The others choose scales by calls that ONNX lacks.
    let scheme = if suite.mix.is_for_onnx { Scheme::Static } else { scheme };
    let mut net = Net::new(rng, habit, &allows);
    let output = match variant {
        // It is likely to fail, and would hide whatever stood beside it.
        Variant::Exported if !suite.mix.lacking.is_empty() && rng.flag() => {
            net.case.export = Some(Export::default());
            Some(net.draw(rng.pick(&suite.mix.lacking), None)?)
        }
        Variant::Exported => {
            exported::build(&mut net, rng.pick(&suite.operators))?;
            None
        }
        _ if is_built_in
            && scheme == Scheme::Grouped
            && (variant.is_model() || operator.short_name == "linear.out") =>
        {
            Some(grouped_layer(&mut net)?)
        }
        Variant::Quantized => Some(one_layer(&mut net, operator)?),
        _ => Some(model(&mut net, operator, if quantizer.is_some() { 3 } else { 4 })),
    };
    net.case.outputs.extend(output.map(|it| it.id).filter(|&id| net.case.producer(id).is_some()));
    (!net.case.outputs.is_empty() && !net.case.nodes.is_empty()).then_some(())?;
    if !is_built_in {
        net.case.awaits_quantizer = quantizer.is_some();
        return finish(net, order);
    }
    finish(quantizer::quantized(rng, &net, scheme)?, order)
}

fn finish(mut net: Net, order: &Order) -> Option<Problem> {
    if let Some(rng) = &order.refill {
        *net = rng.clone();
        net.case.steps[0] = with_fresh_inputs(&mut net);
    }
    let mut case = net.case;
    case.drop_dead_calls();
    let forecast =
        if case.expects_error() { Forecast::default() } else { Forecast::fit(&mut case).ok()? };
    (!case.steps[0].inputs.is_empty()).then_some(Problem { case, forecast })
}

fn with_fresh_inputs(net: &mut Net) -> Step {
    let (case, fills) = (net.case.clone(), net.fills.clone());
    super::variation::fresh_step(net, &case, &fills)
}

fn grow(net: &mut Net, mut x: Operand, layers: usize) -> Operand {
    let idioms = IDIOMS.iter().chain(FORMULAS.iter().filter(|_| net.habit.has_formulas));
    let weighted: Vec<_> = idioms.map(|idiom| (idiom.weight, idiom.build)).collect();
    for _ in 0..layers {
        let layer = |net: &mut Net| net.weighted(&weighted)(net, &x).filter(|y| y.rank() > 1);
        x = (0..LAYER_ATTEMPTS).find_map(|_| net.attempt(layer)).unwrap_or(x);
    }
    x
}

/// Idioms one after another, and often a call of `operator` among them.
fn model(net: &mut Net, operator: &'static Signature, most_layers: usize) -> Operand {
    let (shape, layers) = (any_shape(net), net.size(1..=most_layers));
    let (x, before) = (net.input(&shape), net.size(0..=layers));
    let mut x = grow(net, x, before);
    if before < layers && net.case.producer(x.id).is_some() && net.percent(15) {
        net.case.outputs.push(x.id);
    }
    if is_layer(operator) && net.percent(40) {
        match (0..4).find_map(|_| net.attempt(|net| net.draw(operator, Some(&x)))) {
            Some(y) if y.dtype == net.dtype() && y.rank() > 1 && !y.shape.contains(&0) => x = y,
            // No idiom takes it further.
            Some(last) => return last,
            None => {}
        }
    }
    let y = grow(net, x, layers - before);
    net.case.outputs.retain(|&id| id != y.id);
    y
}

/// As its idiom makes it, if it has one, or else as its own generator does.
fn one_layer(net: &mut Net, operator: &'static Signature) -> Option<Operand> {
    let idiom = IDIOMS
        .iter()
        .find(|idiom| idiom.shows.contains(&operator.short_name))
        .filter(|_| net.percent(75));
    let Some(idiom) = idiom else { return net.draw(operator, None) };
    (0..4 * LAYER_ATTEMPTS).find_map(|_| {
        net.attempt(|net| {
            let shape = any_shape(net);
            let x = net.input(&shape);
            (idiom.build)(net, &x)
                .filter(|_| net.case.nodes.iter().any(|node| node.operator == operator))
        })
    })
}

/// A linear layer whose rows are whole groups.
fn grouped_layer(net: &mut Net) -> Option<Operand> {
    let (rank, features) = (net.size(2..=3), GROUP * net.size(1..=4));
    let shape: Shape = (1..rank).map(|_| net.size(1..=4)).chain([features]).collect();
    let x = net.input(&shape);
    layers::linear_block(net, &x).filter(|_| net.case.nodes[0].operator.short_name == "linear.out")
}
