//! Sums over the chunks of one run of an engine. There may be a million chunks, so one parallel pass finds all sums.

use parquet::basic::CompressionCodec;

use crate::error::Result;
use crate::format::chunk::Chunk;
use crate::format::schema::projection::Output;
use crate::plan::size::weight;
use crate::runtime::threads;

#[derive(Clone, Copy, Default)]
pub struct LeafTotals {
    pub num_rows: u64,
    pub num_levels: u64,
    pub stored_bytes: u64,
}

#[derive(Default)]
pub struct ChunkTotals {
    pub of_leaves: Vec<LeafTotals>,
    pub stored_bytes: u64,
    pub num_pages: u64,
    /// What is still to be read from local files.
    pub unread_local_bytes: u64,
    pub weight: u64,
    /// The result needs at least so much memory.
    pub least_result_bytes: u64,
    pub has_remote_source: bool,
    /// Some launch will take half a millisecond or more, however few its pages are.
    pub has_slow_chunk: bool,
    pub has_zstd: bool,
}

impl ChunkTotals {
    pub fn of(chunks: &[Chunk], num_leaves: usize) -> Result<Self> {
        // Each task has totals for all leaves, which must stay a small share of its work.
        let task_len = (chunks.len() / threads::count()).max(8 * num_leaves).max(4096);
        let of_tasks =
            threads::map(chunks.chunks(task_len).collect(), true, |chunks| Ok(Self::sum(chunks, num_leaves)))?;
        Ok(of_tasks.into_iter().reduce(Self::merged).unwrap_or_else(|| Self::sum(&[], num_leaves)))
    }

    fn sum(chunks: &[Chunk], num_leaves: usize) -> Self {
        let mut totals = Self { of_leaves: vec![LeafTotals::default(); num_leaves], ..Self::default() };
        for chunk in chunks {
            let &Chunk { num_rows, num_levels, .. } = chunk;
            let stored_bytes = chunk.num_bytes();
            totals.of_leaves[chunk.leaf_index].add(LeafTotals { num_rows, num_levels, stored_bytes });
            let is_remote = chunk.source.is_remote();
            totals.stored_bytes += stored_bytes;
            totals.num_pages += u64::from(chunk.num_pages);
            totals.unread_local_bytes += if is_remote { 0 } else { chunk.unread_bytes() };
            totals.weight = totals.weight.saturating_add(chunk_weight(chunk));
            totals.least_result_bytes = totals.least_result_bytes.saturating_add(least_result_bytes(chunk));
            totals.has_remote_source |= is_remote;
            totals.has_zstd |= chunk.codec == CompressionCodec::ZSTD;
            totals.has_slow_chunk |=
                chunk.has_slow_codec() && chunk.uncompressed_bytes > u64::from(chunk.num_pages) * (32 << 10);
        }
        totals
    }

    fn merged(mut self, other: Self) -> Self {
        self.of_leaves.iter_mut().zip(other.of_leaves).for_each(|(own, other)| own.add(other));
        self.stored_bytes += other.stored_bytes;
        self.num_pages += other.num_pages;
        self.unread_local_bytes += other.unread_local_bytes;
        self.weight = self.weight.saturating_add(other.weight);
        self.least_result_bytes = self.least_result_bytes.saturating_add(other.least_result_bytes);
        self.has_remote_source |= other.has_remote_source;
        self.has_zstd |= other.has_zstd;
        self.has_slow_chunk |= other.has_slow_chunk;
        self
    }
}

impl LeafTotals {
    fn add(&mut self, other: Self) {
        self.num_rows = self.num_rows.saturating_add(other.num_rows);
        self.num_levels = self.num_levels.saturating_add(other.num_levels);
        self.stored_bytes += other.stored_bytes;
    }
}

/// A chunk's share of a wave.
pub fn chunk_weight(chunk: &Chunk) -> u64 {
    // The host plans even the least chunk for about as long as a worker's share of the bus takes for so many bytes.
    const PLANNING_WEIGHT: u64 = 4096;
    weight(chunk.codec, chunk.num_bytes(), chunk.uncompressed_bytes, chunk.num_levels) + PLANNING_WEIGHT
}

fn least_result_bytes(chunk: &Chunk) -> u64 {
    let row_bits = match chunk.leaf.output {
        // The leaves of one list share its offsets.
        _ if chunk.leaf.max_repetition > 0 => 32 * u64::from(chunk.leaf.layers[0].depth == 0),
        Output::Null => 0,
        Output::Boolean => 1,
        Output::Fixed { width, .. } => 8 * u64::from(width),
        Output::Strings { .. } | Output::Dictionary => 32,
        Output::Views => 128,
    };
    chunk.num_rows.saturating_mul(row_bits) / 8
}
