//! The agent by itself, as an editor runs it.

use super::*;
use crate::assert_contains;

/// ACP is framed as MCP is, so a host that is never opened does for an editor.
fn editor(project: &Scripted) -> Host {
    let mut editor = Host::over_stdio(project.command(&["agent"]), Era::Legacy);
    editor.request("initialize", json!({"protocolVersion": 1}));
    editor
}

/// Opens a session on the project, and gives the parameters of a prompt to it.
fn open(editor: &mut Host, project: &Scripted, servers: Value) -> Value {
    let opened = editor
        .request("session/new", json!({"cwd": project.path("project"), "mcpServers": servers}));
    let session = opened["result"]["sessionId"].as_str().unwrap_or_else(|| panic!("{opened}"));
    json!({"sessionId": session, "prompt": [{"type": "text", "text": "Greet"}]})
}

/// Cancels a prompt once the file `begun` is there, and then sends it again.
fn interrupt(project: &Scripted) {
    let mut editor = editor(project);
    let prompt = open(&mut editor, project, json!([]));
    let first = editor.send("session/prompt", prompt.clone());
    until("the command", || project.path("project/begun").exists());
    editor.notify("session/cancel", json!({"sessionId": prompt["sessionId"]}));
    assert_eq!(editor.response(&first)["result"]["stopReason"], "cancelled");
    assert_eq!(editor.request("session/prompt", prompt)["result"]["stopReason"], "end_turn");
    assert_eq!(editor.close(), Some(0));
}

#[test]
fn a_cancel_keeps_the_results_of_the_calls_that_had_ended() {
    let calls = json!([
        ["write_file", {"path": "new.txt", "content": "Hello"}],
        ["shell", {"command": "touch begun; sleep 600"}],
    ]);
    let project = Scripted::new("openai", json!([{"calls": calls}, {"text": "Still here."}]));
    interrupt(&project);
    assert_eq!(project.read("project/new.txt"), "Hello");
    assert_eq!(project.results(), ["Written.", "Cancelled."]);
}

#[test]
fn a_server_of_the_editors_that_is_silent_or_broken_costs_only_itself() {
    let project = Scripted::new("openai", json!([{"text": "Hello."}]));
    let server = |name: &str, command: &str, args: Value| json!({"name": name, "command": command, "args": args, "env": []});
    let mut editor = editor(&project);
    let silent = server("silent", "/bin/sh", json!(["-c", "cat >heard"]));
    editor.send("session/new", json!({"cwd": project.path("project"), "mcpServers": [silent]}));

    let mock = project.mock("sound", json!({}));
    let sound = server("sound", Mock::program().to_str().unwrap(), json!([mock.script]));
    let prompt = open(&mut editor, &project, json!([server("gone", "/no/such", json!([])), sound]));
    assert_eq!(editor.request("session/prompt", prompt)["result"]["stopReason"], "end_turn");
    assert_contains!(project.requests()[0]["tools"], "sound__echo");
    assert!(
        editor.unread.iter().all(|line| !line.contains("configOptions")),
        "the first still waits"
    );
}

#[test]
fn a_session_has_the_config_and_the_toolchain_of_its_own_folder() {
    let command = shell("touch ~/.cargo/registry/crate && echo $RUSTFLAGS");
    let mut project = Scripted::new("openai", json!([command, {"text": "Built."}]));
    project.write("home/.cargo/config.toml", "");
    project.add(&[("Cargo.toml", ""), (".gateway/rules/ours.md", "OUR-RULE")]);
    project.write("other/.gateway/rules/theirs.md", "THEIR-RULE");
    project.sandbox.working = "other";
    project.succeed(&["trust"]);
    project.sandbox.set("RUSTFLAGS", "-Dwarnings");

    let mut editor = editor(&project);
    let prompt = open(&mut editor, &project, json!([]));
    editor.request("session/prompt", prompt);
    let request = project.requests()[0].to_string();
    assert!(request.contains("OUR-RULE") && !request.contains("THEIR-RULE"), "{request}");
    assert_eq!(project.results(), ["-Dwarnings"]);
}

#[test]
fn a_language_server_is_started_again_after_a_cancelled_call() {
    let look = call("diagnostics", json!({"path": "tests/answer.sh"}));
    let model = json!({"turns": [look, look, {"text": "Looked."}]});
    let mut project =
        Scripted::with("openai", model, json!({}), json!({"languageServers": ["bash"]}));
    let script = "#!/bin/sh\n[ -e begun ] && exec touch again\ntouch begun; exec sleep 600\n";
    project.write_program("bin/bash-language-server", script);
    let path = format!("{}:/usr/bin:/bin", project.path("bin").display());
    project.sandbox.set("PATH", path);
    interrupt(&project);
    assert!(project.path("project/again").exists(), "{:?}", project.results());
}

#[test]
fn no_session_opens_while_an_edit_to_the_projects_guards_awaits_approval() {
    let mut project = Scripted::new("openai", json!([{"text": "Hello."}]));
    project.add(&[(".gateway/config.json", r#"{"readOnly": true}"#)]);
    let mut editor = editor(&project);
    project.write("project/.gateway/config.json", r#"{"readOnly": true, "record": "off"}"#);
    let folder = json!({"cwd": project.path("project"), "mcpServers": []});
    assert_contains!(editor.request("session/new", folder)["error"], "gateway trust");
}
