//! The two ways in which a run spreads its work over threads.

use std::collections::VecDeque;
use std::sync::mpsc;

use anyhow::Result;

/// One is made, one waits and one is worked on.
const CHUNKS_IN_FLIGHT: usize = 3;

/// Makes the items in another thread. They go back there to be dropped, so that it has their memory.
pub fn made_meanwhile<T: Send>(
    items: impl Iterator<Item = T> + Send,
    chunk_len: usize,
    mut work: impl FnMut(&T) -> Result<()>,
) -> Result<()> {
    std::thread::scope(|scope| {
        let (to_work, made) = mpsc::sync_channel(CHUNKS_IN_FLIGHT);
        let (to_drop, used) = mpsc::sync_channel(CHUNKS_IN_FLIGHT);
        let make = move || {
            let mut items = items.fuse();
            for mut chunk in
                std::iter::repeat_with(VecDeque::new).take(CHUNKS_IN_FLIGHT).chain(used)
            {
                // One at a time, so that each is made in the memory of one that has run.
                for _ in 0..chunk.len() {
                    chunk.pop_front();
                    chunk.extend(items.next());
                }
                chunk.extend(items.by_ref().take(chunk_len - chunk.len()));
                if chunk.is_empty() || to_work.send(chunk).is_err() {
                    break;
                }
            }
        };
        std::thread::Builder::new().spawn_scoped(scope, make)?;
        for chunk in made {
            chunk.iter().try_for_each(&mut work)?;
            // The maker has gone if it has made the last.
            let _ = to_drop.send(chunk);
        }
        Ok(())
    })
}

/// Runs `work` on each item in a thread of its own.
pub fn in_parallel<I: Send, T: Send>(
    items: &mut [I],
    work: impl Fn(&mut I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items
            .iter_mut()
            .map(|item| std::thread::Builder::new().spawn_scoped(scope, || work(item)))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

#[cfg(test)]
mod tests {
    use anyhow::ensure;
    use rstest::rstest;

    use super::*;

    #[rstest]
    fn every_item_is_worked_on_in_order(#[values(0, 1, 4, 12, 13, 100)] count: usize) {
        let mut seen = Vec::new();
        let worked = made_meanwhile(0..count, 4, |item| {
            seen.push(*item);
            Ok(())
        });
        assert!(worked.is_ok());
        assert_eq!(seen, Vec::from_iter(0..count));
    }

    #[test]
    fn an_error_stops_an_endless_maker() {
        let worked = made_meanwhile(0.., 4, |item| {
            ensure!(*item < 50, "stopped at {item}");
            Ok(())
        });
        assert_eq!(worked.unwrap_err().to_string(), "stopped at 50");
    }
}
