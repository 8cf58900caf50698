//! Hooks as they are written, which is as Claude Code has them.

mod condition;
mod interpreter;
mod matcher;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub use condition::{PermissionRule, matches_command};
use gateway_base::problem::{Problem, Result};
use gateway_base::shell_syntax::SimpleCommand;
use gateway_mcp::wire::Object;
use indexmap::IndexMap;
use matcher::Matcher;
pub use matcher::{Dialect, ToolNames};
use regex_lite::{Captures, Regex};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::{Map, Value};

use super::Secret;
use super::expand::Variables;
use super::format::Span;

const DEFAULT_TIMEOUT: Duration = Duration::from_mins(1);
/// For the hooks that people use to run a test suite.
const LONG_TIMEOUT: Duration = Duration::from_mins(10);

/// Keys of a hook that decide nothing here. Any other that is unknown could be a guard.
const REMARKS: [&str; 8] = [
    "name",
    "description",
    "comment",
    "statusMessage",
    "rewakeMessage",
    "rewakeSummary",
    // Claude Code heeds it only in a skill.
    "once",
    // A block never ends a turn here.
    "continueOnBlock",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum HookEvent {
    /// Before a call. May block it or change its arguments.
    PreToolUse,
    /// After a call that succeeded. May add to its result, or replace it.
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
    /// Which tools: names separated by `|` or `,`, or a regular expression. Default: all.
    #[schemars(with = "Option<String>")]
    matcher: Option<Matcher>,
    #[serde(deserialize_with = "without_remarks")]
    hooks: Vec<HookEntry>,
}

#[derive(Debug, Deserialize, JsonSchema)]
struct HookEntry {
    #[serde(flatten)]
    action: Action<String>,
    /// Runs it only for calls that match this rule, such as `Bash(git *)` or `Edit(*.ts)`.
    #[serde(rename = "if")]
    #[schemars(with = "Option<String>")]
    condition: Option<PermissionRule>,
    /// Seconds, or a time with its unit. Default: 60, or 600 for `PostToolUse`, `Stop` and `async`.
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
#[serde(deny_unknown_fields)]
pub enum Action<T> {
    /// Runs in the folder of its config, with the event on stdin.
    Command {
        command: String,
        /// With these, `command` is a program that is started with no shell.
        args: Option<Vec<String>>,
        /// Default: the system's own.
        shell: Option<Shell>,
        /// Runs it in the background, where it can block nothing.
        #[serde(default, rename = "async")]
        is_async: bool,
        /// The same, and the model is told if it exits with 2.
        #[serde(default)]
        async_rewake: bool,
    },
    /// Is posted the event.
    Http {
        url: T,
        headers: Option<IndexMap<String, T>>,
        /// The only variables that headers may have, as `$NAME` or `${NAME}`. Others are empty.
        allowed_env_vars: Option<Vec<String>>,
    },
    /// Asks a model: at `baseUrl`, an OpenAI-compatible API, or else the host's own.
    Prompt { prompt: String, base_url: Option<T>, api_key: Option<T>, model: Option<String> },
    /// Asks a worker, which may read the project. Default role: `verifier`.
    Agent {
        prompt: String,
        role: Option<String>,
        /// Has no effect: the role names the model.
        model: Option<String>,
    },
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Shell {
    Bash,
    Powershell,
}

#[derive(Clone)]
pub struct Hook {
    pub event: HookEvent,
    /// An error if it cannot be run as it is written.
    pub action: Result<Action<Secret>>,
    pub condition: Option<PermissionRule>,
    pub timeout: Duration,
    /// Never the project's for a hook of the user's, or a cloned project could supply its script.
    pub folder: PathBuf,
    /// Whether it is from one of Claude Code's files, and so knows no names but Claude Code's.
    pub is_claudes: bool,
    /// What it is told of the worker whose calls it sees, such as its `cwd`.
    pub worker_details: Object,
    matcher: Matcher,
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
        let expand = |text: &str| variables.expander(base).expand_now(text).map(Secret::from);
        let hook = |entry: &HookEntry| Hook {
            event,
            action: entry.action.clone().resolve(expand),
            condition: entry.condition.clone(),
            timeout: entry.time_limit(event),
            folder: base.into(),
            is_claudes: false,
            worker_details: Object::new(),
            matcher: self.matcher.clone().unwrap_or_default(),
        };
        self.hooks.iter().map(hook).collect()
    }
}

impl HookEntry {
    fn time_limit(&self, event: HookEvent) -> Duration {
        match self.timeout {
            Some(Timeout::Seconds(seconds)) => {
                Duration::try_from_secs_f32(seconds.min(1e8)).unwrap_or_default()
            }
            Some(Timeout::Span(span)) => span.0,
            None if self.action.is_async() => LONG_TIMEOUT,
            None if matches!(event, HookEvent::PostToolUse | HookEvent::Stop) => LONG_TIMEOUT,
            None => DEFAULT_TIMEOUT,
        }
    }
}

impl<T> Action<T> {
    pub fn is_async(&self) -> bool {
        matches!(self, Self::Command { is_async, async_rewake, .. } if *is_async || *async_rewake)
    }
}

impl Action<String> {
    fn resolve(self, expand: impl Fn(&str) -> Result<Secret>) -> Result<Action<Secret>> {
        Ok(match self {
            Self::Command { command, args, shell, is_async, async_rewake } => {
                check_has_script(&command, args.as_deref())?;
                Action::Command { command, args, shell, is_async, async_rewake }
            }
            Self::Agent { prompt, role, model } => Action::Agent { prompt, role, model },
            Self::Http { url, headers, allowed_env_vars } => {
                let mut expanded = IndexMap::new();
                for (name, mut value) in headers.into_iter().flatten() {
                    if let Some(allowed) = &allowed_env_vars {
                        value = keep_variables(&value, allowed);
                    }
                    expanded.insert(name, expand(&value)?);
                }
                Action::Http { url: expand(&url)?, headers: Some(expanded), allowed_env_vars }
            }
            Self::Prompt { prompt, base_url, api_key, model } => Action::Prompt {
                prompt,
                base_url: base_url.as_deref().map(&expand).transpose()?,
                api_key: api_key.as_deref().map(&expand).transpose()?,
                model,
            },
        })
    }
}

impl Hook {
    pub fn asks_an_agent(&self) -> bool {
        matches!(self.action, Ok(Action::Agent { .. }))
    }

    /// The form in which it gets a call of this tool, or `None` if it is not for that tool.
    pub fn dialect<'a>(&self, tool: &'a ToolNames) -> Option<Dialect<'a>> {
        let find = |matches: &dyn Fn(&str) -> bool| {
            if self.is_claudes || self.matcher.excludes_by_claudes_names() {
                tool.claudes_by(matches)
            } else {
                tool.dialect_by(matches)
            }
        };
        let by_matcher = find(&|name| self.matcher.matches(name))?;
        let Some(condition) = &self.condition else { return Some(by_matcher) };
        let by_condition = find(&|name| condition.names(name))?;
        Some(if matches!(self.matcher, Matcher::All) { by_condition } else { by_matcher })
    }

    /// Whether it is for an event that is not about a call, and has this input.
    pub fn concerns(&self, input: &Object) -> bool {
        let subject = match self.event {
            HookEvent::SessionStart => input.text("source"),
            HookEvent::SessionEnd => input.text("reason"),
            HookEvent::PreCompact => input.text("trigger"),
            _ => None,
        };
        self.condition.is_none() && subject.is_none_or(|it| self.matcher.matches(&it))
    }
}

fn without_remarks<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<HookEntry>, D::Error> {
    let entry = |mut fields: Map<String, Value>| {
        fields
            .retain(|key, _| !key.starts_with(['_', '/', '#', '$']) && !REMARKS.contains(&&**key));
        HookEntry::deserialize(fields).map_err(de::Error::custom)
    };
    Vec::deserialize(deserializer)?.into_iter().map(entry).collect()
}

fn check_has_script(command: &str, args: Option<&[String]>) -> Result<()> {
    let found = match args {
        None => interpreter::in_script(command),
        Some(args) => interpreter::in_command(&SimpleCommand {
            words: [&[command.to_owned()], args].concat(),
            redirects_input: false,
        }),
    };
    match found {
        None => Ok(()),
        Some(name) => Err(Problem::invalid(
            format!("`{name}` is given no script, so it would run its input as a program"),
            "Name the script after it, or in `args`.",
        )),
    }
}

/// Turns the allowed variables into placeholders, and drops the others.
fn keep_variables(text: &str, allowed: &[String]) -> String {
    let variable = Regex::new(r"\$(?:\{(\w+)\}|([A-Za-z_]\w*))").expect("it is valid");
    let replacement = |found: &Captures| {
        let name = found.get(1).or(found.get(2)).map_or("", |it| it.as_str());
        if allowed.iter().any(|it| it == name) { format!("${{{name}}}") } else { String::new() }
    };
    variable.replace_all(text, replacement).into_owned()
}
