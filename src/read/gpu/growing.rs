//! An output buffer whose size is not known until the last wave.
//!
//! It starts at an estimate of its final size, so that it is usually written in place. What does not fit goes
//! into further allocations, and then all are joined at the end.

use smallvec::SmallVec;

use crate::cuda::abi::{MoveJob, Movement, TILE_BYTES};
use crate::cuda::{DeviceBuffer, Jobs, Slabs, Span, Stream, Work};
use crate::error::{Error, Result};
use crate::table::Buffer;

/// The width of an item of a bitmap.
pub const BITS: u32 = 0;

pub fn num_bytes(count: u64, width: u32) -> u64 {
    if width == BITS { count.div_ceil(32) * 4 } else { count.saturating_mul(width.into()).min(1 << 60) }
}

/// Repeats the eight bytes of `value` over `to`.
pub fn fill(moves: &mut Jobs<MoveJob>, to: Span<u8>, value: u64) {
    move_items(moves, Movement::Fill, Span::EMPTY, to, value, to.len);
}

pub fn move_items(moves: &mut Jobs<MoveJob>, movement: Movement, from: Span<u8>, to: Span<u8>, first: u64, count: u64) {
    moves.push_tiled(MoveJob { from, to, first, count, movement, reserved: 0 }, count, TILE_BYTES);
}

fn take(slabs: &mut Slabs, stream: &Stream, count: u64, width: u32) -> Result<DeviceBuffer> {
    let buffer = slabs.take(stream, num_bytes(count, width))?;
    if width == BITS {
        stream.poison_bitmap(buffer.span)?;
    }
    Ok(buffer)
}

fn exact(mut buffer: DeviceBuffer, len: u64, width: u32) -> Buffer {
    buffer.span = buffer.span.slice(0, if width == BITS { len.div_ceil(8) } else { num_bytes(len, width) });
    Buffer::Device(buffer)
}

struct Allocation {
    buffer: DeviceBuffer,
    width: u32,
    /// The first item that is written here.
    first: u64,
    capacity: u64,
}

impl Allocation {
    /// The item at the buffer's start, which keeps every item as aligned as in the joined buffer.
    fn base(first: u64) -> u64 {
        first & !255
    }

    /// The whole buffer, as if this allocation lay inside it.
    fn whole(&self) -> Span<u8> {
        let before = num_bytes(Self::base(self.first), self.width);
        Span::new(self.buffer.span.address.wrapping_sub(before), before + self.buffer.span.len)
    }
}

/// How many items a buffer has, is about to have, and will probably have in the end.
#[derive(Clone, Copy)]
pub struct Growth {
    pub written: u64,
    pub needed: u64,
    pub expected: u64,
}

impl Growth {
    /// For the offsets of as many lists or strings.
    pub fn with_closing_item(self) -> Self {
        Self { needed: self.needed + 1, expected: self.expected + 1, ..self }
    }
}

#[derive(Default)]
pub struct Growing {
    /// A wide table has many of these, and nearly all have one allocation.
    allocations: SmallVec<[Allocation; 1]>,
}

impl Growing {
    /// The whole buffer, in which the items from `written` up to `needed` can be written.
    pub fn reserve(&mut self, growth: Growth, width: u32, slabs: &mut Slabs, stream: &Stream) -> Result<Span<u8>> {
        let Growth { written, needed, expected } = growth;
        if !self.allocations.last().is_some_and(|last| last.capacity >= needed && last.width == width) {
            let mut allocation = |capacity: u64| {
                let buffer = take(slabs, stream, capacity - Allocation::base(written), width)?;
                Ok(Allocation { buffer, width, first: written, capacity })
            };
            self.allocations.push(match allocation(expected) {
                Err(Error::OutOfMemory(_)) if needed < expected => allocation(needed),
                result => result,
            }?);
        }
        Ok(self.allocations.last().unwrap().whole())
    }

    /// The buffer of `len` items, if the estimate was good.
    pub fn take_in_place(&mut self, len: u64) -> Option<Buffer> {
        const TOLERATED_WASTE: u64 = 1 << 20;
        let [Allocation { ref buffer, width, .. }] = self.allocations[..] else { return None };
        let size = num_bytes(len, width);
        (buffer.span.len <= size + size / 4 + TOLERATED_WASTE)
            .then(|| exact(self.allocations.remove(0).buffer, len, width))
    }

    /// The buffer of `len` items, which is complete once `moves` have run. If nothing was reserved, it holds
    /// zeros of the given width.
    pub fn join(
        self,
        len: u64,
        width: u32,
        slabs: &mut Slabs,
        moves: &mut Jobs<MoveJob>,
        work: &mut Work,
    ) -> Result<Buffer> {
        let width = self.allocations.last().map_or(width, |last| last.width);
        let joined = take(slabs, work.stream, len, width)?;
        if self.allocations.is_empty() {
            fill(moves, joined.span, 0);
        }
        let mut end = len;
        for allocation in self.allocations.into_iter().rev() {
            let (movement, scale) = match allocation.width {
                BITS => (Movement::Bits, 1),
                narrow if narrow < width => (Movement::Widen, 1),
                _ => (Movement::Bytes, u64::from(width)),
            };
            move_items(
                moves,
                movement,
                allocation.whole(),
                joined.span,
                allocation.first * scale,
                (end - allocation.first) * scale,
            );
            end = allocation.first;
            work.keep(&allocation.buffer);
        }
        Ok(exact(joined, len, width))
    }
}
