//! Decides how many workers a run of the engine takes, how large its waves are, and who loads them.

use super::Read;
use crate::cuda::SLOT_BYTES;
use crate::read::chunk_totals::ChunkTotals;
use crate::runtime::threads::{self, WORKERS};

#[derive(Clone, Copy)]
pub struct Schedule {
    pub workers: usize,
    /// The weight at which a wave ends.
    pub wave_weight: u64,
    /// A heavier chunk is cut between its pages. One thread finds those, while the other workers wait.
    pub most_chunk_weight: u64,
    /// For all waves that are under way.
    pub most_scratch_bytes: u64,
    /// The read is so short that the latency of every wave counts.
    pub is_short: bool,
    /// How much to read at a time. Small pieces keep all threads busy in a small read.
    pub piece_bytes: u64,
    /// Whether each worker loads its own waves. Otherwise the threads of the uploads share each wave.
    pub workers_load: bool,
    pub tiles_all_pages: bool,
}

/// Less is not worth a wave's launches, and its handover to the threads of the uploads.
const LEAST_WAVE_WEIGHT: u64 = 8 << 20;
const SCRATCH_MARGIN_BYTES: u64 = 512 << 20;

impl Schedule {
    pub fn new(read: &Read) -> Self {
        let &Read { pace, totals, .. } = read;
        let &ChunkTotals { weight, stored_bytes, .. } = totals;
        let wave_weight = pace.wave_bytes.unwrap_or(usual_wave_weight(totals));
        if pace.has_company || pace.wave_bytes.is_some() || pace.workers < WORKERS || weight <= LEAST_WAVE_WEIGHT {
            return Self::fixed(read, wave_weight, pace.workers);
        }
        // Workers sleep for most of a wave, so a few more than the hardware queues keep those busy. A store is
        // slower than eight of them.
        let workers = if totals.has_remote_source { WORKERS } else { (threads::most_workers() * 3 / 4).max(WORKERS) };
        let mut schedule = Self::fixed(read, wave_weight, workers);
        schedule.is_short |= stored_bytes <= 32 << 20;
        let is_mostly_planning = stored_bytes <= totals.num_pages.saturating_mul(8 << 10);
        // With a worker on each core, two share a hardware queue, and each would wait out the other's long launches.
        if (schedule.is_short || is_mostly_planning) && !totals.has_slow_chunk && !totals.has_remote_source {
            schedule.let_workers_load(weight);
        }
        schedule
    }

    pub fn fixed(read: &Read, wave_weight: u64, most_workers: usize) -> Self {
        let &ChunkTotals { weight, stored_bytes, .. } = read.totals;
        // A small read wants a piece for each thread, and a large one can afford the latency of whole slots.
        let least_bytes =
            if read.pace.has_company { SLOT_BYTES as u64 } else { (stored_bytes / 12).clamp(256 << 10, 1 << 20) };
        Self {
            workers: most_workers.min(weight.div_ceil(wave_weight) as usize),
            wave_weight,
            most_chunk_weight: wave_weight,
            most_scratch_bytes: most_scratch_bytes(read.totals),
            is_short: weight <= 2 * wave_weight,
            piece_bytes: least_bytes.max(stored_bytes / 64).min(SLOT_BYTES as u64) & !4095,
            workers_load: false,
            tiles_all_pages: false,
        }
    }

    /// A wave then stays in its core's cache from the file to its jobs, and no thread waits for another to wake.
    fn let_workers_load(&mut self, weight: u64) {
        const MOST_WAVE_WEIGHT: u64 = 16 << 20;
        let workers = threads::count().min(threads::most_workers());
        // All workers get equally many waves.
        let share = weight.div_ceil(workers as u64);
        self.wave_weight = share.div_ceil(share.div_ceil(MOST_WAVE_WEIGHT)).max(2 << 20);
        self.most_chunk_weight = self.most_chunk_weight.max(self.wave_weight);
        self.workers = workers.min(weight.div_ceil(self.wave_weight) as usize);
        self.piece_bytes = SLOT_BYTES as u64 / 2;
        self.workers_load = true;
    }
}

/// A low estimate of the size of the result.
fn result_bytes(totals: &ChunkTotals) -> u64 {
    totals.weight.max(totals.least_result_bytes)
}

/// The scratch memory of all waves stays below the size of the result plus a margin. Beside a large result, that would
/// nearly double the peak, so it also stays below a quarter of the result or 1.25 GiB, whichever is more.
fn most_scratch_bytes(totals: &ChunkTotals) -> u64 {
    let result_bytes = result_bytes(totals);
    result_bytes.saturating_add(SCRATCH_MARGIN_BYTES).min((result_bytes / 4).max(1280 << 20))
}

/// A wave for each hardware queue, if memory allows. The last wave's work cannot overlap the upload, which bounds it too.
fn usual_wave_weight(totals: &ChunkTotals) -> u64 {
    let most = if totals.has_zstd { 64 << 20 } else { 40 << 20 };
    // A wave's scratch memory is seldom more than four times its weight. If it is, fewer waves find room.
    let affordable = result_bytes(totals).saturating_add(SCRATCH_MARGIN_BYTES) / 4;
    totals.weight.min(affordable).div_ceil(WORKERS as u64).clamp(LEAST_WAVE_WEIGHT, most)
}
