//! Who may reach the server at all.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use super::{Server, reply};
use crate::config::Secret;

/// Load balancers and orchestrators probe these, and have no token.
const OPEN_ROUTES: [&str; 2] = ["/healthz", "/readyz"];

pub struct Access {
    /// `None` lets anyone in who can reach the port.
    pub token: Option<Secret>,
    pub is_loopback: bool,
    /// Names by which the server may be called, beside `localhost`.
    pub hosts: Vec<String>,
    /// Web origins that may call it from a browser.
    pub origins: Vec<String>,
}

pub async fn check(State(server): State<Arc<Server>>, request: Request, next: Next) -> Response {
    let (access, headers) = (&server.access, request.headers());
    let origin = headers.get(header::ORIGIN).filter(|origin| access.is_listed(origin)).cloned();
    let mut response = if let Err(reason) = access.check_site(headers) {
        reply::refusal(StatusCode::FORBIDDEN, reason)
    } else if request.method() == Method::OPTIONS && origin.is_some() {
        let asked = headers.get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
        let asked = asked.map(|asked| [(header::ACCESS_CONTROL_ALLOW_HEADERS, asked)]);
        (
            asked,
            [(header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, DELETE")],
            StatusCode::NO_CONTENT,
        )
            .into_response()
    } else if !OPEN_ROUTES.contains(&request.uri().path()) && !access.admits(headers) {
        let refusal = reply::refusal(
            StatusCode::UNAUTHORIZED,
            "Send the gateway's token as `Authorization: Bearer …`",
        );
        ([(header::WWW_AUTHENTICATE, r#"Bearer realm="gateway""#)], refusal).into_response()
    } else {
        next.run(request).await
    };
    if let Some(origin) = origin {
        let headers = response.headers_mut();
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers.insert(
            header::ACCESS_CONTROL_EXPOSE_HEADERS,
            HeaderValue::from_static("mcp-session-id"),
        );
        headers.insert(header::VARY, HeaderValue::from_static("origin"));
    }
    server.metrics.count_response(response.status());
    response
}

impl Access {
    /// A web page can point a name of its own at this address, but cannot hide that name.
    fn check_site(&self, headers: &HeaderMap) -> Result<(), &'static str> {
        let host =
            headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let is_ours = |name: &str| {
            is_loopback(name)
                || (!self.is_loopback && address(name).is_some())
                || self.hosts.iter().any(|allowed| allowed.eq_ignore_ascii_case(name))
        };
        if !host.is_some_and(|host| is_ours(host.host())) {
            return Err("This `Host` is not allowed; see --allow-host");
        }
        let is_local = |origin: &HeaderValue| {
            let url = origin.to_str().ok().and_then(|origin| url::Url::parse(origin).ok());
            self.is_loopback && url.is_some_and(|url| url.host_str().is_some_and(is_loopback))
        };
        let is_allowed =
            headers.get_all(header::ORIGIN).iter().all(|it| self.is_listed(it) || is_local(it));
        is_allowed.then_some(()).ok_or("This `Origin` is not allowed; see --allow-origin")
    }

    fn is_listed(&self, origin: &HeaderValue) -> bool {
        self.origins
            .iter()
            .any(|it| it.trim_end_matches('/').as_bytes().eq_ignore_ascii_case(origin.as_bytes()))
    }

    fn admits(&self, headers: &HeaderMap) -> bool {
        let sent =
            headers.get(header::AUTHORIZATION).and_then(|it| it.to_str().ok()?.split_once(' '));
        let sent = sent
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, token)| token.trim());
        let matches = |token: &Secret| {
            sent.is_some_and(|sent| sent.as_bytes().ct_eq(token.expose().as_bytes()).into())
        };
        self.token.as_ref().is_none_or(matches)
    }
}

fn is_loopback(name: &str) -> bool {
    name.eq_ignore_ascii_case("localhost")
        || address(name).is_some_and(|address| address.is_loopback())
}

fn address(name: &str) -> Option<IpAddr> {
    name.trim_matches(['[', ']']).parse().ok()
}
