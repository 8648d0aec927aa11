//! Turns local paths into the files at or below them.

use std::fs;
use std::path::{Path, PathBuf};

use super::{Input, Place};
use crate::error::{Error, Result, bail};

pub fn expand(inputs: Vec<Input>) -> Result<Vec<Input>> {
    let mut files = Vec::new();
    for input in inputs {
        match input.place() {
            Place::Path(path) if input.name() == path.as_os_str() && path.is_dir() => {
                files.extend(list(vec![path.clone()], true, false)?)
            }
            _ => files.push(input),
        }
    }
    if files.is_empty() {
        bail!(Argument, "the list of sources is empty");
    }
    Ok(files)
}

fn io_error(path: &Path) -> impl FnOnce(std::io::Error) -> Error {
    |cause| Error::Io { path: path.into(), cause }
}

/// Lists each folder in the order of its names, without markers such as `_SUCCESS` and hidden files.
///
/// As in pyarrow, partition keys come from below a path that `is_alone`, and from the whole paths of a list.
pub fn list(paths: Vec<PathBuf>, is_alone: bool, is_lasting: bool) -> Result<Vec<Input>> {
    let mut inputs = Vec::with_capacity(paths.len());
    for path in paths {
        // The working directory may change before a file is opened again.
        let origin =
            if path.is_absolute() { PathBuf::new() } else { std::env::current_dir().map_err(io_error(&path))? };
        let mut add = |file: &Path| {
            let keyed = if is_alone { file.strip_prefix(&path).unwrap_or(file) } else { file };
            let folders = keyed.parent().map(Path::to_string_lossy).unwrap_or_default();
            let place = Place::Path(origin.join(file));
            inputs.push(Input::new(place, file.to_string_lossy().into(), folders.into(), is_lasting));
        };
        if !fs::metadata(&path).map_err(io_error(&path))?.is_dir() {
            add(&path);
            continue;
        }
        let mut files = Vec::new();
        walk(&path, &mut files)?;
        if files.is_empty() {
            bail!(Argument, "{}: the folder holds no files", path.display());
        }
        files.sort_unstable_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
        files.iter().for_each(|file| add(file));
    }
    Ok(inputs)
}

fn walk(folder: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    for entry in fs::read_dir(folder).map_err(io_error(folder))? {
        let entry = entry.map_err(io_error(folder))?;
        if let [b'_' | b'.', ..] = entry.file_name().as_encoded_bytes() {
            continue;
        }
        let path = entry.path();
        let mut kind = entry.file_type().map_err(io_error(&path))?;
        if kind.is_symlink() {
            kind = fs::metadata(&path).map_err(io_error(&path))?.file_type();
        }
        if kind.is_dir() {
            walk(&path, files)?;
        } else if kind.is_file() {
            files.push(path);
        }
    }
    Ok(())
}
