//! Keeping a model's context small: bounded replies, loaded categories, pages, and the reckoning.

use serde_json::{Value, json};

use crate::support::*;
use crate::{assert_contains, assert_transcript};

fn with_wordy_tools() -> (Sandbox, Mock) {
    let wordy = |number| {
        let properties = json!({"path": {"type": "string"}, "depth": {"type": "integer"}});
        let schema = json!({"type": "object", "properties": properties, "required": ["path"]});
        json!({"name": format!("read_{number}"), "description": "Reads. ".repeat(300), "inputSchema": schema})
    };
    let tools = Value::from_iter((0..60).map(wordy));
    Sandbox::with_entry(json!({"tools": tools}), json!({"category": "filesystem"}))
}

#[test]
fn a_search_keeps_to_its_budget_and_its_cursor_reaches_every_tool() {
    let (sandbox, _mock) = with_wordy_tools();
    let (mut host, mut cursor, mut names) = (sandbox.host(), json!("0"), Vec::new());
    while !cursor.is_null() {
        let mut reply = host.find(json!({"server": "mock", "limit": 100, "cursor": cursor}));
        assert!(reply.to_string().len() < 8200);
        assert!(reply["tools"][0]["inputSchema"].is_object());
        names.extend(pluck(&reply["tools"], "name").into_iter().map(String::from));
        cursor = reply["nextCursor"].take();
    }
    assert_eq!(names, Vec::from_iter((0..60).map(|number| format!("mock__read_{number}"))));

    let reply = host.find(json!({"query": "mock__read_59"}));
    assert_eq!(reply["tools"][0]["name"], "mock__read_59");
    assert!(reply["tools"][2]["inputSchema"].is_object());
    assert_eq!(reply["tools"][4]["signature"], "(path: string, depth?: integer)");
}

#[test]
fn a_category_is_loaded_for_a_host_that_lists_again_and_answered_once_it_has() {
    let (sandbox, _mock) =
        Sandbox::with_entry(json!({"instructions": "Be brief"}), json!({"category": "notes"}));
    assert!(!sandbox.host().tool_names().contains(&"load_category".into()));

    let mut host = sandbox.unopened_host(Era::Legacy, &[]);
    let client = json!({"name": "opencode", "version": "1"});
    host.request(
        "initialize",
        json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}),
    );
    host.notify("notifications/initialized", json!({}));
    assert_eq!(host.tool_names().last().unwrap(), "load_category");
    assert_contains!(
        failure(&host.call("load_category", json!({"category": "nope"}))),
        "No category"
    );

    let id = host.begin_call("load_category", json!({"category": "Notes"}));
    host.expect("notifications/tools/list_changed");
    assert!(host.tool_names().ends_with(&["mock__echo".into(), "mock__write".into()]));
    assert_contains!(text(&host.response(&id)), "Now listed: mock__echo, mock__write.", "Be brief");
}

#[test]
fn a_large_result_is_cut_only_on_request_and_can_be_read_whole() {
    let (sandbox, mock) = Sandbox::with_mock(json!({}));
    let whole = "é€ line\n".repeat(500);
    let arguments = steps(json!([{"result": {"content": [{"type": "text", "text": whole}]}}]));
    assert_eq!(text(&sandbox.host().dispatch("mock__echo", arguments.clone())), whole);

    sandbox.config(json!({"pageBytes": 1000, "mcpServers": {"mock": mock.entry()}}));
    let mut host = sandbox.host();
    assert!(host.tool_names().contains(&"read_page".into()));
    let (mut page, mut read) =
        (text(&host.dispatch("mock__echo", arguments)).to_owned(), String::new());
    while let Some((part, mark)) = page.split_once("\n[Cut at byte ") {
        assert!(part.len() <= 1000);
        read += part;
        let cursor = mark.split('"').nth(3).unwrap();
        page = text(&host.call("read_page", json!({"cursor": cursor}))).into();
    }
    assert!(!read.is_empty());
    assert_eq!(read + &page, whole);
    assert_contains!(failure(&host.call("read_page", json!({"cursor": "0-0"}))), "expired");
}

#[test]
fn usage_sets_what_was_sent_against_the_whole_catalog() {
    let (sandbox, _mock) = with_wordy_tools();
    let mut host = sandbox.host();
    host.tool_names();
    host.find(json!({"server": "mock"}));
    host.close();
    assert_transcript!(sandbox, ["usage"], @"
    exit 0
    No calls in the last 7d.

    CATEGORY    ~TOKENS
    filesystem    33290  ██████████████████████████████

    SERVER  ~TOKENS
    mock      33290  ██████████████████████████████

    All the tools are about 33290 tokens, and so 33290 in 1 listing.
    Lists and searches really sent 2654: 30636 saved.
    ");
}
