//! Serves the backend to `opgauge run --backend worker:PROGRAM`.

fn main() -> std::io::Result<()> {
    opgauge_runtime::serve("my-backend", &mut my_backend::MyBackend::default())
}
