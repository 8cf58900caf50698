//! The six workflows, with their plans, questions and reviews.

use serde_json::{Value, json};

use crate::assert_contains;
use crate::support::project::*;

fn plans(slices: Value) -> Value {
    on_role("planner", json!([report_with(json!({"plan": plan(slices)}))]))
}

fn routes(track: &str) -> Value {
    on_role("lead", json!([report_with(json!({"track": track}))]))
}

fn finds(findings: Value) -> Value {
    json!([report_with(json!({"findings": findings}))])
}

fn finding(line: u32, issue: &str, failure: &str) -> Value {
    json!({"file": "answer.txt", "line": line, "severity": "major", "issue": issue, "failure": failure})
}

#[test]
fn a_small_goal_skips_planning_and_an_architectural_one_never_does() {
    let rules = json!([
        routes("quick"),
        plans(json!([slice("a", &["answer.txt"], &[])])),
        on_role("coder", json!([solve(), done()])),
        always(json!([done()]))
    ]);
    for (goal, roles) in [
        ("Fix the failing test", "coder reviewer"),
        ("Give an answer", "lead coder reviewer"),
        ("Redesign answer.txt", "lead explorer planner coder reviewer"),
        ("Make it better somehow", "lead explorer planner coder reviewer"),
    ] {
        let project = Project::new(rules.clone());
        assert_eq!(project.expect("ready", &["run", "--yes", goal])["verified"], true);
        assert_eq!(project.roles().join(" "), roles, "{goal}");
    }
}

#[test]
fn a_plan_waits_for_approval_and_its_independent_slices_run_together() {
    // Each waits for the other, so they can only finish if they run at the same time.
    let meet = |own: &str, other: &str| {
        sh(&format!(
            "touch ~/../agent/{own} {own}; until [ -e ~/../agent/{other} ]; do sleep 0.02; done; ! ls {other}"
        ))
    };
    let slices = json!([
        slice("c", &["answer.txt"], &["a", "b"]),
        slice("a", &["a"], &[]),
        slice("b", &["b"], &[])
    ]);
    let project = Project::with(
        json!([
            routes("feature"),
            plans(slices),
            on_slice("a", json!([meet("a", "b"), done()])),
            on_slice("b", json!([meet("b", "a"), sh("touch stray"), done()])),
            on_slice("c", json!([sh("ls a b && echo 42 >answer.txt"), done()])),
            always(json!([done()])),
        ]),
        json!({"limits": {"step": "60s"}}),
    );
    let run = project.expect("waiting", &["run", "Give an answer"]);
    assert_eq!(
        (&run["questions"], project.roles()),
        (&json!(["Do you approve the plan?"]), vec!["lead".into(), "planner".into()])
    );
    assert_contains!(project.run(&["runs", "resume"]).stderr, "Do you approve");

    let run = project.expect("ready", &["runs", "reply", id_of(&run), "Yes"]);
    let expected = "route passed, explore skipped, plan passed, plan gate passed, implement a passed, implement b passed, merge passed, \
        implement c passed, checks passed, review passed, verify passed";
    assert_eq!(trail(&run).join(", "), expected);
    assert!(project.agent.entries("ran").iter().all(|it| it["ok"] == true));
    assert_eq!(
        run["warnings"],
        json!(["the slice `b` changed files that the plan did not name: stray"])
    );
}

#[test]
fn a_plan_can_be_corrected_or_refused() {
    let project = Project::new(json!([
        routes("feature"),
        once(plans(json!([slice("a", &["a"], &[])]))),
        plans(json!([slice("b", &["b"], &[])]))
    ]));
    let run = project.expect("waiting", &["run", "Give an answer"]);
    let revised = project.expect("waiting", &["runs", "reply", id_of(&run), "Use b instead"]);
    assert_contains!(
        project.prompts()[2],
        "The user asks for this: Use b instead",
        "### a: Write a"
    );
    assert_eq!(
        (&revised["delta"]["removed"], &revised["delta"]["added"]),
        (&json!(["a"]), &json!(["b"]))
    );
    project.expect("cancelled", &["runs", "reply", id_of(&run), "no"]);
    assert_eq!(project.git("branch --list 'gateway/*'"), "");
}

#[test]
fn nothing_is_implemented_on_a_blocked_plan() {
    let mut blocked = plan(json!([slice("a", &[], &[])]));
    blocked["gaps"] = json!([{"question": "Which base?"}]);
    let circular = plan(json!([slice("a", &["a"], &["b"]), slice("b", &["b"], &["a"])]));
    let planner = on_role(
        "planner",
        json!([report_with(json!({"plan": circular})), report_with(json!({"plan": blocked}))]),
    );
    let project = Project::new(json!([routes("feature"), planner]));
    let run = project.expect("blocked", &["run", "--yes", "Give an answer"]);
    assert_eq!(
        run["reason"],
        "the plan is BLOCKED: `a` has no files; there is no default for: Which base?"
    );
    assert_contains!(project.agent.entries("called")[1], "go round in a circle");
    project.expect("blocked", &["runs", "resume"]);

    let file = project.write("plan.json", blocked.to_string());
    for workflow in ["build", "task"] {
        project.expect("blocked", &["run", "-w", workflow, "--plan", file.to_str().unwrap(), "Go"]);
    }
    assert!(!project.roles().contains(&"coder".into()));
}

#[test]
fn a_plan_from_one_run_can_be_built_by_the_next() {
    let asks = report_with(json!({"status": "blocked", "questions": ["Which number?"]}));
    let project = Project::new(json!([
        once(on_role("planner", json!([asks]))),
        plans(json!([slice("a", &["answer.txt"], &[])])),
        on_role("coder", json!([solve(), done()])),
        always(json!([done()])),
    ]));
    let run = project.expect("waiting", &["run", "-w", "plan", "Give an answer"]);
    assert_eq!(run["reason"], "Which number?");
    project.expect("done", &["runs", "reply", id_of(&run), "42"]);
    assert_contains!(project.prompts()[1], "Asked: Which number?\nThe user: 42");
    project.expect("ready", &["run", "--plan", id_of(&run)]);
    assert_eq!(project.roles(), ["planner", "planner", "coder", "reviewer"]);
}

#[test]
fn a_change_of_scope_keeps_the_work_that_stands() {
    let [kept, dropped, stuck] = [
        slice("kept", &["kept"], &[]),
        slice("dropped", &["dropped"], &[]),
        slice("stuck", &["x"], &["kept", "dropped"]),
    ];
    let project = Project::new(json!([
        routes("feature"),
        once(plans(json!([kept, dropped, stuck]))),
        plans(json!([kept, slice("new", &["answer.txt"], &["kept"])])),
        on_slice("kept", json!([sh("echo once >>kept"), done()])),
        on_slice("dropped", json!([sh("touch dropped"), done()])),
        on_slice(
            "stuck",
            json!([report_with(
                json!({"status": "blocked", "scopeChange": "It belongs in answer.txt"})
            )])
        ),
        on_slice("undo-dropped", json!([sh("rm dropped"), done()])),
        on_slice("new", json!([solve(), done()])),
        always(json!([done()])),
    ]));
    let run = project.expect("ready", &["run", "--yes", "Give an answer"]);
    assert_eq!(
        run["delta"],
        json!({"standing": ["kept"], "changed": [], "removed": ["dropped", "stuck"], "added": ["new"], "track": ["feature", "feature"]})
    );
    assert_eq!(project.on_branch(&run, "kept"), "once\n");
    assert!(!project.on_branch(&run, "").contains("dropped"));
}

#[test]
fn a_slice_that_conflicts_is_done_again_on_top() {
    let project = Project::new(json!([
        on_slice("a", json!([sh("echo a >>notes.md"), solve(), done()])),
        on_slice("b", json!([sh("echo b >>notes.md"), done()])),
        always(json!([done()])),
    ]));
    let file = project.write(
        "plan.json",
        plan(json!([slice("a", &["a"], &[]), slice("b", &["b"], &[])])).to_string(),
    );
    let run = project.expect("ready", &["run", "--plan", file.to_str().unwrap(), "Go"]);
    assert_contains!(
        trail(&run).join(", "),
        "implement b passed, merge failed, implement b passed"
    );
    assert_contains!(project.prompts()[2], "the slice `b` conflicts with the others in notes.md");
    assert!(project.on_branch(&run, "notes.md").ends_with("unstaged\na\nb\n"));
    assert_eq!(run["branches"].as_array().unwrap().len(), 1);

    let steps = json!([{"id": "work", "kind": "agent", "each": "slice"}, {"id": "merge", "kind": "merge", "back": "work", "retries": 0}]);
    project
        .write("home/.config/gateway/workflows/strict.json", json!({"steps": steps}).to_string());
    let run =
        project.expect("failed", &["run", "-w", "strict", "--plan", file.to_str().unwrap(), "Go"]);
    assert!(
        project.git(&format!("show gateway/{}-b:notes.md", id_of(&run))).ends_with("unstaged\nb\n")
    );
}

#[test]
fn a_review_sends_work_back_and_then_sees_the_new_tree() {
    let project = Project::new(json!([
        on_role("coder", json!([solve(), sh("echo x >>log"), done()])),
        once(on_role("reviewer", finds(json!([finding(1, "No unit", "")])))),
        always(json!([done()])),
    ]));
    let run = project.expect("ready", &["run", "Fix answer.txt"]);
    assert_eq!(project.roles(), ["coder", "reviewer", "coder", "reviewer"]);
    assert_contains!(project.prompts()[2], "major, answer.txt:1: No unit");
    assert_contains!(project.prompts()[3], "+x\n    +x");
    assert_eq!(run["findings"], Value::Null);

    let skipped = project.expect("ready", &["run", "--review", "none", "Fix answer.txt"]);
    assert_contains!(skipped["steps"], r#""state":"skipped","detail":"no review was asked for""#);
}

#[test]
fn a_change_after_the_review_is_reviewed_again() {
    let project = Project::new(json!([
        on_role("coder", json!([solve(), done()])),
        on_role("utility", json!([sh("echo late >>late"), done()])),
        always(json!([done()])),
    ]));
    let steps = json!([
        {"id": "work", "kind": "agent"}, {"id": "review", "kind": "agent", "role": "reviewer", "back": "work"},
        {"id": "polish", "kind": "agent", "role": "utility"}, {"id": "verify", "kind": "check"},
    ]);
    project.write("home/.config/gateway/workflows/late.json", json!({"steps": steps}).to_string());
    let run = project.expect("ready", &["run", "-w", "late", "Go"]);
    assert_eq!(project.roles(), ["coder", "reviewer", "utility", "reviewer"]);
    assert_contains!(run["steps"], "`review` is stale");
    assert_contains!(project.prompts()[3], "+late");
}

#[test]
fn three_reviews_are_ranked_by_agreement() {
    let lens = |text: &str, findings| json!({"when": ["# Role: reviewer", format!("look hardest at {text}")], "do": finds(findings)});
    let reviewers = json!([{"model": "small"}, {"model": "medium"}, {"model": "large"}]);
    let project = Project::with(
        json!([
            lens(
                "wrong",
                json!([finding(50, "Overflows", "2^63 wraps"), finding(1, "Off by one", "")])
            ),
            lens("safety", json!([finding(2, "Starts at 1", ""), finding(90, "Feels odd", "")])),
            lens("whether", json!([])),
            always(json!([done()])),
        ]),
        json!({"reviewers": reviewers}),
    );
    let run = project.expect("done", &["run", "-w", "review", "--review", "three"]);
    assert_eq!(
        run["findings"],
        json!([
            "major, 2 agree, answer.txt:2: Off by one / Starts at 1",
            "major, answer.txt:50: Overflows 2^63 wraps"
        ])
    );
    assert_contains!(project.prompts()[0], "+staged", "+unstaged", "b/draft.txt");
    assert_eq!(project.roles()[3], "review-merger");
    let mut models: Vec<_> = project.agent.entries("prompt")[..3]
        .iter()
        .map(|it| it["choices"]["m"].to_string())
        .collect();
    models.sort();
    assert_eq!(models.concat(), r#""large""medium""small""#);
}

#[test]
fn a_sensitive_change_gets_three_reviewers_and_a_small_one_another_worker() {
    for (file, expected) in
        [("auth.py", &["second", "first", "second"][..]), ("author.py", &["second"])]
    {
        let project = Project::new(json!([
            on_role("coder", json!([solve(), sh(&format!("touch {file}")), done()])),
            always(json!([done()]))
        ]));
        project.configure(
            json!({}),
            json!({"workers": {"first": project.worker(), "second": project.worker()}}),
        );
        let run = project.expect("ready", &["run", "Fix answer.txt"]);
        let reviews =
            run["steps"].as_array().unwrap().iter().filter(|step| step["step"] == "review");
        assert_eq!(
            reviews.map(|step| step["worker"].as_str().unwrap()).collect::<Vec<_>>(),
            expected
        );
    }
}

#[test]
fn the_factory_ends_only_when_the_gate_and_the_tests_pass() {
    let mut boilerplate = slice("a", &["app.js"], &[]);
    boilerplate["role"] = "utility".into();
    let project = Project::new(json!([
        on_role("lead", json!([report_with(json!({"spec": "1. It is 42."}))])),
        plans(json!([boilerplate])),
        on_role("utility", json!([sh("echo 'console.log(1)' >app.js"), done()])),
        once(on_role("qa", json!([report_with(json!({"status": "blocked", "summary": "It is 0"}))]))),
        {"when": ["the qa is blocked: It is 0"], "do": [solve(), done()]},
        {"when": ["app.js:1: a debugging line"], "do": [sh(": >app.js"), done()]},
        always(json!([done()])),
    ]));
    let run = project.expect("waiting", &["run", "-w", "factory", "An answer"]);
    assert_eq!(project.expect("ready", &["runs", "reply", id_of(&run), "yes"])["verified"], true);
    assert_eq!(project.roles().join(" "), "lead planner utility qa coder qa coder qa");
    let saved =
        |name| project.read(&format!("home/.local/state/gateway/runs/{}/{name}", id_of(&run)));
    assert_eq!(saved("approved_spec.md"), "1. It is 42.");
    assert_contains!(saved("implementation_plan.md"), "Gate: PASS");

    project.agent.rewrite(json!({"agent": [always(json!([report_with(json!({"status": "blocked", "summary": "P is not NP"}))]))]}));
    assert_eq!(
        project.expect("blocked", &["run", "-w", "factory", "Prove it"])["reason"],
        "the lead is blocked: P is not NP"
    );
    project.configure(json!({}), json!({"checks": []}));
    assert_contains!(
        project.run(&["run", "-w", "factory", "Go"]).stderr,
        "no test command was found"
    );
}

#[test]
fn a_ready_run_takes_a_further_request() {
    let project = Project::new(
        json!([{"when": ["The user asks for this: Sign it"], "do": [sh("touch signed"), done()]}, always(json!([solve(), done()]))]),
    );
    let run = project.task("ready");
    let run = project.expect("ready", &["runs", "reply", id_of(&run), "Sign", "it"]);
    assert_contains!(project.on_branch(&run, ""), "signed");
    assert_eq!(
        trail(&run).join(", "),
        "implement passed, checks passed, implement passed, checks passed"
    );
}

#[test]
fn a_change_that_is_taken_back_leaves_no_stale_review() {
    let rules = json!([
        once(on_role("coder", json!([solve(), done()]))),
        on_role("coder", json!([sh("echo 0 >answer.txt"), done()])),
        always(json!([done()])),
    ]);
    let project = Project::with(rules, json!({"checks": "true"}));
    let run = project.expect("ready", &["run", "Fix answer.txt"]);
    project.expect("done", &["runs", "reply", id_of(&run), "Take it all back"]);
}

#[test]
fn a_dropped_slice_is_undone_however_often_the_plan_is_corrected() {
    let [a, b] = [slice("a", &["answer.txt"], &[]), slice("b", &["dropped"], &[])];
    let project = Project::new(json!([
        plans(json!([a])),
        on_slice("a", json!([solve(), done()])),
        on_slice("b", json!([sh("touch dropped"), done()])),
        on_slice("undo-b", json!([sh("rm dropped"), done()])),
        always(json!([done()])),
    ]));
    let file = project.write("plan.json", plan(json!([a, b])).to_string());
    let run = project.expect("ready", &["run", "--plan", file.to_str().unwrap()]);
    for (state, answer) in [("waiting", "Drop b"), ("waiting", "Reword it"), ("ready", "yes")] {
        project.expect(state, &["runs", "reply", id_of(&run), answer]);
    }
    assert!(!project.on_branch(&run, "").contains("dropped"));
}

#[test]
fn a_merge_never_goes_back_for_slices_that_nobody_does() {
    let project = Project::new(json!([]));
    let file = project.write("plan.json", plan(json!([slice("a", &["a"], &[])])).to_string());
    let args = ["run", "-w", "own", "--plan", file.to_str().unwrap()];
    let define = |work: Value| {
        let steps = json!([work, {"id": "merge", "kind": "merge", "back": "work"}]);
        project
            .write("home/.config/gateway/workflows/own.json", json!({"steps": steps}).to_string());
    };
    define(json!({"id": "work", "kind": "agent"}));
    assert_contains!(project.run(&args).stderr, "`merge` must follow a step with");
    define(json!({"id": "work", "kind": "agent", "each": "slice", "when": "unrouted"}));
    assert_contains!(project.expect("failed", &args)["reason"], "finishes the plan's slices");
}
