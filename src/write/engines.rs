//! Chooses who encodes, and brings the rows there.

use std::ops::Range;
use std::sync::Arc;

use super::encoded::Emit;
use super::gpu::EncodeRequest;
use super::plan::WritePlan;
use super::{cpu, gpu};
use crate::compute;
use crate::cuda::{Device, Meter};
use crate::error::{Error, Result};
use crate::runtime::engine::Engine;
use crate::runtime::progress::Progress;
use crate::runtime::threads;
use crate::table::{Array, Layout, Location, Table};

/// Rows that must first be copied to their engine go there in pieces of about this size.
const MOVED_BYTES: u64 = 256 << 20;
/// Under `auto`, rows on the host go to a GPU from this size on.
const WORTH_AN_UPLOAD_BYTES: u64 = 8 << 20;
/// If the driver has yet to start, each core must have this much to do.
const WORTH_A_START_BYTES: u64 = 128 << 20;

pub struct Engines {
    pub plan: Arc<WritePlan>,
    /// The GPU for rows that are on the host.
    ordinal: i32,
    has_used_gpu: bool,
    /// As in `EncodeRequest`.
    task_bytes: Option<u64>,
    pub meter: Arc<Meter>,
}

impl Engines {
    pub fn new(plan: Arc<WritePlan>) -> Self {
        let ordinal = if plan.engine == Engine::Cpu { 0 } else { Device::current_ordinal() };
        Self { has_used_gpu: plan.engine == Engine::Gpu, plan, ordinal, task_bytes: None, meter: Arc::default() }
    }

    /// The same choice of engine and GPU for a file of a streaming write, with no costs counted yet.
    pub fn for_stage(&self) -> Self {
        let plan = self.plan.clone();
        // Other row groups hide a task's latency, so it pays to have few launches.
        let task_bytes = Some(2 * plan.round_bytes);
        Self {
            has_used_gpu: plan.engine == Engine::Gpu,
            plan,
            ordinal: self.ordinal,
            task_bytes,
            meter: Meter::of_stage().into(),
        }
    }

    pub fn name(&self) -> &'static str {
        if self.has_used_gpu { "gpu" } else { "cpu" }
    }

    pub fn encode(&mut self, table: &Table, groups: &[Range<u64>], progress: &Progress, emit: Emit) -> Result<()> {
        if groups.is_empty() {
            return Ok(());
        }
        let mut num_categories = Vec::new();
        table.columns.iter().for_each(|column| count_categories(column, &mut num_categories));
        let mut num_categories = num_categories.into_iter().cycle();
        let emit: Emit = &mut |mut encoded| {
            encoded
                .chunks
                .iter_mut()
                .zip(&mut num_categories)
                .for_each(|(chunk, count)| chunk.allow_for_categories(count));
            emit(encoded)
        };
        let location = self.choose(table)?;
        let mut has_emitted = false;
        let outcome = self.encode_at(location, table, groups, progress, &mut |encoded| {
            has_emitted = true;
            emit(encoded)
        });
        let may_fall_back = self.plan.engine == Engine::Auto && location.is_some() && !has_emitted;
        if may_fall_back && matches!(outcome, Err(Error::Unsupported(_) | Error::OutOfMemory(_))) {
            return self.encode_at(None, table, groups, progress, emit);
        }
        self.has_used_gpu |= location.is_some();
        outcome
    }

    fn choose(&self, table: &Table) -> Result<Location> {
        match (self.plan.engine, table.location) {
            (Engine::Cpu, _) => Ok(None),
            (_, Some(device)) => Ok(Some(device)),
            (Engine::Gpu, None) => Device::get(self.ordinal).map(Some),
            (Engine::Auto, None) => {
                let is_warm = Device::started().iter().any(|device| device.ordinal == self.ordinal);
                let least = if is_warm { WORTH_AN_UPLOAD_BYTES } else { WORTH_A_START_BYTES * threads::count() as u64 };
                let pays = self.plan.has_gpu_codecs && table.num_bytes() >= least;
                Ok(pays.then(|| Device::get(self.ordinal).ok()).flatten())
            }
        }
    }

    fn encode_at(
        &self,
        location: Location,
        table: &Table,
        groups: &[Range<u64>],
        progress: &Progress,
        emit: Emit,
    ) -> Result<()> {
        if location.is_some() == table.location.is_some() {
            return self.encode_in_place(table, groups, progress, emit);
        }
        let row_bytes = table.row_bytes();
        for groups in
            groups.chunk_by(threads::tasks_within(MOVED_BYTES, |rows: &Range<u64>| (rows.end - rows.start) * row_bytes))
        {
            let (start, end) = (groups[0].start, groups[groups.len() - 1].end);
            let piece =
                if end - start == table.num_rows { table } else { &compute::slice(table, start..end, &self.meter)? };
            let groups: Vec<_> = groups.iter().map(|rows| rows.start - start..rows.end - start).collect();
            self.encode_in_place(&piece.to(location, &self.meter)?, &groups, progress, emit)?;
        }
        Ok(())
    }

    fn encode_in_place(&self, table: &Table, row_groups: &[Range<u64>], progress: &Progress, emit: Emit) -> Result<()> {
        if table.location.is_none() {
            return cpu::encode(table, row_groups, &self.plan, progress, emit);
        }
        gpu::encode(
            &EncodeRequest {
                table,
                row_groups,
                plan: &self.plan,
                task_bytes: self.task_bytes,
                meter: &self.meter,
                progress,
            },
            emit,
        )
    }
}

/// Adds the length of each leaf's Arrow dictionary, or 0 for a leaf without one.
fn count_categories(array: &Array, counts: &mut Vec<u64>) {
    match (array.layout(), &array.children[..]) {
        (Layout::Dictionary { .. }, [entries]) => counts.push(entries.len),
        (_, []) => counts.push(0),
        (_, children) => children.iter().for_each(|child| count_categories(child, counts)),
    }
}
