//! Shared bytes, on the host or on a GPU.

use std::ptr::NonNull;
use std::sync::Arc;

use crate::cuda::{DeviceBuffer, Span};
use crate::error::Result;
use crate::runtime::host_room;
use crate::runtime::mapping::{GRANULE, HUGE_PAGE, Mapping};

#[derive(Clone)]
pub enum Buffer {
    Host(arrow_buffer::Buffer),
    Device(DeviceBuffer),
}

impl Buffer {
    pub fn address(&self) -> u64 {
        match self {
            Self::Host(buffer) => buffer.as_ptr() as u64,
            Self::Device(buffer) => buffer.span.address,
        }
    }

    pub fn len(&self) -> u64 {
        match self {
            Self::Host(buffer) => buffer.len() as u64,
            Self::Device(buffer) => buffer.span.len,
        }
    }

    /// The bytes of one offset, if these are the offsets of `len` lists or strings.
    pub fn offset_bytes(&self, len: u64) -> u64 {
        self.len() / (len + 1)
    }

    pub fn slice(&self, first: u64, num_bytes: u64) -> Self {
        match self {
            Self::Host(buffer) => Self::Host(buffer.slice_with_length(first as usize, num_bytes as usize)),
            Self::Device(buffer) => Self::Device(buffer.slice(first, num_bytes)),
        }
    }

    pub fn host(&self) -> &arrow_buffer::Buffer {
        match self {
            Self::Host(buffer) => buffer,
            Self::Device(_) => unreachable!("a table's buffers are all in one place"),
        }
    }

    pub fn device(&self) -> &DeviceBuffer {
        match self {
            Self::Device(buffer) => buffer,
            Self::Host(_) => unreachable!("a table's buffers are all in one place"),
        }
    }

    pub fn span(&self) -> Span<u8> {
        self.device().span
    }

    /// The buffer's addresses, on the host or on a GPU.
    pub fn range(&self) -> Span<u8> {
        Span::new(self.address(), self.len())
    }

    pub fn mark_exported(&self) {
        if let Self::Device(buffer) = self {
            buffer.mark_exported();
        }
    }
}

/// Host memory that is about to be filled. Running out of it is an error, and not an abort.
pub struct HostMemory {
    start: NonNull<u8>,
    len: usize,
    owner: HostOwner,
}

enum HostOwner {
    /// The block of the C allocator in which the bytes lie.
    Block(NonNull<libc::c_void>),
    Mapping {
        _unmapped_when_dropped: Mapping,
    },
}

// SAFETY: it owns its bytes.
unsafe impl Send for HostMemory {}
// SAFETY: only a unique reference changes them.
unsafe impl Sync for HostMemory {}

impl HostMemory {
    /// The bytes are zeros. `calloc` knows which pages are fresh, and so does not touch those.
    pub fn new(num_bytes: u64) -> Result<Self> {
        // SAFETY: the block has the size that is asked for, and is initialised.
        unsafe { Self::in_block(num_bytes, |size| libc::calloc(size, 1)) }
    }

    /// # Safety
    /// `allocate` must give null, or a block of so many bytes that `free` takes. None may be read uninitialised.
    unsafe fn in_block(num_bytes: u64, allocate: impl FnOnce(usize) -> *mut libc::c_void) -> Result<Self> {
        host_room::make_host_room(num_bytes)?;
        let len = num_bytes as usize;
        let alignment = if len >= HUGE_PAGE { 4096 } else { 64 };
        let block = NonNull::new(allocate(len.saturating_add(alignment)));
        let block = block.ok_or_else(|| host_room::no_host_room(num_bytes))?;
        // SAFETY: the block has room for the bytes that alignment skips.
        let start = unsafe { block.cast::<u8>().add(block.addr().get().wrapping_neg() % alignment) };
        if len >= HUGE_PAGE {
            // Page faults are most of the cost of filling fresh memory.
            // SAFETY: the range is ours, and advice changes no byte.
            unsafe { libc::madvise(start.as_ptr().cast(), len, libc::MADV_HUGEPAGE) };
        }
        Ok(Self { start, len, owner: HostOwner::Block(block) })
    }

    /// Memory for a download, which is as fast as zeroing would be. Large pieces lie side by side in one mapping, and
    /// are still freed one by one. Fresh blocks of a few MiB from the allocator fill at half the rate.
    ///
    /// # Safety
    /// The bytes are uninitialised, so each must be written before it is read.
    pub unsafe fn several(sizes: &[u64]) -> Result<Vec<Self>> {
        // SAFETY: the block has the size that is asked for, and the caller writes it first.
        let allocated = |num_bytes| unsafe { Self::in_block(num_bytes, |size| libc::malloc(size)) };
        // Less than this is better served by the allocator, which reuses what was just freed.
        const LEAST_MAPPING: u64 = 32 << 20;
        let is_large = |size: u64| size >= 4 * GRANULE as u64;
        let total: u64 =
            sizes.iter().filter(|&&size| is_large(size)).map(|size| size.next_multiple_of(GRANULE as u64)).sum();
        if total < LEAST_MAPPING {
            return sizes.iter().map(|&size| allocated(size)).collect();
        }
        host_room::make_host_room(total)?;
        let mut rest = Mapping::aligned(total as usize).ok_or_else(|| host_room::no_host_room(total))?;
        let mut mapped = |len: usize| {
            let mapping = rest.take_front(len);
            Self { start: mapping.start(), len, owner: HostOwner::Mapping { _unmapped_when_dropped: mapping } }
        };
        sizes.iter().map(|&size| if is_large(size) { Ok(mapped(size as usize)) } else { allocated(size) }).collect()
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the allocation is this long, and is initialised unless the caller of `several` has promised to write it.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }

    pub fn finish(self) -> Buffer {
        // SAFETY: the buffer keeps the memory alive.
        Buffer::Host(unsafe { arrow_buffer::Buffer::from_custom_allocation(self.start, self.len, Arc::new(self)) })
    }
}

impl AsRef<[u8]> for HostMemory {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: as for `bytes`.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl Drop for HostMemory {
    fn drop(&mut self) {
        if let HostOwner::Block(block) = self.owner {
            // SAFETY: the block is the C allocator's, and is freed once.
            unsafe { libc::free(block.as_ptr()) }
        }
    }
}

/// An item of a host buffer of unsigned integers.
#[inline]
pub fn integer_at(buffer: &[u8], index: u64, width: u64) -> u64 {
    match buffer[(index * width) as usize..][..width as usize] {
        [a] => a.into(),
        [a, b] => u16::from_le_bytes([a, b]).into(),
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        ref eight => u64::from_le_bytes(eight.try_into().unwrap()),
    }
}
