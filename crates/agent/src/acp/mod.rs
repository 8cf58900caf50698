//! Version 1 of the Agent Client Protocol, in our own terms. No other module names its crate.

pub mod client;
pub mod server;
mod usage;

use std::future::ready;
use std::io;
use std::path::PathBuf;

use agent_client_protocol::Lines;
use futures_util::{Sink, SinkExt, Stream, TryStreamExt};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::codec::{AnyDelimiterCodec, FramedRead, FramedWrite, LinesCodec};
pub use usage::Usage;

/// The member of a `usage_update`'s `_meta` in which an agent may give its totals so far.
const TOTALS_KEY: &str = "gateway/totals";
/// The member of `session/new`'s `_meta` that has the [`Allowance`].
const LIMITS_KEY: &str = "gateway/limits";
const MAX_LINE_BYTES: usize = 64 << 20;

/// An MCP server that an agent is given.
pub struct Server {
    pub name: String,
    pub command: PathBuf,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
}

/// An agent that heeds it stops exactly there. Any other is stopped once it is past it.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Allowance {
    pub turns: Option<u32>,
    pub tokens: Option<u64>,
}

#[derive(Clone, Copy)]
pub enum Choice {
    Model,
    Effort,
}

/// Lines of a bounded length. One that is no message is some stray print, and is passed over.
fn transport(
    input: impl AsyncRead + Send + 'static,
    output: impl AsyncWrite + Send + 'static,
) -> Lines<impl Sink<String, Error = io::Error> + Send, impl Stream<Item = io::Result<String>> + Send>
{
    let lines = AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), MAX_LINE_BYTES);
    let incoming =
        FramedRead::new(input, lines).map_ok(|line| String::from_utf8_lossy(&line).into_owned());
    let outgoing = SinkExt::<String>::sink_map_err(
        FramedWrite::new(output, LinesCodec::new()),
        io::Error::other,
    );
    Lines::new(
        outgoing,
        incoming
            .map_err(io::Error::other)
            .try_filter(|line| ready(line.trim_start().starts_with('{'))),
    )
}
