//! Copies tables between the host and GPUs.

use std::sync::Arc;

use super::{Array, Buffer, HostMemory, Location, Table};
use crate::cuda::{Device, Meter, SLOT_BYTES, Span, Stream, Wait, padded};
use crate::error::Result;
use crate::runtime::mapping::cut_at_huge_pages;
use crate::runtime::{threads, uncached};

impl Table {
    /// Shares the memory if it is there already.
    pub fn to(&self, location: Location, meter: &Arc<Meter>) -> Result<Self> {
        if self.location.map(|device| device.ordinal) == location.map(|device| device.ordinal) {
            return Ok(self.clone());
        }
        self.wait_for_sharers()?;
        let mut buffers = copy(&self.buffers(), self.location, location, meter)?.into_iter();
        let columns = self.columns.iter().map(|column| column.with_buffers(&mut buffers)).collect::<Vec<_>>();
        Ok(Self { schema: self.schema.clone(), num_rows: self.num_rows, columns: columns.into(), location })
    }
}

impl Array {
    pub fn moved(self, from: Location, to: Location, meter: &Arc<Meter>) -> Result<Self> {
        Ok(Table::of_column(self, from).to(to, meter)?.columns[0].clone())
    }
}

impl Buffer {
    pub fn location(&self) -> Location {
        match self {
            Self::Host(_) => None,
            Self::Device(buffer) => Some(buffer.device()),
        }
    }

    pub fn copy_to(&self, location: Location) -> Result<Self> {
        if self.is_shared() {
            self.device().device().wait_for_all_streams()?;
        }
        Ok(copy(&[self], self.location(), location, &Arc::default())?.remove(0))
    }
}

fn copy(buffers: &[&Buffer], from: Location, to: Location, meter: &Arc<Meter>) -> Result<Vec<Buffer>> {
    match (from, to) {
        (None, None) => Ok(buffers.iter().map(|buffer| Buffer::Host(buffer.host().as_slice().into())).collect()),
        (None, Some(device)) => upload(buffers, device, meter),
        (Some(device), None) => download(buffers, device),
        (Some(from), Some(to)) if from.ordinal == to.ordinal => duplicate(buffers, to, meter),
        (Some(from), Some(to)) => upload(&download(buffers, from)?.iter().collect::<Vec<_>>(), to, meter),
    }
}

fn duplicate(buffers: &[&Buffer], device: &'static Device, meter: &Arc<Meter>) -> Result<Vec<Buffer>> {
    let _entered = device.enter()?;
    device.reclaim_exports()?;
    let stream = Stream::lease(device, meter.clone())?;
    let copies: Vec<_> = buffers.iter().map(|buffer| stream.allocate(buffer.len())).collect::<Result<_>>()?;
    let mut pairs = buffers.iter().zip(&copies).filter(|(from, _)| from.len() > 0);
    let queued = pairs.try_for_each(|(from, to)| stream.copy(from.span(), to.span));
    stream.wait(Wait::Spin).and(queued).map(|()| copies.into_iter().map(Buffer::Device).collect())
}

/// Small buffers share an allocation and a copy.
fn upload(buffers: &[&Buffer], device: &'static Device, meter: &Arc<Meter>) -> Result<Vec<Buffer>> {
    let _entered = device.enter()?;
    device.reclaim_exports()?;
    let stream = Stream::lease(device, meter.clone())?;
    let padded_bytes = |buffer: &&Buffer| padded(buffer.len());
    let mut uploaded = Vec::new();
    let mut slots = Vec::new();
    for group in buffers.chunk_by(threads::tasks_within(SLOT_BYTES as u64, padded_bytes)) {
        let allocation = stream.allocate(group.iter().map(padded_bytes).sum())?;
        let mut start = 0;
        let mut pieces = Vec::new();
        for buffer in group {
            uploaded.push(Buffer::Device(allocation.slice(start, buffer.len())));
            pieces.push((start as usize, buffer.host().as_slice()));
            start += padded_bytes(buffer);
        }
        if let [(_, large)] = pieces[..] {
            for (piece, first) in large.chunks(SLOT_BYTES).zip((0..).step_by(SLOT_BYTES)) {
                slots.push((allocation.span.slice(first, piece.len() as u64), vec![(0, piece)]));
            }
        } else {
            slots.push((allocation.span, pieces));
        }
    }
    let queued = threads::map_briefly(slots, |(to, pieces)| {
        let _entered = device.enter()?;
        stream.upload_with(to, |slot| {
            pieces.iter().for_each(|(start, piece)| uncached::copy(piece, &mut slot[*start..][..piece.len()]));
            Ok(())
        })
    });
    stream.wait(Wait::Spin)?;
    queued.map(|_| uploaded)
}

/// Neighbours in a slab are copied as one range.
fn download(buffers: &[&Buffer], device: &'static Device) -> Result<Vec<Buffer>> {
    let end = |index: usize| buffers[index].address() + buffers[index].len();
    let mut order: Vec<_> = (0..buffers.len()).collect();
    order.sort_unstable_by_key(|&index| buffers[index].address());
    // initcheck would report the gaps.
    let widest_gap = if cfg!(feature = "bounds-checks") { 0 } else { 64 << 10 };
    let is_near = |&a: &usize, &b: &usize| {
        buffers[a].device().shares_allocation_with(buffers[b].device()) && buffers[b].address() <= end(a) + widest_gap
    };
    let groups: Vec<_> = order.chunk_by(is_near).map(|members| (members, buffers[members[0]].address())).collect();
    let size = |&(members, start): &(&[usize], u64)| members.iter().map(|&index| end(index)).max().unwrap() - start;
    let sizes: Vec<_> = groups.iter().map(size).collect();
    // SAFETY: the copies below fill all of it, or it is dropped unread.
    let memories = unsafe { HostMemory::several(&sizes) }?;
    let mut ranges: Vec<_> = groups.into_iter().zip(memories).collect();

    let pieces = ranges
        .iter_mut()
        .flat_map(|((_, start), memory)| cut_at_huge_pages(memory.bytes()).map(|(offset, to)| (to, *start + offset)));
    threads::map(pieces.collect(), sizes.iter().sum::<u64>() > SLOT_BYTES as u64, |(to, address)| {
        device.download_to_fresh(Span::new(address, to.len() as u64), to)
    })?;

    let mut downloaded = vec![None; buffers.len()];
    for ((members, start), memory) in ranges {
        let range = memory.finish();
        for &index in members {
            downloaded[index] = Some(range.slice(buffers[index].address() - start, buffers[index].len()));
        }
    }
    Ok(downloaded.into_iter().flatten().collect())
}
