//! What a run's commands go on to run: the scripts of `package.json`, and the project's own programs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::GUARDS;
use crate::files;
use crate::orchestrator::git::Checkout;
use crate::problem::Result;
use crate::shell::syntax;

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
const HELPER_WORDS: [&str; 9] =
    ["test", "check", "lint", "verif", "spec", "script", "tools/", "hack/", "ci"];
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
        let operand = operands.iter().find(|word| !word.starts_with('-'));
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
            "python" if let Some(module) = after("-m") => {
                let module = PathBuf::from(module.replace('.', "/"));
                vec![module.with_extension("py"), module.join("__main__.py")]
            }
            "sh" | "bash" if let Some(line) = after("-c") => {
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

/// The helpers that a shell script or a Makefile goes on to run.
pub fn helpers_of(script: &str) -> Vec<PathBuf> {
    // Line by line, since a Makefile is no shell script and a long script is seldom plain.
    let lines = script.lines().map(|line| line.trim_start_matches(['\t', ' ', '@', '-']));
    let is_helper = |path: &PathBuf| {
        let path = path.to_string_lossy().to_lowercase().replace('\\', "/");
        let mut parts = path.split_inclusive(['/', '_', '-', '.']);
        parts.any(|part| HELPER_WORDS.iter().any(|word| part.starts_with(word)))
    };
    lines.flat_map(programs_of).filter(is_helper).collect()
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

fn without_runner(words: &[String]) -> &[String] {
    let [first, rest @ ..] = words else { return words };
    if !RUNNERS.contains(&first.as_str()) {
        return words;
    }
    let is_the_runners = |word: &String| {
        word.starts_with('-') || word.contains('=') || RUNNER_VERBS.contains(&&**word)
    };
    without_runner(&rest[rest.iter().take_while(|word| is_the_runners(word)).count()..])
}
