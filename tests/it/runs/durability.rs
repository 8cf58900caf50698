//! A run survives the death of its process, and of whatever started it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::assert_contains;
use crate::support::project::*;
use crate::support::*;

/// The engine calls git on both sides of every step. This one kills it at the nth call since its
/// start, before or after doing its work.
const DEADLY_GIT: &str = r#"#!/bin/sh
case $(ps -o args= -p $PPID) in *run-helper*) ;; *) exec /usr/bin/git "$@" ;; esac
echo >>"$HOME/calls-$PPID"
[ $(wc -l <"$HOME/calls-$PPID") -ge $(cat "$HOME/fatal") ] || exec /usr/bin/git "$@"
[ $(($(cat "$HOME/fatal") % 2)) = 0 ] || /usr/bin/git "$@"
kill -9 $PPID
"#;

#[test]
fn a_run_that_is_killed_at_every_step_repeats_nothing_that_was_finished() {
    let slices = json!([
        slice("a", &["a"], &[]),
        slice("b", &["b"], &[]),
        slice("c", &["answer.txt"], &["a", "b"])
    ]);
    let mut project = Project::with(
        json!([
            on_role(
                "lead",
                json!([report_with(json!({"track": "feature", "explore": ["Where?"]}))])
            ),
            on_role("planner", json!([report_with(json!({"plan": plan(slices)}))])),
            on_slice("a", json!([sh("echo a >>a"), done()])),
            on_slice("b", json!([sh("echo b >>b"), done()])),
            on_slice("c", json!([solve(), done()])),
            always(json!([done()])),
        ]),
        json!({}),
    );
    // No call of git follows the last step.
    let last = "test -e killed || { touch killed; kill -9 $PPID; }";
    project.configure(
        json!({"hooks": {"Stop": [{"hooks": [{"type": "command", "command": last}]}]}}),
        json!({}),
    );
    project.write_program("bin/git", DEADLY_GIT);
    project.sandbox.set("PATH", format!("{}:/usr/bin:/bin", project.path("bin").display()));

    let (mut fatal, mut finished, mut deaths) = (1, BTreeMap::new(), Vec::new());
    project.write("home/fatal", "1");
    let mut run = project.json(&["run", "--yes", "Give an answer"]);
    while run["state"] != "ready" {
        assert_contains!(run["reason"], "interrupted");
        project.assert_untouched();
        let before = finished.len();
        for step in run["steps"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|step| step["state"] == "passed" && step["worker"].is_string())
        {
            let earlier =
                finished.insert(format!("{} {}", step["step"], step["label"]), step.clone());
            assert!(earlier.is_none_or(|earlier| earlier == *step), "{step} was done again");
        }
        deaths.push(finished.len());
        fatal = if finished.len() > before { 1 } else { fatal + 1 };
        project.write("home/fatal", fatal.to_string());
        run = project.json(&["runs", "resume"]);
    }
    deaths.dedup();
    assert!(
        deaths.len() >= 6 && deaths.last() == Some(&7),
        "it died with these many workers finished: {deaths:?}"
    );
    assert_eq!([project.on_branch(&run, "a"), project.on_branch(&run, "b")], ["a\n", "b\n"]);
    project.write("home/fatal", "999");
    assert_eq!(project.expect("applied", &["runs", "apply"])["verified"], true);
}

#[test]
fn a_killed_run_takes_its_worker_with_it() {
    let kill = sh("echo half >answer.txt; kill -9 $(ps -o ppid= -p $PPID)");
    let rules = json!([
        once(always(json!([kill, {"sleep": 600_000}]))),
        always(json!([sh("grep -x 0 answer.txt && echo 42 >answer.txt"), done()]))
    ]);
    let project = Project::with(rules, json!({"isolation": "none"}));
    let run = project.json(&["run", "-w", "task", "Go"]);
    assert_eq!(
        (&run["state"], trail(&run)),
        (&Value::from("failed"), vec!["implement failed".to_owned()])
    );
    until("the worker to end", || !is_alive(project.agent.launches()[0]));
    project.expect("ready", &["runs", "resume"]);
}

#[test]
fn a_run_outlives_a_host_that_ends_all_its_descendants() {
    for ending in ["TERM", "KILL"] {
        let wait = sh(r#"until [ -e "$HOME/go" ]; do sleep 0.05; done"#);
        let rules = json!([always(json!([wait, solve(), done()]))]);
        let project = Project::with(rules, json!({"isolation": "none"}));
        let mut host = project.host();
        report(&host.call("orchestrator__start", json!({"goal": "Go", "workflow": "task"})));
        project.wait_for_prompts(1);

        signal_descendants(host.process().id().into(), ending);
        host.close();
        project.write("home/go", "");
        assert_eq!(project.expect("ready", &["runs", "show", "--follow"])["verified"], true);
    }
}
