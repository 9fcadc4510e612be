//! Each `.case` file under `fixtures/` is a test of the `portable` backend, with a snapshot of its trace.
//! They are listed when the tests run, so a new file needs no rebuild. Each operator is a test too.

use std::process::ExitCode;

use opgauge::testing::Tests;
use opgauge_runtime::Registry;

fn main() -> ExitCode {
    Tests::new("portable", Registry::portable).fixtures("fixtures").snapshots("snapshots").main()
}
