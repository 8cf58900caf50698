//! Messages on their way out, counted in bytes so that a slow reader slows its senders.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::{Notify, mpsc};

use super::Message;

/// Unsent bytes beyond which whatever feeds the reader waits.
const HIGH_WATER: usize = 16 << 20;

/// The sending end. Sending never waits; sources wait on the [`Backlog`] before they read more.
#[derive(Clone)]
pub struct Outbox {
    sender: mpsc::UnboundedSender<Queued>,
    backlog: Arc<Backlog>,
}

pub type Queue = mpsc::UnboundedReceiver<Queued>;

/// A message that counts towards its backlog until it is dropped.
pub struct Queued {
    pub message: Message,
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
        let size = message.size();
        self.backlog.bytes.fetch_add(size, Relaxed);
        self.sender.send(Queued { message, size, backlog: self.backlog.clone() }).is_ok()
    }

    /// Queues a notice, unless the reader is so far behind that it is better lost.
    pub fn offer(&self, message: Message) {
        if self.backlog.bytes() < 2 * HIGH_WATER {
            self.send(message);
        }
    }

    pub fn backlog(&self) -> &Arc<Backlog> {
        &self.backlog
    }
}

impl Backlog {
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

impl Drop for Queued {
    fn drop(&mut self) {
        if self.backlog.bytes.fetch_sub(self.size, Relaxed) > HIGH_WATER {
            self.backlog.drained.notify_waiters();
        }
    }
}
