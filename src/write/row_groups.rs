//! Where row groups end. That depends on the rows alone, and not on how they were split into writes.

use std::ops::Range;
use std::sync::Arc;

use super::Plan;
use super::sizes::Sizes;
use crate::cuda::Meter;
use crate::error::Result;
use crate::table::Table;

/// What the open row group holds.
#[derive(Clone, Copy, Default)]
pub struct Fill {
    pub num_rows: u64,
    num_bytes: u64,
}

/// Returns the table's rows of each group that ends. The first completes the open one, and may be empty.
pub fn cut(table: &Table, open: &mut Fill, plan: &Plan, meter: &Arc<Meter>) -> Result<Vec<Range<u64>>> {
    let sizes = plan.group_bytes.map(|_| Sizes::new(&table.columns, table.location, meter)).transpose()?;
    let (mut groups, mut start) = (Vec::new(), 0);
    while start < table.num_rows {
        let most = table.num_rows.min(start + plan.group_rows - open.num_rows);
        let (mut end, mut is_full) = (most, false);
        if let Some((sizes, limit)) = sizes.as_ref().zip(plan.group_bytes) {
            let num_bytes;
            (end, num_bytes) = fitting(sizes, start..most, limit - open.num_bytes)?;
            open.num_bytes += num_bytes;
            is_full = end < most;
        }
        // A row that is larger than a group gets one of its own.
        end = end.max(start + u64::from(open.num_rows == 0));
        open.num_rows += end - start;
        if is_full || open.num_rows == plan.group_rows {
            groups.push(start..end);
            *open = Fill::default();
        }
        start = end;
    }
    Ok(groups)
}

/// The end of the most rows that fit into the room, and their size.
fn fitting(sizes: &Sizes, rows: Range<u64>, room: u64) -> Result<(u64, u64)> {
    let (mut fits, mut last, mut origin) = (rows.start, rows.end, None);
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
