//! Changes to the shape of a case. They leave its results to be declared again by `Forecast::fit`.

use super::{Arg, Case, Kind, Node, Role, Source, Stage, TensorId};
use crate::tensor::dtype::{DType, parts};
use crate::tensor::{
    Array, Class, Drawn, Elements, MOST_LISTED, Number, Order, Shape, element_count, flatten,
    row_major,
};

/// A number that takes part in a case's shapes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Knob {
    Size {
        tensor: TensorId,
        dim: usize,
    },
    /// An integer argument, or an item of a list of them.
    Int {
        node: usize,
        arg: usize,
        item: usize,
    },
}

/// Which end of a dimension survives when it gets shorter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    Start,
    End,
}

impl Arg {
    pub fn ints_mut(&mut self) -> &mut [i64] {
        match self {
            Self::Number(Number::Int(value)) => std::slice::from_mut(value),
            Self::Ints(items) => items,
            _ => &mut [],
        }
    }
}

impl Node {
    /// The first tensor that it takes more than once.
    pub fn repeated_operand(&self) -> Option<TensorId> {
        let mut operands = self.operands().enumerate();
        operands
            .find(|&(at, id)| self.operands().take(at).any(|earlier| earlier == id))
            .map(|it| it.1)
    }
}

impl Case {
    /// Has a call take copies where it takes a tensor again. A result cannot be copied.
    pub fn separate_operands(&mut self, node: usize) -> Option<()> {
        while let Some(id) = self.nodes[node].repeated_operand() {
            let (declared, copy) = (self.tensors[id].clone(), self.tensors.len());
            (declared.source != Source::Result).then_some(())?;
            let position = self.inputs().position(|input| input == id);
            for step in &mut self.steps {
                step.inputs.extend(position.map(|position| step.inputs[position].clone()));
            }
            self.tensors.push(declared);
            let last = self.nodes[node].args.iter_mut().rev().find_map(|arg| match arg {
                Arg::Tensor(own) => Some(own).filter(|own| **own == id),
                Arg::Tensors(ids) => ids.iter_mut().flatten().rfind(|own| **own == id),
                _ => None,
            });
            *last? = copy;
        }
        Some(())
    }

    pub fn leaves(&self) -> Vec<TensorId> {
        (0..self.tensors.len())
            .filter(|&id| !matches!(self.tensors[id].source, Source::Result))
            .collect()
    }

    /// Every knob with its value.
    pub fn knobs(&self) -> Vec<(Knob, i64)> {
        let mut knobs = Vec::new();
        // An invalid call has no results for the oracle to declare, so their sizes are knobs too.
        for tensor in
            if self.expects_error() { (0..self.tensors.len()).collect() } else { self.leaves() }
        {
            knobs.extend(
                self.tensors[tensor]
                    .shape
                    .iter()
                    .enumerate()
                    .map(|(dim, &size)| (Knob::Size { tensor, dim }, size as i64)),
            );
        }
        for (node, call) in self.nodes.iter().enumerate() {
            for (arg, parameter) in call.operator.parameters.iter().enumerate() {
                if matches!(parameter.kind, Kind::Int | Kind::Ints)
                    && !matches!(parameter.role, Role::Dim | Role::Order | Role::Limit)
                {
                    let values = call.args[arg].clone().ints_mut().to_vec();
                    knobs.extend(
                        values
                            .into_iter()
                            .enumerate()
                            .map(|(item, value)| (Knob::Int { node, arg, item }, value)),
                    );
                }
            }
        }
        knobs
    }

    pub fn turn(&mut self, knob: Knob, value: i64, keep: Keep) {
        match knob {
            Knob::Int { node, arg, item } => self.nodes[node].args[arg].ints_mut()[item] = value,
            Knob::Size { tensor, dim } => {
                let (old, new) = (self.tensors[tensor].shape[dim], value.max(0) as usize);
                self.tensors[tensor].shape[dim] = new;
                for contents in self.contents_mut(tensor) {
                    // A step that uses less than the bound goes on doing so.
                    let size =
                        if contents.shape[dim] == old { new } else { contents.shape[dim].min(new) };
                    *contents = resized(contents, dim, size, keep);
                }
            }
        }
    }

    /// The operands that hold positions or flags.
    fn steering(&self) -> impl Iterator<Item = TensorId> {
        let args =
            self.nodes.iter().flat_map(|node| node.operator.parameters.iter().zip(&node.args));
        args.filter(|(parameter, _)| parameter.steers()).flat_map(|(_, arg)| arg.tensors())
    }

    /// The operands that hold positions.
    pub fn index_tensors(&self) -> Vec<TensorId> {
        self.steering().filter(|&id| self.tensors[id].dtype != DType::Bool).collect()
    }

    /// Brings every position below `limit`.
    pub fn wrap_indices(&mut self, limit: i64) {
        for id in self.index_tensors() {
            for contents in self.contents_mut(id) {
                match contents.drawn() {
                    Some(_) => redraw(contents, Class::Ints(0, limit.max(1) - 1)),
                    None => contents.rewrite(|_, number| match number {
                        Number::Int(position) => Number::Int(position % limit.max(1)),
                        real => real,
                    }),
                }
            }
        }
    }

    /// Gives a tensor another shape, and each of its contents the same through `change`.
    pub fn reshape(&mut self, id: TensorId, order: Order, change: impl Fn(&Array) -> Array) {
        self.contents_mut(id).into_iter().for_each(|contents| *contents = change(contents));
        let first = self.contents(id).first().map(|contents| contents.shape.clone());
        if let Some(shape) = first {
            self.tensors[id].shape = shape;
        }
        self.tensors[id].order = order;
    }

    /// Takes a dimension of size 1 from a tensor. Of a result, only the order is changed.
    pub fn remove_dim(&mut self, id: TensorId, dim: usize) {
        let others = self.tensors[id].order.iter().filter(|&&other| usize::from(other) != dim);
        let order = others.map(|&other| other - u8::from(usize::from(other) > dim)).collect();
        self.reshape(id, order, |contents| {
            let mut thinner = resized(contents, dim, 1, Keep::Start);
            if let Some(mut drawn) = thinner.drawn().cloned() {
                drawn.shape.remove(dim);
                drawn.strides.remove(dim);
                return Array::from_drawn(thinner.dtype, drawn);
            }
            thinner.shape.remove(dim);
            thinner
        });
    }

    /// Repeats a tensor's elements as broadcasting to `shape` would.
    pub fn broadcast(&mut self, id: TensorId, shape: &[usize]) {
        let order = Some(self.tensors[id].order.clone()).filter(|order| order.len() == shape.len());
        self.reshape(id, order.unwrap_or_else(|| row_major(shape.len())), |contents| {
            if let Some(own) = contents
                .data
                .drawn()
                .filter(|it| it.shape == contents.shape && element_count(shape) > MOST_LISTED)
            {
                let strides = own
                    .strides
                    .iter()
                    .zip(&own.shape)
                    .map(|(&stride, &size)| if size == 1 { 0 } else { stride });
                let strides =
                    std::iter::repeat_n(0, shape.len() - own.shape.len()).chain(strides).collect();
                return Array::from_drawn(
                    contents.dtype,
                    Drawn { shape: shape.into(), strides, ..own.clone() },
                );
            }
            let mut wider = Array {
                shape: Shape::from_elem(1, shape.len() - contents.rank()),
                ..contents.clone()
            };
            wider.shape.extend_from_slice(&contents.shape);
            shape
                .iter()
                .enumerate()
                .fold(wider, |wider, (dim, &size)| resized(&wider, dim, size, Keep::Start))
        });
    }

    /// A complex number becomes its real part, and a real one gets an imaginary part of zero.
    pub fn retype(&mut self, id: TensorId, dtype: DType) {
        self.tensors[id].dtype = dtype;
        for contents in self.contents_mut(id) {
            let (old, own_parts) = (&*contents, parts(contents.dtype));
            let part = |at: usize| match (at / parts(dtype), at % parts(dtype)) {
                (element, part) if part < own_parts => old.data.get(element * own_parts + part),
                _ => Number::Int(0),
            };
            *contents = match old.drawn() {
                Some(drawn) => Array::from_drawn(dtype, drawn.clone()),
                None => Array::new(dtype, &old.shape, (0..old.len() * parts(dtype)).map(part)),
            };
        }
    }

    /// Gives a call's scales and the like the dtypes that they have in an ordinary call.
    pub fn retype_as_usual(&mut self, node: &Node) {
        for (parameter, arg) in node.operator.parameters.iter().zip(&node.args) {
            arg.tensors().zip(parameter.dtype).for_each(|(id, dtype)| self.retype(id, dtype));
        }
    }

    /// Changes the dtype of every tensor of data that has `from`, and each argument that names the dtype of steps.
    pub fn retype_all(&mut self, from: DType, to: DType) {
        let args =
            self.nodes.iter().flat_map(|node| node.operator.parameters.iter().zip(&node.args));
        let typed = args
            .filter(|(parameter, _)| parameter.dtype.is_some())
            .flat_map(|(_, arg)| arg.tensors());
        let steers = self.mask(self.steering().chain(typed));
        for Node { operator, args, .. } in
            self.nodes.iter_mut().filter(|it| it.operator.stage == Some(Stage::Dequantize))
        {
            let named = operator
                .parameters
                .iter()
                .position(|it| it.kind == Kind::DType)
                .map(|arg| &mut args[arg]);
            let [old, new] = [from, to].map(|dtype| Arg::Number(Number::Int(dtype as i64)));
            if let Some(arg) = named.filter(|arg| **arg == old) {
                *arg = new;
            }
        }
        for id in 0..self.tensors.len() {
            if self.tensors[id].dtype == from && !steers[id] {
                self.retype(id, to);
            }
        }
    }
}

/// Gives long, drawn contents another class. Others stay as they are.
pub fn redraw(contents: &mut Array, class: Class) {
    if let Some(old) = contents.drawn() {
        let drawn = Drawn { nonzero: old.nonzero, ..Drawn::new(class, old.seed, &old.shape) };
        *contents = Array::from_drawn(contents.dtype, drawn);
    }
}

/// An array with another size in one dimension. A drawn one grows by drawing on, any other by
/// repeating itself, and an empty one with ones.
pub fn resized(array: &Array, dim: usize, size: usize, keep: Keep) -> Array {
    let (mut shape, old) = (array.shape.clone(), array.shape[dim]);
    shape[dim] = size;
    if array.is_empty() {
        let count = element_count(&shape) * parts(array.dtype);
        return Array::new(array.dtype, &shape, std::iter::repeat_n(Number::Int(1), count));
    }
    let skipped = if keep == Keep::End { old.saturating_sub(size) } else { 0 };
    if let Some(drawn) = array.drawn() {
        let start = drawn.start + skipped * drawn.strides[dim];
        return Array::from_drawn(array.dtype, Drawn { shape, start, ..drawn.clone() });
    }
    array.rearranged(&shape, |index| {
        let mut source = Shape::from(index);
        source[dim] = (source[dim] + skipped) % old;
        flatten(&source, &array.shape)
    })
}
