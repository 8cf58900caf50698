//! What an entry says about its server's tools.

use wildmatch::WildMatch;

use super::format::{Entry, ToolOverride};

#[derive(Clone)]
pub struct ToolPolicy {
    /// The category of every tool that no pattern gives another.
    pub category: Option<String>,
    pub read_only: bool,
    pub hold_changes: Option<bool>,
    categories: Vec<(WildMatch, String)>,
    allowed: Option<Vec<WildMatch>>,
    denied: Vec<WildMatch>,
    overrides: Vec<(WildMatch, ToolOverride)>,
}

impl ToolPolicy {
    pub(super) fn new(server: &str, entry: &Entry) -> Self {
        // People copy a tool's name from a list, with its server's prefix on.
        let prefix = format!("{server}__");
        let pattern = |text: &String| {
            WildMatch::new(text.trim().strip_prefix(&prefix).unwrap_or(text.trim()))
        };
        let patterns = |list: &Vec<String>| list.iter().map(pattern).collect();
        let category = |name: &String| name.trim().to_lowercase();
        Self {
            category: entry.category.as_ref().map(category),
            read_only: entry.read_only.unwrap_or(false),
            hold_changes: entry.hold_changes,
            categories: entry
                .tool_categories
                .iter()
                .flatten()
                .map(|(it, name)| (pattern(it), category(name)))
                .collect(),
            allowed: entry.allow_tools.as_ref().map(patterns),
            denied: entry.deny_tools.as_ref().map(patterns).unwrap_or_default(),
            overrides: entry
                .tool_overrides
                .iter()
                .flatten()
                .map(|(it, change)| (pattern(it), change.clone()))
                .collect(),
        }
    }

    pub fn restricts(&self) -> bool {
        self.read_only || self.allowed.is_some() || !self.denied.is_empty()
    }

    pub fn allows(&self, tool: &str) -> bool {
        let matches = |list: &[WildMatch]| list.iter().any(|pattern| pattern.matches(tool));
        !matches(&self.denied) && self.allowed.as_deref().is_none_or(matches)
    }

    /// The overrides of a tool, in the order to apply them: the first that was written wins.
    pub fn overrides_of(&self, tool: &str) -> impl Iterator<Item = &ToolOverride> {
        self.overrides
            .iter()
            .rev()
            .filter(move |(pattern, _)| pattern.matches(tool))
            .map(|(_, change)| change)
    }

    /// The category that the config or the registry gives a tool.
    pub fn category_of(&self, tool: &str) -> Option<&str> {
        let given = self.categories.iter().find(|(pattern, _)| pattern.matches(tool));
        given.map(|(_, category)| category).or(self.category.as_ref()).map(String::as_str)
    }

    pub fn given_categories(&self) -> impl Iterator<Item = &str> {
        self.category
            .iter()
            .chain(self.categories.iter().map(|(_, category)| category))
            .map(String::as_str)
    }

    /// The filters and overrides that name none of `tools`.
    pub fn unmatched(&self, tools: &[&str]) -> Vec<String> {
        let filters = self.allowed.iter().flatten().chain(&self.denied);
        let patterns = filters.chain(self.overrides.iter().map(|(pattern, _)| pattern));
        patterns
            .filter(|pattern| !tools.iter().any(|tool| pattern.matches(tool)))
            .map(WildMatch::pattern)
            .collect()
    }
}
