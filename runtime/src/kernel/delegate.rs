//! Delegates: backends that run a part of a program compiled ahead of time.

use crate::program::plan::DelegateSpec;
use crate::{ExternalData, KernelContext, Program, Result};

/// One compiled part of a program, made ready to run.
pub trait Delegate: Send {
    /// Runs the part. The context's arguments are its inputs, then its outputs.
    fn execute(&mut self, context: &KernelContext) -> Result<()>;
}

/// What the program stores for a delegate. It is given out when a method is loaded.
#[derive(Debug)]
pub struct DelegateInit<'a> {
    pub(crate) spec: &'a DelegateSpec,
    pub(crate) program: &'a Program,
    pub(crate) external_data: Option<&'a ExternalData>,
}

impl<'a> DelegateInit<'a> {
    /// The bytes that the delegate's compiler produced.
    pub fn payload(&self) -> &'a [u8] {
        &self.program.bytes()[self.spec.payload.clone()]
    }

    /// The value of one of the options that the part was compiled with.
    pub fn compile_spec(&self, key: &str) -> Option<&'a [u8]> {
        self.spec
            .compile_specs
            .iter()
            .find(|(name, _)| name == key)
            .map(|(_, value)| value.as_slice())
    }

    /// Data stored under a key, in the program or in its weights file.
    pub fn named_data(&self, key: &str) -> Option<&'a [u8]> {
        self.program.named_data(key).or_else(|| self.external_data?.get(key))
    }
}
