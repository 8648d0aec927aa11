//! Where bytes come from: local files, memory, and remote files.

mod buffered_reader;
mod fetcher;
mod input;
mod listing;
mod parallel;
mod ranges;
mod remote;
mod stamp;
pub mod store;

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::mem::MaybeUninit;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;

use crate::error::{Error, Result};
use crate::runtime::progress::Progress;
use crate::runtime::{threads, uncached};
pub use buffered_reader::BufferedReader;
pub use fetcher::{Fetcher, HELD_BYTES, hold};
pub use input::{Input, Place};
pub use listing::{is_hidden, list};
pub use parallel::map;
pub use ranges::{may_prefetch, prefetch, read_ranges};
pub use remote::queue::Held;
use remote::queue::Planned;
pub use remote::{Failure, FirstBytes, Link, Network, Remote, RemoteFile, Ticket, open_all, probe};
pub use stamp::Stamp;

enum Content {
    Open(File),
    /// One of many files, which is opened again for each use so that descriptors do not run out.
    Closed,
    Memory(Bytes),
    Remote(Arc<Remote>),
    /// Some ranges of a remote file, which a `Fetcher` brings before they are read.
    Planned(Planned),
}

pub struct Source {
    input: Input,
    pub len: u64,
    content: Content,
    kept_descriptor: Option<KeptDescriptor>,
}

/// Counts the files that scans keep open, since a process may have hundreds of scans and only 1,024 descriptors.
struct KeptDescriptor;

static NUM_KEPT_DESCRIPTORS: AtomicUsize = AtomicUsize::new(0);

impl KeptDescriptor {
    fn new() -> Option<Self> {
        const MOST: usize = 32;
        NUM_KEPT_DESCRIPTORS.fetch_update(Relaxed, Relaxed, |count| (count < MOST).then_some(count + 1)).ok()?;
        Some(Self)
    }
}

impl Drop for KeptDescriptor {
    fn drop(&mut self) {
        NUM_KEPT_DESCRIPTORS.fetch_sub(1, Relaxed);
    }
}

fn io_error(path: &(impl AsRef<Path> + ?Sized)) -> impl FnOnce(std::io::Error) -> Error {
    move |cause| Error::Io { path: path.as_ref().into(), cause }
}

impl Source {
    pub fn open(input: Input) -> Result<Self> {
        let local = |(file, len)| (len, Content::Open(file));
        let (len, content) = match input.place() {
            Place::Memory(bytes) => (bytes.len() as u64, Content::Memory(bytes.clone())),
            Place::Path(path) => local(input.open_local(|| File::open(path))?),
            Place::Descriptor(file) => local(input.open_local(|| file.try_clone())?),
            Place::Remote(remote) => (remote.open()?, Content::Remote(remote.clone())),
        };
        Ok(Self { input, len, content, kept_descriptor: None })
    }

    pub fn input(&self) -> &Input {
        &self.input
    }

    pub fn name(&self) -> &str {
        self.input.name()
    }

    pub fn is_remote(&self) -> bool {
        matches!(self.content, Content::Remote(_) | Content::Planned(_))
    }

    /// Whether it is a local file that has been loaded or closed.
    pub fn holds_only_memory(&self) -> bool {
        matches!((&self.content, self.input.place()), (Content::Memory(_) | Content::Closed, Place::Path(_)))
    }

    fn is_in_memory(&self) -> bool {
        matches!(self.content, Content::Memory(_))
    }

    /// Reads a whole local file now, so that later reads cost no system call.
    pub fn load(&mut self) -> Result<()> {
        if let Content::Open(_) = self.content {
            let bytes = self.reader()?.bytes(0, self.len as usize)?.into_owned();
            self.check_unchanged()?;
            self.content = Content::Memory(bytes.into());
        }
        Ok(())
    }

    /// Once the footer is read, this lets go of what `num_files` files cannot each keep.
    pub fn settle(&mut self, num_files: usize) {
        const MOST_OPEN_FILES: usize = 32;
        match (&self.content, self.input.place()) {
            (Content::Open(_), Place::Path(_)) if num_files > MOST_OPEN_FILES => self.content = Content::Closed,
            (Content::Open(_), Place::Path(_)) if self.input.is_lasting() => match KeptDescriptor::new() {
                None => self.content = Content::Closed,
                kept => self.kept_descriptor = kept,
            },
            (Content::Remote(remote), _) => remote.trim_tail(),
            _ => {}
        }
    }

    /// Bytes that were read before this succeeds belong to the footer that was read at first.
    pub fn check_unchanged(&self) -> Result<()> {
        let metadata = match (&self.content, self.input.place()) {
            (Content::Open(file), _) => file.metadata(),
            (Content::Closed, Place::Path(path)) => fs::metadata(path),
            (_, Place::Remote(remote)) => {
                return remote.start_check()?.wait(&Progress::current(), self.name()).copied();
            }
            _ => return Ok(()),
        };
        self.input.pin(&metadata.map_err(io_error(self.name()))?)
    }

    pub fn reader(&self) -> Result<Reader<'_>> {
        let reopened = match (&self.content, self.input.place()) {
            (Content::Closed, Place::Path(path)) => Some(File::open(path).map_err(io_error(self.name()))?),
            _ => None,
        };
        Ok(Reader { source: self, reopened })
    }
}

pub struct Reader<'a> {
    source: &'a Source,
    reopened: Option<File>,
}

impl<'a> Reader<'a> {
    /// The range must lie inside the source.
    pub fn read_into(&self, position: u64, to: &mut [u8]) -> Result<()> {
        let file = match &self.source.content {
            Content::Memory(bytes) => {
                to.copy_from_slice(&bytes[position as usize..][..to.len()]);
                return Ok(());
            }
            Content::Remote(remote) => {
                to.copy_from_slice(&remote.bytes(position..position + to.len() as u64)?);
                return Ok(());
            }
            Content::Planned(planned) => return planned.read_into(position, to, |from, to| to.copy_from_slice(from)),
            Content::Open(file) => file,
            Content::Closed => self.reopened.as_ref().unwrap(),
        };
        match file.read_exact_at(to, position) {
            Err(cause) if cause.kind() == ErrorKind::UnexpectedEof => Err(self.source.input.changed()),
            result => result.map_err(io_error(self.source.name())),
        }
    }

    /// Like `read_into`, for many bytes that a GPU will read next.
    pub fn read_uncached(&self, position: u64, to: &mut [u8]) -> Result<()> {
        match &self.source.content {
            Content::Memory(bytes) => uncached::copy(&bytes[position as usize..][..to.len()], to),
            Content::Planned(planned) => planned.read_into(position, to, uncached::copy)?,
            Content::Remote(_) => self.read_into(position, to)?,
            Content::Open(_) | Content::Closed => uncached::fill(to, |at, piece| self.read_into(position + at, piece))?,
        }
        Ok(())
    }

    pub fn bytes(&self, position: u64, len: usize) -> Result<Cow<'a, [u8]>> {
        if let Content::Memory(bytes) = &self.source.content {
            return Ok(Cow::Borrowed(&bytes[position as usize..][..len]));
        }
        let mut bytes = vec![0; len];
        self.read_into(position, &mut bytes)?;
        Ok(Cow::Owned(bytes))
    }

    /// Like `bytes`, for a caller that the pool's threads would otherwise wait for, as with a long footer.
    fn bytes_by_many_threads(&self, position: u64, len: usize) -> Result<Cow<'a, [u8]>> {
        const PIECE_BYTES: usize = 256 << 10;
        if len < 4 * PIECE_BYTES || !matches!(self.source.content, Content::Open(_) | Content::Closed) {
            return self.bytes(position, len);
        }
        let mut bytes = Vec::with_capacity(len);
        let pieces = bytes.spare_capacity_mut()[..len].chunks_mut(PIECE_BYTES).zip((position..).step_by(PIECE_BYTES));
        threads::map(pieces.collect(), true, |(piece, position)| {
            piece.fill(MaybeUninit::new(0));
            // SAFETY: the piece has just been filled.
            self.read_into(position, unsafe { &mut *(&raw mut *piece as *mut [u8]) })
        })?;
        // SAFETY: all pieces have been filled.
        unsafe { bytes.set_len(len) };
        Ok(Cow::Owned(bytes))
    }
}
