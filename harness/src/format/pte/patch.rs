//! Changes a FlatBuffer in place.

/// A FlatBuffer that is being patched. A position is where a table, a vector or an offset to one lies.
pub struct Flat(pub Vec<u8>);

impl Flat {
    fn bytes<const N: usize>(&self, at: usize) -> Option<[u8; N]> {
        self.0.get(at..)?.first_chunk().copied()
    }

    pub fn target(&self, at: usize) -> Option<usize> {
        Some(at + u32::from_le_bytes(self.bytes(at)?) as usize)
    }

    pub fn field(&self, table: usize, field: u16) -> Option<usize> {
        let vtable =
            table.checked_add_signed(-(i32::from_le_bytes(self.bytes(table)?) as isize))?;
        let entry = |at: usize| Some(usize::from(u16::from_le_bytes(self.bytes(vtable + at)?)));
        let slot = usize::from(crate::format::pte::flat::slot(field));
        let offset = if slot < entry(0)? { entry(slot)? } else { 0 };
        (offset > 0).then_some(table + offset)
    }

    /// A table of the vector that a field leads to.
    pub fn item(&self, field: usize, position: usize) -> Option<usize> {
        self.target(self.target(field)? + 4 + 4 * position)
    }

    /// Whatever follows a first word of four bytes is then aligned to eight.
    pub fn next_start(&self) -> usize {
        self.0.len().next_multiple_of(8) + 4
    }

    pub fn append(&mut self, bytes: &[u8]) -> usize {
        let start = self.next_start();
        self.0.resize(start, 0);
        self.0.extend(bytes);
        start
    }

    pub fn replace(&mut self, field: usize, bytes: &[u8]) -> Option<()> {
        let offset = u32::try_from(self.append(bytes) - field).ok()?;
        self.0.get_mut(field..field + 4)?.copy_from_slice(&offset.to_le_bytes());
        Some(())
    }
}
