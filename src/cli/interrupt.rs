//! Ctrl-C and the other requests to end, for commands that have something to stop first.

use std::sync::{Mutex, Once};

use gateway_base::problem::{Cause, Problem, Result};
use gateway_base::sync::Lock;
use gateway_base::{platform, transaction};
use tokio::sync::oneshot;

use super::output;

pub const EXIT_CODE: u8 = 130;

/// Stops the work that is under way.
static STOP: Mutex<Option<oneshot::Sender<()>>> = Mutex::new(None);

/// Drops `work` when the process is asked to end. At any other time, that ends the process.
pub async fn interruptible<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let (stop, mut stopped) = oneshot::channel();
    *STOP.locked() = Some(stop);
    listen();
    let interrupted = || Problem::new(Cause::Stopped, "interrupted", "");
    let outcome = tokio::select! {
        outcome = work => outcome,
        Ok(()) = &mut stopped => return Err(interrupted()),
    };
    // The request may have come during the last stretch of the work, and been counted as heard.
    stopped.close();
    if stopped.try_recv().is_ok() { Err(interrupted()) } else { outcome }
}

/// From now on, a request to end waits for a change to the user's files that is under way.
pub fn listen() {
    static LISTENING: Once = Once::new();
    LISTENING.call_once(start_listener);
}

/// A signal that was caught once never gets its usual effect back, so this listens to the end. It
/// has a thread of its own because the main one may be waiting at a prompt.
fn start_listener() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build();
    let runtime = runtime.expect("the system can poll");
    let first = {
        let _entered = runtime.enter();
        platform::termination()
    };
    std::thread::spawn(move || {
        runtime.block_on(async {
            first.await;
            let is_heard = STOP.locked().take().is_some_and(|stop| stop.send(()).is_ok());
            if is_heard {
                platform::termination().await;
            }
        });
        let has_committed = transaction::pause();
        if *has_committed {
            output::note("Interrupted, after the files were changed in full.");
        }
        std::process::exit(EXIT_CODE.into());
    });
}
