//! Reading, comparing and exporting traces.
