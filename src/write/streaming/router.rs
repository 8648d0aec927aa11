//! Gathers each partition's rows into row groups, and decides when they go on to be encoded.
//!
//! An open file has a *slot*, and the steps of one slot are done in order. A partition takes a slot over only after
//! the file before has been told to close, so there are never more open files than slots.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::backlog::{Backlog, BacklogShare};
use super::files::FileLimits;
use super::rolling::RollingFile;
use super::splitting::{Piece, SplitBatch};
use crate::error::Result;
use crate::runtime::host_room::HostTrimmer;
use crate::runtime::progress::Progress;
use crate::runtime::serial_queues::SerialQueues;
use crate::runtime::threads;
use crate::table::Table;
use crate::write::batches::joined;
use crate::write::engines::Engines;
use crate::write::row_groups::{FullRowGroups, Leftover, OpenRowGroup};

/// While rows are encoded, they are in memory as a table, as pages, and in part as pieces or as compressed pages.
const COPIES_WHILE_ENCODED: u64 = 3;

/// Work for an encoder.
pub struct EncodeStep<'a> {
    pub slot: usize,
    pub file: Arc<Mutex<RollingFile>>,
    /// Without them, the step closes the file.
    pub row_groups: Option<FullRowGroups>,
    /// This comes last, so that whoever it wakes finds the other fields dropped.
    pub _share: BacklogShare<'a>,
}

/// The bytes that the router may use where the rows are.
#[derive(Clone, Copy)]
pub struct RouterMemory {
    /// For the rows of all partitions that wait for their row groups to fill up.
    pub held_bytes: u64,
    pub backlog_bytes: u64,
}

struct Partition {
    open_group: OpenRowGroup,
    file: Arc<Mutex<RollingFile>>,
    slot: Option<usize>,
    /// When it last sent rows on, as a count of all such times.
    last_use: u64,
}

pub struct Router<'a, 'q> {
    pub encoders: &'q SerialQueues<'q, EncodeStep<'a>>,
    pub backlog: &'a Backlog,
    pub trimmer: &'a HostTrimmer,
    pub progress: &'a Progress,
    pub limits: FileLimits,
    /// Each file gets a copy with costs of its own.
    pub engines: Engines,
    pub empty_file_bytes: u64,
    pub memory: RouterMemory,
    pub partitions: Partitions,
}

#[derive(Default)]
pub struct Partitions {
    all: Vec<Partition>,
    num_slots: usize,
    free_slots: VecDeque<usize>,
    num_uses: u64,
}

impl Router<'_, '_> {
    /// After the last batch, each partition's file is closed as soon as it has its rows.
    pub fn route(&mut self, batch: SplitBatch, is_last_batch: bool) -> Result<()> {
        batch.for_each_step(&self.engines.meter.clone(), |pieces| {
            self.add_pieces(pieces, is_last_batch)?;
            self.relieve_pressure()?;
            self.wait_for_room(0)?;
            self.trimmer.trim();
            Ok(())
        })
    }

    fn add_pieces(&mut self, pieces: Vec<Piece>, is_last_batch: bool) -> Result<()> {
        let num_partitions = pieces.iter().map(|piece| piece.partition + 1).max().unwrap_or(0);
        for index in self.partitions.all.len()..num_partitions {
            let file = RollingFile::new(index, self.limits, self.engines.for_stage(), self.empty_file_bytes);
            let open_group = OpenRowGroup::new(self.limits.most_rows);
            self.partitions.all.push(Partition { open_group, file: Arc::new(file.into()), slot: None, last_use: 0 });
        }
        let Engines { plan, meter, .. } = &self.engines;
        let progress = self.progress;
        let leftover = |piece: &Piece| match piece {
            Piece { ends_batch: true, .. } if is_last_batch => Leftover::Close,
            Piece { is_own_copy: true, .. } => Leftover::Keep,
            _ => Leftover::Copy,
        };
        let with_group = |piece: Piece| (std::mem::take(&mut self.partitions.all[piece.partition].open_group), piece);
        let additions: Vec<_> = pieces.into_iter().map(with_group).collect();
        // The other stages keep the cores busy, so a thread of the pool may take milliseconds to wake.
        let is_parallel =
            additions.iter().any(|(group, piece)| group.may_touch_rows(&piece.table, leftover(piece), plan));
        let added = threads::map(additions, is_parallel, |(mut open_group, piece)| {
            progress.advance(0)?;
            let full = open_group.add(&piece.table, leftover(&piece), plan, meter)?;
            Ok((piece.partition, leftover(&piece) == Leftover::Close, open_group, full))
        })?;
        for (index, is_last, open_group, full) in added {
            self.partitions.all[index].open_group = open_group;
            full.into_iter().try_for_each(|row_groups| self.send(index, row_groups))?;
            if is_last {
                self.close(index);
            }
        }
        Ok(())
    }

    /// Ends the fullest row groups early. A partition that is alone keeps the row groups that it was asked for.
    fn relieve_pressure(&mut self) -> Result<()> {
        let held = self.partitions.all.iter().map(|partition| partition.open_group.held_bytes).enumerate();
        let mut total: u64 = held.clone().map(|(_, num_bytes)| num_bytes).sum();
        if total <= self.memory.held_bytes {
            return Ok(());
        }
        let mut holders: Vec<_> = held.filter(|&(_, num_bytes)| num_bytes > 0).collect();
        holders.sort_by_key(|&(_, num_bytes)| num_bytes);
        while total > self.memory.held_bytes
            && let [_, .., (fullest, num_bytes)] = holders[..]
        {
            self.flush(fullest)?;
            total -= num_bytes;
            holders.pop();
        }
        Ok(())
    }

    /// Sends all rows on, and closes all files. The open files go first, so that none is closed before it is whole.
    pub fn finish(mut self) -> Result<()> {
        let mut order: Vec<_> = (0..self.partitions.all.len()).collect();
        order.sort_by_key(|&index| self.partitions.all[index].slot.is_none());
        order.into_iter().try_for_each(|index| self.flush(index).map(|()| self.close(index)))
    }

    fn flush(&mut self, index: usize) -> Result<()> {
        self.partitions.all[index].open_group.close().map_or(Ok(()), |row_groups| self.send(index, row_groups))
    }

    fn send(&mut self, index: usize, mut row_groups: FullRowGroups) -> Result<()> {
        let slot = self.slot_of(index)?;
        let num_bytes = row_groups.pieces.iter().map(Table::num_bytes).sum();
        self.wait_for_room(num_bytes)?;
        // Host memory can be reused only once the thread that allocated it has seen it freed.
        if row_groups.pieces.iter().all(|piece| piece.location.is_none()) {
            row_groups.pieces = vec![joined(row_groups.pieces, &self.engines.meter)?];
            self.trimmer.trim();
        }
        self.partitions.num_uses += 1;
        let partition = &mut self.partitions.all[index];
        partition.last_use = self.partitions.num_uses;
        let _share = self.backlog.add(num_bytes);
        self.encoders
            .push(slot, EncodeStep { slot, file: partition.file.clone(), row_groups: Some(row_groups), _share });
        Ok(())
    }

    /// The backlog may use what the held rows leave free, and a very large row group takes the room of the next.
    fn wait_for_room(&self, num_added_bytes: u64) -> Result<()> {
        let held: u64 = self.partitions.all.iter().map(|partition| partition.open_group.held_bytes).sum();
        let room = self.memory.backlog_bytes + self.memory.held_bytes.saturating_sub(held) / COPIES_WHILE_ENCODED;
        self.backlog.wait_until(|backlog| backlog == 0 || backlog + num_added_bytes <= room, self.progress)
    }

    fn close(&mut self, index: usize) {
        let partition = &mut self.partitions.all[index];
        if let Some(slot) = partition.slot.take() {
            let step = EncodeStep { slot, file: partition.file.clone(), row_groups: None, _share: self.backlog.add(0) };
            self.encoders.push(slot, step);
            self.partitions.free_slots.push_back(slot);
        }
    }

    fn slot_of(&mut self, index: usize) -> Result<usize> {
        let partition = &self.partitions.all[index];
        if let Some(slot) = partition.slot {
            return Ok(slot);
        }
        // Its steps in the slot that it has lost must not be overtaken.
        self.backlog.wait_until(|_| Arc::strong_count(&partition.file) == 1, self.progress)?;
        // A slot that was never used is preferred, since a free one may still be busy with its last file.
        if self.partitions.num_slots < self.limits.most_open {
            self.partitions.free_slots.push_front(self.partitions.num_slots);
            self.partitions.num_slots += 1;
        } else if self.partitions.free_slots.is_empty() {
            let open = self.partitions.all.iter().enumerate().filter(|(_, partition)| partition.slot.is_some());
            let (least_recent, _) = open.min_by_key(|(_, partition)| partition.last_use).expect("all slots are taken");
            self.close(least_recent);
        }
        let slot = self.partitions.free_slots.pop_front().expect("one was just freed");
        self.partitions.all[index].slot = Some(slot);
        Ok(slot)
    }
}
