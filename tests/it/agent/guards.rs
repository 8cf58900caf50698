//! Guards that were written for Claude Code or OpenCode, on a worker's own tools.

use super::*;
use crate::assert_contains;

fn write(path: &str) -> Value {
    call("write_file", json!({"path": path, "content": "Text"}))
}

/// What an agent of another tool's is told of each call.
fn results_as(file: &str, front_matter: &str, mut calls: Vec<Value>) -> Vec<String> {
    calls.push(finish());
    let settings = json!({"agentFiles": ["claude", "opencode"], "checks": []});
    let mut project = Scripted::with("openai", json!({"turns": calls}), json!({}), settings);
    project.add(&[(file, &format!("---\n{front_matter}\n---\nWork."))]);
    let run = project.run(&["run", "--role", "theirs", "Go"]);
    assert_eq!(run.status, 0, "{}", run.stderr);
    project.results()
}

#[test]
fn a_hook_for_claude_codes_tools_gets_their_names_and_inputs() {
    let turns = json!([write("tests/../.env"), shell("git status && touch x"), solve(), finish()]);
    let project = Scripted::new("openai", turns);
    let hook = json!({"type": "command", "command": "cat >>seen; exit 2"});
    let mut for_touch = hook.clone();
    for_touch["if"] = "Bash(touch *)".into();
    let groups = json!([{"matcher": "Edit|Write", "hooks": [hook]}, {"hooks": [for_touch]}, {"matcher": "mcp__.*", "hooks": [hook]}]);
    project.set_up("openai", json!({"hooks": {"PreToolUse": groups}}), json!({}), json!({}));
    project.task("ready");

    let seen = project.read("home/.config/gateway/seen");
    let seen = Vec::from_iter(seen.lines().map(|line| line.parse::<Value>().unwrap()));
    assert_eq!(pluck(&json!(seen), "tool_name"), ["Write", "Bash"]);
    let path = format!("{}/.env", seen[0]["cwd"].as_str().unwrap());
    assert_eq!(seen[0]["tool_input"], json!({"file_path": path, "content": "Text"}));
    assert_eq!(seen[1]["tool_input"]["command"], "git status && touch x");
}

#[test]
fn of_opencodes_rules_the_last_that_matches_counts() {
    let rules = r#"permission:
  edit: {"*": deny, "docs/*": allow}
  bash: {"*": ask, "echo *": allow, "echo no*": deny}"#;
    let calls = vec![
        write("docs/a.md"),
        write("a.md"),
        shell("echo yes"),
        shell("echo no"),
        shell("echo $(ls)"),
    ];
    let results = results_as(".opencode/agent/theirs.md", rules, calls);
    assert_eq!([&*results[0], &*results[2]], ["Written.", "yes"]);
    assert_contains!(results[1], "may write only");
    for refusal in &results[3..5] {
        assert_contains!(refusal, "may not use Bash");
    }
}

#[test]
fn claude_codes_lists_and_modes_take_tools_away() {
    for restriction in [
        "tools: Read, Grep",
        "disallowedTools: Write Edit",
        "permissionMode: plan",
        "description: Use when: asked\npermissionMode: dontAsk",
    ] {
        let calls = vec![write("a.md"), read("notes.md")];
        let results = results_as(".claude/agents/theirs.md", restriction, calls);
        assert_ne!(results[0], "Written.", "{restriction}");
        assert_contains!(results[1], "unstaged");
    }
}

#[test]
fn a_search_shows_no_file_that_may_not_be_read() {
    for (file, restriction) in [
        (".claude/agents/theirs.md", "disallowedTools: Read(./notes.md)"),
        (".opencode/agent/theirs.md", "permission: {read: {notes.md: deny}}"),
    ] {
        let calls = vec![call("search", json!({"pattern": "unstag"}))];
        let results = results_as(file, restriction, calls);
        assert!(!results[0].contains("unstaged"), "{results:?}");
    }
}

#[test]
fn an_agent_whose_guard_is_not_understood_does_not_run() {
    let project = Scripted::with(
        "openai",
        json!({"turns": []}),
        json!({}),
        json!({"agentFiles": ["claude"]}),
    );
    let hooks = "hooks: {PreToolUse: [{hooks: [{type: command, command: ./guard}]}]}";
    for (front_matter, reason) in [
        ("deniedTools: Bash", "could be a guard"),
        ("permissionMode: careful", "not a permission mode"),
        ("disallowedTools: Bsh", "no tool is called `Bsh`"),
        ("tools: Edit(docs/*)", "cannot be enforced"),
        (hooks, "only once they are approved"),
    ] {
        project.write("project/.claude/agents/a.md", format!("---\n{front_matter}\n---\nWork."));
        assert_contains!(project.run(&["run", "--role", "a", "Go"]).stderr, reason);
    }
    assert!(project.requests().is_empty());
}
