//! Finding the commands in a line of POSIX shell, without running it.

use std::iter::Peekable;
use std::str::Chars;

const KEYWORDS: [&str; 12] =
    ["!", "{", "}", "if", "then", "elif", "else", "fi", "while", "until", "do", "done"];
/// Programs that run the rest of their arguments as a command.
const WRAPPERS: [&str; 10] =
    ["env", "exec", "command", "builtin", "timeout", "time", "nice", "nohup", "stdbuf", "xargs"];
const MAX_NESTING: usize = 32;

/// One program with its arguments.
#[derive(Debug, Default)]
pub struct SimpleCommand {
    /// Without their quotes. A variable or a substitution is left as `$…`.
    pub words: Vec<String>,
    /// Whether its stdin is a file or a here-document.
    pub redirects_input: bool,
}

/// Every command in `script`, those in substitutions too. `None` if that cannot be told.
pub fn commands(script: &str) -> Option<Vec<SimpleCommand>> {
    let mut parser =
        Parser { rest: script.chars().peekable(), commands: Vec::new(), documents: Vec::new() };
    parser.list(None, 0)?;
    Some(parser.commands)
}

impl SimpleCommand {
    /// Its words from the program that does the work: `git push` of `A=1 timeout 5 git push`.
    pub fn unwrapped(&self) -> &[String] {
        let mut is_wrapped = false;
        for (index, word) in self.words.iter().enumerate() {
            let is_option = word.starts_with(|c: char| c == '-' || c.is_ascii_digit());
            if WRAPPERS.contains(&program_name(word)) {
                is_wrapped = true;
            } else if !(is_assignment(word) || is_wrapped && is_option) {
                return &self.words[index..];
            }
        }
        &[]
    }
}

pub fn program_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path).trim_end_matches(".exe")
}

pub fn is_variable_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn is_assignment(word: &str) -> bool {
    word.split_once('=').is_some_and(|(name, _)| is_variable_name(name))
}

struct Parser<'a> {
    rest: Peekable<Chars<'a>>,
    commands: Vec<SimpleCommand>,
    /// Those that begin at the next line.
    documents: Vec<HereDocument>,
}

struct HereDocument {
    delimiter: String,
    is_literal: bool,
}

impl Parser<'_> {
    /// Reads commands up to the character that closes their substitution or subshell.
    fn list(&mut self, closer: Option<char>, depth: usize) -> Option<()> {
        if depth > MAX_NESTING {
            return None;
        }
        let mut command = SimpleCommand::default();
        loop {
            let next = self.rest.peek().copied();
            match next {
                _ if next == closer => {
                    self.rest.next();
                    self.end(command);
                    return Some(());
                }
                None => return None,
                Some(' ' | '\t') => drop(self.rest.next()),
                Some('#') => while self.rest.next_if(|&c| c != '\n').is_some() {},
                Some('<' | '>') => self.redirection(&mut command, closer, depth)?,
                Some(separator @ (';' | '&' | '|' | '\n' | '(' | ')')) => {
                    self.rest.next();
                    self.end(std::mem::take(&mut command));
                    match separator {
                        '(' => self.list(Some(')'), depth + 1)?,
                        '\n' => self.skip_documents()?,
                        _ => {}
                    }
                }
                Some(_) => {
                    let word = self.word(closer, depth)?;
                    let is_first = command.words.is_empty();
                    // The `)` after each of its patterns would be taken for the closer.
                    if is_first && word == "case" && closer.is_some() {
                        return None;
                    }
                    let is_descriptor =
                        word.parse::<u8>().is_ok() && matches!(self.rest.peek(), Some('<' | '>'));
                    let is_syntax = is_first && (word.is_empty() || KEYWORDS.contains(&&*word));
                    if !is_descriptor && !is_syntax {
                        command.words.push(word);
                    }
                }
            }
        }
    }

    fn end(&mut self, command: SimpleCommand) {
        if !command.words.is_empty() {
            self.commands.push(command);
        }
    }

    fn redirection(
        &mut self,
        command: &mut SimpleCommand,
        closer: Option<char>,
        depth: usize,
    ) -> Option<()> {
        let mut operator = String::new();
        while let Some(c) = self.rest.next_if(|c| "<>&|".contains(*c)) {
            operator.push(c);
        }
        if self.rest.next_if_eq(&'(').is_some() {
            command.words.push("$(…)".into());
            return self.list(Some(')'), depth + 1);
        }
        command.redirects_input |= operator.starts_with('<');
        self.rest.next_if_eq(&'-');
        while self.rest.next_if(|c| matches!(c, ' ' | '\t')).is_some() {}
        let is_literal = matches!(self.rest.peek(), Some('\'' | '"' | '\\'));
        let target = self.word(closer, depth)?;
        if operator == "<<" {
            self.documents.push(HereDocument { delimiter: target, is_literal });
        }
        Some(())
    }

    fn skip_documents(&mut self) -> Option<()> {
        for document in std::mem::take(&mut self.documents) {
            loop {
                self.rest.peek()?;
                let line: String = self.rest.by_ref().take_while(|&c| c != '\n').collect();
                if line.trim_start_matches('\t') == document.delimiter {
                    break;
                }
                let may_hide_command =
                    line.contains("$(") || line.contains('`') || line.ends_with('\\');
                if may_hide_command && !document.is_literal {
                    return None;
                }
            }
        }
        Some(())
    }

    fn word(&mut self, closer: Option<char>, depth: usize) -> Option<String> {
        let mut word = String::new();
        let mut is_quoted = false;
        let is_boundary = |c: char| " \t\n;&|()<>".contains(c) || Some(c) == closer;
        while let Some(c) = self.rest.next_if(|&c| is_quoted || !is_boundary(c)) {
            match c {
                '"' => is_quoted = !is_quoted,
                '\'' if !is_quoted => loop {
                    match self.rest.next()? {
                        '\'' => break,
                        literal => word.push(literal),
                    }
                },
                '\\' => match self.rest.next()? {
                    '\n' => {}
                    // Between backticks, an escaped one opens a further substitution.
                    '`' if closer == Some('`') => return None,
                    escaped => word.push(escaped),
                },
                '`' => {
                    self.list(Some('`'), depth + 1)?;
                    word.push_str("$(…)");
                }
                '$' if self.rest.next_if_eq(&'(').is_some() => {
                    self.list(Some(')'), depth + 1)?;
                    word.push_str("$(…)");
                }
                '$' if self.rest.peek() == Some(&'{') => {
                    let inside: String = self.rest.by_ref().take_while(|&c| c != '}').collect();
                    if inside.contains(['(', '`', '\'', '"', '\\', '$']) {
                        return None;
                    }
                    word.push_str(&format!("${inside}}}"));
                }
                // Shells differ on where `$'…'` ends.
                '$' if !is_quoted && self.rest.peek() == Some(&'\'') => return None,
                _ => word.push(c),
            }
        }
        if is_quoted { None } else { Some(word) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(script: &str) -> Option<String> {
        let lines: Vec<_> = commands(script)?.iter().map(|it| it.unwrapped().join(" ")).collect();
        Some(lines.join(" / "))
    }

    #[test]
    fn each_command_is_found_wherever_it_stands() {
        for (script, expected) in [
            ("a 'b; c' && d\\ e | f & g", "a b; c / d e / f / g"),
            ("A=1 timeout 5 /usr/bin/env -i git push 2>&1 >log", "git push"),
            ("echo \"$(rm x)\" `date`", "rm x / date / echo $(…) $(…)"),
            ("if a; then (b; c); fi # it's; d\ne", "a / b / c / e"),
            ("cat <<'END' >f\nit's $(text)\nEND\nrm f", "cat / rm f"),
            ("diff <(a) ${B:- #}; c", "a / diff $(…) ${B:- #} / c"),
        ] {
            assert_eq!(found(script).as_deref(), Some(expected), "{script}");
        }
    }

    #[test]
    fn what_could_hide_a_command_is_not_guessed_at() {
        let deep = "$(".repeat(100_000);
        for script in [
            "a 'b",
            "a $(b",
            "a ${B:-$(c)}",
            "a $'\\''; b #'",
            "a \"$(case b in b) c;; esac)\"",
            "a `b \\`c\\``",
            "cat <<END\n$(b)\nEND",
            &deep,
        ] {
            assert_eq!(found(script), None, "{script:.40}");
        }
    }
}
