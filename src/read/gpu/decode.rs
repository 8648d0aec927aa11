//! Plans the second half of decoding, which writes a wave's pages into their places.

use super::flat_pages::FlatDecodeLaunches;
use super::growing::{fill, move_items};
use super::index::{Indexed, Sizes};
use super::outputs::{LayerPlace, Place};
use super::tiled_pages::TiledPage;
use crate::cuda::abi::*;
use crate::cuda::{Jobs, Span, Work, kernels};
use crate::error::Result;
use crate::format::schema::projection::{self, Leaf, Output};
use crate::read::validate::TextChecks;

impl From<projection::Conversion> for Conversion {
    fn from(conversion: projection::Conversion) -> Self {
        match conversion {
            projection::Conversion::Copy => Self::Copy,
            projection::Conversion::SignExtend => Self::SignExtend,
            projection::Conversion::BigEndian => Self::BigEndian,
            projection::Conversion::Int96 => Self::Int96,
        }
    }
}

/// Where the strings have gone that a page's views or dictionary codes refer to. The fields are those of `ValuesJob`.
#[derive(Clone, Copy, Default)]
struct Referent {
    parameter: u64,
    origin: u64,
}

struct TiledPart<'a> {
    leaf: &'a Leaf,
    first_page: u32,
    pages: &'a [TiledPage],
}

#[derive(Default)]
struct TiledDecodeLaunches {
    rebuilt_tiles: Jobs<DeltaJob>,
    rebuilt_pages: Jobs<UnsplitJob>,
    layers: Jobs<LayerJob>,
    values: Jobs<ValuesJob>,
    converted_values: Jobs<ValuesJob>,
    offsets: Jobs<StringsJob>,
    strings: Jobs<StringsJob>,
    moves: Jobs<MoveJob>,
    text: TextChecks,
}

/// `place_of_parts` has an index into `places` for each part.
pub fn decode(
    indexed: &Indexed,
    sizes: Sizes,
    places: &mut [Place],
    place_of_parts: &[u32],
    work: &mut Work,
) -> Result<()> {
    let mut launches = TiledDecodeLaunches::default();
    let mut flat = FlatDecodeLaunches::new(&indexed.flat, sizes);
    for (part, &place) in indexed.parts.iter().zip(place_of_parts) {
        let (leaf, place) = (part.chunk.leaf, &mut places[place as usize]);
        if let Some(pages) = part.flat_pages.clone() {
            flat.add(leaf, pages, place, work);
            continue;
        }
        let part = TiledPart { leaf, first_page: part.first_page, pages: indexed.tiled_pages(part) };
        launches.add_layers(&part, place, sizes, work);
        launches.add_values(&part, place, sizes, work)?;
        for (depth, first_slot) in place.first_slots.iter_mut().enumerate() {
            *first_slot += part.pages.iter().map(|page| page.num_slots(depth, sizes)).sum::<u64>();
        }
    }
    for place in places.iter().filter(|place| place.ends_leaf) {
        for LayerPlace { offsets, depth, .. } in place.layers.iter().filter(|layer| layer.offsets.width > 0) {
            let width = offsets.width.into();
            let closing = offsets.bytes.slice(place.first_slots[*depth] * width, width);
            fill(&mut launches.moves, closing, place.first_slots[depth + 1]);
        }
    }
    flat.launch(work)?;
    work.launch(kernels::rebuild_delta_strings, launches.rebuilt_tiles)?;
    work.launch(kernels::adopt_plain_values, launches.rebuilt_pages)?;
    work.launch(kernels::write_layers, launches.layers)?;
    work.launch(kernels::write_values, launches.values)?;
    work.launch(kernels::convert_values, launches.converted_values)?;
    work.launch(kernels::write_offsets, launches.offsets)?;
    work.launch(kernels::copy_strings, launches.strings)?;
    work.launch(kernels::move_items, launches.moves)?;
    launches.text.launch(work)
}

impl TiledDecodeLaunches {
    fn add_layers(&mut self, part: &TiledPart, place: &mut Place, sizes: Sizes, work: &mut Work) {
        for (layer, to) in part.leaf.layers.iter().zip(&mut place.layers) {
            let depth = to.depth;
            let is_list = layer.offset_bytes.is_some();
            if layer.valid_level.is_none() && !is_list {
                continue;
            }
            let mut job = LayerJob {
                validity: to.validity.cast(),
                offsets: to.offsets.bytes,
                null_count: *to.null_count.get_or_insert_with(|| work.results(1)),
                first_slot: place.first_slots[depth],
                first_child: if is_list { place.first_slots[depth + 1] } else { 0 },
                page: 0,
                depth: layer.depth.into(),
                valid_level: layer.valid_level.unwrap_or(0).into(),
                offset_bytes: to.offsets.width,
            };
            for (page, number) in part.pages.iter().zip(part.first_page..).filter(|(page, _)| !page.is_dictionary) {
                self.layers.push_tiled(LayerJob { page: number, ..job }, page.num_levels.into(), TILE_VALUES);
                job.first_slot += page.num_slots(depth, sizes);
                job.first_child += if is_list { page.num_slots(depth + 1, sizes) } else { 0 };
            }
        }
    }

    fn add_values(&mut self, part: &TiledPart, place: &mut Place, sizes: Sizes, work: &mut Work) -> Result<()> {
        let leaf = part.leaf;
        let depth = leaf.max_repetition as usize;
        let mut first_slot = place.first_slots[depth];
        let mut of_dictionary = Referent::default();
        for (page, number) in part.pages.iter().zip(part.first_page..) {
            let Place { first_entry, first_byte, .. } = *place;
            let num_slots = page.num_slots(depth, sizes);
            let view_source = if page.uses_dictionary { None } else { place.view_sources.next() };
            let source = self.add_source(page, number, view_source.as_ref().map(|source| source.to), sizes, work)?;
            if !page.uses_dictionary {
                self.text.add(leaf, number, source);
            }

            let mut found_at = match view_source {
                Some(view) => Referent {
                    parameter: u64::from(view.buffer) << 32 | u64::from(view.offset),
                    origin: source.address,
                },
                None => Referent { parameter: first_entry, origin: 0 },
            };
            if page.is_dictionary {
                of_dictionary = found_at;
            } else if page.uses_dictionary {
                found_at = of_dictionary;
            }

            if page.copies_strings() {
                let dense = leaf.output == Output::Dictionary;
                let (first, count) =
                    if dense { (first_entry, page.num_entries(sizes)) } else { (first_slot, num_slots) };
                let offsets = place.string_offsets;
                let num_bytes = page.string_bytes(sizes);
                let width = u64::from(offsets.width);
                let job = StringsJob {
                    tile_bytes: page.tile_bytes,
                    offsets: offsets.bytes.slice(first * width, (count + 1) * width),
                    sources: work.scratch(count)?,
                    data: place.string_data.slice(first_byte, num_bytes),
                    first_byte,
                    page: number,
                    offset_bytes: offsets.width,
                    dense: dense.into(),
                };
                self.offsets.push_tiled(job, page.num_levels.into(), TILE_VALUES);
                self.strings.push_tiled(job, if num_bytes > 0 { first_byte % 16 + num_bytes } else { 0 }, TILE_BYTES);
                place.first_byte += num_bytes;
                place.first_entry += if dense { count } else { 0 };
            }

            let (conversion, width, parameter) = match leaf.output {
                _ if page.is_dictionary => continue,
                Output::Boolean => (Conversion::Boolean, 0, 0),
                Output::Fixed { conversion, width, parameter } => (conversion.into(), width, parameter),
                Output::Views => (Conversion::View, 16, found_at.parameter),
                Output::Dictionary => (Conversion::Code, 4, found_at.parameter),
                Output::Null | Output::Strings { .. } => {
                    first_slot += num_slots;
                    continue;
                }
            };
            let output = place.values;
            let origin = found_at.origin;
            let job = ValuesJob { output, origin, first_slot, parameter, page: number, conversion, width, reserved: 0 };
            let jobs = match conversion {
                Conversion::SignExtend | Conversion::BigEndian | Conversion::Int96 => &mut self.converted_values,
                _ => &mut self.values,
            };
            jobs.push_tiled(job, page.num_levels.into(), TILE_VALUES);
            first_slot += num_slots;
        }
        Ok(())
    }

    /// The bytes that hold a page's values. If views are to point at them, they get a copy in `kept`.
    fn add_source(
        &mut self,
        page: &TiledPage,
        number: u32,
        kept: Option<Span<u8>>,
        sizes: Sizes,
        work: &mut Work,
    ) -> Result<Span<u8>> {
        let mut source = page.body;
        if let Some(job) = page.to_rebuild() {
            source = work.scratch(page.source_bytes(sizes))?;
            self.rebuilt_tiles.push_tiled(DeltaJob { rebuilt: source, ..job }, page.num_levels.into(), TILE_VALUES);
            self.rebuilt_pages.push(UnsplitJob { plain: source, page: number.into() });
        }
        if let Some(kept) = kept {
            move_items(&mut self.moves, Movement::Bytes, source, kept, 0, source.len);
        }
        Ok(source)
    }
}
