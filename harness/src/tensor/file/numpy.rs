//! NumPy's `.npy` and `.npz` files, as inputs.

use std::io::{Cursor, Read};

use anyhow::{Context, Result, bail, ensure};
use opgauge_runtime::{Tensor, TensorMeta};

use super::{Named, PICKLED};
use crate::tensor::dtype::{TABLE, part_dtype};

pub const ARRAY_MAGIC: &[u8] = b"\x93NUMPY";
/// A zip file starts with its first member, or with its end record if it has none.
pub const ARCHIVE_MAGICS: [&[u8]; 2] = [b"PK\x03\x04", b"PK\x05\x06"];

pub fn archive(bytes: &[u8], limit: u64) -> Result<Named> {
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).context("not a whole .npz file")?;
    let (mut arrays, mut left) = (Vec::new(), limit);
    for index in 0..archive.len() {
        let mut member = archive.by_index(index).context("not a whole .npz file")?;
        let name = String::from_utf8_lossy(member.name_raw()).trim_end_matches(".npy").to_owned();
        // It is the first member of the zip file that `torch.save` writes.
        ensure!(!name.ends_with("data.pkl"), PICKLED);
        let size = member.size();
        left = left.checked_sub(size).with_context(|| {
            format!("its arrays unpack to more than the limit of {limit} bytes")
        })?;
        let (mut contents, within) = (Vec::new(), || format!("array {name:?}"));
        // One byte more reaches the end, where the checksum is tested.
        (&mut member).take(size + 1).read_to_end(&mut contents).with_context(within)?;
        let tensor = array(&contents).with_context(within)?;
        arrays.push((name, tensor));
    }
    Ok(arrays)
}

pub fn array(bytes: &[u8]) -> Result<Tensor> {
    let (header, data) = split(bytes).context("not a whole .npy file")?;
    let field = |key: &str| {
        let rest = header.split_once(key).and_then(|(_, rest)| rest.split_once(':'));
        rest.map(|(_, value)| value.trim_start())
            .with_context(|| format!("the header has no {key}"))
    };
    let code = field("descr")?.split(['\'', '"']).nth(1).unwrap_or_default();
    let is_plain = !field("descr")?.starts_with('[');
    let known =
        TABLE.iter().find(|row| row.numpy == Some(code.trim_start_matches(['<', '>', '|', '='])));
    let Some(dtype) = known.filter(|_| is_plain).map(|row| row.dtype) else {
        bail!("the dtype {code:.20?} is not supported; bfloat16 needs a safetensors file");
    };
    let sizes = field("shape")?.strip_prefix('(').and_then(|rest| rest.split_once(')'));
    let sizes = sizes.and_then(|(inside, _)| {
        let items = inside.split(',').map(str::trim).filter(|item| !item.is_empty());
        items.map(|item| item.trim_end_matches('L').parse().ok()).collect::<Option<Vec<usize>>>()
    });
    let mut meta =
        TensorMeta::new(dtype, &sizes.context("the header's shape is not a tuple of sizes")?)?;
    if field("fortran_order")?.starts_with("True") {
        let reversed: Vec<_> = (0..meta.rank() as u8).rev().collect();
        meta = TensorMeta::with_dim_order(dtype, meta.sizes(), &reversed)?;
    }
    let wanted = meta.byte_len();
    ensure!(
        data.len() == wanted,
        "it has {} bytes of data, and its header says {wanted}",
        data.len()
    );
    let mut data = data.to_vec();
    if code.starts_with('>') {
        data.chunks_mut(part_dtype(dtype).size()).for_each(<[u8]>::reverse);
    }
    Ok(Tensor::from_bytes(meta, data)?.into_row_major())
}

fn split(bytes: &[u8]) -> Option<(&str, &[u8])> {
    let (len, rest) = match bytes.strip_prefix(ARRAY_MAGIC)? {
        [1, _, a, b, rest @ ..] => (u32::from_le_bytes([*a, *b, 0, 0]), rest),
        [2 | 3, _, a, b, c, d, rest @ ..] => (u32::from_le_bytes([*a, *b, *c, *d]), rest),
        _ => return None,
    };
    let (header, data) = rest.split_at_checked(len as usize)?;
    Some((str::from_utf8(header).ok()?, data))
}
