//! A role: a prompt, and what the worker who is given it may do.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use globset::{GlobBuilder, GlobSet};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::config::definitions::{Definition, Kind, front_matter};
use crate::config::format::keys_of;
use crate::config::orchestration::{Names, Orchestration, RoleEntry};
use crate::config::{Config, Profile};
use crate::problem::{Problem, Result, suggestion};

/// Where other tools keep their agents: the user's, and then the project's.
const AGENT_FOLDERS: [(&str, &[&str]); 2] = [
    ("claude", &["~/.claude/agents", ".claude/agents"]),
    (
        "opencode",
        &[
            "~/.config/opencode/agent",
            "~/.config/opencode/agents",
            ".opencode/agent",
            ".opencode/agents",
        ],
    ),
];

/// The names that Claude Code and OpenCode give their own tools.
const OWN_TOOLS: [(Ability, &[&str]); 4] = [
    (Ability::Read, &["Read", "Grep", "Glob", "List", "LS"]),
    (Ability::Edit, &["Edit", "Write", "MultiEdit", "NotebookEdit", "Patch"]),
    (Ability::Run, &["Bash", "Shell"]),
    (Ability::Fetch, &["WebFetch", "WebSearch"]),
];

pub struct Role {
    pub name: String,
    pub entry: RoleEntry,
    /// Where its hooks run.
    folder: PathBuf,
    /// `None` if it may write everything.
    writes: Option<GlobSet>,
}

/// What an agent can do with tools of its own.
#[derive(Clone, Copy, PartialEq)]
pub enum Ability {
    Read,
    Edit,
    Run,
    Fetch,
}

#[derive(Default)]
struct Draft {
    fields: Map<String, Value>,
    folder: PathBuf,
}

/// Each layer changes the keys that it names. Other tools' agents only add roles.
pub(super) fn merge(
    config: &Config,
    settings: &Orchestration,
    files: Vec<Definition>,
) -> Result<BTreeMap<String, Result<Arc<Role>>>> {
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
    for source in &settings.agent_files {
        let (_, folders) =
            AGENT_FOLDERS.iter().find(|it| source.eq_ignore_ascii_case(it.0)).ok_or_else(|| {
                Problem::invalid(
                    format!("`agentFiles` names `{source}`"),
                    "It can name `claude` and `opencode`.",
                )
            })?;
        for folder in folders.iter().filter_map(|folder| config.locations.expand(folder)) {
            let foreign = Kind::Role.read_all(&folder).flatten();
            for file in foreign.filter(|file| files.iter().all(|ours| ours.name != file.name)) {
                overlay(&file.name, read(&file, |fields| Ok(translate(fields))), &folder);
            }
        }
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
    Ok(drafts
        .into_iter()
        .map(|(name, draft)| (name.clone(), draft.and_then(|it| Role::new(name, it)).map(Arc::new)))
        .collect())
}

fn read(
    file: &Definition,
    to_ours: impl Fn(Map<String, Value>) -> Result<Map<String, Value>>,
) -> Result<Map<String, Value>> {
    let (fields, body) = front_matter(&file.path, &file.text)?;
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
    fn new(name: String, Draft { fields, folder }: Draft) -> Result<Self> {
        let entry = RoleEntry::deserialize(fields).expect("each key has been checked");
        if entry.prompt.is_none() {
            let hint = format!("Check its name, or write its prompt in roles/{name}.md.");
            return Err(Problem::invalid(format!("the role `{name}` has no prompt"), hint));
        }
        let writes = entry.writes.as_ref().map(|globs| glob_set(&globs.0)).transpose();
        let writes = writes.map_err(|error| {
            Problem::invalid(format!("the role `{name}`: {error}"), "Correct `writes`.")
        })?;
        Ok(Self { name, entry, folder, writes })
    }

    pub fn prompt(&self) -> &str {
        self.entry.prompt.as_deref().unwrap_or_default()
    }

    pub fn is_read_only(&self) -> bool {
        self.writes.as_ref().is_some_and(GlobSet::is_empty) || !self.lists(Ability::Edit)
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

impl Ability {
    fn of_tool(name: &str) -> Option<Self> {
        OWN_TOOLS
            .iter()
            .find(|(_, tools)| tools.iter().any(|it| it.eq_ignore_ascii_case(name)))
            .map(|it| it.0)
    }

    /// The name that hooks know it by.
    pub fn tool_name(self) -> &'static str {
        OWN_TOOLS.iter().find(|it| it.0 == self).expect("each is listed").1[0]
    }
}

/// As in `.gitignore`, `*` stays within a folder, and a folder stands for all that is in it.
pub fn glob_set(globs: &[String]) -> Result<GlobSet, globset::Error> {
    let trimmed = globs.iter().map(|glob| glob.trim_start_matches("./").trim_matches('/'));
    let forms = trimmed.flat_map(|glob| [glob.to_owned(), format!("{glob}/**")]);
    GlobSet::new(
        forms
            .map(|form| GlobBuilder::new(&form).literal_separator(true).build())
            .collect::<Result<Vec<_>, _>>()?,
    )
}
