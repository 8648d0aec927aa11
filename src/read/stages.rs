//! Reads a filter's columns first, and then only those pages of the other columns that hold a passing row.

use std::collections::BTreeSet;

use super::Stats;
use super::density::Density;
use super::executor::{Goal, Outcome};
use crate::compute::Predicate;
use crate::error::Result;
use crate::plan::columns::{Columns, Origin};
use crate::plan::prune;
use crate::plan::read_plan::ReadPlan;
use crate::plan::row_selection::RowSelection;
use crate::plan::size::{Detail, Size};
use crate::table::Table;

/// A plan, and the two into which its filter divides it.
pub struct Stages {
    plan: ReadPlan,
    /// `None` if the filter needs all the stored columns, or if there is no filter.
    divided: Option<Divided>,
    /// It tests only those terms of the filter whose columns are far smaller than the others', and so goes first.
    cheap_terms: Option<ReadPlan>,
    density: Density,
}

struct Divided {
    filter: ReadPlan,
    rest: ReadPlan,
    /// For each shown column, its place among those of the two plans together.
    places: Vec<usize>,
}

impl Stages {
    pub fn of(plan: &ReadPlan) -> Self {
        let predicate = plan.row_predicate.as_deref();
        Self {
            plan: plan.with_selections(Vec::new()),
            divided: predicate.and_then(|_| divide(plan)),
            cheap_terms: predicate.and_then(|predicate| cheap_terms(plan, predicate)),
            density: Density::of(plan),
        }
    }

    /// The plan whose columns are read for every row.
    pub fn first(&self) -> &ReadPlan {
        self.divided.as_ref().map_or(&self.plan, |divided| &divided.filter)
    }

    /// `run` reads a plan's selections, for which it may take one run of an engine or many.
    pub fn read(
        &self,
        selections: &[RowSelection],
        goal: Goal,
        mut run: impl FnMut(&ReadPlan, Goal) -> Result<Outcome>,
    ) -> Result<Outcome> {
        self.plan.dataset.pages.doubting_indexes(|| {
            let mut of_sample = Stats::default();
            let passing_rows = |samples| {
                let outcome = run(&self.plan.for_counting()?.with_selections(samples), Goal::PassingRows)?;
                of_sample = outcome.stats;
                Ok(outcome.passing)
            };
            let has_stages = self.divided.is_some() || self.cheap_terms.is_some();
            let mut outcome = match has_stages && self.density.is_dense(&self.plan, selections, passing_rows)? {
                true => run(&self.plan.with_selections(selections.into()), goal)?,
                false => {
                    let narrowed = prune::narrow_by_pages(&self.plan, selections)?;
                    let outcome = self.read_cheap_terms_first(narrowed, goal, &mut run)?;
                    self.density.note(&self.plan, selections, &outcome.passing);
                    outcome
                }
            };
            outcome.stats.add_stage(&of_sample, 0);
            Ok(outcome)
        })
    }

    fn read_cheap_terms_first(
        &self,
        selections: Vec<RowSelection>,
        goal: Goal,
        run: &mut impl FnMut(&ReadPlan, Goal) -> Result<Outcome>,
    ) -> Result<Outcome> {
        let Some(cheap_terms) = self.cheap_terms.as_ref().filter(|_| !selections.is_empty()) else {
            return self.read_divided(selections, goal, run);
        };
        let Outcome { passing, mut stats, .. } = run(&cheap_terms.with_selections(selections), Goal::PassingRows)?;
        let outcome = self.read_divided(passing, goal, run)?;
        stats.add_stage(&outcome.stats, 0);
        Ok(Outcome { stats, ..outcome })
    }

    fn read_divided(
        &self,
        selections: Vec<RowSelection>,
        goal: Goal,
        run: &mut impl FnMut(&ReadPlan, Goal) -> Result<Outcome>,
    ) -> Result<Outcome> {
        let Some(Divided { filter, rest, places }) = self.divided.as_ref().filter(|divided| divided.pays(&selections))
        else {
            return run(&self.plan.with_selections(selections), goal);
        };
        let Outcome { table: tested, passing, mut stats } =
            run(&filter.with_selections(selections), Goal::PassingRows)?;
        let rest = rest.with_selections(passing);
        let Outcome { table: others, stats: of_others, .. } = run(&rest, Goal::Table)?;
        let held_bytes = tested.location.map_or(0, |_| tested.num_bytes());
        stats.add_stage(&of_others, held_bytes);
        let all: Vec<_> = tested.columns.iter().chain(others.columns.iter()).collect();
        let columns = places.iter().map(|&place| all[place].clone()).collect();
        let table = Table::new(columns, self.plan.columns.metadata.clone(), tested.num_rows, tested.location);
        Ok(Outcome { table, passing: rest.selections, stats })
    }
}

/// The terms of the filter's top AND that read at most an eighth of what all its terms read. Their columns are decoded
/// again with the others, for the pages that are left.
fn cheap_terms(plan: &ReadPlan, predicate: &Predicate) -> Option<ReadPlan> {
    /// Below this, the filter's columns are read sooner than a further run of an engine starts and ends.
    const LEAST_FILTER_BYTES: u64 = 8 << 20;
    let terms = predicate.conjuncts();
    let first = plan.selections.first().filter(|_| terms.len() > 1)?;
    let column_bytes = plan.stored_column_bytes(first);
    let cost = |columns: &mut dyn Iterator<Item = &usize>| {
        columns.map(|&column| column_bytes[column]).fold(0, u64::saturating_add)
    };
    let total = cost(&mut predicate.columns().iter());
    if total.saturating_mul(plan.selections.len() as u64) < LEAST_FILTER_BYTES {
        return None;
    }
    let mut terms: Vec<_> = terms.iter().map(|term| (term.columns(), term)).collect();
    terms.sort_by_cached_key(|(columns, _)| cost(&mut columns.iter()));
    let mut chosen = BTreeSet::new();
    terms.retain(|(columns, _)| {
        let is_cheap =
            cost(&mut chosen.iter().chain(columns.iter().filter(|column| !chosen.contains(*column)))) <= total / 8;
        chosen.extend(columns.iter().filter(|_| is_cheap));
        is_cheap
    });
    let chosen = Vec::from_iter(chosen);
    if cost(&mut chosen.iter()) == 0 {
        return None;
    }
    let cheap = Predicate::All(terms.into_iter().map(|(_, term)| term.clone()).collect());
    let cheap = cheap.with_columns(|column| chosen.binary_search(&column).expect("its columns are chosen"));
    let mut columns = plan.columns.subset(&chosen);
    columns.num_shown = 0;
    let untested = ReadPlan::of_columns(plan.dataset.clone(), columns.into(), None, Vec::new());
    Some(ReadPlan { row_predicate: Some(cheap.into()), ..untested })
}

fn divide(plan: &ReadPlan) -> Option<Divided> {
    let columns = &plan.columns;
    let mut is_early: Vec<_> = columns.origins.iter().map(|&origin| origin == Origin::RowIndex).collect();
    // Row indices come early too, since they are cheaper to gather than to make for scattered rows.
    columns.tested.iter().for_each(|&column| is_early[column] = true);
    let (early, late): (Vec<_>, Vec<_>) = (0..columns.fields.len()).partition(|&column| is_early[column]);
    if !late.iter().any(|&column| columns.origins[column] == Origin::Stored) {
        return None;
    }
    let mut of_filter = columns.subset(&early);
    of_filter.num_shown = early.partition_point(|&column| column < columns.num_shown);
    of_filter.tested = columns.tested.iter().map(|column| early.binary_search(column).expect("it is early")).collect();
    let place =
        |column| early.binary_search(&column).unwrap_or_else(|num_early| of_filter.num_shown + column - num_early);
    let places = (0..columns.num_shown).map(place).collect();
    let part =
        |columns: Columns, filter| ReadPlan::of_columns(plan.dataset.clone(), columns.into(), filter, Vec::new());
    Some(Divided { filter: part(of_filter, plan.filter.clone()), rest: part(columns.subset(&late), None), places })
}

impl Divided {
    /// A second run of an engine takes about a millisecond, which is not worth it to save a few pages.
    fn pays(&self, selections: &[RowSelection]) -> bool {
        /// For rows that the page index has singled out, and that so are likely to pass.
        const FEW_PAGES: u64 = 4 << 20;
        const NEXT_TO_NOTHING: u64 = 16 << 10;
        const MOST_LOOKED_AT: usize = 16;
        if selections.len() > MOST_LOOKED_AT {
            return true;
        }
        let are_singled_out = selections.iter().all(|selection| selection.num_rows() <= selection.rows_in_group / 8);
        let (detail, least) =
            if are_singled_out { (Detail::Pages, FEW_PAGES) } else { (Detail::Footers, NEXT_TO_NOTHING) };
        // The read meets any error again, and reports it.
        self.rest.sizes(selections, detail).is_ok_and(|sizes| sizes.into_iter().sum::<Size>().stored > least)
    }
}
