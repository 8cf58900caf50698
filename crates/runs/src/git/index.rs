//! Bringing an index into line with the files on disk. Never for the user's own index.

use std::fs;

use gateway_base::problem::{Problem, Result};

use super::{Checkout, SUBMODULE_MODE, Shadow, failure};

/// A line of `git ls-files --stage -v`.
pub(super) struct IndexEntry {
    /// `S` for `skip-worktree`, and in lower case for `assume-unchanged`.
    tag: char,
    mode: String,
    blob: String,
    path: String,
}

/// Notices changes to a worktree's tracked files, whatever is done to its own index meanwhile.
pub struct Watch {
    shadow: Shadow,
    submodules: Vec<String>,
    tree: String,
}

impl Watch {
    pub async fn start(worktree: &Checkout) -> Result<Self> {
        let entries = worktree.index_entries().await?;
        let submodules = entries.into_iter().filter(IndexEntry::is_submodule);
        let mut watch = Self {
            shadow: worktree.shadow()?,
            submodules: submodules.map(|entry| entry.path).collect(),
            tree: String::new(),
        };
        watch.tree = watch.tree_now().await?;
        Ok(watch)
    }

    /// The tracked files that are not as they were at the start.
    pub async fn altered(&self) -> Result<Vec<String>> {
        let tree = self.tree_now().await?;
        if tree == self.tree {
            return Ok(Vec::new());
        }
        let changes = self.shadow.checkout.changes(&self.tree, &tree, &[]).await?;
        Ok(changes.into_iter().map(|change| change.path).collect())
    }

    async fn tree_now(&self) -> Result<String> {
        self.shadow.checkout.stage("--update", &self.submodules).await?;
        self.shadow.checkout.git(&["write-tree"]).await
    }
}

impl Checkout {
    /// What has been written here that no commit can hold: files inside submodules.
    pub async fn filled_submodules(&self) -> Result<Vec<String>> {
        Ok(self.filled_among(&self.index_entries().await?))
    }

    /// `git clean` does not look inside them.
    pub(super) async fn empty_submodules(&self) -> Result<()> {
        for name in self.filled_submodules().await? {
            let folder = self.root.join(name);
            // A link on the way there may lead to the user's own files.
            if folder.canonicalize().is_ok_and(|real| real == folder) {
                let emptied = fs::remove_dir_all(&folder).and_then(|()| fs::create_dir(&folder));
                emptied.map_err(|error| Problem::file("empty", &folder, error))?;
            }
        }
        Ok(())
    }

    /// Stages what a worker has left in a worktree. Says whether that was all of it.
    pub(super) async fn stage_work(&self) -> Result<bool> {
        let entries = self.index_entries().await?;
        self.reveal_hidden_edits(&entries).await?;
        let filled = self.filled_among(&entries);
        Ok(self.stage("--all", &filled).await? && filled.is_empty())
    }

    /// `scope` is an option of `git add`. Says whether it could take everything: a repository with
    /// no commit, for one, cannot be added.
    pub(super) async fn stage(&self, scope: &str, except: &[String]) -> Result<bool> {
        let except = Vec::from_iter(except.iter().map(|path| format!(":(exclude,literal){path}")));
        let mut args = vec!["add", scope, "--ignore-errors", "--"];
        args.extend(except.iter().map(String::as_str));
        let added = self.attempt(&args).await?;
        match added.status.code() {
            Some(0 | 1) => Ok(added.status.success()),
            _ => Err(failure("add", &added)),
        }
    }

    /// Has git look again at the files that are marked `assume-unchanged` or `skip-worktree`.
    pub(super) async fn reveal_hidden_edits(&self, entries: &[IndexEntry]) -> Result<()> {
        let mut hidden = Vec::from_iter(entries.iter().filter(|entry| entry.is_hidden()));
        if hidden.iter().any(|entry| entry.is_skipped()) && self.is_sparse().await? {
            // What a sparse checkout leaves out has not been deleted.
            let is_there = |path| self.root.join(path).symlink_metadata().is_ok();
            hidden.retain(|entry| !entry.is_skipped() || is_there(&entry.path));
        }
        // A new entry has neither the marks nor a size and time by which it could seem unchanged.
        for some in hidden.chunks(100) {
            let mut args = vec!["update-index"];
            for IndexEntry { mode, blob, path, .. } in some {
                args.extend(["--cacheinfo", mode, blob, path]);
            }
            self.git(&args).await?;
        }
        Ok(())
    }

    pub(super) async fn index_entries(&self) -> Result<Vec<IndexEntry>> {
        let listing = self.git(&["ls-files", "--stage", "-v", "-z"]).await?;
        Ok(listing.split('\0').filter_map(IndexEntry::parse).collect())
    }

    async fn is_sparse(&self) -> Result<bool> {
        let values =
            self.git(&["config", "--type=bool", "--get-all", "core.sparseCheckout"]).await?;
        // The last is our own setting.
        Ok(values.lines().nth_back(1) == Some("true"))
    }

    fn filled_among(&self, entries: &[IndexEntry]) -> Vec<String> {
        let has_files = |entry: &&IndexEntry| {
            fs::read_dir(self.root.join(&entry.path)).is_ok_and(|mut files| files.next().is_some())
        };
        let submodules = entries.iter().filter(|entry| entry.is_submodule());
        submodules.filter(has_files).map(|entry| entry.path.clone()).collect()
    }
}

impl IndexEntry {
    fn parse(line: &str) -> Option<Self> {
        let (facts, path) = line.split_once('\t')?;
        let mut facts = facts.split(' ');
        Some(Self {
            tag: facts.next()?.chars().next()?,
            mode: facts.next()?.into(),
            blob: facts.next()?.into(),
            path: path.into(),
        })
    }

    fn is_submodule(&self) -> bool {
        self.mode == SUBMODULE_MODE
    }

    fn is_skipped(&self) -> bool {
        self.tag.eq_ignore_ascii_case(&'S')
    }

    fn is_hidden(&self) -> bool {
        self.is_skipped() || self.tag == 'h'
    }
}
