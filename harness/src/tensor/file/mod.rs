//! A method's inputs or outputs as a safetensors file, keyed by position and in row-major order.
//! NumPy's files are read too.

mod names;
mod numpy;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use opgauge_runtime::{DType, Tensor, TensorMeta};
use safetensors::SafeTensors;
use safetensors::tensor::TensorView;

use super::dtype::{TABLE, row};
use crate::support::files;

pub type Positioned = BTreeMap<usize, Tensor>;

/// A file's tensors, each under the name that it has there.
type Named = Vec<(String, Tensor)>;

const PICKLED: &str = "it is a pickle, as torch.save writes, which cannot be read without running Python; \
                       save the tensors with safetensors.torch.save_file or numpy.savez";

/// Reads a method's outputs.
pub fn read(path: &Path, limit: u64) -> Result<Positioned> {
    read_as(path, limit, "output", None)
}

/// Reads a method's inputs. If it has but one, `sole` is its position, and a lone tensor needs no number.
pub fn read_inputs(path: &Path, limit: u64, sole: Option<usize>) -> Result<Positioned> {
    read_as(path, limit, "input", sole)
}

fn read_as(path: &Path, limit: u64, role: &str, sole: Option<usize>) -> Result<Positioned> {
    let bytes = files::read(path, limit)?;
    let place = |named| names::place(named, role, sole);
    let tensors = match bytes {
        _ if bytes.starts_with(numpy::ARRAY_MAGIC) => {
            numpy::array(&bytes).map(|only| [(sole.unwrap_or(0), only)].into())
        }
        _ if numpy::ARCHIVE_MAGICS.iter().any(|magic| bytes.starts_with(magic)) => {
            numpy::archive(&bytes, limit).and_then(place)
        }
        _ => decode(&bytes).and_then(place),
    };
    tensors.with_context(|| path.display().to_string())
}

fn decode(bytes: &[u8]) -> Result<Named> {
    // A header's length can start as a pickle does, but it goes on with zeros.
    let is_pickle =
        matches!(bytes, [0x80, 2..=5, ..]) && !matches!(bytes.get(4..9), Some(b"\0\0\0\0{"));
    ensure!(!is_pickle, PICKLED);
    let file = SafeTensors::deserialize(bytes)
        .map_err(|error| anyhow!("not a whole safetensors file: {error}"))?;
    let tensors = file.iter().map(|(key, view)| {
        let found = TABLE.iter().find(|row| row.safetensors == Some(view.dtype()));
        let dtype = found.map(|row| row.dtype).with_context(|| {
            format!("tensor {key:?} has the unsupported dtype {}", view.dtype())
        })?;
        Ok((
            key.into(),
            Tensor::from_bytes(TensorMeta::new(dtype, view.shape())?, view.data().to_vec())?,
        ))
    });
    tensors.collect()
}

/// The format has no `c128`, so that is stored as `f64` with a last dimension of 2.
pub fn storable(tensor: Tensor) -> Result<Tensor> {
    let tensor = tensor.into_row_major();
    if tensor.meta().dtype() != DType::C128 {
        return Ok(tensor);
    }
    Ok(Tensor::from_bytes(
        TensorMeta::new(DType::F64, &[tensor.meta().sizes(), &[2]].concat())?,
        tensor.bytes().to_vec(),
    )?)
}

/// Undoes `storable` for a tensor that the program declares as `wanted`.
pub fn restored(tensor: Tensor, wanted: DType) -> Result<Tensor> {
    match (tensor.meta().dtype(), wanted, tensor.meta().sizes()) {
        (DType::F64, DType::C128, [sizes @ .., 2]) => {
            Ok(Tensor::from_bytes(TensorMeta::new(wanted, sizes)?, tensor.bytes().to_vec())?)
        }
        _ => Ok(tensor),
    }
}

pub fn encode(tensors: impl IntoIterator<Item = (usize, Tensor)>) -> Result<Vec<u8>> {
    let tensors: Vec<_> = tensors
        .into_iter()
        .map(|(position, tensor)| Ok((position, storable(tensor)?)))
        .collect::<Result<_>>()?;
    let views = tensors.iter().map(|(position, tensor)| {
        let found = row(tensor.meta().dtype()).safetensors;
        let stored = found.with_context(|| format!("{} cannot be stored", tensor.meta()))?;
        Ok((
            position.to_string(),
            TensorView::new(stored, tensor.meta().sizes().to_vec(), tensor.bytes())?,
        ))
    });
    Ok(safetensors::serialize(views.collect::<Result<Vec<_>>>()?, None)?)
}
