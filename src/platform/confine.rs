//! Landlock, which a process can only apply to itself.

use std::io;
use std::path::PathBuf;
use std::process::Command;

/// Becomes `command`, which can then write under `writable` alone. Returns only if it cannot.
#[cfg(target_os = "linux")]
pub fn run_confined(writable: &[PathBuf], mut command: Command) -> io::Error {
    use std::os::unix::process::CommandExt;

    use landlock::{
        ABI, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, Scope,
        path_beneath_rules,
    };

    const DEVICES: [&str; 6] =
        ["/dev/null", "/dev/zero", "/dev/tty", "/dev/ptmx", "/dev/pts", "/dev/shm"];
    // Before this revision, any file could still be truncated.
    let writes = AccessFs::from_write(ABI::V3);
    let paths = writable.iter().cloned().chain(DEVICES.map(PathBuf::from));
    let confine = || {
        let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        let ruleset = ruleset.handle_access(writes)?.set_compatibility(CompatLevel::BestEffort);
        ruleset
            .scope(Scope::Signal)?
            .create()?
            .add_rules(path_beneath_rules(paths, writes))?
            .restrict_self()
    };
    match confine() {
        Ok(_) => command.exec(),
        Err(error) => io::Error::other(format!("Landlock needs Linux 6.2 or later: {error}")),
    }
}

#[cfg(not(target_os = "linux"))]
pub fn run_confined(_: &[PathBuf], _: Command) -> io::Error {
    io::Error::other("Landlock is part of Linux")
}
