//! The order of shuffled row selections, and of the rows within a shuffle buffer.
//! Checkpoints depend on it, so it must never change.

use fastrand::Rng;

use super::read_plan::ReadPlan;
use super::row_selection::RowSelection;

/// The rows of a buffer's order take eight bytes each on the host.
pub const MOST_BUFFER_ROWS: u64 = 1 << 22;

/// About 128 MiB, as far as footers tell.
pub fn usual_buffer_rows(plan: &ReadPlan) -> u64 {
    ((f64::from(128 << 20) / plan.stored_row_bytes()) as u64).clamp(1, MOST_BUFFER_ROWS)
}

/// Batches may be shuffled by the same seed, and must not undo this.
pub fn shuffle_for_shards(selections: &mut [RowSelection], seed: u64) {
    Rng::with_seed(!seed).shuffle(selections);
}

pub fn shuffle_for_batches(selections: &mut [RowSelection], seed: u64) {
    Rng::with_seed(seed).shuffle(selections);
}

/// A seed for each number, which owes nothing to its neighbours'.
pub fn derived_seed(seed: u64, number: u64) -> u64 {
    Rng::with_seed(seed).u64(..) ^ Rng::with_seed(!number).u64(..)
}

pub struct Permutation {
    rows: Vec<u64>,
    num_settled: usize,
    rng: Rng,
}

impl Permutation {
    pub fn new(num_rows: u64, seed: u64) -> Self {
        Self { rows: (0..num_rows).collect(), num_settled: 0, rng: Rng::with_seed(seed) }
    }

    /// Rows in an order that is settled already.
    pub fn of_rows(rows: Vec<u64>) -> Self {
        Self { num_settled: rows.len(), rows, rng: Rng::with_seed(0) }
    }

    /// Fisher and Yates' shuffle from the front, so that no batch waits for a whole buffer's order.
    pub fn first(&mut self, count: u64) -> &[u64] {
        for index in self.num_settled..count as usize {
            let other = self.rng.usize(index..self.rows.len());
            self.rows.swap(index, other);
        }
        self.num_settled = self.num_settled.max(count as usize);
        &self.rows[..count as usize]
    }
}
