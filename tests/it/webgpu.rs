//! The `webgpu` backend.
