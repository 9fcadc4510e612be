//! Starters for new backends.
