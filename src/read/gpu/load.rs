//! Brings a wave's bytes to the device, and reads its page headers on the way.

use bytes::Bytes;
use parquet::basic::CompressionCodec;

use super::waves::{Part, Stretch, Wave};
use super::{Read, host_pages, zstd};
use crate::cuda::abi::{Framing, ZstdHeader};
use crate::cuda::{Span, Stream, Work};
use crate::error::Result;
use crate::format::chunk::{Chunk, PickedPage};
use crate::format::page_header::{PageHeader, PageKind, Walker};
use crate::io::{BufferedReader, Source};
use crate::runtime::{threads, uncached};

/// Up to this size, a wave's pages go up in the same copy as its jobs.
pub const SMALL_WAVE_BYTES: u64 = 768 << 10;

/// A page that the host has decrypted or decompressed looks like one that never needed it.
pub struct LoadedPage {
    pub header: PageHeader,
    pub body: Span<u8>,
    pub zstd_blocks: Vec<ZstdHeader>,
    /// The stored bytes, if they are in host memory and need not be read from the file.
    pub stored: Option<Bytes>,
}

impl LoadedPage {
    /// How a data page holds its repetition levels and its definition levels, and where, if they are outside its body.
    pub fn levels(&self) -> [(Framing, Span<u8>); 2] {
        let in_body = |is_packed| (if is_packed { Framing::BitPacked } else { Framing::LengthPrefixed }, Span::EMPTY);
        match self.header.kind {
            PageKind::V1 { packs_repetition, packs_definition } => [packs_repetition, packs_definition].map(in_body),
            PageKind::V2 { repetition_bytes, .. } => {
                let (levels, split) = (self.body.slice(0, self.header.level_bytes().into()), repetition_bytes.into());
                [levels.slice(0, split), levels.from(split)].map(|bytes| (Framing::Placed, bytes))
            }
            PageKind::Dictionary => [(Framing::Absent, Span::EMPTY); 2],
        }
    }
}

type Pages = Vec<LoadedPage>;

/// Whether bytes pass through the core's cache on their way to a slot. If so, they are copied only once, and their
/// headers are at hand. If not, many threads upload more in all.
#[derive(Clone, Copy, PartialEq)]
enum Caching {
    Used,
    Bypassed,
}

enum Task<'a> {
    /// Parts that share a slot. Their headers are read there.
    Pack { parts: &'a [Part<'a>], to: Span<u8> },
    /// One slot of a large part.
    Piece { source: &'a Source, stretches: Vec<Stretch>, to: Span<u8> },
    /// Reads the headers of a large part, which its pieces bring to `at`, or of one that the host is to decrypt or decompress.
    Walk { part: &'a Part<'a>, at: Option<Span<u8>> },
}

/// The pages of each part. Holding `turn` keeps later waves from queueing their reads first.
pub fn load(read: &Read, wave: &Wave, turn: impl Sized, work: &mut Work) -> Result<Vec<Pages>> {
    let on_host = |part: &Part| host_pages::are_needed(read, part.chunk);
    let num_bytes = wave.parts.iter().filter(|part| !on_host(part)).map(|part| part.num_bytes).sum();
    let (stream, is_alone) = (work.stream, wave.index == 0 && wave.is_last && !read.pace.has_company);
    let loaded = if num_bytes <= SMALL_WAVE_BYTES {
        drop(turn);
        let (to, staged) = work.put_later(num_bytes)?;
        let tasks = plan(&wave.parts, on_host, to, SMALL_WAVE_BYTES);
        let caching = if wave.schedule.workers_load { Caching::Used } else { Caching::Bypassed };
        let run = |task: Task| match task.destination() {
            Some(part) => task.run(&mut staged[(part.address - to.address) as usize..][..part.len as usize], caching),
            None => task.run(&mut [], caching),
        };
        tasks.into_iter().map(run).collect::<Result<Vec<_>>>()?
    } else if wave.schedule.workers_load && num_bytes <= 2 * wave.schedule.wave_weight {
        drop(turn);
        load_on_this_thread(&wave.parts, on_host, work.scratch(num_bytes)?, wave.schedule.piece_bytes, stream)?
    } else {
        let tasks = plan(&wave.parts, on_host, work.scratch(num_bytes)?, wave.schedule.piece_bytes);
        threads::map_in_turn(tasks, turn, is_alone, |task| task.run_in_slot(stream, Caching::Bypassed))?
    };
    let mut loaded: Vec<Pages> = loaded.into_iter().flatten().collect();

    let of_parts = wave.parts.iter().zip(&mut loaded).filter(|(part, _)| on_host(part));
    let pages = of_parts.flat_map(|(part, pages)| pages.iter_mut().map(|page| (part.chunk, page)));
    host_pages::load(read, pages.collect(), wave.schedule.piece_bytes, is_alone, work)?;
    Ok(loaded)
}

fn load_on_this_thread(
    parts: &[Part],
    on_host: impl Fn(&Part) -> bool,
    to: Span<u8>,
    piece_bytes: u64,
    stream: &Stream,
) -> Result<Vec<Vec<Pages>>> {
    let mut tasks = plan(parts, on_host, to, piece_bytes).into_iter().peekable();
    let mut loaded = Vec::new();
    while let Some(task) = tasks.next() {
        let Task::Walk { part: Part { chunk, pages: None, .. }, at: Some(at) } = task else {
            loaded.push(task.run_in_slot(stream, Caching::Used)?);
            continue;
        };
        // The pieces come in order, so the headers are read from their slots.
        let (mut walker, mut pages) = (Walker::new(chunk), Vec::new());
        while let Some(Task::Piece { to, .. }) = tasks.next_if(|task| matches!(task, Task::Piece { .. })) {
            let start = chunk.start + (to.address - at.address);
            stream.upload_with(to, |mut slot| {
                let bytes = stage(chunk.source, &Stretch::InFile(start..start + to.len), &mut slot, Caching::Used)?;
                let mut reader = BufferedReader::over(chunk.source, start, bytes);
                let end = if start + to.len < chunk.end { start + to.len } else { u64::MAX };
                walk_until(end, &mut walker, chunk, &mut reader, Some(at), &mut pages)
            })?;
        }
        loaded.push(vec![pages]);
    }
    Ok(loaded)
}

fn plan<'a>(
    mut parts: &'a [Part],
    on_host: impl Fn(&Part) -> bool,
    mut rest: Span<u8>,
    piece_bytes: u64,
) -> Vec<Task<'a>> {
    let mut tasks = Vec::new();
    while let Some(part) = parts.first() {
        let (mut count, mut num_bytes) = (0, 0);
        for next in parts.iter().take_while(|next| !on_host(next)) {
            if num_bytes + next.num_bytes > piece_bytes {
                break;
            }
            count += 1;
            num_bytes += next.num_bytes;
        }
        if count > 0 {
            tasks.push(Task::Pack { parts: &parts[..count], to: rest.take(num_bytes) });
        } else if on_host(part) {
            tasks.push(Task::Walk { part, at: None });
        } else {
            tasks.push(Task::Walk { part, at: Some(rest.slice(0, part.num_bytes)) });
            let stretches: Vec<_> = part.stretches().flat_map(|stretch| cut_evenly(stretch, piece_bytes)).collect();
            for stretches in stretches.chunk_by(threads::tasks_within(piece_bytes, Stretch::len)) {
                let to = rest.take(stretches.iter().map(Stretch::len).sum());
                tasks.push(Task::Piece { source: part.chunk.source, stretches: stretches.into(), to });
            }
        }
        parts = &parts[count.max(1)..];
    }
    tasks
}

/// Into pieces of at most `most_bytes`, which is a multiple of 4,096.
fn cut_evenly(stretch: Stretch, most_bytes: u64) -> impl Iterator<Item = Stretch> {
    let len = stretch.len();
    let even_bytes = len.div_ceil(len.div_ceil(most_bytes).max(1)).max(1).next_multiple_of(4096);
    (0..len).step_by(even_bytes as usize).map(move |start| stretch.slice(start..len.min(start + even_bytes)))
}

impl Task<'_> {
    fn destination(&self) -> Option<Span<u8>> {
        match *self {
            Self::Pack { to, .. } | Self::Piece { to, .. } => Some(to),
            Self::Walk { .. } => None,
        }
    }

    fn run_in_slot(self, stream: &Stream, caching: Caching) -> Result<Vec<Pages>> {
        let Some(to) = self.destination() else { return self.run(&mut [], caching) };
        let _entered = stream.device.enter()?;
        stream.upload_with(to, |slot| self.run(slot, caching))
    }

    /// `staged` takes the bytes for the destination.
    fn run(self, mut staged: &mut [u8], caching: Caching) -> Result<Vec<Pages>> {
        match self {
            Self::Pack { parts, to } => pack(parts, to, staged, caching),
            Self::Piece { source, stretches, .. } => {
                stretches.iter().try_for_each(|stretch| stage(source, stretch, &mut staged, caching).map(drop))?;
                Ok(Vec::new())
            }
            Self::Walk { part, at } => {
                let (chunk, mut reader) = (part.chunk, BufferedReader::new(part.chunk.source));
                let pages = match &part.pages {
                    Some(pages) => place_picked(chunk, pages, &mut reader, at),
                    None => walk(chunk, &mut reader, at),
                };
                Ok(vec![pages?])
            }
        }
    }
}

/// Cuts the stretch's length off the front of `staged`, and fills it. A short stretch is mostly headers, which are
/// read next and so should stay in the cache.
fn stage<'s>(source: &Source, stretch: &Stretch, staged: &mut &'s mut [u8], caching: Caching) -> Result<&'s [u8]> {
    let to = staged.split_off_mut(..stretch.len() as usize).expect("the slot has room for the task's bytes");
    let uses_cache = to.len() < 32 << 10 || caching == Caching::Used;
    match stretch {
        Stretch::InFile(range) if uses_cache => source.reader()?.read_into(range.start, to)?,
        Stretch::InFile(range) => source.reader()?.read_uncached(range.start, to)?,
        Stretch::InMemory(bytes) if uses_cache => to.copy_from_slice(bytes),
        Stretch::InMemory(bytes) => uncached::copy(bytes, to),
    }
    Ok(to)
}

/// Whole chunks that touch in the file take one read.
fn pack(parts: &[Part], mut to: Span<u8>, mut staged: &mut [u8], caching: Caching) -> Result<Vec<Pages>> {
    let mut loaded = Vec::with_capacity(parts.len());
    let touch = |a: &Part, b: &Part| {
        a.pages.is_none()
            && b.pages.is_none()
            && std::ptr::eq(a.chunk.source, b.chunk.source)
            && a.chunk.end == b.chunk.start
    };
    for neighbours in parts.chunk_by(touch) {
        let Part { chunk, pages, .. } = &neighbours[0];
        if let Some(pages) = pages {
            let mut placed = Vec::with_capacity(pages.len());
            for pages in pages.chunk_by(PickedPage::adjoins) {
                let bytes = stage(chunk.source, &Stretch::of_pages(pages), &mut staged, caching)?;
                let mut reader = BufferedReader::over(chunk.source, pages[0].header.position, bytes);
                placed.extend(place_picked(chunk, pages, &mut reader, Some(to.take(bytes.len() as u64)))?);
            }
            loaded.push(placed);
            continue;
        }
        let bytes = stage(
            chunk.source,
            &Stretch::InFile(chunk.start..neighbours[neighbours.len() - 1].chunk.end),
            &mut staged,
            caching,
        )?;
        let mut reader = BufferedReader::over(chunk.source, chunk.start, bytes);
        for part in neighbours {
            loaded.push(walk(part.chunk, &mut reader, Some(to.take(part.num_bytes)))?);
        }
    }
    Ok(loaded)
}

/// The pages of a whole chunk. `at` is where its bytes are on the device, unless they pass through the host's threads.
fn walk(chunk: &Chunk, reader: &mut BufferedReader, at: Option<Span<u8>>) -> Result<Pages> {
    let mut pages = Vec::with_capacity(2);
    walk_until(u64::MAX, &mut Walker::new(chunk), chunk, reader, at, &mut pages).map(|()| pages)
}

/// Adds the pages whose headers start before `end`.
fn walk_until(
    end: u64,
    walker: &mut Walker,
    chunk: &Chunk,
    reader: &mut BufferedReader,
    at: Option<Span<u8>>,
    pages: &mut Pages,
) -> Result<()> {
    while walker.position < end
        && let Some(header) = walker.next(chunk, reader)?
    {
        pages.push(loaded_page(chunk, header, at.map(|at| at.from(header.position - chunk.start)), reader, chunk.end)?);
    }
    Ok(())
}

/// The same for pages whose headers are known.
fn place_picked(
    chunk: &Chunk,
    pages: &[PickedPage],
    reader: &mut BufferedReader,
    mut at: Option<Span<u8>>,
) -> Result<Pages> {
    let mut placed = Vec::with_capacity(pages.len());
    for pages in pages.chunk_by(PickedPage::adjoins) {
        let (start, len) = (pages[0].header.position, Stretch::of_pages(pages).len());
        let stretch_at = at.as_mut().map(|at| at.take(len));
        for &PickedPage { header, ref body } in pages {
            let at = stretch_at.map(|at| at.from(header.position - start));
            let page = match body {
                Some(body) => {
                    loaded_page(chunk, header, at, &mut BufferedReader::over(chunk.source, start, body), start + len)
                }
                None => loaded_page(chunk, header, at, reader, start + len),
            };
            placed.push(LoadedPage { stored: body.clone(), ..page? });
        }
    }
    Ok(placed)
}

/// `at` starts with the page's body. The reader may look ahead as far as `end`.
fn loaded_page(
    chunk: &Chunk,
    header: PageHeader,
    at: Option<Span<u8>>,
    reader: &mut BufferedReader,
    end: u64,
) -> Result<LoadedPage> {
    let zstd_blocks = if at.is_some() { zstd_blocks(chunk, &header, reader, end)? } else { Vec::new() };
    let body = at.map_or(Span::EMPTY, |at| at.slice(0, header.stored_bytes.into()));
    Ok(LoadedPage { header, body, zstd_blocks, stored: None })
}

/// The headers of a page's blocks, if it is compressed with zstd. The reader may look ahead as far as `end`.
pub fn zstd_blocks(chunk: &Chunk, page: &PageHeader, reader: &mut BufferedReader, end: u64) -> Result<Vec<ZstdHeader>> {
    if !page.is_compressed || chunk.codec != CompressionCodec::ZSTD {
        return Ok(Vec::new());
    }
    zstd::read_headers(page, end, reader).map_err(|error| chunk.locate(Some(page.number), error))
}
