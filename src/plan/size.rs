//! Estimates of the memory that rows take. They depend on the files alone.

use std::iter::Sum;
use std::ops::Add;

use arrow_array::Array;
use parquet::basic::CompressionCodec;

use super::columns::Origin;
use super::page_finder::LeafMaps;
use super::read_plan::ReadPlan;
use super::row_selection::RowSelection;
use crate::error::Result;
use crate::format::chunk::Chunk;
use crate::format::file::ParquetFile;
use crate::format::page_header::Walker;
use crate::format::page_header::{PageHeader, PageKind};
use crate::format::schema::projection::{Leaf, Output};
use crate::format::statistics::Statistics;
use crate::io::BufferedReader;
use crate::runtime::threads;
use crate::table::RowSet;
use crate::table::row_set::Form;

/// A footer may claim anything, and sums of this much cannot overflow.
const MOST: u64 = 1 << 52;

/// A measure of both time and scratch memory on a GPU, in bytes of upload.
pub fn weight(codec: CompressionCodec, stored_bytes: u64, plain_bytes: u64, num_levels: u64) -> u64 {
    // The sequences of zstd often take more scratch memory than their output.
    let scratch_bytes = if codec == CompressionCodec::ZSTD { 2 * plain_bytes } else { plain_bytes };
    stored_bytes + scratch_bytes / 4 + num_levels / 2 + 256
}

#[derive(Clone, Copy, Default)]
pub struct Size {
    pub stored: u64,
    pub decoded: u64,
    pub weight: u64,
    /// The weight of the largest page, if the pages are known.
    pub largest_page: u64,
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            stored: (self.stored + other.stored).min(MOST),
            decoded: (self.decoded + other.decoded).min(MOST),
            weight: (self.weight + other.weight).min(MOST),
            largest_page: self.largest_page.max(other.largest_page),
        }
    }
}

impl Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), Add::add)
    }
}

/// What some pages of one leaf hold.
#[derive(Clone, Copy)]
pub struct Extent {
    pub codec: CompressionCodec,
    pub rows: u64,
    pub levels: u64,
    /// Those that may refer to a dictionary.
    pub coded_levels: u64,
    pub stored_bytes: u64,
    pub plain_bytes: u64,
    pub largest_page: u64,
    pub string_bytes: Option<u64>,
}

impl Extent {
    pub const NOTHING: Self = Self {
        codec: CompressionCodec::UNCOMPRESSED,
        rows: 0,
        levels: 0,
        coded_levels: 0,
        stored_bytes: 0,
        plain_bytes: 0,
        largest_page: 0,
        string_bytes: None,
    };

    pub fn add_page(&mut self, stored_bytes: u64, plain_bytes: u64, levels: u64) {
        self.stored_bytes += stored_bytes;
        self.plain_bytes += plain_bytes;
        self.levels += levels;
        self.largest_page = self.largest_page.max(weight(self.codec, stored_bytes, plain_bytes, levels));
    }

    /// For a whole chunk whose pages are not known: the part that is decoded for some rows, if each of their ranges
    /// takes a page along.
    fn guess_part(self, rows: &RowSet) -> Self {
        /// The default of most writers.
        const USUAL_PAGE_BYTES: f64 = (1 << 20) as f64;
        let Form::Ranges(ranges) = rows.form() else { return self };
        let share =
            rows.len() as f64 / self.rows as f64 + ranges.len() as f64 * USUAL_PAGE_BYTES / self.plain_bytes as f64;
        self.part(share.min(1.0))
    }

    fn part(self, share: f64) -> Self {
        let part = |whole: u64| (whole as f64 * share) as u64;
        Self {
            rows: part(self.rows),
            levels: part(self.levels),
            coded_levels: part(self.coded_levels),
            stored_bytes: part(self.stored_bytes),
            plain_bytes: part(self.plain_bytes),
            string_bytes: self.string_bytes.map(part),
            ..self
        }
    }

    pub fn of_chunk(file: &ParquetFile, row_group: usize, leaf: &Leaf) -> Self {
        let group = &file.footer.row_groups[row_group];
        let (chunk, sane) = (file.footer.chunk(row_group, leaf.column), |number: i64| number.clamp(0, 1 << 48) as u64);
        let stated = || Statistics::of(&file.footer, row_group, leaf.column).string_bytes;
        Self {
            codec: chunk.codec().unwrap_or(CompressionCodec::UNCOMPRESSED),
            rows: sane(group.num_rows),
            levels: sane(chunk.num_levels),
            coded_levels: sane(chunk.num_levels),
            stored_bytes: sane(chunk.stored_bytes),
            plain_bytes: sane(chunk.uncompressed_bytes),
            largest_page: 0,
            string_bytes: matches!(leaf.output, Output::Strings { .. })
                .then(stated)
                .flatten()
                .filter(|&bytes| bytes > 0),
        }
    }

    /// Takes every entry of the dictionary to be as common as any other.
    pub fn guess_string_bytes(&self, dictionary: Option<PageHeader>) -> u64 {
        let entry_bytes = dictionary.map_or(0, |page| (page.plain_bytes / page.num_levels.max(1)).saturating_sub(3));
        self.plain_bytes.saturating_add(self.coded_levels.saturating_mul(entry_bytes.into()))
    }

    fn size(&self, leaf: &Leaf) -> Size {
        const USUAL_STRING_BYTES: u64 = 16;
        let Self { rows, levels, plain_bytes, .. } = *self;
        let slots = |depth: u8| if depth == 0 { rows } else { levels };
        let layers = leaf.layers.iter().map(|layer| {
            slots(layer.depth) * u64::from(8 * layer.offset_bytes.unwrap_or(0) + u32::from(layer.valid_level.is_some()))
                / 8
        });
        let values = match leaf.output {
            Output::Null => 0,
            Output::Boolean => levels / 8,
            Output::Fixed { width, .. } => levels.saturating_mul(width.into()),
            Output::Strings { offset_bytes } => {
                let bytes = self.string_bytes.unwrap_or(plain_bytes.max(USUAL_STRING_BYTES * levels));
                bytes.saturating_add(levels * u64::from(offset_bytes))
            }
            Output::Views => 16 * levels + plain_bytes,
            Output::Dictionary => 8 * levels + 2 * plain_bytes,
        };
        // Each buffer is padded to 256 bytes.
        let decoded = layers.sum::<u64>() + values.min(MOST) + 256 * (1 + leaf.layers.len() as u64);
        let weight = weight(self.codec, self.stored_bytes, plain_bytes, levels);
        Size { stored: self.stored_bytes, decoded, weight, largest_page: self.largest_page.min(weight) }
    }
}

/// How much may be read to estimate a size.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Footers,
    /// The page maps of partly selected row groups, which their decoding needs anyway.
    Pages,
    /// Also the header of a local dictionary, where the footer does not say how long the strings are.
    Dictionaries,
}

impl ReadPlan {
    /// Of all that is decoded for the row selection. `maps` are its own, unless only the footers are asked.
    pub fn size(&self, selection: &RowSelection, maps: &LeafMaps, detail: Detail) -> Result<Size> {
        let file = &self.dataset.files[selection.file];
        let schema_group = self.columns.schema_group(selection.file);
        let leaves = schema_group.projection.leaves.iter().enumerate().filter(|_| !selection.rows.is_empty());
        let of_leaf = |(index, leaf): (usize, &Leaf)| {
            if let Some(Some(map)) = maps.get(index) {
                let extent = map.extent(&map.runs(&selection.rows, false));
                let is_uncompressed = extent.codec == CompressionCodec::UNCOMPRESSED && extent.coded_levels == 0;
                let share = selection.num_rows() as f64 / extent.rows as f64;
                // Of such pages, only the wanted rows are read. A memory limit does not count on that.
                let has_excerpts = detail == Detail::Pages && is_uncompressed && leaf.stride > 0 && share < 1.0 / 16.0;
                return Ok(if has_excerpts { extent.part(1.0 / 16.0) } else { extent }.size(leaf));
            }
            let mut extent = Extent::of_chunk(file, selection.row_group, leaf);
            let is_unknown = extent.string_bytes.is_none() && matches!(leaf.output, Output::Strings { .. });
            if detail == Detail::Dictionaries && is_unknown && !file.source.is_remote() {
                let chunk = Chunk::new(file, selection.row_group, index, leaf)?;
                let first = Walker::new(&chunk).next(&chunk, &mut BufferedReader::new(chunk.source))?;
                extent.string_bytes =
                    Some(extent.guess_string_bytes(first.filter(|page| page.kind == PageKind::Dictionary)));
            }
            if detail == Detail::Footers && !selection.is_whole() {
                extent = extent.guess_part(&selection.rows);
            }
            Ok(extent.size(leaf))
        };
        let stored: Size = leaves.map(of_leaf).sum::<Result<_>>()?;
        if schema_group.is_result() {
            return Ok(stored);
        }
        let added_row_bytes =
            self.columns.origins.iter().zip(&self.columns.fields).enumerate().map(|(column, (origin, field))| {
                let width = field.data_type().primitive_width().unwrap_or(4) as u64;
                match (*origin, schema_group.place(column)) {
                    (Origin::File(index), _) if field.data_type().is_string() => {
                        let values = &self.dataset.file_columns[index].values;
                        width + (values.get_buffer_memory_size() / values.len().max(1)) as u64
                    }
                    (_, Some(place))
                        if schema_group.projection.columns[place]
                            .field
                            .data_type()
                            .equals_datatype(field.data_type()) =>
                    {
                        0
                    }
                    _ => width,
                }
            });
        let decoded = selection.num_rows().saturating_mul(added_row_bytes.sum()).min(MOST);
        Ok(stored + Size { decoded, ..Size::default() })
    }

    pub fn sizes(&self, selections: &[RowSelection], detail: Detail) -> Result<Vec<Size>> {
        let maps = match detail {
            Detail::Footers => vec![Vec::new(); selections.len()],
            _ => self.page_maps(selections)?,
        };
        let is_much =
            selections.len() * self.columns.fields.len() >= if detail == Detail::Dictionaries { 64 } else { 8192 };
        threads::map(selections.iter().zip(&maps).collect(), is_much, |(selection, maps)| {
            self.size(selection, maps, detail)
        })
    }

    /// What the selection's row group stores of each column.
    pub fn stored_column_bytes(&self, selection: &RowSelection) -> Vec<u64> {
        let file = &self.dataset.files[selection.file];
        let schema_group = self.columns.schema_group(selection.file);
        let mut leaves = schema_group.projection.leaves.iter().filter(|_| selection.rows_in_group > 0);
        let of_leaf = |leaf| Extent::of_chunk(file, selection.row_group, leaf).stored_bytes;
        let of_place = |&num_leaves: &usize| leaves.by_ref().take(num_leaves).map(of_leaf).fold(0, u64::saturating_add);
        let of_places: Vec<_> = schema_group.projection.leaf_counts.iter().map(of_place).collect();
        (0..self.columns.fields.len())
            .map(|column| schema_group.place(column).map_or(0, |place| of_places[place]))
            .collect()
    }

    /// A rough size of a row with all its columns, so it does not depend on those that are selected.
    pub fn stored_row_bytes(&self) -> f64 {
        let groups = self.selections.iter().map(|one| &self.dataset.files[one.file].footer.row_groups[one.row_group]);
        let num_bytes: f64 = groups.clone().map(|group| group.rough_bytes()).sum();
        num_bytes / groups.map(|group| group.num_rows as f64).sum::<f64>().max(1.0)
    }
}
