//! The files of a read with their footers, and the columns that they do not store.

use std::mem::take;
use std::sync::Arc;

use super::category_order::Disagreements;
use super::file_column::FileColumn;
use super::fixed_schema::FixedSchema;
use super::page_cache::PageCache;
use super::row_selection::RowSelection;
use crate::error::{Error, Result, bail};
use crate::format::encryption::Keys;
use crate::format::file::ParquetFile;
use crate::format::schema::convert::SchemaOptions;
use crate::format::schema::projection::Projection;
use crate::io::{self, Input, Source};
use crate::runtime::threads;

#[derive(Clone)]
pub struct Options {
    pub schema: SchemaOptions,
    /// Sets `schema.reads_geoarrow`. It calls Python, so it is asked only if some file has geometry.
    pub is_geoarrow_registered: fn() -> Result<bool>,
    pub keys: Option<Arc<Keys>>,
    pub verify_checksums: bool,
    /// Whether a file of no bytes has no rows, as Spark and Polars have it for the files of a folder.
    pub allows_empty_files: bool,
    /// Above this many bytes or elements, a column takes 64-bit offsets.
    pub narrow_limit: u64,
    /// Overrides the size of the GPU engine's waves.
    pub wave_bytes: Option<u64>,
}

/// What decides the columns of a result, besides the files.
#[derive(Clone, Default)]
pub struct ColumnOptions {
    pub schema: Option<Arc<FixedSchema>>,
    pub row_index_name: Option<String>,
    /// Whether a column that some file lacks is null there.
    pub inserts_missing: bool,
}

pub struct Dataset {
    /// At least one.
    pub files: Vec<ParquetFile>,
    pub options: Options,
    pub file_columns: Vec<FileColumn>,
    pub column_options: ColumnOptions,
    pub pages: PageCache,
    pub(super) category_orders: Disagreements,
}

/// What the files are opened for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    ReadAll,
    ReadSome,
    /// The footers keep their statistics.
    Scan,
}

impl Dataset {
    pub fn open(inputs: Vec<Input>, mut options: Options, purpose: Purpose) -> Result<Self> {
        const SMALL_FILE_BYTES: u64 = 512 << 10;
        const TINY_FILE_BYTES: u64 = 32 << 10;
        const MOST_LOADED_BYTES: u64 = 256 << 20;
        let num_files = inputs.len();
        let is_iceberg = inputs.iter().any(|input| input.name().ends_with(".metadata.json"));
        if num_files == 0 {
            bail!(Argument, "the list of sources is empty");
        }
        // A tiny file costs less to keep than to open again and check, as long as all of them together are small.
        let most_loaded_bytes = match num_files {
            1 => SMALL_FILE_BYTES,
            _ => TINY_FILE_BYTES.min(MOST_LOADED_BYTES / num_files as u64),
        };
        let open = |mut source: Source| {
            if purpose == Purpose::ReadAll && source.len <= most_loaded_bytes {
                source.load()?;
            }
            let advice = (num_files > 1).then(|| advice_for(source.name(), is_iceberg)).flatten();
            // Merging the schemas of several files may need their statistics.
            let mut file = match source.len {
                0 if options.allows_empty_files => ParquetFile::without_rows(source),
                _ => ParquetFile::new(source, options.keys.as_ref(), purpose == Purpose::Scan || num_files > 1)
                    .map_err(|error| advised(error, advice))?,
            };
            file.source.settle(num_files);
            Ok(file)
        };
        let files = io::open_all(inputs, purpose == Purpose::ReadAll, open)?;
        if files.iter().any(|file| file.footer.has_geometry) {
            options.schema.reads_geoarrow = (options.is_geoarrow_registered)()?;
        }
        // A scan may go on to open other partitions.
        if purpose != Purpose::Scan {
            check_not_all_empty(&files)?;
        }
        Ok(Self {
            files,
            options,
            file_columns: vec![],
            column_options: ColumnOptions::default(),
            pages: PageCache::default(),
            category_orders: Disagreements::default(),
        })
    }

    /// All row groups, or a list of them for each file.
    pub fn selections(&self, wanted: Option<&[Vec<i64>]>) -> Result<Vec<RowSelection>> {
        let num_files = self.files.len();
        if let Some(wanted) = wanted.filter(|wanted| wanted.len() != num_files) {
            bail!(Argument, "row_groups needs a list for each of the {num_files} files, and has {}", wanted.len());
        }
        let mut selections = Vec::new();
        let mut first_index = 0;
        for (file, ParquetFile { source, footer, .. }) in self.files.iter().enumerate() {
            let before = selections.len();
            for (row_group, group) in footer.row_groups.iter().enumerate() {
                let Some(len) = u64::try_from(group.num_rows).ok().filter(|len| first_index + len < 1 << 48) else {
                    bail!(Corrupt, "{}: row group {row_group} has an absurd number of rows", source.name());
                };
                selections.push(RowSelection::whole(file, row_group, len, first_index));
                first_index += len;
            }
            if let Some(wanted) = wanted {
                let own = selections.split_off(before);
                for &index in &wanted[file] {
                    let Some(selection) = own.get(index as usize) else {
                        bail!(Argument, "{}: there is no row group {index} among {}", source.name(), own.len());
                    };
                    selections.push(selection.clone());
                }
            }
        }
        Ok(selections)
    }

    pub fn local_footer_bytes(&self) -> u64 {
        self.files.iter().filter(|file| !file.source.is_remote()).map(|file| file.footer_bytes).sum()
    }

    /// Whether each later file `is_like` the first. Many files are compared by many threads.
    pub fn are_all_files(&self, is_like: impl Fn(&ParquetFile, &ParquetFile) -> bool + Sync) -> bool {
        let batches = self.files[1..].chunks(256).collect();
        let are_alike = threads::map(batches, true, |files| Ok(files.iter().all(|file| is_like(file, &self.files[0]))));
        are_alike.is_ok_and(|are_alike| !are_alike.contains(&false))
    }

    pub fn is_remote(&self) -> bool {
        self.files.iter().any(|file| file.source.is_remote())
    }
}

pub fn check_not_all_empty(files: &[ParquetFile]) -> Result<()> {
    if files.len() > 1 && files.iter().all(|file| file.source.len == 0) {
        bail!(Corrupt, "{}: the file is empty, and so are all others", files[0].source.name());
    }
    Ok(())
}

/// What to do about one of several files, should it turn out not to be Parquet.
fn advice_for(name: &str, is_in_iceberg_table: bool) -> Option<&'static str> {
    match name.ends_with(".parquet") {
        true => None,
        false if name.contains("deletion_vector_") => {
            Some("the folder holds a Delta table, so read it with read_delta or scan_delta")
        }
        false if is_in_iceberg_table => {
            Some("the folder holds an Iceberg table, so read it with read_iceberg or scan_iceberg")
        }
        false => {
            Some("to leave out other files, use a pattern such as \"folder/*.parquet\" or \"folder/**/*.parquet\"")
        }
    }
}

fn advised(error: Error, advice: Option<&str>) -> Error {
    match (error, advice) {
        (Error::Corrupt(cause), Some(advice)) => Error::Corrupt(format!("{cause}; {advice}")),
        (error, _) => error,
    }
}

impl Drop for Dataset {
    fn drop(&mut self) {
        let num_leaves = self.files[0].footer.columns.last().map_or(0, |column| column.leaves.end);
        // A row group is freed far sooner than a file's schema is.
        let num_lists = self.files.len().max(self.files[0].footer.row_groups.len() / 16);
        if num_leaves * num_lists >= Projection::WIDE / 4 {
            // A descriptor or an object of Python is let go of before the call returns.
            match self.files.iter().all(|file| file.source.holds_only_memory()) {
                true => threads::drop_later(take(&mut self.files)),
                false => {
                    threads::drop_later(self.files.iter_mut().map(|file| take(&mut file.footer)).collect::<Vec<_>>())
                }
            }
        }
    }
}
