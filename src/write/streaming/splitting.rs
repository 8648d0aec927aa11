//! Copies each partition's rows out of a batch.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::{DataType, FieldRef, Fields};

use crate::compute;
use crate::cuda::Meter;
use crate::error::Result;
use crate::runtime::threads;
use crate::table::{Buffer, Table, retyped};

/// The rows of a batch that belong to one partition.
pub struct PartitionRows {
    pub partition: usize,
    /// Their 64-bit numbers in rising order, where the batch is. Without them, all rows belong to the partition.
    pub rows: Option<Buffer>,
}

/// Some rows of one partition.
pub struct Piece {
    pub partition: usize,
    pub table: Table,
    /// Whether it shares no rows with the batch.
    pub is_own_copy: bool,
    /// Whether the batch has no later rows of the partition.
    pub ends_batch: bool,
}

pub enum SplitBatch {
    Pieces(Vec<Piece>),
    /// A large batch is split a step at a time, so that it is never in memory twice.
    Large {
        batch: Table,
        parts: Vec<PartitionRows>,
        step_rows: u64,
    },
}

/// A range of a partition's rows in the batch.
type Portion<'a> = (&'a PartitionRows, Range<u64>);

impl SplitBatch {
    /// The batch must have rows.
    pub fn new(batch: Table, parts: Vec<PartitionRows>, step_bytes: u64, meter: &Arc<Meter>) -> Result<Self> {
        let step_rows = (step_bytes / batch.row_bytes()).max(1);
        if batch.num_rows > step_rows {
            return Ok(Self::Large { batch, parts, step_rows });
        }
        let portions: Vec<_> = parts.iter().map(|part| (part, 0..num_rows(part, &batch))).collect();
        pieces_of(&batch, &portions, meter).map(Self::Pieces)
    }

    /// No step has two pieces of one partition.
    pub fn for_each_step(self, meter: &Arc<Meter>, mut take: impl FnMut(Vec<Piece>) -> Result<()>) -> Result<()> {
        let (batch, parts, step_rows) = match self {
            Self::Pieces(pieces) => return take(pieces),
            Self::Large { batch, parts, step_rows } => (batch, parts, step_rows),
        };
        let mut portions = Vec::new();
        for part in &parts {
            let total = num_rows(part, &batch);
            portions.extend(
                (0..total).step_by(step_rows as usize).map(|first| (part, first..total.min(first + step_rows))),
            );
        }
        // A portion that is followed by another of its partition fills a step alone.
        let mut steps =
            portions.chunk_by(threads::tasks_within(step_rows, |(_, rows): &Portion| rows.end - rows.start));
        steps.try_for_each(|step| take(pieces_of(&batch, step, meter)?))
    }
}

fn num_rows(part: &PartitionRows, batch: &Table) -> u64 {
    part.rows.as_ref().map_or(batch.num_rows, |rows| rows.len() / 8)
}

fn pieces_of(batch: &Table, portions: &[Portion], meter: &Arc<Meter>) -> Result<Vec<Piece>> {
    let list = |(part, rows): &Portion| Some(part.rows.as_ref()?.slice(8 * rows.start, 8 * (rows.end - rows.start)));
    let tables = match portions.iter().map(list).collect::<Option<Vec<_>>>() {
        Some(lists) => compute::take_each(batch, &lists, &without_views(&batch.schema.fields), meter)?,
        None => portions.iter().map(|(_, rows)| compute::slice(batch, rows.clone(), meter)).collect::<Result<_>>()?,
    };
    let piece = |((part, rows), table): (&Portion, Table)| Piece {
        partition: part.partition,
        table,
        is_own_copy: part.rows.is_some(),
        ends_batch: rows.end == num_rows(part, batch),
    };
    Ok(portions.iter().zip(tables).map(piece).collect())
}

/// Strings with offsets take less memory than views and are cheaper to join, and a file stores both alike.
fn without_views(fields: &Fields) -> Fields {
    let plain = |field: &FieldRef| match field.data_type() {
        DataType::Utf8View => retyped(field, DataType::Utf8),
        DataType::BinaryView => retyped(field, DataType::Binary),
        _ => field.clone(),
    };
    fields.iter().map(plain).collect()
}
