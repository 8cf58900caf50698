//! The log on stderr. A thread of its own writes it, since a host may never read that pipe.

use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{OnceLock, mpsc};
use std::time::{Duration, Instant};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::output;

/// Past this many unwritten entries, new ones are dropped and counted.
const MAX_QUEUED: usize = 4096;
const MAX_ENTRY_CHARS: usize = 8192;
const FLUSH_TIMEOUT: Duration = Duration::from_millis(500);

static QUEUE: OnceLock<mpsc::Sender<String>> = OnceLock::new();
static QUEUED: AtomicUsize = AtomicUsize::new(0);
static DROPPED: AtomicUsize = AtomicUsize::new(0);

/// Each write is one whole entry.
struct Writer;

pub fn start(level: LevelFilter) {
    let format = tracing_subscriber::fmt::layer().with_writer(|| Writer).with_target(false);
    // Only the gateway's own events are logged: libraries would log URLs and tokens.
    let own = Targets::new().with_target("gateway", level);
    tracing_subscriber::registry().with(format.without_time()).with(own).init();
}

/// Gives the last entries a moment to be written.
pub fn flush() {
    let began = Instant::now();
    while QUEUED.load(Relaxed) > 0 && began.elapsed() < FLUSH_TIMEOUT {
        std::thread::sleep(Duration::from_millis(1));
    }
}

impl Write for Writer {
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        if QUEUED.load(Relaxed) >= MAX_QUEUED {
            DROPPED.fetch_add(1, Relaxed);
            return Ok(entry.len());
        }
        // What a server has said is part of many entries, and must not pass for one of its own.
        let text = output::inert(String::from_utf8_lossy(entry).trim_end()).replace('\n', "\n  ");
        QUEUED.fetch_add(1, Relaxed);
        let _ = QUEUE.get_or_init(start_thread).send(format!("{text:.MAX_ENTRY_CHARS$}\n"));
        Ok(entry.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn start_thread() -> mpsc::Sender<String> {
    let (sender, entries) = mpsc::channel::<String>();
    let _ = std::thread::Builder::new().spawn(move || {
        for mut entry in entries {
            if let count @ 1.. = DROPPED.swap(0, Relaxed) {
                entry +=
                    &format!(" WARN {count} entries were dropped, since stderr was not read\n");
            }
            let _ = io::stderr().write_all(entry.as_bytes());
            QUEUED.fetch_sub(1, Relaxed);
        }
    });
    sender
}
