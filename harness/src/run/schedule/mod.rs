//! Which cases a run takes, and in what order.

mod coverage;
mod delegated;
mod novelty;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub use coverage::ByCoverage;
pub use delegated::Delegated;
pub use novelty::ByNovelty;

use crate::case::Case;
use crate::oracle::Problem;

/// All of a run's workers share one.
pub trait Schedule: Sync {
    /// The indices of one worker's next cases, up to the first that is not `wanted`.
    fn next_batch(&self, wanted: &dyn Fn(u64) -> bool) -> Vec<u64>;

    /// Takes note of a case that has run. Gives further cases of its program, to run at once.
    fn learn(
        &self,
        _index: u64,
        _case: &Case,
        _is_supported: bool,
        _took: Duration,
    ) -> Vec<(u64, Problem)> {
        Vec::new()
    }

    /// Whether the batches depend on what it learns. If not, they may be made ahead.
    fn adapts(&self) -> bool {
        true
    }
}

/// The cases in the order of their positions.
pub struct Fixed<'a> {
    index_at: Box<dyn Fn(u64) -> u64 + Sync + 'a>,
    batch_size: u64,
    next: AtomicU64,
}

impl<'a> Fixed<'a> {
    pub fn new(batch_size: u64, index_at: impl Fn(u64) -> u64 + Sync + 'a) -> Self {
        Self { index_at: Box::new(index_at), batch_size, next: 0.into() }
    }
}

impl Schedule for Fixed<'_> {
    fn next_batch(&self, wanted: &dyn Fn(u64) -> bool) -> Vec<u64> {
        let first = self.next.fetch_add(self.batch_size, Relaxed);
        (first..first + self.batch_size).map(&self.index_at).take_while(|&it| wanted(it)).collect()
    }

    fn adapts(&self) -> bool {
        false
    }
}
