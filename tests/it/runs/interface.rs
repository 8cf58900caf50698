//! Runs as a host and a shell see them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use serde_json::json;

use crate::support::project::*;
use crate::support::*;
use crate::{assert_contains, assert_transcript};

#[test]
fn a_run_outlives_the_host_that_started_it_and_another_takes_it_up() {
    let wait = sh("until [ -e ~/go ]; do sleep 0.02; done");
    let asks = report_with(json!({"status": "blocked", "questions": ["Which number?"]}));
    let works = always(json!([solve(), sh("seq 9000 >long"), done()]));
    let project = Project::new(json!([once(always(json!([wait, asks]))), works]));
    let mut first = project.host();
    let applying = first.call("orchestrator__start", json!({"goal": "Go", "apply": true}));
    assert_contains!(failure(&applying), "takes no `apply`");
    let started = report(
        &first.call("orchestrator__start", json!({"goal": "Go", "workflow": "task", "role": null})),
    );
    let id = json!({"id": started["id"]});
    project.wait_for_prompts(1);
    assert_contains!(
        report(&first.call("orchestrator__status", json!({"wait": 0})))["next"],
        "orchestrator__status"
    );
    signal(first.process().id().into(), "KILL");

    let mut host = project.host_with(Era::Modern, &[]);
    let waiting = host.send(
        "tools/call",
        json!({"name": "orchestrator__status", "arguments": id, "_meta": {"progressToken": 7}}),
    );
    assert_eq!(host.expect("notifications/progress")["params"]["message"], "at work on implement");
    project.write("home/go", "");
    let status = report(&host.response(&waiting));
    assert_eq!(
        (&status["state"], &status["questions"]),
        (&json!("waiting"), &json!(["Which number?"]))
    );
    assert_contains!(failure(&host.dispatch("orchestrator__apply", id.clone())), "is waiting");

    host.dispatch("orchestrator__reply", json!({"id": started["id"], "answer": "42"}));
    let status = report(&host.call("orchestrator__status", id.clone()));
    assert_contains!(
        status,
        r#""state":"ready","verified":true"#,
        "orchestrator__apply",
        "answer.txt | "
    );
    assert_contains!(
        report(&host.call("orchestrator__status", json!({"view": "diff"})))["diff"],
        "+42",
        "[Cut short."
    );
    project.assert_untouched();
    assert_eq!(report(&host.dispatch("orchestrator__apply", id))["state"], "applied");
    assert_eq!(project.read("project/answer.txt"), "42\n");
}

#[test]
fn workflows_are_prompts() {
    let project = Project::new(json!([]));
    let names = || {
        pluck(&project.host().request("prompts/list", json!({}))["result"]["prompts"], "name")
            .join(" ")
    };
    assert!(names().starts_with("doctor mcp-status build factory loop plan review task skill-"));
    project.write(
        "home/.config/gateway/workflows/audit.json",
        r#"{"steps": [{"id": "a", "kind": "check"}]}"#,
    );
    assert_contains!(names(), "audit");
    let prompt = project
        .host()
        .request("prompts/get", json!({"name": "audit", "arguments": {"goal": "Look"}}));
    assert_contains!(prompt, "with the workflow `audit`", "The goal: Look");
}

#[test]
fn the_way_in_follows_policy() {
    let sandbox = Sandbox::new();
    let listed = |options: &[&str]| {
        let tools = sandbox.host_with(Era::Legacy, options).request("tools/list", json!({}));
        pluck(&tools["result"]["tools"], "name")
            .iter()
            .filter_map(|it| it.strip_prefix("orchestrator__"))
            .collect::<Vec<_>>()
            .join(" ")
    };
    sandbox.config(json!({"mcpServers": {"a": {"command": "true"}}, "pin": ["orchestrator"], "profiles": {"narrow": {"servers": ["orchestrator"]}}}));
    assert_eq!(listed(&[]), "start status apply cancel recall remember reply");
    assert_eq!(listed(&["--read-only"]), "status recall");
    assert_eq!(listed(&["--profile", "narrow"]), "");
    sandbox.succeed(&["disable", "orchestrator"]);
    assert_eq!(listed(&[]), "");
}

#[test]
fn a_run_in_the_shell() {
    let spent = json!({"sessionUpdate": "usage_update", "used": 30, "size": 200, "cost": {"amount": 0.25, "currency": "USD"}});
    let usage = json!({"totalTokens": 1200, "inputTokens": 200, "outputTokens": 200, "cachedReadTokens": 800});
    let ends = json!({"respond": {"result": {"stopReason": "end_turn", "usage": usage}}});
    let finding = json!({"file": "answer.txt", "severity": "minor", "issue": "No unit\u{1b}[2J"});
    let project = Project::with(
        json!([
            once(on_role("coder", json!([done()]))),
            on_role(
                "coder",
                json!([solve(), {"update": spent}, report_with(json!({"summary": "Set the answer."})), ends])
            ),
            always(json!([report_with(json!({"summary": "Sound.", "findings": [finding]}))])),
        ]),
        json!({"isolation": "none"}),
    );
    assert_transcript!(project, ["run", "Fix", "the", "failing", "test"], @"
    exit 0

    ready: the checks pass

    Set the answer.

     answer.txt | 2 +-
     1 file changed, 1 insertion(+), 1 deletion(-)

    ! minor, answer.txt: No unit�[2J
    On gateway/[ID] · 1,200 tokens · 80% cached · $0.250
    → `gateway runs show [ID] --view diff` shows it, and `gateway runs apply [ID]` takes it.
    --- stderr
    Run [ID] · build · isolation: none
      - route           the size of the change is plain
      - explore         there is nothing to find out first
      - plan            the change is small and clear
      ✓ implement       Did it. · mock · [TIME]
      ✗ checks          the check `sh tests/answer.sh` exited with status 1 · [TIME]
      ✓ implement       Set the answer. · mock · [TIME] · 1,200 tokens · 80% cached · context 15% · $0.250
      ✓ checks          sh tests/answer.sh · [TIME]
      ✓ review          Sound. · mock · [TIME]
      ✓ verify          tree [ID] is the one that passed
    ");
    assert_contains!(
        project.succeed(&["runs", "show", "--view", "log"]),
        "── checks: check\n$ sh tests/answer.sh\nexpected 42, got 0"
    );
}

#[test]
fn what_keeps_a_run_from_starting_is_said_at_once() {
    let mut project = Project::new(json!([]));
    assert_transcript!(project, ["run", "--workflow", "biuld", "Go"], @"
    exit 1
    --- stderr
    error: no workflow is called `biuld`
      → Did you mean `build`?
    ");
    project.write("empty/file", "");
    project.sandbox.working = "empty";
    assert_transcript!(project, ["run", "Go"], @"
    exit 1
    --- stderr
    error: [ROOT]/empty is not in a git repository
      → Run `git init && git add -A && git commit -m Start` there first.
    ");
    project.git("init -q ../empty");
    assert_transcript!(project, ["run", "Go"], @"
    exit 1
    --- stderr
    error: [ROOT]/empty has no commit yet
      → Run `git add -A && git commit -m Start` first.
    ");
    project.sandbox.working = "project";
    project.git("branch gateway");
    assert_contains!(project.run(&["run", "Go"]).stderr, "git branch -m gateway");
    project.git("branch -D gateway");
    let latin = project.path("project").join(OsStr::from_bytes(b"caf\xe9"));
    // Some file systems refuse such a name.
    if std::fs::create_dir(&latin).is_ok() {
        let refused = project.command(&["run", "Go"]).current_dir(latin).output().unwrap();
        assert_contains!(String::from_utf8_lossy(&refused.stderr), "is not UTF-8");
    }
    project.config(json!({}));
    assert_transcript!(project, ["run", "Go"], @"
    exit 1
    --- stderr
    error: no coding agent is installed to do the work
      → Install one, and log in to it:
          OpenCode: `npm install -g opencode-ai`
          Claude: `npm install -g @agentclientprotocol/claude-agent-acp`
          Codex: `npm install -g @agentclientprotocol/codex-acp`
          Gemini CLI: `npm install -g @google/gemini-cli`
        Or name any ACP agent, or a model's `provider`, under `orchestrator.workers`.
    ");
    assert_eq!(project.json(&["runs", "list", "--all"]), json!([]));
}

#[test]
fn with_no_worker_configured_an_installed_one_is_used_and_given_the_projects_instructions() {
    let mut project = Project::new(json!([always(json!([sh("env"), solve(), done()]))]));
    project.config(json!({"orchestrator": {"writable": [project.path("agent")]}}));
    project.write_program(
        "bin/opencode",
        &format!(
            "#!/bin/sh\nexec {} {}\n",
            Mock::program().display(),
            project.agent.script.display()
        ),
    );
    project.sandbox.set("PATH", format!("{}:/usr/bin:/bin", project.path("bin").display()));
    project.write("project/AGENTS.md", "Use tabs.");
    project.accept_edits();
    assert_eq!(project.task("ready")["steps"][0]["worker"], "opencode");
    assert_contains!(project.prompts()[0], "## AGENTS.md\n\nUse tabs.");
    assert_contains!(project.agent.entries("ran")[0], "OPENCODE_SERVER_PASSWORD=");
}
