//! Answering an agent that asks before it uses a tool of its own. It need not ask, so this only
//! saves it a wasted step: the sandbox and the check of its diff are what hold it.

use std::path::{Component, Path};

use super::Assignment;
use crate::acp::Ability;
use crate::acp::client::Permission;
use crate::config::Config;
use crate::config::hooks::HookEvent;
use crate::hooks::Occasion;

/// Why not, if it may not.
pub async fn refusal(
    assignment: &Assignment<'_>,
    config: &Config,
    asked: &Permission,
) -> Option<String> {
    let Assignment { role, sandbox, worker, .. } = assignment;
    let Some(ability) = asked.ability else {
        return asked.changes_mode.then(|| "a worker may not change its mode".into());
    };
    let may_write = |path: &Path| {
        let path = sandbox.folder.join(path);
        let is_plain = !path.components().any(|part| part == Component::ParentDir);
        let within = path.strip_prefix(&sandbox.root).ok().filter(|_| is_plain);
        path.starts_with(sandbox.scratch()) && is_plain
            || within.is_some_and(|it| role.may_write(&sandbox.in_project(it)))
    };
    if worker.is_strict {
        return Some("it is held to the gateway's tools".into());
    } else if !role.may(ability) {
        return Some(format!("the role `{}` may not use {}", role.name, ability.tool_name()));
    } else if ability == Ability::Run && !role.may_run_in(&sandbox.level) {
        return Some("with no sandbox, a read-only role may run no command".into());
    } else if let Some(path) =
        asked.paths.iter().find(|path| ability == Ability::Edit && !may_write(path))
    {
        return Some(format!("the role `{}` may not write {}", role.name, path.display()));
    }
    let tool = ability.tool_name();
    let details =
        assignment.hook_details().with("tool_name", tool).with("tool_input", asked.input.clone());
    let occasion = Occasion {
        tool: Some((&worker.name, tool)),
        ..Occasion::of_run(config, HookEvent::PreToolUse)
    };
    let verdict = occasion.run(details).await;
    verdict
        .objection
        .or(verdict.new_input.map(|_| "a hook changed its input, which ACP cannot pass on".into()))
}
