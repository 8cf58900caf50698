//! A hook's `matcher`: which tools it is for, and by which name it knows them.

use regress::Regex;
use serde::Deserialize;

/// All that one tool is called.
#[derive(Clone, Debug, Default)]
pub struct ToolNames {
    pub ours: Vec<String>,
    pub claudes: Vec<String>,
}

/// The form in which a hook gets a call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect<'a> {
    Ours,
    /// With Claude Code's name for the tool.
    Claude(&'a str),
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "String")]
pub enum Matcher {
    #[default]
    All,
    Names(Vec<String>),
    /// JavaScript's, as in Claude Code.
    Pattern {
        regex: Regex,
        text: String,
    },
}

impl ToolNames {
    /// Ours come first, since `db__.*` matches `mcp__db__query` as well.
    pub(super) fn dialect_by(&self, matches: impl Fn(&str) -> bool) -> Option<Dialect<'_>> {
        if self.ours.iter().any(|name| matches(name)) {
            return Some(Dialect::Ours);
        }
        self.claudes_by(matches)
    }

    pub(super) fn claudes_by(&self, matches: impl Fn(&str) -> bool) -> Option<Dialect<'_>> {
        self.claudes.iter().find(|name| matches(name)).map(|name| Dialect::Claude(name))
    }
}

impl Matcher {
    pub fn matches(&self, name: &str) -> bool {
        match self {
            Self::All => true,
            Self::Names(names) => names.iter().any(|it| it == name),
            Self::Pattern { regex, text } => regex.find(name).is_some() && could_mean(text, name),
        }
    }

    /// `^(?!Read)` is meant to leave that tool out, though it would match our name for it.
    pub fn excludes_by_claudes_names(&self) -> bool {
        let Self::Pattern { text, .. } = self else { return false };
        let excluded = text.split_once("(?!").map_or("", |(_, rest)| rest);
        excluded.contains("mcp__") || excluded.contains(|c: char| c.is_ascii_uppercase())
    }
}

/// To Claude Code a worker's own tools are no MCP tools, so `mcp__.*` does not mean them.
pub(super) fn could_mean(pattern: &str, name: &str) -> bool {
    !name.starts_with("mcp__worker__") || pattern.contains("worker")
}

impl TryFrom<String> for Matcher {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if matches!(text.trim(), "" | "*") {
            return Ok(Self::All);
        }
        if text.chars().all(|c| c.is_ascii_alphanumeric() || "_-|, ".contains(c)) {
            return Ok(Self::Names(text.split(['|', ',']).map(|it| it.trim().into()).collect()));
        }
        // As a regular expression this would be valid, and would never match.
        if let Some((tool, rest)) = text.split_once('(')
            && tool.starts_with(|c: char| c.is_ascii_uppercase())
            && rest.contains([' ', ':', '/'])
            && !rest.starts_with('?')
        {
            return Err(format!("the matcher `{text}` is a permission rule, which goes in `if`"));
        }
        Regex::new(&text)
            .map(|regex| Self::Pattern { regex, text: text.clone() })
            .map_err(|error| format!("the matcher `{text}` is not a regular expression: {error}"))
    }
}
