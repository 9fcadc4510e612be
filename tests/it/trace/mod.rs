//! Tracing: the buffer and codec, what the executor emits, and the commands.

mod buffer;
mod commands;
mod executor;
mod peers;
mod recording;
mod snapshots;

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::support::{Sandbox, floats, tensor_file};

/// A destination that the test can look into.
#[derive(Clone, Default)]
struct Memory(Arc<Mutex<Vec<u8>>>);

impl Memory {
    fn bytes(&self) -> Vec<u8> {
        self.0.lock().unwrap().clone()
    }

    fn text(&self) -> String {
        String::from_utf8(self.bytes()).unwrap()
    }
}

impl Write for Memory {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A trace file's packets, by their sizes alone.
fn packets(mut file: &[u8]) -> Vec<&[u8]> {
    std::iter::from_fn(|| file.split_off(..u32::from_ne_bytes(*file.first_chunk()?) as usize))
        .collect()
}

fn events(sandbox: &Sandbox, file: &str) -> Vec<Value> {
    let lines = sandbox.opgauge(&format!("trace dump {file} --format json")).exits(0).stdout;
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The arguments that run one of the exported models.
fn exec(model: &str) -> String {
    let folder = format!("@tests/programs/models/{model}");
    format!("exec {folder}/program.pte --input {folder}/inputs.safetensors --output out")
}

const ADD: &str = "exec @tests/programs/features/add.pte --input in --output out";

fn with_inputs(sandbox: &Sandbox, last: f32) -> &Sandbox {
    let (a, b) = (floats(&[2, 2], &[1.0, 2.0, 3.0, 4.0]), floats(&[2, 2], &[0.0, 0.0, 0.0, last]));
    sandbox.write("in", tensor_file(&[("0", a), ("1", b)]))
}
