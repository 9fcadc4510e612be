//! opgauge.
