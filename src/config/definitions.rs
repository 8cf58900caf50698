//! The files beside a config that define roles, workflows, rules and skills.

use std::collections::BTreeMap;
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
    Rule,
    Skill,
}

#[derive(Clone)]
pub struct Definition {
    pub kind: Kind,
    /// In lower case.
    pub name: String,
    pub path: PathBuf,
    pub text: Result<String>,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Role, Self::Workflow, Self::Rule, Self::Skill];

    pub fn folder(self) -> &'static str {
        match self {
            Self::Role => "roles",
            Self::Workflow => "workflows",
            Self::Rule => "rules",
            Self::Skill => "skills",
        }
    }

    /// The definitions of this kind in a folder, by name.
    pub fn read_all(self, folder: &Path) -> impl Iterator<Item = Definition> + use<> {
        let endings: &[_] = if self == Self::Workflow { &["json", "jsonc"] } else { &["md"] };
        entries(folder).into_iter().filter_map(move |(name, path)| {
            let (name, path) = match self {
                Self::Skill => {
                    (&*name, entries(&path).into_iter().find(|it| it.0 == "skill.md")?.1)
                }
                _ => (
                    name.rsplit_once('.')
                        .filter(|it| endings.contains(&it.1) && it.0 != "readme")?
                        .0,
                    path,
                ),
            };
            Some(Definition {
                kind: self,
                name: name.into(),
                text: files::read_text(&path).transpose()?,
                path,
            })
        })
    }
}

impl Config {
    /// The user's, and then those of the project's that are approved.
    pub fn definitions(&self, kind: Kind) -> impl Iterator<Item = Definition> {
        let approved = self.project_definitions.iter().filter(move |it| it.kind == kind);
        kind.read_all(&self.locations.config.join(kind.folder())).chain(approved.cloned())
    }
}

/// What is in a folder and not hidden, by its name in lower case.
fn entries(folder: &Path) -> BTreeMap<String, PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let named = entries.filter_map(|it| Some((it.file_name().to_str()?.to_lowercase(), it.path())));
    named.filter(|(name, _)| !name.starts_with('.')).collect()
}

/// The settings at the top of a Markdown file, and the text below them.
pub fn front_matter(
    Definition { path, text, .. }: &Definition,
) -> Result<(Map<String, Value>, String)> {
    let text = text.as_deref().map_err(Problem::clone)?.trim_start();
    // A licence or a note may come first.
    let after_comment =
        text.strip_prefix("<!--").and_then(|it| it.split_once("-->")).map(|it| it.1.trim_start());
    let mut lines = after_comment.unwrap_or(text).lines().peekable();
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
