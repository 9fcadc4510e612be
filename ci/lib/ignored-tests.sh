# Which script runs each `#[ignore]` test, as nextest filtersets. ci/peers takes all that the other two leave.
wasm_tests='binary_id(opgauge::it) and test(/^webgpu::/)'
record_tests='test(/::record_pytorchs_answers$/)'
# tests/fixtures.rs has no such tests. What it lists as ignored is what would judge nothing.
peers_tests="not ($wasm_tests) and not ($record_tests) and not binary_id(opgauge::fixtures)"
