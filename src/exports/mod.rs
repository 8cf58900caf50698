//! Hosts' own config files, as the `exports/` folder describes them.

mod mount;

use std::path::Path;
use std::sync::LazyLock;

use include_dir::include_dir;
pub use mount::{ENTRY_NAME, Mount};
use serde::Deserialize;

use crate::data::{Folder, parse_folder};
use crate::problem::{Problem, Result};

pub static HOSTS: Folder<HostFormat> =
    LazyLock::new(|| parse_folder(&include_dir!("$CARGO_MANIFEST_DIR/exports")));

const DEFAULT_HOST: &str = "claude-code";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct HostFormat {
    pub title: String,
    /// Relative to the project. The first is the one to create.
    pub project_files: Vec<String>,
    /// The keys that lead to its servers.
    key: Vec<String>,
}

impl HostFormat {
    /// The host that is named, or else the one whose file `path` is.
    pub fn choose(name: Option<&str>, path: Option<&Path>) -> Result<&'static Self> {
        let Some(name) = name else {
            let owns = |host: &&Self| {
                host.project_files.iter().any(|it| path.is_some_and(|path| path.ends_with(it)))
            };
            return Ok(HOSTS.values().find(owns).unwrap_or(&HOSTS[DEFAULT_HOST]));
        };
        HOSTS.get(name).ok_or_else(|| {
            let known: Vec<_> = HOSTS.keys().copied().collect();
            Problem::invalid(
                format!("no host is called `{name}`"),
                format!("Use one of: {}.", known.join(", ")),
            )
        })
    }

    pub fn keys_of<'a>(&'a self, server: &'a str) -> Vec<&'a str> {
        self.key.iter().map(String::as_str).chain([server]).collect()
    }
}
