//! The routes by which users add a backend.
