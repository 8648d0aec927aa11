//! Lists the column chunks of one run of an engine, each narrowed to the pages that hold a wanted row.

use std::ops::Range;

use super::leaves::DecodedRows;
use crate::error::Result;
use crate::format::chunk::Chunk;
use crate::format::schema::projection::Projection;
use crate::io::{self, Held};
use crate::plan::page_finder::LeafMaps;
use crate::plan::page_picks::Pick;
use crate::plan::read_plan::ReadPlan;
use crate::plan::row_selection::RowSelection;
use crate::runtime::threads;

const MOST_FETCHED_BYTES: u64 = 256 << 20;

pub struct Chunks<'a> {
    /// By row selection, and then in the order of their bytes.
    pub list: Vec<Chunk<'a>>,
    /// For each column of the projection. It is empty if all row groups are wanted whole.
    pub decoded_rows: Vec<DecodedRows>,
    /// Whole chunks of remote files that were requested together with the pages of the others.
    pub fetched: Held,
}

/// No selection is empty. If `maps` has any, each column of the projection is one leaf.
pub fn list<'a>(
    plan: &'a ReadPlan,
    projection: &'a Projection,
    selections: &[RowSelection],
    maps: &[LeafMaps],
) -> Result<Chunks<'a>> {
    let verifies_checksums = plan.dataset.options.verify_checksums;
    let mut leaves: Vec<_> = projection.leaves.iter().enumerate().collect();
    leaves.retain(|(_, leaf)| verifies_checksums || !leaf.is_only_nulls());
    leaves.sort_by_key(|(_, leaf)| leaf.column);
    let chunk_at = |position: usize| {
        let selection = &selections[position / leaves.len()];
        let (leaf_index, leaf) = leaves[position % leaves.len()];
        Chunk::new(&plan.dataset.files[selection.file], selection.row_group, leaf_index, leaf)
    };
    let num_chunks = leaves.len() * selections.len();
    let mut list = threads::map((0..num_chunks).collect(), num_chunks >= 4096, chunk_at)?;
    if selections.iter().all(RowSelection::is_whole) {
        return Ok(Chunks { list, decoded_rows: Vec::new(), fetched: Held::default() });
    }

    let (mut picks, mut picked_chunks, mut whole_chunks) = (Vec::new(), Vec::new(), Vec::new());
    for (position, chunk) in list.iter_mut().enumerate() {
        let selection = position / leaves.len();
        let whole = (chunk.source, chunk.range_to_fetch());
        let pick = maps[selection].get(chunk.leaf_index).and_then(Option::as_ref).and_then(|map| {
            let has_fixed_size_lists = projection.columns[chunk.leaf_index].has_fixed_size_lists();
            Pick::new(chunk, &selections[selection].rows, map, has_fixed_size_lists, verifies_checksums)
        });
        match pick {
            Some(pick) => {
                picks.push(pick);
                picked_chunks.push(position);
            }
            None => whole_chunks.push(whole),
        }
    }
    // The engine would ask for the whole chunks only after the picked pages have come, in a round trip of their own.
    let is_worth_fetching = !picks.is_empty() && io::may_prefetch(&whole_chunks, MOST_FETCHED_BYTES);
    let fetched = if is_worth_fetching { io::prefetch(&whole_chunks)? } else { Held::default() };
    let mut picked_rows = picked_chunks.into_iter().zip(plan.pick_pages(picks)?).peekable();
    let mut of_leaves = vec![DecodedRows::new(); projection.leaves.len()];
    for (position, chunk) in list.iter().enumerate().filter(|(_, chunk)| !chunk.leaf.is_only_nulls()) {
        let rows: Vec<Range<u64>> = match picked_rows.next_if(|(picked, _)| *picked == position) {
            Some((_, rows)) => rows,
            None => vec![0..chunk.num_rows; 1],
        };
        of_leaves[chunk.leaf_index].extend(rows.into_iter().map(|rows| (position / leaves.len(), rows)));
    }
    // The leaves of one column give the same rows, but a leaf for which nothing is decoded has no ranges.
    let mut of_leaves = of_leaves.into_iter();
    let of_column = |&num_leaves: &usize| of_leaves.by_ref().take(num_leaves).max_by_key(Vec::len).unwrap_or_default();
    Ok(Chunks { list, decoded_rows: projection.leaf_counts.iter().map(of_column).collect(), fetched })
}
