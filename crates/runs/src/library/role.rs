//! A role: a prompt, and what the worker who is given it may do.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gateway_base::problem::{Problem, Result, suggestion};
use gateway_config::ability::Ability;
use gateway_config::definitions::{Definition, front_matter};
use gateway_config::format::keys_of;
use gateway_config::hooks::Written;
use gateway_config::orchestration::{Isolation, Names, Orchestration, RoleEntry};
use gateway_config::{Approved, Config, Profile};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::foreign::{self, claude};
use super::permissions::{Permissions, Subject};
use super::{Globs, Library, Skill};
use crate::sandbox::Backend;

pub struct Role {
    pub name: String,
    pub entry: RoleEntry,
    hooks: Vec<RoleHooks>,
    /// From agent files. Each of them must allow what the role does.
    permissions: Vec<Permissions>,
    /// `None` if it may write everything.
    writes: Option<Globs>,
}

/// What one file says about a role, or what several do together.
#[derive(Default)]
pub(super) struct Layer {
    /// Members of a [`RoleEntry`], which a later layer replaces. The rest adds up.
    pub fields: Map<String, Value>,
    pub denied: Vec<String>,
    pub hooks: Vec<RoleHooks>,
    pub permissions: Vec<Permissions>,
}

pub(super) struct RoleHooks {
    pub written: Written,
    /// Where they run.
    pub folder: PathBuf,
    pub is_claudes: bool,
}

/// Each layer changes the keys that it names. Other tools' agents only add roles.
pub(super) fn merge(
    config: &Config,
    library: &Library,
    agents: Vec<Definition>,
    files: Vec<Definition>,
) -> BTreeMap<String, Result<Arc<Role>>> {
    let mut drafts = BTreeMap::<String, Result<Layer>>::new();
    let mut overlay = |name: &str, layer: Result<Layer>| {
        let below = drafts.remove(&name.to_lowercase()).unwrap_or(Ok(Layer::default()));
        drafts.insert(name.to_lowercase(), below.and_then(|below| Ok(below.under(layer?))));
    };
    let mut switched_off = Vec::new();
    for file in agents.iter().filter(|file| files.iter().all(|ours| ours.name != file.name)) {
        match foreign::translate(file, config).transpose() {
            Some(layer) => overlay(&file.name, layer.and_then(|it| it.checked(&file.path))),
            None => switched_off.push(&file.name),
        }
    }
    for file in &files {
        overlay(&file.name, read(file, config.locations.base_of_definition(&file.path)));
    }
    for (name, fields, folder) in config.role_changes() {
        overlay(name, Ok(Layer::of_ours(fields.clone(), folder)));
    }
    drafts.retain(|name, _| !switched_off.contains(&name));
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

fn read(file: &Definition, folder: &Path) -> Result<Layer> {
    let within = |problem: Problem| problem.within(file.path.display());
    let (written, body) = front_matter(file)?;
    let claudes_tools = written.get("tools").filter(|tools| is_claudes_list(tools)).cloned();
    let mut fields = respell(written).map_err(within)?;
    if !body.is_empty() {
        fields.insert("prompt".into(), body.into());
    }
    check(&fields, &file.path)?;
    let mut layer = Layer::of_ours(fields, folder);
    // A file that was copied from Claude Code must not gain tools by the move.
    if let Some(tools) = claudes_tools {
        claude::allow_only(tools, &mut layer).map_err(within)?;
    }
    Ok(layer)
}

fn is_claudes_list(tools: &Value) -> bool {
    let is_claudes = |name: &str| name.starts_with("mcp__") || name.starts_with(char::is_uppercase);
    claude::tool_list(tools.clone()).is_ok_and(|list| list.iter().all(|it| is_claudes(&it.tool)))
}

fn check(fields: &Map<String, Value>, path: &Path) -> Result<()> {
    for (key, value) in fields {
        if let Err(error) = RoleEntry::deserialize(Value::from_iter([(key.clone(), value.clone())]))
        {
            let detail = format!("{}: `{key}`: {error}", path.display());
            return Err(Problem::invalid(detail, "Correct the value; see docs/workflows.md."));
        }
    }
    Ok(())
}

impl Layer {
    /// `fields` have been checked.
    fn of_ours(mut fields: Map<String, Value>, folder: &Path) -> Self {
        let guards: Map<_, _> = ["hooks", "disallowedTools"]
            .iter()
            .filter_map(|key| fields.shift_remove_entry(*key))
            .collect();
        let guards = RoleEntry::deserialize(guards).expect("each key has been checked");
        let hooks = RoleHooks { written: guards.hooks, folder: folder.into(), is_claudes: false };
        Self { fields, denied: guards.disallowed_tools.0, hooks: vec![hooks], ..Self::default() }
    }

    fn checked(self, path: &Path) -> Result<Self> {
        check(&self.fields, path).map(|()| self)
    }

    fn under(mut self, above: Self) -> Self {
        self.fields.extend(above.fields);
        self.denied.extend(above.denied);
        self.hooks.extend(above.hooks);
        self.permissions.extend(above.permissions);
        self
    }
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

impl Role {
    fn new(name: String, layer: Layer, library: &Library) -> Result<Self> {
        let Layer { mut fields, denied, hooks, mut permissions } = layer;
        // A key with no value is a list with nothing in it, and not leave to do anything.
        for key in ["writes", "allowedTools"] {
            if let Some(value @ Value::Null) = fields.get_mut(key) {
                *value = Value::Array(Vec::new());
            }
        }
        let mut entry = RoleEntry::deserialize(fields).expect("each key has been checked");
        entry.disallowed_tools = Names(denied);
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
            if skill.is_manual {
                return Err(Problem::invalid(
                    format!("the skill `{name}` is for people alone"),
                    "Remove it from `skills`, or its `disable-model-invocation`.",
                ));
            }
            permissions.extend(skill.restriction.clone());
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
        Ok(Self { name, entry, hooks, permissions, writes })
    }

    /// A command can write, so with no sandbox a read-only role may run none.
    pub fn may_run_in(&self, backend: &Backend) -> bool {
        self.may(Ability::Run) && !(self.is_read_only() && backend.is_none())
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
        self.writes.as_ref().is_some_and(Globs::is_empty) || !self.has(Ability::Edit)
    }

    /// `path` is from the project's folder.
    pub fn may_write(&self, path: &Path) -> bool {
        !self.is_read_only()
            && self.writes.as_ref().is_none_or(|globs| globs.is_match(path))
            && Ability::Edit.tools().iter().any(|tool| self.may_use(tool, Subject::File(path)))
    }

    /// Completes the sentence "It may write only: …". `None` if it may write everything.
    pub fn writable(&self) -> Option<String> {
        let limiting = self.permissions.iter().filter(|it| {
            !Ability::Edit.tools().iter().any(|tool| it.allows(tool, Subject::Unknown))
        });
        let by_rules = limiting.map(|it| {
            format!("what these rules allow, the last match counting: {}", it.describe("Edit"))
        });
        let limits: Vec<_> = self.writes.iter().map(Globs::to_string).chain(by_rules).collect();
        if limits.is_empty() { None } else { Some(limits.join("; and of that, ")) }
    }

    pub fn may(&self, ability: Ability) -> bool {
        if ability == Ability::Edit { !self.is_read_only() } else { self.has(ability) }
    }

    /// Whether its agent files leave it this tool of Claude Code's, if only for some uses.
    pub fn is_offered(&self, tool: &str) -> bool {
        self.permissions.iter().all(|it| it.offers(tool))
    }

    /// Whether they let it use the tool on `subject`.
    pub fn may_use(&self, tool: &str, subject: Subject) -> bool {
        self.permissions.iter().all(|it| it.allows(tool, subject))
    }

    pub fn check_use(&self, tool: &str, subject: Subject) -> Result<(), String> {
        match self.permissions.iter().find(|it| !it.allows(tool, subject)) {
            None => Ok(()),
            Some(refusing) => Err(format!(
                "the role `{}` may not use {tool} for that (its rules: {})",
                self.name,
                refusing.describe(tool)
            )),
        }
    }

    /// Whether its worker may load this skill. One that takes tools away must be there from the start.
    pub fn may_load(&self, skill: &Skill) -> bool {
        let is_own = self.entry.skills.0.iter().any(|it| it.eq_ignore_ascii_case(&skill.name));
        !skill.is_manual
            && (is_own || skill.restriction.is_none())
            && self.may_use("Skill", Subject::Text(&skill.name))
    }

    fn has(&self, ability: Ability) -> bool {
        self.lists(ability) && ability.tools().iter().any(|tool| self.is_offered(tool))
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
    pub fn narrow(&self, config: Approved) -> Config {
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
        let permissions = self.permissions.clone();
        let mut config = config.for_worker(profile.within(move |server, tool| {
            permissions.iter().all(|it| it.allows_server_tool(server, tool))
        }));
        for RoleHooks { written, folder, is_claudes } in &self.hooks {
            let known = config.hooks.len();
            config.add_hooks(written, folder);
            for hook in &mut config.hooks[known..] {
                hook.is_claudes = *is_claudes;
            }
        }
        config
    }
}
