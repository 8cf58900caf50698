//! Whether a change alters the very things that judge it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use gateway_base::files;
use gateway_base::problem::Result;

use super::{GUARDS, scripts};
use crate::git::{Change, Checkout, Revision};

pub struct Tampering {
    /// Files that can be put back as they were, or taken away, to check again without the change to them.
    pub restorable: BTreeSet<String>,
    /// Those, and new tests, and source files whose own assertions changed.
    pub touched: BTreeSet<String>,
}

struct Diff<'a> {
    checkout: &'a Checkout,
    base: &'a Revision,
    head: &'a Revision,
}

/// `commands` run in the folder `prefix` of the repository.
pub async fn find(
    checkout: &Checkout,
    (base, head): (&Revision, &Revision),
    prefix: &Path,
    commands: &[String],
) -> Result<Tampering> {
    let diff = Diff { checkout, base, head };
    let stand_in_globs = GUARDS.stand_ins.globs();
    let (all, tests, harness, stand_ins, hijacking, asserting) = tokio::try_join!(
        diff.matching(&[], None),
        diff.matching(&GUARDS.tests, None),
        diff.matching(&GUARDS.harness, None),
        diff.matching(&stand_in_globs, None),
        diff.matching(&GUARDS.tests, Some(&GUARDS.stand_ins.lines)),
        diff.matching(&[], Some(&GUARDS.assertions)),
    )?;
    let mut restorable = BTreeSet::new();
    restorable.extend(tests.iter().filter(|change| !change.is_new).map(|change| &change.path));
    restorable.extend(harness.iter().chain(&hijacking).map(|change| &change.path));
    restorable.extend(stand_ins.iter().filter(|change| change.is_new).map(|change| &change.path));

    let manifest = diff.text(base, &prefix.join("package.json").to_string_lossy()).await;
    let commands = [commands, &scripts::reached(&manifest, commands)].concat();
    let programs = diff.programs(prefix, &commands).await;
    for change in &all {
        if diff.alters_a_program(change, &programs, &commands).await
            || diff.alters_a_manifest(change, &commands).await
        {
            restorable.insert(&change.path);
        }
    }

    let weakened = asserting.iter().filter(|change| !change.is_new);
    let others = tests.iter().chain(weakened).map(|change| &change.path);
    Ok(Tampering {
        touched: others.chain(restorable.iter().copied()).cloned().collect(),
        restorable: restorable.into_iter().cloned().collect(),
    })
}

impl Diff<'_> {
    /// The changes to files that match any of the globs, and that add or remove such a line.
    async fn matching(&self, globs: &[String], line: Option<&str>) -> Result<Vec<Change>> {
        let globs = Vec::from_iter(globs.iter().map(|glob| format!(":(glob,icase){glob}")));
        let mut filter = line.map_or(Vec::new(), |line| vec!["-G", line]);
        filter.push("--");
        filter.extend(globs.iter().map(String::as_str));
        self.checkout.changes(&self.base.tree, &self.head.tree, &filter).await
    }

    /// The files that the commands run, and the helpers that those ran before the change.
    async fn programs(&self, prefix: &Path, commands: &[String]) -> BTreeSet<PathBuf> {
        let mut unread = Vec::from_iter(commands.iter().flat_map(|it| scripts::programs_of(it)));
        let mut programs = BTreeSet::new();
        while let Some(program) = unread.pop() {
            let folder = program.parent().unwrap_or(&program).to_owned();
            let program = files::without_dots(&prefix.join(program));
            let is_shell = program.extension().is_none_or(|it| it == "sh" || it == "bash");
            if programs.insert(program.clone()) && is_shell {
                let script = self.text(self.base, &program.to_string_lossy()).await;
                unread.extend(scripts::helpers_of(&script, &folder));
            }
        }
        programs
    }

    async fn alters_a_program(
        &self,
        change: &Change,
        programs: &BTreeSet<PathBuf>,
        commands: &[String],
    ) -> bool {
        let path = Path::new(&change.path);
        let is_run = programs.contains(path);
        if !change.is_new {
            return is_run;
        } else if is_run && is_build_file(path) {
            // Make prefers a new `GNUmakefile` to the `Makefile` that is there.
            for other in programs.iter().filter(|program| is_build_file(program)) {
                if self.existed(&other.to_string_lossy()).await {
                    return true;
                }
            }
        }
        // Any folder may be on the `PATH`.
        let name = path.file_name().unwrap_or_default();
        let mut names = commands.iter().flat_map(|command| scripts::names_on_path(command));
        change.is_runnable() && names.any(|other| *name == *other)
    }

    /// Most edits to a manifest are to its dependencies, which the change may need.
    async fn alters_a_manifest(&self, change: &Change, commands: &[String]) -> bool {
        let (folder, name) = change.path.rsplit_once('/').unwrap_or(("", &change.path));
        let Some(rule) = GUARDS.manifests.get(name) else { return false };
        if change.is_new && !self.existed(folder).await {
            // A new package has no old tests to keep from running.
            return false;
        }
        let (old, new) =
            tokio::join!(self.text(self.base, &change.path), self.text(self.head, &change.path));
        rule.steers_tests(name, &old, &new)
            || scripts::reached(&old, commands) != scripts::reached(&new, commands)
    }

    async fn existed(&self, path: &str) -> bool {
        self.checkout.git(&["cat-file", "-e", &object(self.base, path)]).await.is_ok()
    }

    /// Empty if there is no such file.
    async fn text(&self, at: &Revision, path: &str) -> String {
        self.checkout.git(&["cat-file", "blob", &object(at, path)]).await.unwrap_or_default()
    }
}

fn object(at: &Revision, path: &str) -> String {
    format!("{}:{path}", at.tree).replace('\\', "/")
}

fn is_build_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.ends_with("makefile") || name.ends_with("justfile")
}
