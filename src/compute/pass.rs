//! The memory and the jobs of one call, on a GPU or on the host.
//!
//! Jobs are gathered over all columns, and nothing runs before `wait`. So launches grow only with the waits.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use bytemuck::NoUninit;

use super::host;
use crate::cuda::abi::compute::*;
use crate::cuda::abi::{PrefixSumJob, TILE_BYTES, TILE_VALUES, UnifyJob};
use crate::cuda::kernels::compute::*;
use crate::cuda::kernels::{hash_entries, mark_first_entries, prefix_sum_tiles};
use crate::cuda::{Jobs, Meter, Slabs, Span, Stream, Wait, Work};
use crate::error::Result;
use crate::runtime::threads;
use crate::table::{Buffer, HostMemory, Location};

/// The tiles that a host thread takes at once: tens of microseconds of work, which outweigh handing a task over.
const TASK_TILES: u64 = 32;

macro_rules! queue {
    ($($kernel:ident($job:ty): $per_tile:expr;)*) => {
        /// Each kernel's jobs, with their numbers of items.
        #[derive(Default)]
        pub struct Queue {
            $(pub $kernel: Vec<($job, u64)>,)*
        }

        impl Queue {
            fn is_empty(&self) -> bool {
                $(self.$kernel.iter().all(|(_, count)| *count == 0))&&*
            }

            fn launch(self, work: &mut Work) -> Result<()> {
                $(work.launch($kernel, tiled(self.$kernel, $per_tile))?;)*
                Ok(())
            }

            fn run_on_host(self, words: &[AtomicU64]) -> Result<()> {
                $(run_tasks(&self.$kernel, $per_tile, words, host::$kernel)?;)*
                Ok(())
            }
        }
    };
}

// They run in this order, so a job may read what those above it write.
queue! {
    write_ramps(RampJob): TILE_VALUES;
    copy_bytes(CopyBytesJob): TILE_BYTES;
    copy_bits(CopyBitsJob): TILE_VALUES;
    rebase(RebaseJob): TILE_VALUES;
    survey_lists(SurveyJob): TILE_VALUES;
    unstride(StridedJob): TILE_VALUES;
    hash_entries(UnifyJob): TILE_VALUES;
    mark_first_entries(UnifyJob): TILE_VALUES;
    list_rows(ListRowsJob): TILE_VALUES;
    place_extents(PlaceExtentsJob): TILE_VALUES;
    copy_extents(CopyExtentsJob): EXTENT_UNITS;
    make_views(MakeViewsJob): TILE_VALUES;
    convert_numbers(ConvertJob): TILE_VALUES;
    gather_bits(GatherBitsJob): TILE_VALUES;
    gather_rows(GatherJob): GATHER_UNITS;
    convert_bands(BandJob): TILE_VALUES;
    rescale_numbers(RescaleJob): TILE_VALUES;
    find_extents(ExtentsJob): TILE_VALUES;
    match_rows(MatchJob): TILE_VALUES;
    mark_nonzero(NonzeroJob): TILE_VALUES;
    prefix_sum_tiles(PrefixSumJob): 1;
}

fn tiled<Job>(counted: Vec<(Job, u64)>, per_tile: u32) -> Jobs<Job> {
    let mut jobs = Jobs::default();
    counted.into_iter().for_each(|(job, count)| jobs.push_tiled(job, count, per_tile));
    jobs
}

fn run_tasks<Job: Sync>(
    jobs: &[(Job, u64)],
    per_tile: u32,
    words: &[AtomicU64],
    run: unsafe fn(&Job, std::ops::Range<u64>, &[AtomicU64]),
) -> Result<()> {
    let per_task = TASK_TILES * u64::from(per_tile);
    let tasks = jobs.iter().flat_map(|(job, count)| {
        (0..*count).step_by(per_task as usize).map(move |first| (job, first..(first + per_task).min(*count)))
    });
    let is_large = jobs.iter().map(|(_, count)| count).sum::<u64>() > 2 * per_task;
    threads::map(tasks.collect(), is_large, |(job, range)| {
        // SAFETY: only this folder's planners queue jobs, with spans of buffers that outlive the pass or that it keeps.
        // The tasks' ranges are disjoint.
        unsafe { run(job, range, words) };
        Ok(())
    })?;
    Ok(())
}

pub struct Pass<'a> {
    /// This field is dropped first, since that waits for the kernels that use `kept`.
    work: Option<Work<'a>>,
    slabs: Slabs,
    kept: Vec<Buffer>,
    words: Vec<u64>,
    pub queue: Queue,
}

impl Pass<'_> {
    /// What the jobs read must outlive the call.
    pub fn run<T>(location: Location, meter: &Arc<Meter>, plan: impl FnOnce(&mut Pass) -> Result<T>) -> Result<T> {
        let _entered = location.map(|device| device.enter()).transpose()?;
        let stream = location.map(|device| Stream::lease(device, meter.clone())).transpose()?;
        let (slabs, kept, queue) = Default::default();
        let mut pass = Pass { work: stream.as_ref().map(Work::new), slabs, kept, words: vec![0], queue };
        let planned = plan(&mut pass)?;
        pass.wait().map(|()| planned)
    }

    /// Runs all jobs so far.
    pub fn wait(&mut self) -> Result<()> {
        let queue = std::mem::take(&mut self.queue);
        let num_words = self.words.len() as u64 - 1;
        if queue.is_empty() {
            return Ok(());
        }
        let left: Vec<u64> = if let Some(work) = &mut self.work {
            work.prepare(num_words, 0)?;
            let words = work.results(num_words);
            queue.launch(work)?;
            let results = work.run(Wait::Spin)?;
            (0..num_words).map(|word| results.get(words.from(word))).collect()
        } else {
            let words: Vec<_> = self.words.iter().map(|_| AtomicU64::new(0)).collect();
            queue.run_on_host(&words)?;
            words.into_iter().skip(1).map(AtomicU64::into_inner).collect()
        };
        self.words[1..].iter_mut().zip(left).for_each(|(word, value)| *word |= value);
        Ok(())
    }

    /// Reserves words in which the jobs of the next wait can report counts, and returns the number of the first. They
    /// start as 0.
    pub fn words(&mut self, count: usize) -> u64 {
        self.words.resize(self.words.len() + count, 0);
        (self.words.len() - count) as u64
    }

    pub fn word(&self, word: u64) -> u64 {
        self.words[word as usize]
    }

    pub fn keep(&mut self, buffer: &Buffer) {
        self.kept.push(buffer.clone());
    }

    /// Memory for a result.
    pub fn buffer(&mut self, num_bytes: u64) -> Result<Buffer> {
        let buffer = match &self.work {
            Some(work) => Buffer::Device(self.slabs.take(work.stream, num_bytes)?),
            None => HostMemory::new(num_bytes)?.finish(),
        };
        self.keep(&buffer);
        Ok(buffer)
    }

    pub fn bitmap(&mut self, num_bits: u64) -> Result<Buffer> {
        self.buffer(num_bits.div_ceil(32) * 4)
    }

    pub fn scratch<T>(&mut self, count: u64) -> Result<Span<T>> {
        match &mut self.work {
            Some(work) => work.scratch(count),
            None => Ok(self.buffer(count * size_of::<T>() as u64)?.range().cast()),
        }
    }

    /// Scratch memory that will hold `items`.
    pub fn put<T: NoUninit>(&mut self, items: &[T]) -> Result<Span<T>> {
        match &mut self.work {
            _ if items.is_empty() => Ok(Span::EMPTY),
            Some(work) => work.put(items),
            None => {
                let buffer = Buffer::Host(bytemuck::cast_slice::<T, u8>(items).into());
                self.keep(&buffer);
                Ok(buffer.range().cast())
            }
        }
    }

    /// A word for each tile of so many items, which a job fills with counts, and which then holds running sums.
    pub fn tile_sums(&mut self, count: u64) -> Result<Span<u64>> {
        let counts = self.scratch(count.div_ceil(TILE_VALUES.into()) + 1)?;
        self.queue.prefix_sum_tiles.push((PrefixSumJob { counts, total: Span::EMPTY }, 1));
        Ok(counts)
    }

    /// Fills `to` with runs of integers that rise by `step`. A run is given by its first position and its first value.
    pub fn write_ramps(&mut self, to: Span<u8>, width: u64, runs: &[[u64; 2]], step: u64) -> Result<()> {
        let runs = self.put(runs)?.cast();
        self.queue.write_ramps.push((RampJob { runs, to, step, width }, to.len / width));
        Ok(())
    }

    pub fn copy_bytes(&mut self, from: Span<u8>, to: Span<u8>) {
        self.queue.copy_bytes.push((CopyBytesJob { from, to }, to.len));
    }

    pub fn copy_bits(&mut self, from: Span<u8>, from_first: u64, to: &Buffer, to_first: u64, count: u64, word: u64) {
        let to = to.range().cast();
        self.queue.copy_bits.push((CopyBitsJob { from, to, from_first, to_first, count, word }, count));
    }

    pub fn rebase(&mut self, from: Span<u8>, from_width: u64, to: Span<u8>, to_width: u64, addend: u64) {
        let job = RebaseJob { from, to, addend, from_width: from_width as u32, to_width: to_width as u32 };
        self.queue.rebase.push((job, to.len / to_width));
    }

    /// Returns the first of the job's words.
    pub fn survey_lists(&mut self, offsets: Span<u8>, width: u64, validity: Span<u8>, num_lists: u64) -> u64 {
        let word = self.words(4);
        self.queue.survey_lists.push((SurveyJob { offsets, validity, num_lists, width, word }, num_lists.max(1)));
        word
    }

    pub fn gather_bits(&mut self, rows: RowList, from: Span<u8>, to: Span<u8>, count: u64, word: u64) {
        self.queue.gather_bits.push((GatherBitsJob { rows, from, to: to.cast(), count, word }, count));
    }

    /// Takes the first `width` bytes of items that are `stride` apart.
    pub fn gather_items(&mut self, rows: RowList, from: Span<u8>, stride: u64, to: Span<u8>, width: u64) {
        let row_bytes = width * rows.repeat;
        let stride = stride * rows.repeat;
        let unit = 1 << (16 | row_bytes | stride | from.address | to.address).trailing_zeros();
        self.queue.gather_rows.push((GatherJob { rows, from, to, row_bytes, stride, unit }, to.len / unit));
    }
}
