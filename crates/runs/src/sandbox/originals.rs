//! The user's own checkout, as it relates to a run's copy of it.

use std::collections::HashSet;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use gateway_base::problem::{Problem, Result};
use regex_lite::Regex;

use crate::git::{Checkout, Revision};

/// Ignored folders that are built from the sources, and so are as stale as those are.
const BUILD_FOLDERS: [&str; 4] = ["build", "dist", "out", "target"];
/// Ignored folders of dependencies, which tools find without being told.
const DEPENDENCY_FOLDERS: [&str; 3] = ["node_modules", "venv", "vendor"];
/// What may stand before and after a path in a command or a config file.
const BEFORE_A_PATH: &str = r#"(?:^|[\s:;,'"`(\[{<>|&=])(?:-[A-Za-z]?)?"#;
const AFTER_A_PATH: &str = r#"\s:;,'"`()\[\]{}<>|&="#;

/// Each path in the user's checkout is one of two things. A *source* is tracked, or built from
/// what is, and only the copy's may be used. Anything else, such as a virtual environment or a
/// submodule's files, is not in the copy and may be *borrowed*.
#[derive(Clone)]
pub struct Originals {
    /// The checkout, and the repository's main one if that is another: they often share tools.
    pub roots: Vec<PathBuf>,
    pub copy: PathBuf,
    /// Folders that the user has chosen to share with runs.
    pub shared: Vec<PathBuf>,
    /// Relative to a root, with their folders.
    tracked: HashSet<PathBuf>,
    submodules: Vec<PathBuf>,
    home: PathBuf,
    path_in_text: Regex,
}

impl Originals {
    pub async fn find(user: &Checkout, base: &Revision, copy: &Path, home: &Path) -> Result<Self> {
        let (paths, submodules) = user.paths_in(&base.tree).await?;
        let mut roots = vec![real(&user.root)];
        if user.common_dir.ends_with(".git") {
            roots.extend(user.common_dir.parent().map(real));
        }
        roots.sort();
        roots.dedup();

        // A root is matched whole, since it may have a space in it.
        let starts = roots.iter().map(|root| regex_lite::escape(&root.to_string_lossy()));
        let starts = Vec::from_iter(starts).join("|");
        let starts = starts + r"|~|\$HOME|\$\{HOME\}|/";
        let pattern = format!("{BEFORE_A_PATH}((?:{starts})[^{AFTER_A_PATH}]*)");
        Ok(Self {
            path_in_text: Regex::new(&pattern)
                .map_err(|it| Problem::file("use", &user.root, it))?,
            roots,
            copy: real(copy),
            shared: Vec::new(),
            tracked: paths.into_iter().chain([PathBuf::new()]).collect(),
            submodules,
            home: home.into(),
        })
    }

    /// Where the copy has the source that a path leads to, if it leads to one.
    pub fn source_in_copy(&self, path: &Path) -> Option<PathBuf> {
        let path = real(path);
        let relative = self.relative(&path)?;
        let is_source = match self.untracked_part(relative) {
            None => true,
            Some(part) => {
                BUILD_FOLDERS.iter().any(|name| part.ends_with(name))
                    && !self.submodules.iter().any(|submodule| submodule == part)
                    && !self.is_shared(&path)
            }
        };
        is_source.then(|| self.copy.join(relative).components().collect())
    }

    pub fn is_shared(&self, path: &Path) -> bool {
        self.shared.iter().any(|folder| path.starts_with(folder))
    }

    /// Where the copy would have a path of the user's checkout, whether or not it is a source.
    pub fn twin(&self, path: &Path) -> Option<PathBuf> {
        Some(self.copy.join(self.relative(&real(path))?))
    }

    /// The untracked files and folders of the user's that are needed to reach a path.
    pub fn borrowed_for(&self, path: &Path) -> Vec<PathBuf> {
        // Any step of the way may be a link.
        let steps =
            path.ancestors().filter_map(|it| Some(real(it.parent()?).join(it.file_name()?)));
        let borrowed = steps.chain([real(path)]).filter(|step| {
            let is_build = self.source_in_copy(step).is_some() && !step.is_symlink();
            !is_build
        });
        borrowed.filter_map(|step| self.outermost_untracked(&step)).collect()
    }

    /// The outermost untracked file or folder of the user's that is, or holds, a real path.
    pub fn outermost_untracked(&self, path: &Path) -> Option<PathBuf> {
        let root = self.roots.iter().rfind(|root| path.starts_with(root))?;
        Some(root.join(self.untracked_part(path.strip_prefix(root).ok()?)?))
    }

    /// What is borrowed though nothing names it: submodules, and the dependencies and hidden files
    /// (`.env`, `.venv`) at the top of the checkout and of the project, which is at `prefix` in it.
    pub fn always_borrowed(&self, prefix: &Path) -> Vec<PathBuf> {
        let mut borrowed = Vec::new();
        for root in &self.roots {
            borrowed.extend(self.submodules.iter().map(|submodule| root.join(submodule)));
            let folders = [root.clone(), root.join(prefix)];
            for entry in folders.iter().flat_map(fs::read_dir).flatten().flatten() {
                let name = entry.file_name().to_string_lossy().into_owned();
                if name.starts_with('.') || DEPENDENCY_FOLDERS.contains(&name.as_str()) {
                    borrowed.extend(self.outermost_untracked(&entry.path()));
                }
            }
        }
        borrowed
    }

    /// The absolute paths in a command, a script or a variable, and where each is written.
    pub fn paths_in(&self, text: &str) -> Vec<(Range<usize>, PathBuf)> {
        let mut paths = Vec::new();
        for found in self.path_in_text.captures_iter(text).filter_map(|groups| groups.get(1)) {
            let written = found.as_str();
            let homes = ["~/", "$HOME/", "${HOME}/"];
            let path = match homes.iter().find_map(|home| written.strip_prefix(home)) {
                Some(rest) => self.home.join(rest),
                None => written.into(),
            };
            if path.is_absolute() {
                paths.push((found.range(), path));
            }
        }
        paths
    }

    /// Of two roots, one may be inside the other, and so may the copy.
    fn relative<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        if path.starts_with(&self.copy) {
            return None;
        }
        self.roots.iter().rev().find_map(|root| path.strip_prefix(root).ok())
    }

    fn untracked_part<'a>(&self, relative: &'a Path) -> Option<&'a Path> {
        relative.ancestors().take_while(|part| !self.tracked.contains(*part)).last()
    }
}

/// With its links resolved, as far as it exists.
fn real(path: &Path) -> PathBuf {
    let resolve =
        |start: &Path| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?));
    let resolved = path.ancestors().find_map(resolve);
    resolved.map_or_else(|| path.into(), |resolved| resolved.components().collect())
}
