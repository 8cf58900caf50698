//! Ends process groups that the gateway leaves behind by being killed outright.
//!
//! A shell outside the gateway reads the current groups from a pipe, and acts when that pipe
//! closes. Linux's parent-death signal would miss grandchildren, and follows the spawning thread.

use std::collections::BTreeSet;
use std::io::{PipeWriter, Write};
use std::process::Stdio;
use std::sync::Mutex;

use process_wrap::tokio::ChildWrapper;

use crate::sync::Lock;

/// Servers see their stdin close at the same moment, so they get a second to go by themselves.
const WATCHER: &str = r#"trap '' HUP INT TERM; PATH=$PATH:/usr/bin:/bin
while read -r line; do groups=$line; done
[ -z "$groups" ] || for signal in TERM KILL; do sleep 1; kill -s $signal -- $groups; done"#;

/// The groups, and the pipe to the watcher, which exists only while there are any.
static WATCHED: Mutex<(BTreeSet<u32>, Option<PipeWriter>)> = Mutex::new((BTreeSet::new(), None));

/// Keeps a group watched until it is dropped.
pub struct Lifeline(Option<u32>);

impl Lifeline {
    pub fn attach(leader: &dyn ChildWrapper) -> Self {
        update(|groups| groups.extend(leader.id()));
        Self(leader.id())
    }
}

impl Drop for Lifeline {
    fn drop(&mut self) {
        update(|groups| groups.retain(|&group| Some(group) != self.0));
    }
}

fn update(change: impl FnOnce(&mut BTreeSet<u32>)) {
    let (groups, pipe) = &mut *WATCHED.locked();
    change(groups);
    let line = groups.iter().map(|group| format!("-{group} ")).collect::<String>() + "\n";
    let is_told = pipe.as_mut().is_some_and(|pipe| pipe.write_all(line.as_bytes()).is_ok());
    if groups.is_empty() {
        *pipe = None;
    } else if !is_told {
        *pipe = start_watcher(&line)
            .inspect_err(|error| tracing::warn!("cannot watch servers: {error}"))
            .ok();
    }
}

fn start_watcher(line: &str) -> std::io::Result<PipeWriter> {
    let (reader, mut writer) = std::io::pipe()?;
    writer.write_all(line.as_bytes())?;
    let mut command = super::shell(WATCHER);
    super::detach(
        command.current_dir("/").stdin(reader).stdout(Stdio::null()).stderr(Stdio::null()),
    );
    command.spawn().map(|_| writer)
}
