//! HTTP requests to one remote server, and what each way of failing means.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::{Bytes, BytesMut};
use futures_util::{Stream, StreamExt};
use gateway_base::problem::{Cause, Problem, Result};
use gateway_base::web_client;
use gateway_config::{Redactor, Remote, Secret};
use gateway_mcp::wire::{MAX_MESSAGE_BYTES, Malformed};
use http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use http::{HeaderMap, Method, StatusCode};
use reqwest::Response;
use sse_stream::{Sse, SseByteStream};
use tokio::sync::Mutex;
use tokio::time::timeout;
use url::Url;

use super::Connector;
use super::refusal::{PROBE_TIMEOUT, Refusal};
use crate::oauth;
use crate::upstream::Failure;
use crate::upstream::connection::unusable_reply;

pub struct Web {
    client: reqwest::Client,
    remote: Remote,
    redactor: Redactor,
    findings: Mutex<Findings>,
}

/// An HTTP request, less its address and the entry's own headers.
pub struct Outbound {
    pub method: Method,
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// Makes a request that does nothing.
pub type Probe<'a> = &'a (dyn Fn() -> Outbound + Sync);

/// What earlier probes have shown.
#[derive(Default)]
struct Findings {
    /// Where the server sends every request on to.
    redirect: Option<Url>,
    /// A token that was good when a call got 401. Renewing it may since have revoked it, which
    /// must not make it seem the cause for other calls.
    good_token: Option<Secret>,
}

impl Outbound {
    pub fn without_body(method: Method, headers: HeaderMap) -> Self {
        Self { method, headers, body: Bytes::new() }
    }
}

impl Web {
    pub fn new(remote: &Remote, connector: &Connector) -> Result<Self> {
        let redactor = connector.launch.redactor.clone();
        Ok(Self {
            client: web_client::build_sending_once(&remote.origin, remote.ca_file.as_deref())?,
            remote: remote.clone(),
            redactor,
            findings: Mutex::default(),
        })
    }

    pub fn url(&self) -> Url {
        self.remote.url.expose().parse().expect("the config has checked it")
    }

    /// Sends a request with the entry's headers, and again after a redirect or with a renewed
    /// token. One that must not run twice comes with a `probe`, which has to be refused as well.
    ///
    /// Being refused entry is a failure; what any other status means is for the caller to say.
    pub async fn send(
        &self,
        url: &Url,
        request: &Outbound,
        probe: Option<Probe<'_>>,
    ) -> Result<Response, Failure> {
        let mut url = Cow::Borrowed(url);
        let mut token = oauth::token(&self.remote).await?;
        let mut redirects = 0;
        let mut has_renewed = false;
        loop {
            let response = self.attempt(&url, request, token.as_ref()).await?;
            let Some(refusal) = Refusal::of(&response, &url) else { return Ok(response) };
            let may_have_run = match probe {
                Some(probe) => {
                    !Box::pin(self.confirms(&refusal, &url, probe, token.as_ref())).await
                }
                None => false,
            };
            let failure = |problem| Failure { problem, may_have_run };
            match (refusal, token.as_ref()) {
                (Refusal::Moved(_), _) if may_have_run => {
                    let hint = "It redirects only some requests. Report that to its maker.";
                    return Err(failure(self.answered(&response, Cause::Protocol, hint)));
                }
                (Refusal::Moved(_), _) if redirects == web_client::MAX_REDIRECTS => {
                    let hint = "It redirects in a circle. Check `url`.";
                    return Err(failure(self.answered(&response, Cause::Protocol, hint)));
                }
                (Refusal::Moved(target), _) => {
                    url = Cow::Owned(target);
                    redirects += 1;
                }
                (Refusal::Unauthorized, Some(refused)) if !has_renewed => {
                    token = oauth::renew(&self.remote, refused.clone()).await.map_err(failure)?;
                    has_renewed = true;
                    if token.is_none() {
                        return Err(failure(self.refused(&response).await));
                    } else if may_have_run {
                        let hint = "Its login has been renewed, in case that was the cause.";
                        return Err(failure(self.answered(&response, Cause::Unauthorized, hint)));
                    }
                }
                _ => return Err(failure(self.refused(&response).await)),
            }
        }
    }

    async fn attempt(
        &self,
        url: &Url,
        Outbound { method, headers, body }: &Outbound,
        token: Option<&Secret>,
    ) -> Result<Response, Failure> {
        let mut request = self.client.request(method.clone(), url.clone()).body(body.clone());
        request = request.headers(self.remote.headers.clone()).headers(headers.clone());
        if let Some(token) = token {
            request = request.bearer_auth(token.expose());
        }
        request.send().await.map_err(|error| self.unreachable(error))
    }

    /// Whether the server refuses in this way even a request that does nothing.
    async fn confirms(
        &self,
        refusal: &Refusal,
        url: &Url,
        probe: Probe<'_>,
        token: Option<&Secret>,
    ) -> bool {
        let mut findings = self.findings.lock().await;
        let is_good = |token: &Secret| {
            findings.good_token.as_ref().is_some_and(|good| good.expose() == token.expose())
        };
        match refusal {
            Refusal::Moved(target) if findings.redirect.as_ref() == Some(target) => return true,
            Refusal::Unauthorized if token.is_some_and(is_good) => return false,
            _ => {}
        }
        let Ok(Ok(response)) = timeout(PROBE_TIMEOUT, self.attempt(url, &probe(), token)).await
        else {
            return false;
        };
        let is_confirmed = Refusal::of(&response, url).as_ref() == Some(refusal);
        match refusal {
            Refusal::Moved(target) if is_confirmed => findings.redirect = Some(target.clone()),
            Refusal::Unauthorized if !is_confirmed => findings.good_token = token.cloned(),
            _ => {}
        }
        is_confirmed
    }

    fn answered(&self, response: &Response, cause: Cause, hint: &str) -> Problem {
        Problem::new(cause, format!("{} answered {}", self.remote.origin, response.status()), hint)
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
        Failure { problem: Problem::new(Cause::Protocol, detail, hint), may_have_run: true }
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
        let cause = self.redactor.redact(&web_client::root_cause(&error.without_url()));
        let hint = if cause.contains("certificate") {
            "If it uses a private certificate authority, name its PEM file as `caFile`."
        } else {
            "Check `url`, your network and any proxy, and that the server is running."
        };
        let detail = format!("cannot reach {}: {cause}", self.remote.origin);
        Failure { problem: Problem::new(Cause::Unreachable, detail, hint), may_have_run }
    }

    async fn refused(&self, response: &Response) -> Problem {
        let detail = format!("{} answered {}", self.remote.origin, response.status());
        let challenge =
            response.headers().get_all(WWW_AUTHENTICATE).iter().filter_map(|it| it.to_str().ok());
        let challenge = challenge.collect::<Vec<_>>().join(", ");
        let has_own_key = !self.remote.headers.is_empty();
        let wants_login = match response.status() {
            StatusCode::FORBIDDEN => challenge.contains("insufficient_scope"),
            _ => !has_own_key || challenge.contains("resource_metadata"),
        };
        match &self.remote.login {
            Some(login) if wants_login => {
                oauth::note_challenge(login, challenge).await.within(detail)
            }
            _ if has_own_key => {
                let hint = "Check that the key in its `headers` is current and has access.";
                Problem::new(Cause::Unauthorized, detail, hint)
            }
            _ => Problem::new(
                Cause::Unauthorized,
                detail,
                "Check your access, or give it a key in `headers`.",
            ),
        }
    }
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
