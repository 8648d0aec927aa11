//! Footers, schemas and page headers: the plan of a read, as plain data that both engines share.

mod annotation;
mod chunk;
mod codec;
mod file;
mod footer;
mod layout;
mod leaf_type;
pub mod metadata;
mod pages;
mod schema;
mod stored_schema;
pub mod thrift;

use std::mem::take;
use std::sync::atomic::AtomicU64;

pub use chunk::Chunk;
pub use codec::decompress_page;
use file::ParquetFile;
pub use layout::{Layer, Layout, Leaf, Node, Output, Shape};
pub use leaf_type::{decimal_too_wide, int96_out_of_range};
pub use pages::{Encoding, PageHeader, PageKind, Walker};
pub use schema::SchemaOptions;

use crate::error::{Result, bail};
use crate::source::{self, Input, Source};
use crate::threads;

pub struct ScanOptions {
    pub schema: SchemaOptions,
    pub columns: Option<Vec<String>>,
    /// A list for each file.
    pub row_groups: Option<Vec<Vec<i64>>>,
    pub verify_checksums: bool,
    /// Above this many bytes or elements, a column takes 64-bit offsets.
    pub narrow_limit: u64,
    /// Overrides the size of the GPU engine's waves.
    pub wave_bytes: Option<u64>,
}

/// What an engine has been through.
#[derive(Default)]
pub struct Counts {
    pub pages: AtomicU64,
    pub waves: AtomicU64,
    pub host_decompressed_pages: AtomicU64,
}

pub struct Scan {
    files: Vec<ParquetFile>,
    /// The file and the index in it of each row group to read.
    row_groups: Vec<(usize, usize)>,
    pub layout: Layout,
    pub num_rows: u64,
    pub verify_checksums: bool,
    narrow_limit: u64,
}

impl Scan {
    pub fn new(inputs: Vec<Input>, options: &ScanOptions) -> Result<Self> {
        const MOST_OPEN_FILES: usize = 32;
        const SMALL_FILE_BYTES: u64 = 512 << 10;
        let inputs = source::expand(inputs)?;
        let num_files = inputs.len();
        let wants_all = num_files == 1 && options.columns.is_none() && options.row_groups.is_none();
        let files = threads::map(inputs, num_files > 4, |input| {
            let mut source = Source::open(input)?;
            if wants_all && source.len <= SMALL_FILE_BYTES {
                source.load()?;
            }
            let mut file = ParquetFile::new(source)?;
            if num_files > MOST_OPEN_FILES {
                file.source.close();
            }
            Ok(file)
        })?;

        let layout = files[0].layout(options)?;
        for file in files[1..].iter().filter(|file| !file.has_schema_of(&files[0])) {
            if !file.layout(options)?.reads_like(&layout) {
                let (first, other) = (files[0].source.name(), file.source.name());
                bail!(Unsupported, "{first} and {other} have different schemas, which cannot be merged yet");
            }
        }
        let row_groups = choose_row_groups(&files, options.row_groups.as_deref())?;
        let mut num_rows = 0u64;
        for &(file, index) in &row_groups {
            let total = u64::try_from(files[file].footer.row_groups[index].num_rows).map(|rows| num_rows + rows);
            match total {
                Ok(total) if total < 1 << 48 => num_rows = total,
                _ => bail!(Corrupt, "{}: row group {index} has an absurd number of rows", files[file].source.name()),
            }
        }
        let ScanOptions { verify_checksums, narrow_limit, .. } = *options;
        Ok(Self { files, row_groups, layout, num_rows, verify_checksums, narrow_limit })
    }

    /// The column chunks that hold something to decode, by row group and then in the order of their bytes.
    pub fn chunks(&self) -> Result<Vec<Chunk<'_>>> {
        let leaves = self.layout.leaves.iter().enumerate();
        let mut leaves: Vec<_> = leaves.filter(|(_, leaf)| self.verify_checksums || !leaf.is_only_nulls()).collect();
        leaves.sort_by_key(|(_, leaf)| leaf.column);
        let mut chunks = Vec::with_capacity(leaves.len() * self.row_groups.len());
        for &(file, row_group) in &self.row_groups {
            if self.files[file].footer.row_groups[row_group].num_rows > 0 {
                for &(leaf_index, leaf) in &leaves {
                    chunks.push(Chunk::new(&self.files[file], row_group, leaf_index, leaf)?);
                }
            }
        }
        Ok(chunks)
    }

    /// The bytes of an offset that must reach `largest`, in a type whose offsets have `least`.
    pub fn offset_bytes(&self, least: u32, largest: u64) -> u32 {
        if largest > self.narrow_limit { 8 } else { least }
    }

    pub fn rows_of_column(&self, _column: usize) -> u64 {
        self.num_rows
    }

    pub fn num_row_groups(&self) -> usize {
        self.row_groups.len()
    }

    pub fn bytes_read(&self) -> u64 {
        self.files.iter().map(|file| file.source.bytes_read()).sum()
    }

    /// Names the input, for a problem that belongs to no single chunk.
    pub fn name(&self) -> String {
        let first = self.files[0].source.name();
        if self.files.len() == 1 { first.to_string() } else { format!("{first} and {} more", self.files.len() - 1) }
    }
}

impl Drop for Scan {
    fn drop(&mut self) {
        if self.layout.leaves.len() * self.files.len() >= Layout::WIDE / 4 {
            let footers: Vec<_> = self.files.iter_mut().map(|file| take(&mut file.footer)).collect();
            threads::drop_later((footers, take(&mut self.layout.columns), take(&mut self.layout.leaves)));
        }
    }
}

fn choose_row_groups(files: &[ParquetFile], wanted: Option<&[Vec<i64>]>) -> Result<Vec<(usize, usize)>> {
    let count = |file: usize| files[file].footer.row_groups.len();
    let Some(wanted) = wanted else {
        return Ok((0..files.len()).flat_map(|file| (0..count(file)).map(move |index| (file, index))).collect());
    };
    if wanted.len() != files.len() {
        bail!(Argument, "row_groups needs a list for each of the {} files, and has {}", files.len(), wanted.len());
    }
    let chosen = wanted.iter().enumerate().flat_map(|(file, indices)| indices.iter().map(move |&index| (file, index)));
    chosen
        .map(|(file, index)| match usize::try_from(index) {
            Ok(index) if index < count(file) => Ok((file, index)),
            _ => bail!(Argument, "{}: there is no row group {index} among {}", files[file].source.name(), count(file)),
        })
        .collect()
}
