//! Cuts and merges tables into row groups. Where a group ends depends on the rows alone, and not on how they came.

use std::ops::Range;
use std::sync::Arc;

use super::batches::joined;
use super::plan::WritePlan;
use super::sizes::{Sizes, whole_size};
use crate::compute;
use crate::cuda::Meter;
use crate::error::Result;
use crate::table::Table;

/// So many small pieces are joined into one, since each has a cost for every buffer.
const PIECES_PER_JOIN: usize = 32;

/// A table up to this size is shared by the two row groups that it has rows of. Cutting it would take several waits.
const SHARED_PIECE_BYTES: u64 = 32 << 20;

/// Row groups that are ready to be encoded.
pub struct FullRowGroups {
    /// The table, still to be joined.
    pub pieces: Vec<Table>,
    /// The rows of each group in that table, which may have others too. None is empty, and they follow each other
    /// without a gap.
    pub groups: Vec<Range<u64>>,
}

/// What `OpenRowGroup::add` does with the rows that fill no group.
#[derive(Clone, Copy, PartialEq)]
pub enum Leftover {
    /// They end the last group.
    Close,
    /// They are copied, since the table's memory is the caller's or holds other rows too.
    Copy,
    /// The table holds nothing but its own rows, so it is kept as it is if no group ends in it, or if it is small.
    Keep,
}

impl Leftover {
    fn shares(self, table: &Table) -> bool {
        self == Self::Keep && table.num_bytes() <= SHARED_PIECE_BYTES
    }
}

struct HeldPiece {
    table: Table,
    /// How often its rows have been joined.
    num_joins: u32,
}

/// The rows that wait for their row group to fill up.
#[derive(Default)]
pub struct OpenRowGroup {
    held: Vec<HeldPiece>,
    /// The rows at the start of `held` that belong to earlier groups.
    num_skipped: u64,
    /// The memory of `held`.
    pub held_bytes: u64,
    num_rows: u64,
    /// As `Sizes` counts them.
    logical_bytes: u64,
    /// Whether `logical_bytes` includes the skipped rows. Measuring them is a wait for the GPU, and most groups end by
    /// their number of rows before that is needed.
    counts_skipped_rows: bool,
    /// A group also ends at every multiple of this many rows, where a file ends.
    rows_per_file: Option<u64>,
    num_rows_so_far: u64,
}

impl OpenRowGroup {
    pub fn new(rows_per_file: Option<u64>) -> Self {
        Self { rows_per_file, ..Self::default() }
    }

    /// The groups that the table completes, in order. They may share its memory.
    pub fn add(
        &mut self,
        table: &Table,
        leftover: Leftover,
        plan: &WritePlan,
        meter: &Arc<Meter>,
    ) -> Result<Vec<FullRowGroups>> {
        let is_shared = leftover.shares(table);
        let mut groups = self.cut(table, is_shared, plan, meter)?;
        let mut rest = groups.last().map_or(0, |group| group.end)..table.num_rows;
        if leftover == Leftover::Close && !rest.is_empty() {
            groups.push(std::mem::take(&mut rest));
            self.start_group();
        }
        let is_kept = is_shared || (leftover == Leftover::Keep && groups.is_empty());
        let mut full = Vec::new();
        if !self.held.is_empty() && !groups.is_empty() {
            let completing = groups.remove(0);
            let mut completed = self.take_held();
            completed.groups[0].end += completing.end;
            if !completing.is_empty() {
                completed.pieces.push(if is_kept { table.clone() } else { compute::slice(table, completing, meter)? });
            }
            full.push(completed);
        }
        if !groups.is_empty() {
            full.push(FullRowGroups { pieces: vec![table.clone()], groups });
        }
        if is_kept && !rest.is_empty() {
            self.num_skipped += rest.start;
            self.hold(table.clone(), meter)?;
        } else if !rest.is_empty() {
            self.hold(compute::copy(&compute::slice(table, rest, meter)?, meter)?, meter)?;
        }
        Ok(full)
    }

    /// Whether `add` may have to measure or copy rows. Otherwise it takes only microseconds.
    pub fn may_touch_rows(&self, table: &Table, leftover: Leftover, plan: &WritePlan) -> bool {
        !leftover.shares(table)
            || plan.group_bytes.is_some_and(|limit| self.size_if_it_fits(table, limit).is_none())
            || self.held.len() + 1 >= PIECES_PER_JOIN
    }

    /// Ends the open group early.
    pub fn close(&mut self) -> Option<FullRowGroups> {
        self.start_group();
        (!self.held.is_empty()).then(|| self.take_held())
    }

    pub fn num_rows(&self) -> u64 {
        self.num_rows
    }

    fn start_group(&mut self) {
        self.num_rows = 0;
        self.logical_bytes = 0;
        self.counts_skipped_rows = false;
    }

    /// As one row group.
    fn take_held(&mut self) -> FullRowGroups {
        self.held_bytes = 0;
        let pieces: Vec<_> = self.held.drain(..).map(|piece| piece.table).collect();
        let rows = std::mem::take(&mut self.num_skipped)..pieces.iter().map(|piece| piece.num_rows).sum();
        FullRowGroups { pieces, groups: vec![rows] }
    }

    fn hold(&mut self, table: Table, meter: &Arc<Meter>) -> Result<()> {
        self.held_bytes += table.num_bytes();
        self.held.push(HeldPiece { table, num_joins: 0 });
        while let Some([first, .., last]) = self.held.last_chunk::<PIECES_PER_JOIN>()
            && first.num_joins == last.num_joins
        {
            let num_joins = last.num_joins + 1;
            let peers: Vec<_> = self.held.drain(self.held.len() - PIECES_PER_JOIN..).map(|piece| piece.table).collect();
            self.held_bytes -= peers.iter().map(Table::num_bytes).sum::<u64>();
            let table = joined(peers, meter)?;
            self.held_bytes += table.num_bytes();
            self.held.push(HeldPiece { table, num_joins });
        }
        Ok(())
    }

    /// The table's rows of each group that ends. The first completes the open one, and may be empty.
    fn cut(&mut self, table: &Table, is_shared: bool, plan: &WritePlan, meter: &Arc<Meter>) -> Result<Vec<Range<u64>>> {
        let Some(limit) = plan.group_bytes else { return self.cut_within(table, plan, None) };
        // Most small tables cannot end a group by its size, which their own size shows.
        if (is_shared || table.num_rows < self.rows_left(plan))
            && let Some(num_bytes) = self.size_if_it_fits(table, limit)
        {
            let groups = self.cut_within(table, plan, None)?;
            if self.num_rows > 0 {
                self.logical_bytes += num_bytes;
                self.counts_skipped_rows |= !groups.is_empty();
            }
            return Ok(groups);
        }
        if std::mem::take(&mut self.counts_skipped_rows) {
            let Table { columns, location, .. } = &self.held[0].table;
            let before = Sizes::new(columns, *location, meter)?.before(&[0, self.num_skipped])?;
            self.logical_bytes -= before[1].wrapping_sub(before[0]);
        }
        self.cut_within(table, plan, Some((&Sizes::new(&table.columns, table.location, meter)?, limit)))
    }

    fn size_if_it_fits(&self, table: &Table, limit: u64) -> Option<u64> {
        whole_size(&table.columns).filter(|num_bytes| self.logical_bytes + num_bytes <= limit)
    }

    /// How many more rows the open group may have.
    fn rows_left(&self, plan: &WritePlan) -> u64 {
        let left_in_file = self.rows_per_file.map_or(u64::MAX, |most| most - self.num_rows_so_far % most);
        left_in_file.min(plan.group_rows - self.num_rows)
    }

    /// Without the sizes of the rows and a limit for them, only the number of rows ends a group.
    fn cut_within(&mut self, table: &Table, plan: &WritePlan, sizes: Option<(&Sizes, u64)>) -> Result<Vec<Range<u64>>> {
        let mut groups = Vec::new();
        let mut start = 0;
        while start < table.num_rows {
            let left_in_group = self.rows_left(plan);
            let mut end = table.num_rows.min(start + left_in_group);
            let mut is_full = end - start == left_in_group;
            if let Some((sizes, limit)) = sizes {
                let (fitting_end, num_bytes) = fitting(sizes, start..end, limit - self.logical_bytes)?;
                self.logical_bytes += num_bytes;
                is_full |= fitting_end < end;
                // A row that is larger than a group gets one of its own.
                end = fitting_end.max(start + u64::from(self.num_rows == 0));
            }
            self.num_rows += end - start;
            self.num_rows_so_far += end - start;
            if is_full {
                groups.push(start..end);
                self.start_group();
            }
            start = end;
        }
        Ok(groups)
    }
}

/// The end of the most rows that fit into the room, and their size.
fn fitting(sizes: &Sizes, rows: Range<u64>, room: u64) -> Result<(u64, u64)> {
    let mut fits = rows.start;
    let mut last = rows.end;
    let mut origin = None;
    loop {
        let steps = sizes.batch_len().min(last - fits).max(1);
        let probes: Vec<_> = (0..=steps).map(|step| fits + (last - fits) * step / steps).collect();
        let before = sizes.before(&probes)?;
        let origin = *origin.get_or_insert(before[0]);
        let num_fitting = before.partition_point(|size| size.wrapping_sub(origin) <= room).max(1);
        fits = probes[num_fitting - 1];
        match probes.get(num_fitting) {
            Some(&too_many) if too_many > fits + 1 => last = too_many - 1,
            _ => return Ok((fits, before[num_fitting - 1].wrapping_sub(origin))),
        }
    }
}
