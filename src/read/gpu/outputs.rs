//! The columns while they are being written, and each wave's place in them.

use parking_lot::Mutex;
use smallvec::{SmallVec, smallvec};

use super::growing::{BITS, Growing, Growth};
use crate::cuda::abi::NONE;
use crate::cuda::{DeviceBuffer, Slabs, Span, Stream};
use crate::error::{Result, bail};
use crate::format::schema::projection::{Leaf, Output};
use crate::read::chunk_totals::LeafTotals;
use crate::read::decode_task::DecodeTask;
use crate::runtime::threads;

/// A count for each list depth. A wide table has many leaves, so the usual leaf's vectors take no allocation.
pub type PerDepth = SmallVec<[u64; 2]>;

/// What a wave adds to one leaf.
#[derive(Default)]
pub struct Demand {
    pub leaf: usize,
    pub num_levels: u64,
    pub stored_bytes: u64,
    /// For each depth.
    pub num_slots: PerDepth,
    pub num_entries: u64,
    pub string_bytes: u64,
    /// For a view column, the bytes of each page that holds strings.
    pub view_sources: Vec<u64>,
}

/// A whole offsets buffer.
#[derive(Clone, Copy, Default)]
pub struct Offsets {
    pub bytes: Span<u8>,
    pub width: u32,
}

/// Where a page's strings go in a view column.
pub struct ViewSource {
    pub to: Span<u8>,
    pub buffer: u32,
    pub offset: u32,
}

#[derive(Default)]
pub struct LayerPlace {
    pub depth: usize,
    pub validity: Span<u8>,
    pub offsets: Offsets,
    /// Receives the count of the wave's nulls, once a job may find some.
    pub null_count: Option<Span<u64>>,
}

/// Where a wave's parts of one leaf go. Spans cover whole buffers, and the positions move on from part to part.
#[derive(Default)]
pub struct Place {
    pub first_slots: PerDepth,
    pub layers: SmallVec<[LayerPlace; 1]>,
    pub values: Span<u8>,
    pub string_offsets: Offsets,
    pub string_data: Span<u8>,
    pub first_entry: u64,
    pub first_byte: u64,
    pub view_sources: std::vec::IntoIter<ViewSource>,
    pub ends_leaf: bool,
}

#[derive(Default)]
pub struct LayerOutput {
    pub validity: Growing,
    pub offsets: Growing,
    pub null_count: u64,
}

#[derive(Clone, Copy, Default)]
struct Share {
    done: u64,
    total: u64,
}

impl Share {
    fn advance(&mut self, by: u64) -> f64 {
        self.done += by;
        (self.done as f64 / self.total as f64).min(1.0)
    }
}

#[derive(Default)]
pub struct LeafOutput {
    pub num_slots: PerDepth,
    pub layers: SmallVec<[LayerOutput; 1]>,
    /// For a dictionary column, the number of each slot's entry.
    pub values: Growing,
    /// For a dictionary column, the entries of all its chunks, which are merged at the end.
    pub string_offsets: Growing,
    pub string_data: Growing,
    pub num_entries: u64,
    pub string_bytes: u64,
    pub view_buffers: Vec<DeviceBuffer>,
    /// Of all its chunks together.
    num_rows: u64,
    levels: Share,
    stored_bytes: Share,
}

pub struct Outputs<'a> {
    task: &'a DecodeTask,
    /// They are large, and a wide table has many to move between threads.
    pub leaves: Vec<Mutex<Box<LeafOutput>>>,
}

/// The width of an item of a leaf's `values`, if it has any.
pub fn value_width(output: Output) -> Option<u32> {
    match output {
        Output::Null | Output::Strings { .. } => None,
        Output::Boolean => Some(BITS),
        Output::Fixed { width, .. } => Some(width),
        Output::Views => Some(16),
        Output::Dictionary => Some(4),
    }
}

impl<'a> Outputs<'a> {
    pub fn new(task: &'a DecodeTask, totals: &[LeafTotals]) -> Result<Self> {
        let output = |(leaf, totals): (&Leaf, &LeafTotals)| {
            Ok(Mutex::new(Box::new(LeafOutput {
                num_slots: smallvec![0; leaf.slot_levels.len()],
                layers: leaf.layers.iter().map(|_| LayerOutput::default()).collect(),
                num_rows: totals.num_rows,
                levels: Share { done: 0, total: totals.num_levels },
                stored_bytes: Share { done: 0, total: totals.stored_bytes },
                ..LeafOutput::default()
            })))
        };
        let leaves = task.projection.leaves.iter().zip(totals).collect();
        Ok(Self { task, leaves: threads::map(leaves, task.projection.is_wide(), output)? })
    }

    pub fn place(&self, demand: &Demand, slabs: &mut Slabs, stream: &Stream) -> Result<Place> {
        let task = self.task;
        let output = &mut **self.leaves[demand.leaf].lock();
        let leaf = &task.projection.leaves[demand.leaf];
        let level_share = output.levels.advance(demand.num_levels);
        let byte_share = output.stored_bytes.advance(demand.stored_bytes);
        let levels_left = output.levels.total - output.levels.done;
        // Too little costs a copy at the end, and too much costs memory, so the lower guess gets a small margin.
        let growth = |written: u64, added: u64, share: f64| {
            let needed = written + added;
            let expected = if levels_left == 0 { needed } else { (needed as f64 / share * 1.04) as u64 + 4096 };
            Growth { written, needed, expected }
        };
        let slots = |depth: u8| {
            let mut slots = growth(output.num_slots[depth as usize], demand.num_slots[depth as usize], level_share);
            let bound = slots.needed + levels_left;
            slots.expected = if depth == 0 { output.num_rows.max(slots.needed) } else { slots.expected.min(bound) };
            slots
        };

        let mut place =
            Place { first_slots: output.num_slots.clone(), ends_leaf: levels_left == 0, ..Place::default() };
        place.layers.reserve_exact(leaf.layers.len());
        for (layer, written) in leaf.layers.iter().zip(&mut output.layers) {
            let mut validity = Span::EMPTY;
            let mut offsets = Offsets::default();
            if layer.valid_level.is_some() {
                validity = written.validity.reserve(slots(layer.depth), BITS, slabs, stream)?;
            }
            if let Some(least) = layer.offset_bytes {
                offsets.width = task.offset_bytes(least, slots(layer.depth + 1).needed);
                offsets.bytes =
                    written.offsets.reserve(slots(layer.depth).with_closing_item(), offsets.width, slabs, stream)?;
            }
            place.layers.push(LayerPlace { depth: layer.depth.into(), validity, offsets, null_count: None });
        }
        if let Some(width) = value_width(leaf.output) {
            place.values = output.values.reserve(slots(leaf.max_repetition), width, slabs, stream)?;
        }

        let bytes = growth(output.string_bytes, demand.string_bytes, level_share.max(byte_share));
        let entries = growth(output.num_entries, demand.num_entries, level_share);
        let strings = match leaf.output {
            Output::Strings { offset_bytes } => {
                Some((slots(leaf.max_repetition), task.offset_bytes(offset_bytes, bytes.needed)))
            }
            Output::Dictionary if entries.needed >= u64::from(NONE / 4) => {
                let file = task.name();
                let column = &leaf.path;
                bail!(Unsupported, "{file}: column {column:?}: the kernels merge no 2^30 entries; pass engine=\"auto\"")
            }
            Output::Dictionary => Some((entries, 8)),
            _ => None,
        };
        if let Some((count, width)) = strings {
            let offsets = output.string_offsets.reserve(count.with_closing_item(), width, slabs, stream)?;
            place.string_offsets = Offsets { bytes: offsets, width };
            place.string_data = output.string_data.reserve(bytes, 1, slabs, stream)?;
        }
        place.view_sources =
            place_view_sources(&demand.view_sources, &mut output.view_buffers, slabs, stream)?.into_iter();

        place.first_entry = entries.written;
        place.first_byte = bytes.written;
        output.num_entries = entries.needed;
        output.string_bytes = bytes.needed;
        output.num_slots.iter_mut().zip(&demand.num_slots).for_each(|(total, added)| *total += added);
        Ok(place)
    }
}

/// Views point into copies of whole pages. A view's offset has 31 bits, and so has a page's size.
fn place_view_sources(
    mut sizes: &[u64],
    buffers: &mut Vec<DeviceBuffer>,
    slabs: &mut Slabs,
    stream: &Stream,
) -> Result<Vec<ViewSource>> {
    let mut sources = Vec::with_capacity(sizes.len());
    while !sizes.is_empty() {
        let ends = sizes.iter().scan(0, |end, size| {
            *end += size;
            Some(*end)
        });
        let (last, num_bytes) = ends.take_while(|&end| end <= i32::MAX as u64).enumerate().last().unwrap();
        let buffer = slabs.take(stream, num_bytes)?;
        let mut offset = 0;
        for &size in sizes.split_off(..=last).unwrap() {
            let to = buffer.span.slice(offset, size);
            sources.push(ViewSource { to, buffer: buffers.len() as u32, offset: offset as u32 });
            offset += size;
        }
        buffers.push(buffer);
    }
    Ok(sources)
}
