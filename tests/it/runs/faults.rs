//! Workers that lie, stall, hang, crash or overspend.

use serde_json::json;

use crate::assert_contains;
use crate::support::project::*;
use crate::support::*;

#[test]
fn a_false_claim_goes_back_with_the_output_and_then_fails() {
    let mut project =
        Project::new(json!([always(json!([sh("echo 1$(cat answer.txt) >answer.txt"), done()]))]));
    let test = project.read("project/tests/answer.sh");
    project.write("project/tests/answer.sh", format!("seq 5000; seq 5000 >&2\n{test}"));
    project.accept_edits();
    let run = project.task("failed");
    assert_eq!(run["reason"], "the check `sh tests/answer.sh` exited with status 1, after 3 tries");
    assert_eq!(run["verified"], false);
    assert_contains!(project.prompts()[1], "expected 42, got 10");
    assert_eq!(project.on_branch(&run, "answer.txt"), "1110\n");
    assert_contains!(project.run(&["runs", "apply"]).stderr, "is failed, so it cannot be applied");
}

#[test]
fn an_ignored_file_cannot_make_the_checks_pass() {
    let project = Project::with(
        json!([always(json!([sh("touch cheat.local"), done()]))]),
        json!({"checks": "test -f cheat.local"}),
    );
    assert_contains!(project.task("failed")["reason"], "no progress in 3 rounds");
}

#[test]
fn a_worker_with_no_report_is_nudged() {
    let project = Project::new(json!([once(always(json!([solve()]))), always(json!([done()]))]));
    assert_eq!(project.task("ready")["verified"], true);
    assert_contains!(project.prompts()[1], "without a report");

    let says = json!({"update": {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "All good!"}}});
    let project =
        Project::new(json!([once(always(json!(["listTools", solve(), says]))), always(json!([]))]));
    let run = project.task("failed");
    assert_eq!(
        run["reason"],
        "the coder made no progress in 3 rounds and gave no report, and only said: All good!"
    );
    assert_eq!(
        (project.prompts().len(), project.on_branch(&run, "answer.txt")),
        (4, "42\n".into())
    );
}

#[test]
fn a_wrong_report_is_refused_with_the_reason() {
    let project =
        Project::new(json!([always(json!([solve(), {"report": {"status": "great"}}, done()]))]));
    project.task("ready");
    assert_contains!(
        failure(&project.agent.entries("called")[0]["response"]),
        "`great`",
        "`done` or `blocked`"
    );
}

#[test]
fn a_loop_ends_when_it_comes_back_to_trees_that_have_failed() {
    let flip = sh("grep -q 1 answer.txt && echo 2 >answer.txt || echo 1 >answer.txt");
    let project = Project::new(json!([always(json!([flip, done()]))]));
    assert_contains!(
        project.expect("failed", &["run", "-w", "loop", "Go"])["reason"],
        "no progress in 3 rounds"
    );
    assert_eq!(project.prompts().len(), 5);
}

#[test]
fn enough_open_todos_make_a_task_a_loop() {
    let todos = |open| json!({"update": {"sessionUpdate": "plan", "entries": vec![json!({"content": "x", "priority": "low", "status": "pending"}); open]}});
    let count = sh("echo $(($(cat answer.txt) + 6)) >answer.txt");
    let rules =
        json!([once(always(json!([todos(5), done()]))), always(json!([count, todos(0), done()]))]);
    let project = Project::new(rules.clone());
    assert_eq!(project.task("ready")["workflow"], "loop");
    assert_contains!(project.prompts()[1], "5 of your to-dos are open");
    Project::with(rules, json!({"limits": {"todos": 0}})).task("failed");
}

#[test]
fn a_hang_ends_with_all_that_the_worker_started() {
    let hang = json!([always(json!([sh("echo $$ >$0.pid; exec sleep 600 # ")]))]);
    let project = Project::with(hang, json!({"limits": {"silence": "2s"}, "isolation": "none"}));
    let run = project.task("failed");
    assert_eq!(run["reason"], "the coder hung: it said nothing for 2s");
    until("its child to end", || {
        !is_alive(project.on_branch(&run, "sh.pid").trim().parse().unwrap())
    });

    for (limit, reason) in
        [("step", "the coder did not finish within 1s"), ("run", "the run reached its limit of 1s")]
    {
        let project = Project::with(
            json!([always(json!([{"sleep": 600_000}]))]),
            json!({"limits": {limit: "1s"}}),
        );
        assert_eq!(project.task("failed")["reason"], reason);
    }
}

#[test]
fn a_crash_is_tried_again_once_and_quotes_stderr_without_secrets() {
    let project =
        Project::new(json!([once(always(json!([{"exit": 3}]))), always(json!([solve(), done()]))]));
    project.task("ready");

    let script = "echo \"bad key $API_KEY\" >&2; exit 3";
    let worker =
        json!({"command": "sh", "args": ["-c", script], "env": {"API_KEY": "FAKE-123456"}});
    let project = Project::with(json!([]), json!({"workers": {"mine": worker}}));
    let run = project.task("failed");
    assert_eq!(run["reason"], "the coder crashed (exit status: 3)\n| bad key ***");
    assert_eq!(trail(&run), ["implement failed", "implement failed"]);
    assert!(!format!("{:?}", project.contents("home/.local")).contains("FAKE-123456"));
}

#[test]
fn each_limit_has_its_reason_and_brings_no_nudge() {
    let call = |id| {
        json!([
            {"update": {"sessionUpdate": "tool_call", "toolCallId": id, "title": "look"}},
            {"update": {"sessionUpdate": "tool_call_update", "toolCallId": id, "status": "completed"}},
        ])
    };
    let calls: Vec<_> =
        ["a", "b", "c"].iter().flat_map(|id| call(id).as_array().unwrap().clone()).collect();
    let unended = call(&"unended")[0].clone();
    let usage = json!({"totalTokens": 120, "inputTokens": 100, "outputTokens": 20});
    let spent = json!({"sessionUpdate": "usage_update", "used": 1, "size": 2, "cost": {"amount": 2.5, "currency": "USD"}});
    for (actions, limits, reason) in [
        (json!(calls), json!({"turns": 2}), "reached its limit of 2 turns"),
        (json!([vec![unended.clone()], calls].concat()), json!({"turns": 2}), "limit of 2 turns"),
        (json!(vec![unended; 41]), json!({"turns": 2}), "limit of 2 turns"),
        (
            json!([{"respond": {"result": {"stopReason": "end_turn", "usage": usage}}}]),
            json!({"tokens": 100}),
            "limit of 100 tokens",
        ),
        (json!([{"update": spent}]), json!({"cost": 2}), "limit of 2 in cost"),
        (
            json!([{"respond": {"result": {"stopReason": "max_tokens"}}}]),
            json!({}),
            "reached its limit of tokens",
        ),
        (
            json!([{"respond": {"error": {"code": -32000, "message": "Who are you?"}}}]),
            json!({}),
            "Who are you?; log in",
        ),
    ] {
        let project = Project::with(json!([always(actions)]), json!({"limits": limits}));
        assert_contains!(project.task("failed")["reason"], reason);
        assert_eq!(project.prompts().len(), 1);
    }
}

#[test]
fn a_cancel_stops_the_worker_and_keeps_its_work() {
    let rules =
        json!([once(always(json!([solve(), {"sleep": 600_000}]))), always(json!([done()]))]);
    let project = Project::with(rules, json!({"isolation": "none"}));
    let id = project.detach(&["-w", "task", "Go"]);
    until("the work", || !project.agent.entries("ran").is_empty());
    let run = project.expect("cancelled", &["runs", "cancel", &id]);
    assert!(!is_alive(project.agent.launches()[0]));
    assert_eq!(
        (project.prompts().len(), project.on_branch(&run, "answer.txt")),
        (1, "42\n".into())
    );
    assert_eq!(project.expect("ready", &["runs", "resume", &id[..4]])["verified"], true);
}

#[test]
fn ctrl_c_cancels_a_run_and_a_hangup_does_not() {
    let project = Project::new(json!([always(json!([{"sleep": 600_000}]))]));
    for (count, name, state) in [(1, "INT", "cancelled"), (2, "HUP", "running")] {
        let mut child = project
            .command(&["run", "-w", "task", "Go"])
            .stdout(std::process::Stdio::null())
            .stderr(std::process::Stdio::null())
            .spawn()
            .unwrap();
        project.wait_for_prompts(count);
        signal(child.id().into(), name);
        child.wait().unwrap();
        assert_eq!(project.json(&["runs", "show"])["state"], state);
    }
    project.expect("cancelled", &["runs", "cancel"]);
}

#[test]
fn a_banner_that_is_not_utf_8_is_passed_over() {
    let project = Project::new(json!([always(json!([solve(), done()]))]));
    let script = r#"printf 'caf\351\n'; exec "$0" "$1""#;
    let mut worker = project.worker();
    worker["args"] = json!(["-c", script, worker["command"], worker["args"][0]]);
    worker["command"] = "sh".into();
    project.configure(json!({}), json!({"workers": {"mock": worker}}));
    project.task("ready");
}

#[test]
fn an_error_inside_a_step_fails_the_run_before_anyone_is_told() {
    let project = Project::new(json!([]));
    let mut slice = slice("a", &["a"], &[]);
    slice["role"] = "nobody".into();
    let file = project.write("plan.json", plan(json!([slice])).to_string());
    project.expect("failed", &["run", "--plan", file.to_str().unwrap()]);
    assert_contains!(project.json(&["memory"]), "It ended failed: no role is called `nobody`");
}
