//! What a run's commands go on to run: the scripts of `package.json`, and the project's own programs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use gateway_base::files;
use gateway_base::problem::Result;
use gateway_base::shell_syntax as syntax;
use serde_json::Value;

use super::GUARDS;
use crate::git::Checkout;

const PACKAGE_MANAGERS: [&str; 5] = ["npm", "pnpm", "yarn", "bun", "node"];
/// Without the digits of their versions.
const INTERPRETERS: [&str; 12] = [
    "sh", "bash", "zsh", "dash", "python", "node", "tsx", "ts-node", "ruby", "perl", "php",
    "source",
];
/// Each starts the command that follows it, after any of `RUNNER_VERBS`.
const RUNNERS: [&str; 10] =
    ["uv", "poetry", "pdm", "pipenv", "npx", "pnpm", "yarn", "bun", "deno", "cross-env"];
const RUNNER_VERBS: [&str; 2] = ["run", "exec"];
/// A script also runs what it tests, which must not be put back. These words in a path tell its
/// helpers from that.
const HELPER_WORDS: &str =
    "test tests runtests check checks lint verify spec script scripts tools hack ci";
/// The options of interpreters and runners whose next word is their value.
const OPTIONS_WITH_VALUES: &str = "-o -eo -euo -euxo -W -X -r --require --import --with --extra \
    --group --python -p --package --env-file";
/// A longer file is no script that a person wrote.
const MAX_SCRIPT_BYTES: u64 = 256 << 10;

/// The commands, and the text of the files that steer them, which run in `folder` of a worktree.
pub async fn texts(worktree: &Checkout, folder: &Path, commands: &[String]) -> Result<Vec<String>> {
    let read = |file: &Path| {
        let metadata = file.metadata().ok()?;
        if !metadata.is_file() || metadata.len() > MAX_SCRIPT_BYTES {
            return None;
        }
        files::read_text(file).ok()?
    };
    let mut texts = commands.to_vec();
    texts.extend(reached(&read(&folder.join("package.json")).unwrap_or_default(), commands));
    let programs = texts.iter().flat_map(|command| programs_of(command));
    let mut files: BTreeSet<PathBuf> = programs.map(|program| folder.join(program)).collect();

    let manifests = GUARDS.manifests.keys().map(|name| format!("**/{name}"));
    let globs = GUARDS.harness.iter().cloned().chain(manifests);
    let globs = Vec::from_iter(globs.map(|glob| format!(":(glob){glob}")));
    let mut args = vec!["ls-files", "-z", "--"];
    args.extend(globs.iter().map(String::as_str));
    files.extend(worktree.git(&args).await?.split('\0').map(|path| worktree.root.join(path)));
    texts.extend(files.iter().filter_map(|file| read(file)));
    Ok(texts)
}

/// The scripts of a `package.json` that the commands run, directly or through each other.
pub fn reached(manifest: &str, commands: &[String]) -> Vec<String> {
    let mut package: Value =
        serde_json::from_str(manifest.trim_start_matches('\u{feff}')).unwrap_or_default();
    let Some(scripts) = package.get_mut("scripts").and_then(Value::as_object_mut) else {
        return Vec::new();
    };
    let mut words = commands.iter().flat_map(|command| command.split_whitespace());
    if !words.any(|word| PACKAGE_MANAGERS.contains(&word)) {
        return Vec::new();
    }
    let mut unread = commands.to_vec();
    let mut reached = Vec::new();
    while let Some(command) = unread.pop() {
        for word in command.split_whitespace() {
            for prefix in ["", "pre", "post"] {
                if let Some(Value::String(script)) = scripts.remove(&format!("{prefix}{word}")) {
                    reached.push(script.clone());
                    unread.push(script);
                }
            }
        }
    }
    reached
}

/// The files that a command may run as code. Any other that it names may be what is being checked.
pub fn programs_of(command: &str) -> Vec<PathBuf> {
    programs_in(Path::new(""), command)
}

fn programs_in(folder: &Path, command: &str) -> Vec<PathBuf> {
    let mut programs = Vec::new();
    let mut folder = folder.to_owned();
    for words in simple_commands(command) {
        let [first, operands @ ..] = without_runner(&words) else { continue };
        let name = syntax::program_name(first).trim_end_matches(|c: char| !c.is_alphabetic());
        let after = |option: &str| operands.iter().skip_while(|it| *it != option).nth(1);
        let (options, rest) = split_options(operands);
        let operand = rest.first();
        let has_option = |letter: char| {
            options
                .iter()
                .any(|it| !it.starts_with("--") && it.starts_with('-') && it.ends_with(letter))
        };
        let files = match name {
            "cd" => {
                folder.extend(operand);
                continue;
            }
            "make" => {
                let names = ["GNUmakefile", "makefile", "Makefile"].map(String::from);
                let names = after("-f").map_or(names.into(), |file| vec![file.clone()]);
                let inner = Path::new(after("-C").map_or("", String::as_str));
                names.iter().map(|name| inner.join(name)).collect()
            }
            "just" => ["justfile", "Justfile", ".justfile"].map(PathBuf::from).into(),
            "python"
                if has_option('m')
                    && let Some(module) = operand =>
            {
                let module = PathBuf::from(module.replace('.', "/"));
                vec![module.with_extension("py"), module.join("__main__.py")]
            }
            "sh" | "bash"
                if has_option('c')
                    && let Some(line) = operand =>
            {
                programs.extend(programs_in(&folder, line));
                continue;
            }
            _ if INTERPRETERS.contains(&name) || first == "." => {
                operand.into_iter().map(PathBuf::from).collect()
            }
            _ => vec![first.into()],
        };
        programs.extend(files.iter().map(|file| folder.join(file)));
    }
    programs
}

/// The helpers that a shell script or a Makefile in `folder` may go on to run.
pub fn helpers_of(script: &str, folder: &Path) -> Vec<PathBuf> {
    // Line by line, since a Makefile is no shell script and a long script is seldom plain.
    let lines = script.lines().map(|line| line.trim_start_matches(['\t', ' ', '@', '-']));
    let mut helpers = Vec::new();
    for written in lines.flat_map(programs_of) {
        // Such as `$(dirname "$0")/helper.sh` and `$ROOT/scripts/helper.sh`.
        let known: PathBuf =
            written.iter().filter(|it| !it.to_string_lossy().contains('$')).collect();
        helpers.extend([files::without_dots(&folder.join(&known)), known]);
    }
    helpers.retain(|path| {
        let path = path.to_string_lossy().to_lowercase();
        let mut words = path.split(|c: char| !c.is_alphabetic());
        words.any(|word| HELPER_WORDS.split(' ').any(|it| it == word))
    });
    helpers
}

/// The names that a command has the shell look for on the `PATH`.
pub fn names_on_path(command: &str) -> Vec<String> {
    let first_words = simple_commands(command).into_iter().filter_map(|it| it.into_iter().next());
    first_words.filter(|word| !word.contains('/')).collect()
}

/// The words of each, from the program on. A line that cannot be parsed is split at its spaces.
fn simple_commands(command: &str) -> Vec<Vec<String>> {
    match syntax::commands(command) {
        Some(commands) => commands.iter().map(|it| it.unwrapped().to_vec()).collect(),
        None => command
            .split(['&', '|', ';', '\n'])
            .map(|simple| simple.split_whitespace().map(String::from).collect())
            .collect(),
    }
}

fn without_runner(mut words: &[String]) -> &[String] {
    while let [first, rest @ ..] = words
        && (RUNNERS.contains(&&**first) || RUNNER_VERBS.contains(&&**first) || first.contains('='))
    {
        words = split_options(rest).1;
    }
    words
}

/// The options with their values, and the words from the first operand on.
fn split_options(words: &[String]) -> (&[String], &[String]) {
    let mut count = 0;
    while let Some(option) = words.get(count).filter(|word| word.starts_with('-')) {
        count += if OPTIONS_WITH_VALUES.split(' ').any(|it| it == option) { 2 } else { 1 };
    }
    words.split_at(count.min(words.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_script_is_found_behind_any_options_and_runners() {
        for command in [
            "python3.13 -W error ci/a.py -m fast",
            "python -m ci.a",
            "bash -euo pipefail ci/a.py -c other",
            "uv run --with extra python ci/a.py",
            "npx cross-env A=1 tsx ci/a.py",
            "cd ci && sh -ec 'python a.py'",
        ] {
            assert_eq!(programs_of(command)[0], Path::new("ci/a.py"), "{command}");
        }
    }

    #[test]
    fn a_helper_is_told_from_what_is_tested_by_whole_words() {
        let script = "python cipher.py\npython checkout.py\n\"$(dirname \"$0\")/check.sh\"";
        assert_eq!(helpers_of(script, "bin".as_ref()), ["bin/check.sh", "check.sh"].map(Path::new));
    }
}
