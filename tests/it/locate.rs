//! The `locate` command.
