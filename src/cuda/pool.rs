//! A private pool of device memory.
//!
//! It behaves like `malloc`: a block is ready on every stream at once, and its owner frees it only when its own
//! work is done. A consumer's work is unknown, so a block that was exported waits behind a fence on the context.
//!
//! Freed blocks are kept here by size, because a call into the driver's pool can wait a millisecond behind the
//! lanes' launches.

use std::collections::BTreeSet;
use std::mem::take;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Device;
use super::driver::{Event, Handle, Wait, call, new_stream, sys};
use crate::error::{Error, Result, out_of_memory};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Block {
    pub num_bytes: u64,
    pub address: u64,
}

#[derive(Default)]
struct Blocks {
    free: BTreeSet<Block>,
    free_bytes: u64,
    bytes_in_use: u64,
    /// Since the free blocks last went back to the driver.
    most_bytes_in_use: u64,
    unfenced: Vec<Block>,
    fenced: Vec<(Event, Vec<Block>)>,
    last_use: Option<Instant>,
}

impl Blocks {
    fn keep(&mut self, block: Block) {
        self.free_bytes += block.num_bytes;
        self.free.insert(block);
    }

    fn keep_those_past_their_fence(&mut self) {
        let passed: Vec<_> = self.fenced.extract_if(.., |(fence, _)| fence.has_happened()).collect();
        passed.into_iter().flat_map(|(_, blocks)| blocks).for_each(|block| self.keep(block));
    }

    fn take_best_fit(&mut self, num_bytes: u64) -> Option<Block> {
        let larger = self.free.range(Block { num_bytes, address: 0 }..).next();
        let block = *larger.filter(|block| block.num_bytes <= num_bytes + num_bytes / 8)?;
        self.free.remove(&block);
        self.free_bytes -= block.num_bytes;
        Some(block)
    }

    /// One at random, since any rule by size would keep some stale sizes for ever.
    fn take_any_beyond(&mut self, most_bytes: u64) -> Option<Block> {
        let index = (self.free_bytes > most_bytes).then(|| fastrand::usize(..self.free.len()))?;
        let block = *self.free.iter().nth(index)?;
        self.take_best_fit(block.num_bytes)
    }

    fn lend(&mut self, block: Block) -> Block {
        self.bytes_in_use += block.num_bytes;
        self.most_bytes_in_use = self.most_bytes_in_use.max(self.bytes_in_use);
        self.last_use = Some(Instant::now());
        block
    }
}

pub struct Pool {
    raw: Handle<sys::CUmemPoolHandle_st>,
    /// Runs nothing but allocations and frees.
    stream: Handle<sys::CUstream_st>,
    blocks: Mutex<Blocks>,
}

impl Pool {
    pub fn new(ordinal: i32) -> Result<Self> {
        let properties = sys::CUmemPoolProps {
            allocType: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            handleTypes: sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            location: sys::CUmemLocation { type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: ordinal },
            win32SecurityAttributes: std::ptr::null_mut(),
            maxSize: 0,
            reserved: [0; 56],
        };
        let raw = Handle::create(|pool| call!(cuMemPoolCreate(pool, &properties)))?;
        let (threshold, mut never) = (sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, u64::MAX);
        call!(cuMemPoolSetAttribute(raw.0, threshold, (&raw mut never).cast()))?;
        Ok(Self { raw, stream: new_stream()?, blocks: Mutex::default() })
    }

    /// The block may be a little larger than was asked for. The pool grows only with at most `most_cached` bytes idle.
    pub fn allocate(&self, device: &Device, num_bytes: u64, most_cached: u64) -> Result<Block> {
        let mut blocks = self.blocks.lock();
        blocks.keep_those_past_their_fence();
        if let Some(block) = blocks.take_best_fit(num_bytes) {
            return Ok(blocks.lend(block));
        }
        // Blocks of sizes that are no longer wanted must not pile up.
        let is_hoarding = blocks.free_bytes + blocks.bytes_in_use > 2 * blocks.most_bytes_in_use;
        let surplus: Vec<_> = std::iter::from_fn(|| blocks.take_any_beyond(most_cached)).collect();
        drop(blocks);
        surplus.into_iter().try_for_each(|block| call!(cuMemFreeAsync(block.address, self.stream.0)))?;
        if is_hoarding {
            self.return_free_blocks()?;
        }
        let mut address = 0;
        let mut attempt =
            || call!(cuMemAllocFromPoolAsync(&mut address, num_bytes as usize, self.raw.0, self.stream.0));
        match attempt().or_else(|_| self.release(device).and_then(|()| attempt())) {
            Err(Error::OutOfMemory(_)) => {
                let (ordinal, held) = (device.ordinal, self.bytes_in_use());
                let cause = format!(
                    "cuda:{ordinal} has no room for {num_bytes} more bytes beside the {held} that warpquet holds"
                );
                return Err(out_of_memory(cause));
            }
            other => other?,
        }
        call!(cuStreamSynchronize(self.stream.0))?;
        Ok(self.blocks.lock().lend(Block { num_bytes, address }))
    }

    /// This does not call the driver, so it is safe on any thread and at any time.
    pub fn free(&self, block: Block, was_exported: bool) {
        let mut blocks = self.blocks.lock();
        blocks.bytes_in_use -= block.num_bytes;
        blocks.last_use = Some(Instant::now());
        if was_exported { blocks.unfenced.push(block) } else { blocks.keep(block) }
    }

    /// This would break a graph capture, so it runs only on the user's thread, inside a call that the user made.
    pub fn fence_exports(&self, device: &Device) -> Result<()> {
        if crate::threads::is_private() {
            return Ok(());
        }
        let exported = take(&mut self.blocks.lock().unfenced);
        if exported.is_empty() {
            return Ok(());
        }
        let fence = Event::new(Wait::Spin).and_then(|fence| match device.driver_version {
            12050.. => call!(cuCtxRecordEvent(device.context.0, fence.0.0)).map(|()| fence),
            _ => call!(cuCtxSynchronize()).map(|()| fence),
        });
        let mut blocks = self.blocks.lock();
        let fence = fence.inspect_err(|_| blocks.unfenced.extend(&exported))?;
        blocks.fenced.push((fence, exported));
        Ok(())
    }

    fn return_free_blocks(&self) -> Result<()> {
        let mut blocks = self.blocks.lock();
        blocks.keep_those_past_their_fence();
        (blocks.free_bytes, blocks.most_bytes_in_use) = (0, blocks.bytes_in_use);
        let free = take(&mut blocks.free);
        drop(blocks);
        free.into_iter().try_for_each(|block| call!(cuMemFreeAsync(block.address, self.stream.0)))
    }

    /// Gives the driver all that is not in use.
    pub fn release(&self, device: &Device) -> Result<()> {
        self.fence_exports(device)?;
        let fenced = take(&mut self.blocks.lock().fenced);
        let waited = fenced.iter().try_for_each(|(fence, _)| fence.wait());
        self.blocks.lock().fenced.extend(fenced);
        waited.and_then(|()| self.trim(0))
    }

    pub fn trim(&self, cached_bytes: u64) -> Result<()> {
        self.return_free_blocks()?;
        call!(cuStreamSynchronize(self.stream.0))?;
        call!(cuMemPoolTrimTo(self.raw.0, self.bytes_in_use().saturating_add(cached_bytes) as usize))
    }

    pub fn idle_time(&self) -> Duration {
        self.blocks.lock().last_use.map_or(Duration::MAX, |time| time.elapsed())
    }

    pub fn bytes_in_use(&self) -> u64 {
        self.blocks.lock().bytes_in_use
    }

    pub fn bytes_reserved(&self) -> Result<u64> {
        let (reserved, mut num_bytes) = (sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, 0u64);
        call!(cuMemPoolGetAttribute(self.raw.0, reserved, (&raw mut num_bytes).cast()))?;
        Ok(num_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_reused_only_for_nearly_its_size() {
        let mut blocks = Blocks::default();
        [(800, 1), (900, 2), (4000, 3)]
            .into_iter()
            .for_each(|(num_bytes, address)| blocks.keep(Block { num_bytes, address }));
        let mut take = |num_bytes| blocks.take_best_fit(num_bytes).map(|block| block.address);
        assert_eq!([take(700), take(800), take(800), take(800), take(4001)], [None, Some(1), Some(2), None, None]);
        assert_eq!(blocks.free_bytes, 4000);
    }
}
