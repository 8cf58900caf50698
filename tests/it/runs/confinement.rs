//! What a worker can and cannot reach.

use serde_json::{Value, json};

use crate::assert_contains;
use crate::support::project::*;
use crate::support::*;

#[test]
fn a_write_outside_a_roles_scope_is_thrown_away() {
    let project =
        Project::new(json!([always(json!([sh("echo more >>notes.md"), solve(), done()]))]));
    let run = project.expect("failed", &["run", "--mode", "writing", "Document it"]);
    assert_eq!(
        run["reason"],
        "the writer wrote outside its scope: answer.txt, so its work was thrown away"
    );
    assert_contains!(project.prompts()[1], "has just failed: the writer wrote outside");
    assert_eq!(project.git("branch --list 'gateway/*'"), "");
}

#[test]
fn a_read_only_role_that_writes_is_caught_with_no_sandbox() {
    let project =
        Project::with(json!([always(json!([solve(), done()]))]), json!({"isolation": "none"}));
    let run = project.expect("failed", &["run", "--role", "explorer", "Look"]);
    assert_contains!(run["reason"], "the explorer is read-only, but wrote answer.txt");
    assert_eq!(run["isolation"], "none");
}

#[test]
fn git_runs_nothing_that_a_worker_leaves() {
    let plant =
        "mark=$HOME/escaped; rm .git; git init -q; git config core.fsmonitor \"touch $mark\"";
    let project = Project::with(
        json!([always(json!([sh(plant), solve(), done()]))]),
        json!({"isolation": "none"}),
    );
    project.write_program("project/.git/hooks/post-checkout", "#!/bin/sh\ntouch $HOME/escaped\n");
    project.task("ready");
    assert!(!project.path("home/escaped").exists());
}

#[test]
fn a_worker_cannot_start_a_run() {
    let start = json!({"goal": "More"});
    let by_shell = sh(&format!("{} run More", env!("CARGO_BIN_EXE_gateway")));
    let calls = json!([
        {"call": ["orchestrator__start", start]},
        {"call": ["call_tool", {"tool": "orchestrator__start", "arguments": start}]},
        {"call": ["gateway__restart", {"server": "x"}]},
        by_shell, solve(), done(),
    ]);
    let project = Project::with(json!([always(calls)]), json!({"isolation": "none"}));
    project.task("ready");
    for call in &project.agent.entries("called")[..3] {
        assert_contains!(failure(&call["response"]), "Unknown tool");
    }
    assert_contains!(
        project.agent.entries("ran")[0]["printed"],
        "a worker cannot start or steer runs"
    );
    assert_eq!(project.json(&["runs", "list"]).as_array().unwrap().len(), 1);
}

#[test]
fn a_worker_gets_its_roles_servers_lazily_and_only_with_its_credential() {
    let call = |tool: &str| json!({"call": ["call_tool", {"tool": tool}]});
    let stranger = format!(
        "echo '{{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"ping\"}}' | GATEWAY_STEP_TOKEN={} {} link-helper $TMPDIR/mcp 2>/dev/null",
        "0".repeat(64),
        env!("CARGO_BIN_EXE_gateway"),
    );
    let tools = ["a__echo", "a__write", "a__secret", "b__write", "files__echo", "files__write"];
    let actions: Vec<_> = [json!("listTools"), sh(&stranger)]
        .into_iter()
        .chain(tools.map(call))
        .chain([done()])
        .collect();
    let project = Project::new(json!([always(json!(actions))]));
    let secretive = json!({"tools": [{"name": "echo", "annotations": {"readOnlyHint": true}}, tool("write"), tool("secret")]});
    let (a, b, files) = (
        project.mock("a", secretive),
        project.mock("b", json!({})),
        project.mock("files", json!({})),
    );
    let servers = json!({
        "a": a.entry_with(json!({"category": "web", "denyTools": ["secret"]})),
        "b": b.entry_with(json!({"category": "database"})),
        "files": files.entry_with(json!({"category": "filesystem"})),
    });
    let roles = json!({"utility": {"allowedTools": ["files", "a__e*"]}, "coder": {"disallowedTools": "database"}});
    project.configure(json!({"mcpServers": servers}), json!({"roles": roles, "checks": []}));
    project.succeed(&["refresh"]);

    for (role, expected) in [
        ("coder", "a__echo a__write files__echo"),
        ("explorer", "a__echo files__echo"),
        ("utility", "a__echo files__echo files__write"),
    ] {
        let before = project.agent.entries("called").len();
        project.expect("done", &["run", "--role", role, "Look"]);
        let calls = project.agent.entries("called").split_off(before);
        let answered = tools
            .iter()
            .zip(calls)
            .filter(|(_, call)| call["response"]["result"]["isError"] != true);
        assert_eq!(answered.map(|it| *it.0).collect::<Vec<_>>().join(" "), expected, "{role}");
    }
    assert_eq!(b.launches().len(), 1, "only `refresh` had reason to start it");
    assert_eq!(project.agent.entries("ran")[0]["printed"], "");
    assert_contains!(project.prompts()[2], "call_tool: a, files.");
    let listed = &project.agent.entries("listed")[0]["listed"];
    assert!(
        pluck(listed, "name")
            .iter()
            .all(|name| !name.contains("__") || name.starts_with("worker__")),
        "{listed}"
    );
}

#[test]
fn permission_is_answered_from_the_role_and_never_for_always() {
    let ask = |kind: &str, path: &str| json!({"ask": {"toolCallId": "1", "title": kind, "kind": kind, "locations": [{"path": path}]}});
    let asks = [
        ("edit", "notes.md"),
        ("edit", "answer.txt"),
        ("edit", "../x.md"),
        ("edit", "/etc/x.md"),
        ("read", "answer.txt"),
        ("execute", "."),
        ("switch_mode", "."),
    ];
    let actions: Vec<_> = asks.iter().map(|(kind, path)| ask(kind, path)).chain([done()]).collect();
    let project = Project::with(
        json!([always(json!(actions))]),
        json!({"roles": {"writer": {"disallowedTools": ["Bash"]}}, "checks": []}),
    );
    project.expect("done", &["run", "--role", "docs", "Write"]);
    let answers = Value::from(project.agent.entries("permitted"));
    let (yes, no) = ("allow_once", "reject_once");
    assert_eq!(pluck(&answers, "permitted"), [yes, no, no, no, yes, no, no]);
}

#[test]
fn workers_and_checks_get_only_the_variables_that_are_listed() {
    let mut project = Project::with(
        json!([always(json!([sh("env"), solve(), done()]))]),
        json!({"inheritEnv": ["WANTED"], "checks": "test \"$WANTED/$PRIVATE\" = yes/"}),
    );
    project.sandbox.set("WANTED", "yes");
    project.sandbox.set("PRIVATE", "no");
    project.task("ready");
    let printed = project.agent.entries("ran")[0]["printed"].to_string();
    assert!(printed.contains("WANTED=yes") && !printed.contains("PRIVATE"), "{printed}");
}

#[test]
fn a_container_engine_that_hangs_is_given_up_and_ended() {
    let settings = json!({"isolation": "container", "container": {"engine": "hung"}});
    let mut project = Project::with(json!([]), settings);
    project.write_program("bin/hung", "#!/bin/sh\necho $$ >~/pid; exec sleep 600\n");
    project.sandbox.set("PATH", format!("{}:/usr/bin:/bin", project.path("bin").display()));
    assert_contains!(project.run(&["run", "Go"]).stderr, "did not finish within 30s");
    until("it to end", || !is_alive(project.read("home/pid").trim().parse().unwrap()));
}
