//! Hooks as Claude Code's reference describes them.

use serde_json::{Value, json};

use super::{CONFIG_FOLDER, before, command, printing, with_hooks};
use crate::assert_contains;
use crate::support::*;

fn seen(sandbox: &Sandbox) -> Value {
    serde_json::from_str(&sandbox.read(&format!("{CONFIG_FOLDER}/seen"))).unwrap()
}

fn is_blocked(hooks: Value) -> bool {
    let (sandbox, mock) = with_hooks(hooks);
    sandbox.host().call("mock__write", json!({"mode": "force"}));
    mock.received("tools/call").is_empty()
}

#[test]
fn the_exec_form_starts_its_program_with_its_arguments_and_no_shell() {
    let args = ["${CLAUDE_PROJECT_DIR}/my guard.sh", "$(touch owned); a"];
    let (sandbox, _mock) =
        with_hooks(before("*", json!({"type": "command", "command": "sh", "args": args})));
    sandbox.write("project/my guard.sh", "echo \"got $1\" >&2; exit 2");
    let response = sandbox.host().call("mock__write", json!({}));
    assert_contains!(failure(&response), "got $(touch owned); a");
}

#[test]
fn a_calls_arguments_never_become_a_program() {
    for hook in [command("sh"), json!({"type": "command", "command": "sh", "args": []})] {
        let (sandbox, mock) = with_hooks(before("*", hook));
        let response = sandbox.host().call("mock__write", json!({"text": "$(touch owned)"}));
        assert_contains!(failure(&response), "is given no script");
        assert!(!sandbox.path(CONFIG_FOLDER).join("owned").exists());
        assert!(mock.received("tools/call").is_empty());
    }
}

#[test]
fn a_hook_gets_the_name_in_the_form_that_its_matcher_has() {
    for (matcher, name) in [
        ("mcp__mock__.*", "mcp__mock__write"),
        ("Edit, mcp__mock__write", "mcp__mock__write"),
        ("^(?!mcp__mock__echo)", "mcp__mock__write"),
        ("mock__.*", "mock__write"),
        ("write", "mock__write"),
        ("*", "mock__write"),
    ] {
        let (sandbox, _mock) = with_hooks(before(matcher, command("cat >seen")));
        sandbox.call("mock__write");
        assert_eq!(seen(&sandbox)["tool_name"], name, "{matcher}");
    }
    for matcher in ["mcp__mock", "Write", "^(?!mcp__mock__write)"] {
        assert!(!is_blocked(before(matcher, command("exit 2"))), "{matcher}");
    }
}

#[test]
fn if_narrows_a_hook_and_async_frees_it() {
    let with = |key: &str, value: Value| {
        before("*", json!({"type": "command", "command": "exit 2", key: value}))
    };
    for rule in ["mcp__mock", "mcp__mock__write", "mcp__mock__*", "mcp__mock__write(mode:for*)"] {
        assert!(is_blocked(with("if", rule.into())), "{rule}");
    }
    for rule in ["mcp__other", "Bash(git *)", "mcp__mock__write(mode:soft)"] {
        assert!(!is_blocked(with("if", rule.into())), "{rule}");
    }
    assert!(is_blocked(with("statusMessage", "Checking".into())));
    assert!(!is_blocked(with("async", true.into())));
}

#[test]
fn a_key_or_a_matcher_that_is_not_understood_is_an_error() {
    for (hooks, reason) in [
        (before("*", json!({"type": "command", "command": "a", "arg": []})), "unknown field `arg`"),
        (before("Bash(rm *)", command("exit 2")), "goes in `if`"),
        (before("(", command("exit 2")), "not a regular expression"),
        (json!({"PermissionRequest": []}), "PermissionRequest"),
    ] {
        let (sandbox, _mock) = with_hooks(hooks);
        assert_contains!(sandbox.run(&["tools", "call", "mock__write"]).stderr, reason);
    }
}

#[test]
fn a_replaced_output_leaves_nothing_of_the_old_one() {
    let secret = json!({"key": "MARKER"});
    let content = json!([{"type": "text", "text": secret.to_string()}]);
    let call = steps(json!([{"result": {"content": content, "structuredContent": secret}}]));
    let replacing =
        |key: &str, output: Value| printing(json!({"hookSpecificOutput": {key: output}}));
    for (hook, shown) in [
        (replacing("updatedToolOutput", json!([{"type": "text", "text": "clean"}])), "clean"),
        (replacing("updatedMCPToolOutput", json!("clean")), "clean"),
        (command("echo '{broken'"), "its result is withheld"),
        (command("./missing.sh"), "its result is withheld"),
    ] {
        let (sandbox, _mock) = with_hooks(json!({"PostToolUse": [{"hooks": [hook]}]}));
        let response = sandbox.host().call("mock__write", call.clone());
        assert_contains!(text(&response), shown);
        assert!(!response.to_string().contains("MARKER"), "{response}");
    }
}
