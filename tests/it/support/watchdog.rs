//! Ends the suite and names the test when one hangs, which `cargo test` would wait for for ever.

use std::io::Write;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

const LIMIT: Duration = Duration::from_mins(15);

/// Stands down when it is dropped.
pub struct Watchdog {
    _alive: mpsc::Sender<()>,
}

impl Watchdog {
    pub fn start() -> Self {
        let test = thread::current().name().unwrap_or("a thread of a test").to_owned();
        let (alive, dropped) = mpsc::channel();
        thread::spawn(move || {
            if dropped.recv_timeout(LIMIT) == Err(RecvTimeoutError::Timeout) {
                // `eprintln!` would be captured, and lost.
                let _ = writeln!(std::io::stderr(), "{test} has hung for {LIMIT:?}");
                std::process::exit(101);
            }
        });
        Self { _alive: alive }
    }
}
