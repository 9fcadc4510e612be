//! The compile subprocess and its cache.
