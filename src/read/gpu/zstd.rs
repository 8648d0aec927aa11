//! The host's share of zstd (RFC 8878): it reads a dozen bytes of headers for each block, and plans the kernels.

use std::cmp::Reverse;

use super::split::{self, Splitting};
use super::whole_pages;
use crate::cuda::abi::split::{SplitZstdJob, ZSTD_BLOCK_START_BYTES};
use crate::cuda::abi::*;
use crate::cuda::{Jobs, Span, Work, kernels};
use crate::error::{Error, Result, bail};
use crate::format::page_header::PageHeader;
use crate::io::BufferedReader;

const RAW: u32 = 0;
const RLE: u32 = 1;
const HUFFMAN: u32 = 2;
/// The Huffman table comes after the three FSE tables in `Parser::describers`.
const HUFFMAN_TABLE: usize = 3;

fn damaged() -> Error {
    Error::Corrupt("the ZSTD data is damaged: a frame or block header makes no sense".into())
}

fn require(condition: bool) -> Result<()> {
    condition.then_some(()).ok_or_else(damaged)
}

struct Parser<'w, 'a> {
    reader: &'w mut BufferedReader<'a>,
    /// Where the page's input starts in the file, and how far it is worth reading ahead.
    origin: u64,
    readable_end: u64,
    position: u32,
    end: u32,
    blocks: Vec<ZstdHeader>,
    /// The blocks of this frame that last described the three FSE tables and the Huffman table.
    describers: [Option<usize>; 4],
}

pub fn read_headers(page: &PageHeader, readable_end: u64, reader: &mut BufferedReader) -> Result<Vec<ZstdHeader>> {
    const FRAME: u64 = 0xfd2f_b528;
    const SKIPPABLE: u64 = 0x184d_2a50;
    let origin = page.position + u64::from(page.level_bytes());
    let end = page.stored_bytes - page.level_bytes();
    let mut parser =
        Parser { reader, origin, readable_end, position: 0, end, blocks: Vec::with_capacity(1), describers: [None; 4] };
    while parser.position < end {
        match parser.take(4)? {
            FRAME => parser.frame()?,
            magic if magic & !15 == SKIPPABLE => parser.take(4).and_then(|size| parser.skip(size as u32))?,
            _ => return Err(damaged()),
        }
    }
    // This bounds the scratch memory by the page's stated size.
    let least_bytes: u64 = parser.blocks.iter().map(|block| u64::from(least_output(block))).sum();
    let plain_bytes = page.plain_bytes - page.level_bytes();
    require(least_bytes <= plain_bytes.into() && (plain_bytes == 0 || !parser.blocks.is_empty()))?;
    Ok(parser.blocks)
}

fn least_output(block: &ZstdHeader) -> u32 {
    block.num_literals + 3 * block.num_sequences
}

impl Parser<'_, '_> {
    fn skip(&mut self, count: u32) -> Result<()> {
        require(count <= self.end - self.position)?;
        self.position += count;
        Ok(())
    }

    /// A little-endian integer.
    #[inline(always)]
    fn take(&mut self, count: u32) -> Result<u64> {
        let position = self.origin + u64::from(self.position);
        self.skip(count)?;
        let bytes = &self.reader.peek(position, count as usize, self.readable_end)?[..count as usize];
        Ok(bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    fn frame(&mut self) -> Result<()> {
        let flags = self.take(1)? as u32;
        let single_segment_flag = flags >> 5 & 1;
        require(flags & 8 == 0)?;
        self.skip(1 - single_segment_flag)?;
        if self.take((1 << (flags & 3)) >> 1)? != 0 {
            bail!(Unsupported, "the ZSTD data needs an external dictionary, for which Parquet has no place");
        }
        self.skip(if flags >> 6 > 0 { 1 << (flags >> 6) } else { single_segment_flag })?;

        let first = self.blocks.len();
        self.describers = [None; 4];
        while !self.block()? {}
        self.blocks[first].starts_frame = 1;
        if flags & 4 != 0 {
            self.blocks.last_mut().unwrap().checksum_at = self.position;
            self.skip(4)?;
        }
        Ok(())
    }

    /// Returns whether the block is its frame's last. Raw and RLE blocks become literals without sequences.
    fn block(&mut self) -> Result<bool> {
        let head = self.take(3)? as u32;
        let kind = head >> 1 & 3;
        let size = head >> 3;
        let start = self.position;
        require(kind < 3 && size <= ZSTD_BLOCK_BYTES)?;
        self.skip(if kind == RLE { 1 } else { size })?;
        let block_end = self.position;
        let page_end = self.end;
        let mut block =
            ZstdHeader { literal_kind: kind, literal_start: start, num_literals: size, ..Default::default() };
        if kind != RAW && kind != RLE {
            self.position = start;
            self.end = block_end;
            self.literals(&mut block)?;
            self.sequences(&mut block)?;
            self.position = block_end;
            self.end = page_end;
        }
        require(least_output(&block) <= ZSTD_BLOCK_BYTES)?;
        self.blocks.push(block);
        Ok(head & 1 == 1)
    }

    fn distance_to_table(&mut self, table: usize, is_described_here: bool) -> Result<u32> {
        if is_described_here {
            self.describers[table] = Some(self.blocks.len());
        }
        Ok((self.blocks.len() - self.describers[table].ok_or_else(damaged)?) as u32)
    }

    fn literals(&mut self, block: &mut ZstdHeader) -> Result<()> {
        let head = self.take(1)?;
        let format = head as u32 >> 2 & 3;
        block.literal_kind = head as u32 & 3;
        let stored_bytes = if block.literal_kind < HUFFMAN {
            let size = if format & 1 == 0 { head >> 3 } else { (head | self.take(format.div_ceil(2))? << 8) >> 4 };
            block.num_literals = size as u32;
            if block.literal_kind == RAW { block.num_literals } else { 1 }
        } else {
            let (width, more_bytes) = if format < 2 { (10, 2) } else { (6 + 4 * format, format + 1) };
            let sizes = (head | self.take(more_bytes)? << 8) >> 4;
            block.num_literals = sizes as u32 & ((1 << width) - 1);
            block.literal_streams = if format == 0 { 1 } else { 4 };
            block.huffman_distance = self.distance_to_table(HUFFMAN_TABLE, block.literal_kind == HUFFMAN)?;
            (sizes >> width) as u32
        };
        block.literal_start = self.position;
        self.skip(stored_bytes)?;
        block.literal_end = self.position;
        Ok(())
    }

    fn sequences(&mut self, block: &mut ZstdHeader) -> Result<()> {
        const REPEAT: u32 = 3;
        block.num_sequences = match self.take(1)? {
            count @ 0..128 => count,
            255 => self.take(2)? + 0x7f00,
            high => (high - 128) * 256 + self.take(1)?,
        } as u32;
        if block.num_sequences == 0 {
            return require(self.position == self.end);
        }
        block.table_modes = self.take(1)? as u32;
        for table in 0..3 {
            let mode = block.table_modes >> (6 - 2 * table) & 3;
            block.fse_distances[table] = self.distance_to_table(table, mode != REPEAT)?;
        }
        block.sequence_start = self.position;
        block.sequence_end = self.end;
        require(block.table_modes & 3 == 0)
    }
}

/// The zstd pages of a wave.
#[derive(Default)]
pub struct ZstdLaunches {
    blocks: Vec<ZstdBlock>,
    pages: Vec<ZstdJob>,
    split_pages: Vec<ZstdJob>,
}

/// The sizes of a block's Huffman table, literals, FSE tables, checkpoints and sequences.
fn buffer_bytes(block: &ZstdHeader) -> [u64; 5] {
    let num_groups = if block.num_sequences > 0 { block.num_sequences / ZSTD_GROUP + 1 } else { 0 };
    let sizes = [
        if block.literal_kind == HUFFMAN { 2 * ZSTD_HUFFMAN_CELLS } else { 0 },
        if block.literal_kind != RAW { block.num_literals } else { 0 },
        if num_groups > 0 { 4 * ZSTD_FSE_CELLS } else { 0 },
        num_groups * size_of::<Checkpoint>() as u32,
        num_groups * ZSTD_GROUP * size_of::<ZstdSequence>() as u32,
    ];
    sizes.map(|size| size.next_multiple_of(16).into())
}

pub fn scratch_bytes(block: &ZstdHeader) -> u64 {
    buffer_bytes(block).iter().sum()
}

impl ZstdLaunches {
    pub fn add(&mut self, job: DecompressJob, headers: &[ZstdHeader], splits: bool) {
        if !headers.is_empty() {
            let first_block = self.blocks.len() as u32;
            let num_blocks = headers.len() as u32;
            let pages = if splits { &mut self.split_pages } else { &mut self.pages };
            pages.push(ZstdJob { blocks: Span::EMPTY, output: job.output, first_block, num_blocks });
        }
        let block = |&header| ZstdBlock { header, input: job.input, page: job.page, ..Default::default() };
        self.blocks.extend(headers.iter().map(block));
    }

    pub fn launch(mut self, splitting: Splitting, work: &mut Work) -> Result<()> {
        if self.blocks.is_empty() {
            return Ok(());
        }
        let mut split_jobs = Vec::new();
        for page in &self.split_pages {
            let block_starts = work.scratch(u64::from(page.num_blocks) * u64::from(ZSTD_BLOCK_START_BYTES))?;
            let band = split::whole_band(page.output, work.results(1));
            split_jobs.push(SplitZstdJob { blocks: Span::EMPTY, block_starts, band });
        }
        let origin_bytes = splitting.origin_bytes(self.split_pages.iter().map(|page| page.output.len).sum());
        let block_bytes: u64 = self.blocks.iter().map(|block| scratch_bytes(&block.header)).sum();
        let mut scratch = work.brief_scratch(origin_bytes + block_bytes)?;
        let origins = scratch.take(origin_bytes).cast();
        for block in &mut self.blocks {
            let [huffman, literals, fse, checkpoints, sequences] =
                buffer_bytes(&block.header).map(|size| scratch.take(size));
            block.huffman = huffman.cast();
            block.literals = literals;
            block.fse = fse.cast();
            block.checkpoints = checkpoints.cast();
            block.sequences = sequences.cast();
        }
        let blocks = work.put(&self.blocks)?;
        // The longest jobs start first, and a warp's lanes get chains of like length.
        let by_size = |size: fn(&ZstdHeader) -> Option<u32>| -> Vec<u32> {
            let sized =
                self.blocks.iter().zip(0..).filter_map(|(block, index)| Some((Reverse(size(&block.header)?), index)));
            let mut sized: Vec<_> = sized.collect();
            sized.sort_unstable();
            sized.into_iter().map(|(_, index)| index).collect()
        };
        let with_tables = by_size(|block| (block.literal_kind == HUFFMAN || block.num_sequences > 0).then_some(0));
        let with_literals = by_size(|block| (block.literal_kind != RAW).then_some(block.num_literals));
        let with_sequences = by_size(|block| (block.num_sequences > 0).then_some(block.num_sequences));
        let entropy_job = |members: &[u32], num_walked: usize| {
            let members = std::array::from_fn(|index| members[index % members.len()]);
            ZstdEntropyJob { blocks, members, num_walked: num_walked as u32 }
        };
        let walks = with_sequences.chunks(ZSTD_WALK_LANES).map(|members| entropy_job(members, members.len()));
        let entropy = walks.chain(with_literals.chunks(1).map(|only| entropy_job(only, 0))).collect();
        let each = |indices: Vec<u32>| -> Jobs<_> {
            indices
                .into_iter()
                .map(|first_block| ZstdJob { blocks, output: Span::EMPTY, first_block, num_blocks: 1 })
                .collect()
        };
        work.launch(kernels::zstd_tables, each(with_tables))?;
        work.launch(kernels::zstd_entropy, entropy)?;
        work.launch(kernels::zstd_expand, each(with_sequences))?;
        self.pages.iter_mut().for_each(|page| page.blocks = blocks);
        let executors = (kernels::zstd_execute, kernels::zstd_execute_small);
        whole_pages::launch(executors, self.pages, |page| page.output.len, work)?;

        for (job, page) in split_jobs.iter_mut().zip(&self.split_pages) {
            job.blocks = blocks.slice(page.first_block.into(), page.num_blocks.into());
        }
        work.launch(kernels::zstd_link, split_jobs.iter().copied().collect())?;
        let bands: Vec<_> = split_jobs.iter().map(|job| job.band).collect();
        let job = |index: usize, band| SplitZstdJob { band, ..split_jobs[index] };
        split::launch_bands(kernels::zstd_fragments, &bands, job, origins, work)
    }
}
