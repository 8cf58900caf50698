//! JSON-RPC as bytes: the envelope is typed, and payloads are carried untouched.

#[cfg(test)]
mod fuzz;
mod json;
mod lines;
mod message;
mod outbox;

pub use json::{Json, Object};
pub use lines::{LineReader, write_lines};
pub use message::{Malformed, Message, Notification, Reply, Request, Response, RpcError, code};
pub use outbox::{Backlog, Charge, Outbox, Queue, Queued};

/// The largest message accepted from a host or a server, on any transport.
pub const MAX_MESSAGE_BYTES: usize = 128 << 20;
