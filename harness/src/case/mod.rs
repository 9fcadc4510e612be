//! A test case as plain data: tensors, operator calls, and the inputs of each execution.

mod edit;
mod export;
mod graph;
mod lex;
mod memory;
mod parse;
mod print;
mod quantized;
mod recipe;
mod signature;

pub use edit::{Keep, Knob, redraw, resized};
pub use export::Export;
pub use memory::{Memory, Placement, Poison, View};
pub use parse::{MAX_FIXTURE_BYTES, parse};
pub use print::ramp;
pub use signature::{Kind, Parameter, Results, Role, Set, Signature, Stage};

use opgauge_runtime::Tensor;

use crate::tensor::dtype::DType;
use crate::tensor::{Array, Few, Number, Order, Shape, element_count, row_major};

/// The most elements that one tensor of a case may have.
pub const MAX_ELEMENTS: usize = 1 << 26;

/// A position in [`Case::tensors`].
pub type TensorId = usize;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Case {
    pub tensors: Vec<Declared>,
    pub nodes: Vec<Node>,
    pub outputs: Vec<TensorId>,
    /// Executions of one loaded method; at least one.
    pub steps: Vec<Step>,
    pub memory: Memory,
    /// It goes through ExecuTorch's exporter, on a backend that has that.
    pub export: Option<Export>,
    /// It stands for the graph that the backend's own quantizer makes of it.
    pub awaits_quantizer: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Declared {
    /// Empty until a fixture names it.
    pub name: String,
    pub dtype: DType,
    /// For a dynamic tensor, upper bounds.
    pub shape: Shape,
    pub order: Order,
    pub dynamic: bool,
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Input,
    Constant(Array),
    /// A mutable buffer, with its first contents. It persists between executions.
    State(Array),
    Result,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub operator: &'static Signature,
    /// One for each parameter, of the kind that the signature names.
    pub args: Vec<Arg>,
    pub results: Vec<TensorId>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Step {
    /// In the order in which the inputs are declared.
    pub inputs: Vec<Array>,
    /// Values that a fixture pins, beside what the oracle accepts.
    pub expected: Vec<(TensorId, Array)>,
    /// The call is invalid, and the backend must refuse it.
    pub expects_error: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Arg {
    None,
    Bool(bool),
    Number(Number),
    Text(String),
    Tensor(TensorId),
    Ints(Vec<i64>),
    Floats(Vec<f64>),
    Bools(Vec<bool>),
    Tensors(Vec<Option<TensorId>>),
}

impl Arg {
    pub fn tensors(&self) -> impl Iterator<Item = TensorId> + '_ {
        let (one, many) = match self {
            Self::Tensor(id) => (Some(*id), &[][..]),
            Self::Tensors(ids) => (None, &ids[..]),
            _ => (None, &[][..]),
        };
        one.into_iter().chain(many.iter().flatten().copied())
    }

    pub fn rename(&mut self, new_id: impl Fn(TensorId) -> TensorId) {
        match self {
            Self::Tensor(id) => *id = new_id(*id),
            Self::Tensors(ids) => ids.iter_mut().flatten().for_each(|id| *id = new_id(*id)),
            _ => {}
        }
    }
}

impl Node {
    /// The tensors that it reads.
    pub fn operands(&self) -> impl Iterator<Item = TensorId> + '_ {
        self.args.iter().flat_map(Arg::tensors)
    }

    /// The tensors that it writes: its results, then the buffers that it changes in place.
    pub fn written(&self) -> impl Iterator<Item = TensorId> + '_ {
        let args = self.operator.parameters.iter().zip(&self.args);
        let buffers = args
            .filter(|(parameter, _)| parameter.kind == Kind::Buffer)
            .flat_map(|(_, arg)| arg.tensors());
        self.results.iter().copied().chain(buffers)
    }

    /// The tensor whose dtype stands for the call: the first operand that holds data, else the result.
    pub fn subject(&self) -> Option<TensorId> {
        let args = self.operator.parameters.iter().zip(&self.args);
        let data = args
            .filter(|(parameter, _)| !parameter.steers() && parameter.dtype.is_none())
            .flat_map(|(_, arg)| arg.tensors());
        data.chain(self.results.iter().copied()).next()
    }

    /// The operand that a model would compute, where the others may be its weights.
    pub fn activation(&self) -> Option<TensorId> {
        let args = self.operator.parameters.iter().zip(&self.args);
        args.filter(|(parameter, _)| parameter.role != Role::Weight)
            .flat_map(|(_, arg)| arg.tensors())
            .next()
    }
}

impl Declared {
    /// A static, row-major tensor.
    pub fn new(dtype: DType, shape: &[usize], source: Source) -> Self {
        Self {
            name: String::new(),
            dtype,
            shape: shape.into(),
            order: row_major(shape.len()),
            dynamic: false,
            source,
        }
    }

    pub fn byte_len(&self) -> usize {
        element_count(&self.shape) * self.dtype.size()
    }
}

impl Case {
    pub fn inputs(&self) -> impl Iterator<Item = TensorId> + '_ {
        (0..self.tensors.len()).filter(|&id| matches!(self.tensors[id].source, Source::Input))
    }

    fn input_position(&self, id: TensorId) -> usize {
        self.inputs().take_while(|&input| input < id).count()
    }

    /// The contents that the case gives a tensor: one array for each step of an input, one for a
    /// constant or a state, none for a result.
    pub fn contents(&self, id: TensorId) -> Few<&Array> {
        match &self.tensors[id].source {
            Source::Input => {
                let position = self.input_position(id);
                self.steps.iter().map(|step| &step.inputs[position]).collect()
            }
            Source::Constant(array) | Source::State(array) => Few::from_slice(&[array]),
            Source::Result => Few::new(),
        }
    }

    pub fn contents_mut(&mut self, id: TensorId) -> Vec<&mut Array> {
        let position = self.input_position(id);
        match &mut self.tensors[id].source {
            Source::Input => self.steps.iter_mut().map(|step| &mut step.inputs[position]).collect(),
            Source::Constant(array) | Source::State(array) => vec![array],
            Source::Result => Vec::new(),
        }
    }

    /// Makes a tensor an input that holds `contents` in every step.
    pub fn make_input(&mut self, id: TensorId, contents: &Array) {
        let position = self.input_position(id);
        self.steps.iter_mut().for_each(|step| step.inputs.insert(position, contents.clone()));
        let declared = &mut self.tensors[id];
        (declared.source, declared.shape, declared.dynamic) =
            (Source::Input, contents.shape.clone(), false);
    }

    /// One step's inputs, each in the dimension order that the program declares.
    pub fn input_tensors(&self, step: usize) -> Vec<Tensor> {
        self.inputs()
            .zip(&self.steps[step].inputs)
            .map(|(id, contents)| contents.to_tensor(&self.tensors[id].order))
            .collect()
    }

    /// Whether a result is a number in the program, and so no operand for a tensor operator.
    pub fn is_number(&self, id: TensorId) -> bool {
        let gives = |node: &Node| node.operator.results == Results::Number && node.results == [id];
        let Declared { shape, source, .. } = &self.tensors[id];
        shape.is_empty() && matches!(source, Source::Result) && self.nodes.iter().any(gives)
    }

    pub fn has_state(&self) -> bool {
        self.tensors.iter().any(|it| matches!(it.source, Source::State(_)))
    }

    /// The elements of all its tensors.
    pub fn elements(&self) -> usize {
        self.tensors.iter().map(|it| element_count(&it.shape)).fold(0, usize::saturating_add)
    }

    /// The elements of its largest tensor.
    pub fn largest(&self) -> usize {
        self.tensors.iter().map(|tensor| element_count(&tensor.shape)).max().unwrap_or(0)
    }

    pub fn expects_error(&self) -> bool {
        self.steps.iter().any(|step| step.expects_error)
    }

    /// The written tensors that no later node reads.
    pub fn sinks(&self) -> Vec<TensorId> {
        let mut last_reader = Few::from_elem(0, self.tensors.len());
        for (position, node) in self.nodes.iter().enumerate() {
            node.operands().for_each(|id| last_reader[id] = position);
        }
        let unread = |&(position, id): &(usize, TensorId)| last_reader[id] <= position;
        let written = self
            .nodes
            .iter()
            .enumerate()
            .flat_map(|(position, node)| node.written().map(move |id| (position, id)));
        written.filter(unread).map(|(_, id)| id).collect()
    }

    /// For each tensor, whether it is among `ids`.
    pub fn mask(&self, ids: impl IntoIterator<Item = TensorId>) -> Few<bool> {
        let mut mask = Few::from_elem(false, self.tensors.len());
        ids.into_iter().for_each(|id| mask[id] = true);
        mask
    }

    /// What the nodes write, in order.
    pub fn written(&self) -> impl Iterator<Item = TensorId> + '_ {
        self.nodes.iter().flat_map(Node::written)
    }

    /// Whether every result is an output.
    pub fn is_exposed(&self) -> bool {
        let is_output = self.mask(self.outputs.iter().copied());
        self.nodes.iter().flat_map(|node| &node.results).all(|&id| is_output[id])
    }

    /// The same case with everything that a node writes as an output.
    pub fn exposed(&self) -> Self {
        let (mut exposed, mut is_output) = (self.clone(), self.mask(self.outputs.iter().copied()));
        let hidden = self.written().filter(|&id| !std::mem::replace(&mut is_output[id], true));
        exposed.outputs.extend(hidden);
        exposed
    }

    /// Drops the tensors that no node or output mentions.
    pub fn drop_unused(&mut self) {
        let mentioned = self.nodes.iter().flat_map(|node| node.operands().chain(node.written()));
        let used = self.mask(mentioned.chain(self.outputs.iter().copied()));
        let kept: Few<_> = (0..used.len()).filter(|&id| used[id]).collect();
        let new_id = |id: TensorId| kept.partition_point(|&other| other < id);
        let inputs: Vec<_> = self.inputs().collect();
        for step in &mut self.steps {
            let mut ids = inputs.iter();
            step.inputs.retain(|_| ids.next().is_some_and(|&id| used[id]));
            step.expected.retain(|(id, _)| used[*id]);
            step.expected.iter_mut().for_each(|(id, _)| *id = new_id(*id));
        }
        for node in &mut self.nodes {
            node.args.iter_mut().for_each(|arg| arg.rename(new_id));
            node.results.iter_mut().for_each(|id| *id = new_id(*id));
        }
        self.outputs.iter_mut().for_each(|id| *id = new_id(*id));
        if let Placement::InPlace(id) = self.memory.placement {
            self.memory.placement =
                if used[id] { Placement::InPlace(new_id(id)) } else { Placement::Planned };
        }
        let mut kept = used.iter();
        self.tensors.retain(|_| kept.next() == Some(&true));
    }
}
