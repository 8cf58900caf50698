//! Making what points at the user's sources point at the copy's. This needs no isolation.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use gateway_base::platform;

use super::Originals;

/// Rewrites the variables in place. `scratch` is for the folders of links that this may need.
pub fn variables(
    originals: &Originals,
    variables: &mut BTreeMap<String, String>,
    scratch: &Path,
) -> io::Result<()> {
    for (name, value) in variables {
        let name = name.to_uppercase();
        // Where the home folder is itself a repository, it is still the home folder.
        if ["HOME", "USERPROFILE", "GATEWAY_HOME"].contains(&&*name) || name.starts_with("XDG_") {
            continue;
        }
        *value = if name.ends_with("PATH") || name.ends_with("LIB") {
            search_path(originals, &name, value, &scratch.join(&name))?
        } else {
            text(originals, value)
        };
    }
    Ok(())
}

fn text(originals: &Originals, text: &str) -> String {
    let mut text = text.to_owned();
    for (range, path) in originals.paths_in(&text).into_iter().rev() {
        if let Some(source) = originals.source_in_copy(&path) {
            text.replace_range(range, &source.to_string_lossy());
        }
    }
    text
}

fn search_path(
    originals: &Originals,
    name: &str,
    value: &str,
    scratch: &Path,
) -> io::Result<String> {
    let mut folders = Vec::new();
    for (position, folder) in env::split_paths(value).enumerate() {
        if !folder.is_absolute() {
            folders.push(folder);
        } else if let Some(source) = originals.source_in_copy(&folder) {
            folders.push(source);
        } else {
            // What the copy installs for itself comes before what it can borrow.
            folders.extend(originals.twin(&folder));
            let links = links_in(originals, &folder);
            if !links.iter().any(|link| link.is_redirected) {
                folders.push(folder);
                continue;
            }
            // Programs find their own files from where they are, so the rest of those stay put.
            let is_programs = name == "PATH";
            let stand_in = scratch.join(position.to_string());
            for link in links.iter().filter(|link| link.is_redirected || !is_programs) {
                let place = stand_in.join(&link.name);
                fs::create_dir_all(place.parent().unwrap_or(&stand_in))?;
                platform::create_link(&link.target, &place)?;
            }
            folders.push(stand_in);
            if is_programs {
                folders.push(folder);
            }
        }
    }
    let joined = env::join_paths(folders).map_err(io::Error::other)?;
    Ok(joined.to_string_lossy().into_owned())
}

/// An entry of a folder that stands in for one on a search path.
struct Link {
    name: PathBuf,
    target: PathBuf,
    /// The original is a link to a source, as workspaces and `npm link` make them.
    is_redirected: bool,
}

fn links_in(originals: &Originals, folder: &Path) -> Vec<Link> {
    let mut links = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = PathBuf::from(entry.file_name());
        let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
        if is_link && let Some(target) = originals.source_in_copy(&entry.path()) {
            links.push(Link { name, target, is_redirected: true });
        } else if !is_link && name.to_string_lossy().starts_with('@') {
            // A scope of npm's is a folder of packages.
            let packages = links_in(originals, &entry.path()).into_iter();
            links.extend(packages.map(|link| Link { name: name.join(&link.name), ..link }));
        } else {
            links.push(Link { name, target: entry.path(), is_redirected: false });
        }
    }
    links
}
