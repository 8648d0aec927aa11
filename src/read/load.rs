//! Brings a wave's bytes to the device, and reads its page headers on the way.

use std::borrow::Cow;
use std::sync::atomic::Ordering::Relaxed;

use parquet::basic::CompressionCodec;

use super::waves::{Part, Wave};
use super::{Read, zstd};
use crate::cuda::abi::ZstdHeader;
use crate::cuda::{SLOT_BYTES, Span, Stream, Work};
use crate::error::Result;
use crate::scan::{Chunk, PageHeader, Walker, decompress_page};
use crate::source::Window;
use crate::threads;

/// Up to this size, a wave's pages go up in the same copy as its jobs.
const SMALL_WAVE_BYTES: u64 = 768 << 10;

pub enum Body<'a> {
    Device(Span<u8>),
    Host(Cow<'a, [u8]>),
}

/// A page that the host has decompressed looks like one that never was compressed.
pub struct LoadedPage<'a> {
    pub header: PageHeader,
    pub body: Body<'a>,
    pub zstd_blocks: Vec<ZstdHeader>,
}

type Pages<'a> = Vec<LoadedPage<'a>>;

enum Task<'w, 'a> {
    /// Whole chunks that share a slot, and are walked there.
    Pack { parts: &'w [Part<'a>], to: Span<u8> },
    /// One slot of a large part.
    Piece { part: &'w Part<'a>, position: u64, to: Span<u8> },
    /// Walks a large part, which its pieces bring to `at`.
    Walk { part: &'w Part<'a>, at: Span<u8> },
    /// Keeps a part's pages on the host.
    Hold { part: &'w Part<'a> },
}

/// The pages of each part. Holding `turn` keeps later waves from queueing their reads first.
pub fn load<'a>(read: &Read, wave: &Wave<'a>, turn: impl Sized, work: &mut Work) -> Result<Vec<Pages<'a>>> {
    let on_host = |chunk: &Chunk| match chunk.codec {
        CompressionCodec::UNCOMPRESSED => false,
        codec => codec == CompressionCodec::BROTLI || read.decompresses_on_host,
    };
    let is_small = wave.parts.iter().map(Part::num_bytes).sum::<u64>() <= SMALL_WAVE_BYTES;
    let is_held = |part: &Part| is_small || on_host(part.chunk);
    let uploaded_bytes = wave.parts.iter().filter(|part| !is_held(part)).map(Part::num_bytes).sum();
    let to = if uploaded_bytes > 0 { work.scratch(uploaded_bytes)? } else { Span::EMPTY };

    let (tasks, stream) = (plan(&wave.parts, is_held, to), work.stream);
    let run = |task| run_task(task, stream, &on_host);
    let loaded = if is_small {
        drop(turn);
        threads::map(tasks, false, run)?
    } else {
        threads::map_in_turn(tasks, turn, run)?
    };
    let mut loaded: Vec<Pages> = loaded.into_iter().flatten().collect();

    let of_parts = wave.parts.iter().zip(&mut loaded).filter(|(part, _)| on_host(part.chunk));
    let pages = of_parts.flat_map(|(part, pages)| pages.iter_mut().map(|page| (part.chunk, page)));
    decompress_on_host(read, pages.collect(), work)?;
    Ok(loaded)
}

fn plan<'w, 'a>(mut parts: &'w [Part<'a>], is_held: impl Fn(&Part) -> bool, mut rest: Span<u8>) -> Vec<Task<'w, 'a>> {
    let mut take = |num_bytes| {
        let taken = rest.slice(0, num_bytes);
        rest = rest.from(num_bytes);
        taken
    };
    let mut tasks = Vec::new();
    while let Some(part) = parts.first() {
        let (mut count, mut num_bytes) = (0, 0);
        for next in parts.iter().take_while(|next| next.pages.is_none() && !is_held(next)) {
            if num_bytes + next.num_bytes() > SLOT_BYTES as u64 {
                break;
            }
            (count, num_bytes) = (count + 1, num_bytes + next.num_bytes());
        }
        if count > 0 {
            tasks.push(Task::Pack { parts: &parts[..count], to: take(num_bytes) });
        } else if is_held(part) {
            tasks.push(Task::Hold { part });
        } else {
            let mut at = take(part.num_bytes());
            tasks.push(Task::Walk { part, at });
            for range in &part.ranges {
                let len = range.end - range.start;
                let piece_bytes = len.div_ceil(len.div_ceil(SLOT_BYTES as u64).max(1)).next_multiple_of(4096).max(1);
                for position in range.clone().step_by(piece_bytes as usize) {
                    let to = at.slice(0, piece_bytes.min(range.end - position));
                    tasks.push(Task::Piece { part, position, to });
                    at = at.from(to.len);
                }
            }
        }
        parts = &parts[count.max(1)..];
    }
    tasks
}

fn run_task<'a>(task: Task<'_, 'a>, stream: &Stream, on_host: &impl Fn(&Chunk) -> bool) -> Result<Vec<Pages<'a>>> {
    let _entered = stream.device.enter()?;
    match task {
        Task::Pack { parts, to } => stream.upload_with(to, |slot| {
            let (mut loaded, mut filled) = (Vec::with_capacity(parts.len()), 0);
            let touch =
                |a: &Part, b: &Part| std::ptr::eq(a.chunk.source, b.chunk.source) && a.chunk.end == b.chunk.start;
            for neighbours in parts.chunk_by(touch) {
                let Chunk { source, start, .. } = *neighbours[0].chunk;
                let at = to.slice(filled, neighbours[neighbours.len() - 1].chunk.end - start);
                let bytes = &mut slot[filled as usize..][..at.len as usize];
                source.reader()?.read_into(start, bytes)?;
                let mut window = Window::over(source, start, bytes);
                for part in neighbours {
                    loaded.push(walk(part, &mut window, true, |page| {
                        Body::Device(at.slice(page.position - start, page.stored_bytes.into()))
                    })?);
                }
                filled += at.len;
            }
            Ok(loaded)
        }),
        Task::Piece { part, position, to } => {
            stream.upload_with(to, |slot| part.chunk.source.reader()?.read_into(position, slot)).map(|()| Vec::new())
        }
        Task::Walk { part, at } => {
            let body = |page: &PageHeader| Body::Device(at.slice(offset_in(part, page), page.stored_bytes.into()));
            Ok(vec![walk(part, &mut Window::new(part.chunk.source), true, body)?])
        }
        Task::Hold { part } => {
            let (source, reader) = (part.chunk.source, part.chunk.source.reader()?);
            let [dictionary, rest] =
                part.ranges.clone().map(|range| reader.bytes(range.start, (range.end - range.start) as usize));
            let (dictionary, rest, start) = (dictionary?, rest?, part.ranges[1].start);
            let body = |page: &PageHeader| {
                let Some(first) = page.position.checked_sub(start) else { return Body::Host(dictionary.clone()) };
                let range = first as usize..(page.end() - start) as usize;
                Body::Host(match &rest {
                    Cow::Borrowed(bytes) => Cow::Borrowed(&bytes[range]),
                    Cow::Owned(bytes) => Cow::Owned(bytes[range].to_vec()),
                })
            };
            Ok(vec![walk(part, &mut Window::over(source, start, &rest), !on_host(part.chunk), body)?])
        }
    }
}

fn offset_in(part: &Part, page: &PageHeader) -> u64 {
    let [dictionary, rest] = &part.ranges;
    page.position.checked_sub(rest.start).map_or(0, |offset| offset + dictionary.end - dictionary.start)
}

fn walk<'a>(
    part: &Part,
    window: &mut Window,
    kernels_decompress: bool,
    body: impl Fn(&PageHeader) -> Body<'a>,
) -> Result<Pages<'a>> {
    let chunk = part.chunk;
    let (mut walker, mut known, mut pages) =
        (Walker::new(chunk), part.pages.as_ref().map(|pages| pages.iter()), Vec::with_capacity(2));
    loop {
        let next = match &mut known {
            Some(known) => known.next().copied(),
            None => walker.next(chunk, window)?,
        };
        let Some(header) = next else { return Ok(pages) };
        let zstd_blocks = if kernels_decompress && header.is_compressed && chunk.codec == CompressionCodec::ZSTD {
            zstd::read_headers(&header, chunk.end, window).map_err(|error| chunk.locate(Some(header.number), error))?
        } else {
            Vec::new()
        };
        pages.push(LoadedPage { header, body: body(&header), zstd_blocks });
    }
}

fn decompress_on_host(read: &Read, pages: Vec<(&Chunk, &mut LoadedPage)>, work: &mut Work) -> Result<()> {
    let parallel_from = super::tuned("WQ_PARALLEL", 128) << 10;
    let padded = |page: &LoadedPage| u64::from(page.header.plain_bytes).next_multiple_of(16);
    let num_bytes: u64 = pages.iter().map(|(_, page)| padded(page)).sum();
    let mut rest = if num_bytes > SMALL_WAVE_BYTES { Some(work.scratch::<u8>(num_bytes)?) } else { None };
    let placed = pages.into_iter().map(|(chunk, page)| {
        let to = rest.map(|rest| rest.slice(0, page.header.plain_bytes.into()));
        rest = rest.map(|rest| rest.from(padded(page)));
        (chunk, page, to)
    });
    let stream = work.stream;
    let mut placed: Vec<_> = placed.collect();
    placed.sort_by_key(|(_, page, _)| std::cmp::Reverse(page.header.stored_bytes));
    let decompress = |(chunk, page, to): (&Chunk, &mut LoadedPage, Option<Span<u8>>)| {
        let (header, Body::Host(body)) = (&mut page.header, &mut page.body) else { unreachable!("it was held") };
        let locate = |error| chunk.locate(Some(header.number), error);
        if read.scan.verify_checksums {
            header.check_sum(crc32fast::hash(body)).map_err(locate)?;
        }
        if header.is_compressed {
            *body = decompress_page(chunk.codec, header, body).map_err(locate)?.into();
            read.counts.host_decompressed_pages.fetch_add(1, Relaxed);
        }
        *header = PageHeader { is_compressed: false, checksum: None, ..*header };
        if let Some(to) = to {
            let _entered = stream.device.enter()?;
            stream.upload(body, to)?;
            page.body = Body::Device(to);
        }
        Ok(())
    };
    if num_bytes < parallel_from {
        threads::map(placed, false, decompress)
    } else {
        threads::map_in_turn(placed, (), decompress)
    }
    .map(drop)
}
