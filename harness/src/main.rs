//! The `opgauge` command.

#[global_allocator]
static ALLOCATOR: opgauge::Allocator = opgauge::Allocator;

fn main() -> std::process::ExitCode {
    opgauge::main()
}
