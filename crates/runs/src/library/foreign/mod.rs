//! Agent files of Claude Code and OpenCode, as roles. A project's needs no approval, so nothing is
//! taken from it but what describes or restricts.

pub(super) mod claude;
mod opencode;

use std::path::Path;

use gateway_base::problem::{Problem, Result, nearest};
use gateway_config::Config;
use gateway_config::definitions::{Definition, Kind, front_matter, letters};
use ignore::WalkBuilder;
use serde_json::{Map, Value};

use super::role::Layer;

/// Keys that decide nothing about what a worker may do. A run always has a worktree of its own.
const HARMLESS: [&str; 9] = [
    "name",
    "mode",
    "color",
    "memory",
    "mcpservers",
    "initialprompt",
    "disable",
    "disabled",
    "subagentdepth",
];

/// A key that is unknown could be a guard if it has one of these in it.
const SIGNS_OF_A_GUARD: [&str; 33] = [
    "access",
    "allow",
    "approv",
    "ask",
    "bash",
    "block",
    "command",
    "confirm",
    "denied",
    "deny",
    "disab",
    "edit",
    "exclu",
    "forbid",
    "guard",
    "hook",
    "isolat",
    "network",
    "only",
    "path",
    "permi",
    "polic",
    "prohibit",
    "protect",
    "restrict",
    "rule",
    "safe",
    "sandbox",
    "scope",
    "shell",
    "tool",
    "whitelist",
    "writ",
];
const GUARD_KEYS: [&str; 4] = ["tools", "hooks", "permission", "disallowedtools"];

/// Those in a folder and below it. One whose `name` is not its file's goes by both.
pub(super) fn agent_files(folder: &Path) -> Result<Vec<Definition>> {
    let mut walk = WalkBuilder::new(folder);
    walk.standard_filters(false).follow_links(true).sort_by_file_name(Ord::cmp);
    let folders = walk.build().flatten().filter(|entry| entry.path().is_dir());
    let found: Result<Vec<_>> = folders.map(|entry| Kind::Role.read_all(entry.path())).collect();
    let mut files = Vec::new();
    for file in found?.concat() {
        if let Ok((fields, _)) = front_matter(&file)
            && let Some(Value::String(name)) = fields.get("name")
            && name.to_lowercase() != file.name
        {
            files.push(Definition { name: name.to_lowercase(), ..file.clone() });
        }
        files.push(file);
    }
    Ok(files)
}

/// `None` for an agent that is switched off.
pub(super) fn translate(file: &Definition, config: &Config) -> Result<Option<Layer>> {
    let (theirs, body) = front_matter(file)?;
    if ["disable", "disabled"].iter().any(|key| theirs.get(*key).is_some_and(|it| *it != false)) {
        return Ok(None);
    }
    let mut layer = settings(theirs, file, config).map_err(|it| it.within(file.path.display()))?;
    if !body.is_empty() {
        layer.fields.insert("prompt".into(), body.into());
    }
    Ok(Some(layer))
}

fn settings(theirs: Map<String, Value>, file: &Definition, config: &Config) -> Result<Layer> {
    let mut layer = Layer::default();
    let mut opencode = opencode::Written::default();
    for (written, value) in theirs.into_iter().filter(|(_, value)| !value.is_null()) {
        let key = letters(&written);
        let outcome = match (key.as_str(), value) {
            ("tools", Value::Object(tools)) => opencode.add_tools(tools),
            ("permission", value) => opencode.add_permission(value),
            ("permissions", value) => opencode.add_rule_list(value),
            ("tools", names) => claude::allow_only(names, &mut layer),
            ("disallowedtools", names) => claude::disallow(names, &mut layer),
            ("permissionmode", mode) => claude::set_mode(&mode, &mut layer),
            ("hooks", hooks) => claude::add_hooks(hooks, file, config, &mut layer),
            ("isolation", value) if value == "worktree" => Ok(()),
            ("model", value) if value == "inherit" => Ok(()),
            ("steps" | "maxsteps" | "maxturns", turns) => {
                layer.fields.insert("maxTurns".into(), turns);
                Ok(())
            }
            ("description" | "model" | "effort" | "hidden" | "background" | "skills", value) => {
                layer.fields.insert(key, value);
                Ok(())
            }
            (key, _) if HARMLESS.contains(&key) => Ok(()),
            (key, value) => pass_over(key, &value),
        };
        outcome.map_err(|problem| problem.within(format!("`{written}`")))?;
    }
    layer.permissions.extend(opencode.finish(config)?);
    Ok(layer)
}

/// People keep notes in front matter, and OpenCode hands what it does not know to the model's API.
pub(super) fn pass_over(key: &str, value: &Value) -> Result<()> {
    let words = key.replace("task", "").replace("credit", "");
    let could_guard = SIGNS_OF_A_GUARD.iter().any(|sign| words.contains(sign))
        || !nearest(key, GUARD_KEYS).is_empty()
        || mentions_denial(value);
    if could_guard {
        let hint = "Correct or remove it; docs/workflows.md has the keys that are understood.";
        return Err(Problem::invalid("this could be a guard, and is not understood", hint));
    }
    Ok(())
}

fn mentions_denial(value: &Value) -> bool {
    match value {
        Value::String(text) => matches!(text.as_str(), "deny" | "ask"),
        Value::Array(items) => items.iter().any(mentions_denial),
        Value::Object(members) => members.values().any(mentions_denial),
        _ => false,
    }
}

fn mistake(detail: impl ToString) -> Problem {
    Problem::invalid(detail.to_string(), "Correct the value; see docs/workflows.md.")
}
