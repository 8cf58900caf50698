//! What an agent can do with tools of its own, and what those are called.

use serde_json::Value;

/// The names that Claude Code and OpenCode give their own tools.
const OWN_TOOLS: [(Ability, &[&str]); 4] = [
    (Ability::Read, &["Read", "Grep", "Glob", "List", "LS"]),
    (Ability::Edit, &["Edit", "Write", "MultiEdit", "NotebookEdit", "Patch"]),
    (Ability::Run, &["Bash", "Shell"]),
    (Ability::Fetch, &["WebFetch", "WebSearch"]),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Ability {
    Read,
    Edit,
    Run,
    Fetch,
}

impl Ability {
    pub fn of_tool(name: &str) -> Option<Self> {
        OWN_TOOLS
            .iter()
            .find(|(_, tools)| tools.iter().any(|it| it.eq_ignore_ascii_case(name)))
            .map(|it| it.0)
    }

    /// The name that hooks know it by.
    pub fn tool_name(self) -> &'static str {
        OWN_TOOLS.iter().find(|it| it.0 == self).expect("each is listed").1[0]
    }

    /// The tools in which Claude Code has it today.
    pub fn tools(self) -> &'static [&'static str] {
        match self {
            Self::Read => &["Read", "Grep", "Glob"],
            Self::Edit => &["Edit", "Write"],
            Self::Run => &["Bash"],
            Self::Fetch => &["WebFetch", "WebSearch"],
        }
    }

    /// Which of Claude Code's tools a call may amount to. ACP gives only its kind and its input.
    pub fn likely_tools(self, input: &Value) -> &'static [&'static str] {
        let has = |key| input.get(key).is_some();
        match self {
            Self::Read if has("pattern") => &["Grep", "Glob"],
            Self::Read => &["Read"],
            Self::Edit if has("old_string") || has("oldString") => &["Edit"],
            Self::Edit if has("content") => &["Write"],
            Self::Edit => &["Edit", "Write"],
            Self::Run => &["Bash"],
            Self::Fetch if has("query") => &["WebSearch"],
            Self::Fetch => &["WebFetch"],
        }
    }
}

/// An agent gives a command as a line, or as a list of words that may start a shell on a line.
pub fn command_line(command: &Value) -> Option<String> {
    if let Value::String(line) = command {
        return Some(line.clone());
    }
    let words: Vec<&str> = command.as_array()?.iter().map(Value::as_str).collect::<Option<_>>()?;
    if let [shell, "-c" | "-lc", line] = words[..]
        && shell.ends_with("sh")
    {
        return Some(line.into());
    }
    let quoted = |word: &str| {
        if word.chars().all(|c| c.is_alphanumeric() || "_-./=:,@".contains(c)) {
            word.to_owned()
        } else {
            format!("'{}'", word.replace('\'', r"'\''"))
        }
    };
    Some(words.into_iter().map(quoted).collect::<Vec<_>>().join(" "))
}
