//! Plans the first half of decoding: all that is done before a wave has its place in the outputs.

use std::ops::Range;

use super::Read;
use super::decompress::{Checksum, DecompressLaunches, DecompressNeeds};
use super::flat_pages::{self, FlatIndexLaunches, FlatPages};
use super::load::LoadedPage;
use super::outputs::Demand;
use super::scratch_room::ScratchShare;
use super::tiled_pages::{self, TiledIndexLaunches, TiledPage};
use super::waves::Wave;
use crate::cuda::abi::NONE;
use crate::cuda::{Results, Span, Work};
use crate::error::{Error, Result};
use crate::format::chunk::Chunk;
use crate::format::page_header::PageKind;
use crate::format::schema::projection::Output;

/// The words that kernels left. They are fetched only if some page has a size that the host cannot know.
pub type Sizes<'a> = Option<&'a Results>;

pub fn fetched(sizes: Sizes, word: Span<u64>) -> u64 {
    sizes.expect("the wave needs sizes").get(word)
}

pub struct Indexed<'a> {
    pub parts: Vec<IndexedPart<'a>>,
    pub num_pages: usize,
    tiled: Vec<TiledPage>,
    pub flat: FlatPages,
    pub checksums: Vec<Checksum>,
    pub needs_sizes: bool,
}

pub struct IndexedPart<'a> {
    pub chunk: &'a Chunk<'a>,
    /// The index of its first page in the wave. All tiled pages come before the flat ones.
    pub first_page: u32,
    pages: Vec<LoadedPage>,
    /// If its pages are flat: where the data pages are among the wave's `FlatPages`.
    pub flat_pages: Option<Range<usize>>,
}

/// What a wave adds to the leaves.
pub struct Demands {
    /// One for each leaf that has a part in the wave.
    pub of_leaves: Vec<Demand>,
    /// For each part, the index of its leaf in `of_leaves`.
    pub of_parts: Vec<u32>,
}

impl Indexed<'_> {
    /// The part's pages must not be flat.
    pub fn tiled_pages(&self, part: &IndexedPart) -> &[TiledPage] {
        &self.tiled[part.first_page as usize..][..part.pages.len()]
    }

    /// Makes an error for the chunk of one of the wave's pages, and names the page in it.
    pub fn error_of_page(&self, index: usize, error: impl FnOnce(&Chunk) -> Error) -> Error {
        let found = self.parts.iter().find_map(|part| {
            Some((part.chunk, part.pages.get(index.checked_sub(part.first_page as usize)?)?.header.number))
        });
        let (chunk, number) = found.expect("the page is in the wave");
        chunk.locate(Some(number), error(chunk))
    }

    pub fn demands(&self, sizes: Sizes) -> Demands {
        let leaves = || self.parts.iter().map(|part| part.chunk.leaf_index);
        let first_leaf = leaves().min().unwrap_or(0);
        let mut positions = vec![NONE; leaves().max().unwrap_or(0) + 1 - first_leaf];
        let of_leaves = Vec::with_capacity(positions.len().min(self.parts.len()));
        let mut demands = Demands { of_leaves, of_parts: Vec::with_capacity(self.parts.len()) };
        for part in &self.parts {
            let chunk = part.chunk;
            let position = &mut positions[chunk.leaf_index - first_leaf];
            if *position == NONE {
                *position = demands.of_leaves.len() as u32;
                let num_slots = smallvec::smallvec![0; chunk.leaf.slot_levels.len()];
                demands.of_leaves.push(Demand { leaf: chunk.leaf_index, num_slots, ..Demand::default() });
            }
            demands.of_parts.push(*position);
            self.add_demand(part, sizes, &mut demands.of_leaves[*position as usize]);
        }
        demands
    }

    fn add_demand(&self, part: &IndexedPart, sizes: Sizes, demand: &mut Demand) {
        let leaf = part.chunk.leaf;
        let mut num_levels = 0;
        for LoadedPage { header, .. } in &part.pages {
            num_levels += if header.kind == PageKind::Dictionary { 0 } else { header.num_levels.into() };
            demand.stored_bytes += u64::from(header.stored_bytes);
        }
        demand.num_levels += num_levels;
        if let Some(pages) = part.flat_pages.clone() {
            demand.num_slots[0] += num_levels;
            demand.string_bytes += self.flat.string_bytes(leaf, pages, sizes);
            return;
        }
        for page in self.tiled_pages(part) {
            for (depth, num_slots) in demand.num_slots.iter_mut().enumerate() {
                *num_slots += page.num_slots(depth, sizes);
            }
            demand.num_entries += page.num_entries(sizes);
            demand.string_bytes += page.string_bytes(sizes);
            if leaf.output == Output::Views && !page.uses_dictionary {
                demand.view_sources.push(page.source_bytes(sizes));
            }
        }
    }
}

pub fn index<'a>(
    read: &Read,
    wave: &Wave<'a>,
    loaded: Vec<Vec<LoadedPage>>,
    share: &ScratchShare,
    work: &mut Work,
) -> Result<Indexed<'a>> {
    let is_late = wave.is_late && !read.pace.is_followed;
    let mut decompression = DecompressLaunches::new(read.task.verify_checksums, &wave.schedule, is_late, &loaded);
    let (mut parts, num_tiled, num_pages) = number_pages(wave, loaded);
    prepare(&parts, &decompression, share, work)?;
    let mut bodies = vec![Span::EMPTY; num_pages];
    for part in &parts {
        for (page, index) in part.pages.iter().zip(part.first_page..) {
            bodies[index as usize] = decompression.add(index, part.chunk.codec, page, work)?;
        }
    }
    let checksums = decompression.launch(work)?;
    // So many tiled pages, or five times as many flat ones, take the host longer to plan than an extra copy of jobs
    // does. The GPU can start meanwhile.
    const MANY_PAGES: usize = 512;
    if num_tiled + (num_pages - num_tiled) / 5 >= MANY_PAGES {
        work.submit()?;
    }

    let (mut tiled, mut flat) = (TiledIndexLaunches::with_capacity(num_tiled), FlatIndexLaunches::default());
    for IndexedPart { chunk, first_page, pages, flat_pages } in &mut parts {
        let bodies = &bodies[*first_page as usize..];
        match flat_pages {
            Some(range) => *range = flat.add(chunk.leaf, pages, bodies, *first_page, work)?,
            None => tiled.add(chunk, pages, bodies, work)?,
        }
    }
    let (tiled, flat) = (tiled.launch(work)?, flat.launch(work)?);
    let needs_sizes = flat.need_sizes() || tiled.iter().any(TiledPage::needs_sizes);
    Ok(Indexed { parts, num_pages, tiled, flat, checksums, needs_sizes })
}

/// Also returns the number of tiled pages, and of all pages.
fn number_pages<'a>(wave: &Wave<'a>, loaded: Vec<Vec<LoadedPage>>) -> (Vec<IndexedPart<'a>>, usize, usize) {
    let (mut num_tiled, mut num_flat) = (0, 0);
    let mut parts = Vec::with_capacity(wave.parts.len());
    for (part, pages) in wave.parts.iter().zip(loaded) {
        let is_flat = !wave.schedule.tiles_all_pages && flat_pages::are_flat(part.chunk.leaf, &pages);
        let count = if is_flat { &mut num_flat } else { &mut num_tiled };
        let first_page = *count as u32;
        *count += pages.len();
        parts.push(IndexedPart { chunk: part.chunk, first_page, pages, flat_pages: is_flat.then_some(0..0) });
    }
    parts.iter_mut().filter(|part| part.flat_pages.is_some()).for_each(|part| part.first_page += num_tiled as u32);
    (parts, num_tiled, num_tiled + num_flat)
}

/// Tells the work how much the wave needs, once there is room for that.
fn prepare(
    parts: &[IndexedPart],
    decompression: &DecompressLaunches,
    share: &ScratchShare,
    work: &mut Work,
) -> Result<()> {
    let (mut num_results, mut decode_bytes) = (0, 0);
    let mut of_decompression = DecompressNeeds::default();
    for IndexedPart { chunk, pages, flat_pages, .. } in parts {
        let needs = if flat_pages.is_some() { flat_pages::needs } else { tiled_pages::needs };
        let (own_results, own_bytes) = needs(chunk.leaf, pages);
        num_results += own_results + chunk.leaf.layers.len() as u64;
        decode_bytes += own_bytes;
        pages.iter().for_each(|page| decompression.count(chunk.codec, page, &mut of_decompression));
    }
    let brief_bytes = decompression.brief_bytes(&of_decompression);
    let scratch_bytes = of_decompression.kept_bytes + brief_bytes.max(decode_bytes);
    share.grow(scratch_bytes);
    work.prepare(num_results + of_decompression.num_results, scratch_bytes)
}
