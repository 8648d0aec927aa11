//! One file and its footer.

use super::footer::{Footer, encrypted};
use super::layout::Layout;
use super::{ScanOptions, schema};
use crate::error::{Result, bail};
use crate::source::{Source, Window};

pub struct ParquetFile {
    pub source: Source,
    pub footer: Footer,
}

impl ParquetFile {
    pub fn new(source: Source) -> Result<Self> {
        Ok(Self { footer: read_footer(&source).map_err(|error| error.at(source.name()))?, source })
    }

    pub fn layout(&self, options: &ScanOptions) -> Result<Layout> {
        schema::layout(&self.footer, &options.schema, options.columns.as_deref())
            .map_err(|error| error.at(self.source.name()))
    }

    pub fn has_schema_of(&self, other: &Self) -> bool {
        self.footer.columns == other.footer.columns && self.footer.stored_schema() == other.footer.stored_schema()
    }
}

fn read_footer(source: &Source) -> Result<Footer> {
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
    crate::validate::limits::check_footer(footer_bytes)?;
    source.count_read(footer_bytes + 8);
    Footer::parse(window.peek(len - 8 - footer_bytes, footer_bytes as usize, len - 8)?)
}
