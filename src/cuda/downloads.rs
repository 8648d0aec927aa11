//! Brings a series of buffers to the host through the ring, with no pause on the bus between them.

use std::collections::VecDeque;

use super::ring::Slot;
use super::{DeviceBuffer, SLOT_BYTES, Stream, Wait};
use crate::error::Result;

const MOST_IN_FLIGHT: usize = 4;
/// These keep the bus busy until the next buffer comes.
const LEFT_IN_FLIGHT: usize = 2;

/// Shows its consumer the bytes in order, a slot at a time, while the next are copied.
pub struct Downloads {
    stream: Stream,
    in_flight: VecDeque<(Slot<'static>, DeviceBuffer)>,
}

impl Downloads {
    pub fn new(stream: Stream) -> Self {
        Self { stream, in_flight: VecDeque::new() }
    }

    /// The last bytes may stay in flight until the next call.
    pub fn push(&mut self, buffer: &DeviceBuffer, consume: &mut impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let _entered = self.stream.device.enter()?;
        for first in (0..buffer.span.len).step_by(SLOT_BYTES) {
            self.consume_all_but(MOST_IN_FLIGHT - 1, consume)?;
            let piece = buffer.slice(first, (buffer.span.len - first).min(SLOT_BYTES as u64));
            self.in_flight.push_back((self.stream.device.ring.take()?, piece));
            let (slot, DeviceBuffer { span, .. }) = self.in_flight.back_mut().unwrap();
            self.stream.queue_download(*span, slot.bytes())?;
            slot.hold_for(self.stream.raw())?;
        }
        self.consume_all_but(LEFT_IN_FLIGHT, consume)
    }

    pub fn finish(mut self, consume: &mut impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let _entered = self.stream.device.enter()?;
        self.consume_all_but(0, consume)
    }

    fn consume_all_but(&mut self, count: usize, consume: &mut impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        while self.in_flight.len() > count {
            let (slot, piece) = &mut self.in_flight[0];
            slot.wait()?;
            consume(&slot.bytes()[..piece.span.len as usize])?;
            self.in_flight.pop_front();
        }
        Ok(())
    }
}

impl Drop for Downloads {
    fn drop(&mut self) {
        if let Ok(_entered) = self.stream.device.enter() {
            let _ = self.stream.wait(Wait::Spin);
        }
    }
}
