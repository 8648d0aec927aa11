//! Launches for one stream, gathered so that all they read from the host goes up in one copy.

use std::sync::atomic::Ordering::Relaxed;

use bytemuck::NoUninit;

use super::abi::{Batch, Page};
use super::kernels::{Entry, Kernel};
use super::memory::Arena;
use super::ring::Slot;
use super::{DeviceBuffer, SLOT_BYTES, Span, Stream, Wait};
use crate::error::{Error, Result};

/// The jobs of one launch, each cut into tiles.
pub struct Jobs<Job> {
    jobs: Vec<Job>,
    first_tiles: Vec<u32>,
    num_tiles: u64,
}

impl<Job> Default for Jobs<Job> {
    fn default() -> Self {
        Self { jobs: Vec::new(), first_tiles: Vec::new(), num_tiles: 0 }
    }
}

impl<Job> Jobs<Job> {
    pub fn with_capacity(count: usize) -> Self {
        Self { jobs: Vec::with_capacity(count), first_tiles: Vec::with_capacity(count + 1), num_tiles: 0 }
    }

    /// Adds a job with a tile for each `per_tile` of its `count` items.
    pub fn push_tiled(&mut self, job: Job, count: u64, per_tile: u32) {
        if count > 0 {
            if self.jobs.len() == self.jobs.capacity() {
                // Room that is never written costs nothing, and growing by steps of two copies each job once more.
                self.jobs.reserve_exact(7 * self.jobs.len() + 4);
            }
            self.jobs.push(job);
            self.first_tiles.push(self.num_tiles as u32);
            self.num_tiles += count.div_ceil(per_tile.into());
        }
    }

    /// Adds a job of one tile.
    pub fn push(&mut self, job: Job) {
        self.push_tiled(job, 1, 1);
    }
}

impl<Job> FromIterator<Job> for Jobs<Job> {
    fn from_iter<I: IntoIterator<Item = Job>>(items: I) -> Self {
        let jobs = Vec::from_iter(items);
        Self { first_tiles: (0..jobs.len() as u32).collect(), num_tiles: jobs.len() as u64, jobs }
    }
}

/// Jobs that have their place on the device.
#[derive(Clone, Copy)]
pub struct Staged<Job> {
    jobs: Span<Job>,
    first_tiles: Span<u32>,
    num_tiles: u32,
}

/// A slot whose first `used` bytes are on their way to the start of `to`.
#[derive(Default)]
struct Staging {
    slot: Option<Slot<'static>>,
    used: u64,
    to: Span<u8>,
}

/// The words that kernels leave for the host. The first is the error word.
pub struct Results {
    words: Vec<u64>,
    address: u64,
}

impl Results {
    pub fn status(&self) -> u64 {
        self.words.first().copied().unwrap_or(0)
    }

    pub fn get(&self, word: Span<u64>) -> u64 {
        self.words[(word.address - self.address) as usize / 8]
    }

    pub fn get_all(&self, words: Span<u64>) -> Vec<u64> {
        (0..words.len).map(|index| self.get(words.slice(index, 1))).collect()
    }
}

/// Scratch memory and launches, which end together: dropping it waits for the stream.
pub struct Work<'a> {
    pub stream: &'a Stream,
    /// The pages that the next launches refer to.
    pub pages: Span<Page>,
    /// Whether other streams keep the bus busy, behind whose copies the jobs must not wait.
    pub is_beside_uploads: bool,
    scratch: Arena,
    passing: Arena,
    /// Apart from the scratch memory, since it is filled before any launch runs.
    staged: Arena,
    kept: Vec<DeviceBuffer>,
    staging: Staging,
    launches: Vec<(Entry, Staged<u8>)>,
    results: Span<u64>,
    num_results: u64,
    has_launched: bool,
}

impl<'a> Work<'a> {
    pub fn new(stream: &'a Stream) -> Self {
        Self {
            stream,
            pages: Span::EMPTY,
            is_beside_uploads: stream.meter.is_stage,
            scratch: Arena::new(),
            passing: Arena::new(),
            staged: Arena::new(),
            kept: Vec::new(),
            staging: Staging::default(),
            launches: Vec::new(),
            results: Span::EMPTY,
            num_results: 0,
            has_launched: false,
        }
    }

    /// Comes before any launch that leaves results. A good guess of the scratch memory saves allocations.
    pub fn prepare(&mut self, max_results: u64, scratch_bytes: u64) -> Result<()> {
        self.scratch.expect(scratch_bytes);
        self.results = self.put(&vec![0u64; max_results as usize + 1])?;
        self.num_results = 1;
        Ok(())
    }

    /// Uninitialised memory, aligned to 16 bytes and readable a little beyond both ends.
    pub fn scratch<T>(&mut self, count: u64) -> Result<Span<T>> {
        Ok(self.scratch.take(self.stream, count * size_of::<T>() as u64)?.cast())
    }

    /// Memory for the launches up to the next call of `scratch`, which hands the same bytes out again.
    pub fn brief_scratch(&mut self, num_bytes: u64) -> Result<Span<u8>> {
        self.scratch.peek(self.stream, num_bytes)
    }

    /// Scratch memory that lasts until `free_passing`.
    pub fn passing_scratch<T>(&mut self, count: u64) -> Result<Span<T>> {
        self.passing.expect(0);
        Ok(self.passing.take(self.stream, count * size_of::<T>() as u64)?.cast())
    }

    /// Frees what `passing_scratch` gave. It must come right after a `run`, when no launch is using that.
    pub fn free_passing(&mut self) {
        assert!(self.launches.is_empty() && !self.has_launched, "a launch may be using the memory");
        self.passing = Arena::new();
    }

    /// Nothing that a launch uses may be freed before the wait, not even after an error.
    pub fn keep(&mut self, buffer: &DeviceBuffer) {
        self.kept.push(buffer.clone());
    }

    /// Scratch memory that will hold `items`.
    pub fn put<T: NoUninit>(&mut self, items: &[T]) -> Result<Span<T>> {
        let bytes: &[u8] = bytemuck::cast_slice(items);
        if bytes.len() > SLOT_BYTES {
            let to = self.staged.take(self.stream, bytes.len() as u64)?;
            return self.stream.upload(bytes, to).map(|()| to.cast());
        }
        let (to, staged) = self.put_later(bytes.len() as u64)?;
        staged.copy_from_slice(bytes);
        Ok(to.cast())
    }

    /// At most a slot of scratch memory, and the bytes that it will hold, to be filled in.
    pub fn put_later(&mut self, num_bytes: u64) -> Result<(Span<u8>, &mut [u8])> {
        let size = num_bytes.next_multiple_of(16);
        if self.staging.used + size > self.staging.to.len {
            self.upload_staged()?;
            self.staging.to = self.staged.take(self.stream, SLOT_BYTES as u64)?;
        }
        let slot = match &mut self.staging.slot {
            Some(slot) => slot,
            none => none.insert(self.stream.device.ring.take()?),
        };
        let start = self.staging.used;
        self.staging.used += size;
        Ok((self.staging.to.slice(start, num_bytes), &mut slot.bytes()[start as usize..][..num_bytes as usize]))
    }

    /// Words that start as 0, for `Results::get`.
    pub fn results(&mut self, count: u64) -> Span<u64> {
        self.num_results += count;
        self.results.slice(self.num_results - count, count)
    }

    pub fn stage<Job: NoUninit>(&mut self, mut jobs: Jobs<Job>) -> Result<Staged<Job>> {
        let num_tiles =
            i32::try_from(jobs.num_tiles).map_err(|_| Error::Limit("a launch has 2^31 tiles".into()))? as u32;
        if num_tiles == 0 {
            return Ok(Staged { jobs: Span::EMPTY, first_tiles: Span::EMPTY, num_tiles });
        }
        if self.num_results == 0 {
            self.prepare(0, 0)?;
        }
        jobs.first_tiles.push(num_tiles);
        Ok(Staged { jobs: self.put(&jobs.jobs)?, first_tiles: self.put(&jobs.first_tiles)?, num_tiles })
    }

    pub fn launch_staged<Job>(&mut self, kernel: Kernel<Job>, staged: Staged<Job>) {
        let Staged { jobs, first_tiles, num_tiles } = staged;
        if num_tiles > 0 {
            self.launches.push((kernel.0, Staged { jobs: Span::new(jobs.address, jobs.len), first_tiles, num_tiles }));
        }
    }

    pub fn launch<Job: NoUninit>(&mut self, kernel: Kernel<Job>, jobs: Jobs<Job>) -> Result<()> {
        let staged = self.stage(jobs)?;
        self.launch_staged(kernel, staged);
        Ok(())
    }

    /// Queues the upload of the staged jobs, and gives their slot, which the copy has yet to read.
    fn start_upload(&mut self) -> Result<Option<Slot<'static>>> {
        let Staging { slot, used, to } = std::mem::take(&mut self.staging);
        self.staging.to = to.from(used);
        let Some(mut slot) = slot.filter(|_| used > 0) else { return Ok(None) };
        let upload = if self.is_beside_uploads { Stream::pull } else { Stream::send };
        upload(self.stream, &mut slot, to.slice(0, used)).map(|()| Some(slot))
    }

    fn upload_staged(&mut self) -> Result<()> {
        self.start_upload()?.map_or(Ok(()), |mut slot| slot.hold_for(self.stream.raw()))
    }

    /// Starts all that has been gathered.
    pub fn submit(&mut self) -> Result<()> {
        self.upload_staged().and_then(|()| self.start_launches())
    }

    /// Like `submit`, and waits. That saves the slot its event, and workers queue for each call of the driver.
    pub fn complete(&mut self) -> Result<()> {
        self.complete_with(|_| Ok(()))
    }

    fn complete_with(&mut self, queue_last: impl FnOnce(&Stream) -> Result<()>) -> Result<()> {
        let _slot = self.start_upload()?;
        let started = self.start_launches().and_then(|()| queue_last(self.stream));
        self.stream.wait(Wait::Spin).and(started)
    }

    fn start_launches(&mut self) -> Result<()> {
        for (entry, Staged { jobs, first_tiles, num_tiles }) in self.launches.drain(..) {
            self.stream.launch(
                &entry,
                num_tiles,
                Batch { jobs, first_tiles, pages: self.pages, status: self.results },
            )?;
            self.has_launched = true;
        }
        Ok(())
    }

    /// Starts all that has been gathered, and waits for it.
    pub fn run(&mut self, wait: Wait) -> Result<Results> {
        if self.stream.meter.is_stage {
            return self.run_beside_downloads();
        }
        self.run_with(|work, from, to| work.submit().and_then(|()| work.stream.download(from, to, wait)))
    }

    /// Like `run`, by way of `fetch`.
    pub fn run_beside_downloads(&mut self) -> Result<Results> {
        self.run_with(Self::fetch)
    }

    /// Starts all that has been gathered, waits for it, and copies `from`, which is aligned to 16 bytes. A kernel stores
    /// the bytes in pinned memory, since a small download would queue behind the large ones of other streams.
    pub fn fetch(&mut self, mut from: Span<u8>, to: &mut [u8]) -> Result<()> {
        for piece in to.chunks_mut(SLOT_BYTES) {
            let mut slot = self.stream.device.ring.take()?;
            let count = piece.len() as u64;
            self.complete_with(|stream| stream.copy_by_kernel(from.take(count), slot.on_device().slice(0, count)))?;
            piece.copy_from_slice(&slot.bytes()[..piece.len()]);
        }
        Ok(())
    }

    fn run_with(&mut self, download: impl FnOnce(&mut Self, Span<u8>, &mut [u8]) -> Result<()>) -> Result<Results> {
        let mut words = vec![0; self.num_results as usize];
        if self.has_launched || !self.launches.is_empty() {
            download(self, self.results.slice(0, self.num_results).cast(), bytemuck::cast_slice_mut(&mut words))?;
            self.stream.meter.host_waits.fetch_add(1, Relaxed);
            self.has_launched = false;
        }
        Ok(Results { words, address: self.results.address })
    }
}

impl Drop for Work<'_> {
    fn drop(&mut self) {
        let _ = self.stream.wait(Wait::Spin);
    }
}
