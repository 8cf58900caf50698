//! Keeping a project's personal config out of git.

use std::path::{Path, PathBuf};

use gateway_base::problem::Result;
use gateway_base::transaction::{Access, Transaction};
use ignore::gitignore::Gitignore;

use super::Locations;
use super::edit::append_lines;
use super::locations::PROJECT_FOLDER;

/// As git decides it from the repository's own files: the nearest rule wins.
pub fn is_local_config_ignored(project: &Path) -> bool {
    let [_, local] = Locations::project_files(project);
    for folder in local.ancestors().skip(1) {
        let (rules, _) = Gitignore::new(folder.join(".gitignore"));
        let verdict = rules.matched_path_or_any_parents(&local, false);
        if !verdict.is_none() {
            return verdict.is_ignore();
        }
        if folder.join(".git").exists() {
            break;
        }
    }
    false
}

pub fn ignore_local_config(transaction: &mut Transaction, project: &Path) -> Result<()> {
    if is_local_config_ignored(project) {
        return Ok(());
    }
    append_lines(transaction, &ignore_file(project), "config.local.json", Access::Usual)
}

pub fn ignore_file(project: &Path) -> PathBuf {
    project.join(PROJECT_FOLDER).join(".gitignore")
}
