//! A private pool of device memory.
//!
//! Blocks are taken and given back on a stream that runs nothing else, so the pool behaves like `malloc`: a block
//! is ready on every stream at once, and its owner frees it only when its own work is done. A consumer's work
//! is unknown, so a block that was exported waits behind a fence on the whole context.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Device;
use super::driver::{Event, Handle, Wait, call, new_stream, sys};
use crate::error::{Error, Result, bail};

pub struct Pool {
    raw: Handle<sys::CUmemPoolHandle_st>,
    stream: Handle<sys::CUstream_st>,
    in_use: AtomicU64,
    last_use: Mutex<Instant>,
    unfenced: Mutex<Vec<u64>>,
    fenced: Mutex<Vec<(Event, Vec<u64>)>>,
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
        Ok(Self {
            raw,
            stream: new_stream()?,
            in_use: AtomicU64::new(0),
            last_use: Mutex::new(Instant::now()),
            unfenced: Mutex::default(),
            fenced: Mutex::default(),
        })
    }

    pub fn allocate(&self, device: &Device, num_bytes: u64) -> Result<u64> {
        let mut address = 0;
        let mut attempt =
            || call!(cuMemAllocFromPoolAsync(&mut address, num_bytes as usize, self.raw.0, self.stream.0));
        self.free_fenced(false)?;
        match attempt().or_else(|_| self.release(device).and_then(|()| attempt())) {
            Err(Error::OutOfMemory(_)) => bail!(
                OutOfMemory,
                "cuda:{} has no room for {num_bytes} more bytes beside the {} that warpquet holds; \
                 read fewer columns or row groups at a time, or pass device=\"cpu\"",
                device.ordinal,
                self.bytes_in_use()
            ),
            other => other?,
        }
        call!(cuStreamSynchronize(self.stream.0))?;
        self.in_use.fetch_add(num_bytes, Relaxed);
        *self.last_use.lock() = Instant::now();
        Ok(address)
    }

    pub fn free(&self, address: u64, num_bytes: u64, was_exported: bool) -> Result<()> {
        self.in_use.fetch_sub(num_bytes, Relaxed);
        *self.last_use.lock() = Instant::now();
        if was_exported {
            self.unfenced.lock().push(address);
            return Ok(());
        }
        call!(cuMemFreeAsync(address, self.stream.0))
    }

    /// This would break a graph capture, so it runs only inside a call that the user made.
    pub fn fence_exports(&self, device: &Device) -> Result<()> {
        let addresses = std::mem::take(&mut *self.unfenced.lock());
        if addresses.is_empty() {
            return Ok(());
        }
        let fence = Event::new(Wait::Spin)?;
        if device.driver_version >= 12050 {
            call!(cuCtxRecordEvent(device.context.0, fence.0.0))?;
        } else {
            call!(cuCtxSynchronize())?;
        }
        self.fenced.lock().push((fence, addresses));
        Ok(())
    }

    fn free_fenced(&self, wait: bool) -> Result<()> {
        let passed: Vec<_> = self.fenced.lock().extract_if(.., |(fence, _)| wait || fence.has_happened()).collect();
        for (fence, addresses) in passed {
            fence.wait()?;
            addresses.into_iter().try_for_each(|address| call!(cuMemFreeAsync(address, self.stream.0)))?;
        }
        Ok(())
    }

    /// Gives the driver all that is not in use.
    pub fn release(&self, device: &Device) -> Result<()> {
        self.fence_exports(device)?;
        self.free_fenced(true)?;
        self.trim(0)
    }

    pub fn trim(&self, cached_bytes: u64) -> Result<()> {
        self.free_fenced(false)?;
        call!(cuStreamSynchronize(self.stream.0))?;
        call!(cuMemPoolTrimTo(self.raw.0, self.bytes_in_use().saturating_add(cached_bytes) as usize))
    }

    pub fn idle_time(&self) -> Duration {
        self.last_use.lock().elapsed()
    }

    pub fn bytes_in_use(&self) -> u64 {
        self.in_use.load(Relaxed)
    }

    pub fn bytes_reserved(&self) -> Result<u64> {
        let (reserved, mut num_bytes) = (sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, 0u64);
        call!(cuMemPoolGetAttribute(self.raw.0, reserved, (&raw mut num_bytes).cast()))?;
        Ok(num_bytes)
    }
}
