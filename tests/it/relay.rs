//! What a host sends arrives, and what a server says comes back.

use serde_json::{Value, json};

use crate::assert_contains;
use crate::support::*;

/// Valid JSON that a typed decoder would reject or change.
const AWKWARD: &str = r#"{"z":1,"a":[1.10,1e2,1e400,-0,9007199254740993,123456789012345678901234567890], "lone":"\ud83d","\u00e9\udead":"\/"}"#;

#[test]
fn payloads_arrive_byte_for_byte_directly_and_through_call_tool() {
    let deep = format!("{}{}", "[".repeat(500), "]".repeat(500));
    let result = format!(
        r#"{{"zeta":{AWKWARD},"content":[{{"type":"hologram","annotations":{{"priority":0.60,"audience":["system"]}}}}],"deep":{deep},"isError":false}}"#
    );
    let arguments = format!(r#"{{"odd":{AWKWARD},"steps":[{{"result":{}}}]}}"#, json!(result));
    let (sandbox, mock) = Sandbox::with_mock(json!({}));
    let mut host = sandbox.host();
    let direct = format!(r#""name":"mock__echo","arguments":{arguments}"#);
    let dispatched =
        format!(r#""name":"call_tool","arguments":{{"tool":"echo","arguments":{arguments}}}"#);
    for (id, call) in [("18446744073709551616", direct), (r#""\ud83d""#, dispatched)] {
        let params =
            |call: &str| format!(r#"{{{call},"future":{AWKWARD},"_meta":{{"x/y":1.50}}}}"#);
        host.send_line(&format!(
            r#"{{"id":{id},"method":"tools/call","params":{},"jsonrpc":"2.0"}}"#,
            params(&call)
        ));
        let line = host.line(|line| line.contains(id));
        assert_eq!(line, format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#));
        let sent = params(&format!(r#""name":"echo","arguments":{arguments}"#));
        assert_contains!(mock.journal().lines().last().unwrap(), &sent);
    }
}

#[test]
fn definitions_arrive_byte_for_byte_from_the_server_and_from_the_cache() {
    let rest = format!(
        r#","inputSchema":{{"type":"object","x":{AWKWARD}}},"execution":{{}},"future":{AWKWARD}}}"#
    );
    let (sandbox, mock) =
        Sandbox::with_mock(json!({"tools": [format!(r#"{{"name":"odd"{rest}"#)]}));
    for _ in ["cold", "warm"] {
        let mut host = sandbox.host_with(Era::Legacy, &["--expose", "direct"]);
        host.send("tools/list", json!({}));
        assert_contains!(
            host.line(|line| line.contains("\"tools\"")),
            &format!(r#"{{"name":"mock__odd"{rest}"#)
        );
        assert_contains!(text(&host.call("find_tools", json!({"query": "odd"}))), AWKWARD);
    }
    assert_eq!(mock.launches().len(), 1);
}

#[test]
fn a_servers_error_keeps_its_code_and_data() {
    let (sandbox, _mock) = Sandbox::with_mock(json!({}));
    let error = json!({"code": 7, "message": "no", "data": {"why": [1]}, "future": true});
    let mut host = sandbox.host();
    assert_eq!(host.call("echo", steps(json!([{"error": error}])))["error"], error);
    assert_eq!(host.dispatch("echo", steps(json!([{"error": error}])))["error"], error);
}

#[test]
fn hosts_may_open_with_any_revision() {
    let (sandbox, _mock) = Sandbox::with_mock(json!({}));
    for (asked, offered) in [
        ("2024-11-05", "2024-11-05"),
        ("2025-03-26", "2025-03-26"),
        ("2025-06-18", "2025-06-18"),
        ("2025-11-25", "2025-11-25"),
        ("2099-01-01", "2025-11-25"),
    ] {
        let mut host = sandbox.unopened_host(Era::Legacy, &[]);
        host.version = asked;
        let mut host = host.opened();
        assert_eq!(host.greeting["protocolVersion"], offered);
        assert_eq!(report(&host.call("mock__echo", json!({})))["tool"], "echo");
    }
    let mut host = sandbox.host_with(Era::Modern, &[]);
    assert_eq!(host.greeting["supportedVersions"][0], "2026-07-28");
    assert_eq!(host.dispatch("mock__echo", json!({}))["result"]["resultType"], "complete");
    host.version = "2099-01-01";
    assert_eq!(host.request("tools/list", json!({}))["error"]["code"], -32022);
}

#[test]
fn a_quick_call_overtakes_a_slow_one_and_ids_keep_their_type() {
    let (sandbox, mock) = Sandbox::with_mock(json!({}));
    let mut host = sandbox.host();
    let slow = json!({"name": "write", "arguments": steps(json!([{"sleep": 600_000}]))});
    host.send_as(&json!(1), "tools/call", slow.clone());
    mock.wait_for("tools/call");
    host.send_as(&json!("1"), "tools/call", json!({"name": "echo"}));
    assert_eq!(report(&host.response(&json!("1")))["tool"], "echo");
    host.send_as(&json!(1), "tools/call", slow);
    assert_contains!(failure(&host.response(&json!(1))), "in flight");
}

#[test]
fn a_cancel_reaches_the_server_under_its_own_id_and_the_late_reply_is_dropped() {
    let (sandbox, mock) = Sandbox::with_mock(json!({}));
    let mut host = sandbox.unopened_host(Era::Legacy, &[]).declaring(json!({"roots": {}})).opened();
    let id = host.begin_call("write", steps(json!([{"ask": {"method": "roots/list"}}])));
    let question = host.expect("roots/list");
    host.notify("notifications/cancelled", json!({"requestId": id}));
    assert_eq!(
        mock.wait_for("notifications/cancelled")["params"]["requestId"],
        mock.wait_for("tools/call")["id"]
    );
    host.send_line(
        &json!({"jsonrpc": "2.0", "id": question["id"], "result": {"roots": []}}).to_string(),
    );
    until("the answer", || !mock.entries("result").is_empty());
    assert_eq!(report(&host.call("echo", json!({})))["pid"], mock.launches()[0]);
    assert!(host.unread.is_empty(), "{:?}", host.unread);
}

#[test]
fn progress_puts_off_the_timeout_up_to_a_cap_and_a_timeout_cancels() {
    let (sandbox, mock) =
        Sandbox::with_entry(json!({}), json!({"timeout": "2s", "maxTimeout": "4s"}));
    let mut host = sandbox.host();
    let mut begin = |ticks: u64, token: &str| {
        let ticking: Vec<_> = (0..ticks)
            .flat_map(|tick| [json!({"sleep": 100}), json!({"progress": tick})])
            .collect();
        let arguments = json!({"tool": "echo", "arguments": steps(ticking.into())});
        host.send(
            "tools/call",
            json!({"name": "call_tool", "arguments": arguments, "_meta": {"progressToken": token}}),
        )
    };
    let (finishing, endless) = (begin(23, "a"), begin(600, "b"));
    let silent = host.begin_call("echo", steps(json!([{"sleep": 600_000}])));
    assert_eq!(report(&host.response(&finishing))["tool"], "echo");
    assert_eq!(
        host.unread.iter().filter(|line| line.contains(r#""progressToken":"a""#)).count(),
        23
    );
    assert_contains!(failure(&host.response(&silent)), "timed out after 2s", "`timeout`");
    assert_contains!(failure(&host.response(&endless)), "timed out after 4s", "`maxTimeout`");
    until("both cancels", || mock.received("notifications/cancelled").len() == 2);
}

#[test]
fn a_burst_of_progress_arrives_whole_and_in_order() {
    let (sandbox, _mock) = Sandbox::with_mock(json!({}));
    let mut host = sandbox.host();
    let burst: Vec<_> = (0..2000).map(|tick| json!({"progress": tick})).collect();
    host.request(
        "tools/call",
        json!({"name": "echo", "arguments": steps(burst.into()), "_meta": {"progressToken": 1}}),
    );
    let progress = |line: &String| {
        serde_json::from_str::<Value>(line).unwrap()["params"]["progress"].as_u64().unwrap()
    };
    assert!(host.unread.iter().map(progress).eq(0..2000));
}

#[test]
fn noise_from_either_side_costs_nothing_else() {
    let (sandbox, _mock) = Sandbox::with_mock(json!({"isNoisy": true}));
    let mut host = sandbox.host();
    for (line, code) in
        [("not json", -32700), ("[]", -32600), (r#"{"id":{},"method":"ping"}"#, -32600)]
    {
        host.send_line(line);
        assert_eq!(host.response(&Value::Null)["error"]["code"], code, "{line}");
    }
    assert_eq!(report(&host.call("echo", json!({})))["tool"], "echo");
    let check = sandbox.check_of("mock");
    assert_eq!(check["status"], "warn");
    assert_contains!(check["detail"], "not MCP messages");
}

#[test]
fn requests_piped_in_are_answered_before_a_clean_exit() {
    let (sandbox, mock) = Sandbox::with_mock(json!({"startDelay": 200}));
    let mut host = sandbox.unopened_host(Era::Legacy, &[]);
    let id = host.begin_call("mock__echo", json!({}));
    assert_eq!(host.close(), Some(0));
    assert_eq!(report(&host.response(&id))["tool"], "echo");
    assert!(!is_alive(mock.launches()[0]));
}

#[test]
fn a_remote_server_gets_its_headers_and_may_answer_in_either_form() {
    for answers_json in [false, true] {
        let script =
            json!({"http": {"authorization": "Bearer sesame", "answersJson": answers_json}});
        let headers = json!({"Authorization": "Bearer ${TOKEN}", "X-Optional": "${UNSET:-}"});
        let (mut sandbox, mock) = Sandbox::with_entry(script, json!({"headers": headers}));
        sandbox.set("TOKEN", "sesame");
        let mut host = sandbox.host();
        let sent = &report(&host.dispatch("mock__echo", json!({})))["headers"];
        assert_eq!(
            (&sent["mcp-protocol-version"], sent.get("x-optional")),
            (&json!("2025-11-25"), None)
        );
        host.close();
        assert_eq!(mock.entries("http").last().unwrap()["http"], "DELETE");
    }
}
