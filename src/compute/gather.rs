//! Takes rows of arrays of any type, and gives them another type on the way if asked.
//!
//! The trees of all columns are walked together, from the top. Strings and lists wait for their sizes, so there is a
//! wait for each level of them.

use std::mem::take;

use arrow_schema::{DataType, FieldRef};

use super::operands::type_for_offsets;
use super::pass::Pass;
use super::types::{Change, change};
use crate::cuda::Span;
use crate::cuda::abi::TILE_BYTES;
use crate::cuda::abi::compute::*;
use crate::error::{Error, Result, bail};
use crate::table::{Array, Buffer, Layout, child_fields, retyped};

/// From this size on, a buffer is not part of a slab, so it keeps nothing else alive.
const LARGE_BYTES: u64 = 2 << 20;

/// A dictionary of this size costs a small batch more to copy than the batch's own rows do.
const COSTLY_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Shares what needs no change.
    Cast,
    /// Shares only large dictionaries.
    Take,
    /// As `Take`, for a table from which rows are drawn again and again. It shares all but small dictionaries.
    Draw,
    Copy,
    /// As `Take`, and the fields of a null struct become null.
    PushNulls,
}

#[derive(Clone, Copy)]
pub struct RowMap {
    pub rows: RowList,
    /// The number of items in the output.
    pub len: u64,
    /// Whether some rows may select nothing.
    pub has_gaps: bool,
}

impl RowMap {
    pub fn all(len: u64) -> Self {
        Self { rows: RowList::in_order(len), len, has_gaps: false }
    }

    fn is_all_of(&self, source: &Array) -> bool {
        self.rows.index_bytes == 0 && !self.has_gaps && self.len == source.len
    }
}

/// A source, the field that it becomes, and the rows to take. Without a source, all rows are null.
pub type Request<'a> = (Option<&'a Array>, FieldRef, RowMap);

pub fn gather(pass: &mut Pass, requests: Vec<Request>, mode: Mode) -> Result<Vec<Array>> {
    let mut arrays: Vec<_> = requests.iter().map(|(_, field, _)| Array::blank(field.clone())).collect();
    let tasks = requests.iter().zip(&mut arrays);
    let later = tasks.map(|((source, field, row_map), to)| (Task::new(*source, *row_map, field.name()), to)).collect();
    let mut walk = Walk { pass, mode, later, measured: Vec::new(), null_counts: Vec::new(), checks: Vec::new() };
    while !walk.later.is_empty() || !walk.measured.is_empty() {
        let measured = take(&mut walk.measured);
        let later = take(&mut walk.later);
        measured.into_iter().try_for_each(|measured| walk.fill(measured))?;
        later.into_iter().try_for_each(|(task, to)| walk.start(task, to))?;
        walk.pass.wait()?;
    }
    let Walk { pass, null_counts, checks, .. } = walk;
    if let Some((_, name)) = checks.iter().find(|(word, _)| pass.word(*word) > 0) {
        bail!(Limit, "column {name:?} has a value that its new type cannot hold");
    }
    null_counts.into_iter().for_each(|(word, null_count)| *null_count = pass.word(word));
    arrays.iter_mut().for_each(Array::settle);
    Ok(arrays)
}

#[derive(Clone, Copy)]
struct Task<'a> {
    source: Option<&'a Array>,
    row_map: RowMap,
    column: &'a str,
    /// A map's key and value may have any names.
    is_map_entry: bool,
}

impl<'a> Task<'a> {
    fn new(source: Option<&'a Array>, mut row_map: RowMap, column: &'a str) -> Self {
        let source = source.filter(|source| source.layout() != Layout::Null);
        if source.is_none() {
            row_map.rows = RowList::in_order(0);
            row_map.has_gaps = true;
        }
        Self { source, row_map, column, is_map_entry: false }
    }

    fn child(self, index: Option<usize>, row_map: RowMap) -> Self {
        let is_map_entry = self.source.is_some_and(|source| matches!(source.data_type(), DataType::Map(..)));
        let child = self.source.zip(index).map(|(source, index)| &source.children[index]);
        Self { is_map_entry, ..Self::new(child, row_map, self.column) }
    }

    fn of_source(&self, span: impl Fn(&Array) -> Span<u8>) -> Span<u8> {
        self.source.map_or(Span::EMPTY, span)
    }

    fn position_of(&self, index: usize, field: &FieldRef) -> Option<usize> {
        let fields = &self.source?.children;
        let is_named = |child: &Array| child.field.name() == field.name();
        let is_in_place = self.is_map_entry || fields.get(index).is_some_and(is_named);
        if is_in_place { Some(index) } else { fields.iter().position(is_named) }
    }
}

/// Strings or lists whose sizes are known after the wait.
struct Measured<'a> {
    task: Task<'a>,
    job: ExtentsJob,
    field: &'a mut FieldRef,
    buffers: &'a mut Vec<Buffer>,
    children: &'a mut Vec<Array>,
}

struct Walk<'a, 'p, 's> {
    pass: &'p mut Pass<'s>,
    mode: Mode,
    later: Vec<(Task<'a>, &'a mut Array)>,
    measured: Vec<Measured<'a>>,
    null_counts: Vec<(u64, &'a mut u64)>,
    checks: Vec<(u64, &'a str)>,
}

impl<'a> Walk<'a, '_, '_> {
    fn start(&mut self, task: Task<'a>, to: &'a mut Array) -> Result<()> {
        let RowMap { rows, len, has_gaps } = task.row_map;
        let layout = to.layout();
        let mut change_of_type = Change::Same;
        if let Some(source) = task.source {
            if matches!(source.layout(), Layout::Dictionary { .. }) && !matches!(layout, Layout::Dictionary { .. }) {
                return self.decode(task, source, to);
            }
            let from = source.data_type();
            let wanted = to.data_type();
            change_of_type = change(from, wanted).ok_or_else(|| {
                Error::Unsupported(format!("column {:?} cannot go from {from} to {wanted} without loss", task.column))
            })?;
            let keeps_bytes = change_of_type == Change::Same && source.layout() == layout;
            if self.mode == Mode::Cast && task.row_map.is_all_of(source) && keeps_bytes {
                return self.share(task, source, to);
            }
        }

        to.len = len;
        to.children = child_fields(to.data_type()).into_iter().map(Array::blank).collect();
        let Array { field, null_count, validity, buffers, children, .. } = to;
        if layout == Layout::Null {
            *null_count = len;
            return Ok(());
        }
        // Below a null, a field that may not be null holds zeros. But a dictionary may have no entry for code 0.
        let marks_gaps =
            field.is_nullable() || self.mode == Mode::PushNulls || matches!(layout, Layout::Dictionary { .. });
        let source_validity = task.of_source(Array::bitmap);
        if source_validity.len > 0 || (has_gaps && marks_gaps) {
            let bitmap = validity.insert(self.pass.bitmap(len)?);
            let word = self.pass.words(1);
            self.pass.gather_bits(rows, source_validity, bitmap.range(), len, word);
            self.null_counts.push((word, null_count));
        }
        match layout {
            Layout::Null => {}
            Layout::Bits => {
                buffers.push(self.pass.bitmap(len)?);
                self.pass.gather_bits(rows, task.of_source(Array::data), buffers[0].range(), len, 0);
            }
            Layout::Fixed { width } => buffers.push(self.values(task, field.data_type(), width, change_of_type)?),
            Layout::Dictionary { .. } => self.dictionary(task, field, buffers, &mut children[0])?,
            Layout::FixedLists { size } => {
                let rows = RowList { repeat: rows.repeat * size, ..rows };
                self.start(task.child(Some(0), RowMap { rows, len: len * size, has_gaps }), &mut children[0])?;
            }
            Layout::Struct => {
                let pushed = validity.as_ref().filter(|_| self.mode == Mode::PushNulls && rows.repeat == 1);
                for (index, child) in children.iter_mut().enumerate() {
                    let source = task.position_of(index, &child.field);
                    match pushed.map(|bitmap| RowList { validity: bitmap.range(), ..rows }) {
                        Some(rows) => {
                            self.later.push((task.child(source, RowMap { rows, len, has_gaps: true }), child))
                        }
                        None => self.start(task.child(source, task.row_map), child)?,
                    }
                }
            }
            Layout::Strings { .. } | Layout::Views | Layout::Lists { .. } => {
                let job = ExtentsJob {
                    rows,
                    extents: task.source.map_or(Ok(Extents::default()), |source| source.extents(self.pass))?,
                    validity: source_validity,
                    starts: self.pass.scratch(len)?,
                    ends: self.pass.scratch(len)?,
                    tile_sums: self.pass.tile_sums(len)?,
                    word: self.pass.words(2),
                };
                self.pass.queue.find_extents.push((job, len));
                self.measured.push(Measured { task, job, field, buffers, children });
            }
        }
        Ok(())
    }

    /// Keeps the array's own buffers, and goes on with its children.
    fn share(&mut self, task: Task<'a>, source: &'a Array, to: &'a mut Array) -> Result<()> {
        let children = child_fields(to.data_type()).into_iter().map(Array::blank).collect();
        let validity = source.validity.clone();
        let buffers = source.buffers.clone();
        *to = Array { field: to.field.clone(), validity, buffers, children, ..*source };
        let is_struct = source.layout() == Layout::Struct;
        to.children.iter_mut().enumerate().try_for_each(|(index, child)| {
            let position = if is_struct { task.position_of(index, &child.field) } else { Some(0) };
            let len = if is_struct { source.len } else { source.children[0].len };
            self.start(task.child(position, RowMap::all(len)), child)
        })
    }

    /// The selected codes become the rows to take from the dictionary.
    fn decode(&mut self, task: Task<'a>, source: &'a Array, to: &'a mut Array) -> Result<()> {
        let (RowMap { rows, len, has_gaps }, Layout::Dictionary { width }) = (task.row_map, source.layout()) else {
            unreachable!("only a dictionary is decoded")
        };
        let codes = self.pass.scratch(len * width)?;
        let validity = self.pass.scratch(len.div_ceil(32) * 4)?;
        self.pass.gather_items(rows, source.part(0), width, codes, width);
        self.pass.gather_bits(rows, source.bitmap(), validity, len, 0);
        let rows = RowList { validity, ..RowList::of_indices(codes, width, source.children[0].len) };
        let has_gaps = has_gaps || source.null_count > 0;
        self.later.push((task.child(Some(0), RowMap { rows, len, has_gaps }), to));
        Ok(())
    }

    fn values(&mut self, task: Task<'a>, data_type: &DataType, width: u64, change: Change) -> Result<Buffer> {
        let RowMap { rows, len, .. } = task.row_map;
        let buffer = self.pass.buffer(len * width)?;
        let to = buffer.range();
        match (task.source, change) {
            (Some(source), Change::Same) if task.row_map.is_all_of(source) => self.pass.copy_bytes(source.part(0), to),
            (None, _) | (_, Change::Same) => {
                self.pass.gather_items(rows, task.of_source(Array::data), width, to, width)
            }
            (Some(source), Change::Convert) => self.convert(task, source.numbers(rows, Some(0)), to, data_type),
            (Some(source), Change::Rescale { exponent }) => {
                let numbers = source.numbers(rows, Some(0));
                let word = self.pass.words(1);
                let job = RescaleJob { numbers, to: to.cast(), width: width as u32, exponent, word };
                self.pass.queue.rescale_numbers.push((job, len));
                self.checks.push((word, task.column));
            }
        }
        Ok(buffer)
    }

    fn convert(&mut self, task: Task<'a>, numbers: Numbers, to: Span<u8>, data_type: &DataType) {
        let word = self.pass.words(1);
        let job = ConvertJob { numbers, axes: Span::EMPTY, to, pad: 0, scalar: Scalar::of(data_type), word };
        self.pass.queue.convert_numbers.push((job, task.row_map.len));
        self.checks.push((word, task.column));
    }

    /// Gathers a dictionary array's codes. The dictionary keeps all its entries, whether or not a row uses them.
    fn dictionary(
        &mut self,
        task: Task<'a>,
        field: &mut FieldRef,
        buffers: &mut Vec<Buffer>,
        entries: &'a mut Array,
    ) -> Result<()> {
        let RowMap { rows, len, .. } = task.row_map;
        let own = task.source.map(|source| &source.children[0]);
        let num_entries = own.map_or(0, |own| own.len);
        *field = retyped(field, super::types::type_for_codes(field.data_type(), num_entries));
        let DataType::Dictionary(index, _) = field.data_type() else { unreachable!("the layout is a dictionary's") };
        let width = Scalar::of(index).width.into();
        buffers.push(self.pass.buffer(len * width)?);
        match task.source.map(|source| (source, source.data_type())) {
            Some((source, DataType::Dictionary(own_index, _))) if own_index != index => {
                let numbers = Numbers { scalar: Scalar::of(own_index), ..source.numbers(rows, Some(0)) };
                self.convert(task, numbers, buffers[0].range(), index);
            }
            _ => self.pass.gather_items(rows, task.of_source(Array::data), width, buffers[0].range(), width),
        }
        let shared_from = if self.mode == Mode::Draw { COSTLY_BYTES } else { LARGE_BYTES };
        let is_large = |own: &&Array| own.buffers.iter().any(|buffer| buffer.len() >= shared_from);
        match own.filter(is_large).filter(|own| self.mode != Mode::Copy && own.data_type() == entries.data_type()) {
            Some(own) => *entries = own.clone(),
            None => self.start(task.child(Some(0), RowMap::all(num_entries)), entries)?,
        }
        Ok(())
    }

    fn fill(&mut self, Measured { task, job, field, buffers, children }: Measured<'a>) -> Result<()> {
        let len = task.row_map.len;
        let total = self.pass.word(job.word);
        let longest = self.pass.word(job.word + 1);
        let data_type = type_for_offsets(field.data_type(), total);
        *field = retyped(field, data_type.map_err(|error| error.at(format!("column {:?}", task.column)))?);
        let layout = Layout::of(field.data_type());
        let (width, offsets) = match layout {
            Layout::Strings { width } | Layout::Lists { width, .. } => {
                buffers.push(self.pass.buffer((len + 1) * width)?);
                (width, buffers[0].range())
            }
            _ => (8, self.pass.scratch((len + 1) * 8)?),
        };
        let mut sizes = Span::EMPTY;
        if let Layout::Lists { has_sizes: true, .. } = layout {
            buffers.push(self.pass.buffer(len * width)?);
            sizes = buffers[1].range();
        }
        let place = PlaceExtentsJob { ends: job.ends, tile_sums: job.tile_sums, offsets, sizes, width };
        self.pass.queue.place_extents.push((place, len + 1));
        let copy = |pass: &mut Pass, from, to: Span<u8>, item_bytes| {
            // A warp takes its rows 32 at a time, so a tile of very short rows must have fewer bytes.
            let unit_bytes = (to.len / len.max(1)).clamp(1, u64::from(TILE_BYTES / EXTENT_UNITS));
            let job = CopyExtentsJob { starts: job.starts, offsets, from, to, width, item_bytes, unit_bytes };
            pass.queue.copy_extents.push((job, to.len.div_ceil(unit_bytes)));
        };

        let Some(child) = children.first_mut() else {
            let data = self.pass.buffer(total)?;
            copy(self.pass, task.of_source(Array::data), data.range(), 1);
            if layout != Layout::Views {
                buffers.push(data);
                return Ok(());
            }
            if longest > i32::MAX as u64 {
                bail!(Limit, "column {:?} has a string of {longest} bytes, which a view cannot hold", task.column);
            }
            buffers.push(self.pass.buffer(len * u64::from(VIEW_BYTES))?);
            let job = MakeViewsJob { offsets: offsets.cast(), data: data.range(), views: buffers[0].range().cast() };
            self.pass.queue.make_views.push((job, len));
            // A buffer reaches into the next, as far as its last string may.
            let step = 1 << VIEW_BUFFER_BITS;
            let starts = 0..total;
            buffers.extend(
                starts.step_by(step).map(|start| data.slice(start, (step as u64 + longest).min(total - start))),
            );
            return Ok(());
        };
        let elements = task.source.map(|source| &source.children[0]);
        let is_plain = |elements: &&Array| elements.null_count == 0 && elements.data_type() == child.data_type();
        if let (Some(elements), Layout::Fixed { width: width @ 1.. }) = (elements.filter(is_plain), child.layout()) {
            child.len = total;
            child.buffers = vec![self.pass.buffer(total * width)?];
            copy(self.pass, elements.part(0), child.part(0), width);
            return Ok(());
        }
        let indices = self.pass.scratch(if child.layout() == Layout::Null { 0 } else { total * 8 })?;
        copy(self.pass, Span::EMPTY, indices, 0);
        let rows = RowList::of_indices(indices, 8, elements.map_or(0, |elements| elements.len));
        self.start(task.child(Some(0), RowMap { rows, len: total, has_gaps: false }), child)
    }
}
