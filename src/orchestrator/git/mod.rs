//! All that a run does with git. Only `apply` writes to the user's files, and nothing to the index.

mod worktrees;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};

use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tokio::process::Command;
pub use worktrees::Worktrees;

use crate::problem::{Cause, Problem, Result};

/// The first with `merge-tree --write-tree`.
const OLDEST_VERSION: [u32; 2] = [2, 38];
/// A worker may have left anything in a worktree, so git runs no program on its say-so.
/// The rest keep the user's preferences for their own checkout from failing or slowing a run.
const SETTINGS: [&str; 8] = [
    "checkout.workers=0",
    "core.safecrlf=false",
    "core.sparseCheckout=false",
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.splitIndex=false",
    "core.quotePath=false",
    "submodule.recurse=false",
];
const SUBMODULE_MODE: &str = "160000";

/// A working tree. Its folders are named outright, and never found through its `.git`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Checkout {
    pub root: PathBuf,
    git_dir: PathBuf,
    /// What all worktrees of its repository share.
    pub common_dir: PathBuf,
    index: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    pub commit: String,
    pub tree: String,
}

pub struct Change {
    pub path: String,
    pub is_new: bool,
    /// As git writes it, such as `100755`. Zeros if the file is gone.
    pub mode: String,
    old_mode: String,
    old_blob: String,
}

/// The user's working tree with an index of ours, so that theirs is never written.
pub struct Shadow {
    pub checkout: Checkout,
    _folder: TempDir,
}

impl Checkout {
    pub async fn around(folder: &Path) -> Result<Self> {
        let mut command = Command::new("git");
        command.args(["rev-parse", "--path-format=absolute", "--show-toplevel", "--git-dir"]);
        command.args(["--git-common-dir", "--git-path", "index"]);
        let output = spawn(command.current_dir(folder).env("LC_ALL", "C")).await?;
        let (paths, complaint) = (text(&output.stdout), text(&output.stderr));
        match <[_; 4]>::try_from(paths.lines().map(PathBuf::from).collect::<Vec<_>>()) {
            Ok([root, git_dir, common_dir, index]) => Ok(Self { root, git_dir, common_dir, index }),
            Err(_) if complaint.contains("not a git repository") => Err(Problem::invalid(
                format!("{} is not in a git repository", folder.display()),
                "Run `git init && git add -A && git commit -m Start` there first.",
            )),
            Err(_) => Err(failure("rev-parse", &output)),
        }
    }

    pub async fn git(&self, args: &[&str]) -> Result<String> {
        let output = self.attempt(args).await?;
        if output.status.success() {
            Ok(text(&output.stdout))
        } else {
            Err(failure(args.iter().find(|it| !it.starts_with('-')).unwrap_or(&""), &output))
        }
    }

    /// Runs a command on any number of paths, which are taken literally, some at a time. Gives
    /// what it printed each time.
    pub async fn on_paths(&self, args: &[&str], paths: &[&str]) -> Result<Vec<String>> {
        let mut printed = Vec::new();
        for some in paths.chunks(200) {
            printed
                .push(self.git(&[&["--literal-pathspecs"], args, &["--"], some].concat()).await?);
        }
        Ok(printed)
    }

    /// What has been written here that no commit can hold: files inside submodules.
    pub async fn filled_submodules(&self) -> Result<Vec<String>> {
        if !self.root.join(".gitmodules").exists() {
            return Ok(Vec::new());
        }
        let listing = self.git(&["ls-files", "--stage", "-z"]).await?;
        let paths = listing
            .split('\0')
            .filter_map(|line| Some(line.strip_prefix(SUBMODULE_MODE)?.split_once('\t')?.1));
        Ok(paths
            .filter(|it| fs::read_dir(self.root.join(it)).is_ok_and(|mut it| it.next().is_some()))
            .map(String::from)
            .collect())
    }

    async fn attempt(&self, args: &[&str]) -> Result<Output> {
        if !self.root.is_dir() {
            return Err(Problem::invalid(
                format!("{} is no longer there", self.root.display()),
                "Move it back, or start a new run.",
            ));
        }
        let mut command = Command::new("git");
        command.args(SETTINGS.iter().flat_map(|setting| ["-c", setting])).args(args);
        command
            .current_dir(&self.root)
            .env("GIT_WORK_TREE", &self.root)
            .env("GIT_DIR", &self.git_dir);
        // `worktree add` would take this index for the new worktree's.
        match args[0] {
            "worktree" => command.env_remove("GIT_INDEX_FILE"),
            _ => command.env("GIT_INDEX_FILE", &self.index),
        };
        for who in ["AUTHOR", "COMMITTER"] {
            command
                .env(format!("GIT_{who}_NAME"), "gateway")
                .env(format!("GIT_{who}_EMAIL"), "gateway@localhost");
        }
        spawn(&mut command).await
    }

    /// `None` if there is no such commit.
    pub async fn resolve(&self, name: &str) -> Result<Option<Revision>> {
        let args =
            ["log", "-1", "--no-show-signature", "--format=%H %T", "--end-of-options", name, "--"];
        let line = text(&self.attempt(&args).await?.stdout);
        Ok(line
            .split_once(' ')
            .map(|(commit, tree)| Revision { commit: commit.into(), tree: tree.into() }))
    }

    /// Where `HEAD`'s history left that of another revision.
    pub async fn fork_point(&self, name: &str) -> Result<Option<Revision>> {
        let found = self.attempt(&["merge-base", "--end-of-options", "HEAD", name]).await?;
        if found.status.success() { self.resolve(&text(&found.stdout)).await } else { Ok(None) }
    }

    /// False if that cannot be told.
    pub async fn is_ancestor(&self, earlier: &Revision, later: &Revision) -> bool {
        let args = ["merge-base", "--is-ancestor", &earlier.commit, &later.commit];
        self.attempt(&args).await.is_ok_and(|output| output.status.success())
    }

    pub fn shadow(&self) -> Result<Shadow> {
        let copy = || {
            let folder = tempfile::tempdir()?;
            let index = folder.path().join("index");
            if let Ok(metadata) = self.index.metadata() {
                fs::copy(&self.index, &index)?;
                // By its age git tells which entries may have changed without seeming to.
                fs::File::options().write(true).open(&index)?.set_modified(metadata.modified()?)?;
            }
            std::io::Result::Ok(Shadow {
                checkout: Self { index, ..self.clone() },
                _folder: folder,
            })
        };
        copy().map_err(|error| Problem::file("copy", &self.index, error))
    }

    /// The tree of all files that are not ignored. Stages them, so not for the user's own index.
    pub async fn tree_of_files(&self) -> Result<String> {
        self.stage_all().await?;
        self.git(&["write-tree"]).await
    }

    /// Those files as a child of `parent`, or `parent` itself if nothing differs.
    pub async fn snapshot(&self, parent: &Revision, message: &str) -> Result<Revision> {
        self.stage_all().await?;
        self.commit_staged(parent, message).await
    }

    /// Says whether it could. A repository with no commit, for one, cannot be added.
    async fn stage_all(&self) -> Result<bool> {
        let added = self.attempt(&["add", "--all", "--ignore-errors"]).await?;
        match added.status.code() {
            Some(0 | 1) => Ok(added.status.success()),
            _ => Err(failure("add", &added)),
        }
    }

    async fn commit_staged(&self, parent: &Revision, message: &str) -> Result<Revision> {
        let mut tree = self.git(&["write-tree"]).await?;
        if tree != parent.tree && self.unstage_untouched(parent, &tree).await? {
            tree = self.git(&["write-tree"]).await?;
        }
        if tree == parent.tree {
            return Ok(parent.clone());
        }
        self.commit(tree, &[parent], message).await
    }

    /// Git takes a file for changed if an attribute such as `text` came later than its blob did.
    /// One whose bytes are still that blob's is nobody's work. Says whether there was any.
    async fn unstage_untouched(&self, parent: &Revision, staged: &str) -> Result<bool> {
        let mut edits = self.changes(&parent.tree, staged, &["--diff-filter=M"]).await?;
        edits.retain(|it| {
            it.mode == it.old_mode
                && it.mode.starts_with("100")
                && self.root.join(&it.path).is_file()
        });
        let paths = Vec::from_iter(edits.iter().map(|it| it.path.as_str()));
        let blobs = self.on_paths(&["hash-object", "--no-filters"], &paths).await?.join("\n");
        let untouched = edits.iter().zip(blobs.lines()).filter(|(it, blob)| it.old_blob == *blob);
        let untouched = Vec::from_iter(untouched.map(|(it, _)| it.path.as_str()));
        self.on_paths(&["restore", "--staged", "--source", &parent.commit], &untouched).await?;
        Ok(!untouched.is_empty())
    }

    pub async fn commit(
        &self,
        tree: String,
        parents: &[&Revision],
        message: &str,
    ) -> Result<Revision> {
        let message = format!("{message:.2000}").replace('\0', "");
        let mut args = vec!["commit-tree", "--no-gpg-sign", "-m", &message, &tree];
        args.extend(parents.iter().flat_map(|parent| ["-p", &parent.commit]));
        Ok(Revision { commit: self.git(&args).await?, tree })
    }

    /// The merged tree, or else the files in conflict. Touches no working tree.
    pub async fn merge(
        &self,
        ours: &Revision,
        theirs: &Revision,
    ) -> Result<Result<String, Vec<String>>> {
        let args = [
            "merge-tree",
            "--write-tree",
            "--name-only",
            "--no-messages",
            &ours.commit,
            &theirs.commit,
        ];
        let output = self.attempt(&args).await?;
        let printed = text(&output.stdout);
        match output.status.code() {
            Some(0) => Ok(Ok(printed)),
            Some(1) if !printed.is_empty() => {
                Ok(Err(printed.lines().skip(1).map(String::from).collect()))
            }
            _ => Err(failure("merge-tree", &output)),
        }
    }

    /// `filter` is more arguments of `git diff-tree`.
    pub async fn changes(&self, from: &str, to: &str, filter: &[&str]) -> Result<Vec<Change>> {
        let listing = self.git(&[&["diff-tree", "-r", "-z", from, to], filter].concat()).await?;
        let fields: Vec<_> = listing.split('\0').collect();
        let change = |[facts, path]: &[&str; 2]| {
            let mut words = facts.trim_start_matches(':').split(' ').map(String::from);
            let [old_mode, mode, old_blob] = [(); 3].map(|()| words.next().unwrap_or_default());
            Change { path: (*path).into(), is_new: facts.ends_with('A'), mode, old_mode, old_blob }
        };
        Ok(fields.as_chunks().0.iter().map(change).collect())
    }

    /// `format` is an option of `git diff-tree`, such as `--patch`.
    pub async fn diff(&self, from: &str, to: &str, format: &str) -> Result<String> {
        self.git(&["diff-tree", "-r", "--find-renames", format, from, to]).await
    }

    /// Fails if the user has it checked out.
    pub async fn set_branch(&self, name: &str, to: &Revision) -> Result<()> {
        self.git(&["branch", "--force", "--no-track", name, &to.commit]).await.map(drop)
    }

    /// Leaves a branch that somebody else has moved or has checked out.
    pub async fn remove_branch(&self, name: &str, at: &Revision) -> Result<()> {
        if self.branch(name).await?.as_ref() == Some(at) {
            self.attempt(&["branch", "-D", name]).await?;
        }
        Ok(())
    }

    pub async fn branch(&self, name: &str) -> Result<Option<Revision>> {
        self.resolve(&format!("refs/heads/{name}")).await
    }
}

impl Change {
    /// False if the path is gone, or is a submodule's.
    pub fn leaves_a_file(&self) -> bool {
        self.mode != SUBMODULE_MODE && !self.mode.starts_with('0')
    }

    pub fn is_new_repository(&self) -> bool {
        self.is_new && self.mode == SUBMODULE_MODE
    }
}

/// The version of git, if it will do.
pub async fn version() -> Result<String> {
    let said = text(&spawn(Command::new("git").arg("--version")).await?.stdout);
    let version = said.split(' ').nth(2).unwrap_or_default();
    let numbers = version.split('.').map_while(|number| number.parse::<u32>().ok());
    if numbers.lt(OLDEST_VERSION) {
        let [major, minor] = OLDEST_VERSION;
        let hint = format!("Install git {major}.{minor} or later.");
        return Err(Problem::new(
            Cause::MissingProgram,
            format!("git {version} is too old for runs"),
            hint,
        ));
    }
    Ok(version.into())
}

async fn spawn(command: &mut Command) -> Result<Output> {
    command.stdin(Stdio::null()).output().await.map_err(|error| {
        Problem::new(Cause::MissingProgram, format!("cannot run git: {error}"), "Install git.")
    })
}

fn failure(command: &str, output: &Output) -> Problem {
    let detail = format!("git {command} failed: {:.1000}", text(&output.stderr));
    Problem::new(Cause::System, detail, "Fix what git reports, and try again.")
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\n').into()
}
