//! The GPU engine. Workers, each a thread with a stream, take waves of pages through these steps:
//!
//! `load` -> `decompress` -> `index` -> (sizes come back) -> `outputs` -> `decode`
//!
//! Waves share nothing but the outputs, in which they take their places in the order of each column.
//! `finish` closes those. `index` and `decode` hand each part to `flat_pages` or to `tiled_pages`.

mod bare_upload;
mod decode;
mod decompress;
mod deltas;
mod dictionary;
mod faults;
mod finish;
mod flat_pages;
mod growing;
mod host_pages;
mod index;
mod load;
mod outputs;
mod schedule;
mod scratch_room;
mod split;
mod tiled_pages;
mod waves;
mod whole_pages;
mod zstd;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::{Condvar, Mutex};

use super::chunk_totals::ChunkTotals;
use super::decode_task::{Counts, DecodeTask};
use super::validate::check_device_room;
use crate::cuda::{Device, Meter, Slabs, Stream, Wait, Work};
use crate::error::{Error, Result, bail};
use crate::format::chunk::Chunk;
use crate::io;
use crate::runtime::profile::{self, Phases};
use crate::runtime::progress::Progress;
use crate::runtime::threads;
use crate::table::Array;
pub use bare_upload::upload_only;
use outputs::Outputs;
use schedule::Schedule;
use scratch_room::ScratchRoom;
use waves::{Wave, Waves};

/// How much of the machine a read takes.
#[derive(Clone, Copy)]
pub struct Pace {
    /// `None` lets the waves follow the size of the read.
    pub wave_bytes: Option<u64>,
    pub workers: usize,
    /// Other windows are read at the same time, and need the cores.
    pub has_company: bool,
    /// Enough windows are still to come that they hide this one's latency.
    pub is_followed: bool,
    /// The read has more windows than start at once, so their rate counts for more than the latency of one.
    pub is_one_of_many: bool,
}

impl Pace {
    /// For a run that has the machine to itself.
    pub fn alone(wave_bytes: Option<u64>, workers: usize) -> Self {
        Self { wave_bytes, workers, has_company: false, is_followed: false, is_one_of_many: false }
    }
}

pub struct Read<'a> {
    pub task: &'a DecodeTask,
    pub chunks: &'a [Chunk<'a>],
    pub totals: &'a ChunkTotals,
    pub device: &'static Device,
    /// The host decompresses every codec, and not brotli alone.
    pub decompresses_on_host: bool,
    pub pace: Pace,
    pub meter: &'a Arc<Meter>,
    pub counts: &'a Counts,
    pub phases: &'a Phases,
}

impl Read<'_> {
    pub fn run(&self) -> Result<Vec<Array>> {
        check_device_room(self.totals.least_result_bytes, self.device)?;
        let _entered = self.device.enter()?;
        self.device.reclaim_exports()?;
        // Only its sizes show that a page is too much for the kernels of flat pages. The waves then start again.
        let needs_tiles = AtomicBool::new(false);
        let attempt = |schedule| loop {
            let tiles_all_pages = needs_tiles.load(Relaxed);
            let result = self.run_waves(Schedule { tiles_all_pages, ..schedule }, &needs_tiles);
            if needs_tiles.load(Relaxed) == tiles_all_pages {
                break result;
            }
        };
        let mut result = attempt(Schedule::new(self));
        // A device that is nearly full gets further attempts, which need less scratch memory.
        for (wave_bytes, workers) in [(16 << 20, 4), (2 << 20, 1)] {
            if matches!(result, Err(Error::OutOfMemory(_))) && !self.pace.has_company {
                self.device.release_memory(false)?;
                let wave_bytes = self.pace.wave_bytes.map_or(wave_bytes, |own| own.min(wave_bytes));
                result = attempt(Schedule::fixed(self, wave_bytes, workers));
            }
        }
        result
    }

    fn run_waves(&self, schedule: Schedule, needs_tiles: &AtomicBool) -> Result<Vec<Array>> {
        let workers = schedule.workers;
        let spare_cores = threads::count().saturating_sub(workers.min(threads::WORKERS) + 2);
        let needs_standby = workers > 1 && !self.pace.has_company && !schedule.workers_load;
        let _standby = needs_standby.then(|| threads::Standby::new(spare_cores));
        let executor = Executor {
            read: self,
            schedule,
            waves: Mutex::new(Waves::new(self, schedule)),
            outputs: Outputs::new(self.task, &self.totals.of_leaves)?,
            scratch_room: ScratchRoom::new(schedule.most_scratch_bytes),
            placement: Mutex::default(),
            progressed: Condvar::new(),
            is_all_loaded: AtomicBool::new(false),
            needs_tiles,
        };
        let progress = Progress::current();
        let caller = std::thread::current().id();
        threads::on_workers(workers, &|| match std::thread::current().id() == caller {
            true => executor.run_worker(),
            false => progress.enter(|| executor.run_worker()),
        });
        if let Some((_, error)) = executor.placement.into_inner().failure {
            return Err(error);
        }
        self.phases.end("decode");
        let stream = Stream::lease(self.device, self.meter.clone())?;
        self.phases.run("finish", || finish::finish(self.task, executor.outputs, &stream))
    }
}

#[derive(Default)]
struct Placement {
    /// The waves that have their places.
    placed: HashSet<usize>,
    /// Of the earliest wave that failed.
    failure: Option<(usize, Error)>,
}

impl Placement {
    fn holds_up(&self, wave: &Wave) -> bool {
        self.failure.is_none() && wave.after.iter().any(|earlier| !self.placed.contains(earlier))
    }
}

struct Executor<'a> {
    read: &'a Read<'a>,
    schedule: Schedule,
    waves: Mutex<Waves<'a>>,
    outputs: Outputs<'a>,
    scratch_room: ScratchRoom,
    placement: Mutex<Placement>,
    progressed: Condvar,
    is_all_loaded: AtomicBool,
    needs_tiles: &'a AtomicBool,
}

impl<'a> Executor<'a> {
    fn run_worker(&self) {
        let mut index = usize::MAX;
        let Err(error) = crate::runtime::panics::catch(|| self.take_waves(&mut index)) else { return };
        let failure = &mut self.placement.lock().failure;
        if failure.as_ref().is_none_or(|(earlier, _)| index < *earlier) {
            *failure = Some((index, error));
        }
        self.progressed.notify_all();
    }

    fn take_waves(&self, index: &mut usize) -> Result<()> {
        let _entered = self.read.device.enter()?;
        let mut stream = Stream::lease(self.read.device, self.read.meter.clone())?;
        let mut slabs = Slabs::default();
        let workers = self.schedule.workers;
        stream.num_alike = workers as u64;
        let progress = Progress::current();
        while self.placement.lock().failure.is_none() {
            let mut waves = self.waves.lock();
            *index = waves.num_made;
            let Some(wave) = waves.next()? else { break };
            let num_bytes = wave.parts.iter().map(|part| part.num_bytes).sum();
            let share = self.scratch_room.enter(wave.index, num_bytes);
            progress.advance(0)?;
            let ranges = wave.parts.iter().flat_map(waves::Part::ranges);
            let held = self.read.totals.has_remote_source.then(|| io::hold(ranges)).transpose()?;
            let mut work = Work::new(&stream);
            work.is_beside_uploads = workers > 1 || self.read.pace.has_company;
            let loaded = profile::range("upload", || load::load(self.read, &wave, waves, &mut work))?;
            drop(held);
            if wave.is_last {
                self.is_all_loaded.store(true, Relaxed);
                self.read.phases.end("upload");
            }
            let indexed = profile::range("plan", || index::index(self.read, &wave, loaded, &share, &mut work))?;
            self.read.counts.waves.fetch_add(1, Relaxed);
            self.read.counts.pages.fetch_add(indexed.num_pages as u64, Relaxed);
            profile::range("decode", || self.place_and_decode(&wave, &indexed, &mut slabs, &mut work))?;
            progress.advance(num_bytes)?;
        }
        Ok(())
    }

    /// While other threads read the files, that work needs the cores.
    fn wait(&self) -> Wait {
        let has_own_core = self.schedule.workers_load || self.is_all_loaded.load(Relaxed);
        if has_own_core && !self.read.pace.is_followed { Wait::Spin } else { Wait::Sleep }
    }

    fn place_and_decode(
        &self,
        wave: &Wave,
        indexed: &index::Indexed,
        slabs: &mut Slabs,
        work: &mut Work,
    ) -> Result<()> {
        let sizes = if indexed.needs_sizes { Some(faults::checked(work.run(self.wait())?, indexed)?) } else { None };
        if indexed.flat.outgrow_offsets(self.read.task, sizes.as_ref()) {
            self.needs_tiles.store(true, Relaxed);
            bail!(Internal, "a flat page has more strings than 32-bit offsets can reach");
        }
        if self.placement.lock().holds_up(wave) {
            work.submit()?;
        }
        let demands = indexed.demands(sizes.as_ref());
        let mut placement = self.placement.lock();
        self.progressed.wait_while(&mut placement, |placement| placement.holds_up(wave));
        if placement.failure.is_some() {
            return Ok(());
        }
        drop(placement);
        let place = |demand| self.outputs.place(demand, slabs, work.stream);
        let mut places = demands.of_leaves.iter().map(place).collect::<Result<Vec<_>>>()?;
        self.placement.lock().placed.insert(wave.index);
        self.progressed.notify_all();

        decode::decode(indexed, sizes.as_ref(), &mut places, &demands.of_parts, work)?;
        let results = faults::checked(work.run(self.wait())?, indexed)?;
        for (demand, place) in demands.of_leaves.iter().zip(&places) {
            for (output, layer) in self.outputs.leaves[demand.leaf].lock().layers.iter_mut().zip(&place.layers) {
                output.null_count += layer.null_count.map_or(0, |word| results.get(word));
            }
        }
        Ok(())
    }
}
