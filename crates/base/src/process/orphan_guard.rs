//! Ends the processes that the gateway leaves behind by being killed outright.
//!
//! A shell outside the gateway reads each change to the groups from a pipe, and acts when that pipe
//! closes. Linux's parent-death signal would miss grandchildren, and follows the spawning thread.
//! Windows needs none of this: a job ends when its last handle closes.

use std::io::{self, PipeWriter, Write};
use std::process::Stdio;
use std::sync::Mutex;

use process_wrap::std::CommandWrap;

use super::descendants::{self, Mark};
use crate::platform;
use crate::sync::Lock;

/// Each line fills or empties one numbered slot, since a shell reads a byte at a time and is slow
/// to search a list. Servers see their stdin close at the same moment as it does, so they get a
/// second to go by themselves. `$0` is the variable that holds a mark.
const WATCHER: &str = r#"trap '' HUP INT TERM; PATH=$PATH:/usr/bin:/bin; count=0; groups=; marks=
while read -r slot mark group; do
    [ "$slot" != done ] || exit
    eval "mark$slot=\$mark group$slot=\$group"
    [ "$slot" -ge $count ] || continue
    count=$((slot + 1)); groups="$groups \$group$slot"; marks="$marks \$mark$slot"
done
eval "set -- $groups; marks=\"$marks\""
patterns=; for mark in none $marks; do patterns="$patterns -e $0=$mark"; done
for signal in TERM KILL; do
    sleep 1
    kill -s $signal -- "$@" $(grep -lszxF $patterns /proc/[0-9]*/environ | cut -d/ -f3)
done"#;

static WATCHED: Mutex<Watched> = Mutex::new(Watched { slots: Vec::new(), pipe: None });

struct Watched {
    slots: Vec<Option<Ward>>,
    /// To the watcher, which exists only while a slot is taken.
    pipe: Option<PipeWriter>,
}

/// What the watcher is to end.
struct Ward {
    mark: String,
    /// `None` while the process is about to start.
    leader: Option<u32>,
}

/// Keeps the watcher running until it is dropped.
pub(super) struct OrphanGuard {
    slot: usize,
    mark: String,
}

impl OrphanGuard {
    pub fn new(mark: Option<&Mark>) -> Self {
        let mark = mark.map_or("none".into(), |mark| mark.value.clone());
        let mut watched = WATCHED.locked();
        let free = watched.slots.iter().position(Option::is_none);
        let slot = free.unwrap_or(watched.slots.len());
        if free.is_none() {
            watched.slots.push(None);
        }
        watched.set(slot, Some(Ward { mark: mark.clone(), leader: None }));
        Self { slot, mark }
    }

    pub fn watch(&self, leader: u32) {
        WATCHED
            .locked()
            .set(self.slot, Some(Ward { mark: self.mark.clone(), leader: Some(leader) }));
    }
}

impl Drop for OrphanGuard {
    fn drop(&mut self) {
        WATCHED.locked().set(self.slot, None);
    }
}

impl Watched {
    fn set(&mut self, slot: usize, content: Option<Ward>) {
        self.slots[slot] = content;
        if self.slots.iter().all(Option::is_none) {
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
        match &self.slots[slot] {
            Some(Ward { mark, leader: Some(leader) }) => format!("{slot} {mark} -{leader}\n"),
            Some(Ward { mark, leader: None }) => format!("{slot} {mark}\n"),
            None => format!("{slot}\n"),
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
    command.arg(descendants::VARIABLE);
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
