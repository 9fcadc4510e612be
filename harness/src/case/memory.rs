//! The memory that a case runs in. No right answer depends on it.

use super::{Case, Declared, Source, TensorId};
use crate::tensor::{Number, Shape, dense_strides, element_count};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    pub placement: Placement,
    pub poison: Poison,
    /// The same program with other weights is loaded and run first.
    pub reloaded: bool,
}

/// Where the inputs lie. A backend that cannot place them so gets them as planned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    #[default]
    Planned,
    /// Each has only its element's alignment.
    Unaligned,
    /// Each ends where memory that cannot be read begins.
    GuardAfter,
    GuardBefore,
    /// Each is every second element of a larger tensor.
    Strided,
    /// Each is cut from a tensor with longer rows and columns.
    Sliced,
    /// The result of the only call has the memory of this input.
    InPlace(TensorId),
}

/// What results, scratch and guards start out full of. In `bool`, each is invalid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Poison {
    /// A huge number in every dtype.
    #[default]
    Huge = 0x7b,
    Negative = 0xfb,
    /// It alone survives a multiplication by zero.
    NaN = 0xff,
    /// A number near 1, which arithmetic changes. No case has it: it tells what was read from what was left.
    Modest = 0x3d,
}

impl Placement {
    pub const NAMED: [(&str, Self); 5] = [
        ("unaligned", Self::Unaligned),
        ("guard_after", Self::GuardAfter),
        ("guard_before", Self::GuardBefore),
        ("strided", Self::Strided),
        ("sliced", Self::Sliced),
    ];

    pub fn is_view(self) -> bool {
        matches!(self, Self::Strided | Self::Sliced)
    }
}

impl Poison {
    pub const NAMED: [(&str, Self); 2] = [("negative", Self::Negative), ("nan", Self::NaN)];
}

/// Where a tensor's elements lie among those of a larger one.
pub struct View {
    pub offset: usize,
    pub strides: Shape,
    /// Of the larger tensor.
    pub len: usize,
}

impl Declared {
    /// The input as a view, if the placement makes it one.
    pub fn view(&self, placement: Placement) -> Option<View> {
        let mut whole = self.shape.clone();
        let inner = || self.order.iter().rev().take(2).map(|&dim| usize::from(dim));
        let step = match placement {
            _ if self.source != Source::Input || self.byte_len() == 0 => return None,
            Placement::Unaligned | Placement::Sliced => 1,
            Placement::Strided => 2,
            _ => return None,
        };
        let margin = usize::from(placement == Placement::Sliced);
        inner().for_each(|dim| whole[dim] += 2 * margin);
        let strides: Shape =
            dense_strides(&whole, &self.order).iter().map(|it| it * step).collect();
        let offset = inner().map(|dim| strides[dim] * margin).sum::<usize>().max(1);
        Some(View { offset, strides, len: element_count(&whole) * step + 1 })
    }
}

impl Case {
    /// Whether the result of the only call can have this input's memory.
    pub fn can_share(&self, input: TensorId) -> bool {
        let [node] = &self.nodes[..] else { return false };
        let ([result], true) = (&node.results[..], node.operator.is_elementwise) else {
            return false;
        };
        let [own, result] = [input, *result].map(|id| &self.tensors[id]);
        own.source == Source::Input
            && node.operands().any(|id| id == input)
            && (own.dtype, &own.shape, &own.order) == (result.dtype, &result.shape, &result.order)
            && !(own.dynamic || result.dynamic || own.byte_len() == 0)
            && !(self.outputs.contains(&input) || self.expects_error())
    }

    /// Its memory, less the settings that nothing in the case is subject to.
    pub fn memory_in_effect(&self) -> Memory {
        let applies = match self.memory.placement {
            Placement::Planned => true,
            Placement::InPlace(input) => self.can_share(input),
            _ => {
                self.inputs().any(|id| self.tensors[id].byte_len() > 0)
                    && self.written().all(|id| self.tensors[id].source != Source::Input)
            }
        };
        Memory {
            placement: if applies { self.memory.placement } else { Placement::Planned },
            reloaded: self.memory.reloaded && self.tensors.iter().any(is_weight),
            ..self.memory
        }
    }

    /// The case that runs before one that is reloaded.
    pub fn with_other_weights(&self) -> Self {
        let mut other = self.clone();
        for tensor in other.tensors.iter_mut().filter(|tensor| is_weight(tensor)) {
            if let Source::Constant(contents) = &mut tensor.source {
                contents.rewrite(|_, old| Number::Real(1.5 * old.to_f64() + 1.0));
            }
        }
        other.memory.reloaded = false;
        other
    }
}

/// Other integers might make the call invalid.
fn is_weight(tensor: &Declared) -> bool {
    matches!(tensor.source, Source::Constant(_)) && tensor.dtype.is_float() && tensor.byte_len() > 0
}
