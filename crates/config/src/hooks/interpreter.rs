//! Catching a hook that starts an interpreter with no script. That would take the event on its
//! stdin, with a tool's arguments in it, for its program.

use gateway_base::shell_syntax::{self as syntax, SimpleCommand};

struct Interpreter {
    names: &'static [&'static str],
    /// The letters of the short options with which it runs nothing from stdin.
    harmless: &'static str,
    /// The options whose next word is their value, and so is no script.
    with_value: &'static [&'static str],
}

const SHELLS: &[&str] = &["sh", "bash", "dash", "ash", "ksh", "zsh", "fish", "csh", "tcsh"];
const INTERPRETERS: [Interpreter; 6] = [
    Interpreter { names: SHELLS, harmless: "n", with_value: &["--rcfile", "--init-file"] },
    Interpreter { names: &["python", "pypy", "py"], harmless: "cmVh", with_value: &["-W", "-X"] },
    Interpreter {
        names: &["node", "nodejs", "deno", "tsx", "ts-node"],
        harmless: "cvVh",
        with_value: &["-r", "--require", "--import", "--env-file"],
    },
    Interpreter { names: &["perl", "ruby"], harmless: "ceEvVh", with_value: &["-I", "-r"] },
    Interpreter { names: &["php"], harmless: "lvh", with_value: &["-d", "-c"] },
    Interpreter { names: &["lua", "luajit", "pwsh", "powershell"], harmless: "v", with_value: &[] },
];
const HARMLESS_OPTIONS: [&str; 7] =
    ["--version", "--help", "--check", "--test", "--eval", "--print", "--run"];
const STDIN: [&str; 4] = ["-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0"];

/// The interpreter in a line of shell that has no script.
pub fn in_script(script: &str) -> Option<String> {
    // `python3 $GUARD` is a bare `python3` while that variable is unset.
    let is_unset = |word: &String| {
        word.strip_prefix('$').map(|it| it.trim_matches(['{', '}'])).is_some_and(|name| {
            syntax::is_variable_name(name)
                && !name.ends_with("_PROJECT_DIR")
                && !name.starts_with(|c: char| c.is_ascii_digit())
                && script.matches(name).count() == 1
                && std::env::var_os(name).is_none_or(|value| value.is_empty())
        })
    };
    syntax::commands(script)?.into_iter().find_map(|mut command| {
        command.words.retain(|word| !is_unset(word));
        in_command(&command)
    })
}

/// The same for one program with its arguments.
pub fn in_command(command: &SimpleCommand) -> Option<String> {
    let (program, args) = command.unwrapped().split_first()?;
    let name = syntax::program_name(program);
    let family = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let interpreter = INTERPRETERS.iter().find(|it| it.names.contains(&family))?;
    // `xargs` keeps stdin for itself, and `command -v` only looks a name up.
    let wrappers = &command.words[..command.words.len() - args.len() - 1];
    if command.redirects_input || wrappers.iter().any(|it| matches!(&**it, "xargs" | "-v" | "-V")) {
        return None;
    }
    let is_shell = SHELLS.contains(&family);
    let mut args = args.iter().map(String::as_str);
    while let Some(arg) = args.next() {
        if STDIN.contains(&arg) {
            break;
        } else if interpreter.with_value.contains(&arg) {
            args.next();
        } else if arg.starts_with("--") {
            if HARMLESS_OPTIONS.contains(&arg.split('=').next()?) {
                return None;
            }
        } else {
            let letters = arg.strip_prefix('-')?;
            if is_shell && letters.contains('c') {
                return in_script(args.next()?);
            } else if interpreter.is_harmless(letters) {
                return None;
            } else if is_shell && letters.contains('s') {
                break;
            } else if is_shell && letters.ends_with(['o', 'O']) {
                args.next();
            }
        }
    }
    Some(name.into())
}

impl Interpreter {
    fn is_harmless(&self, letters: &str) -> bool {
        // What follows one of these is its value, as in `-Mstrict` and `-Wignore`.
        let options = letters.split(['M', 'W', 'X', 'I']).next().unwrap_or_default();
        options.contains(|letter| self.harmless.contains(letter))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_interpreter_with_no_script_is_caught() {
        for script in [
            "bash",
            "/usr/bin/env python3.13 -u",
            "bash -euo pipefail",
            "sh -s guard.sh",
            "python3 - guard.py",
            "node --require setup.js",
            "perl -Mstrict",
            "jq -r .tool_input.command | sh",
            "sh -c 'cd /; exec ruby /dev/stdin'",
            "python3 $NO_SUCH_GUARD",
        ] {
            assert!(in_script(script).is_some(), "{script}");
        }
        for script in [
            "bash -eu guard.sh",
            "python3 -mjson.tool",
            "python3 - <<'END'\nprint(1)\nEND",
            "node --version",
            "perl -ne'print'",
            "jq -r .tool_input.command | bash -n",
            "command -v node && echo bash",
            "for it in *.py; do python3 $it; done",
            "sh < guard.sh",
        ] {
            assert_eq!(in_script(script), None, "{script}");
        }
    }
}
