//! `mcp-status`, `tools` and `refresh`.

use serde_json::json;

use crate::support::*;
use crate::{assert_contains, assert_transcript};

#[test]
fn status_launches_nothing_until_asked_to_probe() {
    let sandbox = Sandbox::new();
    let mock = sandbox.mock("mock", json!({"http": {}}));
    sandbox.servers(json!({
        "tickets": mock.entry_with(json!({"category": "projects"})),
        "db": {"command": "sh", "env": {"URL": "${DB_URL}"}},
        "context7": {"enabled": false},
    }));
    assert_eq!(sandbox.status_of("tickets")["state"], "not-probed");
    assert!(mock.entries("http").is_empty());
    assert_eq!(sandbox.run(&["mcp-status", "--probe"]).status, 1);
    assert_transcript!(sandbox, ["mcp-status"], @"
    exit 0
    Config  ~/.config/gateway/config.json

    SERVER    STATE          TOOLS  CATEGORY  RUNS
    tickets   ● ready            2  projects  http://[ADDRESS]
    db        ! missing key      -
    context7  ○ disabled         -  docs      https://mcp.context7.com

    db: DB_URL is not set
        → Set it in the environment, or add `DB_URL=…` to ~/.config/gateway/.env.

    1 of 2 servers ready, with 2 tools.
    ");
}

#[test]
fn tools_are_listed_searched_and_called_from_the_shell() {
    let schema = json!({"type": "object", "properties": {"zip": {"type": "string"}, "days": {"type": "integer"}}});
    let tools = json!([
        {"name": "forecast", "description": "Tells the weather\u{1b}]0;owned\u{7}\nMore", "inputSchema": schema, "annotations": {"readOnlyHint": true}},
        {"name": "git_commit", "description": "Records changes to the repository"},
    ]);
    let (sandbox, mock) = Sandbox::with_mock(json!({"tools": tools}));
    assert_transcript!(sandbox, ["tools", "list", "--server", "mock"], @"
    exit 0
    TOOL              CATEGORY   ACCESS  ~TOKENS  DESCRIPTION
    mock__forecast    utilities  read         32  Tells the weather�]0;owned�
    mock__git_commit  git        write        13  Records changes to the repository
    ");
    assert_eq!(
        servers_own(&sandbox.json(&["tools", "search", "record", "change"])),
        ["mock__git_commit"]
    );
    assert_eq!(pluck(&sandbox.json(&["tools", "list", "--category", "git"]), "server"), ["mock"]);

    for arguments in [&["zip=10115", "days=3"][..], &[r#"{"zip": "10115", "days": 3}"#]] {
        sandbox.succeed(&[&["tools", "call", "forecast"], arguments].concat());
        assert_eq!(
            mock.wait_for("tools/call")["params"]["arguments"],
            json!({"zip": "10115", "days": 3})
        );
    }
    let failing = steps(
        json!([{"result": {"content": [{"type": "text", "text": "No such city"}], "isError": true}}]),
    );
    let run = sandbox.run(&["tools", "call", "forecast", &failing.to_string()]);
    assert_eq!((run.status, &*run.stdout), (1, "No such city\n"));
    assert_transcript!(sandbox, ["tools", "call", "forcast"], @"
    exit 1
    --- stderr
    error: Unknown tool `forcast`. Did you mean mock__forecast? (-32602)
      → `gateway tools list --json` shows every tool and its schema.
    ");
}

#[test]
fn refresh_can_be_limited_to_one_server() {
    let sandbox = Sandbox::new();
    let (one, two) = (sandbox.mock("one", json!({})), sandbox.mock("two", json!({})));
    sandbox.servers(json!({"one": one.entry(), "second": two.entry()}));
    assert_eq!(
        sandbox.json(&["refresh", "second"]),
        json!({"servers": [{"name": "second", "state": "ready", "tools": 2}], "indexed": null})
    );
    assert!(one.launches().is_empty());
    assert_contains!(sandbox.run(&["refresh", "secnd"]).stderr, "Did you mean `second`?");
}

#[test]
fn wrong_usage_exits_2() {
    assert_eq!(Sandbox::new().run(&["serve", "--expose", "sideways"]).status, 2);
}

#[test]
#[cfg(target_os = "linux")]
fn a_command_that_cannot_write_its_output_fails() {
    let (sandbox, _mock) = Sandbox::with_mock(json!({}));
    for args in [&["config", "schema"][..], &["mcp-status", "--json"], &["tools", "list"]] {
        let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
        let output = sandbox.command(args).stdout(full).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{args:?}");
        assert_contains!(String::from_utf8_lossy(&output.stderr), "No space left");
    }
}
