//! From a case to a program and back, and cases as files.

pub mod discover;
pub mod folder;
pub mod graph;
pub mod onnx;
pub mod pte;

use graph::Graph;
use opgauge_runtime::Tensor;
use opgauge_runtime::internal::worker::{File, PTE, Request};
use pte::{MemoryPlan, Pte};

use crate::case::Case;

/// A way to write a case as a program. It may keep its buffers from one case to the next.
pub trait Format: Send {
    /// An error says why the format cannot express the case, which is then unsupported.
    fn lower(&mut self, case: &Case) -> Result<Lowered<'_>, String>;

    /// Those of one step, as the program takes them.
    fn inputs(&self, case: &Case, step: usize) -> Vec<Tensor> {
        case.input_tensors(step)
    }
}

/// The format of this name, if there is one.
pub fn named(name: &str) -> Option<Box<dyn Format>> {
    match name {
        PTE => Some(Box::new(Pte::default())),
        graph::NAME => Some(Box::new(Graph::default())),
        onnx::NAME => Some(Box::new(onnx::Onnx::default())),
        _ => None,
    }
}

pub struct Lowered<'a> {
    pub format: &'static str,
    pub bytes: &'a [u8],
    /// Where its tensors and their guards lie, if the format plans memory.
    pub memory: Option<MemoryPlan>,
}

impl<'a> Lowered<'a> {
    pub fn request(&self, executions: &'a [Vec<Tensor>]) -> Request<'a> {
        Request { format: self.format, ..Request::new(File::Bytes(self.bytes), executions) }
    }
}
