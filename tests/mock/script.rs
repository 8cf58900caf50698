//! What the mock is and how it misbehaves. What a call does is in its arguments: see `steps`.

use std::collections::HashMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::value::RawValue;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Script {
    /// Gets a line for each launch, and each message as it was received.
    pub journal: Option<PathBuf>,
    pub generation: Generation,
    /// The legacy revision that it answers `initialize` with.
    pub version: String,
    /// What a legacy server does with `server/discover`.
    pub on_probe: Reaction,
    pub on_ping: Option<Reaction>,
    pub http: Option<Http>,
    /// What it says as a model, on HTTP.
    pub model: super::model::Model,
    /// Makes it an agent, with these rules.
    pub agent: Option<Vec<super::agent::Rule>>,

    /// Each tool, or else `echo`, which is read-only, and `write`. A string is raw JSON.
    /// `$PID` stands for its process id.
    pub tools: Option<Vec<Box<RawValue>>>,
    /// Listed only for clients that declare sampling.
    pub sampling_tools: Vec<Box<RawValue>>,
    /// The items of other lists, by the member that holds them, such as `prompts`.
    pub lists: HashMap<String, Vec<Box<RawValue>>>,
    /// Asks a legacy client for its roots, and lists them as its resources.
    pub lists_roots: bool,
    pub instructions: Option<String>,
    /// Added to those that its lists imply.
    pub capabilities: serde_json::Map<String, serde_json::Value>,
    pub page_size: usize,
    pub repeats_cursor: bool,
    pub ttl_ms: u64,
    /// Fixed answers by method, each an object with `result` or `error`.
    pub replies: HashMap<String, serde_json::Value>,

    /// Methods that it never answers.
    pub ignores: Vec<String>,

    pub start_delay: u64,
    pub exit_at_start: Option<i32>,
    /// How many launches `exit_at_start` applies to.
    pub failing_starts: usize,
    pub exits_after_listing: bool,
    pub stderr: String,
    /// Bytes of invalid UTF-8, with no line break, to write to stderr first.
    pub stderr_flood: usize,
    /// Prints its arguments and the variable `SETTING` to stderr.
    pub reveals_secrets: bool,
    /// Surrounds its messages with a banner, a log line, a byte-order mark and CRLF.
    pub is_noisy: bool,
    /// Ignores the end of its input, and SIGTERM.
    pub is_stubborn: bool,
    /// Reads nothing while it works on a request.
    pub is_serial: bool,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Generation {
    Legacy,
    Modern,
    Both,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reaction {
    Refuse,
    Error,
    Silence,
    Exit,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Http {
    /// Speaks only the HTTP+SSE transport of 2024-11-05.
    pub is_sse: bool,
    /// Answers with pretty-printed JSON in place of a stream.
    pub answers_json: bool,
    /// Answers 401 without this `Authorization`.
    pub authorization: Option<String>,
    /// Wants a token from the authorization server beside it.
    pub uses_oauth: bool,
    /// Answers GET with this status and some text.
    pub get_status: Option<u16>,
    pub redirect: Option<String>,
    /// Redirects `/mcp` to `/mcp/`, as Starlette does.
    pub adds_slash: bool,
}

impl Default for Script {
    fn default() -> Self {
        Self {
            journal: None,
            generation: Generation::Legacy,
            version: "2025-11-25".into(),
            on_probe: Reaction::Refuse,
            on_ping: None,
            http: None,
            agent: None,
            model: Default::default(),
            tools: None,
            sampling_tools: Vec::new(),
            lists: HashMap::new(),
            lists_roots: false,
            instructions: None,
            capabilities: serde_json::Map::new(),
            page_size: usize::MAX / 2,
            repeats_cursor: false,
            ttl_ms: 0,
            replies: HashMap::new(),
            ignores: Vec::new(),
            start_delay: 0,
            exit_at_start: None,
            failing_starts: usize::MAX,
            exits_after_listing: false,
            stderr: String::new(),
            stderr_flood: 0,
            reveals_secrets: false,
            is_noisy: false,
            is_stubborn: false,
            is_serial: false,
        }
    }
}
