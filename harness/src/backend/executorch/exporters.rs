//! The processes that run ExecuTorch's exporter, which all runners of a backend share.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use anyhow::Result;
use opgauge_runtime::internal::codec::Value;
use opgauge_runtime::internal::worker::{Reply, Stop};
use opgauge_runtime::{Program, Verification};

use super::cache::{Answer, Cache};
use super::disk::Disk;
use crate::backend::adapters::{self, digest};
use crate::backend::local::{Launch, Local};
use crate::ops::Operators;
use crate::support::memory::Gate;
use crate::support::threads::in_parallel;

/// The exporter's functions. `harness/python/opgauge/_backends/delegate.py` says what they take and give.
const LOWER: &str = "opgauge.lower";
const HOOKS: &str = "opgauge.hooks";
/// For one call, which may be a whole model.
const TIMEOUT: Duration = Duration::from_secs(600);

/// What to make of a program, as the exporter names it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Way(&'static str);

impl Way {
    pub const QUICK: Self = Self("quick");
    pub const STOCK: Self = Self("stock");
    pub const MODEL: Self = Self("model");
    pub const UNDELEGATED: Self = Self("undelegated");
    pub const QUICK_UNDELEGATED: Self = Self("quick-undelegated");
    pub const CONVERTED: Self = Self("converted");

    fn entry(self, program: &[u8]) -> String {
        format!("{}.{}", digest(program), self.0)
    }
}

pub struct Exporters {
    launch: Launch,
    /// The interpreter, if its answers depend on nothing but the installed packages, and so can be kept.
    lasting: Option<PathBuf>,
    /// It takes a while to check, which a run that exports nothing is spared.
    cache: OnceLock<Cache>,
    /// Each takes long to start and a gigabyte, and a cached case needs none.
    idle: Mutex<Vec<Local>>,
    busy: Gate,
}

impl Exporters {
    pub fn new(launch: Launch, lasting: Option<&Path>, most: usize) -> Self {
        Self {
            launch,
            lasting: lasting.map(Into::into),
            cache: OnceLock::new(),
            idle: Mutex::default(),
            busy: Gate::new(most),
        }
    }

    pub fn are_lasting(&self) -> bool {
        self.lasting.is_some()
    }

    fn cache(&self) -> Result<&Cache> {
        if let Some(cache) = self.cache.get() {
            return Ok(cache);
        }
        // Opening may empty the folder, so no two threads do it.
        let _turn = self.idle.lock().expect("no thread panics with the lock");
        let cache = match (self.cache.get(), &self.lasting) {
            (Some(cache), _) => return Ok(cache),
            (_, None) => Cache::ThisRun(Mutex::default()),
            (_, Some(python)) => {
                let version = digest((adapters::exporter_version(python)?, &self.launch.words));
                Cache::Lasting(Disk::open(adapters::unpack()?.join(format!("lowered-{version}")))?)
            }
        };
        Ok(self.cache.get_or_init(|| cache))
    }

    fn start(&self) -> Result<Local> {
        let mut launch = self.launch.clone();
        if let Cache::Lasting(disk) = self.cache()? {
            disk.limit_size();
            launch.words.push(disk.sources().into());
        }
        launch.start()
    }

    /// Starts one more, ahead of its first use.
    pub fn add(&self) -> Result<()> {
        let started = self.start()?;
        self.idle.lock().expect("no thread panics with the lock").push(started);
        Ok(())
    }

    fn call(&self, function: &str, args: Vec<Value>) -> Result<Reply> {
        let _permit = self.busy.enter();
        let idle = self.idle.lock().expect("no thread panics with the lock").pop();
        let mut exporter = idle.map_or_else(|| self.start(), Ok)?;
        let reply = exporter.call(function, args, TIMEOUT)?;
        self.idle.lock().expect("no thread panics with the lock").push(exporter);
        Ok(reply)
    }

    /// Starts `count` of them side by side, and asks one.
    pub fn have_quantizer(&self, count: usize) -> Result<bool> {
        let running = self.idle.lock().expect("no thread panics with the lock").len();
        in_parallel(&mut vec![(); count.saturating_sub(running)], |()| self.add())?;
        Ok(self.call(HOOKS, Vec::new())?.blobs.iter().any(|hook| hook[..] == *b"quantizer"))
    }

    pub fn cached(&self, program: &[u8], way: Way) -> Result<Option<Answer>> {
        Ok(self.cache()?.get(&way.entry(program)))
    }

    /// Those of the programs that are not in the cache, each once.
    pub fn uncached<'a>(&self, programs: &'a [Vec<u8>], way: Way) -> Result<Vec<&'a [u8]>> {
        let mut wanted: Vec<&[u8]> = Vec::new();
        for program in programs {
            if !wanted.contains(&&program[..]) && self.cached(program, way)?.is_none() {
                wanted.push(program);
            }
        }
        Ok(wanted)
    }

    /// Lowers the programs together, and gives and caches the answer for each.
    pub fn lower(&self, format: &str, programs: &[&[u8]], way: Way) -> Result<Vec<Answer>> {
        if programs.is_empty() {
            return Ok(Vec::new());
        }
        let known = Operators::table().iter().filter(|_| way == Way::CONVERTED).map(|it| it.name);
        let known = known.collect::<Vec<_>>().join(" ");
        let sources = programs.iter().map(|program| Value::Bytes(program));
        let args = [way.0, format, &known].map(Value::Text).into_iter().chain(sources).collect();
        let Reply { blobs, stop, stderr, .. } = self.call(LOWER, args)?;
        let mut blobs = blobs.into_iter();
        let Some(answers) = blobs.next() else {
            if let [_] = programs {
                // The exporter's process died or hung. That may be the machine's doing, so it is not cached.
                let why = match stop {
                    Some(Stop::Crashed(why) | Stop::Refused(why)) => why,
                    _ => format!("no answer in {} s", TIMEOUT.as_secs()),
                };
                return Ok(vec![Answer::Failed { why, traceback: stderr }]);
            }
            return programs
                .iter()
                .map(|&program| Ok(self.lower(format, &[program], way)?.remove(0)))
                .collect();
        };
        let lowered = blobs.map(|bytes| Program::from_bytes(bytes, Verification::Minimal));
        let lowered: Vec<_> = lowered.collect::<Result<_, _>>()?;
        let answers: Vec<Answer<usize>> = serde_json::from_slice(&answers)?;
        let answers: Vec<_> =
            programs.iter().map(|source| way.entry(source)).zip(answers).collect();
        self.cache()?.put(&answers, &lowered)?;
        answers
            .iter()
            .map(|(_, answer)| answer.with_program(|&at| Ok(lowered[at].clone())))
            .collect()
    }
}
