//! A file in host memory, which pool threads fill and which grows without a copy.

use std::ptr::NonNull;
use std::sync::Arc;

use super::sink::Sink;
use crate::error::{Result, bail};
use crate::progress::Progress;
use crate::table::{Buffer, HostMemory};
use crate::threads;

const HUGE_PAGE: usize = HostMemory::HUGE_PAGE;
/// Page faults are most of the cost, so all threads must have some pages to fill at once.
const BATCH_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub struct MemorySink {
    mapping: Mapping,
    num_filled: usize,
    queued: Vec<Buffer>,
    num_queued: u64,
}

impl Sink for MemorySink {
    fn append(&mut self, bytes: Buffer, progress: &Progress) -> Result<()> {
        self.num_queued += bytes.len();
        self.queued.push(bytes);
        if self.num_queued < BATCH_BYTES { Ok(()) } else { self.pause(progress) }
    }

    fn pause(&mut self, _: &Progress) -> Result<()> {
        let (start, num_bytes) = (self.num_filled, std::mem::take(&mut self.num_queued) as usize);
        self.num_filled += num_bytes;
        let (mut rest, mut pieces) = (&mut self.mapping.first(start + num_bytes)?[start..], Vec::new());
        for bytes in self.queued.drain(..) {
            let cuts = HostMemory::cut_at_huge_pages(rest.split_off_mut(..bytes.len() as usize).unwrap());
            pieces.extend(cuts.map(|(offset, to)| (bytes.slice(offset, to.len() as u64), to)));
        }
        let copy = |(from, to): (Buffer, &mut [u8])| {
            match from {
                Buffer::Host(from) => to.copy_from_slice(&from),
                Buffer::Device(from) => from.device().download_to_fresh(from.span, to)?,
            }
            Ok(())
        };
        threads::map(pieces, num_bytes > HUGE_PAGE, copy).map(drop)
    }

    fn finish(mut self: Box<Self>, progress: &Progress) -> Result<Option<arrow_buffer::Buffer>> {
        self.pause(progress)?;
        let Self { mapping, num_filled, .. } = *self;
        // SAFETY: so many bytes are filled, and the buffer keeps them mapped.
        Ok(Some(unsafe { arrow_buffer::Buffer::from_custom_allocation(mapping.start, num_filled, Arc::new(mapping)) }))
    }
}

/// Pages that are never touched cost nothing.
struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: it owns its bytes.
unsafe impl Send for Mapping {}
// SAFETY: a shared reference gives no access to them.
unsafe impl Sync for Mapping {}

impl Default for Mapping {
    fn default() -> Self {
        Self { start: NonNull::dangling(), len: 0 }
    }
}

impl Mapping {
    fn first(&mut self, num_bytes: usize) -> Result<&mut [u8]> {
        if num_bytes > self.len {
            self.grow((num_bytes + num_bytes / 2).next_multiple_of(if num_bytes < HUGE_PAGE / 2 {
                4096
            } else {
                HUGE_PAGE
            }))?;
        }
        // SAFETY: the mapping is at least this long, and any bits are valid bytes.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), num_bytes) })
    }

    /// The kernel moves page tables, and not bytes.
    fn grow(&mut self, len: usize) -> Result<()> {
        let (protection, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the old range is this mapping, and nothing borrows it.
        let start = unsafe {
            match self.len {
                0 => libc::mmap(std::ptr::null_mut(), len, protection, flags, -1, 0),
                old => libc::mremap(self.start.as_ptr().cast(), old, len, libc::MREMAP_MAYMOVE),
            }
        };
        if start == libc::MAP_FAILED {
            bail!(OutOfMemory, "the host has no room for a BufferSink of {len} bytes; write to a path instead");
        }
        if len >= HUGE_PAGE {
            // SAFETY: the range was just mapped.
            unsafe { libc::madvise(start, len, libc::MADV_HUGEPAGE) };
        }
        (self.start, self.len) = (NonNull::new(start.cast()).unwrap(), len);
        Ok(())
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.len > 0 {
            // SAFETY: the range is this mapping.
            unsafe { libc::munmap(self.start.as_ptr().cast(), self.len) };
        }
    }
}
