//! From queued messages to an HTTP response: plain JSON if that is all there is, else a stream.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::stream;
use gateway_mcp::wire::{self, Charge, Json, Message, Object, Queue, Queued, RpcError, code};
use tokio::time::timeout;

/// How long a response may stay silent before proxies are shown that it is alive.
const KEEP_ALIVE: Duration = Duration::from_secs(10);

/// The messages that will come of one POST.
pub struct Pending {
    pub queue: Queue,
    pub is_modern: bool,
    pub may_stream: bool,
}

impl Pending {
    /// `held` is dropped when the response is complete or abandoned.
    pub async fn respond(mut self, held: impl Send + 'static) -> Response {
        loop {
            match timeout(KEEP_ALIVE, self.queue.recv()).await {
                // It was a notification or an answer, or the request was cancelled.
                Ok(None) => return StatusCode::ACCEPTED.into_response(),
                Ok(Some(queued)) if is_final(&queued.message) => {
                    let status = if self.is_modern {
                        modern_status(&queued.message)
                    } else {
                        StatusCode::OK
                    };
                    return with_json(status, encode(queued, "", ""));
                }
                first if self.may_stream => return events(first.ok().flatten(), self.queue, held),
                _ => {}
            }
        }
    }
}

pub fn stream(queue: Queue, held: impl Send + 'static) -> Response {
    events(None, queue, held)
}

pub fn json(status: StatusCode, message: &Message) -> Response {
    with_json(status, message.to_vec().into())
}

/// An error that belongs to no request, and so has no id.
pub fn refusal(status: StatusCode, reason: &str) -> Response {
    let body = Object::new()
        .with("jsonrpc", "2.0")
        .with("error", RpcError::new(code::INVALID_REQUEST, reason).0);
    with_json(status, Json::from(body).raw().to_owned().into())
}

fn with_json(status: StatusCode, body: Bytes) -> Response {
    (
        status,
        [(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))],
        Body::from(body),
    )
        .into_response()
}

fn events(first: Option<Queued>, queue: Queue, held: impl Send + 'static) -> Response {
    const COMMENT: Bytes = Bytes::from_static(b":\n\n");
    let event = |queued| encode(queued, "event: message\ndata: ", "\n\n");
    // Some clients wait for a first byte before they take the stream as open.
    let opening = first.map_or(COMMENT, event);
    let rest = stream::unfold(Some((queue, held)), move |state| async move {
        let (mut queue, held) = state?;
        Some(match timeout(KEEP_ALIVE, queue.recv()).await {
            Ok(Some(queued)) if is_final(&queued.message) => (event(queued), None),
            Ok(queued) => (event(queued?), Some((queue, held))),
            Err(_) => (COMMENT, Some((queue, held))),
        })
    });
    let body = stream::StreamExt::map(
        stream::StreamExt::chain(stream::iter([opening]), rest),
        Ok::<_, Infallible>,
    );
    let headers = [
        ("content-type", "text/event-stream"),
        ("cache-control", "no-store"),
        ("x-accel-buffering", "no"),
    ];
    (headers, Body::from_stream(body)).into_response()
}

/// The bytes count towards their backlog until the socket has taken them.
fn encode(Queued { message, charge }: Queued, before: &str, after: &str) -> Bytes {
    struct Charged(Vec<u8>, #[expect(dead_code, reason = "held for its drop")] Charge);
    impl AsRef<[u8]> for Charged {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    let mut bytes = Vec::from(before);
    message.write(&mut bytes);
    bytes.extend(after.as_bytes());
    Bytes::from_owner(Charged(bytes, charge))
}

fn is_final(message: &Message) -> bool {
    matches!(message, Message::Response(_) | Message::Batch(_))
}

fn modern_status(message: &Message) -> StatusCode {
    let Message::Response(wire::Response { reply: Err(error), .. }) = message else {
        return StatusCode::OK;
    };
    match error.code() {
        code::METHOD_NOT_FOUND => StatusCode::NOT_FOUND,
        code::HEADER_MISMATCH | code::MISSING_CAPABILITY | code::UNSUPPORTED_VERSION => {
            StatusCode::BAD_REQUEST
        }
        _ => StatusCode::OK,
    }
}
