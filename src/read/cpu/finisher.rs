//! The host's way to give list views and fixed-size lists their layout.

use arrow_buffer::bit_util::{get_bit, set_bit};

use super::join::store;
use crate::error::Result;
use crate::read::assemble::{Finisher, wrong_list_size};
use crate::table::{Array, Buffer, HostMemory, integer_at};

pub struct OnHost;

/// Each list's first element, and its length.
fn lists(offsets: &Buffer, num_lists: u64) -> impl Iterator<Item = (u64, u64)> {
    let (width, offsets) = (offsets.offset_bytes(num_lists), offsets.host());
    let at = move |index| integer_at(offsets, index, width);
    (0..num_lists).map(move |index| (at(index), at(index + 1) - at(index)))
}

impl Finisher for OnHost {
    fn zeros(&self, num_bytes: u64) -> Result<Buffer> {
        Ok(HostMemory::new(num_bytes)?.finish())
    }

    fn sizes(&self, offsets: &Buffer, num_lists: u64) -> Result<Buffer> {
        let width = offsets.offset_bytes(num_lists);
        let mut sizes = HostMemory::new(num_lists * width)?;
        store(sizes.bytes(), width as u32, lists(offsets, num_lists).map(|(_, len)| len));
        Ok(sizes.finish())
    }

    fn check_sizes(&self, offsets: &Buffer, num_lists: u64, size: u64, name: &str) -> Result<()> {
        lists(offsets, num_lists)
            .all(|(_, len)| len == 0 || len == size)
            .then_some(())
            .ok_or_else(|| wrong_list_size(name))
    }

    fn spread(&self, rows: &Array, size: u64, items: &Buffer, item_bytes: u32, holds_offsets: bool) -> Result<Buffer> {
        let count = rows.len * size + u64::from(holds_offsets);
        let width = item_bytes as usize;
        let from = items.host();
        let mut memory =
            HostMemory::new(if width == 0 { count.div_ceil(8) } else { count.saturating_mul(width as u64) })?;
        let to = memory.bytes();
        let sources = lists(&rows.buffers[0], rows.len).flat_map(|(first, len)| {
            (0..size).map(move |index| if len > 0 { Some(first + index) } else { holds_offsets.then_some(first) })
        });
        let closing = holds_offsets.then(|| Some((from.len() / width - 1) as u64));
        for (slot, source) in sources.chain(closing).enumerate() {
            match source.map(|source| source as usize) {
                Some(source) if width > 0 => {
                    to[slot * width..][..width].copy_from_slice(&from[source * width..][..width])
                }
                Some(source) if get_bit(from, source) => set_bit(to, slot),
                _ => {}
            }
        }
        Ok(memory.finish())
    }
}
