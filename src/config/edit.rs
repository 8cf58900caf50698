//! Changing the gateway's own config files, for the commands that do.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use heck::ToShoutySnakeCase;
use indexmap::IndexSet;
use serde_json::{Map, Value};
use wildmatch::WildMatch;

use super::environment::read_env_file;
use super::layers::says_what_to_run;
use super::locations::PROJECT_FOLDER;
use super::trust::Trust;
use super::{Config, Locations, Overrides, Role, secrets};
use crate::editor::Editor;
use crate::files;
use crate::problem::{Problem, Result};

/// Which config file, lowest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    User,
    Project,
    Local,
}

pub struct ConfigEditor<'a> {
    config: &'a Config,
    files: BTreeMap<PathBuf, Editor>,
    /// The entries that were written whole or were already approved, and so are trusted.
    vouched: Vec<(PathBuf, String)>,
    /// The user's `.env` as it is, and what is to be added to it.
    variables: BTreeMap<String, String>,
    new_variables: Vec<(String, String)>,
}

impl Level {
    pub fn file(self, locations: &Locations) -> PathBuf {
        let [project, local] = Locations::project_files(&locations.project);
        locations.explicit.clone().unwrap_or(match self {
            Self::User => locations.user_config(),
            Self::Project => project,
            Self::Local => local,
        })
    }
}

impl<'a> ConfigEditor<'a> {
    pub fn new(config: &'a Config) -> Result<Self> {
        let variables = read_env_file(&config.locations.user_env())?.unwrap_or_default();
        Ok(Self {
            config,
            files: BTreeMap::new(),
            vouched: Vec::new(),
            variables,
            new_variables: Vec::new(),
        })
    }

    /// The entries that one file has.
    pub fn entries(&mut self, level: Level) -> Result<Map<String, Value>> {
        let (editor, key) = self.open(level)?;
        Ok(editor.value()[&key].as_object().cloned().unwrap_or_default())
    }

    /// Replaces the secrets that are written out in an entry with variables, which go to the
    /// user's `.env`. Gives their names.
    pub fn move_secrets(&mut self, server: &str, entry: &mut Map<String, Value>) -> Vec<String> {
        let mut names = Vec::new();
        secrets::replace_in(entry, |label, secret| {
            // The prefix keeps a variable of the user's shell from quietly standing in for it.
            let (server, label) = (server.to_shouty_snake_case(), label.to_shouty_snake_case());
            let stem = format!("MCP_{server}_{}", label.trim_start_matches(&format!("{server}_")))
                .replace(|c: char| !c.is_ascii(), "X");
            let candidates =
                std::iter::once(stem.clone()).chain((2..).map(|number| format!("{stem}_{number}")));
            let name = { candidates }
                .find(|name| self.variables.get(name).is_none_or(|it| it == secret))
                .expect("numbers do not run out");
            if self.variables.insert(name.clone(), secret.into()).is_none() {
                self.new_variables.push((name.clone(), secret.into()));
            }
            names.push(name.clone());
            format!("${{{name}}}")
        });
        names
    }

    pub fn put(&mut self, level: Level, name: &str, entry: Map<String, Value>) -> Result<()> {
        self.put_all(level, Map::from_iter([(name.into(), entry.into())]))
    }

    pub fn put_all(&mut self, level: Level, entries: Map<String, Value>) -> Result<()> {
        let path = level.file(&self.config.locations);
        let (editor, key) = self.open(level)?;
        editor.set_all(&[&key], &entries)?;
        self.vouched.extend(entries.into_iter().map(|(name, _)| (path.clone(), name)));
        Ok(())
    }

    pub fn remove(&mut self, level: Level, name: &str) -> Result<()> {
        let (editor, key) = self.open(level)?;
        editor.remove(&[&key, name])
    }

    pub fn switch(&mut self, level: Level, name: &str, is_on: bool) -> Result<()> {
        let (editor, key) = self.open(level)?;
        editor.remove(&[&key, name, "disabled"])?;
        self.adjust(level, name, "enabled", is_on.into())
    }

    /// Adds the tool filters of `other` to an entry, where they are not yet in force.
    pub fn restrict(&mut self, level: Level, name: &str, other: &Map<String, Value>) -> Result<()> {
        let denied_in = |entry: Option<&Value>| {
            entry.and_then(|it| it["denyTools"].as_array()).cloned().unwrap_or_default()
        };
        let mut new = other.get("denyTools").and_then(Value::as_array).cloned().unwrap_or_default();
        let mut in_force = None;
        for lower in
            [Level::Local, Level::Project, Level::User].into_iter().filter(|it| *it <= level)
        {
            let entry = self.entry(lower, name)?;
            let denied = denied_in(entry.as_ref());
            new.retain(|tool| !denied.contains(tool));
            in_force = in_force.or(entry.as_ref().and_then(|it| it.get("allowTools")).cloned());
            if entry.as_ref().and_then(Value::as_object).is_some_and(says_what_to_run) {
                break;
            }
        }
        let own = self.entry(level, name)?;
        if !new.is_empty() {
            self.adjust(level, name, "denyTools", [denied_in(own.as_ref()), new].concat().into())?;
        }
        let allowed = allowed_by_both(in_force.as_ref(), other.get("allowTools"));
        let narrower = allowed.filter(|it| Some(it) != in_force.as_ref());
        narrower.map_or(Ok(()), |allowed| self.adjust(level, name, "allowTools", allowed))
    }

    /// Changing one key of an entry must not approve what somebody else wrote in it.
    fn adjust(&mut self, level: Level, name: &str, key: &str, value: Value) -> Result<()> {
        let (editor, servers) = self.open(level)?;
        if editor.get(&[&servers, name]).is_none() {
            return self.put(level, name, Map::from_iter([(key.into(), value)]));
        }
        editor.set(&[&servers, name, key], &value)?;
        let path = level.file(&self.config.locations);
        let file = self.config.files.iter().filter(|file| file.path == path);
        if file.flat_map(|file| &file.approved).any(|it| it.subject == format!("server {name}")) {
            self.vouched.push((path, name.into()));
        }
        Ok(())
    }

    /// Makes sure that a file exists.
    pub fn touch(&mut self, level: Level) -> Result<()> {
        let (editor, _) = self.open(level)?;
        if editor.original.is_none() {
            editor.set(&["version"], &super::format::FORMAT_VERSION.into())?;
        }
        Ok(())
    }

    /// Every file that [`Self::save`] may write, but for the user's `.env`.
    pub fn paths(&self) -> Vec<PathBuf> {
        self.files.keys().cloned().chain([ignore_file(&self.config.locations.project)]).collect()
    }

    pub fn save(self) -> Result<()> {
        let locations = &self.config.locations;
        if !self.new_variables.is_empty() {
            let path = locations.user_env();
            let lines = dotenv::render(self.new_variables)
                .map_err(|error| Problem::file("write", &path, error))?;
            append_lines(&path, &lines)?;
            files::make_private(&path)?;
        }
        self.files.values().try_for_each(Editor::save)?;
        if self.files.get(&Level::Local.file(locations)).is_some_and(Editor::is_changed)
            && locations.explicit.is_none()
        {
            ignore_local_config(&locations.project)?;
        }
        let saved = Config::load(&Overrides {
            config: locations.explicit.clone(),
            may_create: true,
            ..Overrides::default()
        })?;
        for file in
            saved.files.iter().filter(|file| matches!(file.role, Role::Project | Role::Local))
        {
            let is_vouched = |subject: &str| {
                self.vouched
                    .iter()
                    .any(|(path, name)| *path == file.path && subject == format!("server {name}"))
            };
            let vouched: Vec<_> =
                file.unapproved.iter().filter(|claim| is_vouched(&claim.subject)).collect();
            Trust::approve_parts(locations, &file.path, &vouched)?;
        }
        Ok(())
    }

    fn entry(&mut self, level: Level, name: &str) -> Result<Option<Value>> {
        let (editor, key) = self.open(level)?;
        Ok(editor.get(&[&key, name]).cloned())
    }

    /// The file's editor, and its own spelling of `mcpServers`.
    fn open(&mut self, level: Level) -> Result<(&mut Editor, String)> {
        let path = level.file(&self.config.locations);
        if !self.files.contains_key(&path) {
            self.files.insert(path.clone(), Editor::open(&path)?);
        }
        let editor = self.files.get_mut(&path).expect("it has just been opened");
        let mut keys = editor.value().as_object().into_iter().flat_map(Map::keys);
        let key = keys
            .find(|key| key.replace(['_', '-'], "").eq_ignore_ascii_case("mcpServers"))
            .cloned();
        Ok((editor, key.unwrap_or_else(|| "mcpServers".into())))
    }
}

/// The `allowTools` that admits only what both do.
pub fn allowed_by_both(one: Option<&Value>, other: Option<&Value>) -> Option<Value> {
    let [Some(one), Some(other)] = [one, other].map(|it| it.filter(|it| it.is_array())) else {
        return one.filter(|it| it.is_array()).or(other).cloned();
    };
    let [one, other] = [one, other].map(|list| {
        Vec::from_iter(list.as_array().into_iter().flatten().filter_map(Value::as_str))
    });
    // A name may be a pattern itself, and `?` does not cover its `*`.
    let covers = |list: &[&str], name: &str| {
        list.iter().any(|it| *it == name || (!it.contains('?') && WildMatch::new(it).matches(name)))
    };
    let both = one.iter().chain(&other).filter(|it| covers(&one, it) && covers(&other, it));
    Some(both.copied().collect::<IndexSet<_>>().into_iter().collect())
}

pub fn is_local_config_ignored(project: &Path) -> bool {
    let has_it = |file: PathBuf| {
        files::read_text(&file)
            .ok()
            .flatten()
            .is_some_and(|text| text.contains("config.local.json"))
    };
    has_it(ignore_file(project)) || has_it(project.join(".gitignore"))
}

pub fn ignore_local_config(project: &Path) -> Result<()> {
    if is_local_config_ignored(project) {
        Ok(())
    } else {
        append_lines(&ignore_file(project), "config.local.json")
    }
}

fn append_lines(path: &Path, lines: &str) -> Result<()> {
    let old = files::read_text(path)?.unwrap_or_default();
    let joint = if old.is_empty() || old.ends_with('\n') { "" } else { "\n" };
    let write = if path.ends_with(".env") && old.is_empty() {
        files::write_private
    } else {
        files::replace
    };
    write(path, format!("{old}{joint}{}\n", lines.trim_end()).as_bytes())
}

fn ignore_file(project: &Path) -> PathBuf {
    project.join(PROJECT_FOLDER).join(".gitignore")
}
