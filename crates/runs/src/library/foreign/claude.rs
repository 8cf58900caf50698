//! What restricts an agent of Claude Code's.

use gateway_base::problem::{Problem, Result, nearest, suggestion};
use gateway_config::Config;
use gateway_config::ability::Ability;
use gateway_config::definitions::Definition;
use gateway_config::hooks::{PermissionRule, Written};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::mistake;
use crate::library::permissions::{ANYTHING, OUTSIDE, Permissions, Rule, Vocabulary};
use crate::library::role::{Layer, RoleHooks};

pub const USERS_AGENTS: &str = "~/.claude/agents";
/// Those that a worker has, in one form or another.
const TOOLS: [&str; 9] =
    ["Read", "Grep", "Glob", "Edit", "Write", "Bash", "WebFetch", "WebSearch", "Skill"];
/// Events that cannot hold back anything that an agent does.
const IDLE_EVENTS: [&str; 5] =
    ["SessionStart", "SessionEnd", "SubagentStart", "Notification", "PostCompact"];

/// Unlike `allowedTools`, this leaves the agent nothing that it does not name.
pub fn allow_only(names: Value, layer: &mut Layer) -> Result<()> {
    let listed = tool_list(names)?;
    if listed.iter().any(|it| it.tool == ANYTHING) {
        return Ok(());
    }
    let mut rules = vec![Rule::new(ANYTHING, ANYTHING, false), Rule::new(OUTSIDE, ANYTHING, true)];
    let mut of_servers = Vec::new();
    for PermissionRule { tool, specifier } in listed {
        if let Some(specifier) = &specifier
            && could_be_had(&tool)
            && tool != "Bash"
        {
            return Err(Problem::invalid(
                format!("`{tool}({specifier})` names part of a tool, which cannot be enforced"),
                "Name the whole tool, and guard it with a `PreToolUse` hook.",
            ));
        }
        let subject = specifier.as_deref().unwrap_or(ANYTHING);
        rules.extend(meanings(&tool).iter().map(|name| Rule::new(name, subject, true)));
        if tool.starts_with("mcp__") {
            of_servers.push(tool);
        }
    }
    // A role has a server that reaches outside the sandbox only if this names it.
    layer.fields.insert("allowedTools".into(), of_servers.into());
    layer.permissions.push(Permissions { vocabulary: Vocabulary::Claude, rules });
    Ok(())
}

/// To name part of a tool takes away all of it.
pub fn disallow(names: Value, layer: &mut Layer) -> Result<()> {
    let mut rules = Vec::new();
    for PermissionRule { tool, specifier } in tool_list(names)? {
        let is_known = TOOLS.iter().any(|it| it.eq_ignore_ascii_case(&tool))
            || Ability::of_tool(&tool).is_some();
        if !is_known && let Some(hint) = suggestion(&tool, TOOLS) {
            return Err(Problem::invalid(format!("no tool is called `{tool}`"), hint));
        }
        // A run's diff does not say which of the two made a change.
        let names = match tool.to_lowercase().as_str() {
            "edit" | "write" | "multiedit" => vec!["Edit".into(), "Write".into()],
            // A search would show the files that are not to be read.
            "read" if specifier.is_some() => vec!["Read".into(), "Grep".into()],
            _ => meanings(&tool),
        };
        rules.extend(names.iter().map(|name| Rule::new(name, ANYTHING, false)));
        // It may be our own name for a server, a category or a tool.
        if !is_known {
            layer.denied.push(tool);
        }
    }
    layer.permissions.push(Permissions { vocabulary: Vocabulary::Claude, rules });
    Ok(())
}

pub fn set_mode(mode: &Value, layer: &mut Layer) -> Result<()> {
    match mode.as_str().unwrap_or_default() {
        // These say when to ask, and a run asks once, about its whole change.
        "default" | "manual" | "acceptEdits" | "auto" | "bypassPermissions" => Ok(()),
        "plan" => disallow("Edit".into(), layer),
        // It refuses whatever it would have asked about.
        "dontAsk" => disallow("Edit, Bash, WebFetch, WebSearch, mcp__*".into(), layer),
        _ => Err(mistake(format!("{mode} is not a permission mode"))),
    }
}

pub fn add_hooks(
    hooks: Value,
    file: &Definition,
    config: &Config,
    layer: &mut Layer,
) -> Result<()> {
    let mut written = Written::new();
    for (event, groups) in Map::deserialize(hooks).map_err(mistake)? {
        if IDLE_EVENTS.contains(&&*event) {
            continue;
        }
        let event = if event == "SubagentStop" { "Stop".into() } else { event };
        for (event, groups) in
            Written::deserialize(Value::from_iter([(event, groups)])).map_err(mistake)?
        {
            written.entry(event).or_default().extend(groups);
        }
    }
    let is_users =
        config.locations.expand(USERS_AGENTS).is_some_and(|it| file.path.starts_with(it));
    if !is_users && !written.is_empty() {
        return Err(Problem::invalid(
            "a project's hooks run only once they are approved, and the agent not without them",
            format!("Make it a role, .gateway/roles/{}.md, and run `gateway trust`.", file.name),
        ));
    }
    let folder = config.locations.config.clone();
    layer.hooks.push(RoleHooks { written, folder, is_claudes: true });
    Ok(())
}

/// A list, or text in which commas or spaces part the tools, but not between brackets.
pub fn tool_list(names: Value) -> Result<Vec<PermissionRule>> {
    let items = match names {
        Value::String(text) => vec![text],
        list => {
            Vec::<String>::deserialize(list).map_err(|_| mistake("expected a list of tools"))?
        }
    };
    let text = items.join(",");
    let mut depth = 0;
    let names = text.split(|c: char| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth == 0 && (c == ',' || c.is_whitespace())
    });
    let names = names.filter(|name| !name.is_empty());
    names.map(|name| PermissionRule::try_from(name.to_owned()).map_err(mistake)).collect()
}

/// Whether a worker could have a tool of this name. Claude Code has many that none does.
pub fn could_be_had(tool: &str) -> bool {
    tool.contains(['_', '*'])
        || Ability::of_tool(tool).is_some()
        || !nearest(tool, TOOLS).is_empty()
}

/// The patterns for the tools that a name stands for.
fn meanings(tool: &str) -> Vec<String> {
    match tool.to_lowercase().as_str() {
        "multiedit" => vec!["Edit".into()],
        "ls" | "list" => vec!["Glob".into()],
        "shell" => vec!["Bash".into()],
        name if name.starts_with("mcp__") => {
            let name = tool.replace('.', "_");
            vec![format!("{name}__*"), name]
        }
        _ => vec![tool.into()],
    }
}
