//! The logical size of rows, which depends on their values and not on how they are stored.
//!
//! A value of a fixed width counts that width, or one byte at least. A string or a list counts four bytes and its
//! content. A dictionary's entry counts wherever it is used.

use std::sync::Arc;

use crate::cuda::abi::measure::{Descent, MeasureJob, ScatteredStrings};
use crate::cuda::abi::{PrefixSumJob, TILE_VALUES};
use crate::cuda::{Jobs, Meter, Span, Stream, Wait, Work, kernels};
use crate::error::Result;
use crate::runtime::threads;
use crate::table::{Array, Buffer, Layout, Location, integer_at};

const TILE: u64 = TILE_VALUES as u64;

/// The logical size of whole arrays, if their lengths tell it. Views and dictionaries need a look at their values.
pub fn whole_size(arrays: &[Array]) -> Option<u64> {
    let of_array = |array: &Array| match (array.layout(), entries(array).layout()) {
        (_, Layout::Null | Layout::Bits) => Some(array.len),
        (_, Layout::Fixed { width }) => Some(array.len * width),
        (Layout::Struct, _) => whole_size(&array.children),
        (Layout::FixedLists { .. } | Layout::Lists { .. }, _) => Some(4 * array.len + whole_size(&array.children)?),
        (Layout::Strings { .. }, _) => Some(4 * array.len + array.buffers[1].len()),
        _ => None,
    };
    arrays.iter().map(of_array).sum()
}

/// The size of the rows before a row is a multiple of its number, plus one term for each array of varying sizes.
pub struct Sizes<'a> {
    row_bytes: u64,
    terms: Vec<Term<'a>>,
    stream: Option<Stream>,
}

/// The host's form of a `MeasureJob`: what one array of strings or lists adds to the size.
struct Term<'a> {
    /// The way from a row to a position: each step multiplies it by a stride, and looks it up in an array's offsets.
    path: Vec<(u64, &'a Array)>,
    factor: u64,
    strings: Option<&'a Array>,
    tile_starts: Option<Buffer>,
}

impl<'a> Sizes<'a> {
    pub fn new(columns: &'a [Array], location: Location, meter: &Arc<Meter>) -> Result<Self> {
        let mut terms = Vec::new();
        let row_bytes = columns.iter().map(|column| add_terms(column, &[], 1, &mut terms)).sum();
        let device = location.filter(|_| !terms.is_empty());
        let has_scattered_strings = terms.iter().any(|term| term.strings.is_some());
        let _entered = device.map(|device| device.enter()).transpose()?;
        let stream = device.map(|device| Stream::lease(device, meter.clone())).transpose()?;
        let scattered = terms.iter_mut().filter(|term| term.strings.is_some());
        match &stream {
            Some(stream) if has_scattered_strings => measure_tiles_on_gpu(scattered, stream)?,
            Some(_) => {}
            None => measure_tiles_on_host(scattered.collect())?,
        }
        Ok(Self { row_bytes, terms, stream })
    }

    /// How many rows are best asked about at once.
    pub fn batch_len(&self) -> u64 {
        if self.stream.is_some() { 128 } else { 2 }
    }

    /// The size of all rows before each of these. Only the differences between the results have a meaning.
    pub fn before(&self, rows: &[u64]) -> Result<Vec<u64>> {
        let varying = match &self.stream {
            Some(stream) => self.on_gpu(rows, stream)?,
            None => rows.iter().map(|&row| self.terms.iter().map(|term| term.on_host(row)).sum()).collect(),
        };
        Ok(rows.iter().zip(varying).map(|(row, bytes)| row * self.row_bytes + bytes).collect())
    }

    fn on_gpu(&self, rows: &[u64], stream: &Stream) -> Result<Vec<u64>> {
        let _entered = stream.device.enter()?;
        let mut work = Work::new(stream);
        let mut jobs = Jobs::default();
        let count = rows.len() as u64;
        work.prepare(count, 0)?;
        let rows = work.put(rows)?;
        let sizes = work.results(count);
        for term in &self.terms {
            let descent = |&(stride, array): &(u64, &Array)| {
                let offsets = &array.buffers[0];
                Descent { stride, offsets: offsets.span(), offset_bytes: offsets.offset_bytes(array.len) }
            };
            let path = work.put(&term.path.iter().map(descent).collect::<Vec<_>>())?;
            let strings = term.strings_on_gpu().unwrap_or_default();
            jobs.push_tiled(MeasureJob { rows, sizes, path, factor: term.factor, strings }, count, 1);
        }
        work.launch(kernels::measure::measure_rows, jobs)?;
        Ok(work.run(Wait::Spin)?.get_all(sizes))
    }
}

/// Returns the bytes that every slot of the array counts.
fn add_terms<'a>(array: &'a Array, path: &[(u64, &'a Array)], stride: u64, terms: &mut Vec<Term<'a>>) -> u64 {
    let inside = || [path, &[(stride, array)]].concat();
    let (path, factor, strings) = match (array.layout(), entries(array).layout()) {
        (_, Layout::Null | Layout::Bits) => return 1,
        (_, Layout::Fixed { width }) => return width,
        (Layout::Struct, _) => return array.children.iter().map(|field| add_terms(field, path, stride, terms)).sum(),
        (Layout::FixedLists { size }, _) => {
            return 4 + size * add_terms(&array.children[0], path, stride * size, terms);
        }
        (Layout::Lists { .. }, _) => (inside(), add_terms(&array.children[0], &inside(), 1, terms), None),
        (Layout::Strings { .. }, _) => (inside(), 1, None),
        _ => (path.to_vec(), stride, Some(array)),
    };
    terms.push(Term { path, factor, strings, tile_starts: None });
    4
}

/// Its dictionary, or else the array itself.
fn entries(array: &Array) -> &Array {
    if matches!(array.layout(), Layout::Dictionary { .. }) { &array.children[0] } else { array }
}

/// The bytes of a code, the strings that the codes pick, and the bytes of their offsets or views.
fn layout(strings: &Array) -> (u64, &Array, u64) {
    let code_bytes = if let Layout::Dictionary { width } = strings.layout() { width } else { 0 };
    let entry_bytes = if let Layout::Strings { width } = entries(strings).layout() { width } else { 16 };
    (code_bytes, entries(strings), entry_bytes)
}

fn total_length(strings: &Array, first: u64, end: u64) -> u64 {
    let (code_bytes, dictionary, entry_bytes) = layout(strings);
    let (codes, entries) = (&strings.buffers[0].host()[..], &dictionary.buffers[0].host()[..]);
    let validity = strings.validity.as_ref().map(|bits| &bits.host()[..]);
    let length = |index| match if code_bytes == 0 { index } else { integer_at(codes, index, code_bytes) } {
        entry if entry >= dictionary.len => 0,
        entry if entry_bytes == 16 => integer_at(entries, 4 * entry, 4),
        entry => integer_at(entries, entry + 1, entry_bytes) - integer_at(entries, entry, entry_bytes),
    };
    let is_valid = |&index: &u64| validity.is_none_or(|bits| arrow_buffer::bit_util::get_bit(bits, index as usize));
    (first..end).filter(is_valid).map(length).sum()
}

fn measure_tiles_on_host(terms: Vec<&mut Term>) -> Result<()> {
    let num_values: u64 = terms.iter().map(|term| term.strings.unwrap().len).sum();
    let measure = |term: &mut Term| {
        let strings = term.strings.unwrap();
        let mut starts = vec![0];
        for tile in 0..strings.len / TILE {
            starts.push(starts[tile as usize] + total_length(strings, tile * TILE, (tile + 1) * TILE));
        }
        term.tile_starts = Some(Buffer::Host(arrow_buffer::Buffer::from_vec::<u64>(starts)));
        Ok(())
    };
    threads::map(terms, num_values > 1 << 18, measure).map(drop)
}

fn measure_tiles_on_gpu<'a: 'b, 'b>(terms: impl Iterator<Item = &'b mut Term<'a>>, stream: &Stream) -> Result<()> {
    let mut work = Work::new(stream);
    let mut sums = Jobs::default();
    let mut prefix_sums = Jobs::default();
    for term in terms {
        let num_values = term.strings.unwrap().len;
        term.tile_starts = Some(Buffer::Device(stream.allocate(8 * (num_values.div_ceil(TILE) + 1))?));
        let strings = term.strings_on_gpu().unwrap();
        sums.push_tiled(strings, num_values, TILE_VALUES);
        prefix_sums.push(PrefixSumJob { counts: strings.tile_starts, total: Span::EMPTY });
    }
    work.launch(kernels::measure::measure_tiles, sums)?;
    work.launch(kernels::prefix_sum_tiles, prefix_sums)?;
    work.run(Wait::Spin).map(drop)
}

impl Term<'_> {
    fn on_host(&self, row: u64) -> u64 {
        let descend = |position: u64, &(stride, array): &(u64, &Array)| {
            integer_at(array.buffers[0].host(), position * stride, array.buffers[0].offset_bytes(array.len))
        };
        let end = self.path.iter().fold(row, descend) * self.factor;
        self.strings.zip(self.tile_starts.as_ref()).map_or(end, |(strings, starts)| {
            integer_at(starts.host(), end / TILE, 8) + total_length(strings, end / TILE * TILE, end)
        })
    }

    fn strings_on_gpu(&self) -> Option<ScatteredStrings> {
        let strings = self.strings?;
        let (code_bytes, dictionary, entry_bytes) = layout(strings);
        Some(ScatteredStrings {
            num_values: strings.len,
            validity: strings.validity.as_ref().map_or(Span::EMPTY, Buffer::span),
            codes: strings.buffers[0].span(),
            code_bytes,
            entries: dictionary.buffers[0].span(),
            entry_bytes,
            num_entries: dictionary.len,
            tile_starts: self.tile_starts.as_ref()?.span().cast(),
        })
    }
}
