//! Ends process groups that the gateway leaves behind by being killed outright.
//!
//! A shell outside the gateway reads each change to the groups from a pipe, and acts when that pipe
//! closes. Linux's parent-death signal would miss grandchildren, and follows the spawning thread.

use std::io::{PipeWriter, Write};
use std::process::Stdio;
use std::sync::Mutex;

use process_wrap::tokio::ChildWrapper;

use crate::sync::Lock;

/// Each line fills or empties one numbered slot, since a shell reads a byte at a time and is slow
/// to search a list. Servers see their stdin close at the same moment as it does, so they get a
/// second to go by themselves.
const WATCHER: &str = r#"trap '' HUP INT TERM; PATH=$PATH:/usr/bin:/bin; count=0; groups=
while read -r slot group; do
    eval "slot$slot=\$group"
    [ "$slot" -lt $count ] || { count=$((slot + 1)); groups="$groups \$slot$slot"; }
done
eval "set -- $groups"
[ $# = 0 ] || for signal in TERM KILL; do sleep 1; kill -s $signal -- "$@"; done"#;

static WATCHED: Mutex<Watched> = Mutex::new(Watched { slots: Vec::new(), pipe: None });

struct Watched {
    slots: Vec<Option<u32>>,
    /// To the watcher, which exists only while there are groups.
    pipe: Option<PipeWriter>,
}

/// Keeps a group watched until it is dropped.
pub struct OrphanGuard {
    slot: Option<usize>,
}

impl OrphanGuard {
    pub fn attach(leader: &dyn ChildWrapper) -> Self {
        Self { slot: leader.id().map(|group| WATCHED.locked().add(group)) }
    }
}

impl Drop for OrphanGuard {
    fn drop(&mut self) {
        if let Some(slot) = self.slot {
            WATCHED.locked().set(slot, None);
        }
    }
}

impl Watched {
    fn add(&mut self, group: u32) -> usize {
        let slot = self.slots.iter().position(Option::is_none).unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.set(slot, Some(group));
        slot
    }

    fn set(&mut self, slot: usize, group: Option<u32>) {
        self.slots[slot] = group;
        let line = |slot: usize| match self.slots[slot] {
            Some(group) => format!("{slot} -{group}\n"),
            None => format!("{slot}\n"),
        };
        let is_told =
            self.pipe.as_mut().is_some_and(|pipe| pipe.write_all(line(slot).as_bytes()).is_ok());
        if self.slots.iter().all(Option::is_none) {
            *self = Self { slots: Vec::new(), pipe: None };
        } else if !is_told {
            self.pipe = start_watcher(&(0..self.slots.len()).map(line).collect::<String>())
                .inspect_err(|error| tracing::warn!("cannot watch servers: {error}"))
                .ok();
        }
    }
}

fn start_watcher(lines: &str) -> std::io::Result<PipeWriter> {
    let (reader, mut writer) = std::io::pipe()?;
    writer.write_all(lines.as_bytes())?;
    let mut command = super::shell(WATCHER);
    // It may stay our child: whatever kills all our descendants has done its work for it.
    command.process_group(0).current_dir("/");
    command.stdin(reader).stdout(Stdio::null()).stderr(Stdio::null());
    command.spawn().map(|_| writer)
}
