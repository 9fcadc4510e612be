//! The `opgauge` command.

fn main() -> std::process::ExitCode {
    opgauge::main()
}
