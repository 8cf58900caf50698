//! The ways by which checks could reach the user's sources, where nothing hides those.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

use super::Originals;
use super::python::Startup;

/// Starts a Python that neither is redirected nor records its imports.
const UNWATCHED_PYTHON: &str =
    r"\bpython[\d.]*(\s+-\w+)*\s+-[a-zA-Z]*[IE]\w*|\benv\s+-i\s[^;&|\n]*\b(python|pytest)";

/// Describes the first. For after the checks have run, since they may make links of their own.
pub fn find(originals: &Originals, python: &Startup, scripts: &[String]) -> Option<String> {
    if let Some(source) = python.imported_source(originals) {
        return Some(format!("Python imported {}", source.display()));
    }
    let unwatched = Regex::new(UNWATCHED_PYTHON).expect("it is valid");
    if let Some(command) = scripts.iter().find_map(|script| unwatched.find(script)) {
        return Some(format!("`{}` would follow an editable install there", command.as_str()));
    }

    let mut folders = vec![originals.copy.clone()];
    // Node looks in each of these.
    let above = originals.copy.ancestors().skip(1).map(|folder| folder.join("node_modules"));
    folders.extend(above.filter(|folder| folder.is_dir()));
    for (_, path) in scripts.iter().flat_map(|script| originals.paths_in(script)) {
        if originals.source_in_copy(&without_wildcards(&path)).is_some() {
            return Some(format!("they name {}", path.display()));
        }
        folders.extend(originals.borrowed_for(&path));
    }
    link_to_a_source(originals, folders)
}

/// The folder that `lib/*.py` or `lib/$name` is in. `.env*` is taken for a name.
fn without_wildcards(path: &Path) -> PathBuf {
    let is_plain = |name: &str| name.starts_with('.') || !name.contains(['*', '?', '$']);
    path.iter().take_while(|name| is_plain(&name.to_string_lossy())).collect()
}

/// Also looks through each borrowed folder that a link leads to.
fn link_to_a_source(originals: &Originals, mut unread: Vec<PathBuf>) -> Option<String> {
    let mut read = BTreeSet::new();
    while let Some(folder) = unread.pop() {
        if !read.insert(folder.clone()) {
            continue;
        }
        let entries = ignore::WalkBuilder::new(folder).standard_filters(false).build().flatten();
        for link in entries.filter(|entry| entry.path_is_symlink()) {
            let Ok(target) = link.path().canonicalize() else { continue };
            if originals.source_in_copy(&target).is_some() {
                let link = link.path().strip_prefix(&originals.copy).unwrap_or(link.path());
                return Some(format!("{} is a link to {}", link.display(), target.display()));
            } else if !target.starts_with(&originals.copy) {
                unread.extend(originals.outermost_untracked(&target));
            }
        }
    }
    None
}
