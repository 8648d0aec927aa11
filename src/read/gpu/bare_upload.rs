//! The floor of a read: its files' bytes go to the device, and nothing is done with them.

use crate::cuda::{Device, SLOT_BYTES, Stream, Wait};
use crate::error::Result;
use crate::io::{Input, Source};
use crate::runtime::threads;

pub fn upload_only(inputs: Vec<Input>, device: &'static Device) -> Result<()> {
    let _entered = device.enter()?;
    let stream = Stream::lease(device, Default::default())?;
    let num_files = inputs.len();
    let sources = threads::map(inputs, true, |input| {
        let mut source = Source::open(input)?;
        source.settle(num_files);
        Ok(source)
    })?;
    let buffer = stream.allocate(sources.iter().map(|source| source.len).sum())?;
    let mut pieces = Vec::new();
    for source in &sources {
        for position in (0..source.len).step_by(SLOT_BYTES) {
            pieces.push((source, position, (source.len - position).min(SLOT_BYTES as u64)));
        }
    }
    // Small files share a slot, as they do in a read.
    let mut rest = buffer.span;
    let of_slots = pieces.chunk_by(threads::tasks_within(SLOT_BYTES as u64, |&(_, _, len)| len));
    let of_slots = of_slots.map(|pieces| (pieces, rest.take(pieces.iter().map(|&(_, _, len)| len).sum())));
    let queued = threads::map_briefly(of_slots.collect(), |(pieces, to)| {
        let _entered = device.enter()?;
        stream.upload_with(to, |mut slot| {
            pieces.iter().try_for_each(|&(source, position, len)| {
                let bytes = slot.split_off_mut(..len as usize).expect("the slot has room for its pieces");
                source.reader()?.read_uncached(position, bytes)
            })
        })
    });
    stream.wait(Wait::Spin).and(queued.map(drop))
}
