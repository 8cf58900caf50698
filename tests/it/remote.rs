//! Remote servers and their quirks.

use serde_json::json;

use crate::assert_contains;
use crate::support::*;

#[test]
fn an_expired_session_is_renewed_and_each_refused_call_is_sent_once_more() {
    let (sandbox, mock) = Sandbox::with_mock(json!({"http": {}}));
    let mut host = sandbox.host();
    host.call("echo", steps(json!([{"forgetSession": true}])));
    let ids: Vec<_> = (0..5).map(|_| host.begin_call("write", json!({}))).collect();
    ids.iter().for_each(|id| {
        assert_eq!(report(&host.response(id))["headers"]["mcp-session-id"], "session-1")
    });
    assert_eq!((mock.received("initialize").len(), mock.received("tools/call").len()), (2, 6));
}

#[test]
fn a_server_error_costs_one_call_and_is_not_retried() {
    let (sandbox, mock) = Sandbox::with_mock(json!({"http": {}}));
    let mut host = sandbox.host();
    host.call("echo", steps(json!([{"failRequests": [500]}])));
    assert_contains!(
        failure(&host.call("write", json!({}))),
        "500",
        "Try later",
        "outcome is unknown"
    );
    assert_eq!(report(&host.call("echo", json!({})))["tool"], "echo");
    assert_eq!(mock.received("tools/call").len(), 2);
}

#[test]
fn the_optional_stream_may_be_refused_in_any_way() {
    for status in [200, 400, 404, 405] {
        let (sandbox, mock) = Sandbox::with_mock(json!({"http": {"getStatus": status}}));
        let mut host = sandbox.host();
        assert_eq!(report(&host.call("echo", steps(json!([{"sleep": 300}]))))["tool"], "echo");
        assert_eq!(mock.entries("http").iter().filter(|it| it["http"] == "GET").count(), 1);
        assert_eq!(mock.received("initialize").len(), 1);
    }
}

#[test]
fn the_older_transport_is_detected_unless_the_entry_rules_it_out() {
    for (transport, works) in [(json!(null), true), (json!("sse"), true), (json!("http"), false)] {
        let (sandbox, _mock) =
            Sandbox::with_entry(json!({"http": {"isSse": true}}), json!({"type": transport}));
        assert_eq!(sandbox.run(&["tools", "call", "mock__echo"]).status == 0, works, "{transport}");
    }
}

#[test]
fn a_server_that_goes_away_is_unavailable_and_not_unknown() {
    let (sandbox, _mock) = Sandbox::with_mock(json!({"http": {}}));
    let mut host = sandbox.host();
    assert_contains!(
        failure(&host.call("echo", steps(json!([{"exit": 1}])))),
        "outcome is unknown"
    );
    assert_contains!(
        failure(&host.call("echo", json!({}))),
        "`mock` is unavailable",
        "cannot reach"
    );
}

#[test]
fn the_proxy_variables_are_honoured() {
    let mut sandbox = Sandbox::new();
    // A plain HTTP proxy is sent the whole URL, of which the mock reads only the path.
    let proxy = sandbox.mock("proxy", json!({"http": {}}));
    sandbox.servers(json!({"far": {"url": "http://far.invalid/mcp"}}));
    sandbox.set("HTTP_PROXY", proxy.url().replace("/mcp", ""));
    assert_eq!(sandbox.call("far__echo")["headers"]["host"], "far.invalid");
}
