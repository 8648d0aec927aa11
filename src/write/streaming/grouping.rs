//! Groups a table's rows by the values of some columns, for a hive folder.

use std::sync::Arc;

use arrow_buffer::bit_util::get_bit;
use indexmap::IndexMap;

use crate::compute;
use crate::cuda::abi::PrefixSumJob;
use crate::cuda::abi::measure::{GroupJob, GroupKey, KeyLayout};
use crate::cuda::{Device, Jobs, Meter, Span, Stream, Wait, Work, kernels};
use crate::error::{Error, Result, bail};
use crate::runtime::progress::Progress;
use crate::runtime::threads;
use crate::table::integer_at;
use crate::table::{Array, Buffer, Layout, Table};

/// One warp sums the counts of each group in each tile, so there are at most about this many.
const MOST_COUNTS: u64 = 1 << 20;
/// The rows that one host thread groups at a time.
const HOST_TASK_ROWS: u64 = 1 << 15;

/// In the order of their first rows. None is empty.
pub struct Groups {
    /// A row of key values for each group, on the host.
    pub keys: Table,
    /// The 64-bit numbers of each group's rows, in rising order and where the table is.
    pub rows: Vec<Buffer>,
}

/// The table must have rows. Keys are compared as they are stored, so equal entries of a dictionary make groups of
/// their own. The kernels take longer the more groups they must expect, so `num_expected` is tried first.
pub fn group(keys: &Table, num_expected: Option<usize>, most_groups: u64, progress: &Progress) -> Result<Groups> {
    let columns = keys.columns.iter().filter(|column| column.layout() != Layout::Null);
    let columns: Vec<_> = columns.map(Key::new).collect::<Result<_>>()?;
    let find = |most_groups| match keys.location {
        Some(device) => on_gpu(&columns, keys.num_rows, most_groups, device),
        None => on_host(&columns, keys.num_rows, most_groups, progress),
    };
    let likely_most = num_expected.map(|count| 2 * count as u64).filter(|&count| count < most_groups);
    let found = match likely_most.filter(|_| keys.location.is_some()).map(find).transpose()?.flatten() {
        Some(found) => found,
        None => find(most_groups)?.ok_or_else(|| too_many(most_groups))?,
    };
    let (first_rows, rows): (Vec<_>, _) = found.into_iter().unzip();
    let meter = Arc::new(Meter::of_stage());
    Ok(Groups { keys: compute::take(keys, &first_rows, &meter)?.to(None, &meter)?, rows })
}

pub fn too_many(most_groups: u64) -> Error {
    Error::Limit(format!(
        "the rows fall into more than {most_groups} partitions; use coarser keys, or raise max_partitions"
    ))
}

/// Makes one group of all that have the same label. Its rows are in rising order again.
pub fn merge_by_label(labels: Vec<usize>, groups: Vec<Buffer>) -> Result<Vec<(usize, Buffer)>> {
    let mut by_label = IndexMap::<_, Vec<_>>::new();
    labels.into_iter().zip(groups).for_each(|(label, rows)| by_label.entry(label).or_default().push(rows));
    let merge = |(label, mut groups): (usize, Vec<Buffer>)| {
        if groups.len() == 1 {
            return Ok((label, groups.remove(0)));
        }
        let mut rows = Vec::new();
        for group in &groups {
            let on_host = group.copy_to(None)?;
            rows.extend((0..group.len() / 8).map(|index| integer_at(on_host.host(), index, 8)));
        }
        rows.sort_unstable();
        Ok((label, Buffer::Host(arrow_buffer::Buffer::from_vec(rows)).copy_to(groups[0].location())?))
    };
    by_label.into_iter().map(merge).collect()
}

/// The first row and all rows of each group, in the order of the first rows. `None` if there are too many groups.
type Found = Option<Vec<(u64, Buffer)>>;

/// One key column, from which a `GroupKey` is made for the kernels.
struct Key<'a> {
    array: &'a Array,
    layout: KeyLayout,
    item_bytes: u64,
}

impl<'a> Key<'a> {
    fn new(array: &'a Array) -> Result<Self> {
        let (layout, item_bytes) = match array.layout() {
            Layout::Bits => (KeyLayout::Bits, 0),
            Layout::Fixed { width } | Layout::Dictionary { width } => (KeyLayout::Fixed, width),
            Layout::Strings { width } => (KeyLayout::Strings, width),
            Layout::Views => (KeyLayout::Views, 16),
            _ => bail!(Unsupported, "column {:?} is nested, so its values cannot name folders", array.field.name()),
        };
        Ok(Self { array, layout, item_bytes })
    }

    fn on_host(&self, row: u64) -> Option<&'a [u8]> {
        let Array { validity, buffers, .. } = self.array;
        if validity.as_ref().is_some_and(|bits| !get_bit(bits.host(), row as usize)) {
            return None;
        }
        let (items, width) = (&buffers[0].host()[..], self.item_bytes);
        let (bytes, start, len) = match self.layout {
            KeyLayout::Bits => (items, 0, get_bit(items, row as usize).into()),
            KeyLayout::Fixed => (items, row * width, width),
            KeyLayout::Strings => {
                let start = integer_at(items, row, width);
                (&buffers[1].host()[..], start, integer_at(items, row + 1, width) - start)
            }
            KeyLayout::Views => match [0, 2, 3].map(|word| integer_at(items, 4 * row + word, 4)) {
                [len @ ..=12, ..] => (items, 16 * row + 4, len),
                [len, buffer, start] => (&buffers[1 + buffer as usize].host()[..], start, len),
            },
        };
        Some(&bytes[start as usize..][..len as usize])
    }

    fn on_gpu(&self, work: &mut Work) -> Result<GroupKey> {
        let Array { validity, buffers, .. } = self.array;
        Ok(GroupKey {
            layout: self.layout,
            validity: validity.as_ref().map_or(Span::EMPTY, Buffer::span),
            items: buffers[0].span(),
            item_bytes: self.item_bytes,
            data: work.put(&buffers[1..].iter().map(Buffer::span).collect::<Vec<_>>())?,
        })
    }
}

fn on_host(keys: &[Key], num_rows: u64, most_groups: u64, progress: &Progress) -> Result<Found> {
    let group_from = |first: u64| {
        progress.advance(0)?;
        let mut groups = IndexMap::<Vec<_>, Vec<u64>>::new();
        let mut values = Vec::new();
        for row in first..num_rows.min(first + HOST_TASK_ROWS) {
            values.clear();
            values.extend(keys.iter().map(|key| key.on_host(row)));
            if let Some(rows) = groups.get_mut(&values) {
                rows.push(row);
            } else if groups.len() as u64 == most_groups {
                return Ok(None);
            } else {
                groups.insert(values.clone(), vec![row]);
            }
        }
        Ok(Some(groups))
    };
    let mut groups = IndexMap::<_, Vec<u64>>::new();
    for of_task in threads::map((0..num_rows).step_by(HOST_TASK_ROWS as usize).collect(), true, group_from)? {
        let Some(of_task) = of_task else { return Ok(None) };
        of_task.into_iter().for_each(|(values, rows)| groups.entry(values).or_default().extend(rows));
    }
    let finish = |rows: Vec<u64>| (rows[0], Buffer::Host(arrow_buffer::Buffer::from_vec(rows)));
    Ok((groups.len() as u64 <= most_groups).then(|| groups.into_values().map(finish).collect()))
}

fn on_gpu(keys: &[Key], num_rows: u64, most_groups: u64, device: &'static Device) -> Result<Found> {
    let _entered = device.enter()?;
    let stream = Stream::lease(device, Meter::of_stage().into())?;
    let order = stream.allocate(8 * num_rows)?;
    let mut work = Work::new(&stream);
    let num_slots = (2 * most_groups.min(num_rows)).next_power_of_two().min(1 << 31);
    let tile_rows = num_rows.div_ceil((MOST_COUNTS / num_slots).max(1)).next_multiple_of(1024).min(1 << 31);
    let num_tiles = num_rows.div_ceil(tile_rows);
    work.prepare(1 + 2 * num_slots, 0)?;
    let keys = keys.iter().map(|key| key.on_gpu(&mut work)).collect::<Result<Vec<_>>>()?;
    let job = GroupJob {
        keys: work.put(&keys)?,
        members: work.scratch(num_slots)?,
        num_groups: work.results(1),
        most_groups,
        sizes: work.results(num_slots),
        first_rows_from_end: work.results(num_slots),
        slots: work.scratch(num_rows)?,
        tile_rows,
        num_tiles,
        counts: work.scratch(num_slots * num_tiles + 1)?,
        order: order.span.cast(),
    };
    stream.fill(job.members.cast(), 0)?;
    stream.fill(job.counts.cast(), 0)?;
    let mut tiles = Jobs::default();
    tiles.push_tiled(job, num_rows, tile_rows as u32);
    let tiles = work.stage(tiles)?;
    work.launch_staged(kernels::measure::count_groups, tiles);
    work.launch(kernels::prefix_sum_tiles, Jobs::from_iter([PrefixSumJob { counts: job.counts, total: Span::EMPTY }]))?;
    work.launch_staged(kernels::measure::order_groups, tiles);
    let results = work.run(Wait::Spin)?;
    if results.get(job.num_groups) > most_groups {
        return Ok(None);
    }

    let mut rest = Buffer::Device(order);
    let mut groups = Vec::new();
    let slots = results.get_all(job.sizes).into_iter().zip(results.get_all(job.first_rows_from_end));
    for (size, from_end) in slots.filter(|&(size, _)| size > 0) {
        groups.push((num_rows - from_end, rest.slice(0, 8 * size)));
        rest = rest.slice(8 * size, rest.len() - 8 * size);
    }
    groups.sort_unstable_by_key(|&(first_row, _)| first_row);
    Ok(Some(groups))
}
