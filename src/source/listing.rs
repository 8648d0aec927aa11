//! Turns folders into the files inside them.

use std::fs;
use std::path::Path;

use super::{Input, io_error};
use crate::error::{Result, bail};

/// Lists each folder in the order of its names, without markers such as `_SUCCESS` and hidden files.
pub fn expand(inputs: Vec<Input>) -> Result<Vec<Input>> {
    let mut files = Vec::new();
    for input in inputs {
        match input {
            Input::Path(folder) if folder.is_dir() => {
                let mut paths = Vec::new();
                list(&folder, &mut paths)?;
                if paths.is_empty() {
                    bail!(Argument, "{}: the folder holds no files", folder.display());
                }
                paths.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
                files.extend(paths.into_iter().map(Input::Path));
            }
            file => files.push(file),
        }
    }
    if files.is_empty() {
        bail!(Argument, "the list of sources is empty");
    }
    Ok(files)
}

fn list(folder: &Path, paths: &mut Vec<std::path::PathBuf>) -> Result<()> {
    for entry in fs::read_dir(folder).map_err(io_error(folder))? {
        let entry = entry.map_err(io_error(folder))?;
        let (name, path) = (entry.file_name().into_encoded_bytes(), entry.path());
        if name.starts_with(b"_") || name.starts_with(b".") {
            continue;
        }
        if entry.file_type().map_err(io_error(&path))?.is_file() || !path.is_dir() {
            paths.push(path);
        } else if name.contains(&b'=') {
            bail!(Unsupported, "{}: hive partitions cannot be read yet; name the files instead", path.display());
        } else {
            list(&path, paths)?;
        }
    }
    Ok(())
}
