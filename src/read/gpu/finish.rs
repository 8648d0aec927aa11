//! Closes the outputs after the last wave. Most reads need no launch here.

use parking_lot::Mutex;

use super::growing::{self, BITS, Growing, move_items};
use super::outputs::{LeafOutput, Outputs, value_width};
use super::{dictionary, faults};
use crate::cuda::abi::{MoveJob, Movement, SpreadJob, TILE_VALUES};
use crate::cuda::{Jobs, Slabs, Span, Stream, Wait, Work, kernels};
use crate::error::Result;
use crate::format::schema::projection::{Leaf, Output};
use crate::read::assemble::{Decoded, Finisher, assemble, wrong_list_size};
use crate::read::decode_task::DecodeTask;
use crate::runtime::threads;
use crate::table::{Array, Buffer};

struct Finish<'a> {
    work: Work<'a>,
    slabs: Slabs,
    moves: Jobs<MoveJob>,
    list_checks: Jobs<SpreadJob>,
    checked_lists: Vec<String>,
}

/// The columns of a wide table are closed by many threads.
struct Shared<'a>(Mutex<Finish<'a>>);

impl<'a> Shared<'a> {
    fn with<T>(&self, step: impl FnOnce(&mut Finish<'a>) -> Result<T>) -> Result<T> {
        let finish = &mut *self.0.lock();
        let _entered = finish.work.stream.device.enter()?;
        step(finish)
    }
}

pub fn finish(task: &DecodeTask, outputs: Outputs, stream: &Stream) -> Result<Vec<Array>> {
    let finish = Finish {
        work: Work::new(stream),
        slabs: Slabs::default(),
        moves: Jobs::default(),
        list_checks: Jobs::default(),
        checked_lists: vec![],
    };
    let leaves = &task.projection.leaves;
    let mut shared = Shared(Mutex::new(finish));
    let close = |(leaf, output): (_, Mutex<Box<_>>)| close_leaf(leaf, *output.into_inner(), task.num_rows, &shared);
    let mut decoded = threads::map(leaves.iter().zip(outputs.leaves).collect(), task.projection.is_wide(), close)?;

    let finish = shared.0.get_mut();
    let dictionaries = leaves.iter().zip(&mut decoded).filter(|(leaf, _)| leaf.output == Output::Dictionary);
    let dictionaries: Vec<_> = dictionaries.map(|(leaf, nodes)| (leaf, nodes.last_mut().unwrap())).collect();
    if !dictionaries.is_empty() {
        finish.work.prepare(dictionary::RESULTS * dictionaries.len() as u64, 0)?;
    }
    finish.launch_moves()?;
    dictionary::unify(task, dictionaries, &mut finish.slabs, &mut finish.work)?;

    // Launches only start in `run`, so an error here leaves none running.
    let arrays = assemble(task, decoded, &shared)?;
    let finish = shared.0.get_mut();
    finish.launch_list_checks()?;
    finish.launch_moves()?;
    match faults::recorded(&finish.work.run(Wait::Spin)?) {
        Some((index, _)) => Err(wrong_list_size(&finish.checked_lists[index]).at(task.name())),
        None => Ok(arrays),
    }
}

/// The nodes of the leaf's layers.
fn close_leaf(leaf: &Leaf, output: LeafOutput, num_rows: u64, shared: &Shared) -> Result<Vec<Decoded>> {
    let close = |mut growing: Growing, len, width| {
        growing.take_in_place(len).map(Ok).unwrap_or_else(|| {
            shared.with(|Finish { work, slabs, moves, .. }| growing.join(len, width, slabs, moves, work))
        })
    };
    let mut decoded = Vec::with_capacity(leaf.layers.len());
    for (layer, written) in leaf.layers.iter().zip(output.layers) {
        let len = if leaf.is_only_nulls() { num_rows } else { output.num_slots[layer.depth as usize] };
        let validity = (written.null_count > 0).then(|| close(written.validity, len, BITS)).transpose()?;
        let offsets = layer.offset_bytes.map(|width| close(written.offsets, len + 1, width)).transpose()?;
        let buffers = offsets.into_iter().collect();
        decoded.push(Decoded { len, null_count: written.null_count, validity, buffers, dictionary: None });
    }
    let own = decoded.last_mut().unwrap();
    if let Some(width) = value_width(leaf.output) {
        own.buffers = vec![close(output.values, own.len, width)?];
    }
    own.buffers.extend(output.view_buffers.into_iter().map(Buffer::Device));
    let strings = |len: u64, width| -> Result<_> {
        let offsets = close(output.string_offsets, len + 1, width)?;
        Ok(vec![offsets, close(output.string_data, output.string_bytes, 1)?])
    };
    match leaf.output {
        Output::Strings { offset_bytes } => own.buffers = strings(own.len, offset_bytes)?,
        Output::Dictionary => {
            let len = output.num_entries;
            own.dictionary = Some(Decoded { len, buffers: strings(len, 8)?, ..Decoded::default() }.into());
        }
        _ => {}
    }
    Ok(decoded)
}

impl Finish<'_> {
    fn launch_moves(&mut self) -> Result<()> {
        self.work.launch(kernels::move_items, std::mem::take(&mut self.moves))
    }

    fn launch_list_checks(&mut self) -> Result<()> {
        self.work.launch(kernels::check_list_sizes, std::mem::take(&mut self.list_checks))
    }

    fn take(&mut self, num_bytes: u64) -> Result<Buffer> {
        let buffer = self.slabs.take(self.work.stream, num_bytes)?;
        self.work.keep(&buffer);
        Ok(Buffer::Device(buffer))
    }

    fn rows_job(&mut self, offsets: &Buffer, num_lists: u64, list_size: u64) -> SpreadJob {
        self.work.keep(offsets.device());
        SpreadJob {
            rows: offsets.span(),
            from: Span::EMPTY,
            to: Span::EMPTY,
            list_size,
            row_offset_bytes: offsets.offset_bytes(num_lists) as u32,
            item_bytes: 0,
            holds_offsets: 0,
            column: self.checked_lists.len() as u32,
        }
    }
}

impl Finisher for Shared<'_> {
    fn zeros(&self, num_bytes: u64) -> Result<Buffer> {
        self.with(|finish| {
            let zeros = finish.take(num_bytes.next_multiple_of(4))?;
            growing::fill(&mut finish.moves, zeros.span(), 0);
            Ok(zeros)
        })
    }

    fn sizes(&self, offsets: &Buffer, num_lists: u64) -> Result<Buffer> {
        let width = offsets.offset_bytes(num_lists);
        self.with(|finish| {
            let sizes = finish.take(num_lists * width)?;
            move_items(&mut finish.moves, Movement::Sizes, offsets.span(), sizes.span(), width, num_lists);
            Ok(sizes)
        })
    }

    fn check_sizes(&self, offsets: &Buffer, num_lists: u64, size: u64, name: &str) -> Result<()> {
        self.with(|finish| {
            let job = finish.rows_job(offsets, num_lists, size);
            finish.list_checks.push_tiled(job, num_lists, TILE_VALUES);
            finish.checked_lists.push(name.into());
            Ok(())
        })
    }

    fn spread(&self, lists: &Array, size: u64, items: &Buffer, item_bytes: u32, holds_offsets: bool) -> Result<Buffer> {
        let count = lists.len * size + u64::from(holds_offsets);
        self.with(|finish| {
            finish.launch_list_checks()?;
            finish.launch_moves()?;
            finish.work.keep(items.device());
            let spread = finish.take(growing::num_bytes(count, item_bytes))?;
            let rows = finish.rows_job(&lists.buffers[0], lists.len, size);
            let mut jobs = Jobs::default();
            let from = items.span();
            let to = spread.span();
            let holds_offsets = holds_offsets.into();
            jobs.push_tiled(SpreadJob { from, to, item_bytes, holds_offsets, ..rows }, count, TILE_VALUES);
            finish.work.launch(kernels::spread_slots, jobs).map(|()| spread)
        })
    }
}
