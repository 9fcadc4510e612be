//! The vector instructions and threads that the kernels run on, and how work is cut up for them.

use std::ops::Range;
use std::sync::Mutex;

use pulp::Arch;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::Result;
use crate::error::error;
use crate::sync::lock;

const SETTING: &str = "OPGAUGE_CPU";

#[derive(Clone, Copy)]
pub struct Machine {
    pub arch: Arch,
}

/// The least work that is worth a thread. The unit is the time to copy one element.
const GRAIN: usize = 1 << 15;

/// How many elements an elementwise operator takes at a time. Three such blocks leave most of a first-level cache free.
pub const BLOCK: usize = 1024;

/// The elements in a cache line.
pub const LINE: usize = 16;

thread_local! {
    /// The thread that runs a method is one of its pool. Handing work in from outside would put it
    /// to sleep for every operator, and allocate. Where no pool can be made, it works alone.
    static POOL: Option<ThreadPool> = ThreadPoolBuilder::new().use_current_thread().build().ok();
}

/// Starts the pool now, rather than at the first call that is large enough to need it.
pub fn start_threads() {
    POOL.with(|_| ());
}

impl Machine {
    pub fn from_environment() -> Result<Self> {
        let mut machine = Self { arch: Arch::new() };
        let setting = std::env::var_os(SETTING).unwrap_or_default();
        for word in setting.to_string_lossy().split_terminator(',') {
            match word {
                "scalar" => machine.arch = Arch::Scalar,
                "no-avx512" => machine.arch = without_avx512(machine.arch),
                _ => {
                    return Err(error!(
                        InvalidArgument,
                        "{SETTING}: {word:?} is neither \"scalar\" nor \"no-avx512\""
                    ));
                }
            }
        }
        Ok(machine)
    }

    /// Compiles `work` for each instruction set, and runs the best. It reaches only what is inlined.
    #[inline]
    pub fn vectorised<T>(&self, work: impl FnOnce() -> T) -> T {
        self.arch.dispatch(work)
    }

    pub fn threads_for(&self, work: usize) -> usize {
        match work / GRAIN {
            0 | 1 => 1,
            wanted => POOL
                .with(|pool| pool.as_ref().map_or(1, ThreadPool::current_num_threads))
                .min(wanted),
        }
    }

    /// How many of `count` equal pieces of this much work in all each thread takes, and the threads.
    pub fn shares(&self, count: usize, work: usize) -> (usize, usize) {
        let share = count.div_ceil(self.threads_for(work)).max(1);
        (share, count.div_ceil(share))
    }

    /// Gives each thread a part of `results`, cut at multiples of `unit`, and the part's position.
    /// `cost` is the work for one element.
    pub fn split<T: Send>(
        &self,
        results: &mut [T],
        unit: usize,
        cost: usize,
        fill: impl Fn(usize, &mut [T]) + Sync,
    ) {
        let len = results.len();
        let (share, threads) = self.shares(len.div_ceil(unit), len.saturating_mul(cost));
        let parts = results.chunks_mut(share * unit).enumerate();
        run_tasks(0..threads, parts, |_, (index, part)| fill(index * share * unit, part));
    }
}

pub fn without_avx512(arch: Arch) -> Arch {
    match arch {
        #[cfg(target_arch = "x86_64")]
        Arch::V4(simd) => Arch::V3(*simd),
        _ => arch,
    }
}

/// Asks for the cache line of an element that will soon be read. It need not be in the slice.
#[inline(always)]
pub fn prefetch<T>(elements: &[T], offset: usize) {
    let address = elements.as_ptr().wrapping_add(offset);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it faults on no address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// One of `count` nearly equal parts of `0..len` that meet at multiples of `unit`.
pub fn part(len: usize, unit: usize, index: usize, count: usize) -> Range<usize> {
    let units = len.div_ceil(unit);
    let edge =
        |index: usize| ((index * (units / count) + index.min(units % count)) * unit).min(len);
    edge(index)..edge(index + 1)
}

/// Runs every task on one thread for each item of `workspaces`, of which there must be no more
/// than [`Machine::threads_for`] gave. A thread that is late leaves its tasks to the others.
pub fn run_tasks<W, T>(
    workspaces: impl ExactSizeIterator<Item = W> + Send,
    tasks: impl Iterator<Item = T> + Send,
    run: impl Fn(&mut W, T) + Sync,
) {
    fn next<I: Iterator>(items: &Mutex<I>) -> Option<I::Item> {
        lock(items).next()
    }
    let (threads, workspaces, tasks) =
        (workspaces.len(), Mutex::new(workspaces), Mutex::new(tasks));
    fork(threads, &|| {
        let Some(mut workspace) = next(&workspaces) else { return };
        while let Some(task) = next(&tasks) {
            run(&mut workspace, task);
        }
    });
}

/// Joins keep their jobs on the stack, where a scope would box them.
fn fork(threads: usize, work: &(dyn Fn() + Sync)) {
    if threads > 1 {
        rayon::join(|| fork(threads / 2, work), || fork(threads - threads / 2, work));
    } else {
        work();
    }
}
