//! The ring of pinned slots through which all bytes reach and leave a device.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::driver::{Event, Handle, Wait, call, sys};
use crate::error::{Result, bail};
use crate::threads;

/// Smaller copies do not fill the bus: on an H100, 512 KiB slots reach 60% of the rate.
pub const SLOT_BYTES: usize = 1 << 20;
const HUGE_PAGE: usize = 2 << 20;

static PINNED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// One huge page. Registering it takes half the time of `cuMemHostAlloc`, and little of that under a lock.
struct PinnedPage {
    mapping: Handle<libc::c_void>,
    start: Handle<u8>,
}

impl PinnedPage {
    fn new() -> Result<Self> {
        let (protection, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        let mapping = unsafe { libc::mmap(std::ptr::null_mut(), 2 * HUGE_PAGE, protection, flags, -1, 0) };
        if mapping == libc::MAP_FAILED {
            bail!(OutOfMemory, "the host has no room for {HUGE_PAGE} bytes of staging memory");
        }
        let start = mapping.map_addr(|address| address.next_multiple_of(HUGE_PAGE));
        let page = Self { mapping: Handle(mapping), start: Handle(start.cast()) };
        PINNED_BYTES.fetch_add(HUGE_PAGE, Relaxed);
        // SAFETY: the range lies in the mapping. Faulting it in here keeps that time outside the driver's lock.
        unsafe {
            libc::madvise(start, HUGE_PAGE, libc::MADV_HUGEPAGE);
            libc::madvise(start, HUGE_PAGE, libc::MADV_DONTFORK);
            page.start.0.write_volatile(0);
        }
        call!(cuMemHostRegister_v2(start, HUGE_PAGE, 0))?;
        Ok(page)
    }
}

impl Drop for PinnedPage {
    fn drop(&mut self) {
        let _ = call!(cuMemHostUnregister(self.start.0.cast()));
        unsafe { libc::munmap(self.mapping.0, 2 * HUGE_PAGE) };
        PINNED_BYTES.fetch_sub(HUGE_PAGE, Relaxed);
    }
}

/// Of all devices.
pub fn pinned_bytes() -> u64 {
    PINNED_BYTES.load(Relaxed) as u64
}

struct Pinned {
    page: Arc<PinnedPage>,
    offset: usize,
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
    const SLOTS_IN_PAGE: usize = HUGE_PAGE / SLOT_BYTES;

    /// Each reading thread fills one slot while two others are copied.
    fn is_full(num_slots: usize) -> bool {
        num_slots >= (3 * threads::count()).clamp(8, 48)
    }

    /// Returns false if the ring is full, unless it `must` grow.
    fn grow(&self, must: bool) -> Result<bool> {
        let more = |count| (must || !Self::is_full(count)).then_some(count + Self::SLOTS_IN_PAGE);
        if self.num_slots.fetch_update(Relaxed, Relaxed, more).is_err() {
            return Ok(false);
        }
        let slots = PinnedPage::new().map(Arc::new).and_then(|page| {
            let slot = |offset| {
                Ok(Pinned { page: page.clone(), offset, copied: Event::new(Wait::Spin)?, is_in_flight: false })
            };
            (0..HUGE_PAGE).step_by(SLOT_BYTES).map(slot).collect::<Result<Vec<_>>>()
        });
        let slots = slots.inspect_err(|_| _ = self.num_slots.fetch_sub(Self::SLOTS_IN_PAGE, Relaxed))?;
        let mut returned = self.returned.lock();
        slots.into_iter().for_each(|slot| returned.push_front(slot));
        Ok(true)
    }

    /// Waits only for copies, and never for another thread, so any number of reads can share the ring.
    pub fn take(&self) -> Result<Slot<'_>> {
        loop {
            let Some(mut oldest) = self.returned.lock().pop_front() else {
                self.grow(true)?;
                continue;
            };
            if oldest.is_in_flight && !oldest.copied.has_happened() {
                if !Self::is_full(self.num_slots.load(Relaxed)) {
                    self.returned.lock().push_front(oldest);
                    self.grow(false)?;
                    continue;
                }
                oldest.copied.wait()?;
            }
            oldest.is_in_flight = false;
            return Ok(Slot { ring: self, pinned: Some(oldest) });
        }
    }

    pub fn fill(&self) -> Result<()> {
        while self.grow(false)? {}
        Ok(())
    }

    /// Frees the slots that no thread holds.
    pub fn release(&self) -> Result<()> {
        let returned = std::mem::take(&mut *self.returned.lock());
        self.num_slots.fetch_sub(returned.len(), Relaxed);
        returned.iter().try_for_each(|slot| slot.copied.wait())
    }
}

impl Slot<'_> {
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the slot is this thread's alone, and no copy is in flight while it is held.
        let Pinned { page, offset, .. } = self.pinned.as_ref().unwrap();
        unsafe { std::slice::from_raw_parts_mut(page.start.0.add(*offset), SLOT_BYTES) }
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
        // A slot that is free at once is best used again while it is in the cache.
        match self.pinned.take() {
            Some(slot) if slot.is_in_flight => self.ring.returned.lock().push_back(slot),
            Some(slot) => self.ring.returned.lock().push_front(slot),
            None => {}
        }
    }
}
