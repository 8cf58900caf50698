//! `gateway serve --http`

mod separation;

use std::os::unix::fs::PermissionsExt;

use reqwest::Method;
use serde_json::{Value, json};

use crate::assert_contains;
use crate::support::*;

fn request(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
}

fn initialize() -> Value {
    request("initialize", json!({"protocolVersion": "2025-11-25", "capabilities": {}}))
}

#[test]
fn every_route_refuses_a_foreign_site_and_all_but_the_probes_want_the_token() {
    let (sandbox, _mock) = Sandbox::with_mock(json!({}));
    let gateway = sandbox.http_gateway(&[
        "--allow-host",
        "mcp.example",
        "--allow-origin",
        "https://app.example",
    ]);
    for route in ["/mcp", "/healthz", "/readyz", "/metrics", "/other"] {
        for foreign in [
            ("host", "evil.example"),
            ("host", "localhost.evil.example"),
            ("origin", "https://evil.example"),
            ("origin", "null"),
        ] {
            assert_eq!(gateway.get(route, &[foreign]).status, 403, "{route} {foreign:?}");
        }
        for wrong in ["", "Bearer wrong", TOKEN] {
            let expected = if route.ends_with('z') { 200 } else { 401 };
            assert_eq!(gateway.get(route, &[("authorization", wrong)]).status, expected, "{route}");
        }
    }
    for allowed in
        [("host", "MCP.example:443"), ("host", "localhost"), ("origin", "http://localhost:6274")]
    {
        assert_eq!(gateway.post(&[allowed], initialize()).status, 200, "{allowed:?}");
    }
    let preflight = perform(gateway.prepare(
        Method::OPTIONS,
        "/mcp",
        &[("origin", "https://app.example"), ("authorization", "")],
    ));
    assert_eq!(preflight.headers["access-control-allow-origin"], "https://app.example");
    assert_eq!(gateway.post(&[("content-type", "text/plain")], initialize()).status, 415);
}

#[test]
fn a_generated_token_is_private_and_kept_and_no_auth_is_for_loopback_only() {
    let (mut sandbox, _mock) = Sandbox::with_mock(json!({}));
    sandbox.set("GATEWAY_TOKEN", "");
    let file = "home/.local/state/gateway/http-token";
    drop(sandbox.http_gateway(&[]));
    let token = sandbox.read(file);
    let mut gateway = sandbox.http_gateway(&[]);
    assert!(gateway.banner.ends_with(file) && !gateway.banner.contains(&token));
    assert_eq!(sandbox.path(file).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(gateway.post(&[], initialize()).status, 401);
    gateway.token = token;
    assert_eq!(gateway.post(&[], initialize()).status, 200);

    assert_eq!(
        sandbox.http_gateway(&["--no-auth"]).post(&[("authorization", "")], initialize()).status,
        200
    );
    assert_eq!(sandbox.run(&["serve", "--http", "0.0.0.0:0", "--no-auth"]).status, 2);
}

#[test]
fn sessions_have_their_own_servers_unless_the_scope_shares_them() {
    for (scope, is_shared) in [("session", false), ("user", true)] {
        let (sandbox, _mock) = Sandbox::with_entry(json!({}), json!({"scope": scope}));
        let gateway = sandbox.http_gateway(&[]);
        let [mut first, mut second] = [(); 2].map(|()| gateway.host(Era::Legacy));
        first.call("mock__write", steps(json!([{"set": 1}])));
        second.call("mock__write", steps(json!([{"set": 2}])));
        assert_eq!(report(&first.call("echo", json!({})))["value"], if is_shared { 2 } else { 1 });
    }
}

#[test]
fn hosts_that_use_the_same_id_and_token_get_their_own_replies() {
    let (sandbox, _mock) = Sandbox::with_entry(json!({}), json!({"scope": "user"}));
    let gateway = sandbox.http_gateway(&[]);
    let mut hosts = [Era::Legacy, Era::Legacy, Era::Modern].map(|era| gateway.host(era));
    assert_own_replies(&mut hosts);
}

#[test]
fn abandoned_sessions_are_capped_and_expire_but_a_busy_one_is_spared() {
    let (sandbox, mock) = Sandbox::with_mock(json!({}));
    sandbox.succeed(&["refresh"]);
    let gateway = sandbox.http_gateway(&["--max-sessions", "20", "--session-timeout", "2s"]);
    let call = |session: &str, arguments: Value| {
        gateway.post(
            &[("mcp-session-id", session)],
            request("tools/call", json!({"name": "echo", "arguments": arguments})),
        )
    };
    let has_sessions = |count: usize| {
        gateway.get("/metrics", &[]).body.contains(&format!("gateway_http_sessions {count}\n"))
    };
    let busy = gateway.post(&[], initialize());
    std::thread::scope(|scope| {
        let long_call = scope.spawn(|| call(busy.session(), steps(json!([{"sleep": 4000}]))));
        mock.wait_for("tools/call");
        let abandoned: Vec<_> = (0..200).map(|_| gateway.post(&[], initialize())).collect();
        assert_eq!(call(abandoned[0].session(), json!({})).status, 404);
        assert!((1..=20).any(has_sessions));
        assert_eq!(report(&long_call.join().unwrap().json())["tool"], "echo");
    });
    until("the expiry", || has_sessions(0));
    assert_eq!(call(busy.session(), json!({})).status, 404);
    until("its server's end", || !is_alive(mock.launches()[1]));
}

#[test]
fn a_session_can_be_ended_and_is_required() {
    let (sandbox, _mock) = Sandbox::with_mock(json!({}));
    let gateway = sandbox.http_gateway(&[]);
    let opened = gateway.post(&[], initialize());
    let (session, ping) = ([("mcp-session-id", opened.session())], request("ping", json!({})));
    assert_eq!((gateway.post(&[], &ping).status, gateway.get("/mcp", &[]).status), (400, 405));
    assert_eq!(gateway.post(&session, &ping).json()["result"], json!({}));
    assert_eq!(gateway.post(&session, json!([ping])).json()[0]["id"], 1);
    assert_eq!(gateway.post(&[session[0], ("mcp-protocol-version", "1999")], &ping).status, 400);
    assert_eq!(gateway.post(&session, "{broken").json()["error"]["code"], -32700);
    assert_eq!(perform(gateway.prepare(Method::DELETE, "/mcp", &session)).status, 200);
    assert_eq!(gateway.post(&session, &ping).status, 404);
}

#[test]
fn routing_headers_are_checked_and_then_recomputed_after_renaming() {
    let schema = json!({"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}});
    let invalid =
        json!({"type": "object", "properties": {"n": {"type": "number", "x-mcp-header": "N"}}});
    let tools = json!([{"name": "query", "inputSchema": schema}, {"name": "invalid", "inputSchema": invalid}]);
    let (sandbox, _mock) =
        Sandbox::with_mock(json!({"generation": "modern", "http": {}, "tools": tools}));
    let gateway = sandbox.http_gateway(&[]);
    let own = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}});
    let call = request(
        "tools/call",
        json!({"name": "mock__query", "arguments": {"region": "é"}, "_meta": own}),
    );
    let right = [
        ("mcp-protocol-version", "2026-07-28"),
        ("mcp-method", "tools/call"),
        ("mcp-name", "mock__query"),
        ("mcp-param-region", "=?base64?w6k=?="),
        ("mcp-param-unknown", "kept"),
        ("traceparent", "00-1-2-01"),
    ];
    let sent = &report(&gateway.post(&right, &call).json())["headers"];
    for (name, value) in right {
        assert_eq!(sent[name], value.replace("mock__", ""));
    }
    assert_eq!(sent.get("authorization"), None, "a host's token must never go upstream");
    for wrong in right[..4].iter().flat_map(|(name, _)| [(*name, ""), (*name, "other")]) {
        let answer = gateway.post(&[&right[..], &[wrong]].concat(), &call);
        assert_eq!(
            (answer.status, &answer.json()["error"]["code"]),
            (400, &json!(-32020)),
            "{wrong:?}"
        );
    }

    let mut host = sandbox.host();
    assert_eq!(
        report(&host.dispatch("query", json!({"region": " x"})))["headers"]["mcp-param-region"],
        "=?base64?IHg=?="
    );
    assert_contains!(failure(&host.call("invalid", json!({}))), "x-mcp-header");
}

#[test]
fn metrics_count_calls_by_server_and_outcome() {
    let (sandbox, _mock) = Sandbox::with_mock(json!({}));
    let gateway = sandbox.http_gateway(&[]);
    let mut host = gateway.host(Era::Modern);
    host.call("echo", json!({}));
    host.dispatch("echo", steps(json!([{"result": {"content": [], "isError": true}}])));
    assert_contains!(
        gateway.get("/metrics", &[]).body,
        r#"gateway_tool_calls_total{server="mock",outcome="ok"} 1"#,
        r#"gateway_tool_calls_total{server="mock",outcome="error"} 1"#,
        r#"gateway_tool_call_duration_seconds_count{server="mock"} 2"#,
        r#"gateway_http_responses_total{status="200"} 3"#,
    );
}

#[test]
fn a_shutdown_lets_calls_finish_and_takes_no_new_ones() {
    let (sandbox, mock) = Sandbox::with_mock(json!({}));
    let mut gateway = sandbox.http_gateway(&[]);
    let mut host = gateway.unopened_host(Era::Legacy).declaring(json!({"sampling": {}})).opened();
    let id = host
        .begin_call("mock__echo", steps(json!([{"ask": {"method": "sampling/createMessage"}}])));
    let question = host.expect("sampling/createMessage");
    signal(gateway.process.id().into(), "TERM");
    until("draining", || gateway.get("/readyz", &[]).status == 503);
    assert_eq!(
        (gateway.get("/healthz", &[]).status, gateway.post(&[], initialize()).status),
        (200, 503)
    );
    host.send_line(
        &json!({"jsonrpc": "2.0", "id": question["id"], "result": {"late": true}}).to_string(),
    );
    assert_eq!(report(&host.response(&id))["answers"], json!([{"late": true}]));
    assert_eq!(gateway.process.wait().unwrap().code(), Some(0));
    assert!(!mock.launches().into_iter().any(is_alive));
}

#[test]
fn a_change_to_one_sessions_tools_is_that_sessions_alone() {
    let (sandbox, _mock) = Sandbox::with_mock(json!({}));
    let gateway = sandbox.http_gateway(&["--expose", "direct"]);
    let [mut changing, mut other] = [(); 2].map(|()| gateway.host(Era::Legacy));
    let change = json!([{"setTools": [tool("extra")]}, {"announce": {"method": "notifications/tools/list_changed"}}]);
    changing.call("mock__echo", steps(change));
    until("the change", || changing.tool_names() == ["mock__extra"]);
    assert_eq!(other.tool_names(), ["mock__echo", "mock__write"]);
    report(&other.call("mock__echo", json!({})));
    assert_eq!(report(&changing.call("mock__extra", json!({})))["tool"], "extra");
}
