//! The one way to change a user's files: locked, recorded first, and all or nothing.
//!
//! A [`Transaction`] only collects what the files are to become. Committing it goes through
//! `journal`, from which the next command finishes or takes back a commit that was cut short.

mod journal;
mod step;

use std::collections::HashMap;
use std::fs::{File, Permissions, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use indexmap::IndexMap;

use self::journal::Journal;
use self::step::Fingerprint;
use crate::files;
use crate::problem::{Cause, Problem, Result};
use crate::sync::Lock;

/// A commit takes moments, so a lock that is held this long belongs to a stopped process.
const LOCK_TIMEOUT: Duration = Duration::from_mins(1);

/// Held during a commit. Says whether this process has changed any file.
static HAS_COMMITTED: Mutex<bool> = Mutex::new(false);

#[derive(Default)]
pub struct Transaction {
    /// Each file as it was when this transaction first looked at it.
    seen: HashMap<PathBuf, Option<Fingerprint>>,
    /// In the order in which they are made. Callers put first what others depend on, so that a
    /// gateway that reads the files in between finds nothing missing.
    changes: IndexMap<PathBuf, Change>,
}

struct Change {
    /// As the caller named it, which may be by a link.
    name: PathBuf,
    content: Content,
}

/// What a path is to hold.
pub enum Content {
    File(Vec<u8>, Access),
    /// The bytes of another file, which may be too large to hold.
    Copy(PathBuf, Access),
    Link(PathBuf),
    /// Nothing. The folders below `root` that this leaves empty are removed too.
    Deleted {
        root: PathBuf,
    },
}

#[derive(Clone)]
pub enum Access {
    /// As the file has it now, or as for any new file.
    Usual,
    /// For this user alone.
    Private,
    Exactly(Permissions),
}

impl Transaction {
    /// Commits what `stage` asks for. No other gateway changes a file from the moment that `stage`
    /// starts, so what it reads stays true. It must not wait for anything, or commit by itself.
    pub fn run<T>(state: &Path, stage: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let _lock = lock(state)?;
        Journal::of(state).recover()?;
        let mut transaction = Self::default();
        let outcome = stage(&mut transaction)?;
        if !transaction.is_empty() {
            let mut has_committed = HAS_COMMITTED.locked();
            Journal::of(state).commit(&transaction)?;
            *has_committed = true;
        }
        Ok(outcome)
    }

    /// Commits what was staged without the lock. Fails if one of the files has changed since.
    pub fn commit(self, state: &Path) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        Self::run(state, |locked| {
            *locked = self;
            Ok(())
        })
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    /// The text that a file will have, or `None` if there will be no such file.
    pub fn read(&mut self, path: &Path) -> Result<Option<String>> {
        self.look_at(&files::real_path(path))?;
        self.preview(|| files::read_utf8(path))
    }

    /// Writes through any links, and keeps them.
    pub fn write(&mut self, path: &Path, bytes: impl Into<Vec<u8>>, access: Access) -> Result<()> {
        self.stage(path, files::real_path(path), Content::File(bytes.into(), access))
    }

    /// Deletes the file that [`Self::write`] would write, and keeps its folder.
    pub fn delete(&mut self, path: &Path) -> Result<()> {
        let real = files::real_path(path);
        let root = real.parent().unwrap_or(&real).to_owned();
        self.stage(path, real, Content::Deleted { root })
    }

    /// Replaces whatever is at an absolute path, even a link.
    pub fn put(&mut self, path: &Path, content: Content) -> Result<()> {
        self.stage(path, path.into(), content)
    }

    /// The files that are to change, in order.
    pub fn paths(&self) -> Vec<PathBuf> {
        self.changes.values().map(|change| change.name.clone()).collect()
    }

    /// Lets `read` see the files that are written or deleted here as they will be.
    pub fn preview<T>(&self, read: impl FnOnce() -> T) -> T {
        let mut drafts = files::Drafts::new();
        for (path, change) in &self.changes {
            let bytes = match &change.content {
                Content::File(bytes, _) => Some(bytes.clone()),
                Content::Deleted { .. } => None,
                Content::Copy(..) | Content::Link(_) => continue,
            };
            drafts.insert(path.clone(), bytes);
        }
        files::with_drafts(drafts, read)
    }

    /// The commit fails if a file that it changes is no longer as it is now.
    pub fn look_at(&mut self, path: &Path) -> Result<()> {
        if self.seen.contains_key(path) {
            return Ok(());
        }
        // A folder may take the place of a link, and what that led to is none of its content.
        let fingerprint = if self.is_below_a_change(path) {
            None
        } else {
            Fingerprint::of(path).map_err(|error| Problem::file("read", path, error))?
        };
        self.seen.insert(path.into(), fingerprint);
        Ok(())
    }

    fn stage(&mut self, name: &Path, path: PathBuf, content: Content) -> Result<()> {
        self.look_at(&path)?;
        self.changes.insert(path, Change { name: name.into(), content });
        Ok(())
    }

    fn is_below_a_change(&self, path: &Path) -> bool {
        let mut above = path.ancestors().skip(1);
        above.any(|it| self.changes.contains_key(it) && self.seen[it].is_some())
    }
}

/// Finishes or takes back a commit that was cut short, and waits for one that is under way.
pub fn recover(state: &Path) -> Result<()> {
    let journal = Journal::of(state);
    if journal.exists() {
        let _lock = lock(state)?;
        journal.recover()?;
    }
    Ok(())
}

/// Waits for this process's commit to end, and holds back any other until the guard is dropped.
/// The guard says whether any file has been changed.
pub fn pause() -> MutexGuard<'static, bool> {
    HAS_COMMITTED.locked()
}

fn lock(state: &Path) -> Result<File> {
    let path = state.join("transaction.lock");
    let failure = |error| Problem::io("lock", &path, &error);
    let file = files::create(&path).map_err(failure)?;
    let began = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(failure(error)),
            Err(TryLockError::WouldBlock) if began.elapsed() < LOCK_TIMEOUT => {
                std::thread::sleep(Duration::from_millis(2));
            }
            Err(TryLockError::WouldBlock) => {
                return Err(Problem::new(
                    Cause::TimedOut,
                    format!("another gateway command has held {} for a minute", path.display()),
                    "It may be suspended. Resume or end it, and try again.",
                ));
            }
        }
    }
}
