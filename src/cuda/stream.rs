//! A stream that one call has leased, and copies to and from its device.

use std::sync::Arc;

pub use super::driver::Wait;
use super::driver::{Event, Handle, call, new_stream, sys};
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
    leased: Option<IdleStream>,
}

impl Stream {
    pub fn lease(device: &'static Device, meter: Arc<Meter>) -> Result<Self> {
        let idle = device.idle_streams.lock().pop();
        let leased = match idle {
            Some(idle) => idle,
            None => IdleStream { raw: new_stream()?, wakes_sleeper: Event::new(Wait::Sleep)? },
        };
        Ok(Self { device, meter, leased: Some(leased) })
    }

    pub(super) fn raw(&self) -> &Handle<sys::CUstream_st> {
        &self.leased.as_ref().unwrap().raw
    }

    pub fn allocate(&self, num_bytes: u64) -> Result<DeviceBuffer> {
        DeviceBuffer::new(self.device, &self.meter, num_bytes)
    }

    /// Queues a copy to `to`, at most a slot long, of the bytes that `fill` writes.
    pub fn upload_with<T>(&self, to: Span<u8>, fill: impl FnOnce(&mut [u8]) -> Result<T>) -> Result<T> {
        let mut slot = self.device.ring.take()?;
        let filled = fill(&mut slot.bytes()[..to.len as usize])?;
        self.send(slot, to).map(|()| filled)
    }

    /// Queues a copy of the slot's first bytes to `to`.
    pub(super) fn send(&self, mut slot: Slot, to: Span<u8>) -> Result<()> {
        let bytes = &slot.bytes()[..to.len as usize];
        call!(cuMemcpyHtoDAsync_v2(to.address, bytes.as_ptr().cast(), bytes.len(), self.raw().0))?;
        slot.hold_for(self.raw())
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
    pub fn download(&self, from: Span<u8>, to: &mut [u8], wait: Wait) -> Result<()> {
        assert_eq!(from.len, to.len() as u64);
        if wait == Wait::Sleep {
            // Uploads need the slots meanwhile.
            self.wait(wait)?;
        }
        for (index, piece) in to.chunks_mut(SLOT_BYTES).enumerate() {
            let mut slot = self.device.ring.take()?;
            let address = from.address + (index * SLOT_BYTES) as u64;
            call!(cuMemcpyDtoHAsync_v2(slot.bytes().as_mut_ptr().cast(), address, piece.len(), self.raw().0))?;
            self.wait(Wait::Spin)?;
            piece.copy_from_slice(&slot.bytes()[..piece.len()]);
        }
        Ok(())
    }

    pub fn wait(&self, wait: Wait) -> Result<()> {
        let IdleStream { raw, wakes_sleeper } = self.leased.as_ref().unwrap();
        match wait {
            Wait::Spin => call!(cuStreamSynchronize(raw.0)),
            Wait::Sleep => wakes_sleeper.record(raw).and_then(|()| wakes_sleeper.wait()),
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.device.idle_streams.lock().extend(self.leased.take());
    }
}
