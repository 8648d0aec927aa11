//! The process's private pool of threads, for file reads and for the CPU engine.

use std::num::NonZero;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicPtr, Ordering};

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::error::Result;

/// Follows the process's affinity and cgroup quota.
pub fn count() -> usize {
    static COUNT: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get));
    *COUNT
}

/// A forked child has none of its parent's threads, so it gets a new pool. No lock is used, as one might be
/// held at the fork.
pub fn pool() -> &'static ThreadPool {
    static CURRENT: AtomicPtr<(u32, ThreadPool)> = AtomicPtr::new(std::ptr::null_mut());
    let (process, seen) = (std::process::id(), CURRENT.load(Ordering::Acquire));
    // SAFETY: a published pool is never freed.
    if let Some((owner, pool)) = unsafe { seen.as_ref() }
        && *owner == process
    {
        return pool;
    }
    let builder = ThreadPoolBuilder::new().num_threads(count()).thread_name(|index| format!("warpquet-{index}"));
    let fresh = Box::into_raw(Box::new((process, builder.build().expect("cannot start threads"))));
    if CURRENT.compare_exchange(seen, fresh, Ordering::AcqRel, Ordering::Acquire).is_err() {
        // SAFETY: another thread's pool was published, and this one was not.
        drop(unsafe { Box::from_raw(fresh) });
    }
    pool()
}

/// Maps the items in parallel, or on the calling thread. The error is that of the first item that fails.
pub fn map<T: Send, U: Send>(items: Vec<T>, parallel: bool, work: impl Fn(T) -> Result<U> + Sync) -> Result<Vec<U>> {
    if !parallel || items.len() < 2 {
        return items.into_iter().map(work).collect();
    }
    let results: Vec<_> = pool().install(|| items.into_par_iter().with_max_len(1).map(&work).collect());
    results.into_iter().collect()
}

/// Like `map`, but the items start in order, after those of earlier callers.
pub fn map_in_turn<T: Send, U: Send>(items: Vec<T>, work: impl Fn(T) -> Result<U> + Sync) -> Result<Vec<U>> {
    if items.len() < 2 {
        return items.into_iter().map(work).collect();
    }
    let mut results: Vec<_> = items.iter().map(|_| None).collect();
    pool().in_place_scope_fifo(|scope| {
        for (item, result) in items.into_iter().zip(&mut results) {
            scope.spawn_fifo(|_| *result = Some(work(item)));
        }
    });
    results.into_iter().flatten().collect()
}
