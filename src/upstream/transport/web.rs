//! HTTP requests to one remote server, and what each way of failing means.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::{Stream, StreamExt};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, Method, StatusCode};
use reqwest::{Certificate, Response, redirect};
use sse_stream::{Sse, SseByteStream};
use url::Url;

use super::Connector;
use crate::config::{Redactor, Remote};
use crate::files;
use crate::problem::{Cause, Problem, Result};
use crate::upstream::Failure;
use crate::upstream::connection::unusable_reply;
use crate::wire::{MAX_MESSAGE_BYTES, Malformed};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_REDIRECTS: usize = 5;

pub struct Web {
    client: reqwest::Client,
    remote: Remote,
    redactor: Redactor,
}

impl Web {
    pub fn new(remote: &Remote, connector: &Connector) -> Result<Self> {
        let redactor = connector.launch.redactor.clone();
        Ok(Self { client: client(remote)?, remote: remote.clone(), redactor })
    }

    pub fn url(&self) -> Url {
        self.remote.url.expose().parse().expect("the config has checked it")
    }

    /// Sends a request with the entry's headers. Being refused entry is a failure; what any
    /// other status means is for the caller to say.
    pub async fn send(
        &self,
        method: Method,
        url: &Url,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response, Failure> {
        let request = self.client.request(method, url.clone());
        let request = request.headers(self.remote.headers.clone()).headers(headers).body(body);
        let response = request.send().await.map_err(|error| self.unreachable(error))?;
        match response.status() {
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                Err(self.refused(status).into())
            }
            _ => Ok(response),
        }
    }

    /// A response that is not what MCP calls for.
    pub fn unexpected(&self, status: StatusCode, body: &[u8]) -> Failure {
        let text = self.redactor.redact(&String::from_utf8_lossy(&body[..body.len().min(4096)]));
        let said =
            text.lines().next().filter(|line| !line.trim().is_empty() && !line.starts_with('<'));
        let said = said.map(|line| format!(": {line:.200}")).unwrap_or_default();
        let detail = format!("{} answered {status}{said}", self.remote.origin);
        let hint = match status.as_u16() {
            300..400 => {
                "It redirects to another site, which must not get its headers. Update `url`."
            }
            429 | 500.. => "The server is in trouble. Try again later.",
            _ => "Check that `url` is its MCP endpoint, which often ends in /mcp.",
        };
        let may_have_run = status.is_success() || status.is_server_error();
        Failure { problem: Problem::new(Cause::Protocol, detail, hint), may_have_run }
    }

    pub fn cut_off(&self) -> Failure {
        let detail = format!("{} closed the connection without a reply", self.remote.origin);
        Failure {
            problem: Problem::new(Cause::Unreachable, detail, "Try again."),
            may_have_run: true,
        }
    }

    pub async fn body(&self, mut response: Response) -> Result<Bytes, Failure> {
        let announced = response.content_length().unwrap_or(0) as usize;
        let mut body = BytesMut::with_capacity(announced.min(8 << 20));
        while let Some(chunk) = response.chunk().await.map_err(|_| self.cut_off())? {
            if announced.max(body.len() + chunk.len()) > MAX_MESSAGE_BYTES {
                return Err(oversized());
            } else if chunk.len() == announced {
                return Ok(chunk);
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body.freeze())
    }

    fn unreachable(&self, error: reqwest::Error) -> Failure {
        let may_have_run = !error.is_connect();
        let error = error.without_url();
        let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
        let cause = self.redactor.redact(&causes.last().unwrap_or(&error).to_string());
        let hint = if cause.contains("certificate") {
            "If it uses a private certificate authority, name its PEM file as `caFile`."
        } else {
            "Check `url`, your network and any proxy, and that the server is running."
        };
        let detail = format!("cannot reach {}: {cause}", self.remote.origin);
        Failure { problem: Problem::new(Cause::Unreachable, detail, hint), may_have_run }
    }

    fn refused(&self, status: StatusCode) -> Problem {
        let hint = if self.remote.headers.contains_key(AUTHORIZATION) {
            "Check that the token in its `Authorization` header is current and has access."
        } else {
            "Give it the key that it wants in `headers`."
        };
        Problem::new(Cause::Unauthorized, format!("{} answered {status}", self.remote.origin), hint)
    }
}

fn client(remote: &Remote) -> Result<reqwest::Client> {
    // The entry's headers may hold keys, which no other site may see.
    let same_origin = redirect::Policy::custom(|attempt| {
        let previous = attempt.previous();
        if previous.len() <= MAX_REDIRECTS && previous[0].origin() == attempt.url().origin() {
            attempt.follow()
        } else {
            attempt.stop()
        }
    });
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("gateway/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .referer(false)
        .redirect(same_origin);
    if let Some(path) = &remote.ca_file {
        let found = Certificate::from_pem_bundle(&files::read(path)?.unwrap_or_default());
        let found = found.ok().filter(|found| !found.is_empty()).ok_or_else(|| {
            let detail = format!("no certificate was found in {}", path.display());
            Problem::invalid(detail, "`caFile` must name a PEM file.")
        })?;
        builder = builder.tls_certs_merge(found);
    } else if remote.origin.starts_with("http:") {
        // Loading the system's authorities takes longer than a local call does.
        builder = builder.tls_certs_only([]);
    }
    builder.build().map_err(|error| {
        let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
        let hint = "Check the proxy variables, and that the system has CA certificates.";
        Problem::new(Cause::System, format!("cannot set up HTTP: {cause}"), hint)
    })
}

pub fn is_event_stream(response: &Response) -> bool {
    let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    response.status().is_success()
        && kind.is_some_and(|kind| kind.to_ascii_lowercase().starts_with("text/event-stream"))
}

/// The events of a response. A broken stream simply ends; an oversized event is an error.
pub fn events(response: Response) -> impl Stream<Item = Result<Sse, Failure>> + Unpin + use<> {
    let since_event = Arc::new(AtomicUsize::new(0));
    let counter = since_event.clone();
    let chunks = response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(std::io::Error::other)?;
        // Keep-alive comments make no event, and must not add up to an oversized one.
        let is_comment = chunk.starts_with(b":") && chunk.ends_with(b"\n");
        match counter.fetch_add(if is_comment { 0 } else { chunk.len() }, Relaxed) {
            ..=MAX_MESSAGE_BYTES => Ok(chunk),
            _ => Err(std::io::Error::other("oversized")),
        }
    });
    SseByteStream::new(Box::pin(chunks)).filter_map(move |event| {
        let is_oversized = since_event.swap(0, Relaxed) > MAX_MESSAGE_BYTES;
        std::future::ready(if is_oversized { Some(Err(oversized())) } else { event.ok().map(Ok) })
    })
}

fn oversized() -> Failure {
    unusable_reply(&Malformed::oversized(b"").reason)
}
