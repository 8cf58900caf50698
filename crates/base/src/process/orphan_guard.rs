//! Ends the processes that the gateway leaves behind by being killed outright.
//!
//! A shell outside the gateway reads each change to the groups from a pipe, and acts when that pipe
//! closes. Linux's parent-death signal would miss grandchildren, and follows the spawning thread.
//! Windows needs none of this: a job ends when its last handle closes.

use std::io::{self, PipeWriter, Write};
use std::process::Stdio;
use std::sync::Mutex;

use process_wrap::std::CommandWrap;

use super::descendants;
use crate::platform;
use crate::sync::Lock;

/// Each line fills or empties one numbered slot, since a shell reads a byte at a time and is slow
/// to search a list. Servers see their stdin close at the same moment as it does, so they get a
/// second to go by themselves. `$0` is how this gateway's marks begin.
const WATCHER: &str = r#"trap '' HUP INT TERM; PATH=$PATH:/usr/bin:/bin; count=0; groups=
while read -r slot group; do
    [ "$slot" != done ] || exit
    eval "slot$slot=\$group"
    [ "$slot" -lt $count ] || { count=$((slot + 1)); groups="$groups \$slot$slot"; }
done
eval "set -- $groups"
for signal in TERM KILL; do
    sleep 1
    kill -s $signal -- "$@" $(grep -ls "$0" /proc/[0-9]*/environ | cut -d/ -f3)
done"#;

static WATCHED: Mutex<Watched> = Mutex::new(Watched { slots: Vec::new(), pipe: None });

struct Watched {
    slots: Vec<Slot>,
    /// To the watcher, which exists only while a slot is taken.
    pipe: Option<PipeWriter>,
}

#[derive(Clone, Copy, PartialEq)]
enum Slot {
    Free,
    /// For a process that is about to start.
    Reserved,
    Group(u32),
}

/// Keeps the watcher running until it is dropped.
pub(super) struct OrphanGuard {
    slot: usize,
}

impl OrphanGuard {
    pub fn new() -> Self {
        let mut watched = WATCHED.locked();
        let free = watched.slots.iter().position(|slot| *slot == Slot::Free);
        let slot = free.unwrap_or(watched.slots.len());
        if free.is_none() {
            watched.slots.push(Slot::Free);
        }
        watched.set(slot, Slot::Reserved);
        Self { slot }
    }

    pub fn watch(&self, leader: u32) {
        WATCHED.locked().set(self.slot, Slot::Group(leader));
    }
}

impl Drop for OrphanGuard {
    fn drop(&mut self) {
        WATCHED.locked().set(self.slot, Slot::Free);
    }
}

impl Watched {
    fn set(&mut self, slot: usize, content: Slot) {
        self.slots[slot] = content;
        if self.slots.iter().all(|slot| *slot == Slot::Free) {
            self.tell("done\n");
            *self = Self { slots: Vec::new(), pipe: None };
        } else if cfg!(unix) && !self.tell(&self.line(slot)) {
            let lines: String = (0..self.slots.len()).map(|slot| self.line(slot)).collect();
            self.pipe = start_watcher(&lines)
                .inspect_err(|error| tracing::warn!("cannot watch servers: {error}"))
                .ok();
        }
    }

    fn line(&self, slot: usize) -> String {
        match self.slots[slot] {
            Slot::Group(leader) => format!("{slot} -{leader}\n"),
            Slot::Free | Slot::Reserved => format!("{slot}\n"),
        }
    }

    /// Says whether a watcher has heard it.
    fn tell(&mut self, line: &str) -> bool {
        self.pipe.as_mut().is_some_and(|pipe| pipe.write_all(line.as_bytes()).is_ok())
    }
}

fn start_watcher(lines: &str) -> io::Result<PipeWriter> {
    let (reader, mut writer) = io::pipe()?;
    writer.write_all(lines.as_bytes())?;
    let mut command = platform::shell(WATCHER).into_std();
    command.arg(format!("{}={}", descendants::VARIABLE, *descendants::PREFIX));
    // It must outlast the clean-up of an outer gateway, which has marked this one.
    command.env_remove(descendants::VARIABLE).current_dir("/");
    command.stdin(reader).stdout(Stdio::null()).stderr(Stdio::null());
    // It may stay our child: whatever kills all our descendants has done its work for it.
    let mut command = CommandWrap::from(command);
    platform::isolate_blocking(&mut command);
    let mut child = command.spawn()?;
    std::thread::Builder::new().stack_size(64 << 10).spawn(move || child.wait())?;
    Ok(writer)
}
