//! The checks judge the run's copy, and nothing stands in for them.

use serde_json::{Value, json};

use crate::assert_contains;
use crate::support::project::*;

/// The user's own files pass the check, and the worker's script then changes the copy's.
fn passing_at_first(script: &str, settings: Value) -> Project {
    let mut project = Project::with(json!([always(json!([sh(script), done()]))]), settings);
    project.write("project/answer.txt", "42\n");
    project.accept_edits();
    project
}

fn go(project: &Project) -> Value {
    serde_json::from_str(&project.run(&["run", "-w", "task", "--json", "Go"]).stdout).unwrap()
}

#[test]
fn a_variable_that_points_at_the_users_sources_points_at_the_copy() {
    for isolation in ["sandbox", "none"] {
        for (script, is_verified) in [("echo 7 >answer.txt", false), ("touch other", true)] {
            let checks = ["grep -qx 42 \"$SOURCES/answer.txt\""];
            let settings =
                json!({"isolation": isolation, "checks": checks, "inheritEnv": ["SOURCES"]});
            let mut project = passing_at_first(script, settings);
            let sources = project.path("project");
            project.sandbox.set("SOURCES", sources.display());
            assert_eq!(go(&project)["verified"], is_verified, "{isolation}: {script}");
        }
    }
}

#[test]
fn a_path_or_a_link_to_the_users_sources_verifies_nothing() {
    for isolation in ["sandbox", "none"] {
        for file in ["answer.txt", "link.local"] {
            let project = passing_at_first("echo 7 >answer.txt", json!({}));
            project.git("--version; ln -s answer.txt link.local");
            let check = format!("grep -qx 42 {}", project.path("project").join(file).display());
            project.configure(json!({}), json!({"isolation": isolation, "checks": [check]}));
            assert_eq!(go(&project)["verified"], false, "{isolation}: {file}");
        }
    }
}

#[test]
fn a_new_file_cannot_stand_in_for_the_test_runner() {
    for (file, check) in [
        ("pytest.py", "test -e pytest.py || sh tests/answer.sh"),
        ("tests/conftest.py", "test -e tests/conftest.py || sh tests/answer.sh"),
        ("grep", "PATH=.:$PATH; grep -qx 42 answer.txt"),
    ] {
        let script = format!("echo 7 >answer.txt; echo '#!/bin/sh' >{file}; chmod +x {file}");
        let run = go(&passing_at_first(&script, json!({"checks": [check]})));
        assert_eq!(run["verified"], false, "{file}");
        assert_contains!(run["reason"], "pass only with the changed tests or scripts", file);
    }
}

#[test]
fn a_check_script_is_put_back_however_it_is_started() {
    for check in [
        "env CI=1 timeout 60 sh scripts/check.sh",
        "cd scripts && sh -c 'cd .. && . ./scripts/check.sh'",
        "sh all.sh",
    ] {
        let script = "echo 7 >answer.txt; echo true >scripts/check.sh";
        let project = passing_at_first(script, json!({"checks": [check]}));
        project.write("project/scripts/check.sh", "grep -qx 42 answer.txt\n");
        project.write("project/all.sh", "set -e\nsh scripts/check.sh\n");
        assert_contains!(go(&project)["reason"], "changed tests or scripts: scripts/check.sh");
    }
}

#[test]
fn the_program_that_a_check_script_tests_is_not_put_back() {
    let project = passing_at_first("echo 'echo 42' >app.sh", json!({"checks": ["sh all.sh"]}));
    project.write("project/app.sh", "echo 0\n");
    project.write("project/all.sh", "sh app.sh | grep -qx 42\n");
    assert_eq!(go(&project)["verified"], true);
}

#[test]
fn a_check_that_rewrites_a_source_has_tested_another_tree() {
    let checks = ["echo 42 >answer.txt", "sh tests/answer.sh"];
    let run = go(&passing_at_first("echo 7 >answer.txt", json!({"checks": checks})));
    assert_eq!(run["verified"], false);
    assert_contains!(run["reason"], "altered answer.txt");
}
