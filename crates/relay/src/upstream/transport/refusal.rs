//! The answers with which a remote server may turn a request away, and the probe that checks them.
//!
//! A status proves nothing by itself: a server may do the work, and then pass on the 401 or 404
//! that it got from elsewhere. So a call counts as not run only if a request that does nothing is
//! turned away in the same way.

use std::time::Duration;

use bytes::Bytes;
use gateway_base::web_client;
use gateway_mcp::protocol::{self, Client, ListKind, Version, translate};
use gateway_mcp::wire::{self, Message, Object, code};
use http::StatusCode;
use http::header::LOCATION;
use reqwest::Response;
use url::Url;

pub const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

/// One that the head of a response shows.
#[derive(PartialEq)]
pub enum Refusal {
    /// To another address of the same origin.
    Moved(Url),
    Unauthorized,
    Forbidden,
}

impl Refusal {
    pub fn of(response: &Response, asked: &Url) -> Option<Self> {
        match response.status() {
            StatusCode::UNAUTHORIZED => Some(Self::Unauthorized),
            StatusCode::FORBIDDEN => Some(Self::Forbidden),
            status if web_client::asks_to_resend(status) => {
                let target = asked.join(response.headers().get(LOCATION)?.to_str().ok()?).ok()?;
                (target.origin() == asked.origin()).then_some(Self::Moved(target))
            }
            _ => None,
        }
    }
}

/// The specification says 404, but the TypeScript SDK's examples answer 400 and are much copied.
pub fn says_session_ended(status: StatusCode, body: &Bytes) -> bool {
    match status {
        StatusCode::NOT_FOUND => !matches!(
            Message::parse(body.clone()),
            Ok(Message::Response(wire::Response { reply: Err(error), .. }))
                if error.code() == code::METHOD_NOT_FOUND
        ),
        StatusCode::BAD_REQUEST => {
            memchr::memmem::find(&body.to_ascii_lowercase(), b"session id").is_some()
        }
        _ => false,
    }
}

/// Whether it does no harm for a server to get this twice.
pub fn is_repeatable(message: &Message) -> bool {
    let Message::Request(request) = message else { return true };
    let method = request.method.as_str();
    matches!(method, "initialize" | "server/discover" | "ping" | "subscriptions/listen")
        || ListKind::of_method(method).is_some()
}

/// A request that does nothing. Its id is no number, so a reply to it is matched to no call.
pub fn probe(version: Option<Version>) -> Message {
    let id = format!("probe-{}", protocol::unguessable());
    let mut params = Object::new();
    match version {
        Some(version) if version.is_modern() => {
            translate::stamp(&mut params, &Client::plain(), version);
            Message::request(id, "server/discover", params)
        }
        _ => Message::request(id, "ping", params),
    }
}
