//! Making, finding and removing branches.

use gateway_base::problem::Result;

use super::{Checkout, Revision};

/// What became of a branch that was to be removed.
#[derive(Clone, Copy, PartialEq)]
pub enum Removal {
    Gone,
    /// Left, since it is no longer where the run put it.
    Moved,
    /// Left, since one of the user's worktrees is on it.
    CheckedOut,
}

impl Checkout {
    pub async fn branch(&self, name: &str) -> Result<Option<Revision>> {
        self.resolve(&format!("refs/heads/{name}")).await
    }

    /// The branches whose names match any of the globs.
    pub async fn branches(&self, globs: &[&str]) -> Result<Vec<String>> {
        let globs = Vec::from_iter(globs.iter().map(|glob| format!("refs/heads/{glob}")));
        let mut args = vec!["for-each-ref", "--format=%(refname:lstrip=2)"];
        args.extend(globs.iter().map(String::as_str));
        Ok(self.git(&args).await?.lines().map(String::from).collect())
    }

    /// Fails if the user has it checked out.
    pub async fn set_branch(&self, name: &str, to: &Revision) -> Result<()> {
        self.git(&["branch", "--force", "--no-track", name, &to.commit]).await.map(drop)
    }

    /// Removes a branch that is still at `at`, and that nobody has checked out.
    pub async fn remove_branch(&self, name: &str, at: &Revision) -> Result<Removal> {
        let format = "--format=%(objectname) %(worktreepath)";
        let found = self.git(&["for-each-ref", format, &format!("refs/heads/{name}")]).await?;
        match found.split_once(' ') {
            None => Ok(Removal::Gone),
            Some((commit, _)) if commit != at.commit => Ok(Removal::Moved),
            Some((_, "")) => self.git(&["branch", "-D", name]).await.map(|_| Removal::Gone),
            Some(_) => Ok(Removal::CheckedOut),
        }
    }

    /// For work on branches, which outlast the worktree that made them. `None` if they are gone too.
    pub fn repository(&self) -> Option<Self> {
        if self.root.is_dir() && self.git_dir.is_dir() {
            return Some(self.clone());
        } else if !self.common_dir.is_dir() {
            return None;
        }
        Some(Self {
            root: self.common_dir.clone(),
            git_dir: self.common_dir.clone(),
            ..self.clone()
        })
    }
}
