//! Carries out a request that asks for a trace.

use std::collections::HashSet;
use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use super::message::{Reply, Request};
use crate::sync::lock;
use crate::trace::request::{SPOOL_VARIABLE, Wanted};
use crate::trace::{Format, Tracer};
use crate::{Backend, Executable, MethodOptions, Program, Result};

/// The most bytes of trace that a reply carries.
const MAX_SENT: usize = 256 << 20;

#[derive(Clone, Default)]
struct Memory(Arc<Mutex<Vec<u8>>>);

impl Write for Memory {
    fn write(&mut self, packets: &[u8]) -> io::Result<usize> {
        let mut kept = lock(&self.0);
        if kept.len() + packets.len() > MAX_SENT {
            return Err(io::Error::other(format!("a reply takes at most {MAX_SENT} bytes of it")));
        }
        kept.write(packets)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A backend whose methods are given a tracer.
pub struct Traced<'a>(pub &'a mut dyn Backend, pub Result<Tracer>);

impl Backend for Traced<'_> {
    fn load(
        &mut self,
        program: &Program,
        method: &str,
        options: MethodOptions,
    ) -> Result<Box<dyn Executable>> {
        self.0.load(program, method, options.tracer(self.1.clone()?))
    }
}

pub fn run(backend: &mut dyn Backend, request: &Request, wanted: &Wanted) -> Reply {
    let memory = Memory::default();
    let tracer = match std::env::var_os(SPOOL_VARIABLE) {
        Some(path) => Tracer::appending_to(path),
        None => Ok(Tracer::to_writer(memory.clone(), Format::Binary)),
    };
    let names: HashSet<_> = wanted.operators.iter().cloned().collect();
    let filter = move |name: &str| names.is_empty() || names.contains(name);
    let mut traced = Traced(backend, tracer.map(|tracer| tracer.level(wanted.level).only(filter)));
    let reply = super::run(&mut traced, &Request { trace: None, ..request.clone() });
    let trace = match traced.1.and_then(|tracer| tracer.shut_down()) {
        Ok(()) => Ok(std::mem::take(&mut *lock(&memory.0))),
        Err(error) => Err(error.to_string()),
    };
    Reply { trace: Some(trace), ..reply }
}
