//! What restricts an agent of OpenCode's. A run has nobody to ask, so `ask` denies.

use std::path::Path;

use gateway_base::problem::{Problem, Result, suggestion};
use gateway_config::Config;
use gateway_mcp::protocol::names;
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::mistake;
use crate::library::permissions::{ANYTHING, OUTSIDE, Permissions, Rule, Vocabulary};

const TOOLS: [&str; 15] = [
    "read",
    "edit",
    "glob",
    "grep",
    "list",
    "bash",
    "task",
    "subagent",
    "todowrite",
    "todoread",
    "question",
    "webfetch",
    "websearch",
    "lsp",
    "skill",
];
const OTHER_NAMES: [(&str, &str); 6] = [
    ("write", "edit"),
    ("patch", "edit"),
    ("apply_patch", "edit"),
    ("multiedit", "edit"),
    ("shell", "bash"),
    ("codesearch", "websearch"),
];

#[derive(Default)]
pub struct Written {
    /// The older form, which `permission` overrides key by key.
    tools: IndexMap<String, Grant>,
    permission: IndexMap<String, Grant>,
    list: Vec<ListedRule>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected `allow`, `ask` or `deny`, or patterns that have one each")]
enum Grant {
    Whole(Effect),
    ByPattern(IndexMap<String, Effect>),
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Effect {
    Allow,
    Ask,
    Deny,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ListedRule {
    action: String,
    resource: String,
    effect: Effect,
}

impl Written {
    pub fn add_tools(&mut self, tools: Map<String, Value>) -> Result<()> {
        for (tool, is_on) in IndexMap::<String, bool>::deserialize(tools).map_err(mistake)? {
            // `write` and `edit` are one permission, which either of them takes away.
            let grant = self.tools.entry(canonical(&tool)).or_insert(Grant::Whole(Effect::Allow));
            if !is_on {
                *grant = Grant::Whole(Effect::Deny);
            }
        }
        Ok(())
    }

    pub fn add_permission(&mut self, value: Value) -> Result<()> {
        let by_tool = if value.is_string() { Value::from_iter([(ANYTHING, value)]) } else { value };
        self.permission.extend(IndexMap::<String, Grant>::deserialize(by_tool).map_err(mistake)?);
        Ok(())
    }

    pub fn add_rule_list(&mut self, value: Value) -> Result<()> {
        self.list.extend(Vec::<ListedRule>::deserialize(value).map_err(mistake)?);
        Ok(())
    }

    pub fn finish(mut self, config: &Config) -> Result<Option<Permissions>> {
        self.tools.extend(self.permission);
        let mut written = Vec::new();
        for (action, grant) in self.tools {
            let by_pattern = match grant {
                Grant::Whole(effect) => [(ANYTHING.into(), effect)].into(),
                Grant::ByPattern(by_pattern) => by_pattern,
            };
            for (resource, effect) in by_pattern {
                written.push(ListedRule { action: action.clone(), resource, effect });
            }
        }
        written.extend(self.list);
        if written.is_empty() {
            return Ok(None);
        }
        let project = config.locations.project.clone();
        let repository = project.ancestors().find(|folder| folder.join(".git").exists());
        let repository = repository.unwrap_or(&project).into();
        Ok(Some(Permissions {
            rules: written.iter().map(|it| it.to_rule(config)).collect::<Result<_>>()?,
            vocabulary: Vocabulary::OpenCode { repository, project },
        }))
    }
}

impl ListedRule {
    fn to_rule(&self, config: &Config) -> Result<Rule> {
        let allows = self.effect == Effect::Allow;
        let mut tool = canonical(&self.action);
        // OpenCode acts on no other key for these, so one can take away but cannot give.
        if allows && tool != self.action.to_lowercase() && tool == "edit" {
            tool = self.action.clone();
        }
        let is_servers = tool.contains(['_', '*', '?']) && tool != OUTSIDE;
        if !allows && config.server(&tool).is_ok() && !TOOLS.contains(&&*tool) {
            tool = format!("{}_*", names::plain(&tool));
        } else if !allows && !is_servers && tool != OUTSIDE && !TOOLS.contains(&&*tool) {
            let hint = suggestion(&tool, TOOLS);
            let hint = hint.unwrap_or_else(|| format!("For a server's tools, write `{tool}_*`."));
            return Err(Problem::invalid(format!("no tool is called `{}`", self.action), hint));
        }
        Ok(Rule::new(&tool, &with_home(&self.resource, &config.locations.user_home), allows))
    }
}

fn canonical(tool: &str) -> String {
    let lowered = tool.to_lowercase();
    match OTHER_NAMES.iter().find(|(other, _)| *other == lowered) {
        Some((_, name)) => (*name).into(),
        None if TOOLS.contains(&&*lowered) => lowered,
        None => tool.into(),
    }
}

fn with_home(pattern: &str, home: &Path) -> String {
    match pattern.strip_prefix('~').or(pattern.strip_prefix("$HOME")) {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => {
            format!("{}{rest}", home.display())
        }
        _ => pattern.into(),
    }
}
