//! Reads windows ahead on other threads, as many at a time as memory allows, and hands them over in order.
//!
//! A window that runs out of memory stops the others. The caller then reads it alone, in halves if need be.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::budget::{Budget, Charge};
use super::executor::{Goal, Outcome, Run};
use super::gpu::Pace;
use super::stages::Stages;
use super::windows::{FIXED_BYTES, Window, Windows};
use super::{Stats, Target};
use crate::error::{Error, Result, bail};
use crate::plan::read_plan::ReadPlan;
use crate::plan::row_selection::RowSelection;
use crate::runtime::profile::Phases;
use crate::runtime::progress::{PATIENCE, Progress};
use crate::runtime::traffic::Traffic;
use crate::runtime::{panics, threads};
use crate::table::Table;

/// Of all windows in flight.
pub const MOST_WORKERS: usize = threads::WORKERS + 2;
const MOST_WINDOWS: usize = 12;
/// For the windows in flight, if there is no limit.
const USUAL_BYTES: u64 = 2 << 30;

/// How each window is read.
pub enum Reading {
    InStages(Box<Stages>),
    /// The windows are those of one stage.
    Once(Goal),
}

pub struct Loaded {
    pub table: Table,
    /// The table's rows, if the goal was `PassingRows`.
    pub passing: Vec<RowSelection>,
    pub stats: Stats,
    pub charge: Charge,
    /// What the table keeps alive.
    pub num_bytes: u64,
}

struct QueuedWindow {
    window: Window,
    workers: usize,
    /// An estimate, until it is done.
    num_bytes: u64,
    outcome: Option<Result<Loaded>>,
}

#[derive(Default)]
struct State {
    queue: VecDeque<QueuedWindow>,
    num_popped: usize,
    /// The most bytes and windows in the queue.
    room: u64,
    depth: usize,
    /// The last two windows that were handed over, into which the user's batches may point.
    lent_bytes: [u64; 2],
    is_waited_for: bool,
    is_paused: bool,
    /// No more windows will be queued.
    is_exhausted: bool,
    is_closed: bool,
    has_workers: bool,
}

impl State {
    fn admits(&self, queued: &QueuedWindow, is_limited: bool) -> bool {
        let workers: usize =
            self.queue.iter().filter(|queued| queued.outcome.is_none()).map(|queued| queued.workers).sum();
        let num_bytes: u64 =
            self.queue.iter().chain([queued]).map(|queued| queued.num_bytes).chain(self.lent_bytes).sum();
        let fits = num_bytes <= self.room && workers + queued.workers <= MOST_WORKERS && self.queue.len() < self.depth;
        !self.is_paused && (fits || (self.queue.is_empty() && (self.is_waited_for || !is_limited)))
    }
}

struct Shared {
    plan: Arc<ReadPlan>,
    is_remote: bool,
    has_many_windows: bool,
    reading: Reading,
    target: Target,
    budget: Arc<Budget>,
    wave_bytes: u64,
    /// For one window.
    most_workers: usize,
    progress: Arc<Progress>,
    windows: Mutex<Windows>,
    state: Mutex<State>,
    changed: Condvar,
}

impl Shared {
    fn load(&self, reading: &Reading, window: &Window, pace: Pace) -> Result<Loaded> {
        let (meter, charge) = self.budget.meter();
        let run = Run { target: self.target, pace, meter: &meter, phases: &Phases::start(), is_all: false };
        let Outcome { table, passing, mut stats } = match reading {
            Reading::InStages(stages) => {
                stages.read(&window.selections, Goal::Table, |plan, goal| run.read(plan, goal))?
            }
            Reading::Once(goal) => run.read(&self.plan.with_selections(window.selections.clone()), *goal)?,
        };
        stats.add(&Stats::of_meter(&meter));
        stats.bytes_read += self.plan.dataset.pages.take_bytes_read();
        let num_bytes = charge.device_bytes().max(table.num_bytes());
        Ok(Loaded { table, passing, stats, charge, num_bytes })
    }

    fn load_alone(&self, reading: &Reading, window: &Window) -> Result<Loaded> {
        let wave_bytes = self.plan.dataset.options.wave_bytes.or(self.budget.limit.map(|_| self.wave_bytes));
        self.load(reading, window, Pace::alone(wave_bytes, self.most_workers))
    }

    fn queued(&self, window: Window) -> QueuedWindow {
        let size = window.size;
        let workers = (size.weight.div_ceil(self.wave_bytes) as usize).clamp(1, self.most_workers.div_ceil(2));
        let copies = if window.drops_rows(&self.plan) { size.decoded / 2 } else { size.decoded / 8 };
        let scratch = match self.target.gpu {
            Some(_) => 2 * size.weight.min(2 * self.wave_bytes * workers as u64) + FIXED_BYTES / 2 * workers as u64,
            None => size.stored + size.decoded + size.decoded / 2,
        };
        QueuedWindow { window, workers, num_bytes: size.decoded + copies + scratch, outcome: None }
    }

    fn pace(&self, queued: &QueuedWindow, later: &Windows) -> Pace {
        let weight = queued.window.size.weight;
        // Waves also weigh the planning of each chunk, which must not leave a sliver for a wave of its own.
        let even_bytes = weight.div_ceil(weight.div_ceil(self.wave_bytes).max(1)) * 9 / 8 + 1;
        Pace {
            wave_bytes: self.plan.dataset.options.wave_bytes.or(Some(even_bytes)),
            workers: queued.workers,
            has_company: true,
            is_followed: later.num_pending() >= 2,
            is_one_of_many: self.has_many_windows,
        }
    }

    /// A request takes far longer than a window's decoding, so remote bytes are fetched further ahead than windows are
    /// read. The distance grows from nothing, since the caller may want only the first rows.
    fn fetch_ahead(&self, windows: &mut Windows) -> Result<()> {
        // The limit of the host's engine has no room for more than its windows.
        if !self.is_remote || (self.target.gpu.is_none() && self.budget.limit.is_some()) {
            return Ok(());
        }
        let (num_windows, room) = {
            let state = self.state.lock();
            (state.depth + 4 * state.num_popped, state.room / 2)
        };
        let plan = match &self.reading {
            Reading::InStages(stages) => stages.first(),
            Reading::Once(_) => &self.plan,
        };
        windows.fetch_ahead(plan, num_windows, room)
    }

    /// Waits until there is room for the next window, and gives its place in the order of all.
    fn admit(&self) -> Option<(usize, Window, Pace)> {
        let mut windows = self.windows.lock();
        if self.state.lock().is_exhausted {
            return None;
        }
        let next = panics::catch(|| self.fetch_ahead(&mut windows).and_then(|()| windows.next()));
        let mut state = self.state.lock();
        let queued = match next {
            Ok(Some(window)) => self.queued(window),
            end => {
                let failure = |error| QueuedWindow { outcome: Some(Err(error)), ..self.queued(Window::default()) };
                state.queue.extend(end.err().map(failure));
                state.is_exhausted = true;
                self.changed.notify_all();
                return None;
            }
        };
        self.changed
            .wait_while(&mut state, |state| !state.is_closed && !state.admits(&queued, self.budget.limit.is_some()));
        let admitted = (state.num_popped + state.queue.len(), queued.window.clone(), self.pace(&queued, &windows));
        (!state.is_closed).then(|| state.queue.push_back(queued)).map(|()| admitted)
    }

    fn work(&self) {
        while let Some((number, window, pace)) = self.admit() {
            let outcome = panics::catch(|| self.load(&self.reading, &window, pace));
            let mut state = self.state.lock();
            let index = number - state.num_popped;
            if let Some(queued) = state.queue.get_mut(index) {
                queued.num_bytes = outcome.as_ref().map_or(queued.num_bytes, |loaded| loaded.num_bytes);
                queued.window.fetched = None;
                queued.outcome = Some(outcome);
            }
            self.changed.notify_all();
        }
    }
}

pub struct Prefetcher {
    shared: Arc<Shared>,
    /// Windows that come before those in the queue, and that the caller reads itself.
    owed: VecDeque<Window>,
    /// Whether a window may come as several tables.
    pub may_halve: bool,
    /// The rows of the windows that were handed over, before any filter.
    pub num_rows_read: u64,
    /// The process in which the threads were started.
    process: Option<u32>,
}

impl Prefetcher {
    /// Nothing starts before the first `next`. The queue then has up to `depth` windows, and one more after each.
    pub fn new(windows: Windows, reading: Reading, target: Target, budget: Arc<Budget>, depth: usize) -> Self {
        let room = windows.limited_room().unwrap_or(USUAL_BYTES);
        let state = Mutex::new(State { room, depth: depth.min(MOST_WINDOWS), ..State::default() });
        // Other windows hide a wave's latency, so it pays to have few launches.
        let (plan, wave_bytes) = (windows.plan.clone(), (room / 32).clamp(1 << 20, 64 << 20));
        let most_workers = ((room >> 24) as usize).clamp(1, threads::WORKERS);
        let progress = Arc::new(Progress { traffic: Progress::current().traffic.clone(), ..Progress::default() });
        let shared = Arc::new(Shared {
            is_remote: plan.dataset.is_remote(),
            has_many_windows: windows.num_pending() > MOST_WORKERS,
            plan,
            reading,
            target,
            budget,
            wave_bytes,
            most_workers,
            progress,
            windows: Mutex::new(windows),
            state,
            changed: Condvar::new(),
        });
        Self { shared, owed: VecDeque::new(), may_halve: true, num_rows_read: 0, process: None }
    }

    pub fn traffic(&self) -> &Traffic {
        &self.shared.progress.traffic
    }

    /// Before the first `next`.
    pub fn windows(&self) -> MutexGuard<'_, Windows> {
        self.shared.windows.lock()
    }

    /// How many rows of a window pass the filter. `counting` reads no more than that takes.
    pub fn count(&self, counting: &Reading, window: &Window) -> Result<u64> {
        Ok(self.shared.load_alone(counting, window)?.table.num_rows)
    }

    fn start(&mut self) -> Result<()> {
        self.process = Some(std::process::id());
        if let (Some(device), Some(limit)) = (self.shared.target.gpu, self.shared.budget.limit)
            && let [_, cached_bytes, _] = device.memory_info()
            && cached_bytes > limit
        {
            device.release_memory(false)?;
        }
        let mut windows = self.shared.windows.lock();
        if windows.is_last() {
            self.shared.state.lock().is_exhausted = true;
            return windows.next().map(|only| self.owed.extend(only));
        }
        let shared = self.shared.clone();
        let num_workers = match (shared.target.gpu, &shared.reading) {
            (Some(_), _) => MOST_WORKERS,
            // The CPU engine takes a core for each column chunk, and the windows of one stage may have few.
            (None, Reading::Once(_)) => threads::count().clamp(3, MOST_WORKERS),
            // One window keeps most cores busy, and two more fill the gaps.
            (None, Reading::InStages(_)) => 3,
        };
        let mut state = self.shared.state.lock();
        threads::spawn("warpquet-prefetch", move || {
            threads::on_workers(num_workers, &|| shared.progress.enter(|| shared.work()));
            shared.state.lock().has_workers = false;
            shared.changed.notify_all();
        })?;
        state.has_workers = true;
        Ok(())
    }

    pub fn next(&mut self) -> Result<Option<Loaded>> {
        self.refuse_if_forked()?;
        if self.process.is_none() {
            self.shared.target.reclaim_exports()?;
            self.start()?;
        }
        loop {
            let (window, outcome, was_alone) = match self.owed.pop_front() {
                Some(window) => {
                    let outcome = self.shared.load_alone(&self.shared.reading, &window);
                    (window, outcome, true)
                }
                None => match self.pop()? {
                    Some(QueuedWindow { window, outcome: Some(outcome), .. }) => (window, outcome, false),
                    _ => return Ok(None),
                },
            };
            match outcome {
                Err(Error::OutOfMemory(_)) if !was_alone && !window.selections.is_empty() => {
                    self.pause()?;
                    self.owed.push_front(window);
                }
                Err(error @ Error::OutOfMemory(_)) if self.may_halve => {
                    let Some(halves) = window.halves(&self.shared.plan)? else { return Err(error) };
                    halves.into_iter().rev().for_each(|half| self.owed.push_front(half));
                }
                outcome => {
                    self.num_rows_read += window.num_rows();
                    return outcome.map(Some);
                }
            }
        }
    }

    /// Unlike a memory limit, this refuses nothing: a larger window is read alone.
    pub fn set_room(&self, num_bytes: u64) {
        self.shared.state.lock().room = num_bytes;
    }

    pub fn refuse_if_forked(&self) -> Result<()> {
        if self.process.is_some_and(|process| process != std::process::id()) {
            bail!(Argument, "these batches were begun before a fork; call batches() again in the child process");
        }
        Ok(())
    }

    fn pop(&self) -> Result<Option<QueuedWindow>> {
        let mut state = self.shared.state.lock();
        (state.is_paused, state.is_waited_for, state.lent_bytes[0]) = (false, true, 0);
        self.shared.changed.notify_all();
        self.wait_until(&mut state, |state| {
            state.queue.front().map_or(state.is_exhausted, |queued| queued.outcome.is_some())
        })?;
        let queued = state.queue.pop_front();
        state.lent_bytes = [state.lent_bytes[1], queued.as_ref().map_or(0, |queued| queued.num_bytes)];
        (state.is_waited_for, state.depth) = (false, (state.depth + 1).min(MOST_WINDOWS));
        state.num_popped += usize::from(queued.is_some());
        self.shared.changed.notify_all();
        Ok(queued)
    }

    /// Gives up all that was prefetched, and reads less far ahead from now on. Returns whether there was any.
    pub fn pause(&mut self) -> Result<bool> {
        let mut state = self.shared.state.lock();
        state.is_paused = true;
        self.wait_until(&mut state, |state| state.queue.iter().all(|queued| queued.outcome.is_some()))?;
        state.room -= state.room / 3;
        let before = state.num_popped;
        // A window without row selections is a failure to make the next window, which must still be reported.
        while let Some(queued) = state.queue.pop_front_if(|queued| !queued.window.selections.is_empty()) {
            self.owed.push_back(queued.window);
            state.num_popped += 1;
        }
        Ok(state.num_popped > before)
    }

    /// Passes the workers' progress on meanwhile, which lets the caller see Ctrl-C.
    fn wait_until(&self, state: &mut MutexGuard<State>, is_ready: impl Fn(&State) -> bool) -> Result<()> {
        let (own, callers) = (&self.shared.progress, Progress::current());
        while !is_ready(state) {
            self.shared.changed.wait_for(state, PATIENCE);
            MutexGuard::unlocked(state, || callers.advance(own.done_bytes.swap(0, Relaxed)))?;
        }
        Ok(())
    }
}

impl Drop for Prefetcher {
    fn drop(&mut self) {
        // A thread that a stalled disk holds up frees its memory when it wakes.
        const LONGEST_WAIT: Duration = Duration::from_secs(2);
        if self.refuse_if_forked().is_err() {
            return std::mem::forget(self.shared.clone());
        }
        self.shared.progress.is_cancelled.store(true, Relaxed);
        let mut state = self.shared.state.lock();
        (state.is_closed, state.is_exhausted) = (true, true);
        state.queue.clear();
        self.shared.changed.notify_all();
        self.shared.changed.wait_while_for(&mut state, |state| state.has_workers, LONGEST_WAIT);
    }
}
