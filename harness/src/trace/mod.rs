//! Reading, comparing and showing traces.

#[allow(dead_code)] // UNBUILT: `trace export` is its first user.
pub mod timeline;
