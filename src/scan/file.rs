//! One file and its footer.

use parquet::file::metadata::{
    ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader, ParquetStatisticsPolicy,
};

use super::layout::Layout;
use super::{ScanOptions, schema, thrift};
use crate::error::{Error, Result, bail};
use crate::source::{Source, Window};

pub struct ParquetFile {
    pub source: Source,
    pub metadata: ParquetMetaData,
    /// parquet-mr before 1.2.9 left the dictionary page's header out of a chunk's size.
    pub understates_chunks: bool,
}

impl ParquetFile {
    pub fn new(source: Source) -> Result<Self> {
        let metadata = with_footer(&source, |footer| {
            source.count_read(footer.len() as u64 + 8);
            let options = ParquetMetaDataOptions::new()
                .with_column_stats_policy(ParquetStatisticsPolicy::SkipAll)
                .with_encoding_stats_policy(ParquetStatisticsPolicy::SkipAll)
                .with_size_stats_policy(ParquetStatisticsPolicy::SkipAll);
            ParquetMetaDataReader::decode_metadata_with_options(footer, Some(&options))
                .map_err(|cause| Error::Corrupt(format!("the footer is damaged: {cause}")))
        })
        .map_err(|error| explain(&source, error).at(source.name()))?;
        let writer = metadata.file_metadata().created_by().and_then(|writer| writer.strip_prefix("parquet-mr"));
        let understates_chunks = writer.is_some_and(|version| {
            let numbers = version.split(|c: char| !c.is_ascii_digit()).filter_map(|part| part.parse::<u32>().ok());
            numbers.lt([1, 2, 9])
        });
        Ok(Self { source, metadata, understates_chunks })
    }

    pub fn layout(&self, options: &ScanOptions) -> Result<Layout> {
        schema::layout(self.metadata.file_metadata(), &options.schema, options.columns.as_deref())
            .map_err(|error| error.at(self.source.name()))
    }

    pub fn has_schema_of(&self, other: &Self) -> bool {
        let (own, other) = (self.metadata.file_metadata(), other.metadata.file_metadata());
        own.schema().get_fields() == other.schema().get_fields() && schema::stored(own) == schema::stored(other)
    }
}

/// Encrypted columns under a plain footer look like damage, until the footer is asked.
pub fn explain(source: &Source, error: Error) -> Error {
    const ENCRYPTION_ALGORITHM: i16 = 8;
    let is_encrypted = |footer: &[u8]| Ok(thrift::has_field(footer, ENCRYPTION_ALGORITHM));
    match error {
        Error::Corrupt(_) if with_footer(source, is_encrypted).unwrap_or(false) => encrypted(),
        other => other,
    }
}

fn encrypted() -> Error {
    Error::Unsupported("the data is encrypted, which is not supported; decrypt it with pyarrow first".into())
}

fn with_footer<T>(source: &Source, read: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    const TAIL_BYTES: u64 = 8 << 10;
    let len = source.len;
    match len {
        0 => bail!(Corrupt, "the file is empty"),
        1..12 => bail!(Corrupt, "this is not a Parquet file: it has only {len} bytes"),
        _ => {}
    }
    let mut window = Window::new(source);
    let tail = window.peek(len.saturating_sub(TAIL_BYTES), TAIL_BYTES as usize, len)?;
    let [a, b, c, d, magic @ ..] = *tail.last_chunk::<8>().unwrap();
    match &magic {
        b"PAR1" => {}
        b"PARE" => return Err(encrypted()),
        _ if window.peek(0, 4, len)?.starts_with(b"PAR1") => {
            bail!(Corrupt, "the footer is missing, so the file is truncated or is still being written")
        }
        _ => bail!(Corrupt, "this is not a Parquet file: it does not end in \"PAR1\""),
    }
    let footer_bytes = u64::from(u32::from_le_bytes([a, b, c, d]));
    if footer_bytes > len - 8 {
        bail!(Corrupt, "the footer claims {footer_bytes} bytes, but the file has {len}; it is damaged or truncated");
    }
    read(window.peek(len - 8 - footer_bytes, footer_bytes as usize, len - 8)?)
}
