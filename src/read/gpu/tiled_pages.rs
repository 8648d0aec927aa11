//! Plans the kernels that index tiled pages, which may be of any size, encoding and depth.
//! Afterwards, every tile of every page knows where its levels and values are, and how many come before them.
//!
//! Each value encoding gets its kernels here, in `add_values`.

use parquet::basic::Type as Physical;

use super::deltas::{DeltaLaunches, check_expansion};
use super::index::{Sizes, fetched};
use super::load::LoadedPage;
use crate::cuda::abi::*;
use crate::cuda::{Jobs, Span, Work, kernels};
use crate::error::{Result, bail};
use crate::format::chunk::Chunk;
use crate::format::page_header::{Encoding, PageHeader, PageKind};
use crate::format::schema::projection::{Leaf, Output};

/// A wave may have thousands, over which the host passes several times, so it is kept small.
pub struct TiledPage {
    pub num_levels: u32,
    pub is_dictionary: bool,
    pub uses_dictionary: bool,
    /// Its bytes once they are decompressed.
    pub body: Span<u8>,
    /// If its strings are copied: their running bytes by tile. Otherwise empty.
    pub tile_bytes: Span<u64>,
    /// Receives the total of `tile_bytes`.
    string_total: Span<u64>,
    rarities: Option<Box<Rarities>>,
}

/// What few pages have.
#[derive(Default)]
struct Rarities {
    /// Receive the slots of each depth, if there are lists.
    slot_totals: Span<u64>,
    /// Receives the count of non-null values, if they become the entries of a dictionary.
    value_total: Span<u64>,
    /// For DELTA_BYTE_ARRAY.
    to_rebuild: Option<DeltaJob>,
}

impl TiledPage {
    pub fn copies_strings(&self) -> bool {
        self.tile_bytes.len > 0
    }

    pub fn needs_sizes(&self) -> bool {
        self.copies_strings() || self.rarities.is_some()
    }

    pub fn to_rebuild(&self) -> Option<DeltaJob> {
        self.rarities.as_ref()?.to_rebuild
    }

    pub fn num_slots(&self, depth: usize, sizes: Sizes) -> u64 {
        match self.rarities.as_deref() {
            _ if self.is_dictionary => 0,
            Some(Rarities { slot_totals, .. }) if slot_totals.len > 0 => fetched(sizes, slot_totals.from(depth as u64)),
            _ => self.num_levels.into(),
        }
    }

    /// How many the page adds to a dictionary column's entries.
    pub fn num_entries(&self, sizes: Sizes) -> u64 {
        match self.rarities.as_deref() {
            _ if !self.copies_strings() => 0,
            Some(&Rarities { value_total, .. }) if value_total.len > 0 => fetched(sizes, value_total),
            _ => self.num_levels.into(),
        }
    }

    pub fn string_bytes(&self, sizes: Sizes) -> u64 {
        if self.copies_strings() { fetched(sizes, self.string_total) } else { 0 }
    }

    /// The size of the bytes that hold the page's values.
    pub fn source_bytes(&self, sizes: Sizes) -> u64 {
        self.to_rebuild().map_or(self.body.len, |job| fetched(sizes, job.total))
    }
}

#[derive(Default)]
pub struct TiledIndexLaunches {
    indexed: Vec<TiledPage>,
    pages: Vec<Page>,
    streams: Jobs<RunsJob>,
    long_streams: Jobs<RunsJob>,
    stream_tiles: Jobs<RunsJob>,
    level_tiles: Jobs<u32>,
    level_sums: Jobs<PrefixSumJob>,
    large_string_pages: Jobs<IndexStringsJob>,
    large_string_sections: Jobs<IndexStringsJob>,
    string_sections: Jobs<IndexStringsJob>,
    deltas: DeltaLaunches,
    split_pages: Jobs<UnsplitJob>,
    split_tiles: Jobs<UnsplitJob>,
    alp_tiles: Jobs<UnsplitJob>,
    string_tiles: Jobs<StringsJob>,
    string_sums: Jobs<PrefixSumJob>,
}

/// The words of results that the pages need, and about how much scratch memory.
pub fn needs(leaf: &Leaf, pages: &[LoadedPage]) -> (u64, u64) {
    // The totals of values, of string bytes and of rebuilt bytes.
    const RESULTS_PER_PAGE: usize = 3;
    let scratch_bytes = |LoadedPage { header, .. }: &LoadedPage| {
        let copies_strings = matches!(leaf.output, Output::Strings { .. } | Output::Dictionary);
        let level_bits = |max_level: u8| if max_level > 1 { 8 } else { u64::from(max_level) };
        let value_bytes = 4 * u64::from(copies_strings)
            + match header.encoding {
                Encoding::PLAIN if leaf.physical != Physical::BYTE_ARRAY => 0,
                Encoding::RLE_DICTIONARY => index_bytes(pages[0].header.num_levels).into(),
                Encoding::PLAIN | Encoding::RLE => 4,
                Encoding::ALP => leaf.stride.into(),
                _ => 16,
            };
        // Checkpoints and counts take about a bit for each level, or two in a list.
        let bits = 8 * value_bytes
            + level_bits(leaf.max_definition)
            + level_bits(leaf.max_repetition)
            + 1
            + u64::from(leaf.max_repetition > 0);
        256 + u64::from(header.num_levels) * bits / 8
    };
    ((pages.len() * (RESULTS_PER_PAGE + leaf.slot_levels.len())) as u64, pages.iter().map(scratch_bytes).sum())
}

/// The bytes of an expanded index, which may also be the first that is out of range.
fn index_bytes(num_entries: u32) -> u32 {
    match num_entries {
        0..=0xff => 1,
        0x100..=0xffff => 2,
        _ => 4,
    }
}

impl TiledIndexLaunches {
    pub fn with_capacity(num_pages: usize) -> Self {
        Self { indexed: Vec::with_capacity(num_pages), pages: Vec::with_capacity(num_pages), ..Self::default() }
    }

    /// Adds a part's pages, with their decompressed bodies.
    pub fn add(&mut self, chunk: &Chunk, pages: &[LoadedPage], bodies: &[Span<u8>], work: &mut Work) -> Result<()> {
        let leaf = chunk.leaf;
        let slot_levels = if leaf.max_repetition > 0 { work.put(&leaf.slot_levels)? } else { Span::EMPTY };
        let mut dictionary = NONE;
        for (page, &body) in pages.iter().zip(bodies) {
            let page = self
                .add_page(leaf, page, body, dictionary, slot_levels, work)
                .map_err(|error| chunk.locate(Some(page.header.number), error))?;
            dictionary = if page.is_dictionary { self.indexed.len() as u32 } else { dictionary };
            self.indexed.push(page);
        }
        Ok(())
    }

    fn add_page(
        &mut self,
        leaf: &Leaf,
        loaded: &LoadedPage,
        body: Span<u8>,
        dictionary: u32,
        slot_levels: Span<u8>,
        work: &mut Work,
    ) -> Result<TiledPage> {
        let PageHeader { num_levels, kind, encoding, .. } = loaded.header;
        let values = Values { bytes: body, stride: leaf.stride, dictionary: NONE, ..Default::default() };
        let mut page = Page { values, slot_levels, num_levels, ..Default::default() };
        let mut indexed = TiledPage {
            num_levels,
            is_dictionary: kind == PageKind::Dictionary,
            uses_dictionary: encoding == Encoding::RLE_DICTIONARY,
            body,
            tile_bytes: Span::EMPTY,
            string_total: Span::EMPTY,
            rarities: None,
        };
        let adds_entries = leaf.output == Output::Dictionary && !indexed.uses_dictionary;
        if !indexed.is_dictionary && leaf.max_definition > 0 {
            self.add_levels(leaf, loaded, &mut page, work)?;
            self.add_level_counts(adds_entries, &mut page, &mut indexed, work)?;
        }
        if leaf.output != Output::Null {
            self.add_values(leaf, encoding, dictionary, &mut page, &mut indexed, work)?;
        }
        if adds_entries || (matches!(leaf.output, Output::Strings { .. }) && !indexed.is_dictionary) {
            indexed.tile_bytes = work.scratch(tiles(&page) + 1)?;
            indexed.string_total = work.results(1);
            let job =
                StringsJob { tile_bytes: indexed.tile_bytes, page: self.pages.len() as u32, ..Default::default() };
            self.string_tiles.push_tiled(job, num_levels.into(), TILE_VALUES);
            self.string_sums.push(PrefixSumJob { counts: indexed.tile_bytes, total: indexed.string_total });
        }
        self.pages.push(page);
        Ok(indexed)
    }

    fn add_runs(&mut self, kind: RunsKind, runs: Runs, page: &Page, work: &mut Work) -> Result<Runs> {
        let job = RunsJob { page: self.pages.len() as u32, kind };
        let count = u64::from(page.num_levels);
        // From so many levels on, a stream gets a larger block, or it would hold up its wave.
        const LONG_FROM: u64 = 1 << 16;
        if count < LONG_FROM { &mut self.streams } else { &mut self.long_streams }.push(job);
        self.stream_tiles.push_tiled(job, count, TILE_VALUES);
        let is_bitmap = !matches!(kind, RunsKind::Indices) && runs.bit_width == 1;
        let expanded =
            work.scratch(count.div_ceil(32) * if is_bitmap { 4 } else { 32 * u64::from(runs.item_bytes) })?;
        Ok(Runs { checkpoints: work.scratch(count.div_ceil(CHECKPOINT_VALUES.into()))?, expanded, ..runs })
    }

    fn add_levels(&mut self, leaf: &Leaf, loaded: &LoadedPage, page: &mut Page, work: &mut Work) -> Result<()> {
        page.max_repetition = leaf.max_repetition.into();
        page.max_definition = leaf.max_definition.into();
        let [repetition, definition] = loaded.levels();
        let runs = |(framing, bytes), max_level: u32| {
            let bit_width = max_level.ilog2() + 1;
            Runs { bytes, framing, bit_width, ceiling: max_level + 1, item_bytes: 1, ..Default::default() }
        };
        page.definition = self.add_runs(RunsKind::Definition, runs(definition, page.max_definition), page, work)?;
        if leaf.max_repetition > 0 {
            page.repetition = self.add_runs(RunsKind::Repetition, runs(repetition, page.max_repetition), page, work)?;
        }
        Ok(())
    }

    fn add_level_counts(
        &mut self,
        counts_values: bool,
        page: &mut Page,
        indexed: &mut TiledPage,
        work: &mut Work,
    ) -> Result<()> {
        let slot_totals = work.results(page.slot_levels.len);
        let value_total = work.results(counts_values.into());
        if slot_totals.len + value_total.len > 0 {
            indexed.rarities = Some(Rarities { slot_totals, value_total, to_rebuild: None }.into());
        }
        let row_len = tiles(page) + 1;
        page.counts = work.scratch((1 + slot_totals.len) * row_len)?;
        self.level_tiles.push_tiled(self.pages.len() as u32, page.num_levels.into(), TILE_VALUES);
        let totals = (0..slot_totals.len).map(|depth| slot_totals.slice(depth, 1));
        for (total, row) in [value_total].into_iter().chain(totals).zip(0..) {
            self.level_sums.push(PrefixSumJob { counts: page.counts.slice(row * row_len, row_len), total });
        }
        Ok(())
    }

    fn add_values(
        &mut self,
        leaf: &Leaf,
        encoding: Encoding,
        dictionary: u32,
        page: &mut Page,
        indexed: &mut TiledPage,
        work: &mut Work,
    ) -> Result<()> {
        let number = self.pages.len() as u32;
        let count = u64::from(page.num_levels);
        let body_bytes = page.values.bytes.len;
        let is_byte_array = leaf.physical == Physical::BYTE_ARRAY;
        match encoding {
            Encoding::PLAIN if is_byte_array => {
                page.values.starts = work.scratch(count.min(body_bytes / 4) + 1)?;
                page.values.gap = 4;
                self.add_plain_strings(body_bytes, work)?;
            }
            Encoding::PLAIN => {}
            Encoding::RLE_DICTIONARY => {
                let ceiling = self.pages[dictionary as usize].num_levels;
                let item_bytes = index_bytes(ceiling);
                let runs = Runs { framing: Framing::WidthPrefixed, ceiling, item_bytes, ..Default::default() };
                page.indices = self.add_runs(RunsKind::Indices, runs, page, work)?;
                page.values.dictionary = dictionary;
            }
            Encoding::RLE => {
                let framing = Framing::LengthPrefixed;
                let runs = Runs { framing, bit_width: 1, ceiling: 1, item_bytes: 1, ..Default::default() };
                page.indices = self.add_runs(RunsKind::Indices, runs, page, work)?;
                page.values.stride = 1;
            }
            Encoding::BYTE_STREAM_SPLIT => {
                let job = UnsplitJob { plain: work.scratch(body_bytes.next_multiple_of(4))?, page: number.into() };
                self.split_tiles.push_tiled(job, body_bytes.max(1), TILE_BYTES);
                self.split_pages.push(job);
            }
            Encoding::ALP => {
                check_expansion(Encoding::ALP, page.num_levels)?;
                let job = UnsplitJob { plain: work.scratch(count * u64::from(leaf.stride))?, page: number.into() };
                self.alp_tiles.push_tiled(job, count, TILE_VALUES);
                self.split_pages.push(job);
            }
            delta
            @ (Encoding::DELTA_BINARY_PACKED | Encoding::DELTA_LENGTH_BYTE_ARRAY | Encoding::DELTA_BYTE_ARRAY) => {
                let job = self.deltas.add(number, delta, page.num_levels, work)?;
                if delta == Encoding::DELTA_BYTE_ARRAY {
                    indexed.rarities.get_or_insert_default().to_rebuild = Some(job);
                }
                if delta == Encoding::DELTA_BINARY_PACKED {
                    page.values.stride = 8;
                } else if is_byte_array {
                    page.values.starts = work.scratch(count + 1)?;
                }
            }
            other => bail!(Unsupported, "no kernel decodes the encoding {other}"),
        }
        Ok(())
    }

    fn add_plain_strings(&mut self, body_bytes: u64, work: &mut Work) -> Result<()> {
        // Sections are parsed twice, which pays only for a page that would otherwise hold up its wave.
        const MOST_FOR_ONE_BLOCK: u64 = 5;
        let num_sections = body_bytes.div_ceil(SECTION_BYTES.into());
        let mut job = IndexStringsJob { sections: Span::EMPTY, page: self.pages.len() as u64 };
        if num_sections > MOST_FOR_ONE_BLOCK {
            job.sections = work.scratch(num_sections)?;
            self.large_string_pages.push(job);
            self.large_string_sections.push_tiled(job, num_sections, 1);
        }
        self.string_sections.push_tiled(job, job.sections.len.max(1), 1);
        Ok(())
    }

    pub fn launch(self, work: &mut Work) -> Result<Vec<TiledPage>> {
        if self.pages.is_empty() {
            return Ok(Vec::new());
        }
        work.pages = work.put(&self.pages)?;
        let mut all_pages = Jobs::default();
        all_pages.push_tiled(0, work.pages.len, 32);
        work.launch(kernels::open_pages, all_pages)?;
        work.launch(kernels::index_runs, self.streams)?;
        work.launch(kernels::index_long_runs, self.long_streams)?;
        work.launch(kernels::expand_runs, self.stream_tiles)?;
        work.launch(kernels::count_levels, self.level_tiles)?;
        work.launch(kernels::prefix_sum_tiles, self.level_sums)?;
        work.launch(kernels::measure_strings, self.large_string_sections)?;
        work.launch(kernels::link_strings, self.large_string_pages)?;
        work.launch(kernels::index_strings, self.string_sections)?;
        self.deltas.launch(work)?;
        work.launch(kernels::unsplit_streams, self.split_tiles)?;
        work.launch(kernels::decode_alp, self.alp_tiles)?;
        work.launch(kernels::adopt_plain_values, self.split_pages)?;
        work.launch(kernels::size_strings, self.string_tiles)?;
        work.launch(kernels::prefix_sum_tiles, self.string_sums)?;
        Ok(self.indexed)
    }
}

fn tiles(page: &Page) -> u64 {
    page.num_levels.div_ceil(TILE_VALUES).into()
}
