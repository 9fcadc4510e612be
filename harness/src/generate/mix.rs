//! Which cases of a suite are single calls, and which are graphs as models have them.

use crate::case::{Kind, Results, Set, Signature};
use crate::ops::Operator;
use crate::support::rng::Rng;
use crate::tensor::dtype::DType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variant {
    Plain,
    /// The same calls with weights and no side results. A partitioner may take no other form.
    Layer,
    /// One layer between the stages of quantization.
    Quantized,
    Model,
    QuantizedModel,
    /// A model for the real exporter, with what only that makes: control flow, constraints and methods.
    Exported,
}

impl Variant {
    /// What a case's name ends in.
    pub fn mark(self) -> &'static str {
        match self {
            Self::Plain => "",
            Self::Layer => "w",
            Self::Quantized => "q",
            Self::Model => "m",
            Self::QuantizedModel => "qm",
            Self::Exported => "e",
        }
    }

    pub fn is_model(self) -> bool {
        matches!(self, Self::Model | Self::QuantizedModel | Self::Exported)
    }
}

/// Who quantizes a graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quantizer {
    BuiltIn,
    Backends,
}

/// By default every case is plain.
#[derive(Clone, Debug, Default)]
pub struct Mix {
    pub rewrites_graphs: bool,
    /// ONNX has no layouts, and its runtimes rewrite whole formulas.
    pub is_for_onnx: bool,
    pub quantizer: Option<Quantizer>,
    pub only_quantized: bool,
    pub only_models: bool,
    /// The share of the random graphs that give their place to an exported model.
    pub exported: f64,
    /// Those of which the backend has no kernel. Half of the exported cases are one such call.
    pub lacking: Vec<&'static Signature>,
    /// The operators that no model may have.
    pub unwanted: Vec<&'static Signature>,
}

const FOR_DELEGATES: [(usize, Variant); 5] = [
    (25, Variant::Plain),
    (25, Variant::Layer),
    (20, Variant::Quantized),
    (15, Variant::Model),
    (15, Variant::QuantizedModel),
];

/// A model costs as much as ten single calls.
const FOR_ONNX: [(usize, Variant); 5] = [
    (70, Variant::Plain),
    (20, Variant::Layer),
    (1, Variant::Quantized),
    (8, Variant::Model),
    (1, Variant::QuantizedModel),
];

impl Mix {
    pub fn is_plain(&self) -> bool {
        !(self.rewrites_graphs || self.is_for_onnx || self.has_only_graphs())
            && self.exported == 0.0
    }

    pub fn has_only_graphs(&self) -> bool {
        self.only_quantized || self.only_models
    }

    /// A delegate's plain cases are the same with a quantizer and without, since records name them.
    pub fn variant(
        &self,
        rng: &mut Rng,
        operator: &Signature,
        is_graph: impl FnOnce() -> bool,
    ) -> Variant {
        use Variant::*;
        let quantizes = self.quantizer.is_some();
        let variant = match (self.only_quantized, self.only_models) {
            (true, true) => QuantizedModel,
            (true, false) if operator.set == Set::Quantized => Plain,
            (true, false) => rng.pick(&[Quantized, QuantizedModel]),
            (false, true) if self.exported > 0.0 => Exported,
            (false, true) => rng.pick(&[Model, QuantizedModel]),
            _ if self.rewrites_graphs => rng.weighted(&FOR_DELEGATES),
            _ if self.is_for_onnx => rng.weighted(&FOR_ONNX),
            _ if rng.unit() < self.exported && is_graph() => Exported,
            _ => Plain,
        };
        match variant {
            Quantized if !(quantizes && is_layer(operator)) => Layer,
            QuantizedModel if !quantizes => Model,
            other => other,
        }
    }
}

/// Whether a model can have the operator, and so a quantized one between its stages.
pub fn is_layer(operator: &Signature) -> bool {
    let takes = |kinds: &[Kind]| operator.parameters.iter().any(|it| kinds.contains(&it.kind));
    matches!(operator.set, Set::Portable | Set::Optimized | Set::Layers)
        && matches!(operator.results, Results::Fixed(_) | Results::List)
        && Operator::of(operator).dtypes.contains(DType::F32)
        && takes(&[Kind::Tensor, Kind::Tensors])
        && !(takes(&[Kind::Buffer]) || operator.is_random)
}
