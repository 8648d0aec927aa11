//! Collects the pages that the `parquet` crate makes, and gives them our headers, which can hold a checksum.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use parquet::basic::{Encoding, PageType};
use parquet::column::page_store::{PageKey, PageStore, PageStoreArgs, PageStoreFactory};
use parquet::errors::ParquetError;

use crate::error::Result;
use crate::format::raw_header;
use crate::runtime::host_room::make_host_room;
use crate::table::Buffer;
use crate::write::metadata::page_header::{NewPageHeader, WrittenPage};
use crate::write::plan::WritePlan;

/// Smaller pages are joined, so that the sink gets few pieces. A copy of larger ones would double a chunk's memory.
const LARGE_PAGE_BYTES: usize = 512 << 10;
/// The longest header that is written.
const HEADER_BYTES: usize = 64;

/// Headers and bodies in turn. The dictionary comes when it is complete.
#[derive(Clone, Debug, Default)]
pub struct Pages(Arc<Mutex<Vec<Bytes>>>);

impl PageStoreFactory for Pages {
    fn create(&self, _: &PageStoreArgs) -> Result<Box<dyn PageStore>, ParquetError> {
        Ok(Box::new(self.clone()))
    }
}

impl PageStore for Pages {
    fn put(&mut self, bytes: Bytes) -> Result<PageKey, ParquetError> {
        let mut blobs = self.0.lock();
        blobs.push(bytes);
        Ok(PageKey::new(blobs.len() as u64 - 1))
    }

    fn take(&mut self, key: PageKey) -> Result<Bytes, ParquetError> {
        Ok(self.0.lock()[key.get() as usize].clone())
    }
}

impl Pages {
    /// Drops the first data pages, which must have come before the dictionary.
    pub fn skip(&self, num_pages: usize) {
        self.0.lock().drain(..2 * num_pages);
    }

    /// The chunk's bytes, and its pages in their order there.
    pub fn join(self, plan: &WritePlan) -> Result<(Vec<Buffer>, Vec<WrittenPage>)> {
        let blobs = std::mem::take(&mut *self.0.lock());
        let parse = |[header, body]: &[Bytes; 2]| {
            let header = parse_header(header).expect("the parquet crate writes valid page headers");
            (NewPageHeader { crc: plan.page_checksums.then(|| crc32fast::hash(body)), ..header }, body.clone())
        };
        let mut pages: Vec<_> = blobs.as_chunks().0.iter().map(parse).collect();
        drop(blobs);
        pages.sort_by_key(|(header, _)| !header.is_dictionary());
        let is_copied = |body: &Bytes| body.len() < LARGE_PAGE_BYTES;
        let copied_bytes = pages.iter().filter(|(_, body)| is_copied(body)).map(|(_, body)| body.len()).sum::<usize>();
        make_host_room(pages.iter().map(|(_, body)| body.len() as u64).sum())?;
        let has_large_pages = !pages.iter().all(|(_, body)| is_copied(body));
        let mut run = Vec::with_capacity(if has_large_pages { 0 } else { copied_bytes + pages.len() * HEADER_BYTES });
        let mut buffers = Vec::new();
        let mut written = Vec::new();
        for (header, body) in pages {
            written.push(header.write(plan, &mut run));
            if is_copied(&body) {
                run.extend_from_slice(&body);
            } else {
                buffers.extend([Buffer::Host(std::mem::take(&mut run).into()), Buffer::Host(body.into())]);
            }
        }
        buffers.extend((!run.is_empty()).then(|| Buffer::Host(run.into())));
        Ok((buffers, written))
    }
}

fn parse_header(bytes: &[u8]) -> Option<NewPageHeader> {
    let (raw, _) = raw_header::parse(bytes).ok()?;
    Some(NewPageHeader {
        page_type: *PageType::VARIANTS.iter().find(|&&known| Some(known as i32) == raw.page_type)?,
        uncompressed_page_size: raw.uncompressed_page_size?,
        compressed_page_size: raw.compressed_page_size?,
        crc: None,
        num_values: raw.num_values?,
        encoding: *Encoding::VARIANTS.iter().find(|&&known| Some(known as i32) == raw.encoding)?,
        num_nulls: raw.num_nulls.unwrap_or(0),
        num_rows: raw.num_rows.unwrap_or(0),
        definition_levels_byte_length: raw.definition_levels_byte_length.unwrap_or(0),
        repetition_levels_byte_length: raw.repetition_levels_byte_length.unwrap_or(0),
        is_compressed: !raw.is_left_uncompressed,
    })
}
