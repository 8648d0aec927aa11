//! Owned device memory: shared buffers for results, and arenas for scratch.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::abi::PAGE_PADDING;
use super::exported::Exported;
use super::heap::Block;
use super::pool::Lifetime;
use super::{Device, Span, Stream};
use crate::error::Result;

/// What XLA gives its own buffers. It also covers cuDF's padding of bitmaps.
const ALIGNMENT: u64 = 256;

/// A limit on device memory that several calls share.
pub trait Account: Send + Sync {
    fn charge(&self, num_bytes: u64) -> Result<()>;
    fn refund(&self, num_bytes: u64);

    /// How much the pool may keep cached when it has to grow.
    fn spare_bytes(&self) -> u64 {
        u64::MAX
    }
}

/// What one call has cost.
#[derive(Default)]
pub struct Meter {
    account: Option<Arc<dyn Account>>,
    pub(super) device_bytes: AtomicU64,
    pub peak_device_bytes: AtomicU64,
    pub kernel_launches: AtomicU64,
    pub host_waits: AtomicU64,
    pub(super) is_stage: bool,
}

impl Meter {
    pub fn charged_to(account: Arc<dyn Account>) -> Self {
        Self { account: Some(account), ..Self::default() }
    }

    /// For one stage of a pipeline. Its jobs and results cross the bus by kernels, past the other stages' copies.
    /// Its buffers are freed at different times, so they share no slabs.
    pub fn of_stage() -> Self {
        Self { is_stage: true, ..Self::default() }
    }

    fn charge(&self, num_bytes: u64) -> Result<()> {
        self.account.iter().try_for_each(|account| account.charge(num_bytes))
    }

    fn refund(&self, num_bytes: u64) {
        self.account.iter().for_each(|account| account.refund(num_bytes));
    }
}

struct Allocation {
    device: &'static Device,
    block: Block,
    meter: Arc<Meter>,
    exported: Mutex<Exported>,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.meter.device_bytes.fetch_sub(self.block.num_bytes, Relaxed);
        self.device.free(self.block, !self.exported.get_mut().is_empty());
        self.meter.refund(self.block.num_bytes);
    }
}

enum Owner {
    Pool(Allocation),
    Foreign { device: &'static Device, _owner: Box<dyn Send + Sync> },
}

/// A range of device memory that keeps its allocation alive.
#[derive(Clone)]
pub struct DeviceBuffer {
    pub span: Span<u8>,
    owner: Arc<Owner>,
}

/// Copies read whole words, so a few bytes after every buffer are readable.
pub fn padded(num_bytes: u64) -> u64 {
    (num_bytes + 8).next_multiple_of(ALIGNMENT)
}

impl DeviceBuffer {
    pub(super) fn new(device: &'static Device, meter: &Arc<Meter>, num_bytes: u64, lifetime: Lifetime) -> Result<Self> {
        let size = padded(num_bytes);
        meter.charge(size)?;
        let spare = meter.account.as_ref().map_or(u64::MAX, |account| account.spare_bytes());
        let block = device.pool.allocate(device, size, lifetime, spare).inspect_err(|_| meter.refund(size))?;
        meter.peak_device_bytes.fetch_max(meter.device_bytes.fetch_add(size, Relaxed) + size, Relaxed);
        let allocation = Allocation { device, block, meter: meter.clone(), exported: Mutex::default() };
        Ok(Self { span: Span::new(block.address, num_bytes), owner: Arc::new(Owner::Pool(allocation)) })
    }

    /// Another library's memory. The last reference drops `owner`, on whichever thread that is.
    ///
    /// # Safety
    /// `span` must be memory of `device` for as long as `owner` lives.
    pub unsafe fn foreign(device: &'static Device, span: Span<u8>, owner: impl Send + Sync + 'static) -> Self {
        Self { span, owner: Arc::new(Owner::Foreign { device, _owner: Box::new(owner) }) }
    }

    /// Foreign memory has no padding, so no kernel may read beyond its ends.
    pub fn is_foreign(&self) -> bool {
        matches!(*self.owner, Owner::Foreign { .. })
    }

    pub fn slice(&self, first: u64, num_bytes: u64) -> Self {
        Self { span: self.span.slice(first, num_bytes), owner: self.owner.clone() }
    }

    pub fn device(&self) -> &'static Device {
        let (Owner::Pool(Allocation { device, .. }) | Owner::Foreign { device, .. }) = *self.owner;
        device
    }

    pub fn shares_allocation_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.owner, &other.owner)
    }

    /// Notes that streams of other libraries may use the memory.
    pub fn mark_exported(&self) {
        if let (Owner::Pool(Allocation { device, block, exported, .. }), 1..) = (&*self.owner, self.span.len) {
            exported.lock().add(self.span);
            device.pool.open_to_peers(device, *block);
        }
    }

    /// Whether another library may have queued writes to these bytes.
    pub fn is_shared(&self) -> bool {
        match &*self.owner {
            _ if self.span.len == 0 => false,
            Owner::Pool(allocation) => allocation.exported.lock().overlaps(self.span),
            Owner::Foreign { .. } => true,
        }
    }
}

/// Allocates a result's buffers. Small ones share slabs, which double in size up to a limit.
#[derive(Default)]
pub struct Slabs {
    rest: Option<DeviceBuffer>,
    num_bytes: u64,
}

impl Slabs {
    /// One granule of the pool. Below it, an allocation's bookkeeping costs more than sharing wastes.
    const OWN_ALLOCATION_FROM: u64 = 2 << 20;
    /// This bounds the memory that one small buffer can keep in use.
    const LARGEST_SLAB: u64 = 16 << 20;

    pub fn take(&mut self, stream: &Stream, num_bytes: u64) -> Result<DeviceBuffer> {
        let size = padded(num_bytes);
        if size >= Self::OWN_ALLOCATION_FROM || stream.meter.is_stage {
            return stream.allocate(num_bytes);
        }
        let rest = match &mut self.rest {
            Some(rest) if rest.span.len >= size => rest,
            full => {
                let slab = stream.allocate(self.num_bytes.clamp(4096, Self::LARGEST_SLAB).max(size))?;
                self.num_bytes += slab.span.len;
                full.insert(slab)
            }
        };
        let taken = rest.slice(0, num_bytes);
        rest.span = rest.span.from(size);
        Ok(taken)
    }
}

/// Scratch memory that is freed all at once. `PAGE_PADDING` bytes on both sides of every piece are readable.
pub(super) struct Arena {
    blocks: Vec<DeviceBuffer>,
    rest: Span<u8>,
    block_bytes: u64,
}

impl Arena {
    pub const fn new() -> Self {
        Self { blocks: Vec::new(), rest: Span::EMPTY, block_bytes: 0 }
    }

    /// Says how much is about to be taken, so that one block can hold it.
    pub fn expect(&mut self, num_bytes: u64) {
        self.block_bytes = num_bytes;
    }

    pub fn take(&mut self, stream: &Stream, num_bytes: u64) -> Result<Span<u8>> {
        self.peek(stream, num_bytes)?;
        Ok(self.rest.take(num_bytes.next_multiple_of(16)).slice(0, num_bytes))
    }

    /// The bytes that would be taken next.
    pub fn peek(&mut self, stream: &Stream, num_bytes: u64) -> Result<Span<u8>> {
        const PADDING: u64 = PAGE_PADDING as u64;
        const LEAST_BLOCK: u64 = 256 << 10;
        let size = num_bytes.next_multiple_of(16);
        if size > self.rest.len || self.blocks.is_empty() {
            let block_bytes = self.block_bytes.max(LEAST_BLOCK).max(size);
            let lifetime = Lifetime::Scratch { num_alike: stream.num_alike };
            let block = DeviceBuffer::new(stream.device, &stream.meter, block_bytes + 2 * PADDING, lifetime)?;
            self.rest = block.span.slice(PADDING, block_bytes);
            self.block_bytes = block_bytes.max(self.blocks.iter().map(|block| block.span.len).sum()) / 4;
            self.blocks.push(block);
        }
        Ok(self.rest.slice(0, num_bytes))
    }
}
