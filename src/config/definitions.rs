//! The files beside a config that define roles and workflows.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::Config;
use crate::editor::Syntax;
use crate::files;
use crate::problem::{Problem, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Role,
    Workflow,
}

#[derive(Clone)]
pub struct Definition {
    pub kind: Kind,
    /// In lower case.
    pub name: String,
    pub path: PathBuf,
    pub text: String,
}

impl Kind {
    pub const ALL: [Self; 2] = [Self::Role, Self::Workflow];

    pub fn folder(self) -> &'static str {
        match self {
            Self::Role => "roles",
            Self::Workflow => "workflows",
        }
    }

    /// The definitions of this kind in a folder, by name.
    pub fn read_all(self, folder: &Path) -> impl Iterator<Item = Result<Definition>> + use<> {
        let files = fs::read_dir(folder).into_iter().flatten().flatten();
        let mut paths: Vec<_> = files.map(|file| file.path()).collect();
        paths.sort();
        let endings: &[_] = if self == Self::Workflow { &["json", "jsonc"] } else { &["md"] };
        paths.into_iter().filter_map(move |path| {
            let file = path.file_name()?.to_str()?.to_lowercase();
            let (name, ending) = file.rsplit_once('.')?;
            if !endings.contains(&ending) || name.starts_with('.') || name == "readme" {
                return None;
            }
            let text = files::read_text(&path).transpose()?;
            Some(text.map(|text| Definition { kind: self, name: name.into(), path, text }))
        })
    }
}

impl Config {
    /// The user's, and then those of the project's that are approved.
    pub fn definitions(&self, kind: Kind) -> impl Iterator<Item = Result<Definition>> {
        let approved = self.project_definitions.iter().filter(move |it| it.kind == kind);
        kind.read_all(&self.locations.config.join(kind.folder())).chain(approved.cloned().map(Ok))
    }
}

/// The settings at the top of a Markdown file, and the text below them.
pub fn front_matter(path: &Path, text: &str) -> Result<(Map<String, Value>, String)> {
    let mut lines = text.trim_start().lines().peekable();
    let is_fence = |line: &&str| line.trim_end() == "---";
    let mut fields = Map::new();
    if lines.next_if(is_fence).is_some() {
        if !lines.clone().any(|line| is_fence(&line)) {
            let detail = format!("{}: the front matter is never closed", path.display());
            return Err(Problem::invalid(detail, "End it with a line of `---`."));
        }
        // The blank line keeps the numbers of the others right in an error.
        let yaml: Vec<_> =
            [""].into_iter().chain(lines.by_ref().take_while(|it| !is_fence(it))).collect();
        if let Value::Object(written) = Syntax::Yaml.parse(path, &yaml.join("\n"))? {
            fields = written;
        }
    }
    Ok((fields, lines.collect::<Vec<_>>().join("\n").trim().into()))
}
