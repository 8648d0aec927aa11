//! Shared bytes, on the host or on a GPU.

use std::alloc::Layout;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::cuda::{DeviceBuffer, Span};
use crate::error::Result;
use crate::host_room;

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

    /// The addresses, wherever they are.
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
}

// SAFETY: it owns its bytes.
unsafe impl Send for HostMemory {}
// SAFETY: only a unique reference changes them.
unsafe impl Sync for HostMemory {}

impl HostMemory {
    pub const HUGE_PAGE: usize = 2 << 20;

    fn layout(len: usize) -> Option<Layout> {
        Layout::from_size_align(len.max(1), if len >= Self::HUGE_PAGE { 4096 } else { 64 }).ok()
    }

    /// The bytes are arbitrary.
    pub fn new(num_bytes: u64) -> Result<Self> {
        host_room::make_host_room(num_bytes)?;
        let len = num_bytes as usize;
        // SAFETY: the layout is not empty.
        let Some(start) = Self::layout(len).and_then(|layout| NonNull::new(unsafe { std::alloc::alloc(layout) }))
        else {
            return Err(host_room::no_host_room(num_bytes));
        };
        if len >= Self::HUGE_PAGE {
            // Page faults are most of the cost of filling fresh memory.
            // SAFETY: the range is ours, and advice changes no byte.
            unsafe { libc::madvise(start.as_ptr().cast(), len, libc::MADV_HUGEPAGE) };
        }
        Ok(Self { start, len })
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the allocation is this long, and any bits are valid bytes.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }

    /// Pieces and their offsets, cut so that no two threads fault in the same huge page. None is empty.
    pub fn cut_at_huge_pages(mut bytes: &mut [u8]) -> impl Iterator<Item = (u64, &mut [u8])> {
        let start = bytes.as_ptr().addr();
        std::iter::from_fn(move || {
            let address = bytes.as_ptr().addr();
            let piece = bytes.split_off_mut(..bytes.len().min(Self::HUGE_PAGE - address % Self::HUGE_PAGE))?;
            (!piece.is_empty()).then_some(((address - start) as u64, piece))
        })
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
        // SAFETY: `new` allocated it with this layout.
        unsafe { std::alloc::dealloc(self.start.as_ptr(), Self::layout(self.len).unwrap()) }
    }
}
