//! Reads the files in force, keeps out what is not trusted, and merges the rest.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::definitions::{Definition, Kind};
use super::document::{Document, Written};
use super::environment::read_env_file;
use super::expand::Variables;
use super::format::Settings;
use super::locations::{Locations, PROJECT_FOLDER};
use super::trust::{Claim, Trust};
use super::{BUILT_IN, ORCHESTRATOR};
use crate::files;
use crate::problem::{Problem, Result};

pub struct Layers {
    pub files: Vec<FileInForce>,
    /// Each layer's, lowest first, with the folder that its relative paths start from.
    pub settings: Vec<(Settings, PathBuf)>,
    pub entries: IndexMap<String, Layered>,
    /// Each layer's `orchestrator` section, lowest first.
    pub orchestrator: Vec<Layered>,
    /// Those of the project's that are approved.
    pub definitions: Vec<Definition>,
    /// Whether any file, trusted or not, has `mcpServers`.
    pub lists_servers: bool,
    pub variables: Variables,
    pub warnings: Vec<Problem>,
    /// Why no server may run: approved settings were edited, and may have held a guard.
    pub suspension: Option<Problem>,
    /// What each file that is in force says, lowest first.
    said: Vec<Setting>,
}

/// One value of the config.
#[derive(Serialize)]
pub struct Setting {
    pub keys: Vec<String>,
    pub value: Value,
    pub layer: Role,
    pub file: PathBuf,
}

/// What all the layers together say about one server, or one layer about the orchestrator.
#[derive(Clone, Debug, Default)]
pub struct Layered {
    pub written: Written,
    /// What its relative paths start from.
    pub base: PathBuf,
}

#[derive(Clone, Debug, Serialize)]
pub struct FileInForce {
    pub path: PathBuf,
    pub role: Role,
    /// What in it awaits `gateway trust`.
    pub unapproved: Vec<Claim>,
    #[serde(skip)]
    pub approved: Vec<Claim>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    User,
    Project,
    Local,
    /// Named by `--config`.
    Explicit,
    Variables,
    /// A role, a workflow or the like.
    Definition,
}

impl Layers {
    pub fn read(locations: &Locations) -> Result<Self> {
        let mut merger = Merger {
            trust: Trust::load(locations)?,
            layers: Self {
                files: Vec::new(),
                settings: Vec::new(),
                entries: IndexMap::new(),
                orchestrator: Vec::new(),
                definitions: Vec::new(),
                lists_servers: false,
                variables: Variables::new(locations),
                warnings: Vec::new(),
                suspension: None,
                said: Vec::new(),
            },
        };
        let (user_env, project_env) = (locations.user_env(), locations.project.join(".env"));
        merger.add_variables(&user_env, Provenance::User);
        if project_env != user_env {
            merger.add_variables(&project_env, Provenance::Project);
        }
        if let Some(path) = &locations.explicit {
            merger.add_config(path, Role::Explicit)?;
        } else {
            let [shared, local] = Locations::project_files(&locations.project);
            merger.add_config(&locations.user_config(), Role::User)?;
            if shared != locations.user_config() {
                merger.add_config(&shared, Role::Project)?;
                merger.add_config(&local, Role::Local)?;
            }
        }
        merger.add_definitions(&locations.project.join(PROJECT_FOLDER), locations);
        Ok(merger.layers)
    }

    pub fn explain(self) -> Vec<Setting> {
        let mut in_force: Vec<Setting> = Vec::new();
        for Setting { keys, value, layer, file } in self.said {
            let is_whole = value.as_object().is_some_and(says_what_to_run);
            in_force.retain(|lower| !(is_whole && lower.keys.starts_with(&keys)));
            let masked = super::secrets::masked(&value);
            for (key, value) in masked.as_object().into_iter().flatten() {
                let mut rows = Vec::new();
                merged_parts(vec![key.clone()], value, &mut rows);
                for (more, value) in rows {
                    let adds_up = matches!(key.as_str(), "hooks" | "denyTools");
                    let keys = [keys.clone(), more].concat();
                    in_force.retain(|lower| {
                        adds_up || !(lower.keys.starts_with(&keys) || keys.starts_with(&lower.keys))
                    });
                    in_force.push(Setting {
                        keys,
                        value: value.clone(),
                        layer,
                        file: file.clone(),
                    });
                }
            }
        }
        in_force
    }
}

/// Takes a value apart as far as layers merge it key by key.
fn merged_parts<'a>(
    keys: Vec<String>,
    value: &'a Value,
    parts: &mut Vec<(Vec<String>, &'a Value)>,
) {
    let is_merged = match &keys[..] {
        [key] => key != "hooks",
        [key, _] => key == ORCHESTRATOR,
        [_, section, _] => section == "roles",
        _ => false,
    };
    match value.as_object().filter(|_| is_merged) {
        Some(members) => members.iter().for_each(|(name, member)| {
            merged_parts([keys.clone(), vec![name.clone()]].concat(), member, parts)
        }),
        None => parts.push((keys, value)),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Provenance {
    User,
    /// Came with the project, so it needs approval.
    Project,
}

struct Merger {
    trust: Trust,
    layers: Layers,
}

impl Merger {
    fn add_variables(&mut self, path: &Path, provenance: Provenance) {
        let found = read_env_file(path).unwrap_or_else(|problem| {
            // Many projects have a `.env` that is meant for something else.
            self.layers.warnings.push(problem);
            Some(BTreeMap::new())
        });
        let Some(found) = found else { return };
        let mut file = FileInForce::new(path, Role::Variables);
        for (name, value) in found {
            let claim = || Claim::variable(&name, &value);
            if provenance == Provenance::User || file.admits(&self.trust, claim()) {
                self.layers.variables.define(name, value);
            } else {
                self.layers.variables.withhold(name, path, file.last_was_edited());
            }
        }
        self.layers.files.push(file);
    }

    fn add_definitions(&mut self, folder: &Path, locations: &Locations) {
        let kinds = Kind::ALL.into_iter().filter(|_| folder != locations.config);
        for definition in kinds.flat_map(|kind| kind.read_all(&folder.join(kind.folder()))) {
            let mut file = FileInForce::new(&definition.path, Role::Definition);
            if file.admits(&self.trust, Claim::definition(&definition)) {
                self.layers.definitions.push(definition);
            }
            self.layers.files.push(file);
        }
    }

    fn add_config(&mut self, path: &Path, role: Role) -> Result<()> {
        let needs_trust = matches!(role, Role::Project | Role::Local);
        let read = files::read_text(path)
            .and_then(|text| text.map(|text| Document::parse(path, &text)).transpose());
        let document = match read {
            Ok(None) => return Ok(()),
            Ok(Some(document)) => document,
            // A project that was never approved cannot stop the user's own servers.
            Err(problem) if needs_trust && !self.trust.knows(path) => {
                self.layers.warnings.push(problem);
                return Ok(());
            }
            Err(problem) => return Err(problem),
        };
        let mut file = FileInForce::new(path, role);
        let folder = path.parent().unwrap_or(path);
        let base = folder.parent().filter(|_| folder.ends_with(PROJECT_FOLDER)).unwrap_or(folder);

        let said = |keys, fields: &Map<_, _>| Setting {
            keys,
            value: fields.clone().into(),
            layer: role,
            file: path.into(),
        };
        let says_nothing = document.settings.keys().all(|key| key == "version" || key == "$schema");
        // Deleting the last setting is an edit like any other: it may have been a guard.
        if !needs_trust
            || (says_nothing && !self.trust.knows_settings(path))
            || file.admits(&self.trust, Claim::settings(&document.settings))
        {
            self.layers.said.push(said(Vec::new(), &document.settings));
            let settings =
                Settings::deserialize(document.settings).expect("each key has been checked");
            self.layers.settings.push((settings, base.into()));
            let section = document.orchestrator;
            self.layers
                .orchestrator
                .extend(section.map(|written| Layered { written, base: base.into() }));
        } else if file.last_was_edited() {
            let detail = format!("the settings in {} were edited", path.display());
            self.layers.suspension = Some(Problem::untrusted(detail));
        }
        self.layers.lists_servers |= document.servers.is_some();
        self.layers.warnings.extend(document.warnings);
        for (name, mut written) in document.servers.unwrap_or_default() {
            let env_file = env_file_text(&self.layers.variables, &written, base);
            let claim = || Claim::server(&name, &written.fields, env_file.as_deref());
            if needs_trust && !file.admits(&self.trust, claim()) {
                let has_lower = self.layers.entries.contains_key(&name)
                    || [BUILT_IN, ORCHESTRATOR].contains(&&*name);
                // Falling back on the entry below would drop the guards of an edited one.
                if has_lower && !file.last_was_edited() {
                    continue;
                }
                written.fields.retain(|key, value| key == "enabled" && *value == false);
                let detail = format!("{}: this entry has not been approved", written.place);
                written.mistake = Some(Problem::untrusted(detail));
            } else {
                self.layers
                    .said
                    .push(said(vec!["mcpServers".into(), name.clone()], &written.fields));
            }
            self.layers.entries.entry(name).or_default().overlay(written, base);
        }
        self.layers.files.push(file);
        Ok(())
    }
}

pub fn env_file_text(variables: &Variables, written: &Written, base: &Path) -> Option<String> {
    let path = variables.expander(base).expand(written.fields.get("envFile")?.as_str()?);
    files::read_text(&base.join(path.ok()?)).ok()?
}

impl Role {
    pub fn is_config(self) -> bool {
        !matches!(self, Self::Variables | Self::Definition)
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Project => "project",
            Self::Local => "local",
            Self::Explicit => "config",
            Self::Variables => "variables",
            Self::Definition => "definition",
        }
    }
}

impl FileInForce {
    fn new(path: &Path, role: Role) -> Self {
        Self { path: path.into(), role, unapproved: Vec::new(), approved: Vec::new() }
    }

    fn last_was_edited(&self) -> bool {
        self.unapproved.last().is_some_and(|claim| claim.is_edited)
    }

    fn admits(&mut self, trust: &Trust, claim: Claim) -> bool {
        let verdict = trust.judge(&self.path, claim);
        verdict.map(|it| self.approved.push(it)).map_err(|it| self.unapproved.push(it)).is_ok()
    }
}

impl Layered {
    pub fn says_what_to_run(&self) -> bool {
        says_what_to_run(&self.written.fields)
    }

    /// An entry that says what to run starts afresh, so that it never receives secrets that
    /// were meant for another program. Any other entry adjusts the one below it.
    fn overlay(&mut self, upper: Written, base: &Path) {
        let upper = Self { written: upper, base: base.into() };
        if upper.says_what_to_run() || self.written.place.is_empty() {
            *self = upper;
        } else {
            overlay_fields(&mut self.written.fields, upper.written.fields);
            self.written.mistake = self.written.mistake.take().or(upper.written.mistake);
        }
    }
}

pub fn says_what_to_run(fields: &Map<String, Value>) -> bool {
    ["command", "url", "registry"].iter().any(|key| fields.contains_key(*key))
}

/// Objects such as `env` merge key by key, and denials add up. Anything else is replaced.
pub fn overlay_fields(lower: &mut Map<String, Value>, upper: Map<String, Value>) {
    for (key, value) in upper {
        match (lower.get_mut(&key), value) {
            (Some(Value::Object(below)), Value::Object(mut above)) => {
                // The upper layer's keys come first, because the first pattern to match wins.
                below.retain(|name, _| !above.contains_key(name));
                above.append(below);
                *below = above;
            }
            (Some(Value::Array(below)), Value::Array(above)) if key == "denyTools" => {
                below.extend(above)
            }
            (_, value) => drop(lower.insert(key, value)),
        }
    }
}
