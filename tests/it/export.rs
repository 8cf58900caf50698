//! `export-mcp` changes its own entry and nothing else.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;
use crate::{assert_contains, assert_transcript};

const FILE: &str = "project/.mcp.json";

fn exported(sandbox: &Sandbox) -> Value {
    serde_json::from_str::<Value>(&sandbox.read(FILE)).unwrap()["mcpServers"].clone()
}

#[test]
fn the_exported_entry_works_from_any_folder_with_a_bare_environment() {
    let mut sandbox = Sandbox::new();
    let mock = sandbox.mock("mock", json!({}));
    sandbox
        .write("project/my config.json", json!({"mcpServers": {"mock": mock.entry()}}).to_string());
    sandbox.set("GATEWAY_HOME", "../state");
    assert_transcript!(sandbox, ["export-mcp", ".mcp.json", "--config", "my config.json"], @"
    exit 0
    ✓ Wrote gateway to .mcp.json.
      Restart Claude Code to pick it up.
    ");

    let entry = &exported(&sandbox)["gateway"];
    let mut command = Command::new(entry["command"].as_str().unwrap());
    command.args(entry["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap()));
    command
        .env_clear()
        .env("GATEWAY_HOME", entry["env"]["GATEWAY_HOME"].as_str().unwrap())
        .current_dir("/");
    assert_eq!(
        report(&Host::over_stdio(command, Era::Legacy).opened().dispatch("echo", json!({})))["tool"],
        "echo"
    );
    assert!(!sandbox.contents("state/cache").is_empty());
}

#[test]
fn other_bytes_the_mode_and_a_symlink_survive_and_a_second_run_changes_nothing() {
    let (mut sandbox, _mock) = Sandbox::with_mock(json!({}));
    sandbox.set("TOKEN", "expanded");
    let (before, after) = (
        "\u{feff}{\r\n\t// ours\r\n\t\"mcpServers\": {\r\n\t\t\"a\": {\"args\": [], \"k\": \"${TOKEN}\"},\r\n",
        "\t},\r\n\t\"n\": 1.50,\r\n}",
    );
    let real = sandbox.write("real.json", format!("{before}{after}"));
    std::fs::set_permissions(&real, PermissionsExt::from_mode(0o640)).unwrap();
    std::os::unix::fs::symlink("../real.json", sandbox.path(FILE)).unwrap();

    let preview = sandbox.succeed(&["export-mcp", "--dry-run"]);
    assert_eq!(sandbox.read(FILE), format!("{before}{after}"));
    sandbox.succeed(&["export-mcp"]);
    let written = sandbox.read("real.json");
    assert_eq!(preview.trim_end(), written);
    let added = written.strip_prefix(before).and_then(|rest| rest.strip_suffix(after)).unwrap();
    assert_contains!(added, "\t\t\"gateway\": {\r\n");
    assert!(sandbox.path(FILE).is_symlink());
    assert_eq!(real.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert_contains!(sandbox.succeed(&["export-mcp"]), "already up to date");
    assert_eq!(sandbox.read("real.json"), written);
}

#[test]
fn a_file_that_cannot_be_understood_is_never_overwritten() {
    let (sandbox, _mock) = Sandbox::with_mock(json!({}));
    for (content, reason) in [
        (&b"{\n  \"mcpServers\": {\n    \"a\": {\"command\": \"x\"\n}"[..], ".mcp.json:"),
        (b"[]", ".mcp.json:1:1"),
        (br#"{"mcpServers": []}"#, "not an object"),
        (br#"{"mcpServers": {}, "mcpServers": {}}"#, "twice"),
        (b"{\"caf\xe9\": 1}", "not UTF-8"),
    ] {
        let path = sandbox.write(FILE, content);
        let run = sandbox.run(&["export-mcp", "--force"]);
        assert_eq!(run.status, 1);
        assert_contains!(run.stderr, reason);
        assert_eq!(std::fs::read(path).unwrap(), content);
    }
}

#[test]
fn our_own_entry_is_updated_in_place_and_anothers_needs_force() {
    let (sandbox, _mock) = Sandbox::with_mock(json!({}));
    let ours = json!({"command": "/old/gateway", "args": ["serve", "--config", "old.json", "--expose", "direct"], "alwaysLoad": true});
    sandbox.write(FILE, json!({"mcpServers": {"gateway": ours}}).to_string());
    sandbox.succeed(&["export-mcp", "--command", "gateway"]);
    assert_eq!(
        exported(&sandbox)["gateway"],
        json!({"command": "gateway", "args": ["serve", "--expose", "direct"], "alwaysLoad": true})
    );

    sandbox.write(FILE, r#"{"mcpServers": {"gateway": {"url": "https://theirs.invalid"}}}"#);
    assert_transcript!(sandbox, ["export-mcp"], @"
    exit 1
    --- stderr
    error: [ROOT]/project/.mcp.json already has a different entry called `gateway`
      → Rename that entry, or replace it with --force.
    ");
    sandbox.succeed(&["export-mcp", "--force", "--command", "gateway"]);
    assert_eq!(exported(&sandbox)["gateway"], json!({"command": "gateway", "args": ["serve"]}));
}

#[test]
fn servers_are_exported_with_their_placeholders() {
    let mut sandbox = Sandbox::new();
    let local = json!({"command": "sh", "args": ["${UNSET}"], "env": {"API_KEY": "${KEY}"}});
    let remote = json!({"type": "http", "url": "https://tickets.invalid/mcp", "headers": {"Authorization": "Bearer ${KEY}"}});
    sandbox.servers(
        json!({"local": local, "remote": remote, "off": {"command": "sh", "enabled": false}}),
    );
    sandbox.set("KEY", "the-real-secret");
    sandbox.succeed(&["export-mcp", "--servers"]);
    assert_eq!(exported(&sandbox), json!({"local": local, "remote": remote}));
}

#[test]
fn a_setting_that_the_host_has_no_word_for_is_refused() {
    let sandbox = Sandbox::new();
    let env_file = sandbox.write("home/.config/gateway/a.env", "A=1");
    for (key, entry) in [
        ("cwd", json!({"command": "sh", "cwd": "/"})),
        ("caFile", json!({"url": "https://a.invalid", "caFile": "a.pem"})),
        ("oauth", json!({"url": "https://a.invalid", "oauth": {"clientId": "me"}})),
        ("envFile", json!({"command": "sh", "envFile": "a.env"})),
    ] {
        sandbox.servers(json!({"a": entry}));
        assert_contains!(sandbox.run(&["export-mcp", "--servers"]).stderr, &format!("its `{key}`"));
    }
    let written = sandbox.json(&["export-mcp", "--servers", "--host", "vscode"]);
    assert_eq!(written["entries"]["a"]["envFile"], json!(env_file));
    sandbox.servers(json!({"a": {"command": "sh", "cwd": "${workspaceFolder}"}}));
    sandbox.succeed(&["export-mcp", "--servers"]);
}

#[test]
fn a_new_file_obeys_the_umask() {
    for (umask, mode) in [("077", 0o600), ("022", 0o644)] {
        let sandbox = Sandbox::new();
        let mut command = Command::new("sh");
        command.args(["-c", r#"umask $1; "$0" export-mcp"#, env!("CARGO_BIN_EXE_gateway"), umask]);
        command.env_clear().envs(&sandbox.env).current_dir(sandbox.path("project"));
        assert!(command.output().unwrap().status.success());
        assert_eq!(sandbox.path(FILE).metadata().unwrap().permissions().mode() & 0o777, mode);
    }
}
