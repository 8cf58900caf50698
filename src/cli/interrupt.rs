//! Ctrl-C and the other requests to end, for commands that have something to stop first.

use std::sync::{Mutex, Once};

use tokio::sync::oneshot;

use crate::platform;
use crate::problem::{Cause, Problem, Result};
use crate::sync::Lock;

pub const EXIT_CODE: u8 = 130;

/// Stops the work that is under way.
static STOP: Mutex<Option<oneshot::Sender<()>>> = Mutex::new(None);

/// Drops `work` when the process is asked to end. At any other time, that ends the process.
pub async fn interruptible<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    static LISTENING: Once = Once::new();
    let (stop, stopped) = oneshot::channel();
    *STOP.locked() = Some(stop);
    LISTENING.call_once(listen);
    tokio::select! {
        outcome = work => outcome,
        Ok(()) = stopped => Err(Problem::new(Cause::Stopped, "interrupted", "")),
    }
}

/// A signal that was caught once never gets its usual effect back, so this listens to the end. It
/// has a thread of its own because the main one may be waiting at a prompt.
fn listen() {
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
        std::process::exit(EXIT_CODE.into());
    });
}
