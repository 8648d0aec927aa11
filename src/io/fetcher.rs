//! Surrounds the decoding of some column chunks: it brings remote bytes in time, and finds files that have changed.

use std::iter::repeat_n;
use std::mem::take;
use std::ops::Range;
use std::sync::Arc;

use super::ranges::checked;
use super::remote::cost;
use super::remote::queue::{Held, Planned, Request, RequestQueue};
use super::{BufferedReader, Content, Source};
use crate::error::Result;
use crate::runtime::progress;

/// How much the CPU engine holds at a time.
pub const HELD_BYTES: u64 = 64 << 20;

/// An old writer's chunks are taken to reach a little into the next.
const OVERLAP_BYTES: u64 = 128;

/// Chunks of one file that are read one after another. In a remote file, their positions rise.
struct FileChunks<'a> {
    source: &'a Source,
    num_chunks: usize,
    /// Only of a remote file.
    ranges: Vec<Range<u64>>,
    /// Reads a remote file through the queue of requests.
    planned: Option<Source>,
}

impl FileChunks<'_> {
    /// Returns whether the chunk belongs with these.
    fn take(&mut self, source: &Source, chunk: &Range<u64>) -> bool {
        if !std::ptr::eq(self.source, source) {
            return false;
        }
        if source.is_remote() && !chunk.is_empty() {
            let goes_back = |last: &Range<u64>| chunk.start < last.start || chunk.start + OVERLAP_BYTES < last.end;
            if self.ranges.last().is_some_and(goes_back) {
                return false;
            }
            self.ranges.push(chunk.clone());
        }
        self.num_chunks += 1;
        true
    }
}

pub struct Fetcher<'a> {
    files: Vec<FileChunks<'a>>,
    queue: Option<Arc<RequestQueue>>,
}

impl<'a> Fetcher<'a> {
    /// The chunks come in the order in which they will be read.
    pub fn new(chunks: impl Iterator<Item = (&'a Source, Range<u64>)>) -> Self {
        let mut files: Vec<FileChunks> = Vec::new();
        for (source, chunk) in chunks {
            while !files.last_mut().is_some_and(|file| file.take(source, &chunk)) {
                files.push(FileChunks { source, num_chunks: 0, ranges: Vec::new(), planned: None });
            }
        }
        let queue = files.iter().any(|file| file.source.is_remote()).then(|| plan_requests(&mut files));
        Self { files, queue }
    }

    /// These are read as they are, so their chunks need not be named.
    pub fn of_local_files(sources: impl Iterator<Item = &'a Source>) -> Self {
        let file = |source| FileChunks { source, num_chunks: 0, ranges: Vec::new(), planned: None };
        Self { files: sources.map(file).collect(), queue: None }
    }

    /// The source through which each chunk must be read.
    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.files.iter().flat_map(|file| repeat_n(file.planned.as_ref().unwrap_or(file.source), file.num_chunks))
    }

    pub fn run<T: Send>(&self, decode: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let outcome = match &self.queue {
            Some(queue) => {
                let outcome = progress::aside(decode);
                queue.stop();
                outcome
            }
            None => decode(),
        };
        checked(outcome, self.files.iter().map(|file| file.source))
    }
}

fn plan_requests(files: &mut [FileChunks]) -> Arc<RequestQueue> {
    let lists: Vec<_> = files.iter_mut().map(|file| take(&mut file.ranges)).collect();
    let mut requests = Vec::new();
    let mut of_files = Vec::new();
    for (file, ranges) in files.iter().zip(cost::requests(&lists)) {
        let first = requests.len();
        if let Some(remote) = file.source.input.remote() {
            requests.extend(ranges.into_iter().map(|range| Request { remote: remote.clone(), range }));
        }
        of_files.push(first..requests.len());
    }
    let queue = RequestQueue::new(requests);
    for (file, requests) in files.iter_mut().zip(of_files) {
        let Source { input, len, .. } = file.source;
        file.planned = input.remote().map(|remote| {
            let content = Content::Planned(Planned { queue: queue.clone(), requests, remote: remote.clone() });
            Source { input: input.clone(), len: *len, content, kept_descriptor: None }
        });
    }
    queue
}

/// Waits until these ranges of a `Fetcher`'s sources can be read without waiting, for as long as the result lives.
/// Calls come in the order of the chunks.
pub fn hold<'a>(ranges: impl Iterator<Item = (&'a Source, Range<u64>)>) -> Result<Held> {
    let mut queue = None;
    let mut requests = Vec::new();
    for (source, range) in ranges.filter(|(_, range)| !range.is_empty()) {
        if let Content::Planned(planned) = &source.content {
            queue = Some(&planned.queue);
            // A buffered reader that looks at the last header reads a little further.
            requests.extend(planned.overlapping(range.start..range.end + BufferedReader::SHORT_READ as u64));
        }
    }
    queue.map_or(Ok(Held::default()), |queue| queue.hold(requests))
}
