//! Plans the kernels of flat pages, each of which one block decodes whole. Most pages of most writers are flat, and they
//! take fewer jobs, launches and scratch memory than tiled ones.

use std::ops::Range;

use parquet::basic::Type as Physical;

use super::index::{Sizes, fetched};
use super::load::LoadedPage;
use super::outputs::Place;
use crate::cuda::abi::flat::*;
use crate::cuda::abi::{Conversion, Framing, NONE, TILE_BYTES};
use crate::cuda::{Jobs, Span, Work, kernels};
use crate::error::Result;
use crate::format::page_header::{Encoding, PageHeader, PageKind};
use crate::format::schema::projection::{self, Leaf, Output};
use crate::read::decode_task::DecodeTask;
use crate::read::validate::is_text;

/// A part's pages are all flat or all tiled, since they share its dictionary.
pub fn are_flat(leaf: &Leaf, pages: &[LoadedPage]) -> bool {
    let has_kernel = match leaf.output {
        Output::Fixed { conversion: projection::Conversion::Copy, width, .. } => matches!(width, 1 | 2 | 4 | 8 | 16),
        Output::Fixed { .. } => leaf.physical != Physical::BYTE_ARRAY,
        Output::Strings { .. } => leaf.physical == Physical::BYTE_ARRAY,
        Output::Boolean => true,
        Output::Null | Output::Views | Output::Dictionary => false,
    };
    let is_flat = |LoadedPage { header, .. }: &LoadedPage| {
        let has_flat_shape = match header.kind {
            PageKind::Dictionary => leaf.output != Output::Boolean,
            PageKind::V1 { packs_definition: true, .. } => false,
            _ => header.num_levels <= FLAT_PAGE_LEVELS,
        };
        has_flat_shape
            && header.plain_bytes <= FLAT_PAGE_BYTES
            && matches!(header.encoding, Encoding::PLAIN | Encoding::RLE_DICTIONARY)
    };
    has_kernel
        && leaf.max_repetition == 0
        && leaf.max_definition <= 1
        && leaf.layers.len() == 1
        && pages.iter().all(is_flat)
}

fn has_strings(leaf: &Leaf) -> bool {
    matches!(leaf.output, Output::Strings { .. })
}

/// The words of results that the pages need, and about how much scratch memory.
pub fn needs(leaf: &Leaf, pages: &[LoadedPage]) -> (u64, u64) {
    if !has_strings(leaf) {
        return (0, 0);
    }
    let scratch_bytes = |LoadedPage { header, .. }: &LoadedPage| {
        48 + u64::from(header.num_levels) * if header.encoding == Encoding::PLAIN { 4 } else { 8 }
    };
    (pages.len() as u64, pages.iter().map(scratch_bytes).sum())
}

/// `body` is the page's once it is decompressed.
fn flat_page(leaf: &Leaf, loaded: &LoadedPage, body: Span<u8>, index: u32, dictionary: Option<&FlatPage>) -> FlatPage {
    let PageHeader { num_levels, encoding, .. } = loaded.header;
    let (level_framing, levels) = match loaded.levels() {
        [_, definition] if leaf.max_definition > 0 => definition,
        _ => (Framing::Absent, Span::EMPTY),
    };
    let (dictionary, num_entries) = match encoding {
        Encoding::PLAIN => (Span::EMPTY, NONE),
        _ => dictionary.map(|page| (page.body, page.num_levels)).expect("a dictionary comes before its indices"),
    };
    FlatPage { body, levels, dictionary, index, num_levels, level_framing, num_entries }
}

/// The data pages of a wave's flat parts.
#[derive(Default)]
pub struct FlatPages {
    of_values: Vec<FlatPage>,
    of_strings: Vec<FlatStrings>,
}

/// The launches that find the strings of flat pages.
#[derive(Default)]
pub struct FlatIndexLaunches {
    pages: FlatPages,
    plain: Jobs<FlatStrings>,
    indexed: Jobs<FlatStrings>,
}

impl FlatIndexLaunches {
    /// Adds a part's pages, with their decompressed bodies. Returns where its data pages are among the `FlatPages`.
    pub fn add(
        &mut self,
        leaf: &Leaf,
        pages: &[LoadedPage],
        bodies: &[Span<u8>],
        first_index: u32,
        work: &mut Work,
    ) -> Result<Range<usize>> {
        let has_strings = has_strings(leaf);
        let count = |pages: &FlatPages| if has_strings { pages.of_strings.len() } else { pages.of_values.len() };
        let first = count(&self.pages);
        let (mut dictionary, mut entry_starts) = (None, Span::EMPTY);
        for ((loaded, &body), index) in pages.iter().zip(bodies).zip(first_index..) {
            let page = flat_page(leaf, loaded, body, index, dictionary.as_ref());
            let is_dictionary = loaded.header.kind == PageKind::Dictionary;
            if has_strings {
                let totals = work.results((!is_dictionary).into());
                let strings = self.add_strings(page, entry_starts, totals, is_text(leaf), work)?;
                if is_dictionary { entry_starts = strings.starts } else { self.pages.of_strings.push(strings) }
            } else if !is_dictionary {
                self.pages.of_values.push(page);
            }
            if is_dictionary {
                dictionary = Some(page);
            }
        }
        Ok(first..count(&self.pages))
    }

    fn add_strings(
        &mut self,
        page: FlatPage,
        entry_starts: Span<u32>,
        totals: Span<u64>,
        is_text: bool,
        work: &mut Work,
    ) -> Result<FlatStrings> {
        let (offsets, sources, is_text) = (Span::EMPTY, Span::EMPTY, is_text.into());
        let mut job = FlatStrings { page, starts: entry_starts, offsets, sources, totals, is_text };
        let count = u64::from(page.num_levels);
        if page.num_entries == NONE {
            job.starts = work.scratch(count.min(page.body.len / 4) + 1)?;
            self.plain.push(job);
        } else {
            job.offsets = work.scratch(count + 1)?;
            job.sources = work.scratch(count)?;
            self.indexed.push(job);
        }
        Ok(job)
    }

    pub fn launch(self, work: &mut Work) -> Result<FlatPages> {
        work.launch(kernels::index_flat_strings, self.plain)?;
        work.launch(kernels::look_up_flat_strings, self.indexed)?;
        Ok(self.pages)
    }
}

/// The number of a page's strings, and their bytes.
fn string_totals(strings: &FlatStrings, sizes: Sizes) -> (u64, u64) {
    let word = fetched(sizes, strings.totals);
    (word >> STRING_COUNT_SHIFT, word % (1 << STRING_COUNT_SHIFT))
}

impl FlatPages {
    pub fn need_sizes(&self) -> bool {
        !self.of_strings.is_empty()
    }

    /// A page may repeat a long entry of its dictionary so often that only tiled pages, whose offsets are wide, can hold it.
    pub fn outgrow_offsets(&self, task: &DecodeTask, sizes: Sizes) -> bool {
        self.of_strings.iter().any(|strings| task.offset_bytes(4, string_totals(strings, sizes).1) > 4)
    }

    pub fn string_bytes(&self, leaf: &Leaf, pages: Range<usize>, sizes: Sizes) -> u64 {
        let pages = if has_strings(leaf) { &self.of_strings[pages] } else { &[] };
        pages.iter().map(|strings| string_totals(strings, sizes).1).sum()
    }
}

/// The launches that write flat pages into their places.
pub struct FlatDecodeLaunches<'a> {
    pages: &'a FlatPages,
    sizes: Sizes<'a>,
    values: Jobs<FlatValuesJob>,
    converted_values: Jobs<FlatValuesJob>,
    offsets: Jobs<FlatOffsetsJob>,
    copies: Jobs<FlatCopyJob>,
}

impl<'a> FlatDecodeLaunches<'a> {
    pub fn new(pages: &'a FlatPages, sizes: Sizes<'a>) -> Self {
        Self {
            pages,
            sizes,
            values: Jobs::with_capacity(pages.of_values.len()),
            converted_values: Jobs::default(),
            offsets: Jobs::with_capacity(pages.of_strings.len()),
            copies: Jobs::with_capacity(pages.of_strings.len()),
        }
    }

    /// Adds a part's data pages, and moves its place on.
    pub fn add(&mut self, leaf: &Leaf, pages: Range<usize>, place: &mut Place, work: &mut Work) {
        let (conversion, width, parameter) = match leaf.output {
            Output::Boolean => (Conversion::Boolean, 0, 0),
            Output::Fixed { conversion, width, parameter } => (conversion.into(), width, parameter),
            _ => return self.pages.of_strings[pages].iter().for_each(|found| self.add_strings(found, place, work)),
        };
        let is_copied = matches!(conversion, Conversion::Copy | Conversion::Boolean);
        let jobs = if is_copied { &mut self.values } else { &mut self.converted_values };
        let (output, stride) = (place.values, leaf.stride.into());
        for &page in &self.pages.of_values[pages] {
            let slots = take_slots(&page, place, work);
            jobs.push(FlatValuesJob { page, slots, output, parameter, conversion, width, stride });
        }
    }

    fn add_strings(&mut self, found: &FlatStrings, place: &mut Place, work: &mut Work) {
        let &FlatStrings { page, starts, sources, .. } = found;
        let (count, num_bytes) = string_totals(found, self.sizes);
        let ends = if page.num_entries == NONE { starts } else { found.offsets };
        let strings = DenseStrings { ends, sources, count };
        let slots = take_slots(&page, place, work);
        let (first_byte, width) = (place.first_byte, u64::from(place.string_offsets.width));
        let offsets = place.string_offsets.bytes.slice(slots.first * width, (u64::from(page.num_levels) + 1) * width);
        self.offsets.push(FlatOffsetsJob { page, strings, slots, offsets, first_byte, offset_bytes: width });
        let copy = FlatCopyJob { page, strings, data: place.string_data.slice(first_byte, num_bytes) };
        self.copies.push_tiled(copy, if num_bytes > 0 { first_byte % 16 + num_bytes } else { 0 }, TILE_BYTES);
        place.first_byte += num_bytes;
    }

    pub fn launch(self, work: &mut Work) -> Result<()> {
        work.launch(kernels::write_flat_values, self.values)?;
        work.launch(kernels::convert_flat_values, self.converted_values)?;
        work.launch(kernels::write_flat_offsets, self.offsets)?;
        work.launch(kernels::copy_flat_strings, self.copies)
    }
}

/// Moves the place on past the page's slots.
fn take_slots(page: &FlatPage, place: &mut Place, work: &mut Work) -> FlatSlots {
    let (layer, first) = (&mut place.layers[0], place.first_slots[0]);
    place.first_slots[0] += u64::from(page.num_levels);
    let null_count = *layer.null_count.get_or_insert_with(|| work.results(1));
    FlatSlots { validity: layer.validity.cast(), null_count, first }
}
