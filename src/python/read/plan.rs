//! The native side of `warpquet.Scan`.

use std::borrow::Cow;
use std::collections::HashMap;

use parking_lot::Mutex;
use pyo3::exceptions::{PyIndexError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use super::engine_named;
use crate::compute::Predicate;
use crate::error::Result;
use crate::plan::prune::{self, Verdict};
use crate::plan::read_plan::ReadPlan;
use crate::plan::row_selection::{self, RowSelection};
use crate::plan::shuffle::shuffle_for_shards;
use crate::plan::size::Detail;
use crate::python::capsules::Export;
use crate::python::process::destination;
use crate::python::sources::watched;
use crate::python::stats::Stats;
use crate::python::table::Table;
use crate::read::{self, BatchOptions, Request, Target};
use crate::runtime::profile::Phases;
use crate::table::RowSet;

/// A file, a row group, its rows as `RowSet::to_bytes` gives them, and the index of the row group's first row.
type SavedSelection = (usize, usize, Cow<'static, [u8]>, u64);

/// A file, a row group, its rows, the bytes of the columns that are read, and what the filter makes of it.
type Judged = (usize, usize, u64, u64, &'static str);

/// Checks the arguments now. The result may start the driver, so it is called without the GIL.
fn request_finder(
    device: Option<&str>,
    engine: &str,
    window_bytes: Option<u64>,
) -> Result<impl FnOnce() -> Result<Request> + use<>> {
    let (engine, destination) = (engine_named(engine)?, destination(device)?);
    Ok(move || Ok(Request { target: Target::find(engine, destination, || Ok(()))?.0, window_bytes }))
}

/// What becomes of a row selection, and how many of its rows are left.
type RowsLeft = (&'static str, u64);

/// A number of pages, and their stored bytes.
type Pages = (u64, u64);

fn verdict_name(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::WrongPartition => "partition",
        Verdict::OutsideStatistics => "statistics",
        Verdict::NotInBloomFilter => "bloom filter",
        Verdict::OutsidePageIndex => "page index",
        Verdict::NotInDictionary => "dictionary",
        Verdict::Kept => "kept",
    }
}

#[pyclass(frozen, module = "warpquet._native")]
pub struct Plan(pub ReadPlan);

#[pymethods]
impl Plan {
    #[getter]
    fn num_rows(&self) -> u64 {
        row_selection::count_rows(&self.0.selections)
    }

    #[getter]
    fn filters_rows(&self) -> bool {
        self.0.row_predicate.is_some()
    }

    /// The terms of the filter that pyarrow evaluates.
    fn foreign_terms(&self) -> Vec<String> {
        let leaves = self.0.filter.iter().flat_map(|filter| filter.predicate.leaves());
        leaves
            .filter_map(|leaf| if let Predicate::Foreign(term) = leaf { Some(term.evaluator.describe()) } else { None })
            .collect()
    }

    #[getter]
    fn warning(&self) -> Option<&str> {
        self.0.columns.warning.as_deref()
    }

    #[getter]
    fn is_remote(&self) -> bool {
        self.0.dataset.is_remote()
    }

    fn fingerprint(&self) -> u64 {
        crate::plan::epoch::fingerprint(&self.0)
    }

    fn values_per_row(&self, py: Python) -> Vec<Option<u64>> {
        py.detach(|| self.0.values_per_row())
    }

    fn schema(&self) -> Export {
        super::dataset::export(self.0.columns.shown(), &self.0.columns.metadata)
    }

    fn selections(&self) -> Vec<SavedSelection> {
        self.0
            .selections
            .iter()
            .map(|one| (one.file, one.row_group, one.rows.to_bytes().into(), one.first_index))
            .collect()
    }

    /// Each must lie inside one of this plan's.
    fn with_selections(&self, saved: Vec<(usize, usize, PyBackedBytes, u64)>) -> PyResult<Self> {
        let own: HashMap<_, _> = self.0.selections.iter().map(|one| ((one.file, one.row_group), one)).collect();
        let restore = |(file, row_group, rows, first_index): (_, _, PyBackedBytes, _)| {
            let rows = RowSet::from_bytes(&rows)?;
            let whole = own.get(&(file, row_group)).filter(|whole| rows.span().end <= whole.rows_in_group)?;
            Some(RowSelection { first_index, ..whole.with_rows(rows) })
        };
        let selections = saved.into_iter().map(restore).collect::<Option<_>>();
        Ok(Self(self.0.with_selections(
            selections.ok_or_else(|| PyValueError::new_err("the files have changed since the scan"))?,
        )))
    }

    /// The number of each of this plan's rows among those of `whole`, as 64-bit integers.
    fn ranks_within(&self, whole: &Self) -> Cow<'static, [u8]> {
        bytemuck::cast_slice(&row_selection::ranks_of(&whole.0.selections, &self.0.selections)).to_vec().into()
    }

    fn slice(&self, first: u64, count: Option<u64>) -> Self {
        let end = count.map_or(u64::MAX, |count| first.saturating_add(count));
        Self(self.0.with_selections(row_selection::rows_within(&self.0.selections, first..end)))
    }

    fn shard(&self, rank: u64, world_size: u64, is_equal: bool, seed: Option<u64>) -> Self {
        let mut selections = self.0.selections.clone();
        if let Some(seed) = seed {
            shuffle_for_shards(&mut selections, seed);
        }
        Self(self.0.with_selections(row_selection::deal(&selections, rank, world_size, is_equal)))
    }

    fn split(&self, py: Python, target_bytes: u64) -> PyResult<Vec<Self>> {
        Ok(py.detach(|| self.0.split(target_bytes))?.into_iter().map(Self).collect())
    }

    /// For each row group of the dataset.
    fn judge_all(&self, py: Python) -> PyResult<Vec<Judged>> {
        watched(py, "Scanning", Some(false), |_| {
            let all = self.0.with_selections(self.0.dataset.selections(None)?);
            let judged = all
                .selections
                .iter()
                .zip(all.sizes(&all.selections, Detail::Footers)?)
                .zip(all.judge(&all.selections)?);
            Ok(judged
                .map(|((one, size), verdict)| {
                    (one.file, one.row_group, one.num_rows(), size.stored, verdict_name(verdict))
                })
                .collect())
        })
    }

    /// What a read will make of each row selection once it has looked at pages: the verdict, and the rows that are
    /// left. Then the pages that are kept and those that are pruned, in the row groups that are left.
    fn judge_pages(&self, py: Python) -> PyResult<(Vec<RowsLeft>, Pages, Pages)> {
        let plan = &self.0;
        watched(py, "Scanning", Some(false), |_| {
            let judged = plan.dataset.pages.doubting_indexes(|| prune::judge_pages(plan, &plan.selections))?;
            let verdicts = judged.iter().map(|outcome| match outcome {
                Ok(left) => (verdict_name(Verdict::Kept), left.num_rows()),
                Err(verdict) => (verdict_name(*verdict), 0),
            });
            let (kept, pruned) = prune::count_pages(plan, &judged.iter().flatten().cloned().collect::<Vec<_>>())?;
            Ok((verdicts.collect(), (kept.num_pages, kept.stored_bytes), (pruned.num_pages, pruned.stored_bytes)))
        })
    }

    fn read(
        &self,
        py: Python,
        device: Option<&str>,
        engine: &str,
        shows_bar: Option<bool>,
        most_rows: Option<u64>,
        window_bytes: Option<u64>,
    ) -> PyResult<(Table, Stats)> {
        let find = request_finder(device, engine, window_bytes)?;
        let (table, stats) = watched(py, "Reading", shows_bar, |_| {
            let phases = Phases::start();
            read::read(&self.0, phases.run("scan", find)?, most_rows, phases)
        })?;
        Ok((Table(table), Stats(stats)))
    }

    /// The plan must have no filter. `indices` has one column, and `of_filter` is what resolving the filter has just cost.
    #[expect(clippy::too_many_arguments, reason = "they are those of Scan.take and of the scan")]
    fn take(
        &self,
        py: Python,
        indices: &Table,
        of_filter: Option<&Stats>,
        device: Option<&str>,
        engine: &str,
        shows_bar: Option<bool>,
        window_bytes: Option<u64>,
    ) -> PyResult<(Table, Stats)> {
        let find = request_finder(device, engine, window_bytes)?;
        let taken = watched(py, "Reading", shows_bar, |_| {
            let phases = Phases::start();
            read::take(&self.0, &indices.0, phases.run("scan", find)?, phases)
        })?;
        let out_of_range =
            || PyIndexError::new_err(format!("an index is negative, or not below the {} rows", self.num_rows()));
        let (table, mut stats) = taken.ok_or_else(out_of_range)?;
        of_filter.into_iter().for_each(|earlier| stats.add_stage(&earlier.0, 0));
        Ok((Table(table), Stats(stats)))
    }

    /// A plan of exactly the rows that pass, which has no filter.
    fn resolve_filter(
        &self,
        py: Python,
        device: Option<&str>,
        engine: &str,
        shows_bar: Option<bool>,
        window_bytes: Option<u64>,
    ) -> PyResult<(Self, Stats)> {
        let find = request_finder(device, engine, window_bytes)?;
        let (plan, stats) = watched(py, "Filtering", shows_bar, |_| read::resolve_filter(&self.0, find()?))?;
        Ok((Self(plan), Stats(stats)))
    }

    fn count_passing(
        &self,
        py: Python,
        device: Option<&str>,
        engine: &str,
        shows_bar: Option<bool>,
        window_bytes: Option<u64>,
    ) -> PyResult<u64> {
        let find = request_finder(device, engine, window_bytes)?;
        watched(py, "Filtering", shows_bar, |_| read::count_passing(&self.0, find()?))
    }

    #[expect(clippy::too_many_arguments, reason = "they are those of Scan.batches")]
    fn batches(
        &self,
        py: Python,
        device: Option<&str>,
        engine: &str,
        rows: Option<u64>,
        seed: Option<u64>,
        shuffle_window: Option<u64>,
        start: u64,
        drop_last: bool,
        memory_limit: Option<u64>,
        window_bytes: Option<u64>,
    ) -> PyResult<Batches> {
        let find = request_finder(device, engine, window_bytes)?;
        let options = BatchOptions { rows, seed, shuffle_window, start, drop_last, memory_limit, window_bytes };
        let batches = watched(py, "Reading", Some(false), |_| read::Batches::new(&self.0, find()?.target, &options))?;
        Ok(Batches(Mutex::new(Some(batches))))
    }
}

#[pyclass(frozen, module = "warpquet._native")]
pub struct Batches(Mutex<Option<read::Batches>>);

#[pymethods]
impl Batches {
    fn next(&self, py: Python) -> PyResult<Option<(Table, Stats)>> {
        let next =
            watched(py, "Reading", Some(false), |_| self.0.lock().as_mut().map_or(Ok(None), read::Batches::next))?;
        Ok(next.map(|(table, stats)| (Table(table), Stats(stats))))
    }

    fn limit_prefetch(&self, py: Python, num_bytes: u64) {
        py.detach(|| self.0.lock().iter().for_each(|batches| batches.limit_prefetch(num_bytes)));
    }

    fn share_read(&self, py: Python) -> f64 {
        py.detach(|| self.0.lock().as_ref().map_or(1.0, read::Batches::share_read))
    }

    /// Stops the read-ahead, whose threads may need the interpreter to finish.
    fn close(&self, py: Python) {
        py.detach(|| drop(self.0.try_lock().and_then(|mut batches| batches.take())));
    }
}
