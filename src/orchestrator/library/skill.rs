//! Skills and rules: Markdown that a worker is given only when it applies.

use std::path::PathBuf;

use regex_lite::Regex;
use serde::Deserialize;

use super::Globs;
use crate::config::definitions::{Definition, front_matter};
use crate::config::orchestration::Names;
use crate::files;
use crate::problem::{Problem, Result};

const MAX_LISTED_FILES: usize = 50;

pub struct Skill {
    pub name: String,
    pub description: String,
    pub body: String,
    /// These two count when a role starts with it.
    pub model: Option<String>,
    pub allowed_tools: Vec<String>,
    /// The files that it is for.
    pub paths: Option<Globs>,
    /// The whole file.
    pub text: String,
    /// `None` if it is built in.
    folder: Option<PathBuf>,
}

/// Other tools have more keys, which are passed over.
#[derive(Deserialize)]
struct FrontMatter {
    description: Option<String>,
    model: Option<String>,
    #[serde(rename = "allowedtools")]
    allowed_tools: Option<Names>,
    #[serde(alias = "globs", alias = "path", alias = "applyto")]
    paths: Option<Names>,
}

impl Skill {
    pub(super) fn parse(file: &Definition) -> Result<Self> {
        let invalid = |error: String| {
            Problem::invalid(
                format!("{}: {error}", file.path.display()),
                "Correct its front matter; see docs/agent.md.",
            )
        };
        let (fields, body) = front_matter(file)?;
        let fields = serde_json::Map::from_iter(
            fields
                .into_iter()
                .map(|(key, value)| (key.to_lowercase().replace(['-', '_'], ""), value)),
        );
        let FrontMatter { description, model, allowed_tools, paths } =
            FrontMatter::deserialize(fields).map_err(|it| invalid(it.to_string()))?;
        let paths = paths.filter(|it| !it.0.is_empty()).map(|Names(globs)| Globs::new(&globs));
        Ok(Self {
            name: file.name.clone(),
            description: description
                .as_deref()
                .or(body.lines().next())
                .unwrap_or_default()
                .trim()
                .replace('\n', " "),
            model: model.filter(|it| it != "inherit"),
            allowed_tools: allowed_tools.map(whole_tools).unwrap_or_default(),
            paths: paths.transpose().map_err(|it| invalid(it.to_string()))?,
            text: file.text.clone()?,
            folder: file.path.parent().filter(|it| it.is_absolute()).map(PathBuf::from),
            body,
        })
    }

    pub fn heading(&self, kind: &str) -> String {
        format!(
            "{kind} `{}`{}",
            self.name,
            self.paths.as_ref().map(|globs| format!(", for {globs}")).unwrap_or_default()
        )
    }

    /// Its text with the names of its other files, or one of those.
    pub fn read(&self, file: Option<&str>) -> Result<String> {
        let (others, folder) = (self.other_files(), self.folder.clone().unwrap_or_default());
        match file.filter(|name| *name != "SKILL.md") {
            None if others.is_empty() => Ok(self.body.clone()),
            None => Ok(format!(
                "{}\n\nIts other files, in {}: {}",
                self.body,
                folder.display(),
                others.join(", ")
            )),
            Some(name) if others.iter().any(|it| it == name) => {
                Ok(files::read_text(&folder.join(name))?.unwrap_or_default())
            }
            Some(name) => Err(Problem::invalid(
                format!("the skill has no file `{name:.100}`"),
                format!("It has: {}", others.join(", ")),
            )),
        }
    }

    /// No link is followed, so none of them is outside its folder.
    pub fn other_files(&self) -> Vec<String> {
        let Some(folder) = &self.folder else { return Vec::new() };
        let entries = ignore::WalkBuilder::new(folder)
            .parents(false)
            .sort_by_file_name(Ord::cmp)
            .build()
            .flatten();
        let files = entries.filter(|it| {
            it.file_type().is_some_and(|it| it.is_file()) && it.file_name() != "SKILL.md"
        });
        files
            .filter_map(|it| {
                Some(it.path().strip_prefix(folder).ok()?.to_str()?.replace('\\', "/"))
            })
            .take(MAX_LISTED_FILES)
            .collect()
    }
}

/// Part of a tool, such as `Bash(git add:*)`, cannot be enforced, and so is not granted.
fn whole_tools(Names(names): Names) -> Vec<String> {
    let partial = Regex::new(r"[^\s(]*\([^)]*\)?").expect("it is valid");
    partial.replace_all(&names.join(" "), " ").split_whitespace().map(String::from).collect()
}
