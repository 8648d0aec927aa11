//! The ring of pinned slots through which all bytes reach and leave a device.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::driver::{Event, Handle, Wait, call, sys};
use crate::error::Result;
use crate::threads;

/// Smaller copies do not fill the bus: 256 KiB slots reach half the rate on an H100.
pub const SLOT_BYTES: usize = 1 << 20;

struct Pinned {
    memory: Handle<std::ffi::c_void>,
    copied: Event,
    is_in_flight: bool,
}

#[derive(Default)]
pub struct Ring {
    /// In the order of their last use.
    returned: Mutex<VecDeque<Pinned>>,
    num_slots: AtomicUsize,
}

pub struct Slot<'a> {
    ring: &'a Ring,
    pinned: Option<Pinned>,
}

impl Ring {
    /// Each reading thread fills one slot while another of its slots is copied.
    fn full_size() -> usize {
        (2 * threads::count() + 8).min(48)
    }

    fn new_slot(&self) -> Result<Pinned> {
        let copied = Event::new(Wait::Spin)?;
        let memory = Handle::create(|memory| call!(cuMemHostAlloc(memory, SLOT_BYTES, 0)))?;
        self.num_slots.fetch_add(1, Relaxed);
        Ok(Pinned { memory, copied, is_in_flight: false })
    }

    /// Waits only for copies, and never for another thread, so any number of reads can share the ring.
    pub fn take(&self) -> Result<Slot<'_>> {
        let oldest = self.returned.lock().pop_front();
        let mut slot = Slot { ring: self, pinned: oldest };
        if let Some(oldest) = &mut slot.pinned {
            if oldest.is_in_flight && self.num_slots.load(Relaxed) >= Self::full_size() {
                oldest.copied.wait()?;
                oldest.is_in_flight = false;
            }
            if !oldest.is_in_flight || oldest.copied.has_happened() {
                oldest.is_in_flight = false;
                return Ok(slot);
            }
            self.returned.lock().push_front(slot.pinned.take().unwrap());
        }
        slot.pinned = Some(self.new_slot()?);
        Ok(slot)
    }

    pub fn fill(&self) -> Result<()> {
        while self.num_slots.load(Relaxed) < Self::full_size() {
            let slot = self.new_slot()?;
            self.returned.lock().push_back(slot);
        }
        Ok(())
    }

    /// Frees the slots that no thread holds.
    pub fn release(&self) -> Result<()> {
        let returned = std::mem::take(&mut *self.returned.lock());
        for slot in returned {
            slot.copied.wait()?;
            call!(cuMemFreeHost(slot.memory.0))?;
            self.num_slots.fetch_sub(1, Relaxed);
        }
        Ok(())
    }

    pub fn num_bytes(&self) -> u64 {
        (self.num_slots.load(Relaxed) * SLOT_BYTES) as u64
    }
}

impl Slot<'_> {
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the slot is this thread's alone, and no copy is in flight while it is held.
        unsafe { std::slice::from_raw_parts_mut(self.pinned.as_ref().unwrap().memory.0.cast(), SLOT_BYTES) }
    }

    /// Keeps the slot from reuse until the stream has done what is queued on it.
    pub fn hold_for(&mut self, stream: &Handle<sys::CUstream_st>) -> Result<()> {
        let pinned = self.pinned.as_mut().unwrap();
        pinned.is_in_flight = true;
        pinned.copied.record(stream)
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.ring.returned.lock().extend(self.pinned.take());
    }
}
