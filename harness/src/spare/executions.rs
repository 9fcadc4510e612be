//! The tensors of a request or a reply, in spare memory.

use std::ops::Deref;

use opgauge_runtime::Tensor;
use opgauge_runtime::internal::worker::Supply;

use super::{List, Shelved, give, shelved};

shelved!(Tensor, Vec<Tensor>);

/// Has a reply decoded into spare memory.
pub struct Spare;

impl<T: Shelved> Supply<T> for Spare {
    fn reserve(buffer: &mut Vec<T>, more: usize) {
        super::reserve(buffer, more);
    }
}

/// The inputs or the outputs of each execution.
pub struct Executions(pub List<Vec<Tensor>>);

impl Deref for Executions {
    type Target = [Vec<Tensor>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Drop for Executions {
    fn drop(&mut self) {
        while let Some(mut tensors) = self.0.pop() {
            tensors.drain(..).for_each(|tensor| give(tensor.into_bytes()));
            give(tensors);
        }
    }
}
