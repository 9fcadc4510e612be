//! Starters for kernel authors: a C plugin for some operators, and the fixtures that it must pass.

mod fixtures;
mod formulas;
mod source;

use anyhow::{Result, ensure};

pub use source::source;

use crate::case::Signature;
use crate::ops::Operator;
use crate::tensor::dtype::DType;

pub const SOURCE_FILE: &str = "kernels.c";
pub const FIXTURE_FOLDER: &str = "fixtures";

/// Whether the starter's kernel is written out in full, and so passes as it stands.
pub fn is_complete(operator: &Signature, dtype: DType) -> bool {
    formulas::formula(operator, dtype).is_some()
}

/// The files of a starter, by their paths inside its folder.
pub fn files(operators: &[&'static Signature], dtype: DType) -> Result<Vec<(String, String)>> {
    let mut files = vec![
        (SOURCE_FILE.into(), source(operators, dtype)),
        // For editors, and for building the library by hand.
        ("opgauge.h".into(), opgauge_runtime::internal::compile::HEADER.into()),
    ];
    for &operator in operators {
        let (name, dtypes) = (operator.short_name, Operator::of(operator).dtypes);
        ensure!(!operator.is_primitive(), "{name} is a primitive, which the runtime supplies");
        ensure!(dtypes.contains(dtype), "{name} does not take {dtype}; --dtype can be {dtypes}");
        let chosen = fixtures::choose(operator, dtype);
        ensure!(!chosen.is_empty(), "no small case of {name} is in {dtype} alone");
        let named = |(title, text)| (format!("{FIXTURE_FOLDER}/{name}/{title}.case"), text);
        files.extend(chosen.into_iter().map(named));
    }
    Ok(files)
}
