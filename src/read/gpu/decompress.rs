//! Plans the kernels that check and decompress a wave's pages.

use parquet::basic::CompressionCodec;

use super::load::LoadedPage;
use super::schedule::Schedule;
use super::split::{self, Splitting};
use super::whole_pages;
use super::zstd::{self, ZstdLaunches};
use crate::cuda::abi::*;
use crate::cuda::{Jobs, Span, Work, kernels};
use crate::error::Result;
use crate::format::page_header::PageHeader;

/// A CRC that kernels work out, and the host checks.
pub struct Checksum {
    /// The page's index in the wave.
    pub page: u32,
    pub word: Span<u64>,
    pub kind: ChecksumKind,
}

pub enum ChecksumKind {
    /// The CRC of the stored bytes, which should be the one in this header.
    OfPage(PageHeader),
    /// gzip's own CRC less the one that it promises, which should be 0.
    GzipResidue,
}

/// What the launches will take for some pages.
#[derive(Default)]
pub struct DecompressNeeds {
    pub num_results: u64,
    /// The scratch memory that the pages keep.
    pub kept_bytes: u64,
    zstd_bytes: u64,
    /// The output of the pages that need origins.
    split_bytes: u64,
}

#[derive(Default)]
pub struct DecompressLaunches {
    verifies_checksums: bool,
    splitting: Splitting,
    checksums: Vec<Checksum>,
    page_checksums: Jobs<CrcJob>,
    snappy: Vec<DecompressJob>,
    split_snappy: Vec<SplitSnappyJob>,
    lz4: Vec<DecompressJob>,
    split_lz4: Vec<DecompressJob>,
    gzip: Vec<DecompressJob>,
    split_gzip: Vec<DecompressJob>,
    zstd: ZstdLaunches,
}

impl DecompressLaunches {
    /// `is_late` says that little else runs, which could hide the latency of a large page.
    pub fn new(verifies_checksums: bool, schedule: &Schedule, is_late: bool, loaded: &[Vec<LoadedPage>]) -> Self {
        let plain_bytes = loaded.iter().flatten().map(output_bytes).sum();
        Self { verifies_checksums, splitting: Splitting::new(plain_bytes, schedule, is_late), ..Self::default() }
    }

    fn splits(&self, codec: CompressionCodec, page: &LoadedPage) -> bool {
        // The checksum of a zstd frame is a serial job, which takes longer than one block needs for the page.
        output_bytes(page) >= self.splitting.least_page_bytes(codec)
            && page.zstd_blocks.iter().all(|block| block.checksum_at == 0)
    }

    pub fn count(&self, codec: CompressionCodec, page: &LoadedPage, needs: &mut DecompressNeeds) {
        needs.num_results += u64::from(self.verifies_checksums);
        if !page.header.is_compressed {
            return;
        }
        // The tables of a split page take up to a 64th of its size.
        let splits = self.splits(codec, page);
        needs.num_results += u64::from(codec == CompressionCodec::GZIP) + u64::from(splits);
        needs.kept_bytes += output_bytes(page) + 64 + if splits { output_bytes(page) / 64 } else { 0 };
        needs.zstd_bytes += page.zstd_blocks.iter().map(zstd::scratch_bytes).sum::<u64>();
        needs.split_bytes += if splits && codec != CompressionCodec::SNAPPY { output_bytes(page) } else { 0 };
    }

    /// The scratch memory that is free again after the launches.
    pub fn brief_bytes(&self, needs: &DecompressNeeds) -> u64 {
        needs.zstd_bytes + self.splitting.origin_bytes(needs.split_bytes)
    }

    /// Gives the page's body as it is once the kernels have run. That leaves out the levels of a V2 page.
    pub fn add(
        &mut self,
        page: u32,
        codec: CompressionCodec,
        loaded: &LoadedPage,
        work: &mut Work,
    ) -> Result<Span<u8>> {
        let header = &loaded.header;
        let stored = loaded.body;
        let input = stored.from(header.level_bytes().into());
        if self.verifies_checksums && header.checksum.is_some() {
            let word = work.results(1);
            self.checksums.push(Checksum { page, word, kind: ChecksumKind::OfPage(*header) });
            self.page_checksums.push_tiled(CrcJob { bytes: stored, checksum: word }, stored.len, CRC_TILE_BYTES);
        }
        if !header.is_compressed {
            return Ok(input);
        }
        let output = work.scratch(output_bytes(loaded))?;
        let splits = self.splits(codec, loaded);
        let job = DecompressJob { input, output, checksum: Span::EMPTY, page, framed: 0 };
        match codec {
            CompressionCodec::SNAPPY if !splits => self.snappy.push(job),
            CompressionCodec::SNAPPY => self.split_snappy.push(SplitSnappyJob {
                stream: job,
                sections: work.scratch(input.len.div_ceil(SNAPPY_SECTION_BYTES.into()))?,
                fragments: work.scratch(job.output.len.div_ceil(SNAPPY_FRAGMENT_BYTES.into()))?,
                retry: work.results(1),
            }),
            CompressionCodec::LZ4_RAW | CompressionCodec::LZ4 => {
                let jobs = if splits { &mut self.split_lz4 } else { &mut self.lz4 };
                jobs.push(DecompressJob { framed: (codec == CompressionCodec::LZ4).into(), ..job });
            }
            CompressionCodec::GZIP => {
                let jobs = if splits { &mut self.split_gzip } else { &mut self.gzip };
                let word = work.results(1);
                self.checksums.push(Checksum { page, word, kind: ChecksumKind::GzipResidue });
                jobs.push(DecompressJob { checksum: word, ..job });
            }
            CompressionCodec::ZSTD => self.zstd.add(job, &loaded.zstd_blocks, splits),
            _ => unreachable!("no kernel is asked to decompress {codec}"),
        }
        Ok(output)
    }

    pub fn launch(self, work: &mut Work) -> Result<Vec<Checksum>> {
        let size = |job: &DecompressJob| job.output.len;
        work.launch(kernels::checksum, self.page_checksums)?;
        whole_pages::launch((kernels::snappy, kernels::snappy_small), self.snappy, size, work)?;
        launch_split_snappy(self.split_snappy, work)?;
        whole_pages::launch((kernels::lz4, kernels::lz4_small), self.lz4, size, work)?;
        split::launch_lz4(&self.split_lz4, self.splitting, work)?;
        let mut gzip_checksums = Jobs::default();
        for job in self.gzip.iter().chain(&self.split_gzip) {
            gzip_checksums.push_tiled(
                CrcJob { bytes: job.output, checksum: job.checksum },
                job.output.len,
                CRC_TILE_BYTES,
            );
        }
        whole_pages::launch((kernels::gzip, kernels::gzip_small), self.gzip, size, work)?;
        split::launch_gzip(&self.split_gzip, self.splitting, work)?;
        work.launch(kernels::checksum, gzip_checksums)?;
        self.zstd.launch(self.splitting, work)?;
        Ok(self.checksums)
    }
}

/// What a kernel is to decompress of the page.
fn output_bytes(page: &LoadedPage) -> u64 {
    if page.header.is_compressed { (page.header.plain_bytes - page.header.level_bytes()).into() } else { 0 }
}

fn launch_split_snappy(jobs: Vec<SplitSnappyJob>, work: &mut Work) -> Result<()> {
    let mut sections = Jobs::default();
    let mut fragments = Jobs::default();
    for &job in &jobs {
        sections.push_tiled(job, job.sections.len, 1);
        fragments.push_tiled(job, job.fragments.len, 1);
    }
    let pages = work.stage(jobs.into_iter().collect())?;
    work.launch(kernels::snappy_measure, sections)?;
    work.launch_staged(kernels::snappy_link, pages);
    work.launch(kernels::snappy_fragments, fragments)?;
    work.launch_staged(kernels::snappy_retry, pages);
    Ok(())
}
