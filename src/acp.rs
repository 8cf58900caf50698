//! What both ends of the Agent Client Protocol share.

use std::future::ready;
use std::io;

use agent_client_protocol::Lines;
use futures_util::{Sink, SinkExt, Stream, TryStreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::codec::{FramedRead, FramedWrite, LinesCodec};

/// The member of a `usage_update`'s `_meta` in which an agent may give its totals so far.
pub const TOTALS_KEY: &str = "gateway/totals";
const MAX_LINE_BYTES: usize = 64 << 20;

/// Lines of a bounded length. One that is no message is some stray print, and is passed over.
pub fn transport(
    input: impl AsyncRead + Send + 'static,
    output: impl AsyncWrite + Send + 'static,
) -> Lines<impl Sink<String, Error = io::Error> + Send, impl Stream<Item = io::Result<String>> + Send>
{
    let incoming = FramedRead::new(input, LinesCodec::new_with_max_length(MAX_LINE_BYTES));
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
