//! Noticing a server that has frozen, without ever mistaking a busy one for it.

use tokio::time::{sleep, timeout};

use super::Link;
use super::instance::Instance;
use super::link::SIDE_REQUEST_TIMEOUT;
use crate::problem::{Cause, Problem};
use crate::sync::Lock;
use crate::wire::Object;

const MISSES_ALLOWED: u32 = 3;

/// Pings a server while it has no call in flight. Any reply, even an error, shows life.
///
/// Silence proves little: some servers never answer a ping, and one may still be working on a
/// call that was cancelled. So it is only given up if it has answered since its last call.
pub async fn until_frozen(instance: &Instance, link: &Link) -> Problem {
    let method = if link.version.is_modern() { "server/discover" } else { "ping" };
    let last_use = || instance.state.locked().idle_since;
    let (mut answered_after, mut misses) = (None, 0);
    loop {
        let interval = instance.server.config().health_interval;
        sleep(interval).await;
        if link.connection.has_calls() {
            continue;
        }
        let (used_at, ping) = (last_use(), link.ask(method, Object::new()));
        let outcome = timeout(interval.min(SIDE_REQUEST_TIMEOUT), ping.reply()).await;
        match outcome {
            _ if link.connection.has_calls() || used_at != last_use() => continue,
            Ok(Ok(_)) => (answered_after, misses) = (Some(used_at), 0),
            Ok(Err(problem)) => instance.server.note_error(&problem),
            Err(_) => misses += u32::from(answered_after.is_some()),
        }
        instance.state.locked().is_unresponsive = misses > 0;
        // Another gateway may be keeping a shared server busy.
        if misses >= MISSES_ALLOWED
            && answered_after == Some(used_at)
            && !link.connection.transport.is_shared()
        {
            link.connection.spent.cancel();
            return Problem::new(
                Cause::TimedOut,
                "it stopped answering while idle",
                "The next call starts it again.",
            );
        }
    }
}
