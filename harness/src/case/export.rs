//! How a case is put to ExecuTorch's exporter.

use super::{Case, TensorId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Export {
    /// Each `where` on a condition of rank 0 becomes a `torch.cond`.
    pub control_flow: bool,
    /// The program has further methods, which are the same calls on other weights.
    pub methods: bool,
    /// Each dynamic size is declared to be a multiple of this.
    pub multiple_of: Option<usize>,
}

impl Case {
    /// The dimensions in which some step gives an input less than its bound.
    pub fn dynamic_dims(&self, id: TensorId) -> Vec<usize> {
        let (bounds, contents) = (&self.tensors[id].shape, self.contents(id));
        let varies = |&dim: &usize| contents.iter().any(|it| it.shape[dim] != bounds[dim]);
        (0..bounds.len()).filter(varies).collect()
    }

    /// Whether a step has a size that the program declares it cannot have.
    pub fn breaks_constraint(&self) -> bool {
        let Some(factor) = self.export.and_then(|export| export.multiple_of) else { return false };
        self.inputs().any(|id| {
            let is_odd =
                |dim: usize| self.contents(id).iter().any(|it| it.shape[dim] % factor != 0);
            self.dynamic_dims(id).into_iter().any(is_odd)
        })
    }
}
