//! One test for each fixture, and one for each operator's generated cases.

fn main() -> std::process::ExitCode {
    opgauge::testing::Tests::new("my-backend", my_backend::MyBackend::default)
        .fixtures("fixtures")
        .expect("expect.toml")
        .snapshots("snapshots")
        .cases(200)
        .main()
}
