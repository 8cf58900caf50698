//! Landlock, which a process can only apply to itself.

use std::io;
use std::path::PathBuf;
use std::process::Command;

/// Every path is a real one, with no link in it.
pub struct Confinement {
    /// Nothing else can be written.
    pub writable: Vec<PathBuf>,
    /// No file in these can be read, unless it is under a deeper path that is `readable`.
    pub unreadable: Vec<PathBuf>,
    pub readable: Vec<PathBuf>,
}

/// Becomes `command`, confined. Returns only if it cannot.
#[cfg(target_os = "linux")]
pub fn run_confined(confinement: &Confinement, mut command: Command) -> io::Error {
    use std::os::unix::process::CommandExt;

    use landlock::{
        ABI, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, Scope,
        path_beneath_rules,
    };

    const DEVICES: [&str; 6] =
        ["/dev/null", "/dev/zero", "/dev/tty", "/dev/ptmx", "/dev/pts", "/dev/shm"];
    // Before this revision, any file could still be truncated.
    let writes = AccessFs::from_write(ABI::V3);
    let writable = confinement.writable.iter().cloned().chain(DEVICES.map(PathBuf::from));
    let mut readable = Vec::new();
    for path in confinement.readable.iter().cloned().chain(["/".into()]) {
        all_but(path, &confinement.unreadable, &mut readable);
    }
    let confine = || {
        let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        let ruleset = ruleset.handle_access(writes | AccessFs::ReadFile)?;
        let ruleset = ruleset.set_compatibility(CompatLevel::BestEffort);
        ruleset
            .scope(Scope::Signal)?
            .create()?
            .add_rules(path_beneath_rules(writable, writes))?
            .add_rules(path_beneath_rules(readable, AccessFs::ReadFile))?
            .restrict_self()
    };
    match confine() {
        Ok(_) => command.exec(),
        Err(error) => io::Error::other(format!("Landlock needs Linux 6.2 or later: {error}")),
    }
}

/// Landlock can only allow, so this finds the paths that cover all of `path` but what is `excluded`.
#[cfg(target_os = "linux")]
fn all_but(path: PathBuf, excluded: &[PathBuf], found: &mut Vec<PathBuf>) {
    // A rule for a link would be one for what it leads to.
    if excluded.contains(&path) || path.is_symlink() {
        return;
    }
    // A folder on the way may be one that cannot be listed.
    let ways = excluded.iter().filter_map(|it| it.strip_prefix(&path).ok()?.iter().next());
    let mut inside = std::collections::BTreeSet::from_iter(ways.map(|name| path.join(name)));
    if inside.is_empty() {
        found.push(path);
        return;
    }
    inside.extend(path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
    for entry in inside {
        all_but(entry, excluded, found);
    }
}

#[cfg(not(target_os = "linux"))]
pub fn run_confined(_: &Confinement, _: Command) -> io::Error {
    io::Error::other("Landlock is part of Linux")
}
