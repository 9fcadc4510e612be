//! What the exporter made of each program.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};

use anyhow::Result;
use opgauge_runtime::Program;
use serde::{Deserialize, Serialize};

use super::disk::Disk;
use crate::backend::Parts;

/// Above this, what is in memory is forgotten.
const MOST_BYTES: usize = 512 << 20;
/// Roughly what an entry takes apart from its program.
const ENTRY_BYTES: usize = 1024;

/// The exporter's answer for one program. `P` is the lowered one, or names it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Answer<P = Program> {
    Unsupported(String),
    Failed {
        why: String,
        traceback: String,
    },
    Lowered {
        program: P,
        place: Place,
        parts: Parts,
    },
    /// A fixture of what the quantizer made.
    Converted(String),
}

/// Where a case's inputs and outputs are among those of its batch.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Place {
    pub first_input: usize,
    pub first_output: usize,
    pub outputs: usize,
    pub alone: bool,
}

impl<P> Answer<P> {
    pub fn with_program<Q>(&self, find: impl FnOnce(&P) -> Result<Q>) -> Result<Answer<Q>> {
        Ok(match *self {
            Self::Unsupported(ref why) => Answer::Unsupported(why.clone()),
            Self::Failed { ref why, ref traceback } => {
                Answer::Failed { why: why.clone(), traceback: traceback.clone() }
            }
            Self::Lowered { ref program, place, ref parts } => {
                Answer::Lowered { program: find(program)?, place, parts: parts.clone() }
            }
            Self::Converted(ref fixture) => Answer::Converted(fixture.clone()),
        })
    }
}

#[derive(Debug)]
pub enum Cache {
    /// For a user's delegate, which may read anything: a variable, a data file, an outside compiler.
    ThisRun(Mutex<Memory>),
    /// For one whose inputs we know.
    Lasting(Disk),
}

#[derive(Debug, Default)]
pub struct Memory {
    answers: HashMap<String, Answer>,
    bytes: usize,
}

fn lock(memory: &Mutex<Memory>) -> MutexGuard<'_, Memory> {
    memory.lock().expect("no thread panics with the lock")
}

impl Cache {
    pub fn get(&self, name: &str) -> Option<Answer> {
        match self {
            Self::ThisRun(memory) => lock(memory).answers.get(name).cloned(),
            Self::Lasting(disk) => disk.get(name),
        }
    }

    /// Keeps the answers of one request under their names. They refer to `programs` by position.
    pub fn put(&self, answers: &[(String, Answer<usize>)], programs: &[Program]) -> Result<()> {
        let mut memory = match self {
            Self::ThisRun(memory) => lock(memory),
            Self::Lasting(disk) => return disk.put(answers, programs),
        };
        if memory.bytes > MOST_BYTES {
            *memory = Memory::default();
        }
        memory.bytes += programs.iter().map(|program| program.bytes().len()).sum::<usize>();
        for (name, answer) in answers {
            memory.bytes +=
                ENTRY_BYTES + if let Answer::Converted(text) = answer { text.len() } else { 0 };
            let answer = answer.with_program(|&at| Ok(programs[at].clone()))?;
            memory.answers.insert(name.clone(), answer);
        }
        Ok(())
    }
}
