//! A role: a prompt, and what the worker who is given it may do.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Globs, Library};
use crate::acp::Ability;
use crate::config::definitions::{Definition, front_matter};
use crate::config::format::keys_of;
use crate::config::orchestration::{Isolation, Names, Orchestration, RoleEntry};
use crate::config::{Config, Profile};
use crate::orchestrator::sandbox::Level;
use crate::problem::{Problem, Result, suggestion};

pub struct Role {
    pub name: String,
    pub entry: RoleEntry,
    /// Where its hooks run.
    folder: PathBuf,
    /// `None` if it may write everything.
    writes: Option<Globs>,
}

#[derive(Default)]
struct Draft {
    fields: Map<String, Value>,
    folder: PathBuf,
}

/// Each layer changes the keys that it names. Other tools' agents only add roles.
pub(super) fn merge(
    config: &Config,
    library: &Library,
    foreign: Vec<Definition>,
    files: Vec<Definition>,
) -> BTreeMap<String, Result<Arc<Role>>> {
    let mut drafts = BTreeMap::<String, Result<Draft>>::new();
    let mut overlay = |name: &str, fields: Result<Map<String, Value>>, folder: &Path| {
        let below = drafts.remove(&name.to_lowercase()).unwrap_or(Ok(Draft::default()));
        let draft = below.and_then(|mut draft| {
            let fields = fields?;
            if fields.contains_key("hooks") {
                draft.folder = folder.into();
            }
            draft.fields.extend(fields);
            Ok(draft)
        });
        drafts.insert(name.to_lowercase(), draft);
    };
    for file in foreign.iter().filter(|file| files.iter().all(|ours| ours.name != file.name)) {
        overlay(&file.name, read(file, |fields| Ok(translate(fields))), &config.locations.config);
    }
    for file in &files {
        let is_users = file.path.starts_with(&config.locations.config);
        overlay(
            &file.name,
            read(file, respell),
            if is_users { &config.locations.config } else { &config.locations.project },
        );
    }
    config
        .role_changes()
        .for_each(|(name, fields, folder)| overlay(name, Ok(fields.clone()), folder));
    let role = |name: &String, draft| {
        Role::new(name.clone(), draft, library)
            .map(Arc::new)
            .map_err(|it| it.within(format!("the role `{name}`")))
    };
    drafts
        .into_iter()
        .map(|(name, draft)| (name.clone(), draft.and_then(|it| role(&name, it))))
        .collect()
}

fn read(
    file: &Definition,
    to_ours: impl Fn(Map<String, Value>) -> Result<Map<String, Value>>,
) -> Result<Map<String, Value>> {
    let (fields, body) = front_matter(file)?;
    let mut fields = to_ours(fields).map_err(|problem| problem.within(file.path.display()))?;
    fields.extend((!body.is_empty()).then(|| ("prompt".into(), body.into())));
    for (key, value) in &fields {
        RoleEntry::deserialize(Value::from_iter([(key.clone(), value.clone())])).map_err(
            |error| {
                Problem::invalid(
                    format!("{}: `{key}`: {error}", file.path.display()),
                    "Correct the value; see docs/workflows.md.",
                )
            },
        )?;
    }
    Ok(fields)
}

/// A misspelt key is refused, since ignoring it could widen what the role may do.
fn respell(fields: Map<String, Value>) -> Result<Map<String, Value>> {
    let keys = keys_of::<RoleEntry>();
    let respelt = fields.into_iter().filter(|(key, _)| key != "name").map(|(written, value)| {
        let letters = if written == "tools" {
            "allowedTools".into()
        } else {
            written.replace(['-', '_'], "")
        };
        let key = keys.iter().find(|key| key.eq_ignore_ascii_case(&letters)).ok_or_else(|| {
            let hint = suggestion(&written, keys.iter().copied())
                .unwrap_or_else(|| format!("Use one of: {}.", keys.join(", ")));
            Problem::invalid(format!("unknown key `{written}`"), hint)
        })?;
        Ok(((*key).into(), value))
    });
    respelt.collect()
}

/// Takes only what describes or restricts, so such a file needs no approval.
fn translate(theirs: Map<String, Value>) -> Map<String, Value> {
    let (mut ours, mut denied) = (Map::new(), Vec::new());
    for (key, value) in theirs {
        match (key.as_str(), value) {
            ("tools" | "permission", Value::Object(tools)) => {
                denied.extend(
                    tools
                        .into_iter()
                        .filter(|(_, rule)| *rule == false || *rule == "deny")
                        .map(|(tool, _)| tool),
                );
            }
            ("disallowedTools", names) => {
                denied.extend(Names::deserialize(names).unwrap_or_default().0)
            }
            ("tools", names) => ours.extend([("allowedTools".into(), names)]),
            ("steps" | "maxSteps" | "maxTurns", turns) => ours.extend([("maxTurns".into(), turns)]),
            ("model", model) if model == "inherit" => {}
            ("description" | "model" | "effort" | "hidden" | "background" | "skills", value) => {
                ours.extend([(key, value)])
            }
            _ => {}
        }
    }
    ours.insert("disallowedTools".into(), denied.into());
    ours
}

impl Role {
    fn new(name: String, Draft { mut fields, folder }: Draft, library: &Library) -> Result<Self> {
        // A key with no value is a list with nothing in it, and not leave to do anything.
        for key in ["writes", "allowedTools"] {
            fields
                .get_mut(key)
                .filter(|it| it.is_null())
                .into_iter()
                .for_each(|it| *it = Value::Array(Vec::new()));
        }
        let mut entry = RoleEntry::deserialize(fields).expect("each key has been checked");
        if entry.prompt.is_none() {
            return Err(Problem::invalid(
                "it has no prompt",
                format!("Check its name, or write its prompt in roles/{name}.md."),
            ));
        }
        for tools in entry.allowed_tools.iter_mut().chain([&mut entry.disallowed_tools]) {
            let is_partial = |tool: &&String| tool.contains('(');
            if let Some(tool) = tools.0.iter().find(is_partial) {
                return Err(Problem::invalid(
                    format!("`{tool}` names part of a tool, which cannot be enforced"),
                    "Name the whole tool, and guard it with a `PreToolUse` hook.",
                ));
            }
            tools.0 =
                tools.0.iter().flat_map(|it| it.split_whitespace()).map(String::from).collect();
        }
        for name in &entry.skills.0 {
            let skill = library.skill(name)?;
            entry.model = entry.model.take().or(skill.model.clone());
            // A skill only adds, and the first of an agent's own tools would take the rest away.
            if let Some(Names(tools)) = &mut entry.allowed_tools {
                let is_own = |tool: &str| Ability::of_tool(tool).is_some();
                let lists_own = tools.iter().any(|it| is_own(it));
                tools.extend(
                    skill.allowed_tools.iter().filter(|it| lists_own || !is_own(it)).cloned(),
                );
            }
        }
        let writes = entry.writes.as_ref().map(|globs| Globs::new(&globs.0)).transpose();
        let writes =
            writes.map_err(|error| Problem::invalid(error.to_string(), "Correct `writes`."))?;
        entry.writes = writes.as_ref().map(|globs| Names(globs.written.clone()));
        Ok(Self { name, entry, folder, writes })
    }

    /// A command can write, so with no sandbox a read-only role may run none.
    pub fn may_run_in(&self, level: &Level) -> bool {
        self.may(Ability::Run) && !(self.is_read_only() && level.is_none())
    }

    /// Its own, or else the default.
    pub fn worker<'a>(&'a self, settings: &'a Orchestration) -> Result<&'a str> {
        self.entry.worker.as_deref().map_or_else(|| Ok(settings.worker_names()?[0]), Ok)
    }

    pub fn isolation(&self, settings: &Orchestration) -> Isolation {
        self.entry.isolation.unwrap_or(settings.isolation)
    }

    pub fn prompt(&self) -> &str {
        self.entry.prompt.as_deref().unwrap_or_default()
    }

    pub fn is_read_only(&self) -> bool {
        self.writes.as_ref().is_some_and(Globs::is_empty) || !self.lists(Ability::Edit)
    }

    /// `path` is from the project's folder.
    pub fn may_write(&self, path: &Path) -> bool {
        !self.is_read_only() && self.writes.as_ref().is_none_or(|globs| globs.is_match(path))
    }

    pub fn may(&self, ability: Ability) -> bool {
        if ability == Ability::Edit { !self.is_read_only() } else { self.lists(ability) }
    }

    /// An `allowedTools` that names none of an agent's own tools is about servers alone.
    fn lists(&self, ability: Ability) -> bool {
        let abilities = |names: &Names| {
            names.0.iter().filter_map(|name| Ability::of_tool(name)).collect::<Vec<_>>()
        };
        let allowed = self.entry.allowed_tools.as_ref().map(abilities).unwrap_or_default();
        (allowed.is_empty() || allowed.contains(&ability))
            && !abilities(&self.entry.disallowed_tools).contains(&ability)
    }

    /// `config` as this role's workers are served it.
    pub fn narrow(&self, config: Config) -> Config {
        let of_servers = |names: &Names| {
            names
                .0
                .iter()
                .filter(|name| Ability::of_tool(name).is_none())
                .cloned()
                .collect::<Vec<_>>()
        };
        let allowed = self.entry.allowed_tools.as_ref().map(of_servers);
        let profile = Profile::of_role(
            allowed.as_deref(),
            &of_servers(&self.entry.disallowed_tools),
            self.is_read_only(),
        );
        let mut config = config.for_worker(profile);
        config.add_hooks(&self.entry.hooks, &self.folder);
        config
    }
}
