# Which script runs each `#[ignore]` test, as nextest filtersets. ci/peers takes all that the other two leave.
wasm_tests='binary_id(opgauge::it) and test(/^webgpu::/)'
record_tests='test(/::record_pytorchs_answers$/)'
peers_tests="not ($wasm_tests) and not ($record_tests)"
