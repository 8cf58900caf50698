//! The ways of reaching a server.

mod http;
mod process;
mod stream;
mod web;

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{Connection, Event};
use crate::config::format::Transport;
use crate::config::{Launch, Target};
use crate::problem::Result;
use crate::wire::Backlog;

/// Makes the connections of one run of a server. A handshake may need more than one.
pub struct Connector {
    pub launch: Launch,
    pub unsolicited: mpsc::Sender<Event>,
    /// If the server has a single host, that host's backlog: a full one pauses the server.
    pub host_backlog: Option<Arc<Backlog>>,
    /// Closes every connection that was made.
    pub closing: CancellationToken,
    /// The tasks that clean up after them.
    pub tasks: TaskTracker,
    /// What the server has written to stderr.
    pub stderr: Arc<process::StderrTail>,
}

impl Connector {
    pub async fn connect(&self) -> Result<Arc<Connection>> {
        match &self.launch.target {
            Target::Program(program) => process::spawn(program, self),
            Target::Remote(remote) if remote.transport == Some(Transport::Sse) => {
                http::connect_sse(remote, self).await
            }
            Target::Remote(remote) => http::connect(remote, self),
        }
    }

    /// The older HTTP+SSE transport, if the entry leaves open that the server may use it.
    pub async fn connect_older(&self) -> Option<Arc<Connection>> {
        match &self.launch.target {
            Target::Remote(remote) if remote.transport.is_none() => {
                http::connect_sse(remote, self).await.ok()
            }
            _ => None,
        }
    }

    /// The end of the server's stderr, ready to follow a sentence about it.
    pub fn last_words(&self) -> String {
        self.stderr.quote(&self.launch.redactor)
    }

    fn connection(
        &self,
        transport: impl super::connection::Transport + 'static,
    ) -> Arc<Connection> {
        Connection::new(transport, self.unsolicited.clone(), self.closing.child_token())
    }
}
