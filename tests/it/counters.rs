//! The counter stream, and the `profile` command.
