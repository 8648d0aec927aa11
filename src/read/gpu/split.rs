//! Plans the kernels that decompress a huge page of LZ4, gzip or zstd with many blocks.

use bytemuck::NoUninit;
use parquet::basic::CompressionCodec;

use super::schedule::Schedule;
use crate::cuda::abi::DecompressJob;
use crate::cuda::abi::split::*;
use crate::cuda::kernels::Kernel;
use crate::cuda::{Jobs, Span, Work, kernels};
use crate::error::Result;

/// Which pages of a wave are split, and how much of them is written at a time.
#[derive(Clone, Copy, Default)]
pub struct Splitting {
    plain_bytes: u64,
    is_late: bool,
    is_short: bool,
    least_band_bytes: u64,
}

impl Splitting {
    /// For a wave whose pages have `plain_bytes`. `is_late` says that little else runs, which could hide their latency.
    pub fn new(plain_bytes: u64, schedule: &Schedule, is_late: bool) -> Self {
        let least_band_bytes = (schedule.wave_weight / 4).clamp(256 << 10, 2 << 20);
        Self { plain_bytes, is_late, is_short: is_late && schedule.is_short, least_band_bytes }
    }

    /// Splitting costs throughput, so it pays only for a page whose one block would outlast the others, and for a small
    /// one only when little else runs.
    pub fn least_page_bytes(self, codec: CompressionCodec) -> u64 {
        const LEAST_BYTES: u64 = 192 << 10;
        let beside_others = (self.plain_bytes / 16).max(3 << 20);
        match codec {
            // Snappy's fragments need no origins, so they only halve the throughput.
            CompressionCodec::SNAPPY if self.is_late => LEAST_BYTES,
            CompressionCodec::SNAPPY => 2 << 20,
            // gzip's are decoded twice, which takes longer than the other waves of a long read do.
            CompressionCodec::GZIP if !self.is_short => beside_others,
            _ if self.is_late => (self.plain_bytes / 64).clamp(LEAST_BYTES, beside_others),
            _ => beside_others,
        }
    }

    /// The scratch memory for the origins of pages with `plain_bytes` in all. A band of 8 MiB gives each multiprocessor of
    /// an H100 a fragment. But origins take no more memory than the pages do, or than the wave may weigh.
    pub fn origin_bytes(self, plain_bytes: u64) -> u64 {
        let band_bytes = (plain_bytes / 4).clamp(self.least_band_bytes, 8 << 20);
        // Each page is padded to whole fragments.
        let needed_bytes = if plain_bytes == 0 { 0 } else { band_bytes.min(plain_bytes + plain_bytes / 2) };
        needed_bytes.next_multiple_of(FRAGMENT_BYTES.into()) * size_of::<u32>() as u64
    }
}

/// A page as one band that has no origins yet.
pub fn whole_band(output: Span<u8>, is_done: Span<u64>) -> Band {
    Band { output, origins: Span::EMPTY, is_done, start: 0 }
}

/// Writes the pages band by band. `job` gives the kernel's job for a band of the page with some index.
pub fn launch_bands<Job: NoUninit>(
    kernel: Kernel<Job>,
    pages: &[Band],
    job: impl Fn(usize, Band) -> Job,
    origins: Span<u32>,
    work: &mut Work,
) -> Result<()> {
    let mut pages = pages.iter().copied().enumerate().peekable();
    while pages.peek().is_some() {
        let mut fragments = Jobs::default();
        let mut tiles = Jobs::default();
        let mut free = origins;
        while let Some((index, rest)) = pages.peek_mut().filter(|_| free.len > 0) {
            let len = free.len.min(rest.output.len - rest.start);
            let band = Band { origins: free.take(len.next_multiple_of(FRAGMENT_BYTES.into())).slice(0, len), ..*rest };
            fragments.push_tiled(job(*index, band), len, FRAGMENT_BYTES);
            tiles.push_tiled(band, len, ORIGIN_TILE_BYTES);
            rest.start += len;
            pages.next_if(|(_, rest)| rest.start == rest.output.len);
        }
        work.launch(kernel, fragments)?;
        work.launch(kernels::resolve_origins, tiles)?;
    }
    Ok(())
}

pub fn launch_lz4(streams: &[DecompressJob], splitting: Splitting, work: &mut Work) -> Result<()> {
    let pages = split_pages(streams, LZ4_SECTION_BYTES, work)?;
    work.launch(kernels::lz4_measure, sections(&pages, 32))?;
    link_and_write(kernels::lz4_link, kernels::lz4_fragments, &pages, splitting, work)
}

pub fn launch_gzip(streams: &[DecompressJob], splitting: Splitting, work: &mut Work) -> Result<()> {
    let pages = split_pages(streams, GZIP_SECTION_BYTES, work)?;
    let sections = work.stage(sections(&pages, 1))?;
    work.launch_staged(kernels::gzip_find, sections);
    work.launch_staged(kernels::gzip_measure, sections);
    link_and_write(kernels::gzip_link, kernels::gzip_fragments, &pages, splitting, work)
}

fn split_pages(streams: &[DecompressJob], section_bytes: u32, work: &mut Work) -> Result<Vec<SplitPage>> {
    let split = |&stream: &DecompressJob| {
        Ok(SplitPage {
            stream,
            sections: work.scratch(stream.input.len.div_ceil(section_bytes.into()))?,
            checkpoints: work.scratch(stream.output.len.div_ceil(FRAGMENT_BYTES.into()))?,
            is_done: work.results(1),
        })
    };
    streams.iter().map(split).collect()
}

fn sections(pages: &[SplitPage], per_tile: u32) -> Jobs<SplitPage> {
    let mut jobs = Jobs::default();
    pages.iter().for_each(|&page| jobs.push_tiled(page, page.sections.len, per_tile));
    jobs
}

fn link_and_write(
    link: Kernel<SplitPage>,
    fragments: Kernel<FragmentsJob>,
    pages: &[SplitPage],
    splitting: Splitting,
    work: &mut Work,
) -> Result<()> {
    if pages.is_empty() {
        return Ok(());
    }
    work.launch(link, pages.iter().copied().collect())?;
    let bands: Vec<_> = pages.iter().map(|page| whole_band(page.stream.output, page.is_done)).collect();
    let origins = work.brief_scratch(splitting.origin_bytes(bands.iter().map(|page| page.output.len).sum()))?;
    launch_bands(fragments, &bands, |index, band| FragmentsJob { page: pages[index], band }, origins.cast(), work)
}
