//! Work on several threads.

use anyhow::Result;

/// How many cores this process may use.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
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

/// Gives each item to `consume`, while another thread makes the next.
pub fn prefetch<T: Send>(
    mut items: impl Iterator<Item = T> + Send,
    consume: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    std::thread::scope(|scope| {
        let (sender, receiver) = std::sync::mpsc::sync_channel(1);
        let make = move || items.try_for_each(|item| sender.send(item)).is_ok();
        std::thread::Builder::new().spawn_scoped(scope, make)?;
        receiver.into_iter().try_for_each(consume)
    })
}
