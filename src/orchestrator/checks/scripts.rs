//! What a run's commands go on to run: the scripts of `package.json`, and the project's own programs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::GUARDS;
use crate::files;
use crate::orchestrator::git::Checkout;
use crate::problem::Result;

const PACKAGE_MANAGERS: [&str; 5] = ["npm", "pnpm", "yarn", "bun", "node"];
const INTERPRETERS: [&str; 9] =
    ["sh", "bash", "zsh", "python", "python3", "node", "ruby", "perl", "bun"];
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
pub fn programs_of(command: &str) -> Vec<&str> {
    let mut programs = Vec::new();
    for mut words in simple_commands(command) {
        match words.next() {
            Some("make") => programs.extend(["GNUmakefile", "makefile", "Makefile"]),
            Some("just") => programs.extend(["justfile", "Justfile", ".justfile"]),
            Some(first) if INTERPRETERS.iter().any(|name| Path::new(first).ends_with(name)) => {
                programs.extend(words.next());
            }
            first => programs.extend(first),
        }
    }
    programs.into_iter().map(|program| program.trim_start_matches("./")).collect()
}

/// The names that a command has the shell look for on the `PATH`.
pub fn names_on_path(command: &str) -> impl Iterator<Item = &str> {
    let first_words = simple_commands(command).filter_map(|mut words| words.next());
    first_words.filter(|word| !word.contains('/'))
}

/// The words of each, without options and assignments.
fn simple_commands(command: &str) -> impl Iterator<Item = impl Iterator<Item = &str>> {
    command.split(['&', '|', ';', '\n']).map(|simple| {
        let words = simple.split_whitespace();
        let operands = words.filter(|word| !word.starts_with('-') && !word.contains('='));
        operands.map(|word| word.trim_matches(['"', '\'']))
    })
}
