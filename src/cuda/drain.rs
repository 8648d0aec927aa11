//! Long downloads, which keep the bus busy while the host uses what has arrived.

use std::collections::VecDeque;

use super::driver::{Event, call};
use super::ring::Slot;
use super::{DeviceBuffer, SLOT_BYTES, Stream, Wait};
use crate::error::Result;

const COPIES_IN_FLIGHT: usize = 6;

impl DeviceBuffer {
    /// Shows `consume` the finished buffer's bytes in order, straight from pinned slots.
    pub fn drain(&self, mut consume: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let device = self.device();
        let _entered = device.enter()?;
        // A stream pauses between two copies, and the other fills the pause.
        let streams = [Stream::lease(device, Default::default())?, Stream::lease(device, Default::default())?];
        let mut in_flight = VecDeque::<(Slot, usize, Event)>::new();
        let mut copy_all = || {
            let (mut rest, mut turn) = (self.span, 0);
            loop {
                while rest.len > 0 && in_flight.len() < COPIES_IN_FLIGHT {
                    let (piece, stream) = (rest.take(rest.len.min(SLOT_BYTES as u64)), streams[turn % 2].raw());
                    in_flight.push_back((device.ring.take()?, piece.len as usize, Event::new(Wait::Spin)?));
                    let (slot, len, arrived) = in_flight.back_mut().unwrap();
                    call!(cuMemcpyDtoHAsync_v2(slot.bytes().as_mut_ptr().cast(), piece.address, *len, stream.0))?;
                    arrived.record(stream)?;
                    turn += 1;
                }
                let Some((slot, len, arrived)) = in_flight.front_mut() else { return Ok(()) };
                arrived.wait()?;
                consume(&slot.bytes()[..*len])?;
                in_flight.pop_front();
            }
        };
        // Neither a slot nor the buffer may be reused while a copy is in flight.
        copy_all().inspect_err(|_| streams.iter().for_each(|stream| _ = stream.wait(Wait::Spin)))
    }
}
