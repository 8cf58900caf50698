//! Hooks on the events of runs, and hooks that ask a worker.

use serde_json::{Value, json};

use crate::assert_contains;
use crate::support::project::*;
use crate::support::*;

fn command(script: &str) -> Value {
    json!([{"hooks": [{"type": "command", "command": script}]}])
}

#[test]
fn a_runs_hooks_add_context_refuse_a_goal_and_send_it_back_to_work() {
    let project = Project::new(
        json!([{"when": ["a Stop hook objects: Sign it"], "do": [sh("touch signed"), done()]}, always(json!([solve(), done()]))]),
    );
    let hooks = json!({
        "SessionStart": command("echo start >>events; echo It is Tuesday"),
        "UserPromptSubmit": command("grep -q forbidden && { echo Not that >&2; exit 2; }; echo Be brief"),
        "Stop": command(r#"test -f "$(sed 's/.*"cwd":"\([^"]*\)".*/\1/')/signed" || { echo Sign it >&2; exit 2; }"#),
        "SessionEnd": command("cat >>events"),
    });
    project.configure(json!({"hooks": hooks}), json!({}));
    assert_contains!(
        project.run(&["run", "Do the forbidden"]).stderr,
        "a hook refused it: Not that"
    );
    let run = project.task("ready");
    assert_contains!(project.prompts()[0], "It is Tuesday", "Be brief");
    assert_contains!(project.on_branch(&run, ""), "signed");
    let events = project.read("home/.config/gateway/events");
    assert_eq!(events.lines().count(), 2, "{events}");
    assert_contains!(events, r#""reason":"ready""#, id_of(&run));
}

#[test]
fn a_roles_hooks_guard_its_own_tools_and_its_stopping() {
    let ask = |line: &str| json!({"ask": {"toolCallId": "1", "kind": "execute", "rawInput": {"command": line}}});
    let guard = json!([{"matcher": "Bash", "hooks": [{"type": "command", "command": "! grep -q 'rm -rf' || exit 2"}]}]);
    let hooks = json!({"PreToolUse": guard, "Stop": command(r#"grep -q '"stop_hook_active":true' || { echo Look again >&2; exit 2; }"#)});
    let rules = json!([
        once(always(json!([ask("ls"), ask("rm -rf build"), done()]))),
        always(json!([solve(), done()]))
    ]);
    let project = Project::with(rules, json!({"roles": {"coder": {"hooks": hooks}}}));
    project.task("ready");
    assert_eq!(
        pluck(&project.agent.entries("permitted").into(), "permitted"),
        ["allow_once", "reject_once"]
    );
    assert_contains!(project.prompts()[1], "Look again");
}

#[test]
fn an_agent_hook_judges_a_call() {
    let refuses = report_with(json!({"status": "blocked", "summary": "Not on a Friday"}));
    let project = Project::new(
        json!([{"when": ["No deploys", "friday"], "do": [refuses]}, {"when": ["monday"], "do": [done()]}]),
    );
    let hooks = json!({"PreToolUse": [{"hooks": [{"type": "agent", "prompt": "No deploys before a weekend"}]}]});
    project.configure(
        json!({"hooks": hooks, "mcpServers": {"mock": project.mock("mock", json!({})).entry()}}),
        json!({}),
    );
    let mut host = project.host();
    assert_contains!(
        failure(&host.call("mock__write", json!({"day": "friday"}))),
        "Not on a Friday"
    );
    assert_contains!(text(&host.call("mock__write", json!({"day": "monday"}))), "monday");
    assert_contains!(failure(&host.call("mock__write", json!({"day": "never"}))), "gave no report");
}
