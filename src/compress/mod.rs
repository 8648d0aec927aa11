//! Compresses pages with kernels.
//!
//! `start` finds the matches and adds up what they will take, and `gather` writes each stream straight to its place.
//! A stream depends only on its page's bytes and on `value_bytes`.

use parquet::basic::Compression;

use crate::cuda::abi::compress::{CompressJob, FRAGMENT_BYTES, LONG_MATCH_BYTES, MIN_MATCH_BYTES, PIECE_BYTES};
use crate::cuda::kernels::Kernel;
use crate::cuda::kernels::compress::*;
use crate::cuda::{Jobs, Span, Work};
use crate::error::{Result, bail};

pub struct Page {
    /// Under 2 GiB, with `PAGE_PADDING` readable bytes on both sides. They must not change until `gather` has run.
    pub bytes: Span<u8>,
    /// A hint: the width of PLAIN values, or 0.
    pub value_bytes: u32,
}

pub struct Compressed {
    /// Each page's compressed size, once the launches have run.
    pub sizes: Span<u64>,
    jobs: Vec<CompressJob>,
    codec: Compression,
}

/// The kernels that find a codec's matches, size its stream and write it.
fn stages(codec: Compression) -> Result<[Kernel<CompressJob>; 3]> {
    match codec {
        Compression::SNAPPY => Ok([find_snappy_matches, size_snappy, write_snappy]),
        Compression::LZ4_RAW => Ok([find_lz4_matches, size_lz4, write_lz4]),
        _ => bail!(Unsupported, "no kernels compress with {codec}"),
    }
}

pub fn has_kernels(codec: Compression) -> bool {
    stages(codec).is_ok()
}

/// Queues the launches that compress `pages`, and does not wait.
pub fn start(codec: Compression, pages: &[Page], work: &mut Work) -> Result<Compressed> {
    let [find, size, _] = stages(codec)?;
    let sizes = work.scratch(pages.len() as u64)?;
    let pieces = scratch_for_each(pages, PIECE_BYTES, work)?;
    let places = scratch_for_each(pages, MIN_MATCH_BYTES, work)?;
    let lengths = scratch_for_each(pages, MIN_MATCH_BYTES, work)?;
    let long_lengths = scratch_for_each(pages, LONG_MATCH_BYTES, work)?;
    let job = |(index, page): (usize, &Page)| CompressJob {
        bytes: page.bytes,
        pieces: pieces[index],
        places: places[index],
        lengths: lengths[index],
        long_lengths: long_lengths[index],
        stream_bytes: sizes.slice(index as u64, 1),
        stream: Span::EMPTY,
        value_bytes: page.value_bytes,
        reserved: 0,
    };
    let jobs: Vec<_> = pages.iter().enumerate().map(job).collect();
    work.launch(find, tiled(jobs.iter().copied(), FRAGMENT_BYTES))?;
    work.launch(size, tiled(jobs.iter().copied(), PIECE_BYTES))?;
    work.launch(place_parts, jobs.iter().copied().collect())?;
    Ok(Compressed { sizes, jobs, codec })
}

impl Compressed {
    /// Queues the writing of each page's stream to a span of exactly its size. An empty span skips the page.
    pub fn gather(&self, to: &[Span<u8>], work: &mut Work) -> Result<()> {
        assert_eq!(to.len(), self.jobs.len());
        let placed = self.jobs.iter().zip(to).map(|(&job, &stream)| CompressJob { stream, ..job });
        let [.., write] = stages(self.codec)?;
        work.launch(write, tiled(placed.filter(|job| job.stream.len > 0), PIECE_BYTES))
    }
}

/// Each page gets an item for every `per_item` of its bytes. Even an empty page has a stream, so it gets one.
fn scratch_for_each<T>(pages: &[Page], per_item: u32, work: &mut Work) -> Result<Vec<Span<T>>> {
    let counts = pages.iter().map(|page| page.bytes.len.max(1).div_ceil(per_item.into()));
    let mut all = work.scratch(counts.clone().sum())?;
    Ok(counts.map(|count| all.take(count)).collect())
}

fn tiled(pages: impl Iterator<Item = CompressJob>, tile_bytes: u32) -> Jobs<CompressJob> {
    let mut jobs = Jobs::default();
    pages.for_each(|job| jobs.push_tiled(job, job.bytes.len.max(1), tile_bytes));
    jobs
}
