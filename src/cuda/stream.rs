//! A stream that one call has leased, and copies to and from its device.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::abi::{PULL_THREADS, Pull};
pub use super::driver::Wait;
use super::driver::{Event, Handle, call, new_stream, sys};
use super::kernels::{self, Entry, Launch};
use super::pool::Lifetime;
use super::ring::Slot;
use super::{Device, DeviceBuffer, Meter, SLOT_BYTES, Span};
use crate::error::Result;

pub(super) struct IdleStream {
    raw: Handle<sys::CUstream_st>,
    wakes_sleeper: Event,
}

/// Its methods need the device's context to be current.
pub struct Stream {
    pub device: &'static Device,
    pub meter: Arc<Meter>,
    /// How many streams are about to need as much scratch memory as this one, which the pool then maps at once.
    pub num_alike: u64,
    leased: Option<IdleStream>,
}

impl Stream {
    pub fn lease(device: &'static Device, meter: Arc<Meter>) -> Result<Self> {
        let idle = device.idle_streams.lock().pop();
        let leased = match idle {
            Some(idle) => idle,
            None => IdleStream { raw: new_stream()?, wakes_sleeper: Event::new(Wait::Sleep)? },
        };
        Ok(Self { device, meter, num_alike: 1, leased: Some(leased) })
    }

    pub(super) fn raw(&self) -> &Handle<sys::CUstream_st> {
        &self.leased.as_ref().unwrap().raw
    }

    pub fn allocate(&self, num_bytes: u64) -> Result<DeviceBuffer> {
        let call_bytes = self.meter.device_bytes.load(Relaxed).saturating_add(num_bytes);
        DeviceBuffer::new(self.device, &self.meter, num_bytes, Lifetime::Lasting { call_bytes })
    }

    /// Queues a copy to `to`, at most a slot long, of the bytes that `fill` writes.
    pub fn upload_with<T>(&self, to: Span<u8>, fill: impl FnOnce(&mut [u8]) -> Result<T>) -> Result<T> {
        let mut slot = self.device.ring.take()?;
        let filled = fill(&mut slot.bytes()[..to.len as usize])?;
        self.send(&mut slot, to)?;
        slot.hold_for(self.raw()).map(|()| filled)
    }

    /// Queues a copy of the slot's first bytes to `to`. The slot must be held until that is done.
    pub(super) fn send(&self, slot: &mut Slot, to: Span<u8>) -> Result<()> {
        let bytes = &slot.bytes()[..to.len as usize];
        call!(cuMemcpyHtoDAsync_v2(to.address, bytes.as_ptr().cast(), bytes.len(), self.raw().0))
    }

    /// Like `send`. A kernel does it, and so need not queue behind other streams' copies.
    pub(super) fn pull(&self, slot: &mut Slot, to: Span<u8>) -> Result<()> {
        self.copy_by_kernel(slot.on_device(), to)
    }

    /// Fills `to`. Either span may be a slot's, and both are aligned to 16 bytes.
    pub(super) fn copy_by_kernel(&self, from: Span<u8>, to: Span<u8>) -> Result<()> {
        let num_blocks = to.len.div_ceil(16 * u64::from(PULL_THREADS)) as u32;
        self.launch(&kernels::pull_bytes.0, num_blocks, Pull { to, from, reserved: [0; 4] })
    }

    pub(super) fn launch<Argument>(&self, entry: &Entry, num_tiles: u32, mut argument: Argument) -> Result<()> {
        let Launch { function, blocks, threads, shared_bytes } = self.device.modules.launch(entry, num_tiles)?;
        let mut arguments = [(&raw mut argument).cast()];
        let arguments = arguments.as_mut_ptr();
        let stream = self.raw().0;
        let no_extra = std::ptr::null_mut();
        call!(cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, shared_bytes, stream, arguments, no_extra))?;
        self.meter.kernel_launches.fetch_add(1, Relaxed);
        Ok(())
    }

    /// Queues a copy of `bytes` to the start of `to`.
    pub fn upload(&self, bytes: &[u8], to: Span<u8>) -> Result<()> {
        bytes.chunks(SLOT_BYTES).enumerate().try_for_each(|(index, piece)| {
            self.upload_with(to.slice((index * SLOT_BYTES) as u64, piece.len() as u64), |slot| {
                slot.copy_from_slice(piece);
                Ok(())
            })
        })
    }

    /// Waits for all that is queued, and copies `from`.
    pub fn download(&self, mut from: Span<u8>, to: &mut [u8], wait: Wait) -> Result<()> {
        assert_eq!(from.len, to.len() as u64);
        if wait == Wait::Sleep {
            // Uploads need the slots meanwhile.
            self.wait(wait)?;
        }
        for piece in to.chunks_mut(SLOT_BYTES) {
            let mut slot = self.device.ring.take()?;
            let from = from.take(piece.len() as u64);
            let pinned = &mut slot.bytes()[..piece.len()];
            self.queue_download(from, pinned).and_then(|()| self.wait(Wait::Spin))?;
            piece.copy_from_slice(pinned);
        }
        Ok(())
    }

    /// `pinned` is in a slot, which must be held until the copy is done.
    pub(super) fn queue_download(&self, from: Span<u8>, pinned: &mut [u8]) -> Result<()> {
        call!(cuMemcpyDtoHAsync_v2(pinned.as_mut_ptr().cast(), from.address, from.len as usize, self.raw().0))
    }

    /// Queues a copy within the device to the start of `to`.
    pub fn copy(&self, from: Span<u8>, to: Span<u8>) -> Result<()> {
        call!(cuMemcpyDtoDAsync_v2(to.slice(0, from.len).address, from.address, from.len as usize, self.raw().0))
    }

    /// Queues the setting of every byte of `to`.
    pub fn fill(&self, to: Span<u8>, byte: u8) -> Result<()> {
        call!(cuMemsetD8Async(to.address, byte, to.len as usize, self.raw().0))
    }

    /// Neighbours merge their bits into the words of a fresh bitmap, which initcheck would take for a fault. So the
    /// debug build fills those words with poison first.
    pub fn poison_bitmap(&self, bitmap: Span<u8>) -> Result<()> {
        if cfg!(feature = "bounds-checks") && bitmap.len > 0 {
            let (start, end) = (bitmap.address & !3, (bitmap.address + bitmap.len).next_multiple_of(4));
            self.fill(Span::new(start, end - start), 0xcc)?;
            self.wait(Wait::Spin)?;
        }
        Ok(())
    }

    /// The `CUstream`, which a DLPack producer makes wait for its own work.
    pub fn handle(&self) -> usize {
        self.raw().0.addr()
    }

    /// Makes what is queued from now on wait for another library's event.
    ///
    /// # Safety
    /// `event` must be a live `CUevent`.
    pub unsafe fn wait_for_event(&self, event: *mut std::ffi::c_void) -> Result<()> {
        call!(cuStreamWaitEvent(self.raw().0, event.cast(), 0))
    }

    pub fn wait(&self, wait: Wait) -> Result<()> {
        let IdleStream { raw, wakes_sleeper } = self.leased.as_ref().unwrap();
        match wait {
            Wait::Spin => call!(cuStreamSynchronize(raw.0)),
            Wait::Sleep => wakes_sleeper.record(raw).and_then(|()| wakes_sleeper.wait()),
        }
    }
}

impl Device {
    /// Copies at most a slot of finished bytes into fresh memory, whose pages are faulted in meanwhile.
    pub fn download_to_fresh(&self, from: Span<u8>, to: &mut [u8]) -> Result<()> {
        const PAGE_BYTES: usize = 4096;
        let _entered = self.enter()?;
        let mut slot = self.ring.take()?;
        let pinned = &mut slot.bytes()[..from.len as usize];
        call!(cuMemcpyDtoHAsync_v2(pinned.as_mut_ptr().cast(), from.address, pinned.len(), self.downloads.0))?;
        slot.hold_for(&self.downloads)?;
        to.iter_mut().step_by(PAGE_BYTES).for_each(|byte| *byte = 0);
        std::hint::black_box(&mut *to);
        slot.wait()?;
        to.copy_from_slice(&slot.bytes()[..from.len as usize]);
        Ok(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.device.idle_streams.lock().extend(self.leased.take());
    }
}
