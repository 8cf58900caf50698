//! The mock on a loopback port, whose URL it prints.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use axum::body::Body;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::any;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::mpsc::{self, UnboundedReceiver};

use super::script::Generation;
use super::server::{Context, Message, Out, Params, Server, VERSION_KEY, error};

/// The one stream of the HTTP+SSE transport.
static SINGLE_STREAM: Mutex<Option<Out>> = Mutex::new(None);

#[expect(clippy::print_stdout, reason = "this is how a test learns the port")]
pub async fn serve(server: Arc<Server>) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    println!("http://{}/mcp", listener.local_addr().unwrap());
    let routes = super::issuer::routes()
        .route("/mcp", any(endpoint))
        .route("/mcp/", any(endpoint))
        .route("/messages", any(messages))
        .route("/v1/models", any(super::model::list))
        .route("/v1/{*api}", any(super::model::answer));
    let listener =
        axum::serve::ListenerExt::tap_io(listener, |stream| drop(stream.set_nodelay(true)));
    axum::serve(listener, routes.layer(DefaultBodyLimit::disable()).with_state(server))
        .await
        .unwrap();
}

async fn endpoint(
    State(server): State<Arc<Server>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> Response {
    let http = server.script.http.as_ref().unwrap();
    let (out, outgoing) = mpsc::unbounded_channel();
    let context = context(out.clone(), &headers);
    let header = |name: &str| context.headers.get(name).map(String::as_str);
    server.record(&json!({"http": method.as_str(), "headers": context.headers}).to_string());
    if let Some(target) = &http.redirect {
        return Redirect::temporary(target).into_response();
    } else if http.adds_slash && uri.path() == "/mcp" {
        return Redirect::temporary("/mcp/").into_response();
    } else if http.authorization.is_some()
        && header("authorization") != http.authorization.as_deref()
    {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    if let Some(refusal) =
        http.uses_oauth.then(|| super::issuer::refusal(&headers, &body)).flatten()
    {
        return refusal;
    }
    match (method, http.is_sse, http.get_status) {
        (Method::GET, _, Some(status)) => {
            return (StatusCode::from_u16(status).unwrap(), "Hello").into_response();
        }
        (Method::GET, is_sse, None) => {
            server.listen_legacy(out.clone());
            *SINGLE_STREAM.lock().unwrap() = Some(out);
            return events(
                if is_sse { "event: endpoint\ndata: /messages\n\n" } else { ": open\n\n" },
                outgoing,
                None,
            );
        }
        (Method::POST, false, _) => drop(out),
        _ => return StatusCode::METHOD_NOT_ALLOWED.into_response(),
    }

    let message: Message = serde_json::from_str(&body).unwrap();
    let params: Params = serde_json::from_str(message.params.map_or("{}", |it| it.get())).unwrap();
    let id = message.id;
    let is_request = id.is_some() && message.method.is_some();
    let method = message.method.unwrap_or_default();
    let (session, status) = {
        let mut state = server.state.lock().unwrap();
        (format!("session-{}", state.session), if is_request { state.statuses.pop() } else { None })
    };
    let is_modern = params.meta.get(VERSION_KEY).is_some();
    let subject = if method == "resources/read" { &params.uri } else { &params.name };
    let is_mirrored = header("mcp-protocol-version") == params.meta[VERSION_KEY].as_str()
        && header("mcp-method") == Some(&method)
        && (subject.is_empty() || !subject.is_ascii() || header("mcp-name") == Some(subject))
        && server.headers_of(&params.name).iter().all(|name| header(name).is_some());
    let refuse = |status, code, text| {
        (status, format!(r#"{{"jsonrpc":"2.0","id":null,"error":{}}}"#, error(code, text)))
            .into_response()
    };
    match server.script.generation {
        _ if status.is_some() => {
            return (StatusCode::from_u16(status.unwrap_or(500)).unwrap(), "Try later")
                .into_response();
        }
        Generation::Legacy if is_modern => {
            return refuse(StatusCode::BAD_REQUEST, -32000, "No session");
        }
        _ if is_modern && !is_mirrored => {
            return refuse(StatusCode::BAD_REQUEST, -32020, "Header mismatch");
        }
        _ if !is_modern && method != "initialize" && header("mcp-session-id") != Some(&session) => {
            return StatusCode::NOT_FOUND.into_response();
        }
        _ => {}
    }

    let handling = tokio::spawn(server.clone().handle(body, context));
    if let Some((status, body)) = params.arguments.and_then(|arguments| arguments.http_answer) {
        let _ = handling.await;
        let body = body.replace("$ID", &id.unwrap_or_default().to_string());
        let status = StatusCode::from_u16(status).unwrap();
        return (status, [(header::LOCATION, "/mcp/")], body).into_response();
    }
    let mut response = if !is_request {
        let _ = handling.await;
        StatusCode::ACCEPTED.into_response()
    } else if http.answers_json && method != "subscriptions/listen" {
        let reply = { outgoing }.recv().await.unwrap();
        let pretty =
            serde_json::from_str(&reply).map_or(reply, |reply: Value| format!("{reply:#}\r\n"));
        ([(header::CONTENT_TYPE, "application/json")], pretty).into_response()
    } else {
        events("data:\n\n", outgoing, Some(Hangup { server: server.clone(), handling }))
    };
    if method == "initialize" {
        response.headers_mut().insert("mcp-session-id", session.parse().unwrap());
    }
    response
}

async fn messages(
    State(server): State<Arc<Server>>,
    headers: HeaderMap,
    body: String,
) -> StatusCode {
    let out = SINGLE_STREAM.lock().unwrap().clone().unwrap();
    tokio::spawn(server.handle(body, context(out, &headers)));
    StatusCode::ACCEPTED
}

fn context(out: Out, headers: &HeaderMap) -> Context {
    let text = |(name, value): (&header::HeaderName, &header::HeaderValue)| {
        (name.to_string(), value.to_str().unwrap().into())
    };
    Context { out, headers: headers.iter().map(text).collect() }
}

fn events(
    opening: &'static str,
    mut outgoing: UnboundedReceiver<String>,
    hangup: Option<Hangup>,
) -> Response {
    let lines = stream::poll_fn(move |context| {
        let _ = &hangup;
        outgoing.poll_recv(context)
    });
    let events = stream::iter([opening.into()])
        .chain(lines.map(|line| format!("event: message\ndata: {line}\n\n")));
    (
        [(header::CONTENT_TYPE, "text/event-stream")],
        Body::from_stream(events.map(Ok::<_, Infallible>)),
    )
        .into_response()
}

/// Records that the client closed a response's stream while its request was still running.
struct Hangup {
    server: Arc<Server>,
    handling: tokio::task::JoinHandle<()>,
}

impl Drop for Hangup {
    fn drop(&mut self) {
        if !self.handling.is_finished() {
            self.server.record(r#"{"hangup":true}"#);
        }
    }
}
