//! Shorthands for writing FlatBuffers without generated code.

use flatbuffers::{FlatBufferBuilder, TableFinishedWIPOffset, WIPOffset};

pub type Offset = WIPOffset<TableFinishedWIPOffset>;

/// Where a field's entry lies in its table's index.
pub const fn slot(field: u16) -> u16 {
    4 + 2 * field
}

pub trait Tables {
    fn table(&mut self, fill: impl FnOnce(&mut Self)) -> Offset;

    /// A table whose only field is a union.
    fn union(&mut self, tag: u8, member: Offset) -> Offset;
}

impl Tables for FlatBufferBuilder<'_> {
    fn table(&mut self, fill: impl FnOnce(&mut Self)) -> Offset {
        let start = self.start_table();
        fill(self);
        self.end_table(start)
    }

    fn union(&mut self, tag: u8, member: Offset) -> Offset {
        self.table(|table| {
            table.push_slot_always(slot(1), member);
            table.push_slot_always(slot(0), tag);
        })
    }
}
