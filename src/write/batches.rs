//! Joins small batches of input, since every step of a write has a cost for each table.

use std::sync::Arc;

use crate::compute;
use crate::cuda::Meter;
use crate::error::Result;
use crate::table::Table;

/// However small batches are, each holds some memory for every buffer.
const MOST_GATHERED_BATCHES: usize = 4096;

/// Batches that wait to be joined.
#[derive(Default)]
pub struct GatheredBatches {
    batches: Vec<Table>,
    num_bytes: u64,
}

impl GatheredBatches {
    /// If the batch would take them beyond `most_bytes`, returns the earlier ones as one table.
    pub fn add(&mut self, batch: Table, most_bytes: u64, meter: &Arc<Meter>) -> Result<Option<Table>> {
        let num_bytes = batch.num_bytes();
        let is_full = self.num_bytes + num_bytes > most_bytes || self.batches.len() == MOST_GATHERED_BATCHES;
        let earlier = if is_full { self.take(meter)? } else { None };
        self.batches.push(batch);
        self.num_bytes += num_bytes;
        Ok(earlier)
    }

    pub fn take(&mut self, meter: &Arc<Meter>) -> Result<Option<Table>> {
        let batches = std::mem::take(self).batches;
        (!batches.is_empty()).then(|| joined(batches, meter)).transpose()
    }
}

/// The result is where the last table is.
pub fn joined(tables: Vec<Table>, meter: &Arc<Meter>) -> Result<Table> {
    let location = tables[tables.len() - 1].location;
    compute::concat(&tables.iter().map(|table| table.to(location, meter)).collect::<Result<Vec<_>>>()?, meter)
}
