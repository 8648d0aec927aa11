//! Where a file's bytes go.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::cuda::{SLOT_BYTES, Stream};
use crate::error::{Error, Result};
use crate::progress::Progress;
use crate::table::Buffer;

/// Dropping a sink discards what it was given, where that is possible.
pub trait Sink: Send {
    /// The bytes may be on a GPU.
    fn append(&mut self, bytes: Buffer, progress: &Progress) -> Result<()>;

    /// Lets go of device memory, since the next bytes may be long in coming.
    fn pause(&mut self) -> Result<()> {
        Ok(())
    }

    /// Returns the file, if it is in memory.
    fn finish(self: Box<Self>) -> Result<Option<arrow_buffer::Buffer>> {
        Ok(None)
    }
}

/// Shows `consume` the bytes in order. Those of a GPU are in pinned slots, and the next are copied meanwhile.
pub fn for_each_piece(bytes: &Buffer, consume: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    match bytes {
        Buffer::Host(bytes) => bytes.chunks(4 * SLOT_BYTES).try_for_each(consume),
        Buffer::Device(bytes) => {
            let _entered = bytes.device().enter()?;
            Stream::lease(bytes.device(), Default::default())?.download_each([bytes.span], consume)
        }
    }
}

pub struct NullSink;

impl Sink for NullSink {
    fn append(&mut self, bytes: Buffer, _: &Progress) -> Result<()> {
        for_each_piece(&bytes, |_| Ok(()))
    }
}

pub struct FileSink {
    path: PathBuf,
    file: File,
    /// The file's name until it is whole, and its name afterwards. A pipe or a device is written in place.
    renaming: Option<(TempPath, PathBuf)>,
}

impl FileSink {
    pub fn create(path: PathBuf) -> Result<Self> {
        match Self::open(&path) {
            Ok((file, renaming)) => Ok(Self { path, file, renaming }),
            Err(cause) => Err(Error::Io { path, cause }),
        }
    }

    fn open(path: &Path) -> io::Result<(File, Option<(TempPath, PathBuf)>)> {
        // A rename would not respect the old file's permissions, so it is opened first.
        let old_permissions = match File::options().write(true).open(path) {
            Ok(old) if !old.metadata()?.is_file() => return Ok((old, None)),
            Ok(old) => Some(old.metadata()?.permissions()),
            Err(error) if error.kind() == io::ErrorKind::NotFound && !path.as_os_str().is_empty() => None,
            Err(error) => return Err(error),
        };
        let mut target = std::path::absolute(path)?;
        while let Ok(link) = target.read_link() {
            target.set_file_name(link);
        }
        // Readers of a folder skip names that start with a dot.
        let create = |name: &Path| File::options().write(true).create_new(true).open(name);
        let folder = target.parent().ok_or(io::ErrorKind::NotFound)?;
        let (file, name) =
            tempfile::Builder::new().prefix(".warpquet-").suffix(".tmp").make_in(folder, create)?.into_parts();
        if let Some(old) = old_permissions {
            // Some filesystems have no permissions.
            _ = file.set_permissions(Permissions::from_mode(old.mode() & 0o777));
        }
        Ok((file, Some((name, target))))
    }
}

impl Sink for FileSink {
    fn append(&mut self, bytes: Buffer, progress: &Progress) -> Result<()> {
        for_each_piece(&bytes, |piece| {
            progress.advance(0)?;
            self.file.write_all(piece).map_err(|cause| Error::Io { path: self.path.clone(), cause })
        })
    }

    fn finish(self: Box<Self>) -> Result<Option<arrow_buffer::Buffer>> {
        let Self { path, file, renaming } = *self;
        let rename = || renaming.map_or(Ok(()), |(name, target)| Ok(name.persist(target)?));
        close(file).and_then(|()| rename()).map(|()| None).map_err(|cause| Error::Io { path, cause })
    }
}

/// A network filesystem may report a full disk only here, and dropping a file ignores that.
fn close(file: File) -> io::Result<()> {
    // SAFETY: the descriptor is this file's, and nothing uses it afterwards.
    match unsafe { libc::close(std::os::fd::IntoRawFd::into_raw_fd(file)) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
