//! Where bytes come from: files and memory.

mod listing;

use std::borrow::Cow;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
pub use listing::expand;

use crate::error::{Error, Result, bail};

/// What a user names.
pub enum Input {
    Path(PathBuf),
    Memory(Bytes),
}

enum Content {
    Open(File),
    /// One of many files, which is opened again for each use so that descriptors do not run out.
    Closed,
    Memory(Bytes),
}

pub struct Source {
    path: PathBuf,
    pub len: u64,
    content: Content,
    bytes_read: AtomicU64,
}

fn io_error(path: &Path) -> impl FnOnce(std::io::Error) -> Error {
    |cause| Error::Io { path: path.into(), cause }
}

impl Source {
    pub fn open(input: Input) -> Result<Self> {
        let (path, len, content) = match input {
            Input::Memory(bytes) => ("<bytes>".into(), bytes.len() as u64, Content::Memory(bytes)),
            Input::Path(path) => {
                let file = File::open(&path).map_err(io_error(&path))?;
                let len = file.metadata().map_err(io_error(&path))?.len();
                (path, len, Content::Open(file))
            }
        };
        Ok(Self { path, len, content, bytes_read: AtomicU64::new(0) })
    }

    pub fn name(&self) -> std::path::Display<'_> {
        self.path.display()
    }

    /// Reads the whole file now, so that later reads cost no system call.
    pub fn load(&mut self) -> Result<()> {
        if let Content::Open(_) = self.content {
            self.content = Content::Memory(self.reader()?.bytes(0, self.len as usize)?.into_owned().into());
        }
        Ok(())
    }

    pub fn close(&mut self) {
        if let Content::Open(_) = self.content {
            self.content = Content::Closed;
        }
    }

    pub fn reader(&self) -> Result<Reader<'_>> {
        let reopened = match self.content {
            Content::Closed => Some(File::open(&self.path).map_err(io_error(&self.path))?),
            _ => None,
        };
        Ok(Reader { source: self, reopened })
    }

    /// Counts bytes that are needed, whether they come from a file or from memory.
    pub fn count_read(&self, num_bytes: u64) {
        self.bytes_read.fetch_add(num_bytes, Relaxed);
    }

    pub fn bytes_read(&self) -> u64 {
        self.bytes_read.load(Relaxed)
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
            Content::Open(file) => file,
            Content::Closed => self.reopened.as_ref().unwrap(),
        };
        match file.read_exact_at(to, position) {
            Err(cause) if cause.kind() == ErrorKind::UnexpectedEof => {
                bail!(Corrupt, "{}: the file became shorter while it was read", self.source.name())
            }
            result => result.map_err(io_error(&self.source.path)),
        }
    }

    pub fn bytes(&self, position: u64, len: usize) -> Result<Cow<'a, [u8]>> {
        if let Content::Memory(bytes) = &self.source.content {
            return Ok(Cow::Borrowed(&bytes[position as usize..][..len]));
        }
        let mut bytes = vec![0; len];
        self.read_into(position, &mut bytes)?;
        Ok(Cow::Owned(bytes))
    }
}

/// Serves headers from bytes that are in memory already, or else by short reads.
pub struct Window<'a> {
    source: &'a Source,
    reader: Option<Reader<'a>>,
    start: u64,
    bytes: Cow<'a, [u8]>,
}

impl<'a> Window<'a> {
    const SHORT_READ: usize = 1024;

    pub fn new(source: &'a Source) -> Self {
        Self::over(source, 0, &[])
    }

    /// `bytes` are the source's from `start` on.
    pub fn over(source: &'a Source, start: u64, bytes: &'a [u8]) -> Self {
        Self { source, reader: None, start, bytes: Cow::Borrowed(bytes) }
    }

    /// The bytes from `position` up to at most `end`: at least `wanted` of them, if there are so many.
    pub fn peek(&mut self, position: u64, wanted: usize, end: u64) -> Result<&[u8]> {
        let left = end.saturating_sub(position) as usize;
        if left == 0 {
            return Ok(&[]);
        }
        if position < self.start || position + wanted.min(left) as u64 > self.start + self.bytes.len() as u64 {
            let reader = match &mut self.reader {
                Some(reader) => reader,
                none => none.insert(self.source.reader()?),
            };
            self.bytes = reader.bytes(position, wanted.max(Self::SHORT_READ).min(left))?;
            self.start = position;
        }
        let rest = &self.bytes[(position - self.start) as usize..];
        Ok(&rest[..rest.len().min(left)])
    }
}
