//! Finds the files, row groups and pages in which no row can pass a filter. In doubt, they are kept.

mod dictionaries;
mod pages;
mod probe;
mod row_groups;

use arrow_array::{ArrayRef, UInt64Array};
use arrow_buffer::BooleanBuffer;
pub use pages::{count_pages, judge_pages, narrow_by_pages};
use probe::Probe;
use row_groups::RowGroup;
pub use row_groups::judge;

use super::file_column::FileColumn;
use super::filter::{Expression, KnownColumn};
use super::read_plan::ReadPlan;
use super::row_selection::RowSelection;
use crate::compute::{self, Predicate};
use crate::error::Result;
use crate::runtime::progress::Progress;

/// What becomes of a row group. The verdicts are in the order in which they are tried.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    WrongPartition,
    OutsideStatistics,
    NotInBloomFilter,
    OutsidePageIndex,
    NotInDictionary,
    Kept,
}

/// Whether some row of each file may pass, as far as these columns tell. They may be any of the keys, such as those of
/// the upper folders.
pub fn files_that_may_pass(filter: &Expression, columns: &[FileColumn], num_files: usize) -> Result<BooleanBuffer> {
    let known: Vec<_> = (columns.iter())
        .map(|column| KnownColumn {
            name: column.field.name(),
            field: &column.field,
            of_files: Some(column),
            is_key: true,
        })
        .collect();
    passing_files(&filter.typed(&known, None)?, &known, num_files)
}

/// Whether every passing row must equal a literal in a column that has more values than its dictionary holds.
pub fn seeks_rare_values(plan: &ReadPlan, selection: &RowSelection) -> bool {
    let Some(filter) = &plan.filter else { return false };
    let terms = match &filter.pruner {
        Pruner::All(terms) => terms,
        only => std::slice::from_ref(only),
    };
    terms.iter().any(|term| {
        let Pruner::Probe(probe) = term else { return false };
        let stored = RowGroup { plan, selection }.stored(probe.condition.column);
        let pages = stored.and_then(|stored| stored.statistics.data_pages);
        probe.seeks() && pages.is_some_and(|pages| pages.coded > 0 && pages.uncoded > 0)
    })
}

/// The predicate reads only columns that have one value for each file.
fn passing_files(predicate: &Predicate, known: &[KnownColumn], num_files: usize) -> Result<BooleanBuffer> {
    let (used, predicate) = predicate.over_own_columns();
    let columns = used.iter().map(|&column| &known[column]).map(|column| {
        (column.field, value_of_each_file(column.of_files.expect("a column with one value for each file")))
    });
    predicate.evaluate(&compute::batch_of(columns, num_files), &Progress::current())
}

fn value_of_each_file(column: &FileColumn) -> ArrayRef {
    let indices = UInt64Array::from_iter(column.indices.iter().copied());
    arrow_select::take::take(&column.values, &indices, None).expect("indices into the values")
}

/// A predicate's tree, with leaves that are ready to be tried on many row groups and pages.
pub enum Pruner {
    All(Vec<Pruner>),
    Any(Vec<Pruner>),
    /// A subtree that reads only columns with one value for each file, as a bit for each file.
    Files(BooleanBuffer),
    Probe(Probe),
}

impl Pruner {
    pub fn new(predicate: &Predicate, known: &[KnownColumn], num_files: usize) -> Result<Self> {
        let columns = predicate.columns();
        let is_constant = predicate.leaves().is_empty();
        if !is_constant && columns.iter().all(|&column| known[column].of_files.is_some()) {
            return passing_files(predicate, known, num_files).map(Self::Files);
        }
        let of_parts =
            |parts: &[Predicate]| parts.iter().map(|part| Self::new(part, known, num_files)).collect::<Result<_>>();
        Ok(match predicate {
            Predicate::All(parts) => Self::All(of_parts(parts)?),
            Predicate::Any(parts) => Self::Any(of_parts(parts)?),
            Predicate::Condition(condition) => Self::Probe(Probe::new(condition)),
            Predicate::Foreign(_) => Self::All(Vec::new()),
        })
    }

    /// Whether some row of a part of a file may pass, given whether one may pass each probe.
    fn may_pass(&self, file: usize, try_probe: &mut dyn FnMut(&Probe) -> Result<bool>) -> Result<bool> {
        let (parts, deciding) = match self {
            Self::All(parts) => (parts, false),
            Self::Any(parts) => (parts, true),
            Self::Files(passing) => return Ok(passing.value(file)),
            Self::Probe(probe) => return try_probe(probe),
        };
        for part in parts {
            if part.may_pass(file, try_probe)? == deciding {
                return Ok(deciding);
            }
        }
        Ok(!deciding)
    }

    fn probes(&self) -> Vec<&Probe> {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::probes).collect(),
            Self::Files(_) => Vec::new(),
            Self::Probe(probe) => vec![probe],
        }
    }
}
