//! An authorization server beside the mock, whose refresh tokens work only once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use serde_json::{Value, json};

use super::server::Server;

#[derive(Default)]
struct Issued {
    count: u32,
    /// The scopes of each code and token that is still good.
    codes: HashMap<String, String>,
    access: HashMap<String, String>,
    refresh: HashMap<String, String>,
}

static ISSUED: Mutex<Option<Issued>> = Mutex::new(None);

fn with_issued<T>(work: impl FnOnce(&mut Issued) -> T) -> T {
    work(ISSUED.lock().unwrap().get_or_insert_default())
}

pub fn routes() -> Router<Arc<Server>> {
    let resource = async |headers: HeaderMap| {
        respond(
            json!({"resource": origin(&headers) + "/mcp", "authorization_servers": [origin(&headers)]}),
        )
    };
    Router::new()
        .route("/resource", get(resource))
        .route("/.well-known/oauth-authorization-server", get(metadata))
        .route("/register", post(register))
        .route("/authorize", get(authorize))
        .route("/token", post(token))
        .route("/expire", get(async || with_issued(|issued| issued.access.clear())))
        .route(
            "/revoke",
            get(async || {
                with_issued(|issued| (issued.access, issued.refresh) = Default::default())
            }),
        )
}

/// The refusal of a request that lacks a good token. The tool `write` needs the scope `write`.
pub fn refusal(headers: &HeaderMap, body: &str) -> Option<Response> {
    let token =
        headers.get(header::AUTHORIZATION).and_then(|it| it.to_str().ok()?.strip_prefix("Bearer "));
    let (status, details) = match with_issued(|issued| issued.access.get(token?).cloned()) {
        None => (StatusCode::UNAUTHORIZED, r#"scope="read""#),
        Some(scopes) if body.contains(r#""name":"write""#) && !scopes.contains("write") => {
            (StatusCode::FORBIDDEN, r#"error="insufficient_scope", scope="write""#)
        }
        Some(_) => return None,
    };
    let challenge =
        format!(r#"Bearer {details}, resource_metadata="{}/resource""#, origin(headers));
    Some((status, [(header::WWW_AUTHENTICATE, challenge)]).into_response())
}

async fn metadata(headers: HeaderMap) -> Response {
    let at = |path| origin(&headers) + path;
    respond(json!({
        "issuer": at(""),
        "authorization_endpoint": at("/authorize"),
        "token_endpoint": at("/token"),
        "registration_endpoint": at("/register"),
        "response_types_supported": ["code"],
        "code_challenge_methods_supported": ["S256"],
    }))
}

async fn register(State(server): State<Arc<Server>>, body: String) -> Response {
    let client: Value = serde_json::from_str(&body).unwrap();
    server.record(&json!({"registered": client}).to_string());
    respond(
        json!({"client_id": "dynamic", "client_secret": "SECRET-client", "redirect_uris": client["redirect_uris"]}),
    )
}

async fn authorize(State(server): State<Arc<Server>>, uri: Uri) -> Redirect {
    let asked = form(uri.query().unwrap());
    server.record(&json!({"authorized": asked}).to_string());
    with_issued(|issued| issued.codes.insert("code".into(), asked["scope"].clone()));
    Redirect::to(&format!("{}?code=code&state={}", asked["redirect_uri"], asked["state"]))
}

async fn token(State(server): State<Arc<Server>>, headers: HeaderMap, body: String) -> Response {
    let sent = form(&body);
    let names: Vec<_> = headers.keys().map(|name| name.as_str()).collect();
    server.record(&json!({"token": sent, "headers": names}).to_string());
    // Long enough for a second refresh to overlap, if nothing prevents it.
    super::steps::sleep(100).await;
    with_issued(|issued| {
        let scopes = match sent.get("refresh_token") {
            Some(token) => issued.refresh.remove(token),
            None => issued.codes.remove(&sent["code"]),
        };
        let Some(scopes) = scopes else {
            return (StatusCode::BAD_REQUEST, respond(json!({"error": "invalid_grant"})))
                .into_response();
        };
        issued.count += 1;
        let [access, refresh] =
            ["access", "refresh"].map(|kind| format!("SECRET-{kind}-{}", issued.count));
        issued.access.insert(access.clone(), scopes.clone());
        issued.refresh.insert(refresh.clone(), scopes);
        respond(
            json!({"access_token": access, "refresh_token": refresh, "token_type": "Bearer", "expires_in": 3600}),
        )
    })
}

fn form(encoded: &str) -> HashMap<String, String> {
    url::form_urlencoded::parse(encoded.as_bytes()).into_owned().collect()
}

fn origin(headers: &HeaderMap) -> String {
    format!("http://{}", headers[header::HOST].to_str().unwrap())
}

fn respond(body: Value) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}
