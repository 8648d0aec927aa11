//! Runs the stages of a streaming write side by side, and stops them all at the first error.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};

use arrow_schema::SchemaRef;
use parking_lot::Mutex;

use super::backlog::{Backlog, BacklogShare};
use super::files::{FileId, FileLimits, Files};
use super::grouping::{self, Groups};
use super::rolling::FileEvent;
use super::router::{EncodeStep, Router, RouterMemory};
use super::splitting::{PartitionRows, SplitBatch};
use crate::cuda::Meter;
use crate::error::{Error, Result, bail};
use crate::runtime::host_room::HostTrimmer;
use crate::runtime::panics;
use crate::runtime::progress::{self, Progress};
use crate::runtime::serial_queues::{SerialQueues, with_serial_queues};
use crate::table::{Location, Table};
use crate::write::batches::{GatheredBatches, joined};
use crate::write::conform::{conform, with_fields_of};
use crate::write::engines::Engines;
use crate::write::metadata::footer;
use crate::write::plan::WritePlan;
use crate::write::row_groups::FullRowGroups;

/// Splitting a batch on a GPU is mostly waiting for it. On the host it uses all cores, and each batch costs memory.
const GPU_SPLITTERS: usize = 2;
const HOST_SPLITTERS: usize = 1;
/// Each encoder keeps up to eight workers of the GPU engine, or all cores, busy. The others fill its gaps.
const GPU_ENCODERS: usize = 2;
const HOST_ENCODERS: usize = 4;
/// One thread writes a file at 1.5 to 3 GB/s, and only other files can use more threads.
const SINK_THREADS: usize = 16;

pub struct StreamJob {
    /// For the columns that the files hold.
    pub plan: Arc<WritePlan>,
    /// The columns of the input.
    pub schema: SchemaRef,
    /// The positions of the columns that decide a row's partition. The files hold all others.
    pub keys: Vec<usize>,
    pub limits: FileLimits,
    /// Where the first batch is.
    pub location: Location,
    /// The memory there for the rows that wait for their row groups to fill up. The sizes of batches follow from it.
    pub held_bytes: u64,
    /// The memory for what waits for an encoder or for a sink.
    pub backlog_bytes: u64,
}

pub struct InputBatch {
    pub table: Table,
    /// How much of the input has been read with this batch, from 0 to 1, if that is known.
    pub share_read: Option<f64>,
}

/// Work for a splitter.
struct SplitStep {
    batch: Table,
    turn: Turn,
    outcome: SyncSender<Result<SplitBatch>>,
}

/// Batches name their partitions in order, so that those are numbered as they appear. A turn ends when its sender is
/// dropped.
struct Turn {
    earlier: Option<Receiver<()>>,
    until_done: Sender<()>,
}

/// Work for a sink's thread.
struct WriteStep<'a> {
    file: FileId,
    event: FileEvent,
    _share: BacklogShare<'a>,
}

struct Stages<'a> {
    job: &'a StreamJob,
    files: &'a dyn Files,
    progress: &'a Arc<Progress>,
    backlog: Backlog,
    first_error: Mutex<Option<Error>>,
    /// What `Progress` counts for a row.
    row_bytes: AtomicU64,
    /// The partitions in a recent batch.
    num_groups_of_late: AtomicUsize,
    trimmer: HostTrimmer,
}

/// Every file that gets rows is closed when this succeeds. After a failure, discarding them is left to the caller.
pub fn write_stream(
    job: &StreamJob,
    batches: impl Iterator<Item = Result<InputBatch>>,
    files: &dyn Files,
    progress: &Arc<Progress>,
) -> Result<()> {
    let empty_file_bytes = footer::empty_file_bytes(&job.plan)?;
    if let Some(most) = job.limits.most_bytes.filter(|&most| most <= empty_file_bytes) {
        bail!(
            Argument,
            "max_file_bytes is {most}, and a file of these columns has {empty_file_bytes} without any rows"
        );
    }
    let stages = &Stages {
        job,
        files,
        progress,
        backlog: Backlog::default(),
        first_error: None.into(),
        row_bytes: 0.into(),
        num_groups_of_late: 0.into(),
        trimmer: HostTrimmer::new(job.location.is_none().then_some(2 * job.held_bytes)),
    };
    let most_slots = if job.keys.is_empty() { 1 } else { job.limits.most_open };
    let num_encoders = if job.location.is_some() { GPU_ENCODERS } else { HOST_ENCODERS };
    with_serial_queues(SINK_THREADS.min(most_slots), &|step| stages.attempt(|| stages.write(step)), |sinks| {
        let encode = |step| stages.attempt(|| stages.encode(step, sinks));
        with_serial_queues(num_encoders.min(most_slots), &encode, |encoders| {
            let router = Router {
                encoders,
                backlog: &stages.backlog,
                trimmer: &stages.trimmer,
                progress,
                limits: job.limits,
                engines: Engines::new(job.plan.clone()).for_stage(),
                empty_file_bytes,
                memory: RouterMemory { held_bytes: job.held_bytes, backlog_bytes: job.backlog_bytes },
                partitions: Default::default(),
            };
            let routed = panics::catch(|| stages.route_all(batches, router));
            stages.record(routed.and_then(|()| stages.backlog.wait_until(|num_bytes| num_bytes == 0, progress)));
        });
    });
    stages.first_error.lock().take().map_or(Ok(()), Err)
}

impl Stages<'_> {
    /// Runs a step of a later stage, unless the write has stopped.
    fn attempt(&self, step: impl FnOnce() -> Result<()>) {
        self.record(panics::catch(|| self.progress.advance(0).and_then(|()| self.progress.enter(step))));
    }

    fn record(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.first_error.lock().get_or_insert(error);
            self.progress.is_cancelled.store(true, Relaxed);
        }
    }

    /// A batch is routed while the next ones are split. That also tells which batch is the last.
    fn route_all(&self, batches: impl Iterator<Item = Result<InputBatch>>, mut router: Router) -> Result<()> {
        let num_splitters = if self.job.location.is_some() { GPU_SPLITTERS } else { HOST_SPLITTERS };
        let split = |step: SplitStep| _ = step.outcome.send(panics::catch(|| self.split(step.batch, step.turn)));
        with_serial_queues(num_splitters, &split, |splitters| {
            let mut pending = VecDeque::new();
            let mut latest_turn = None;
            let mut num_batches = 0;
            self.for_each_gathered(batches, |batch| {
                batch.wait_for_sharers()?;
                let (outcome, split) = mpsc::sync_channel(1);
                let (until_done, is_done) = mpsc::channel();
                let turn = Turn { earlier: latest_turn.replace(is_done), until_done };
                splitters.push(num_batches, SplitStep { batch, turn, outcome });
                num_batches += 1;
                pending.push_back(split);
                if pending.len() > num_splitters {
                    router.route(self.receive(pending.pop_front().expect("it is not empty"))?, false)?;
                }
                Ok(())
            })?;
            while let Some(split) = pending.pop_front() {
                router.route(self.receive(split)?, pending.is_empty())?;
            }
            router.finish()
        })
    }

    fn receive(&self, split: Receiver<Result<SplitBatch>>) -> Result<SplitBatch> {
        progress::watch_until(&split).expect("a splitter always answers")
    }

    /// Small batches are joined, and empty ones are left out.
    fn for_each_gathered(
        &self,
        batches: impl Iterator<Item = Result<InputBatch>>,
        mut take: impl FnMut(Table) -> Result<()>,
    ) -> Result<()> {
        let meter = Arc::default();
        let gathered_bytes = self.job.held_bytes / 16;
        let mut gathered = GatheredBatches::default();
        let mut num_rows = 0;
        for batch in batches {
            let InputBatch { table, share_read } = batch?;
            let table = with_fields_of(&table, &self.job.schema)?;
            self.progress.advance(0)?;
            if table.num_rows == 0 || table.columns.is_empty() {
                continue;
            }
            num_rows += table.num_rows;
            self.expect(&table, num_rows, share_read);
            let is_large = table.num_bytes() >= gathered_bytes;
            gathered.add(table, gathered_bytes, &meter)?.map_or(Ok(()), &mut take)?;
            if is_large {
                gathered.take(&meter)?.map_or(Ok(()), &mut take)?;
            }
        }
        self.progress.total_bytes.store(num_rows * self.row_bytes.load(Relaxed), Relaxed);
        gathered.take(&meter)?.map_or(Ok(()), take)
    }

    /// The rows that a filter passes are estimated from those so far.
    fn expect(&self, batch: &Table, num_rows_so_far: u64, share_read: Option<f64>) {
        if self.row_bytes.load(Relaxed) == 0 {
            self.row_bytes.store(batch.row_bytes(), Relaxed);
        }
        if let Some(share) = share_read {
            let num_bytes = (num_rows_so_far * self.row_bytes.load(Relaxed)) as f64 / share;
            self.progress.total_bytes.store(num_bytes as u64, Relaxed);
        }
    }

    fn split(&self, batch: Table, turn: Turn) -> Result<SplitBatch> {
        let StreamJob { keys, plan, held_bytes, .. } = self.job;
        let parts = match keys.is_empty() {
            true => vec![PartitionRows { partition: 0, rows: None }],
            false => self.partitions_of(&batch.select(keys), turn)?,
        };
        let stored: Vec<_> = (0..batch.columns.len()).filter(|index| !keys.contains(index)).collect();
        self.trimmer.trim();
        SplitBatch::new(conform(&batch.select(&stored), plan)?, parts, held_bytes / 4, &Meter::of_stage().into())
    }

    fn partitions_of(&self, keys: &Table, turn: Turn) -> Result<Vec<PartitionRows>> {
        let most = self.job.limits.most_partitions;
        let num_expected = Some(self.num_groups_of_late.load(Relaxed)).filter(|&count| count > 0);
        let Groups { keys, rows } = grouping::group(keys, num_expected, most, self.progress)?;
        self.num_groups_of_late.store(rows.len(), Relaxed);
        _ = turn.earlier.map(|earlier| earlier.recv());
        let partitions = self.files.partitions_of(keys)?;
        drop(turn.until_done);
        if partitions.iter().any(|&partition| partition as u64 >= most) {
            return Err(grouping::too_many(most));
        }
        let merged = grouping::merge_by_label(partitions, rows)?.into_iter();
        Ok(merged.map(|(partition, rows)| PartitionRows { partition, rows: Some(rows) }).collect())
    }

    fn encode<'a>(&'a self, step: EncodeStep, sinks: &SerialQueues<WriteStep<'a>>) -> Result<()> {
        let mut deliver = |file, event| {
            let num_bytes = if let FileEvent::Append(encoded) = &event { encoded.bytes.len() } else { 0 };
            sinks.push(step.slot, WriteStep { file, event, _share: self.backlog.add(num_bytes) });
        };
        let mut file = step.file.lock();
        match step.row_groups {
            Some(FullRowGroups { pieces, groups }) => {
                let table = joined(pieces, &Meter::of_stage().into())?;
                file.add(&table, &groups, self.progress, &mut deliver)?;
                drop(table);
                self.trimmer.trim();
            }
            None => file.close(&mut deliver),
        }
        Ok(())
    }

    fn write(&self, step: WriteStep) -> Result<()> {
        match step.event {
            FileEvent::Append(encoded) => {
                let num_rows: u64 = encoded.chunks.iter().map(|chunk| chunk.num_rows).sum();
                self.files.append(step.file, encoded, self.progress)?;
                let num_leaves = self.job.plan.descriptor.num_columns() as u64;
                self.progress.advance(num_rows * self.row_bytes.load(Relaxed) / num_leaves)
            }
            FileEvent::Close(engines) => self.files.close(step.file, engines),
        }
    }
}
