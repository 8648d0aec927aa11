//! One file that is being written.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::batches::{GatheredBatches, joined};
use super::conform::conform;
use super::encoded::Encoded;
use super::engines::Engines;
use super::metadata::footer::{FooterWriter, MAGIC};
use super::plan::WritePlan;
use super::row_groups::{FullRowGroups, Leftover, OpenRowGroup};
use super::sink::Sink;
use super::value_checks::refuse_bad_values;
use crate::compute;
use crate::cuda::Meter;
use crate::error::Result;
use crate::runtime::progress::Progress;
use crate::table::{Buffer, Table};

/// Smaller batches of one call are joined up to these sizes. The host's cores need several row groups to work on, and
/// the batches of a stream and their joined copy must fit into its memory.
const GATHERED_HOST_BYTES: u64 = 384 << 20;
const GATHERED_DEVICE_BYTES: u64 = 64 << 20;

pub struct Writer {
    plan: Arc<WritePlan>,
    pub engines: Engines,
    file: FileSoFar,
    open_group: OpenRowGroup,
    /// What `Progress` counts for a row.
    row_bytes: u64,
    /// The file's last bytes, once the sink has them.
    tail: Option<arrow_buffer::Buffer>,
    /// Whether a call has failed after it took some of its rows.
    pub is_broken: bool,
}

/// A sink, and the account of what it was given.
struct FileSoFar {
    sink: Box<dyn Sink>,
    footer: FooterWriter,
    num_bytes: Arc<AtomicU64>,
}

impl FileSoFar {
    fn append(&mut self, Encoded { bytes, chunks }: Encoded, progress: &Progress) -> Result<()> {
        if self.num_bytes.load(Relaxed) == 0 {
            self.sink.append(Buffer::Host(MAGIC.into()), progress)?;
            self.num_bytes.store(MAGIC.len() as u64, Relaxed);
        }
        self.num_bytes.fetch_add(bytes.len(), Relaxed);
        chunks.into_iter().for_each(|chunk| self.footer.add(chunk));
        self.sink.append(bytes, progress)
    }
}

pub struct Written {
    pub num_rows: u64,
    pub num_row_groups: usize,
    pub file_bytes: u64,
    /// The file's last bytes, which end with the footer.
    pub tail: arrow_buffer::Buffer,
    /// The file, if the sink keeps it in memory.
    pub contents: Option<arrow_buffer::Buffer>,
    pub engine: &'static str,
    pub meter: Arc<Meter>,
}

impl Writer {
    /// The current GPU is that of the calling thread.
    pub fn new(plan: Arc<WritePlan>, sink: Box<dyn Sink>) -> Self {
        Self {
            engines: Engines::new(plan.clone()),
            plan,
            file: FileSoFar { sink, footer: FooterWriter::default(), num_bytes: Arc::default() },
            open_group: OpenRowGroup::default(),
            row_bytes: 1,
            tail: None,
            is_broken: false,
        }
    }

    /// The bytes that the sink has been given, which can be read while a write is under way.
    pub fn file_bytes(&self) -> Arc<AtomicU64> {
        self.file.num_bytes.clone()
    }

    /// Keeps none of the batches' memory. If they `are_last`, none of it is copied for later either.
    pub fn write(
        &mut self,
        batches: impl Iterator<Item = Result<Table>>,
        expected_rows: Option<u64>,
        are_last: bool,
        progress: &Progress,
    ) -> Result<()> {
        let meter = self.engines.meter.clone();
        let mut gathered = GatheredBatches::default();
        let mut is_first = true;
        for batch in batches {
            let batch = conform(&batch?, &self.plan)?;
            if batch.num_rows == 0 || batch.columns.is_empty() {
                continue;
            }
            if std::mem::take(&mut is_first) {
                self.row_bytes = batch.row_bytes();
                progress.expect(expected_rows.unwrap_or(0).saturating_mul(self.row_bytes));
            }
            if expected_rows.is_none() {
                progress.expect(batch.num_rows * self.row_bytes);
            }
            let most_bytes = if batch.location.is_some() { GATHERED_DEVICE_BYTES } else { GATHERED_HOST_BYTES };
            if let Some(table) = gathered.add(batch, most_bytes, &meter)? {
                self.add(&table, Leftover::Copy, progress)?;
            }
            progress.advance(0)?;
        }
        if let Some(table) = gathered.take(&meter)? {
            self.add(&table, if are_last { Leftover::Close } else { Leftover::Copy }, progress)?;
        }
        if !are_last {
            self.file.sink.pause(progress)?;
        }
        self.is_broken = false;
        Ok(())
    }

    fn add(&mut self, table: &Table, leftover: Leftover, progress: &Progress) -> Result<()> {
        self.is_broken = true;
        let meter = self.engines.meter.clone();
        for full in self.open_group.add(table, leftover, &self.plan, &meter)? {
            self.encode(full, progress)?;
        }
        match self.open_group.num_rows().min(table.num_rows) {
            0 => Ok(()),
            num_held => {
                let held = || compute::slice(table, table.num_rows - num_held..table.num_rows, &meter);
                refuse_bad_values(&held()?, &self.plan, progress)
            }
        }
    }

    fn encode(&mut self, FullRowGroups { pieces, groups }: FullRowGroups, progress: &Progress) -> Result<()> {
        let table = joined(pieces, &self.engines.meter)?;
        self.engines.encode(&table, &groups, progress, &mut |encoded| {
            let num_rows: u64 = encoded.chunks.iter().map(|chunk| chunk.num_rows).sum();
            self.file.append(encoded, progress)?;
            progress.advance(num_rows * self.row_bytes / self.plan.descriptor.num_columns() as u64)
        })
    }

    /// Adds bytes that were encoded elsewhere, by the same plan.
    pub fn append(&mut self, encoded: Encoded, progress: &Progress) -> Result<()> {
        self.is_broken = true;
        self.file.append(encoded, progress)?;
        self.file.sink.pause(progress)?;
        self.is_broken = false;
        Ok(())
    }

    /// Writes the rest of the file, which only `close` publishes.
    pub fn seal(&mut self, progress: &Progress) -> Result<()> {
        self.is_broken = true;
        if let Some(full) = self.open_group.close() {
            self.encode(full, progress)?;
        }
        let tail = arrow_buffer::Buffer::from_vec(self.file.footer.finish(&self.plan)?);
        self.file.append(Encoded { bytes: Buffer::Host(tail.clone()), chunks: Vec::new() }, progress)?;
        self.file.sink.seal(progress)?;
        self.tail = Some(tail);
        self.is_broken = false;
        Ok(())
    }

    pub fn close(mut self, progress: &Progress) -> Result<Written> {
        if self.tail.is_none() {
            self.seal(progress)?;
        }
        Ok(Written {
            num_rows: self.file.footer.num_rows(&self.plan),
            num_row_groups: self.file.footer.num_row_groups(&self.plan),
            file_bytes: self.file.num_bytes.load(Relaxed),
            tail: self.tail.expect("the file is sealed"),
            contents: self.file.sink.finish(progress)?,
            engine: self.engines.name(),
            meter: self.engines.meter,
        })
    }
}
