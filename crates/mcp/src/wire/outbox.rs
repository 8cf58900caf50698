//! Messages on their way out, counted in bytes so that a slow reader slows its senders.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::{Notify, mpsc};

use super::Message;

/// Unsent bytes beyond which whatever feeds the reader waits.
const HIGH_WATER: usize = 16 << 20;
/// Bytes held for all readers together, beyond which large messages are refused. Waiting is no
/// answer where a server is shared, since one stuck host would stop it for the others.
const FLOOD: usize = 512 << 20;

/// The sum of every backlog in the process.
static HELD: AtomicUsize = AtomicUsize::new(0);

/// The sending end. Sending never waits; sources wait on the [`Backlog`] before they read more.
#[derive(Clone)]
pub struct Outbox {
    sender: mpsc::UnboundedSender<Queued>,
    backlog: Arc<Backlog>,
}

pub type Queue = mpsc::UnboundedReceiver<Queued>;

pub struct Queued {
    pub message: Message,
    pub charge: Charge,
}

/// Bytes that count towards a backlog until this is dropped.
pub struct Charge {
    size: usize,
    backlog: Arc<Backlog>,
}

/// How much one reader has yet to take.
#[derive(Default)]
pub struct Backlog {
    bytes: AtomicUsize,
    drained: Notify,
}

impl Outbox {
    pub fn new(backlog: Arc<Backlog>) -> (Self, Queue) {
        let (sender, queue) = mpsc::unbounded_channel();
        (Self { sender, backlog }, queue)
    }

    /// Queues a message, and says whether anyone is still there to take it.
    pub fn send(&self, message: Message) -> bool {
        let charge = self.backlog.charge(message.size());
        self.sender.send(Queued { message, charge }).is_ok()
    }

    /// Queues a notice, unless the reader is so far behind that it is better lost.
    pub fn offer(&self, message: Message) {
        if self.backlog.bytes() < 2 * HIGH_WATER && Backlog::can_hold(message.size()) {
            self.send(message);
        }
    }

    pub fn backlog(&self) -> &Arc<Backlog> {
        &self.backlog
    }
}

impl Backlog {
    /// Whether the process can afford to hold this much more. Small messages always fit.
    pub fn can_hold(size: usize) -> bool {
        size < 16 << 10 || HELD.load(Relaxed) + size < FLOOD
    }

    pub fn charge(self: &Arc<Self>, size: usize) -> Charge {
        HELD.fetch_add(size, Relaxed);
        self.bytes.fetch_add(size, Relaxed);
        Charge { size, backlog: self.clone() }
    }

    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub fn is_full(&self) -> bool {
        self.bytes() > HIGH_WATER
    }

    /// Waits until the reader has caught up enough.
    pub async fn room(&self) {
        while self.is_full() {
            let drained = self.drained.notified();
            if self.is_full() {
                drained.await;
            }
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        HELD.fetch_sub(self.size, Relaxed);
        if self.backlog.bytes.fetch_sub(self.size, Relaxed) > HIGH_WATER {
            self.backlog.drained.notify_waiters();
        }
    }
}
