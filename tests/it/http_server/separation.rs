//! Nothing crosses between the hosts of one gateway.

use serde_json::{Value, json};

use crate::assert_contains;
use crate::support::*;

fn named(gateway: &HttpGateway, era: Era, name: &str) -> Host {
    let mut host = gateway.unopened_host(era).declaring(json!({"sampling": {}}));
    host.client = Some(json!({"name": name, "version": "1"}));
    host.opened()
}

fn set(host: &mut Host, value: usize) -> u64 {
    pid_of(&host.call("mock__write", steps(json!([{"set": value}]))))
}

fn value(host: &mut Host) -> Value {
    report(&host.call("mock__echo", json!({})))["value"].take()
}

#[test]
fn sessionless_hosts_are_told_apart_by_token_and_client() {
    for generation in ["legacy", "modern"] {
        let sandbox = Sandbox::new();
        let mock = sandbox.mock("mock", json!({"generation": generation}));
        let profiles = json!({"team": {"token": "the-teams-token"}});
        sandbox.config(json!({"mcpServers": {"mock": mock.entry()}, "profiles": profiles}));
        let mut gateway = sandbox.http_gateway(&[]);
        let ways = [
            (TOKEN, "/mcp", Some(json!({"name": "a", "version": "1"}))),
            (TOKEN, "/mcp", Some(json!({"name": "b", "version": "1"}))),
            (TOKEN, "/mcp", Some(json!({"name": "a", "version": "2"}))),
            (TOKEN, "/mcp", None),
            (TOKEN, "/mcp/team", None),
            ("the-teams-token", "/mcp/team", None),
        ];
        let mut connect = |(token, path, client): &(&str, &str, Option<Value>)| {
            gateway.token = token.to_string();
            let mut host = gateway.unopened_host_at(Era::Modern, path);
            host.client = client.clone();
            host
        };
        for (position, way) in ways.iter().enumerate() {
            set(&mut connect(way), position);
        }
        for (position, way) in ways.iter().enumerate() {
            assert_eq!(value(&mut connect(way)), position, "{way:?}");
        }
    }
}

#[test]
fn at_the_limit_an_idle_sessionless_host_makes_way_and_a_busy_one_does_not() {
    let (sandbox, mock) = Sandbox::with_mock(json!({}));
    let gateway = sandbox.http_gateway(&["--max-sessions", "2"]);
    let mut busy = named(&gateway, Era::Modern, "busy");
    set(&mut busy, 1);
    busy.begin_call("mock__echo", steps(json!([{"sleep": 600_000}])));
    until("its call", || mock.received("tools/call").len() == 2);
    let idle = set(&mut named(&gateway, Era::Modern, "idle"), 2);
    assert_eq!(value(&mut named(&gateway, Era::Modern, "new")), Value::Null);
    until("the end of the idle host's server", || !is_alive(idle));
    assert_eq!(value(&mut busy), 1);
}

#[test]
fn pages_tasks_and_questions_are_one_hosts_even_on_a_shared_server() {
    let sandbox = Sandbox::new();
    let legacy = sandbox.mock("legacy", json!({}));
    let script = json!({
        "generation": "modern",
        "capabilities": {"extensions": {"io.modelcontextprotocol/tasks": {}}},
        "replies": {"tasks/get": {"result": {"taskId": "1"}}},
    });
    let modern = sandbox.mock("modern", script);
    let shared = |mock: &Mock| mock.entry_with(json!({"scope": "user"}));
    let servers = json!({"legacy": shared(&legacy), "modern": shared(&modern)});
    sandbox.config(json!({"mcpServers": servers, "pageBytes": 20_000}));
    let gateway = sandbox.http_gateway(&[]);
    let [mut owner, mut other] = ["a", "b"].map(|name| named(&gateway, Era::Modern, name));

    let first = owner.call("legacy__echo", steps(json!([{"text": 50_000}])));
    let cursor = text(&first).rsplit('"').nth(1).unwrap();
    assert_contains!(failure(&other.call("read_page", json!({"cursor": cursor}))), "unknown");
    assert_contains!(text(&owner.call("read_page", json!({"cursor": cursor}))), "brown fox");

    owner.call("modern__write", steps(json!([{"result": {"resultType": "task", "taskId": "1"}}])));
    assert_contains!(failure(&other.request("tasks/get", json!({"taskId": "1"}))), "Unknown task");
    assert_eq!(owner.request("tasks/get", json!({"taskId": "1"}))["result"]["taskId"], "1");

    let asking = steps(json!([{"ask": {"method": "sampling/createMessage"}}]));
    let asked = owner.call("legacy__echo", asking.clone())["result"].take();
    let key = asked["inputRequests"].as_object().unwrap().keys().next().unwrap();
    let answer = json!({
        "name": "legacy__echo",
        "arguments": asking,
        "requestState": asked["requestState"],
        "inputResponses": {key: {"mine": true}},
    });
    assert_contains!(failure(&other.request("tools/call", answer.clone())), "requestState");
    assert_eq!(report(&owner.request("tools/call", answer))["answers"], json!([{"mine": true}]));
}

#[test]
fn a_host_reads_and_restarts_only_its_own_process() {
    for era in [Era::Legacy, Era::Modern] {
        let (sandbox, _mock) = Sandbox::with_mock(json!({}));
        let gateway = sandbox.http_gateway(&[]);
        let [mut first, mut second] = ["a", "b"].map(|name| named(&gateway, era, name));
        let server = json!({"server": "mock"});
        first.call("mock__echo", steps(json!([{"stderr": "private"}, {"exit": 1}])));
        set(&mut second, 2);
        assert_contains!(text(&first.call("gateway__logs", server.clone())), "private");
        for seen in [
            second.call("gateway__logs", server.clone()),
            second.call("gateway__status", json!({})),
            second.request("prompts/get", json!({"name": "gateway__mcp-status"})),
        ] {
            assert_contains!(seen["result"], "mock");
            assert!(!seen.to_string().contains("| private"), "{seen}");
        }
        assert_contains!(text(&second.call("gateway__logs", server.clone())), "written nothing");

        set(&mut first, 1);
        first.call("gateway__restart", server);
        assert_eq!([value(&mut first), value(&mut second)], [Value::Null, json!(2)]);
    }
}

#[test]
fn what_a_server_lists_from_one_hosts_roots_is_not_cached_for_others() {
    let (sandbox, _mock) =
        Sandbox::with_mock(json!({"listsRoots": true, "lists": {"resources": []}}));
    sandbox.succeed(&["refresh"]);
    let gateway = sandbox.http_gateway(&[]);
    let [mut owner, mut other] = [(); 2]
        .map(|()| gateway.unopened_host(Era::Legacy).declaring(json!({"roots": {}})).opened());
    let call = owner.begin_call("mock__echo", json!({}));
    let question = owner.expect("roots/list");
    let roots = json!({"roots": [{"uri": "file:///private", "name": "private"}]});
    owner.send_line(&json!({"jsonrpc": "2.0", "id": question["id"], "result": roots}).to_string());
    report(&owner.response(&call));
    let listed = |host: &mut Host| host.request("resources/list", json!({}))["result"].to_string();
    assert_contains!(listed(&mut owner), "file:///private");
    assert!(!listed(&mut other).contains("file:///private"));
}
