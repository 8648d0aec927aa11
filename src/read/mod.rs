//! The GPU engine. Lanes, each a thread with a stream, take waves of pages through these steps:
//!
//! `load` -> `decompress` -> `index` -> (sizes come back) -> `outputs` -> `write`
//!
//! Waves share nothing but the outputs, in which they take their places in turn. `finish` closes those.

mod bare_upload;
mod decompress;
mod deltas;
mod dictionary;
mod faults;
mod finish;
mod growing;
mod index;
mod load;
mod outputs;
mod prefix_sums;
mod waves;
mod write;
mod zstd;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub use bare_upload::upload_only;
use outputs::Outputs;
use parking_lot::{Condvar, Mutex};
use waves::{Wave, Waves};

use crate::cuda::{Device, Meter, Stream, Wait, Work};
use crate::error::{Error, Result};
use crate::scan::{Chunk, Counts, Scan};
use crate::table::Array;

/// A launch takes as long as its slowest page, so many must overlap. CUDA has eight hardware queues by default.
pub const LANES: usize = 8;

/// For a second attempt on a device that is nearly full.
const FRUGAL_WAVE_BYTES: u64 = 4 << 20;

pub static TRACE: Mutex<Vec<(usize, &'static str, std::time::Instant)>> = Mutex::new(Vec::new());
pub fn trace(wave: usize, what: &'static str) {
    TRACE.lock().push((wave, what, std::time::Instant::now()));
}
pub fn dump(start: std::time::Instant) {
    let mut all = std::mem::take(&mut *TRACE.lock());
    if tuned("WQ_TRACE", 0) == 1 {
        all.sort_by_key(|e| e.0);
        for wave in all.chunk_by(|a, b| a.0 == b.0) {
            let steps: Vec<_> = wave.iter().map(|e| format!("{} {:.2}", e.1, (e.2 - start).as_secs_f64() * 1e3)).collect();
            println!("  {}: {}", wave[0].0, steps.join(" "));
        }
    }
}

pub fn tuned(name: &str, default: u64) -> u64 {
    std::env::var(name).ok().and_then(|value| value.parse().ok()).unwrap_or(default)
}

pub struct Read<'a> {
    pub scan: &'a Scan,
    pub chunks: &'a [Chunk<'a>],
    pub device: &'static Device,
    /// The host decompresses every codec, and not brotli alone.
    pub decompresses_on_host: bool,
    pub wave_bytes: Option<u64>,
    pub meter: &'a Arc<Meter>,
    pub counts: &'a Counts,
}

impl Read<'_> {
    pub fn run(&self) -> Result<Vec<Array>> {
        let _entered = self.device.enter()?;
        self.device.reclaim_exports()?;
        let waves = Waves::new(self.chunks, self.wave_bytes);
        let lanes = (tuned("WQ_LANES", LANES as u64) as usize).min(waves.expected_count());
        match self.run_waves(waves, lanes) {
            Err(Error::OutOfMemory(_)) if lanes > 1 => {
                self.run_waves(Waves::new(self.chunks, Some(FRUGAL_WAVE_BYTES)), 1)
            }
            result => result,
        }
    }

    fn run_waves(&self, waves: Waves, lanes: usize) -> Result<Vec<Array>> {
        let turns = Turns { outputs: Outputs::new(self.scan, self.chunks), next: 0, failure: None };
        let executor = Executor {
            read: self,
            waves: Mutex::new(waves),
            turns: Mutex::new(turns),
            turn_ended: Condvar::new(),
            is_all_loaded: AtomicBool::new(false),
        };
        std::thread::scope(|scope| {
            for _ in 1..lanes {
                // With no more threads to be had, the read is only slower.
                let _ = std::thread::Builder::new().spawn_scoped(scope, || executor.run_lane());
            }
            executor.run_lane();
        });
        let Turns { outputs, failure, .. } = executor.turns.into_inner();
        if let Some((_, error)) = failure {
            return Err(error);
        }
        finish::finish(self.scan, outputs, &Stream::lease(self.device, self.meter.clone())?)
    }
}

struct Turns<'a> {
    outputs: Outputs<'a>,
    /// The wave that takes its place next.
    next: usize,
    /// Of the earliest wave that failed.
    failure: Option<(usize, Error)>,
}

struct Executor<'a> {
    read: &'a Read<'a>,
    waves: Mutex<Waves<'a>>,
    turns: Mutex<Turns<'a>>,
    turn_ended: Condvar,
    is_all_loaded: AtomicBool,
}

impl<'a> Executor<'a> {
    fn run_lane(&self) {
        let mut index = usize::MAX;
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.take_waves(&mut index)));
        let error = match outcome {
            Ok(Ok(())) => return,
            Ok(Err(error)) => error,
            // The other lanes must not wait for this one's turn.
            Err(_) => Error::Device("warpquet met a bug of its own; please report the message above".into()),
        };
        let failure = &mut self.turns.lock().failure;
        if failure.as_ref().is_none_or(|(earlier, _)| index < *earlier) {
            *failure = Some((index, error));
        }
        self.turn_ended.notify_all();
    }

    fn take_waves(&self, index: &mut usize) -> Result<()> {
        let _entered = self.read.device.enter()?;
        let stream = Stream::lease(self.read.device, self.read.meter.clone())?;
        while self.turns.lock().failure.is_none() {
            let mut waves = self.waves.lock();
            *index = waves.num_made;
            let Some(wave) = waves.next()? else { break };
            drop(waves);
            self.run_wave(&wave, &stream)?;
        }
        Ok(())
    }

    /// While files are being read, that work needs every core.
    fn wait(&self) -> Wait {
        if self.is_all_loaded.load(Relaxed) || tuned("WQ_SPIN", 0) == 1 { Wait::Spin } else { Wait::Sleep }
    }

    fn run_wave(&self, wave: &Wave<'a>, stream: &Stream) -> Result<()> {
        trace(wave.index, "go");
        let mut work = Work::new(stream);
        let loaded = load::load(self.read, wave, &mut work)?;
        trace(wave.index, "loaded");
        self.is_all_loaded.fetch_or(wave.is_last, Relaxed);
        let indexed = index::index(self.read, wave, loaded, &mut work)?;
        trace(wave.index, "planned");
        self.read.counts.waves.fetch_add(1, Relaxed);
        self.read.counts.pages.fetch_add(indexed.pages.len() as u64, Relaxed);

        let sizes = if indexed.needs_sizes { Some(faults::checked(work.run(self.wait())?, &indexed)?) } else { None };
        if self.turns.lock().next != wave.index {
            work.submit()?;
        }
        trace(wave.index, "sized");
        let demands: Vec<_> = indexed.parts().map(|part| part.demand(sizes.as_ref())).collect();
        let places = {
            let mut turns = self.turns.lock();
            self.turn_ended.wait_while(&mut turns, |turns| turns.next != wave.index && turns.failure.is_none());
            if turns.failure.is_some() {
                return Ok(());
            }
            let places =
                demands.iter().map(|demand| turns.outputs.place(demand, stream)).collect::<Result<Vec<_>>>()?;
            turns.next += 1;
            self.turn_ended.notify_all();
            places
        };

        trace(wave.index, "placed");
        let null_counts = write::write(&indexed, sizes.as_ref(), places, &mut work)?;
        trace(wave.index, "planned");
        let results = faults::checked(work.run(self.wait())?, &indexed)?;
        trace(wave.index, "done");
        let outputs = &mut self.turns.lock().outputs;
        for write::NullCount { leaf, layer, word } in null_counts {
            outputs.leaves[leaf].layers[layer].null_count += results.get(word);
        }
        Ok(())
    }
}
