//! The portable kernels: plain code for every operator, dtype and dimension order.

use crate::Registry;

impl Registry {
    /// A registry with a fallback kernel for every operator that the runtime knows.
    pub fn portable() -> Self {
        Self::new()
    }
}
