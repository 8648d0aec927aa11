//! Turns row selections into a table: chooses who decodes them, and then reshapes, filters and moves the result.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::chunk_totals::ChunkTotals;
use super::chunks::{self, Chunks};
use super::decode_task::{Counts, DecodeTask};
use super::gpu::{Pace, Read};
use super::leaves::{self, DecodedRows};
use super::{Stats, Target, cpu, reshape};
use crate::compute;
use crate::cuda::Meter;
use crate::error::{Error, Result};
use crate::format::chunk::Chunk;
use crate::io::{Fetcher, Source};
use crate::plan::read_plan::ReadPlan;
use crate::plan::row_selection::{RowSelection, rows_at};
use crate::runtime::engine::Engine;
use crate::runtime::profile::Phases;
use crate::runtime::progress::Progress;
use crate::runtime::threads;
use crate::table::{Array, Location, Table};

/// What a caller wants to know.
#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    /// The shown columns of the rows that pass.
    Table,
    /// Also which rows of the files those are.
    PassingRows,
}

pub struct Outcome {
    pub table: Table,
    /// The table's rows, if the goal was `PassingRows`.
    pub passing: Vec<RowSelection>,
    pub stats: Stats,
}

/// One run of an engine. The statistics that it gives leave out what its meter counts.
pub struct Run<'a> {
    pub target: Target,
    pub pace: Pace,
    pub meter: &'a Arc<Meter>,
    pub phases: &'a Phases,
    /// Whether it is no mere window of a read, and so tells the progress bar how many bytes to expect.
    pub is_all: bool,
}

impl Run<'_> {
    /// The files of the plan's row selections must store the columns alike.
    pub fn read(&self, plan: &ReadPlan, goal: Goal) -> Result<Outcome> {
        let (meter, selections) = (self.meter, &plan.selections[..]);
        let (stored, stats) = self.stored_columns(plan)?;
        let table = reshape::reshape(plan, selections, stored, meter)?;
        let shown = || (0..plan.columns.num_shown).collect::<Vec<_>>();
        let mut passing = Vec::new();
        let table = match (&plan.row_predicate, goal) {
            (Some(predicate), Goal::Table) => compute::filter(&table, predicate, &shown(), meter)?,
            (Some(predicate), Goal::PassingRows) => {
                let ranks = compute::matching_rows(&table, predicate, meter)?;
                passing = rows_at(selections, &ranks);
                let shown = table.columns[..plan.columns.num_shown].iter().collect();
                table.with_columns(compute::keep_rows(&[(shown, &ranks)], table.location, meter)?, ranks.len())
            }
            (None, _) if plan.columns.num_shown < table.columns.len() => table.select(&shown()),
            (None, _) => table,
        };
        let table = self.phases.run("transfer", || table.to(self.target.location, meter))?;
        Ok(Outcome { table, passing, stats })
    }

    /// The selected rows of the columns that the files store.
    fn stored_columns(&self, plan: &ReadPlan) -> Result<(Table, Stats)> {
        let ReadPlan { dataset, columns, .. } = plan;
        let schema_group = columns.schema_group(plan.selections.first().map_or(0, |selection| selection.file));
        let mut selections = Cow::from(&plan.selections[..]);
        if selections.iter().any(|selection| selection.rows.is_empty()) {
            selections.to_mut().retain(|selection| !selection.rows.is_empty());
        }
        let maps = plan.page_maps(&selections)?;
        let is_by_leaf = maps.iter().flatten().any(Option::is_some);
        let projection = if is_by_leaf { schema_group.by_leaf() } else { schema_group.projection.clone() };
        let Chunks { list, decoded_rows, fetched: _fetched } = chunks::list(plan, &projection, &selections, &maps)?;

        let mut task = DecodeTask::new(dataset, projection.clone(), &plan.selections);
        let count = |ranges: &DecodedRows| ranges.iter().map(|(_, rows)| rows.end - rows.start).sum::<u64>();
        task.column_rows = decoded_rows.iter().map(|ranges| count(ranges).max(task.num_rows)).collect();
        let sources = selections.iter().map(|selection| &dataset.files[selection.file].source);
        let (mut arrays, location, mut stats) = self.decode(&task, list, sources)?;
        if !decoded_rows.is_empty() {
            arrays = leaves::keep_selected(arrays, &decoded_rows, &selections, location, self.meter)?;
        }
        if is_by_leaf {
            arrays = leaves::join_leaves(arrays, &schema_group.projection);
        }
        stats.row_groups_read = plan.selections.len();
        Ok((Table::new(arrays, columns.metadata.clone(), task.num_rows, location), stats))
    }

    /// `sources` are the files of the chunks, which are checked for changes afterwards.
    fn decode<'a>(
        &self,
        task: &DecodeTask,
        chunks: Vec<Chunk<'a>>,
        sources: impl Iterator<Item = &'a Source>,
    ) -> Result<(Vec<Array>, Location, Stats)> {
        let totals = &ChunkTotals::of(&chunks, task.projection.leaves.len())?;
        let fetcher = match totals.has_remote_source {
            true => Fetcher::new(chunks.iter().map(|chunk| (chunk.source, chunk.range_to_fetch()))),
            false => Fetcher::of_local_files(sources.filter(|_| !chunks.is_empty())),
        };
        let mut chunks = chunks;
        if totals.has_remote_source {
            chunks.iter_mut().zip(fetcher.sources()).for_each(|(chunk, source)| chunk.source = source);
        }
        if self.is_all {
            Progress::current().expect(totals.stored_bytes);
        }
        let &Self { target, pace, meter, phases, .. } = self;
        let (chunks, counts) = (&chunks[..], &Counts::default());
        let is_auto = target.engine == Engine::Auto;
        let gpu = target.gpu.filter(|_| !is_auto || !host_decodes_sooner(chunks));
        let (arrays, gpu) = fetcher.run(|| {
            let decompresses_on_host = is_auto && !pace.is_one_of_many && host_decompresses_sooner(chunks);
            match gpu.map(|device| {
                Read { task, chunks, totals, device, decompresses_on_host, pace, meter, counts, phases }.run()
            }) {
                Some(Err(Error::Unsupported(_))) if is_auto => {}
                Some(arrays) => return Ok((arrays?, gpu)),
                None => {}
            }
            Ok((cpu::read(task, chunks, counts, phases)?, None))
        })?;
        let stats = Stats {
            used_gpu: gpu.is_some(),
            bytes_read: totals.unread_local_bytes,
            pages: counts.pages.load(Relaxed),
            waves: counts.waves.load(Relaxed),
            host_decompressed_pages: counts.host_decompressed_pages.load(Relaxed),
            ..Stats::default()
        };
        Ok((arrays, gpu, stats))
    }
}

/// Stops at the first chunk that passes the limit, as there may be very many.
fn is_total_within(limit: u64, chunks: &[Chunk], of_chunk: impl Fn(&Chunk) -> u64) -> bool {
    chunks.iter().try_fold(limit, |left, chunk| left.checked_sub(of_chunk(chunk))).is_some()
}

/// The launches and waits of the smallest read take as long as one core needs for this much work.
/// The thresholds here and below come from `benchmarks/engines.py`.
fn host_decodes_sooner(chunks: &[Chunk]) -> bool {
    !chunks.is_empty()
        && is_total_within(224 << 10, chunks, |chunk| chunk.uncompressed_bytes + 4 * chunk.num_levels + 4096)
}

/// The host wins on little data of a slow codec.
fn host_decompresses_sooner(chunks: &[Chunk]) -> bool {
    // A thread takes a whole page, so twice as much is as quick if no page is beyond the writers' usual limit.
    const LARGE_PAGE_BYTES: u32 = 1280 << 10;
    let has_small_pages = |chunk: &Chunk| {
        chunk.picked.as_ref().is_some_and(|pages| pages.iter().all(|page| page.header.plain_bytes < LARGE_PAGE_BYTES))
    };
    let bytes_of_thread = if chunks.iter().all(has_small_pages) { 512 << 10 } else { 256 << 10 };
    let most_bytes = threads::upload_count() as u64 * bytes_of_thread;
    is_total_within(most_bytes, chunks, |chunk| chunk.uncompressed_bytes) && chunks.iter().any(Chunk::has_slow_codec)
}
