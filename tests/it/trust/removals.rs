//! Taking something out of an approved project is an edit like any other.

use std::fs;

use serde_json::{Value, json};

use super::write_project;
use crate::support::project::*;
use crate::support::*;
use crate::{assert_contains, assert_transcript};

const SHARED: &str = "project/.gateway/config.json";

fn blocking(matcher: &str) -> Value {
    let hook = json!({"type": "command", "command": "echo No >&2; exit 2"});
    json!({"hooks": {"PreToolUse": [{"matcher": matcher, "hooks": [hook]}]}})
}

#[test]
fn deleting_an_approved_guard_stops_what_it_guarded_until_that_is_approved() {
    let denial = json!({"mcpServers": {"mock": {"denyTools": ["write"]}}});
    let deletions: [fn(&Sandbox); 4] = [
        |sandbox| drop(sandbox.write(SHARED, "{}")),
        |sandbox| drop(sandbox.write(SHARED, "")),
        |sandbox| fs::remove_file(sandbox.path(SHARED)).unwrap(),
        |sandbox| fs::remove_dir_all(sandbox.path("project/.gateway")).unwrap(),
    ];
    for guard in [denial, blocking("write")] {
        for delete in deletions {
            let (mut sandbox, mock) = Sandbox::with_mock(json!({}));
            sandbox.write(SHARED, guard.to_string());
            sandbox.write("project/inner/file", "");
            sandbox.working = "project/inner";
            sandbox.succeed(&["trust"]);
            let mut running = sandbox.host();

            delete(&sandbox);
            assert_contains!(running.expect("notifications/message"), "gateway trust");
            assert_eq!(report(&running.call("mock__echo", json!({})))["tool"], "echo");
            failure(&running.dispatch("mock__write", json!({})));
            let fresh = sandbox.run(&["tools", "call", "mock__write"]);
            assert_contains!(fresh.stdout + &fresh.stderr, "gateway trust");
            assert_eq!(mock.received("tools/call").len(), 1);

            sandbox.succeed(&["trust"]);
            assert_eq!(sandbox.call("mock__write")["tool"], "write");
            until("the reload", || {
                running.dispatch("mock__write", json!({}))["result"]["isError"] != true
            });
        }
    }
}

#[test]
fn a_removed_entry_that_adjusted_nothing_just_goes() {
    let (sandbox, mock) = Sandbox::with_mock(json!({}));
    write_project(&sandbox, json!({"old": mock.entry()}));
    sandbox.succeed(&["trust"]);
    let mut host = sandbox.host();
    let pid = pid_of(&host.call("old__echo", json!({})));
    write_project(&sandbox, json!({}));
    until("its end", || !is_alive(pid));
    assert_eq!(pluck(&sandbox.json(&["mcp-status"])["servers"], "name"), ["mock"]);
    assert_transcript!(sandbox, ["trust"], @"
    exit 0
    Approved. A changed command, address, secret or guard will need approval again.
    --- stderr
    .gateway/config.json
      server old  removed, with any guard that it had
    ");
}

#[test]
fn a_role_that_is_edited_or_deleted_does_not_give_way_to_the_built_in_one() {
    let mut project = Project::new(json!([always(json!([solve(), done()]))]));
    let role = "project/.gateway/roles/coder.md";
    project.write(role, "---\nwrites: [docs]\n---\n");
    project.succeed(&["trust"]);
    project.write(role, "---\nwrites: [docs]\nmodel: large\n---\n");
    let go = ["run", "-w", "task", "Go"];
    assert_contains!(project.run(&go).stderr, "coder.md was edited", "gateway trust");
    fs::remove_dir_all(project.path("project/.gateway")).unwrap();
    assert_contains!(project.run(&go).stderr, "coder.md was deleted", "gateway trust");
    assert!(project.prompts().is_empty());
    project.succeed(&["trust"]);
    project.accept_edits();
    project.task("ready");
}

#[test]
fn a_run_under_way_keeps_its_hooks_whatever_becomes_of_their_file() {
    for is_deleted in [false, true] {
        let ask = json!({"ask": {"toolCallId": "1", "kind": "execute", "rawInput": {}}});
        let wait = sh("until [ -e \"$HOME/go\" ]; do sleep 0.05; done");
        let project = Project::with(
            json!([once(always(json!([wait, done()]))), always(json!([ask, solve(), done()]))]),
            json!({"isolation": "none"}),
        );
        project.write(SHARED, blocking("Bash").to_string());
        project.succeed(&["trust"]);
        let id = project.detach(&["-w", "task", "Go"]);
        project.wait_for_prompts(1);
        if is_deleted {
            fs::remove_file(project.path(SHARED)).unwrap();
        } else {
            project.write(SHARED, r#"{"record": "off"}"#);
        }
        project.write("home/go", "");
        until("the run's end", || project.json(&["runs", "show", &id])["state"] == "ready");
        assert_eq!(pluck(&project.agent.entries("permitted").into(), "permitted"), ["reject_once"]);
        assert_contains!(project.run(&["check"]).stderr, "gateway trust");
    }
}

#[test]
fn neither_a_switch_nor_a_variable_goes_without_approval() {
    let (sandbox, _mock) = Sandbox::with_entry(json!({}), json!({"env": {"V": "${MODE:-write}"}}));
    write_project(&sandbox, json!({"mock": {"enabled": false}}));
    sandbox.write("project/.env", "MODE=read");
    sandbox.succeed(&["trust"]);
    write_project(&sandbox, json!({"mock": {}}));
    assert_eq!(sandbox.status_of("mock")["state"], "untrusted");
    sandbox.succeed(&["trust"]);

    fs::remove_file(sandbox.path("project/.env")).unwrap();
    assert_contains!(sandbox.run(&["tools", "call", "mock__echo"]).stdout, "gateway trust");
    sandbox.succeed(&["trust"]);
    assert_eq!(sandbox.call("mock__echo")["env"]["V"], "write");
}
