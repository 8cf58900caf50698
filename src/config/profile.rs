//! A named set of servers, categories and tools.

use schemars::JsonSchema;
use serde::Deserialize;
use wildmatch::WildMatch;

use super::expand::Expander;
use super::{BUILT_IN, Secret, ServerConfig};
use crate::problem::Result;
use crate::protocol::names;

/// A tool is in the profile if `servers`, `categories` or `tools` names it. With none of the
/// three, every tool is.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ProfileEntry {
    /// Whole servers, with their prompts and resources. `*` is a wildcard.
    servers: Option<Vec<String>>,
    categories: Option<Vec<String>>,
    /// Tools, as `server__tool`. `*` is a wildcard.
    #[serde(alias = "allowTools")]
    tools: Option<Vec<String>>,
    /// Tools to leave out, as `server__tool` or by their bare names. `*` is a wildcard.
    deny_tools: Option<Vec<String>>,
    /// Leave out every tool that is not marked read-only.
    read_only: Option<bool>,
    /// A bearer token that gives this profile over HTTP, and nothing else.
    token: Option<String>,
}

pub struct Profile {
    pub read_only: bool,
    pub token: Option<Result<Secret>>,
    servers: Vec<WildMatch>,
    categories: Vec<String>,
    tools: Vec<WildMatch>,
    denied: Vec<WildMatch>,
}

impl Profile {
    pub(super) fn new(entry: ProfileEntry, mut expander: Expander) -> Self {
        let has_all =
            entry.servers.is_none() && entry.categories.is_none() && entry.tools.is_none();
        let patterns = |list: Option<Vec<String>>| {
            list.iter().flatten().map(|it| WildMatch::new(it.trim())).collect()
        };
        Self {
            read_only: entry.read_only.unwrap_or(false),
            token: entry.token.map(|token| expander.expand_now(&token).map(Secret::from)),
            servers: patterns(if has_all { Some(vec!["*".into()]) } else { entry.servers }),
            categories: entry
                .categories
                .iter()
                .flatten()
                .map(|name| name.trim().to_lowercase())
                .collect(),
            tools: patterns(entry.tools),
            denied: patterns(entry.deny_tools),
        }
    }

    /// Admits nothing.
    pub(super) fn closed() -> Self {
        let (servers, categories, tools, denied) = Default::default();
        Self { read_only: true, token: None, servers, categories, tools, denied }
    }

    pub fn has_whole(&self, server: &str) -> bool {
        self.servers.iter().any(|pattern| pattern.matches(server))
    }

    /// Whether it leaves out nothing of these servers, other than by being read-only.
    pub fn has_all_of<'a>(&self, mut servers: impl Iterator<Item = &'a str>) -> bool {
        let built_in = names::full(BUILT_IN, "");
        self.denied.iter().all(|it| it.pattern().starts_with(&built_in))
            && servers.all(|server| self.has_whole(server))
    }

    /// Whether any of a server's tools could be in it, as far as can be told without listing them.
    pub fn may_have_part_of(&self, server: &ServerConfig) -> bool {
        let policy = &server.tools;
        let by_category = |wanted: &String| {
            policy.category.is_none() || policy.given_categories().any(|it| it == wanted)
        };
        let by_name = |pattern: &WildMatch| {
            let (text, prefix) = (pattern.pattern(), format!("{}__", server.name));
            let fixed = text.split(['*', '?']).next().unwrap_or_default();
            fixed.starts_with(&prefix) || (fixed != text && prefix.starts_with(fixed))
        };
        self.has_whole(&server.name)
            || self.categories.iter().any(by_category)
            || self.tools.iter().any(by_name)
    }

    pub fn admits<'a>(&self, server: &str, tool: &str, category: impl FnOnce() -> &'a str) -> bool {
        let (full, listed) = (names::full(server, tool), names::listed(server, tool));
        !self
            .denied
            .iter()
            .any(|pattern| [&full, &listed, tool].iter().any(|it| pattern.matches(it)))
            && (self.has_whole(server)
                || self.tools.iter().any(|pattern| pattern.matches(&full))
                || (!self.categories.is_empty()
                    && self.categories.contains(&category().to_owned())))
    }
}
