//! How far a long call has come, and whether it should stop.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::error::{Error, Result};

/// Workers count their bytes here, and the thread that Python called from watches.
#[derive(Default)]
pub struct Progress {
    pub total_bytes: AtomicU64,
    pub done_bytes: AtomicU64,
    pub is_cancelled: AtomicBool,
}

impl Progress {
    pub fn expect(&self, num_bytes: u64) {
        self.total_bytes.fetch_add(num_bytes, Relaxed);
    }

    /// Fails once the call has been cancelled, so workers call it at least every tenth of a second.
    pub fn advance(&self, num_bytes: u64) -> Result<()> {
        self.done_bytes.fetch_add(num_bytes, Relaxed);
        if self.is_cancelled.load(Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }
}
