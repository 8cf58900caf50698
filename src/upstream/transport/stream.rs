//! Messages over a pair of byte streams.

use std::sync::Arc;

use http::HeaderMap;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::Connector;
use crate::upstream::connection::{Connection, Transport};
use crate::wire::{Backlog, LineReader, Message, Outbox, write_lines};

/// The tasks that move a connection's bytes. Dropping one closes its stream.
pub struct Pumps {
    /// Ends when the server's output does.
    pub reader: AbortOnDropHandle<()>,
    pub writer: AbortOnDropHandle<()>,
    /// Tells the reader that little is left, and to take it however far behind the host is.
    pub hurry: CancellationToken,
}

pub fn attach(
    input: impl AsyncRead + Send + Unpin + 'static,
    output: impl AsyncWrite + Send + Unpin + 'static,
    connector: &Connector,
) -> (Arc<Connection>, Pumps) {
    let (outbox, queue) = Outbox::new(Arc::default());
    let connection = connector.connection(outbox);
    let hurry = CancellationToken::new();
    let reader = tokio::spawn({
        let (connection, hurry) = (connection.clone(), hurry.clone());
        let host_backlog = connector.host_backlog.clone();
        async move {
            let mut lines = LineReader::new(input);
            while let Some(incoming) = lines.next().await {
                connection.deliver(incoming, None).await;
                if let Some(backlog) = host_backlog.as_ref().filter(|backlog| backlog.is_full()) {
                    hurry.run_until_cancelled(backlog.room()).await;
                }
            }
        }
    });
    // A failed write means that the server has gone, which the reader will report.
    let writer = tokio::spawn(async move { drop(write_lines(queue, output).await) });
    let [reader, writer] = [reader, writer].map(AbortOnDropHandle::new);
    (connection, Pumps { reader, writer, hurry })
}

impl Transport for Outbox {
    fn send(&self, _: &Arc<Connection>, message: Message, _: HeaderMap) -> Option<JoinHandle<()>> {
        match message {
            Message::Request(_) => drop(Outbox::send(self, message)),
            // Nothing waits for room on behalf of these, so they must not pile up.
            _ => self.offer(message),
        }
        None
    }

    fn backlog(&self) -> Option<&Backlog> {
        Some(Outbox::backlog(self))
    }
}
