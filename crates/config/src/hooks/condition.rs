//! A hook's `if`: one of Claude Code's permission rules, such as `Bash(git *)` or `Edit(*.ts)`.
//! Where it cannot be told whether the rule holds, the hook runs.

use std::path::Path;

use gateway_base::shell_syntax as syntax;
use gateway_mcp::wire::Object;
use ignore::gitignore::GitignoreBuilder;
use serde::Deserialize;
use wildmatch::WildMatch;

use crate::Locations;

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct PermissionRule {
    pub tool: String,
    /// What is in the brackets, unless that is `*`.
    pub specifier: Option<String>,
}

impl PermissionRule {
    pub(super) fn names(&self, tool: &str) -> bool {
        let is_server = self.tool.strip_prefix("mcp__").is_some_and(|it| !it.contains("__"));
        WildMatch::new(&self.tool).matches(tool) && super::matcher::could_mean(&self.tool, tool)
            || is_server && tool.starts_with(&format!("{}__", self.tool))
    }

    /// `input` is in Claude Code's form, and `cwd` is where the caller works.
    pub fn may_hold(&self, input: &Object, cwd: &Path, locations: &Locations) -> bool {
        let Some(specifier) = &self.specifier else { return true };
        let parameter =
            specifier.split_once(':').filter(|it| syntax::is_variable_name(it.0.trim()));
        if let Some((key, pattern)) = parameter
            && let Some(value) = input.get(key.trim())
            && WildMatch::new(pattern.trim()).matches(&value.text().unwrap_or(value.raw().into()))
        {
            return true;
        }
        match self.tool.as_str() {
            "Bash" => input.text("command").is_none_or(|line| may_run(specifier, &line)),
            "Read" | "Edit" | "Write" => input
                .text("file_path")
                .is_none_or(|path| may_be_file(specifier, Path::new(&*path), cwd, locations)),
            "WebFetch" => input.text("url").is_none_or(|url| may_fetch(specifier, &url)),
            _ => parameter.is_none(),
        }
    }
}

/// `git *` and `git:*` stand for `git` with any arguments, or with none.
pub fn matches_command(pattern: &str, command: &str) -> bool {
    match pattern.strip_suffix(" *").or(pattern.strip_suffix(":*")) {
        Some(start) => WildMatch::new(&format!("{start} *")).matches(&format!("{command} ")),
        None => WildMatch::new(pattern).matches(command),
    }
}

fn may_run(pattern: &str, line: &str) -> bool {
    let Some(commands) = syntax::commands(line) else { return true };
    let names_arguments = pattern.trim_end_matches([' ', ':', '*']).contains(' ');
    let may_match = |words: &[String]| {
        let deciding = if names_arguments { words.len() } else { 1 };
        words.iter().take(deciding).any(|word| word.contains('$'))
            || matches_command(pattern, &words.join(" "))
    };
    matches_command(pattern, line.trim())
        || commands.iter().any(|it| may_match(&it.words) || may_match(it.unwrapped()))
}

fn may_be_file(pattern: &str, path: &Path, cwd: &Path, locations: &Locations) -> bool {
    let (base, pattern) = if pattern.starts_with("//") {
        (path.ancestors().last().unwrap_or(path), &pattern[1..])
    } else if pattern.starts_with("~/") {
        (&*locations.user_home, &pattern[1..])
    } else if pattern.starts_with("./") {
        (cwd, &pattern[1..])
    } else {
        (cwd, pattern)
    };
    let mut builder = GitignoreBuilder::new("");
    let Ok(files) = builder.add_line(None, pattern).and_then(|it| it.build()) else { return true };
    // A worker's file is also the one that it is a copy of.
    let original = path.strip_prefix(cwd).map(|inner| locations.project.join(inner));
    [path, original.as_deref().unwrap_or(path)]
        .iter()
        .filter_map(|path| path.strip_prefix(base).ok())
        .any(|inner| files.matched_path_or_any_parents(inner, false).is_ignore())
}

fn may_fetch(pattern: &str, url: &str) -> bool {
    let (Some(domain), Ok(url)) = (pattern.strip_prefix("domain:"), url::Url::parse(url)) else {
        return true;
    };
    let domain = WildMatch::new_case_insensitive(domain.trim());
    url.host_str().is_none_or(|host| domain.matches(host.trim_end_matches('.')))
}

impl TryFrom<String> for PermissionRule {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mistake = || format!("`{text}` is not one rule, such as `Bash` or `Bash(git *)`");
        let (tool, specifier) = match text.trim().split_once('(') {
            Some((tool, rest)) => (tool, rest.strip_suffix(')').ok_or_else(mistake)?.trim()),
            None => (text.trim(), ""),
        };
        let is_name = tool.chars().all(|c| c.is_alphanumeric() || "_-.*".contains(c));
        let is_several = specifier.split('(').next().is_some_and(|start| start.contains(')'));
        if tool.is_empty() || !is_name || is_several {
            return Err(mistake());
        }
        let specifier = if matches!(specifier, "" | "*") { None } else { Some(specifier.into()) };
        Ok(Self { tool: tool.into(), specifier })
    }
}
