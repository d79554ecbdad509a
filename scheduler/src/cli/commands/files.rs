//! Finds and reads the files that `-f` names.

use super::note;
use anyhow::{Context as _, Result, ensure};
use informers::Reader;
use std::io;
use std::path::{Path, PathBuf};
use walkdir::{DirEntry, WalkDir};

pub fn read_all(reader: &mut Reader, paths: &[PathBuf], is_recursive: bool) -> Result<()> {
    for path in paths {
        for file in files_in(path, &["yaml", "yml", "json"], is_recursive)? {
            let name = file.display().to_string();
            let read = match name.as_str() {
                "-" => reader.read("standard input", io::stdin().lock()),
                _ => informers::open(&file, informers::MOST_BYTES)
                    .and_then(|input| reader.read(&name, input)),
            };
            read.with_context(|| format!("cannot read {name}"))?;
        }
    }
    Ok(())
}

/// A file itself, or those in a folder that have one of some endings. Hidden folders are left out, such as `.git`
/// and those through which a mounted ConfigMap would show each file twice.
pub fn files_in(path: &Path, endings: &[&str], is_recursive: bool) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let walk = WalkDir::new(path).min_depth(1).max_depth(if is_recursive { usize::MAX } else { 1 });
    let is_hidden = |entry: &DirEntry| {
        entry.path().is_dir() && entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let entries = walk.sort_by_file_name().into_iter().filter_entry(|entry| !is_hidden(entry));
    let entries =
        entries.map(|entry| entry.map(DirEntry::into_path)).collect::<Result<Vec<_>, _>>();
    let mut files = entries.with_context(|| format!("cannot read {}", path.display()))?;
    let has_folders = !is_recursive && files.iter().any(|file| file.is_dir());
    files.retain(|file| {
        file.is_file()
            && file
                .extension()
                .is_some_and(|own| endings.iter().any(|ending| own.eq_ignore_ascii_case(ending)))
    });
    ensure!(
        !files.is_empty(),
        "cannot read {}: the folder has no .{} file{}",
        path.display(),
        endings.join(" or ."),
        if has_folders { "; -R reads the folders in it" } else { "" }
    );
    if has_folders {
        note(&format!("left out the folders in {}, which -R reads", path.display()));
    }
    Ok(files)
}
