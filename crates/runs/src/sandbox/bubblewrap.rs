//! The arguments of `bwrap`.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use gateway_config::Program;

use super::view::View;
use super::{Access, Mount};

/// All but /tmp is there to read, nothing is there to write, and no process outside can be seen.
pub const BASE: &str = "--ro-bind / / --dev /dev --proc /proc --tmpfs /tmp \
    --unshare-pid --unshare-ipc --die-with-parent --new-session --cap-drop ALL";
/// Bubblewrap takes 9000 arguments. A file that is left out for that is missing, never the user's.
const MAX_ENTRIES_OF_A_FOLDER: usize = 500;

/// What is put at a path.
enum Layer {
    Writable,
    ReadOnly {
        from: PathBuf,
    },
    Link {
        to: PathBuf,
    },
    /// Has only what deeper layers put in it.
    EmptyFolder,
}

/// `program` is at `path`, and `hidden` is the checkout that the copy is to stand in for.
pub fn arguments(
    program: &Program,
    path: &Path,
    folder: &Path,
    mounts: &[Mount],
    hidden: Option<&View>,
) -> Vec<OsString> {
    let mut layers = hidden.map(stand_in).unwrap_or_default();
    for (path, access) in mounts {
        let layer = match access {
            Access::Write => Layer::Writable,
            Access::Read => Layer::ReadOnly { from: path.clone() },
            Access::Hidden if path.is_dir() => Layer::EmptyFolder,
            Access::Hidden => Layer::ReadOnly { from: "/dev/null".into() },
        };
        layers.push((path.clone(), layer));
    }
    // The deeper path has the last word.
    layers.sort_by_key(|(path, _)| path.components().count());

    let mut words = Vec::from_iter(BASE.split(' ').map(OsString::from));
    let mut add = |option: &str, paths: &[&Path]| {
        words.push(option.into());
        words.extend(paths.iter().map(OsString::from));
    };
    let paths = layers.iter().map(|(path, _)| path.as_path()).chain([path]);
    for entry in needed_of_tmp(program, path, paths) {
        add("--ro-bind-try", &[&entry, &entry]);
    }
    for (path, layer) in &layers {
        match layer {
            Layer::Writable => add("--bind", &[path, path]),
            Layer::ReadOnly { from } => add("--ro-bind-try", &[from, path]),
            Layer::Link { to } => add("--symlink", &[to, path]),
            Layer::EmptyFolder => add("--tmpfs", &[path]),
        }
    }
    for (path, _) in layers.iter().filter(|(_, layer)| matches!(layer, Layer::EmptyFolder)) {
        add("--remount-ro", &[path]);
    }
    add("--chdir", &[folder]);
    add("--", &[]);
    words
}

/// Many programs insist on writing to /tmp. Its own has only what it is known to need of ours.
fn needed_of_tmp<'a>(
    program: &Program,
    path: &Path,
    paths: impl Iterator<Item = &'a Path>,
) -> Vec<PathBuf> {
    let mut mentions = Vec::from_iter(program.environment(path).into_values());
    mentions.extend(program.args.iter().map(|arg| arg.expose().into()));
    mentions.extend(paths.map(OsString::from));
    let mentions = mentions.join(OsStr::new(" "));
    let mentions = mentions.to_string_lossy();
    let entries = fs::read_dir("/tmp").into_iter().flatten().flatten().map(|entry| entry.path());
    entries.filter(|entry| mentions.contains(&*entry.to_string_lossy())).collect()
}

/// Puts the copy where the user's checkout is, with what is borrowed still in its place.
fn stand_in(View { originals, borrowed, .. }: &View) -> Vec<(PathBuf, Layer)> {
    let kept = Vec::from_iter(borrowed.iter().chain(&originals.roots).map(PathBuf::as_path));
    let borrowed = borrowed.iter().filter(|path| !originals.roots.contains(path));
    let mut layers = Vec::from_iter(borrowed.map(|path| (path.clone(), showing(path))));
    for root in &originals.roots {
        layers.push((root.clone(), Layer::EmptyFolder));
        fill(root, &originals.copy, &kept, &mut layers);
    }
    layers
}

/// Nothing can be added to a mounted folder, so one with anything `kept` in it is filled entry by entry.
fn fill(folder: &Path, copy: &Path, kept: &[&Path], layers: &mut Vec<(PathBuf, Layer)>) {
    let mut entries = Vec::from_iter(fs::read_dir(copy).into_iter().flatten().flatten());
    entries.sort_by_cached_key(|entry| (!entry.path().is_dir(), entry.file_name()));
    for entry in entries.iter().take(MAX_ENTRIES_OF_A_FOLDER) {
        let path = folder.join(entry.file_name());
        if kept.contains(&&*path) {
            continue;
        } else if kept.iter().any(|kept| kept.starts_with(&path)) {
            fill(&path, &entry.path(), kept, layers);
        } else {
            layers.push((path, showing(&entry.path())));
        }
    }
}

/// A link stays one, since a mount would follow it outside the sandbox.
fn showing(path: &Path) -> Layer {
    match fs::read_link(path) {
        Ok(to) => Layer::Link { to },
        Err(_) => Layer::ReadOnly { from: path.into() },
    }
}
