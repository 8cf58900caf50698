//! The few tools that stand for all the others, and what the model is told about them.
//!
//! Their text depends on the config alone. It is the same whether the cache is warm or cold,
//! needs nothing to be read, and so never spoils a host's prompt cache.

use gateway_config::data::{CATEGORIES, ORCHESTRATOR_TOOLS, OTHER_CATEGORY};
use gateway_config::{Config, Expose, ORCHESTRATOR};
use gateway_mcp::protocol::{meta, names};
use gateway_mcp::wire::Json;
use indexmap::IndexSet;
use serde_json::{Value, json};

use super::{Caller, load};
use crate::catalog::{Item, refusal_by_config};

pub const FIND_TOOLS: &str = "find_tools";
pub const CALL_TOOL: &str = "call_tool";
pub const CALL_READ_TOOL: &str = "call_read_tool";
pub const CHAIN_TOOLS: &str = "chain_tools";
pub const LOAD_CATEGORY: &str = "load_category";
pub const READ_PAGE: &str = "read_page";

const WAY_IN: [&str; 2] = ["start", "status"];

/// Claude Code cuts descriptions and instructions at this many characters.
const MAX_TEXT_BYTES: usize = 2048;
/// What the categories and the servers may each take of that.
const CATEGORY_BYTES: usize = 900;
const SERVER_BYTES: usize = 700;

pub fn definitions(caller: &Caller, config: &Config) -> Vec<Json> {
    let call_schema = json!({
        "type": "object",
        "properties": {
            "tool": {"type": "string", "description": "Its name, from find_tools"},
            "arguments": {"type": "object", "additionalProperties": true, "description": "As its inputSchema says"},
        },
        "required": ["tool"],
    });
    let find = json!({
        "name": FIND_TOOLS,
        "description": format!(
            "Finds tools, with their input schemas, to run with {CALL_TOOL}. Look here before \
             deciding that something cannot be done. Search by keywords, or browse a category or \
             a server; with no arguments, lists the categories.\n{}",
            index(caller, config)
        ),
        "inputSchema": {
            "type": "object",
            "properties": {
                "query": {"type": "string", "description": "Keywords for one action, such as \"create pull request\", or a tool's name"},
                "category": {"type": "string"},
                "server": {"type": "string"},
                "limit": {"type": "integer"},
                "cursor": {"type": "string", "description": "nextCursor of the page before"},
            },
        },
        "annotations": {"readOnlyHint": true, "openWorldHint": false},
    });
    let call = json!({
        "name": CALL_TOOL,
        "description": format!("Runs any tool that {FIND_TOOLS} gave."),
        "inputSchema": call_schema,
    });
    let call_read = json!({
        "name": CALL_READ_TOOL,
        "description": format!("Runs a tool that {FIND_TOOLS} marked readOnly, and refuses any other. Prefer it for those."),
        "inputSchema": call_schema,
        "annotations": {"readOnlyHint": true},
    });
    let chain = json!({
        "name": CHAIN_TOOLS,
        "description": "Runs the body of an async JavaScript function, and answers with only what \
            it returns. `await call(tool, arguments)` gives {content, structuredContent, isError}. \
            Use it to filter large results or to make many calls.",
        "inputSchema": one_text("script"),
    });
    let load = load::is_offered(caller).then(|| {
        json!({
            "name": LOAD_CATEGORY,
            "description": "Adds a category's tools to your own, for when you will use many of them.",
            "inputSchema": one_text("category"),
            "annotations": {"readOnlyHint": true, "openWorldHint": false},
        })
    });
    let tools =
        [find, call, call_read, chain].into_iter().chain(load).chain(way_in(caller, config));
    tools.map(always_loaded).chain(page_reader(config)).collect()
}

/// The orchestrator's tools that are listed even when lazy.
fn way_in(caller: &Caller, config: &Config) -> Vec<Value> {
    let server = config.served().find(|it| it.name == ORCHESTRATOR && it.is_built_in());
    let profile = config.profile(caller.host.profile.as_deref());
    let listed = |name: &str| {
        let (server, mut tool) = (server?, ORCHESTRATOR_TOOLS[name].clone());
        let is_read_only = tool["annotations"]["readOnlyHint"] == true;
        let category = || server.tools.category_of(name).unwrap_or(ORCHESTRATOR);
        tool["name"] = names::full(ORCHESTRATOR, name).into();
        refusal_by_config(config, profile.as_deref(), server, name, is_read_only, category)
            .is_none()
            .then_some(tool)
    };
    WAY_IN.into_iter().filter_map(listed).collect()
}

/// Whether a tool is listed whatever is pinned.
pub fn is_way_in(tool: &Item) -> bool {
    &*tool.source.server.name == ORCHESTRATOR && WAY_IN.contains(&&*tool.own_name)
}

pub fn page_reader(config: &Config) -> Option<Json> {
    config.page_bytes.map(|_| {
        always_loaded(json!({
            "name": READ_PAGE,
            "description": "Gives the next part of a result that was cut.",
            "inputSchema": one_text("cursor"),
            "annotations": {"readOnlyHint": true, "openWorldHint": false},
        }))
    })
}

fn one_text(name: &str) -> Value {
    json!({"type": "object", "properties": {name: {"type": "string"}}, "required": [name]})
}

fn always_loaded(mut tool: Value) -> Json {
    tool["_meta"] = json!({meta::ALWAYS_LOAD: true});
    tool.into()
}

/// Codex shows only the first 250 characters until a tool is loaded, so those carry the point.
pub fn instructions(caller: &Caller) -> Option<String> {
    let config = caller.gateway().config();
    if config.expose == Expose::Lazy {
        let lead = format!("Search with {FIND_TOOLS}, then run a result with {CALL_TOOL}.");
        return Some(format!("{lead}\n{}", index(caller, &config)));
    }
    // With no `find_tools` to bring them, the servers' own instructions come here.
    let catalog = caller.catalog();
    let labelled = catalog.sources.iter().filter_map(|source| {
        Some(format!(
            "## {}\n{}",
            source.server.name,
            source.schemas.instructions.as_ref()?.text()?
        ))
    });
    Some(labelled.collect::<Vec<_>>().join("\n\n")).filter(|text| !text.is_empty())
}

/// Names every category that can occur: all the standard ones, unless each server has its own.
fn index(caller: &Caller, config: &Config) -> String {
    let profile = config.profile(caller.host.profile.as_deref());
    let servers = || {
        config
            .served()
            .filter(|server| !server.is_untrusted())
            .filter(|server| profile.as_ref().is_none_or(|it| it.may_have_part_of(server)))
    };
    let mut categories: IndexSet<_> =
        servers().flat_map(|server| server.tools.given_categories()).collect();
    if servers().any(|server| server.tools.category.is_none()) {
        categories.extend(CATEGORIES.keys().map(String::as_str).chain([OTHER_CATEGORY]));
    }
    let index = format!(
        "Servers: {}.\nCategories: {}.",
        within(SERVER_BYTES, servers().map(|server| server.name.as_str()).collect()),
        within(CATEGORY_BYTES, categories.into_iter().collect()),
    );
    debug_assert!(index.len() < MAX_TEXT_BYTES - 300);
    index
}

fn within(budget: usize, names: Vec<&str>) -> String {
    let mut used = 0;
    let fitting = names.iter().take_while(|name| {
        used += Json::from(**name).size();
        used <= budget
    });
    match fitting.count() {
        _ if names.is_empty() => "none".into(),
        count if count == names.len() => names.join(", "),
        count => format!("{} and {} more", names[..count].join(", "), names.len() - count),
    }
}
