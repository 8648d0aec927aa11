//! Runs a plan. A plain read is one run of an engine. Filters and batches read *windows* of rows, several at a time.

mod assemble;
mod batch_types;
mod batches;
mod budget;
mod chunk_totals;
mod chunks;
mod cpu;
mod decode_task;
mod density;
mod executor;
pub mod gpu;
mod leaves;
pub mod loader;
mod prefetch;
mod reshape;
mod stages;
mod stats;
mod take;
mod target;
mod validate;
mod windows;

use std::sync::Arc;

use crate::compute;
use crate::error::{Error, Result};
use crate::plan::prune;
use crate::plan::read_plan::ReadPlan;
use crate::plan::row_selection::{RowSelection, count_rows, rejoined, rows_within};
use crate::plan::size::{Detail, Size};
use crate::runtime::profile::Phases;
use crate::runtime::progress::Progress;
use crate::runtime::threads;
use crate::table::Table;
pub use batches::{BatchOptions, Batches};
use budget::Budget;
use executor::{Goal, Outcome, Run};
use gpu::Pace;
use prefetch::{MOST_WORKERS, Prefetcher, Reading};
use stages::Stages;
pub use stats::Stats;
pub use take::take;
pub use target::{Destination, Target};
use windows::Windows;

#[derive(Clone, Copy)]
pub struct Request {
    pub target: Target,
    /// Overrides the size of windows.
    pub window_bytes: Option<u64>,
}

/// All rows, or the first `most_rows`.
pub fn read(plan: &ReadPlan, request: Request, most_rows: Option<u64>, phases: Phases) -> Result<(Table, Stats)> {
    let stages = Stages::of(plan);
    let run = |plan: &ReadPlan, goal| match goal {
        Goal::Table => read_all(plan, goal, request, &phases),
        Goal::PassingRows => phases.run("filter", || read_all(plan, goal, request, &Phases::start())),
    };
    let Outcome { table, mut stats, .. } = match most_rows {
        None if plan.row_predicate.is_none() => plan.dataset.pages.doubting_indexes(|| run(plan, Goal::Table))?,
        None => match windows_of_lookup(plan, &stages, request)? {
            Some(windows) => read_by_windows(windows, Reading::InStages(stages.into()), request.target, None, &phases)?,
            None => stages.read(&plan.selections, Goal::Table, run)?,
        },
        Some(num_rows) if plan.row_predicate.is_none() => {
            stages.read(&rows_within(&plan.selections, 0..num_rows), Goal::Table, run)?
        }
        // The rows that pass are found window by window, until they are enough.
        Some(num_rows) => {
            let sizes = plan.sizes(&plan.selections, Detail::Footers)?;
            let windows = Windows::for_reading(plan, sizes, Goal::Table, request.window_bytes);
            read_by_windows(windows, Reading::InStages(stages.into()), request.target, Some(num_rows), &phases)?
        }
    };
    stats.bytes_read += plan.dataset.local_footer_bytes() + plan.dataset.pages.take_bytes_read();
    stats.take_traffic(&Progress::current().traffic);
    stats.phases = phases.milliseconds();
    Ok((table, stats))
}

/// A search of a large column for rare values leaves few pages of the other columns. If each window goes on to those at
/// once, that hides behind the search of the next windows.
fn windows_of_lookup(plan: &ReadPlan, stages: &Stages, request: Request) -> Result<Option<Windows>> {
    const LEAST_SEARCHED_BYTES: u64 = 64 << 20;
    /// Should the values be common after all, every window is decoded whole, and all of them at once.
    const MOST_BYTES: u64 = 4 << 30;
    let is_lookup = plan.selections.len() > 1 && prune::seeks_rare_values(plan, &plan.selections[0]);
    if !is_lookup || request.target.gpu.is_none() || plan.dataset.is_remote() {
        return Ok(None);
    }
    let decoded_bytes = |sizes: &[Size]| sizes.iter().copied().sum::<Size>().decoded;
    let searched = stages.first().sizes(&plan.selections, Detail::Footers)?;
    let is_large = decoded_bytes(&searched) >= request.window_bytes.unwrap_or(LEAST_SEARCHED_BYTES);
    if !is_large || decoded_bytes(&plan.sizes(&plan.selections, Detail::Footers)?) > MOST_BYTES {
        return Ok(None);
    }
    // A window ends before the row group that would overfill it, so some slack keeps their number.
    let window_bytes = request.window_bytes.unwrap_or(decoded_bytes(&searched) / MOST_WORKERS as u64 * 17 / 16);
    Ok(Some(Windows::for_reading(plan, searched, Goal::Table, Some(window_bytes))))
}

/// A plan of exactly the rows that pass, which has no filter. Only the filter's columns are read.
pub fn resolve_filter(plan: &ReadPlan, request: Request) -> Result<(ReadPlan, Stats)> {
    if plan.row_predicate.is_none() {
        return Ok((plan.clone(), Stats::default()));
    }
    let run = |plan: &ReadPlan, goal| read_all(plan, goal, request, &Phases::start());
    let Outcome { passing, mut stats, .. } =
        Stages::of(&plan.for_counting()?).read(&plan.selections, Goal::PassingRows, run)?;
    stats.take_traffic(&Progress::current().traffic);
    Ok((plan.without_filter(passing), stats))
}

/// How many rows pass. At most the filter's columns are read.
pub fn count_passing(plan: &ReadPlan, request: Request) -> Result<u64> {
    if plan.row_predicate.is_none() {
        return Ok(count_rows(&plan.selections));
    }
    Ok(read(&plan.for_counting()?, request, None, Phases::start())?.0.num_rows)
}

/// Takes one run of an engine if all that it decodes may be in memory at once, and windows otherwise.
fn read_all(
    plan: &ReadPlan,
    goal: Goal,
    Request { target, window_bytes }: Request,
    phases: &Phases,
) -> Result<Outcome> {
    let by_windows = |sizes| {
        read_by_windows(
            Windows::for_reading(plan, sizes, goal, window_bytes),
            Reading::Once(goal),
            target,
            None,
            phases,
        )
    };
    let is_stored_alike = plan.selections.is_sorted_by(|a, b| plan.stores_alike(a, b));
    if is_stored_alike && !plan.drops_many_rows() {
        return read_in_one_run(plan, goal, target, phases);
    }
    let sizes = plan.sizes(&plan.selections, Detail::Pages)?;
    let decoded_bytes = sizes.iter().copied().sum::<Size>().decoded;
    if !is_stored_alike || decoded_bytes > window_bytes.unwrap_or_else(|| most_bytes_of_one_run(plan)) {
        return by_windows(sizes);
    }
    match read_in_one_run(plan, goal, target, phases) {
        Err(Error::OutOfMemory(_)) => by_windows(sizes),
        outcome => outcome,
    }
}

/// One run is sooner done than windows. It is allowed if the rows that it drops again take little memory, in themselves
/// or beside the row groups that they come from.
fn most_bytes_of_one_run(plan: &ReadPlan) -> u64 {
    let rows_in_groups: u64 =
        plan.selections.iter().map(|selection| selection.rows_in_group).fold(0, u64::saturating_add);
    let group_bytes = if plan.row_predicate.is_none() { plan.stored_row_bytes() * rows_in_groups as f64 } else { 0.0 };
    (group_bytes as u64 / 8).clamp(32 << 20, 256 << 20)
}

fn read_in_one_run(plan: &ReadPlan, goal: Goal, target: Target, phases: &Phases) -> Result<Outcome> {
    let pace = Pace::alone(plan.dataset.options.wave_bytes, threads::WORKERS);
    let meter = &Arc::default();
    let mut outcome = Run { target, pace, meter, phases, is_all: true }.read(plan, goal)?;
    outcome.stats.add(&Stats::of_meter(meter));
    Ok(outcome)
}

/// Only the wanted rows outlast their window, so memory follows the result.
fn read_by_windows(
    windows: Windows,
    reading: Reading,
    target: Target,
    most_rows: Option<u64>,
    phases: &Phases,
) -> Result<Outcome> {
    /// Two windows of a large row group each fit, so that one is uploaded while the other is decoded.
    const ROOM: u64 = 3 << 30;
    Progress::current().expect(windows.stored_bytes());
    let budget = Budget::new(None);
    let depth = if most_rows.is_some() { 1 } else { usize::MAX };
    let mut prefetcher = Prefetcher::new(windows, reading, target, budget.clone(), depth);
    prefetcher.set_room(ROOM);
    let (meter, _charge) = budget.meter();
    let (mut pieces, mut charges, mut passing) = (Vec::new(), Vec::new(), Vec::new());
    let mut stats = Stats::default();
    let mut rows_left = most_rows.unwrap_or(u64::MAX);
    while let Some(loaded) = prefetcher.next()? {
        let num_rows = loaded.table.num_rows.min(rows_left);
        stats.add(&loaded.stats);
        passing.extend(loaded.passing.into_iter().map(|selection| RowSelection { fetched: None, ..selection }));
        if num_rows > 0 || pieces.is_empty() {
            let is_whole = num_rows == loaded.table.num_rows;
            pieces.push(if is_whole { loaded.table } else { compute::slice(&loaded.table, 0..num_rows, &meter)? });
            reshape::join_small(&mut pieces, &meter)?;
            charges.push(loaded.charge);
        }
        rows_left -= num_rows;
        if rows_left == 0 {
            break;
        }
    }
    drop(prefetcher);
    phases.end("windows");
    let table = phases.run("join", || reshape::join(pieces, &meter))?;
    stats.add(&Stats::of_meter(&meter));
    Ok(Outcome { table, passing: rejoined(&passing), stats: Stats { peak_device_bytes: budget.peak(), ..stats } })
}
