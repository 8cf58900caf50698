//! Hooks as they are written, which is as Claude Code has them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use indexmap::IndexMap;
use regex_lite::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::expand::Variables;
use super::format::Span;
use super::{Secret, WORKER};
use crate::problem::Result;
use crate::protocol::names;

/// So that a guard which was written for Claude Code's tools guards ours as well.
const WORKERS_TOOLS: [(&str, &str); 6] = [
    ("shell", "Bash"),
    ("read_file", "Read"),
    ("write_file", "Write"),
    ("edit_file", "Edit"),
    ("search", "Grep"),
    ("list", "Glob"),
];
const DEFAULT_TIMEOUT: Duration = Duration::from_mins(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum HookEvent {
    /// Before a call. May block it or change its arguments.
    PreToolUse,
    /// After a call that succeeded. May add to its result.
    PostToolUse,
    /// After a call that failed. May add to its result.
    PostToolUseFailure,
    /// When a host connects, or a run starts. May add to what the run's workers are told.
    SessionStart,
    SessionEnd,
    /// On a run's goal, and each reply to it. May refuse it or add to it.
    UserPromptSubmit,
    /// Before a run ends well; in a role, before its worker does. May send it back to work.
    Stop,
    /// Before the built-in agent summarises its context. May add to what the summary is to keep.
    PreCompact,
}

pub type Written = IndexMap<HookEvent, Vec<HookGroup>>;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HookGroup {
    /// Which tools: names separated by `|`, or a regular expression. Default: all.
    #[schemars(with = "Option<String>")]
    matcher: Option<Matcher>,
    hooks: Vec<HookEntry>,
}

#[derive(Debug, Deserialize, JsonSchema)]
struct HookEntry {
    #[serde(flatten)]
    action: Action<String>,
    /// Seconds, or a time with its unit. Default: 60.
    timeout: Option<Timeout>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected seconds, or a time such as \"30s\"")]
enum Timeout {
    Seconds(f32),
    Span(Span),
}

/// What a hook does.
// `T` is text as written, and then as a `Secret`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "lowercase", rename_all_fields = "camelCase")]
pub enum Action<T> {
    /// Runs in a shell, in the folder of its config, with the event on stdin.
    Command { command: String },
    /// Is posted the event.
    Http { url: T, headers: Option<IndexMap<String, T>> },
    /// Asks a model: at `baseUrl`, an OpenAI-compatible API, or else the host's own.
    Prompt { prompt: String, base_url: Option<T>, api_key: Option<T>, model: Option<String> },
    /// Asks a worker, which may read the project. Default role: `verifier`.
    Agent { prompt: String, role: Option<String> },
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
struct Matcher(Regex);

pub struct Hook {
    pub event: HookEvent,
    /// An error if a placeholder in it cannot be filled.
    pub action: Result<Action<Secret>>,
    pub timeout: Duration,
    /// Never the project's for a hook of the user's, or a cloned project could supply its script.
    pub folder: PathBuf,
    matcher: Option<Matcher>,
}

impl HookEvent {
    /// Whether what a command prints is for the model even if it is not JSON.
    pub fn takes_plain_text(self) -> bool {
        matches!(self, Self::SessionStart | Self::UserPromptSubmit | Self::PreCompact)
    }

    /// Whether it happens in each step of a run.
    pub fn is_of_workers(self) -> bool {
        matches!(
            self,
            Self::PreToolUse | Self::PostToolUse | Self::PostToolUseFailure | Self::PreCompact
        )
    }
}

impl HookGroup {
    pub(super) fn hooks(&self, event: HookEvent, base: &Path, variables: &Variables) -> Vec<Hook> {
        let hook = |entry: &HookEntry| Hook {
            event,
            action: entry
                .action
                .clone()
                .try_map(|text| variables.expander(base).expand_now(&text).map(Secret::from)),
            timeout: match entry.timeout {
                Some(Timeout::Seconds(seconds)) => {
                    Duration::try_from_secs_f32(seconds.min(1e8)).unwrap_or_default()
                }
                Some(Timeout::Span(span)) => span.0,
                None => DEFAULT_TIMEOUT,
            },
            folder: base.into(),
            matcher: self.matcher.clone(),
        };
        self.hooks.iter().map(hook).collect()
    }
}

impl<T> Action<T> {
    fn try_map<U>(self, change: impl Fn(T) -> Result<U>) -> Result<Action<U>> {
        Ok(match self {
            Self::Command { command } => Action::Command { command },
            Self::Agent { prompt, role } => Action::Agent { prompt, role },
            Self::Http { url, headers } => {
                let headers =
                    headers.into_iter().flatten().map(|(name, value)| Ok((name, change(value)?)));
                Action::Http { headers: Some(headers.collect::<Result<_>>()?), url: change(url)? }
            }
            Self::Prompt { prompt, base_url, api_key, model } => {
                let (base_url, api_key) =
                    (base_url.map(&change).transpose()?, api_key.map(&change).transpose()?);
                Action::Prompt { prompt, base_url, api_key, model }
            }
        })
    }
}

impl Hook {
    pub fn asks_an_agent(&self) -> bool {
        matches!(self.action, Ok(Action::Agent { .. }))
    }

    /// Claude Code's `mcp__server__tool` matches too, so that its rules carry over.
    pub fn matches(&self, server: &str, tool: &str) -> bool {
        self.matcher.as_ref().is_none_or(|Matcher(regex)| {
            regex.is_match(tool)
                || WORKERS_TOOLS
                    .iter()
                    .any(|it| (server, tool) == (WORKER, it.0) && regex.is_match(it.1))
                || [names::full(server, tool), names::listed(server, tool)]
                    .iter()
                    .any(|name| regex.is_match(name) || regex.is_match(&format!("mcp__{name}")))
        })
    }
}

impl TryFrom<String> for Matcher {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_names = text.chars().all(|c| c.is_ascii_alphanumeric() || "_-|".contains(c));
        let regex = match text.as_str() {
            "" | "*" => String::new(),
            _ if is_names => format!("^(?:{text})$"),
            _ => text.clone(),
        };
        Regex::new(&regex)
            .map(Self)
            .map_err(|error| format!("the matcher `{text}` is not a regular expression: {error}"))
    }
}
