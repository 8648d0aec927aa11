//! The process's private threads.

use std::cell::Cell;
use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::panics;
use super::per_process::PerProcess;
use crate::error::{Error, Result};

/// The usual number of threads that drive a stream each. A launch takes as long as its slowest page, so many must overlap, and CUDA
/// has eight hardware queues by default.
pub const WORKERS: usize = 8;

/// The number of cores that the process may use, by its affinity and its cgroup's quota.
pub fn count() -> usize {
    // Not a `LazyLock`, which a fork could leave locked.
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    if COUNT.load(Ordering::Relaxed) == 0 {
        COUNT.store(std::thread::available_parallelism().map_or(1, NonZero::get), Ordering::Relaxed);
    }
    COUNT.load(Ordering::Relaxed)
}

/// The most that one read takes. More than `WORKERS` pay only if each has a core.
pub fn most_workers() -> usize {
    count().clamp(WORKERS, 2 * WORKERS)
}

/// Twelve threads fill a PCIe 5 bus, and the workers need some cores too.
pub fn upload_count() -> usize {
    count().min(12)
}

thread_local!(static IS_PRIVATE: Cell<bool> = const { Cell::new(false) });

/// Whether this thread is warpquet's own, and so may run while the user's threads do anything.
pub fn is_private() -> bool {
    IS_PRIVATE.get()
}

/// Starts a private thread outside the pools.
pub fn spawn<T: Send + 'static>(name: &str, work: impl FnOnce() -> T + Send + 'static) -> Result<JoinHandle<T>> {
    let started = std::thread::Builder::new().name(name.into()).spawn(|| {
        IS_PRIVATE.set(true);
        work()
    });
    started.map_err(|cause| Error::OutOfMemory(format!("the host has no room for another thread: {cause}")))
}

/// If the process may start no more threads, the callers do the work themselves.
fn new_pool(name: &'static str, num_threads: usize) -> Option<ThreadPool> {
    let builder = ThreadPoolBuilder::new().num_threads(num_threads).thread_name(move |_| name.into());
    // Nobody waits for a detached job, and by default its panic would abort the process.
    builder.start_handler(|_| IS_PRIVATE.set(true)).panic_handler(drop).build().ok()
}

#[derive(Default)]
struct Pools {
    compute: OnceLock<Option<ThreadPool>>,
    upload: OnceLock<Option<ThreadPool>>,
    /// Callers that queued their uploads at the same time would share the threads, and all finish late.
    upload_turn: Mutex<()>,
    num_standbys: AtomicUsize,
    /// These pools have one thread each, since a waiting thread of a larger pool would start another worker's work inside its own.
    idle_workers: Mutex<Vec<ThreadPool>>,
}

fn pools() -> &'static Pools {
    static POOLS: PerProcess<Pools> = PerProcess::new();
    POOLS.get()
}

fn compute_pool() -> Option<&'static ThreadPool> {
    pools().compute.get_or_init(|| new_pool("warpquet", count())).as_ref()
}

fn upload_pool() -> Option<&'static ThreadPool> {
    pools().upload.get_or_init(|| new_pool("warpquet-upload", upload_count())).as_ref()
}

pub fn start() {
    compute_pool();
    upload_pool();
    on_workers(most_workers(), &|| {});
}

/// While this lives, a thread of the uploads sleeps only after it has been idle for a while. Until then it gives way to
/// any other thread. Cores that doze between waves make a read of a few milliseconds a tenth slower.
pub struct Standby(&'static Pools);

impl Standby {
    const LONGEST: Duration = Duration::from_millis(2);

    /// Only so many threads stand by. If they left no core idle, a worker that wakes could wait a millisecond for one.
    pub fn new(num_threads: usize) -> Self {
        thread_local!(static IS_STANDING_BY: Cell<bool> = const { Cell::new(false) });
        let pools = pools();
        pools.num_standbys.fetch_add(1, Ordering::Relaxed);
        let stand_by = move |thread: rayon::BroadcastContext| {
            // The loop below runs the next read's call of this too.
            if thread.index() >= num_threads || IS_STANDING_BY.replace(true) {
                return;
            }
            let mut idle_since = Instant::now();
            while pools.num_standbys.load(Ordering::Relaxed) > 0 && idle_since.elapsed() < Self::LONGEST {
                match rayon::yield_now() {
                    Some(rayon::Yield::Executed) => idle_since = Instant::now(),
                    _ => std::thread::yield_now(),
                }
            }
            IS_STANDING_BY.set(false);
        };
        upload_pool().into_iter().for_each(|pool| pool.spawn_broadcast(stand_by));
        Self(pools)
    }
}

impl Drop for Standby {
    fn drop(&mut self) {
        self.0.num_standbys.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Maps the items in parallel, or on the calling thread. The error is that of the first item that fails.
pub fn map<T: Send, U: Send>(items: Vec<T>, parallel: bool, work: impl Fn(T) -> Result<U> + Sync) -> Result<Vec<U>> {
    let Some(pool) = (parallel && items.len() > 1).then(compute_pool).flatten() else {
        return items.into_iter().map(work).collect();
    };
    let num_items = items.len();
    // Each result goes straight to its place. Sorting out the errors afterwards would be a pass by one thread.
    let mut results = Vec::with_capacity(num_items);
    let places = &mut results.spare_capacity_mut()[..num_items];
    let failures: Vec<(usize, Error)> = crate::runtime::progress::install(pool, || {
        let tasks = items.into_par_iter().zip(&mut *places).enumerate().with_max_len(num_items.div_ceil(16 * count()));
        tasks
            .filter_map(|(index, (item, place))| Some((index, work(item).map(|it| _ = place.write(it)).err()?)))
            .collect()
    });
    if failures.is_empty() {
        // SAFETY: every place has been written.
        unsafe { results.set_len(num_items) };
        return Ok(results);
    }
    for (index, place) in places.iter_mut().enumerate() {
        if failures.binary_search_by_key(&index, |&(failed, _)| failed).is_err() {
            // SAFETY: the item has not failed, so its place has been written.
            unsafe { place.assume_init_drop() };
        }
    }
    Err(failures.into_iter().next().expect("there is a failure").1)
}

/// Like `map`, for items that take less time than a sleeping thread needs to wake. The caller works on them too, and
/// waits only for threads that have begun one.
pub fn map_briefly<T: Send, U: Send>(items: Vec<T>, work: impl Fn(T) -> Result<U> + Sync) -> Result<Vec<U>> {
    let Some(pool) = (items.len() > 1).then(upload_pool).flatten() else {
        return items.into_iter().map(work).collect();
    };
    let num_helpers = pool.current_num_threads().min(items.len() - 1);
    let mut results: Vec<_> = items.iter().map(|_| None).collect();
    let tasks = Mutex::new(items.into_iter().zip(&mut results));
    let take_task = || tasks.lock().next();
    with_helpers(pool, num_helpers, &|| {
        while let Some((item, result)) = take_task() {
            *result = Some(panics::catch(|| work(item)));
        }
    });
    results.into_iter().map(|result| result.expect("every item has been taken")).collect()
}

/// Runs `work` on this thread, and on those of so many helpers that start before it has returned here.
fn with_helpers(pool: &ThreadPool, num_helpers: usize, work: &(dyn Fn() + Sync)) {
    type Offer = RwLock<Option<&'static (dyn Fn() + Sync)>>;
    struct Withdrawal<'a>(&'a Offer);
    impl Drop for Withdrawal<'_> {
        fn drop(&mut self) {
            let start = Instant::now();
            while self.0.is_locked() && start.elapsed() < Standby::LONGEST {
                std::thread::yield_now();
            }
            *self.0.write() = None;
        }
    }
    // SAFETY: a helper calls the work only under the read lock, and `Withdrawal` clears it under the write lock
    // before this function returns or unwinds.
    let lasting = unsafe { std::mem::transmute::<&(dyn Fn() + Sync), &'static (dyn Fn() + Sync)>(work) };
    let offer = Arc::new(Offer::new(Some(lasting)));
    let _withdrawal = Withdrawal(&offer);
    for _ in 0..num_helpers {
        let offer = offer.clone();
        pool.spawn_fifo(move || offer.read().iter().for_each(|work| work()));
    }
    work();
}

/// Like `map`, for work that fills slots. The items start in order, after those of earlier callers, and `turn` is
/// dropped once they are queued.
///
/// A sleeping thread takes a while to wake, so the caller starts on the items itself. If it `is_alone`, it goes on
/// to the last. Otherwise it would take cores from the callers before it.
pub fn map_in_turn<T: Send, U: Send>(
    items: Vec<T>,
    turn: impl Sized,
    is_alone: bool,
    work: impl Fn(T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    let Some(pool) = (items.len() > 1 && !is_alone).then(upload_pool).flatten() else {
        drop(turn);
        return map_briefly(items, work);
    };
    let mut results: Vec<_> = items.iter().map(|_| None).collect();
    let num_items = items.len();
    let tasks = Mutex::new(items.into_iter().zip(&mut results));
    let run_one = || {
        let task = tasks.lock().next();
        task.map(|(item, result)| *result = Some(work(item))).is_some()
    };
    pool.in_place_scope_fifo(|scope| {
        let turn = (turn, pools().upload_turn.lock());
        for _ in 0..pool.current_num_threads().min(num_items - 1) {
            scope.spawn_fifo(|_| while run_one() {});
        }
        drop(turn);
        run_one();
    });
    results.into_iter().flatten().collect()
}

/// A predicate for `chunk_by` that makes tasks of at most `limit` bytes. A larger item is a task of its own.
pub fn tasks_within<T>(limit: u64, num_bytes: impl Fn(&T) -> u64) -> impl FnMut(&T, &T) -> bool {
    let mut task_bytes = 0;
    move |last, next| {
        task_bytes += num_bytes(last);
        let fits = task_bytes + num_bytes(next) <= limit;
        if !fits {
            task_bytes = 0;
        }
        fits
    }
}

/// Runs `work` on up to so many threads at once, of which this is one.
pub fn on_workers(count: usize, work: &(impl Fn() + Sync)) {
    beside_workers(count.saturating_sub(1), work, |_| work());
}

/// Runs `work` on up to so many other threads, while this one runs `own`, which is told whether any could start.
pub fn beside_workers<T>(count: usize, work: &(impl Fn() + Sync), own: impl FnOnce(bool) -> T) -> T {
    let mut workers = Vec::new();
    while workers.len() < count {
        let idle = pools().idle_workers.lock().pop();
        let Some(worker) = idle.or_else(|| new_pool("warpquet-worker", 1)) else { break };
        workers.push(worker);
    }
    let outcome = while_running_on(&workers, work, || own(!workers.is_empty()));
    pools().idle_workers.lock().extend(workers.into_iter().rev());
    outcome
}

fn while_running_on<T>(workers: &[ThreadPool], work: &(impl Fn() + Sync), own: impl FnOnce() -> T) -> T {
    let Some((worker, others)) = workers.split_first() else { return own() };
    worker.in_place_scope(|scope| {
        scope.spawn(|_| work());
        while_running_on(others, work, own)
    })
}

/// Frees something large without making the caller wait.
pub fn drop_later(garbage: impl Send + 'static) {
    if let Some(pool) = compute_pool() {
        pool.spawn(|| drop(garbage));
    }
}
