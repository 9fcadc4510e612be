//! The kernel keys of a tuned kernel, from a pattern for its tensors.

use std::collections::HashSet;

use crate::{DType, KernelKey, Result, TensorMeta};

/// Calls on tensors of more dimensions than this are left to the portable kernels.
const MOST_DIMENSIONS: usize = 6;

/// A tensor argument. Ranks are relative to that of the call, which takes each value in turn.
#[derive(Clone, Copy)]
pub enum Slot {
    /// Of the call's rank: row-major, or channels-last if that is 4 or 5.
    Full(DType),
    /// The same, or row-major of any lower rank.
    Broadcast(DType),
    /// Row-major `f32` of this rank.
    Rank(usize),
    Vector(DType),
    Optional(&'static Slot),
    /// The slot for a single result, which is the output again.
    Returned,
}

pub const FULL: Slot = Slot::Full(DType::F32);
pub const BROADCAST: Slot = Slot::Broadcast(DType::F32);
pub const VECTOR: Slot = Slot::Vector(DType::F32);

/// One tensor in, and one like it out.
pub const ONE_TO_ONE: &[Slot] = &[FULL, FULL, Slot::Returned];

impl Slot {
    /// Each tensor that may stand here, after those in `before`.
    fn choices(self, rank: usize, before: &[TensorMeta]) -> Result<Vec<Option<TensorMeta>>> {
        let row_major = |dtype, rank| TensorMeta::new(dtype, &vec![1; rank]).map(Some);
        let (mut choices, more) = match self {
            Self::Full(dtype) if matches!(rank, 4 | 5) => {
                let order: Vec<u8> = [0].into_iter().chain(2..rank as u8).chain([1]).collect();
                let channels_last = TensorMeta::with_dim_order(dtype, &vec![1; rank], &order)?;
                (vec![row_major(dtype, rank)?, Some(channels_last)], None)
            }
            Self::Full(dtype) => (vec![row_major(dtype, rank)?], None),
            Self::Broadcast(dtype) => {
                let lower = (0..rank).map(|rank| row_major(dtype, rank));
                (lower.collect::<Result<_>>()?, Some(Self::Full(dtype)))
            }
            Self::Rank(rank) => (vec![row_major(DType::F32, rank)?], None),
            Self::Vector(dtype) => (vec![row_major(dtype, 1)?], None),
            Self::Optional(slot) => (vec![None], Some(*slot)),
            Self::Returned => (vec![before.last().cloned()], None),
        };
        if let Some(slot) = more {
            choices.extend(slot.choices(rank, before)?);
        }
        Ok(choices)
    }
}

/// Every key that fits the slots.
pub fn of(slots: &[Slot]) -> Result<HashSet<KernelKey>> {
    let mut keys = HashSet::new();
    for rank in 0..=MOST_DIMENSIONS {
        complete(slots, rank, &mut Vec::new(), &mut keys)?;
    }
    Ok(keys)
}

fn complete(
    slots: &[Slot],
    rank: usize,
    chosen: &mut Vec<TensorMeta>,
    keys: &mut HashSet<KernelKey>,
) -> Result<()> {
    let Some((slot, rest)) = slots.split_first() else {
        keys.insert(KernelKey::of(&*chosen));
        return Ok(());
    };
    let len = chosen.len();
    for choice in slot.choices(rank, chosen)? {
        chosen.extend(choice);
        complete(rest, rank, chosen, keys)?;
        chosen.truncate(len);
    }
    Ok(())
}
