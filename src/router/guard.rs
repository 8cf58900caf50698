//! Hooks around tool calls and sessions.

use futures_util::FutureExt;

use super::tools::Refusal;
use super::{Caller, Host};
use crate::catalog::Item;
use crate::config::Config;
use crate::config::hooks::HookEvent;
use crate::hooks::{Occasion, Sampler, Verdict};
use crate::protocol::{self, Abilities, translate};
use crate::wire::{Json, Object};

/// Runs `PreToolUse`, which may change `params`, and gives what it has for the model to read.
pub async fn before(
    caller: &Caller,
    config: &Config,
    tool: &Item,
    params: &mut Object,
) -> Result<Vec<String>, Refusal> {
    let verdict = consult(caller, config, HookEvent::PreToolUse, tool, params, Object::new()).await;
    if let Some(reason) = verdict.objection {
        return Err(Refusal::Failed(format!("A hook blocked `{}`: {reason}", tool.name)));
    }
    verdict.new_input.into_iter().for_each(|input| params.set("arguments", input));
    Ok(verdict.context)
}

/// Runs `PostToolUse` or `PostToolUseFailure`, and adds to the outcome what the hooks have said.
pub async fn after(
    caller: &Caller,
    config: &Config,
    tool: &Item,
    params: &Object,
    mut notes: Vec<String>,
    outcome: Result<Json, Refusal>,
) -> Result<Json, Refusal> {
    let failure =
        |error: String| (HookEvent::PostToolUseFailure, Object::new().with("error", error));
    let (event, details) = match &outcome {
        // The call is not over, and will be back with answers.
        Ok(result) if translate::questions_in(result).is_some() => return outcome,
        Ok(result) if protocol::is_error(result) => {
            failure(result.get("content").unwrap_or(Json::NULL).raw().into())
        }
        Ok(result) => (HookEvent::PostToolUse, Object::new().with("tool_response", result.clone())),
        Err(Refusal::Failed(text) | Refusal::NoSuchTool(text)) => failure(text.clone()),
        Err(Refusal::Protocol(error)) => failure(error.to_string()),
    };
    let verdict = consult(caller, config, event, tool, params, details).await;
    notes.extend(verdict.objection.into_iter().chain(verdict.context));
    let append = |content: &Json| {
        Json::array_of(content.items().chain(notes.iter().map(|it| protocol::text_block(it))))
    };
    match outcome {
        _ if notes.is_empty() => outcome,
        Ok(result) => Ok(result.edited(|result| result.update("content", append))),
        Err(Refusal::Failed(text)) => Err(Refusal::Failed(format!("{text}\n{}", notes.join("\n")))),
        Err(other) => Err(other),
    }
}

async fn consult(
    caller: &Caller,
    config: &Config,
    event: HookEvent,
    tool: &Item,
    params: &Object,
    details: Object,
) -> Verdict {
    let sample =
        |params| caller.host.request(&caller.sink, "sampling/createMessage", params).boxed();
    let can_sample =
        caller.client.abilities.contains(Abilities::SAMPLING) && !caller.client.version.is_modern();
    let details = details
        .with("tool_input", params.get("arguments").cloned().unwrap_or(Json::EMPTY_OBJECT))
        .with("tool_use_id", caller.request_id.raw().trim_matches('"'))
        .with("host", &caller.client.name);
    let (session, tool) = (caller.host.id, Some((&*tool.source.server.name, &*tool.own_name)));
    Occasion { config, event, session, tool, sampler: can_sample.then_some(&sample as Sampler) }
        .run(details)
        .await
}

/// Runs `SessionStart` or `SessionEnd` in the background. A shutdown waits for it.
pub fn note_session(host: &Host, event: HookEvent) {
    let (config, session) = (host.gateway.config(), host.id);
    if config.hooks.iter().any(|hook| hook.event == event) {
        let (key, value) = if event == HookEvent::SessionStart {
            ("source", "startup")
        } else {
            ("reason", "other")
        };
        let details = Object::new().with(key, value).with("host", host.name());
        host.gateway.chores.spawn(async move {
            Occasion { config: &config, event, session, tool: None, sampler: None }
                .run(details)
                .await;
        });
    }
}
