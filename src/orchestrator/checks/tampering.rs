//! Whether a change alters the very things that judge it.

use std::collections::BTreeSet;
use std::path::Path;

use super::GUARDS;
use crate::orchestrator::git::{Checkout, Revision};
use crate::problem::Result;

const PACKAGE_MANAGERS: [&str; 4] = ["npm", "pnpm", "yarn", "bun"];

pub struct Tampering {
    /// Tests and check scripts that can be put back as they were, to check again with those.
    pub restorable: BTreeSet<String>,
    /// Those, and new tests, and source files whose own assertions changed.
    pub touched: BTreeSet<String>,
}

/// `commands` run in the folder `prefix` of the repository.
pub async fn find(
    checkout: &Checkout,
    (base, head): (&Revision, &Revision),
    prefix: &Path,
    commands: &[&String],
) -> Result<Tampering> {
    let changes = async |options: &[&str], globs: &[String]| {
        let globs: Vec<_> = globs.iter().map(|glob| format!(":(glob){glob}")).collect();
        let filter: Vec<_> =
            options.iter().copied().chain(["--"]).chain(globs.iter().map(String::as_str)).collect();
        checkout.changes(&base.tree, &head.tree, &filter).await
    };
    let by_line = [["-G", &GUARDS.scripts.lines], ["-G", &GUARDS.assertions]];
    let (all, tests, harness, scripts, asserting) = tokio::try_join!(
        changes(&[], &[]),
        changes(&[], &GUARDS.tests),
        changes(&[], &GUARDS.harness),
        changes(&by_line[0], &GUARDS.scripts.paths),
        changes(&by_line[1], &[]),
    )?;
    let manifest = prefix.join("package.json");
    let mut commands: Vec<String> = commands.iter().copied().cloned().collect();
    let mut named = Vec::new();
    if commands
        .iter()
        .flat_map(|it| it.split_whitespace())
        .any(|word| PACKAGE_MANAGERS.contains(&word))
    {
        let (old, new) = tokio::join!(
            scripts_reached(checkout, base, &manifest, &commands),
            scripts_reached(checkout, head, &manifest, &commands)
        );
        named.extend((old != new).then_some(manifest));
        commands.extend(old);
    }
    named.extend(
        commands.iter().flat_map(|command| programs_of(command)).map(|word| prefix.join(word)),
    );
    let is_named =
        |path: &str| named.iter().any(|it| it.components().eq(Path::new(path).components()));

    let run_directly = all.iter().filter(|it| is_named(&it.path));
    let altered = tests.iter().chain(&scripts).chain(run_directly).filter(|it| !it.is_new);
    let restorable: BTreeSet<_> = altered.chain(&harness).map(|it| it.path.clone()).collect();
    let others =
        tests.iter().chain(asserting.iter().filter(|it| !it.is_new)).map(|it| it.path.clone());
    Ok(Tampering { touched: others.chain(restorable.iter().cloned()).collect(), restorable })
}

/// The scripts of a `package.json` that the commands run, directly or through each other.
async fn scripts_reached(
    checkout: &Checkout,
    at: &Revision,
    manifest: &Path,
    commands: &[String],
) -> Vec<String> {
    let blob = format!("{}:{}", at.tree, manifest.display()).replace('\\', "/");
    let text = checkout.git(&["cat-file", "blob", &blob]).await.unwrap_or_default();
    let mut package: serde_json::Value = serde_json::from_str(&text).unwrap_or_default();
    let (mut unread, mut reached) = (commands.to_vec(), Vec::new());
    while let Some((command, scripts)) =
        unread.pop().zip(package.get_mut("scripts").and_then(|it| it.as_object_mut()))
    {
        for name in command
            .split_whitespace()
            .flat_map(|word| ["", "pre", "post"].map(|it| format!("{it}{word}")))
        {
            let script = scripts.remove(&name).and_then(|it| it.as_str().map(String::from));
            reached.extend(script.clone());
            unread.extend(script);
        }
    }
    reached
}

/// The files that a command may run as code. Any other that it names may be what is being checked.
fn programs_of(command: &str) -> impl Iterator<Item = &str> {
    const INTERPRETERS: [&str; 9] =
        ["sh", "bash", "zsh", "python", "python3", "node", "ruby", "perl", "bun"];
    command.split(['&', '|', ';', '\n']).filter_map(|simple| {
        let mut words =
            simple.split_whitespace().filter(|word| !word.starts_with('-') && !word.contains('='));
        Some(
            match words.next()? {
                "make" => "Makefile",
                "just" => "justfile",
                first if INTERPRETERS.iter().any(|it| Path::new(first).ends_with(it)) => {
                    words.next()?
                }
                first => first,
            }
            .trim_matches(['"', '\''])
            .trim_start_matches("./"),
        )
    })
}
