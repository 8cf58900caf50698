//! What an agent file lets its agent do, as a list of rules in which the last that matches counts.
//! Tools are asked about by Claude Code's names.

use std::fmt;
use std::path::{Path, PathBuf};

use gateway_base::shell_syntax as syntax;
use gateway_config::hooks::matches_command;
use gateway_mcp::protocol::names;
use gateway_relay::hooks::claude_tools::absolute;
use wildmatch::WildMatch;

/// OpenCode's name for touching what is outside the project.
pub const OUTSIDE: &str = "external_directory";
pub const ANYTHING: &str = "*";

#[derive(Clone)]
pub struct Permissions {
    pub vocabulary: Vocabulary,
    pub rules: Vec<Rule>,
}

/// Whose names for tools the rules have.
#[derive(Clone)]
pub enum Vocabulary {
    Claude,
    /// Its paths start at `repository`, and a role's at `project`.
    OpenCode {
        repository: PathBuf,
        project: PathBuf,
    },
}

#[derive(Clone)]
pub struct Rule {
    tool: WildMatch,
    /// A pattern for the path, the command or whatever else the tool is used on.
    subject: String,
    allows: bool,
}

/// What a tool is used on.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// From the project's folder.
    File(&'a Path),
    CommandLine(&'a str),
    Text(&'a str),
    /// An agent did not say.
    Unknown,
}

impl Rule {
    pub fn new(tool: &str, subject: &str, allows: bool) -> Self {
        Self { tool: WildMatch::new_case_insensitive(tool), subject: subject.into(), allows }
    }
}

impl Permissions {
    /// Whether the tool may be used on anything at all.
    pub fn offers(&self, tool: &str) -> bool {
        self.deciding(tool, |rule| rule.allows || rule.subject == ANYTHING)
    }

    pub fn allows(&self, tool: &str, subject: Subject) -> bool {
        match subject {
            Subject::File(path) => self.deciding(tool, |rule| self.is_file(&rule.subject, path)),
            Subject::CommandLine(line) => self.allows_line(tool, line),
            Subject::Text(text) => {
                self.deciding(tool, |rule| WildMatch::new(&rule.subject).matches(text))
            }
            Subject::Unknown => {
                self.deciding(tool, |rule| !rule.allows || rule.subject == ANYTHING)
            }
        }
    }

    pub fn allows_server_tool(&self, server: &str, tool: &str) -> bool {
        let name = match self.vocabulary {
            Vocabulary::Claude => names::claudes(server, tool),
            Vocabulary::OpenCode { .. } => {
                format!("{}_{}", names::plain(server), names::plain(tool))
            }
        };
        self.allows(&name, Subject::Unknown)
    }

    /// The rules about one tool, for a worker to read.
    pub fn describe(&self, tool: &str) -> String {
        self.about(tool).map(Rule::to_string).collect::<Vec<_>>().join(", ")
    }

    fn allows_line(&self, tool: &str, line: &str) -> bool {
        let Some(commands) = syntax::commands(line) else {
            return self.allows(tool, Subject::Unknown);
        };
        let allows_words = |words: &[String]| {
            if words.first().is_some_and(|program| program.contains('$')) {
                return self.allows(tool, Subject::Unknown);
            }
            let command = words.join(" ");
            self.deciding(tool, |rule| matches_command(&rule.subject, &command))
        };
        // A line with no command, such as `> file`, still does something.
        if commands.is_empty() {
            return allows_words(&[]);
        }
        commands.iter().all(|it| {
            allows_words(&it.words) && (it.unwrapped().is_empty() || allows_words(it.unwrapped()))
        })
    }

    fn is_file(&self, pattern: &str, path: &Path) -> bool {
        let Vocabulary::OpenCode { repository, project } = &self.vocabulary else {
            return pattern == ANYTHING;
        };
        let whole = absolute(project, path);
        let path = match whole.strip_prefix(repository) {
            Ok(inner) if !Path::new(pattern).has_root() => inner,
            _ => &whole,
        };
        let slashed = |text: &str| text.replace('\\', "/");
        WildMatch::new(&slashed(pattern.trim_start_matches("./")))
            .matches(&slashed(&path.to_string_lossy()))
    }

    /// What the last rule that applies says. With none, the tool is allowed.
    fn deciding(&self, tool: &str, applies: impl Fn(&Rule) -> bool) -> bool {
        self.about(tool).rfind(|rule| applies(rule)).is_none_or(|rule| rule.allows)
    }

    fn about(&self, tool: &str) -> impl DoubleEndedIterator<Item = &Rule> {
        let is_opencode = matches!(self.vocabulary, Vocabulary::OpenCode { .. });
        let name = if is_opencode && tool == "Write" { "edit" } else { tool };
        self.rules.iter().filter(move |rule| rule.tool.matches(name))
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} `{}`", if self.allows { "allow" } else { "deny" }, self.subject)
    }
}
