//! Makes a mask of the rows that pass, and turns the mask into a list.

use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, RecordBatch};
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use arrow_schema::{DataType, Field};

use super::gather::RowMap;
use super::operands::width_for;
use super::pass::Pass;
use super::{Condition, Predicate, Relations, RightSide, batch_of, terms};
use crate::cuda::abi::compute::*;
use crate::cuda::{Meter, Span};
use crate::error::Result;
use crate::runtime::progress::Progress;
use crate::runtime::threads;
use crate::table::{Array, Buffer, RowSet, Table};

/// A bit for each row. It is filled at the next wait.
pub struct Mask(MaskOutput);

impl Mask {
    /// `bits` has a word for every 32 rows.
    fn new(pass: &mut Pass, num_rows: u64, bits: Span<u32>) -> Result<Self> {
        Ok(Self(MaskOutput { bits, tile_sums: pass.tile_sums(num_rows)?, num_rows, word: pass.words(1) }))
    }

    pub fn of_predicate(pass: &mut Pass, table: &Table, predicate: &Predicate, meter: &Arc<Meter>) -> Result<Self> {
        let bits = pass.scratch(table.num_rows.div_ceil(32))?;
        if table.location.is_some() {
            return Self::of_predicate_on_gpu(pass, table, predicate, bits, meter);
        }
        let passed = Buffer::Host(matching_rows_on_host(table, predicate, meter)?.sliced());
        pass.keep(&passed);
        Self::of_values(pass, table.num_rows, passed.range(), 0, Span::EMPTY, bits)
    }

    fn of_predicate_on_gpu(
        pass: &mut Pass,
        table: &Table,
        predicate: &Predicate,
        bits: Span<u32>,
        meter: &Arc<Meter>,
    ) -> Result<Self> {
        let (table, predicate) = without_foreign_conditions(table, predicate, meter)?;
        table.buffers().into_iter().for_each(|buffer| pass.keep(buffer));
        let (terms, num_slots) = terms::compile(pass, &table, &predicate)?;
        // Compiling may wait, so the job's word and sums come after it.
        let mask = Self::new(pass, table.num_rows, bits)?;
        let job = MatchJob { terms: pass.put(&terms)?, num_slots, to: mask.0 };
        pass.queue.match_rows.push((job, table.num_rows));
        Ok(mask)
    }

    /// The rows that are true. A null is not.
    pub fn of_booleans(pass: &mut Pass, booleans: &Array) -> Result<Self> {
        let bits = pass.scratch(booleans.len.div_ceil(32))?;
        Self::of_values(pass, booleans.len, booleans.part(0), 0, booleans.bitmap(), bits)
    }

    pub fn of_nonzero(pass: &mut Pass, integers: Span<u8>, width: u32) -> Result<Self> {
        let bits = pass.scratch((integers.len / u64::from(width)).div_ceil(32))?;
        Self::of_nonzero_in(pass, integers, width, bits)
    }

    pub fn of_nonzero_in(pass: &mut Pass, integers: Span<u8>, width: u32, bits: Span<u32>) -> Result<Self> {
        Self::of_values(pass, integers.len / u64::from(width), integers, width.into(), Span::EMPTY, bits)
    }

    fn of_values(
        pass: &mut Pass,
        num_rows: u64,
        values: Span<u8>,
        width: u64,
        validity: Span<u8>,
        bits: Span<u32>,
    ) -> Result<Self> {
        let mask = Self::new(pass, num_rows, bits)?;
        pass.queue.mark_nonzero.push((NonzeroJob { values, validity, width, to: mask.0 }, num_rows));
        Ok(mask)
    }

    /// After the wait. `places` may be empty.
    pub fn list(&self, pass: &mut Pass, places: Span<u64>) -> Result<RowMap> {
        let MaskOutput { num_rows, word, .. } = self.0;
        let len = pass.word(word);
        let width = width_for(num_rows);
        let rows = pass.scratch(len * width)?;
        self.list_into(pass, rows, width, places);
        Ok(RowMap { rows: RowList::of_indices(rows, width, num_rows), len, has_gaps: false })
    }

    fn list_into(&self, pass: &mut Pass, rows: Span<u8>, width: u64, places: Span<u64>) {
        let MaskOutput { bits, tile_sums, num_rows, .. } = self.0;
        pass.queue.list_rows.push((ListRowsJob { mask: bits, tile_sums, rows, places, width }, num_rows));
    }
}

/// The rows that pass, on the host.
pub fn matching_rows(table: &Table, predicate: &Predicate, meter: &Arc<Meter>) -> Result<RowSet> {
    /// The host takes longer to download and search a bitmap of so many rows than a kernel takes to list a few.
    const MANY_ROWS: u64 = 256 << 10;
    const ROWS_FOR_EACH_LISTED: u64 = 1024;
    let num_rows = table.num_rows;
    if table.location.is_none() {
        return Ok(RowSet::of_bitmap(0, matching_rows_on_host(table, predicate, meter)?));
    }
    let (bits, list) = Pass::run(table.location, meter, |pass| {
        let bits = pass.bitmap(num_rows)?;
        let mask = Mask::of_predicate_on_gpu(pass, table, predicate, bits.range().cast(), meter)?;
        pass.wait()?;
        let num_passing = pass.word(mask.0.word);
        if num_rows < MANY_ROWS || num_passing > num_rows / ROWS_FOR_EACH_LISTED {
            return Ok((bits, None));
        }
        let list = pass.buffer(8 * num_passing)?;
        mask.list_into(pass, list.range(), 8, Span::EMPTY);
        Ok((bits, Some(list)))
    })?;
    Ok(match list {
        Some(list) if list.len() == 0 => RowSet::of_range(0..0),
        Some(list) => RowSet::of_ranges(list.copy_to(None)?.host().typed_data().iter().map(|&row: &u64| row..row + 1)),
        None => RowSet::of_bitmap(0, BooleanBuffer::new(bits.copy_to(None)?.host().clone(), 0, num_rows as usize)),
    })
}

fn matching_rows_on_host(table: &Table, predicate: &Predicate, meter: &Arc<Meter>) -> Result<BooleanBuffer> {
    // A task's part of a column stays in the core's cache while several conditions read it.
    const TASK_ROWS: usize = 32 << 10;
    let (table, predicate) = without_foreign_conditions(table, predicate, meter)?;
    let batch = arrow_batch(&table);
    let num_rows = batch.num_rows();
    let progress = Progress::current();
    let parts = threads::map((0..num_rows).step_by(TASK_ROWS).collect(), num_rows > 2 * TASK_ROWS, |first| {
        predicate.evaluate(&batch.slice(first, TASK_ROWS.min(num_rows - first)), &progress)
    })?;
    let mut passed = BooleanBufferBuilder::new(num_rows);
    parts.iter().for_each(|part| passed.append_buffer(part));
    Ok(passed.finish())
}

fn arrow_batch(on_host: &Table) -> RecordBatch {
    batch_of(on_host.columns.iter().map(|column| (&*column.field, column.to_arrow())), on_host.num_rows as usize)
}

/// The columns that the predicate reads, and a boolean column for the result of each foreign condition, with the
/// predicate that tests those.
///
/// Foreign conditions need Python's lock, so they run on this thread. A pool's thread must never wait for that lock.
fn without_foreign_conditions(table: &Table, predicate: &Predicate, meter: &Arc<Meter>) -> Result<(Table, Predicate)> {
    let (used, mut predicate) = predicate.over_own_columns();
    let table = table.select(&used);
    let mut columns = table.columns.to_vec();
    for leaf in predicate.leaves_mut() {
        let Predicate::Foreign(foreign) = leaf else { continue };
        Progress::current().advance(0)?;
        let passed = foreign.test(arrow_batch(&table.select(&foreign.columns).to(None, meter)?))?;
        let passed: ArrayRef = Arc::new(BooleanArray::new(passed, None));
        let passed = Array::from_arrow(Field::new("", DataType::Boolean, false).into(), &passed)?;
        let against = RightSide::Literal(Arc::new(BooleanArray::from(vec![true])));
        *leaf = Predicate::Condition(Condition { column: columns.len(), against, passes: Relations::EQUAL });
        columns.push(passed.moved(None, table.location, meter)?);
    }
    Ok((table.with_columns(columns, table.num_rows), predicate))
}
