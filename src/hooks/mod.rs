//! Runs the user's hooks for an event, with Claude Code's input and its ways of answering.

mod kinds;

pub use kinds::{JUDGE_COMMAND, Sampler};

use crate::config::Config;
use crate::config::hooks::{Hook, HookEvent};
use crate::wire::{Json, Object};

pub struct Occasion<'a> {
    pub config: &'a Config,
    pub event: HookEvent,
    pub session: u64,
    /// The server's and the tool's names, for an event about a call.
    pub tool: Option<(&'a str, &'a str)>,
    pub sampler: Option<Sampler<'a>>,
}

/// What the hooks of one event have to say, together.
#[derive(Default)]
pub struct Verdict {
    /// Why the call must not be made, or what is wrong with one that was.
    pub objection: Option<String>,
    pub new_input: Option<Json>,
    /// For the model to read.
    pub context: Vec<String>,
}

impl<'a> Occasion<'a> {
    /// An event of a run, whose details give its `session_id`.
    pub fn of_run(config: &'a Config, event: HookEvent) -> Self {
        Self { config, event, session: 0, tool: None, sampler: None }
    }

    /// Runs the hooks in the order written, each seeing the input as the last one left it.
    pub async fn run(&self, details: Object) -> Verdict {
        let mut input = Object::new()
            .with("session_id", format!("{}-{}", std::process::id(), self.session))
            .with("cwd", &*self.config.locations.project.to_string_lossy())
            .with("hook_event_name", Json::of(self.event))
            .with_some("tool_name", self.tool.map(|(server, tool)| format!("{server}__{tool}")));
        details.iter().for_each(|(key, value)| input.set(&key, value.clone()));

        let mut verdict = Verdict::default();
        for hook in &self.config.hooks {
            if !self.concerns(hook) {
                continue;
            }
            match kinds::run(hook, self, &input.clone().into()).await {
                Ok(answer) => verdict.add(self.event, &answer),
                // A guard that cannot speak has not said yes.
                Err(reason) if self.event == HookEvent::PreToolUse => {
                    verdict.objection = Some(format!("it {reason}"))
                }
                Err(reason) => tracing::warn!("a {:?} hook {reason}", self.event),
            }
            if verdict.objection.is_some() && self.event == HookEvent::PreToolUse {
                break;
            }
            verdict.new_input.iter().for_each(|new| input.set("tool_input", new.clone()));
        }
        verdict
    }

    fn concerns(&self, hook: &Hook) -> bool {
        hook.event == self.event
            && self.tool.is_none_or(|(server, tool)| hook.matches(server, tool))
    }
}

impl Verdict {
    fn add(&mut self, event: HookEvent, answer: &Object) {
        let specific = answer.child("hookSpecificOutput");
        let reason = |object: &Object, key| {
            Some(object.text(key).map_or("no reason was given".into(), String::from))
        };
        // The gateway cannot stop to ask, so only a plain yes lets a call through.
        let objection =
            if specific.text("permissionDecision").is_some_and(|decision| decision != "allow") {
                reason(&specific, "permissionDecisionReason")
            } else if matches!(answer.text("decision").as_deref(), Some("block" | "deny")) {
                reason(answer, "reason")
            } else if event != HookEvent::Stop && answer.get("continue") == Some(&false.into()) {
                reason(answer, "stopReason")
            } else {
                None
            };
        self.objection = self.objection.take().or(objection);
        self.new_input = specific
            .get("updatedInput")
            .filter(|it| it.is_object())
            .cloned()
            .or(self.new_input.take());
        self.context.extend(specific.text("additionalContext").map(String::from));
    }
}
