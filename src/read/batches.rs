//! Cuts a stream of windows into batches.
//!
//! Shuffling is a stage between the two: the rows of the shuffled row groups are gathered into shuffle buffers of one
//! length, and batches are drawn from each at random. So the order owes nothing to how the windows were cut.

use std::sync::Arc;

use super::batch_types::with_types;
use super::budget::{Budget, Charge};
use super::prefetch::{Prefetcher, Reading};
use super::stages::Stages;
use super::windows::Windows;
use super::{Stats, Target};
use crate::compute;
use crate::cuda::Meter;
use crate::error::{Error, Result};
use crate::plan::read_plan::ReadPlan;
use crate::plan::row_selection::count_rows;
use crate::plan::shuffle::{Permutation, derived_seed, shuffle_for_batches, usual_buffer_rows};
use crate::runtime::profile::Phases;
use crate::runtime::progress::Progress;
use crate::table::Table;

#[derive(Default)]
pub struct BatchOptions {
    pub rows: Option<u64>,
    /// `None` keeps the order.
    pub seed: Option<u64>,
    pub shuffle_window: Option<u64>,
    pub start: u64,
    pub drop_last: bool,
    pub memory_limit: Option<u64>,
    /// Overrides the size of the windows.
    pub window_bytes: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Read,
    Shuffled,
}

/// A table from which rows are drawn.
struct Supply {
    table: Table,
    num_drawn: u64,
    /// `None` draws them in order.
    order: Option<Permutation>,
    charges: Vec<Charge>,
    /// What the table keeps alive.
    num_bytes: u64,
}

impl Supply {
    fn rows_left(&self) -> u64 {
        self.table.num_rows - self.num_drawn
    }

    /// A piece that `is_kept` while other windows are read must not hold on to much more than its own rows.
    fn peek(&mut self, count: u64, is_kept: bool, meter: &Arc<Meter>) -> Result<Table> {
        let rows = self.num_drawn..self.num_drawn + count;
        let piece = match &mut self.order {
            Some(order) => return compute::take(&self.table, &order.first(rows.end)[rows.start as usize..], meter),
            None if count == self.table.num_rows => self.table.clone(),
            None => compute::slice(&self.table, rows, meter)?,
        };
        let own_bytes = piece.num_bytes();
        if is_kept && self.num_bytes > own_bytes + own_bytes / 2 { compute::copy(&piece, meter) } else { Ok(piece) }
    }
}

struct Shuffle {
    buffer_rows: u64,
    seed: u64,
    num_buffers: u64,
}

pub struct Batches {
    prefetcher: Prefetcher,
    plan: ReadPlan,
    num_input_rows: u64,
    target: Target,
    budget: Arc<Budget>,
    rows: Option<u64>,
    drop_last: bool,
    shuffle: Option<Shuffle>,
    /// By stage: what is being drawn from, and the rows still to be passed over to reach `start`.
    supplies: [Option<Supply>; 2],
    skipped_rows: [u64; 2],
    /// What this batch may point into. The user is taken to hold a batch until the next one has come.
    charges: Vec<Charge>,
    stats: Stats,
}

impl Batches {
    pub fn new(plan: &ReadPlan, target: Target, options: &BatchOptions) -> Result<Self> {
        let mut plan = plan.clone();
        let shuffle = options.seed.map(|seed| {
            shuffle_for_batches(&mut plan.selections, seed);
            Shuffle {
                buffer_rows: options.shuffle_window.unwrap_or_else(|| usual_buffer_rows(&plan)),
                seed,
                num_buffers: 0,
            }
        });
        let buffer_rows = shuffle.as_ref().map(|shuffle| shuffle.buffer_rows);
        let rows = options.rows.or(buffer_rows);
        // A batch or a shuffle buffer is joined from its pieces, and the user still has the batch before.
        let held_rows = [rows, rows, rows, buffer_rows, buffer_rows].map(|rows| rows.unwrap_or(0));
        let windows = Windows::for_batches(&plan, options.memory_limit, &held_rows, options.window_bytes)?;
        let budget = Budget::new(options.memory_limit);
        let mut prefetcher =
            Prefetcher::new(windows, Reading::InStages(Stages::of(&plan).into()), target, budget.clone(), usize::MAX);
        prefetcher.may_halve = rows.is_some();
        let drop_last = options.drop_last && options.rows.is_some();
        let (supplies, skipped_rows, charges, stats) = Default::default();
        let mut batches = Self {
            prefetcher,
            num_input_rows: count_rows(&plan.selections),
            plan,
            target,
            budget,
            rows,
            drop_last,
            shuffle,
            supplies,
            skipped_rows,
            charges,
            stats,
        };
        batches.seek(options.start).map_err(|error| batches.budget.explain(error))?;
        Ok(batches)
    }

    /// Passes over finished windows. A filter's own columns have to be read for that, and nothing else.
    fn seek(&mut self, start: u64) -> Result<()> {
        // This counts rows, or batches if their length is that of the windows.
        let mut left = start.saturating_mul(self.rows.unwrap_or(1));
        if let Some(shuffle) = &mut self.shuffle {
            (shuffle.num_buffers, self.skipped_rows[Stage::Shuffled as usize]) =
                (left / shuffle.buffer_rows, left % shuffle.buffer_rows);
            left -= left % shuffle.buffer_rows;
        }
        let counting =
            self.plan.row_predicate.as_ref().filter(|_| left > 0).map(|_| self.plan.for_counting()).transpose()?;
        let counting = counting.map(|plan| Reading::InStages(Stages::of(&plan).into()));
        let mut windows = self.prefetcher.windows();
        if counting.is_none() && self.rows.is_some() {
            left -= windows.skip_rows(left);
        }
        while left > 0 {
            let Some(window) = windows.next()? else { break };
            let num_rows = counting
                .as_ref()
                .map_or(Ok(count_rows(&window.selections)), |reading| self.prefetcher.count(reading, &window))?;
            match left.checked_sub(if self.rows.is_some() { num_rows } else { num_rows.min(1) }) {
                Some(rest) => left = rest,
                None => {
                    windows.put_back(window);
                    break;
                }
            }
        }
        self.skipped_rows[Stage::Read as usize] = left;
        Ok(())
    }

    /// Sets the memory for the windows that are read ahead.
    pub fn limit_prefetch(&self, num_bytes: u64) {
        self.prefetcher.set_room(num_bytes);
    }

    /// How much of the input the batches so far have come from, from 0 to 1.
    pub fn share_read(&self) -> f64 {
        self.prefetcher.num_rows_read as f64 / self.num_input_rows.max(1) as f64
    }

    /// Its stats count the windows that were first needed for it, and have the peak of the stream so far.
    pub fn next(&mut self) -> Result<Option<(Table, Stats)>> {
        self.next_with(|batches| {
            let stage = if batches.shuffle.is_some() { Stage::Shuffled } else { Stage::Read };
            let batch = batches.gather(stage, batches.rows)?;
            let Some(batch) = batch.filter(|batch| !batches.drop_last || Some(batch.num_rows) == batches.rows) else {
                return Ok(None);
            };
            let columns = batches.plan.columns.clone();
            batches.with_room(|meter| with_types(batch.clone(), columns.shown(), meter)).map(Some)
        })
    }

    /// Like `next`, for any number of rows in the order in which they are read. Their types may have been widened.
    pub fn next_rows(&mut self, count: u64) -> Result<Option<(Table, Stats)>> {
        self.next_with(|batches| batches.gather(Stage::Read, Some(count)))
    }

    fn next_with(&mut self, make: impl FnOnce(&mut Self) -> Result<Option<Table>>) -> Result<Option<(Table, Stats)>> {
        self.prefetcher.refuse_if_forked()?;
        self.target.reclaim_exports()?;
        let phases = Phases::start();
        let _of_last_batch = std::mem::take(&mut self.charges);
        let Some(batch) = make(self).map_err(|error| self.budget.explain(error))? else { return Ok(None) };
        phases.end("batch");
        self.stats.take_traffic(self.prefetcher.traffic());
        self.stats.take_traffic(&Progress::current().traffic);
        let stats = self.stats.take_counts();
        Ok(Some((batch, Stats { peak_device_bytes: self.budget.peak(), phases: phases.milliseconds(), ..stats })))
    }

    /// So many rows, or all that are left, or without a number all of the next supply.
    fn gather(&mut self, stage: Stage, rows: Option<u64>) -> Result<Option<Table>> {
        let (mut pieces, mut missing) = (Vec::new(), rows.unwrap_or(u64::MAX));
        while missing > 0 && (rows.is_some() || pieces.is_empty()) {
            let Some(mut supply) = self.supply(stage)? else { break };
            let count = missing.min(supply.rows_left());
            missing -= count;
            let is_kept = missing > 0 && rows.is_some() && self.budget.limit.is_some();
            pieces.push(self.with_room(|meter| supply.peek(count, is_kept, meter))?);
            supply.num_drawn += count;
            match supply.rows_left() {
                0 => self.charges.extend(supply.charges),
                _ => self.supplies[stage as usize] = Some(supply),
            }
        }
        match pieces.len() {
            0 | 1 => Ok(pieces.pop()),
            _ => self.with_room(|meter| compute::concat(&pieces, meter)).map(Some),
        }
    }

    /// The next window or shuffle buffer that still has rows to hand out.
    fn supply(&mut self, stage: Stage) -> Result<Option<Supply>> {
        if let Some(supply) = self.supplies[stage as usize].take() {
            return Ok(Some(supply));
        }
        while let Some(mut supply) = if stage == Stage::Read { self.next_window()? } else { self.next_buffer()? } {
            supply.num_drawn = self.skipped_rows[stage as usize].min(supply.table.num_rows);
            self.skipped_rows[stage as usize] -= supply.num_drawn;
            if supply.rows_left() > 0 {
                return Ok(Some(supply));
            }
        }
        Ok(None)
    }

    fn next_window(&mut self) -> Result<Option<Supply>> {
        let Some(loaded) = self.prefetcher.next()? else { return Ok(None) };
        self.stats.add(&loaded.stats);
        Ok(Some(Supply {
            table: loaded.table,
            num_drawn: 0,
            order: None,
            charges: vec![loaded.charge],
            num_bytes: loaded.num_bytes,
        }))
    }

    fn next_buffer(&mut self) -> Result<Option<Supply>> {
        let shuffle = self.shuffle.as_mut().expect("only a shuffle has buffers");
        shuffle.num_buffers += 1;
        let seed = derived_seed(shuffle.seed, shuffle.num_buffers);
        let rows = shuffle.buffer_rows;
        let before = self.charges.len();
        let Some(table) = self.gather(Stage::Read, Some(rows))? else { return Ok(None) };
        let order = Some(Permutation::new(table.num_rows, seed));
        let charges = self.charges.split_off(before);
        Ok(Some(Supply { table: table.without_range_index(), num_drawn: 0, order, charges, num_bytes: 0 }))
    }

    /// If memory is short, what was read ahead makes way.
    fn with_room(&mut self, mut make: impl FnMut(&Arc<Meter>) -> Result<Table>) -> Result<Table> {
        let (meter, charge) = self.budget.meter();
        let mut outcome = make(&meter);
        if matches!(outcome, Err(Error::OutOfMemory(_))) && self.prefetcher.pause()? {
            outcome = make(&meter);
        }
        self.stats.add(&Stats::of_meter(&meter));
        self.charges.push(charge);
        outcome
    }
}
