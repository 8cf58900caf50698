//! What an agent can do with tools of its own, and what those are called.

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
}
