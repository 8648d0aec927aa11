//! Turns positions in an epoch into the rows to read, tranche by tranche.

use std::hash::Hasher;
use std::ops::Range;

use fastrand::Rng;
use twox_hash::XxHash64;

use super::blocks::{RowBlock, RowBlocks};
use crate::plan::read_plan::ReadPlan;
use crate::plan::row_selection::{RowSelection, count_rows, rows_within};
use crate::plan::shuffle::{
    MOST_BUFFER_ROWS, derived_seed, shuffle_for_batches, shuffle_for_shards, usual_buffer_rows,
};
use crate::table::RowSet;

/// A shuffle buffer is made for this many blocks, within the sizes below. Of data that is sorted into 100 classes, it
/// then holds nearly all, even if cutting a share into equal tranches leaves it half full.
const BLOCKS_PER_BUFFER: u64 = 256;
const BUFFER_BYTES: Range<u64> = 128 << 20..1280 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Stored,
    /// A tranche has blocks from all over the scan.
    Blocks {
        seed: u64,
    },
    /// As `Scan.shard` and `Scan.batches` shuffle: a tranche has so many rows of whole row groups.
    RowGroups {
        seed: u64,
        buffer_rows: Option<u64>,
    },
}

/// Items that are shuffled among each other.
pub struct Tranche {
    /// Its positions in the epoch.
    pub items: Range<u64>,
    pub selections: Vec<RowSelection>,
    /// A count of tokens can end inside a block. These are the tokens of the selections before and after its own.
    pub margins: [u64; 2],
    /// `None` keeps the stored order.
    pub seed: Option<u64>,
}

/// The endless series of one scan's items.
pub struct Series {
    /// Its filter has been resolved.
    pub plan: ReadPlan,
    pub order: Order,
    blocks: Vec<RowBlock>,
    pub has_tokens: bool,
    /// Of one pass.
    pub num_items: u64,
    pub item_bytes: f64,
    /// A tranche has about so many items at most.
    buffer_items: u64,
}

/// The blocks of a pass in their order, each with the position at which it ends.
struct BlockOrder<'a>(Vec<(&'a RowBlock, u64)>);

impl Series {
    /// `share` is the scan's part of the mixture. Its shuffle buffer is smaller by as much, and at most `most_bytes`.
    pub fn new(plan: ReadPlan, blocks: RowBlocks, has_tokens: bool, order: Order, share: f64, most_bytes: u64) -> Self {
        let num_items = blocks.num_items();
        let item_bytes = blocks.decoded_bytes.max(1) as f64 / num_items.max(1) as f64;
        let block_bytes = blocks.decoded_bytes / blocks.list.len().max(1) as u64;
        let buffer_bytes = match order {
            Order::Stored => BUFFER_BYTES.start,
            _ => block_bytes.saturating_mul(BLOCKS_PER_BUFFER).clamp(BUFFER_BYTES.start, BUFFER_BYTES.end),
        };
        let buffer_items = ((buffer_bytes as f64 * share).min(most_bytes as f64) / item_bytes) as u64;
        let items_per_row = num_items.div_ceil(count_rows(&plan.selections).max(1)).max(1);
        let buffer_items = buffer_items.clamp(1, MOST_BUFFER_ROWS.saturating_mul(items_per_row));
        Self { plan, order, blocks: blocks.list, has_tokens, num_items, item_bytes, buffer_items }
    }

    /// A size of windows of which the prefetched ones fill about two buffers.
    pub fn window_bytes(&self) -> u64 {
        ((self.buffer_items as f64 * self.item_bytes) as u64 / 6).clamp(16 << 20, BUFFER_BYTES.start)
    }

    /// Covers what the order depends on besides the rows and the seed.
    pub fn hash_layout(&self, hasher: &mut XxHash64) {
        if let Order::Blocks { .. } = self.order {
            self.blocks.iter().for_each(|block| hasher.write_u64(block.num_items));
            hasher.write_u64(self.buffer_items.min(self.num_items));
        }
    }

    /// Cuts a range of an epoch's positions, which has one worker's items in the first stint. The epoch begins with
    /// item `first_item` of the series, and its first stint has `num_shares`.
    pub fn tranches(&self, items: Range<u64>, first_item: u128, num_shares: u64) -> Vec<Tranche> {
        let pass_of = |position: u64| ((first_item + u128::from(position)) / u128::from(self.num_items)) as u64;
        if let Order::RowGroups { seed, buffer_rows } = self.order {
            let seed = row_group_seed(seed, pass_of(0));
            return self.tranches_of_row_groups(items, seed, buffer_rows, num_shares);
        }
        let mut tranches = Vec::new();
        let mut position = items.start;
        // No tranche has items of two passes, so none comes again before all have come.
        while position < items.end {
            let start = ((first_item + u128::from(position)) % u128::from(self.num_items)) as u64;
            let end = self.num_items.min(start + (items.end - position));
            let seed = if let Order::Blocks { seed } = self.order {
                Some(derived_seed(seed, pass_of(position)))
            } else {
                None
            };
            let order = self.block_order(seed);
            for within in self.cut(&order, start..end) {
                let (selections, margins) = self.rows_of(&order, within.clone());
                let items = position..position + (within.end - within.start);
                position = items.end;
                let seed = seed.map(|seed| derived_seed(seed, within.start));
                tranches.push(Tranche { items, selections, margins, seed });
            }
        }
        tranches
    }

    fn block_order(&self, seed: Option<u64>) -> BlockOrder<'_> {
        let all = 0..self.blocks.len();
        let indices = match seed {
            Some(seed) => spread_evenly(all, &mut Rng::with_seed(seed)),
            None => all.collect(),
        };
        let mut end = 0;
        let with_end = |index: usize| {
            end += self.blocks[index].num_items;
            (&self.blocks[index], end)
        };
        BlockOrder(indices.into_iter().map(with_end).collect())
    }

    /// Cuts tranches of about one size, between blocks where it can. A block's tokens can only be read as a whole.
    fn cut(&self, order: &BlockOrder, items: Range<u64>) -> Vec<Range<u64>> {
        let mut cuts = Vec::new();
        let mut start = items.start;
        while start < items.end {
            let left = items.end - start;
            let mut end = start + left.div_ceil(left.div_ceil(self.buffer_items));
            if end < items.end {
                let (first, next) = (order.index_of(start), order.index_of(end));
                if first < next {
                    end = order.0[next - 1].1;
                } else if self.has_tokens {
                    end = order.0[first].1.min(items.end);
                }
            }
            cuts.push(start..end);
            start = end;
        }
        cuts
    }

    /// The row selections that hold some items of a pass, and their margins.
    fn rows_of(&self, order: &BlockOrder, items: Range<u64>) -> (Vec<RowSelection>, [u64; 2]) {
        let blocks = &order.0[order.index_of(items.start)..=order.index_of(items.end - 1)];
        let selection_of = |block: &RowBlock| self.plan.selections[block.selection].within(block.rows.clone());
        if self.has_tokens {
            let (first, first_end) = blocks[0];
            let margins = [items.start - (first_end - first.num_items), blocks[blocks.len() - 1].1 - items.end];
            return (blocks.iter().map(|(block, _)| selection_of(block)).collect(), margins);
        }
        let trimmed = |&(block, end): &(&RowBlock, u64)| {
            let start = end - block.num_items;
            if items.start <= start && end <= items.end {
                return (block.selection, block.rows.clone());
            }
            let ranks = RowSet::of_range(items.start.max(start) - start..items.end.min(end) - start);
            (block.selection, selection_of(block).rows.pick(&ranks).span())
        };
        // The blocks of one row group are read together, so the pages and dictionaries that they share are read once.
        let mut parts: Vec<_> = blocks.iter().map(trimmed).collect();
        parts.sort_unstable_by_key(|(selection, rows)| (*selection, rows.start));
        let joined = |parts: &[(usize, Range<u64>)]| {
            let selection = &self.plan.selections[parts[0].0];
            selection.with_rows(selection.rows.intersect(&RowSet::of_ranges(parts.iter().map(|part| part.1.clone()))))
        };
        (parts.chunk_by(|a, b| a.0 == b.0).map(joined).collect(), [0, 0])
    }

    fn tranches_of_row_groups(
        &self,
        rows: Range<u64>,
        seed: u64,
        buffer_rows: Option<u64>,
        num_shares: u64,
    ) -> Vec<Tranche> {
        let mut share = self.plan.clone();
        if num_shares > 1 {
            shuffle_for_shards(&mut share.selections, seed);
            share.selections = rows_within(&share.selections, rows.clone());
        }
        shuffle_for_batches(&mut share.selections, seed);
        let buffer_rows = buffer_rows.unwrap_or_else(|| usual_buffer_rows(&share));
        let mut tranches = Vec::new();
        // The selections from `index` on begin with the share's row `before`.
        let (mut index, mut before) = (0, rows.start);
        for (start, number) in rows.clone().step_by(buffer_rows as usize).zip(1..) {
            while before + share.selections[index].num_rows() <= start {
                before += share.selections[index].num_rows();
                index += 1;
            }
            let items = start..rows.end.min(start + buffer_rows);
            let (mut end, mut reached) = (index, before);
            while reached < items.end {
                reached += share.selections[end].num_rows();
                end += 1;
            }
            let selections = rows_within(&share.selections[index..end], start - before..items.end - before);
            tranches.push(Tranche { items, selections, margins: [0, 0], seed: Some(derived_seed(seed, number)) });
        }
        tranches
    }
}

/// A random order in which the two halves take turns, as do the halves of each half. So any run of it covers the whole
/// range evenly, which a plain shuffle does only on average.
fn spread_evenly(range: Range<usize>, rng: &mut Rng) -> Vec<usize> {
    if range.len() <= 1 {
        return range.collect();
    }
    // The half that goes first is the longer one.
    let longer = range.len().div_ceil(2);
    let halves = match rng.bool() {
        true => [range.start..range.start + longer, range.start + longer..range.end],
        false => [range.end - longer..range.end, range.start..range.end - longer],
    };
    let halves = halves.map(|half| spread_evenly(half, rng));
    (0..range.len()).map(|turn| halves[turn % 2][turn / 2]).collect()
}

/// The seed that `Scan.shard` and `Scan.batches` would be given for an epoch.
fn row_group_seed(seed: u64, epoch: u64) -> u64 {
    seed.wrapping_mul(1_000_003).wrapping_add(epoch) % (1 << 63)
}

impl BlockOrder<'_> {
    /// The block that holds a position.
    fn index_of(&self, position: u64) -> usize {
        self.0.partition_point(|&(_, end)| end <= position)
    }
}
