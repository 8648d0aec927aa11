//! Cuts the chunks into waves of bounded size, in order.

use std::ops::Range;

use bytes::Bytes;

use super::Read;
use super::schedule::Schedule;
use crate::error::Result;
use crate::format::chunk::{Chunk, PickedPage};
use crate::format::page_header::{Encoding, PageKind, Walker};
use crate::io::{BufferedReader, Source};
use crate::plan::size::weight;
use crate::read::chunk_totals::chunk_weight;

/// A whole chunk, or some of its pages.
pub struct Part<'a> {
    pub chunk: &'a Chunk<'a>,
    /// `None` for a whole chunk, whose headers are read as it is loaded. Otherwise the dictionary comes first if the
    /// pages need it, although an earlier part may hold it too.
    pub pages: Option<Vec<PickedPage>>,
    /// The bytes that go to the device.
    pub num_bytes: u64,
}

/// Some bytes of a part.
#[derive(Clone)]
pub enum Stretch {
    InFile(Range<u64>),
    InMemory(Bytes),
}

impl Stretch {
    /// Pages that adjoin are read together, with the headers between them.
    pub fn of_pages(pages: &[PickedPage]) -> Self {
        let in_file = || Self::InFile(pages[0].header.position..pages[pages.len() - 1].header.end());
        pages[0].body.clone().map_or_else(in_file, Self::InMemory)
    }

    pub fn len(&self) -> u64 {
        match self {
            Self::InFile(range) => range.end - range.start,
            Self::InMemory(bytes) => bytes.len() as u64,
        }
    }

    pub fn slice(&self, Range { start, end }: Range<u64>) -> Self {
        match self {
            Self::InFile(range) => Self::InFile(range.start + start..range.start + end),
            Self::InMemory(bytes) => Self::InMemory(bytes.slice(start as usize..end as usize)),
        }
    }
}

impl<'a> Part<'a> {
    fn new(chunk: &'a Chunk<'a>, pages: Option<Vec<PickedPage>>) -> Self {
        let mut part = Self { chunk, pages, num_bytes: 0 };
        part.num_bytes = part.stretches().map(|stretch| stretch.len()).sum();
        part
    }

    /// Its bytes, in the order in which they lie on the device.
    pub fn stretches(&self) -> impl Iterator<Item = Stretch> {
        let whole = self.pages.is_none().then_some(Stretch::InFile(self.chunk.start..self.chunk.end));
        self.pages.iter().flat_map(|pages| pages.chunk_by(PickedPage::adjoins)).map(Stretch::of_pages).chain(whole)
    }

    /// What it needs of its file.
    pub fn ranges(&self) -> impl Iterator<Item = (&'a Source, Range<u64>)> {
        self.stretches().filter_map(|stretch| match stretch {
            Stretch::InFile(range) => Some((self.chunk.source, range)),
            Stretch::InMemory(_) => None,
        })
    }
}

pub struct Wave<'a> {
    pub index: usize,
    pub parts: Vec<Part<'a>>,
    /// The waves that hold the parts before these in their columns.
    pub after: Vec<usize>,
    pub schedule: Schedule,
    pub is_last: bool,
    /// Little other work is left that could hide this wave's latency.
    pub is_late: bool,
}

/// A chunk that is being cut.
struct Cut<'a> {
    pages_left: PagesLeft<'a>,
    dictionary: Option<PickedPage>,
}

enum PagesLeft<'a> {
    Picked(&'a [PickedPage]),
    Unwalked(Walker, BufferedReader<'a>),
}

impl<'a> PagesLeft<'a> {
    fn of(chunk: &'a Chunk<'a>) -> Self {
        match &chunk.picked {
            Some(pages) => Self::Picked(pages),
            None => Self::Unwalked(Walker::new(chunk), BufferedReader::new(chunk.source)),
        }
    }

    fn next(&mut self, chunk: &Chunk) -> Result<Option<PickedPage>> {
        Ok(match self {
            Self::Picked(pages) => pages.split_off_first().cloned(),
            Self::Unwalked(walker, reader) => {
                walker.next(chunk, reader)?.map(|header| PickedPage { header, body: None })
            }
        })
    }

    fn is_empty(&self) -> bool {
        match self {
            Self::Picked(pages) => pages.is_empty(),
            Self::Unwalked(walker, _) => walker.levels_left == 0,
        }
    }
}

pub struct Waves<'a> {
    chunks: &'a [Chunk<'a>],
    cut: Option<Cut<'a>>,
    schedule: Schedule,
    weight_left: u64,
    /// For each leaf, the last wave that has had a part of it.
    last_waves: Vec<Option<usize>>,
    pub num_made: usize,
}

impl<'a> Waves<'a> {
    pub fn new(read: &Read<'a>, schedule: Schedule) -> Self {
        Self {
            chunks: read.chunks,
            cut: None,
            schedule,
            weight_left: read.totals.weight,
            last_waves: vec![None; read.task.projection.leaves.len()],
            num_made: 0,
        }
    }

    pub fn next(&mut self) -> Result<Option<Wave<'a>>> {
        let Schedule { wave_weight, most_chunk_weight, .. } = self.schedule;
        let mut parts = Vec::new();
        let mut taken = 0;
        while let Some(chunk) = self.chunks.first().filter(|_| taken < wave_weight) {
            let (part, weight) = match chunk_weight(chunk) {
                whole if whole <= most_chunk_weight => (Part::new(chunk, chunk.picked.clone()), whole),
                _ => self.cut_part(chunk, wave_weight - taken).inspect_err(|_| self.chunks = &[])?,
            };
            if self.cut.is_none() {
                self.chunks = &self.chunks[1..];
            }
            parts.push(part);
            taken += weight;
        }
        if parts.is_empty() {
            return Ok(None);
        }
        self.weight_left = self.weight_left.saturating_sub(taken);
        let index = self.num_made;
        self.num_made += 1;
        let earlier = parts.iter().filter_map(|part| self.last_waves[part.chunk.leaf_index].replace(index));
        let mut after: Vec<_> = earlier.filter(|&wave| wave != index).collect();
        after.dedup();
        let is_late = self.schedule.is_short || self.weight_left < 2 * wave_weight;
        Ok(Some(Wave { index, parts, after, schedule: self.schedule, is_last: self.chunks.is_empty(), is_late }))
    }

    /// Walks only as far as this wave goes, so that the walk overlaps with the work on earlier waves.
    fn cut_part(&mut self, chunk: &'a Chunk<'a>, room: u64) -> Result<(Part<'a>, u64)> {
        let mut cut = self.cut.take().unwrap_or_else(|| Cut { pages_left: PagesLeft::of(chunk), dictionary: None });
        let page_weight = |PickedPage { header, .. }: &PickedPage| {
            weight(chunk.codec, header.stored_bytes.into(), header.plain_bytes.into(), header.num_levels.into())
        };
        let is_coded = |page: &PickedPage| page.header.encoding == Encoding::RLE_DICTIONARY;
        let earlier_dictionary = cut.dictionary.clone();
        let (mut pages, mut taken) = (Vec::new(), 0);
        while let Some(page) = cut.pages_left.next(chunk)? {
            taken += page_weight(&page);
            pages.push(page.clone());
            if page.header.kind == PageKind::Dictionary {
                cut.dictionary = Some(page);
                continue;
            }
            // Each part decodes the dictionary anew, which must stay a small share of the work.
            let least = cut.dictionary.as_ref().filter(|_| is_coded(&page)).map_or(0, page_weight);
            if taken >= room.max(2 * least) {
                break;
            }
        }
        if let Some(dictionary) = earlier_dictionary.filter(|_| pages.iter().any(is_coded)) {
            pages.insert(0, dictionary);
        }
        self.cut = (!cut.pages_left.is_empty()).then_some(cut);
        Ok((Part::new(chunk, Some(pages)), taken))
    }
}
