//! What can be told of a goal or a change without asking a model.

use std::sync::LazyLock;

use gateway_config::data;
use gateway_config::orchestration::Mode;
use indexmap::IndexMap;
use regex_lite::Regex;
use serde::Deserialize;

pub static RULES: LazyLock<Rules> =
    LazyLock::new(|| data::parse("routing", gateway_registry::ROUTING));

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Rules {
    pub modes: IndexMap<String, Mode>,
    /// Patterns of goals.
    architectural: String,
    ambiguous: String,
    small: String,
    small_words: usize,
    /// Past either, a change gets three reviewers.
    large_lines: usize,
    large_files: usize,
    /// A pattern of the paths that do too.
    sensitive: String,
    /// What each of three reviewers looks at hardest.
    pub lenses: Vec<String>,
}

impl Rules {
    /// Whether it is explored and planned, whatever a model makes of it.
    pub fn needs_plan(&self, goal: &str) -> bool {
        matches(&self.architectural, goal) || matches(&self.ambiguous, goal)
    }

    pub fn is_small(&self, goal: &str) -> bool {
        goal.split_whitespace().count() <= self.small_words
            && matches(&self.small, goal)
            && !self.needs_plan(goal)
    }

    pub fn needs_panel(&self, paths: &[&str], lines: usize) -> bool {
        lines > self.large_lines
            || paths.len() > self.large_files
            || paths.iter().any(|path| matches(&self.sensitive, path))
    }
}

fn matches(pattern: &str, text: &str) -> bool {
    Regex::new(pattern).expect("it is built in").is_match(text)
}
