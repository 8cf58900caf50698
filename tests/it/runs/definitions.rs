//! Roles, modes and workflows as users write them.

use serde_json::json;

use crate::support::project::*;
use crate::{assert_contains, assert_transcript};

#[test]
fn a_mode_chooses_the_role_and_the_effort() {
    let project = Project::with(
        json!([always(json!([done()]))]),
        json!({"checks": [], "modes": {"mine": {"role": "debugger", "effort": "medium"}}}),
    );
    for mode in ["quick", "deep", "artistry", "git", "Mine"] {
        project.expect("done", &["run", "--mode", mode, "Go"]);
    }
    assert_eq!(project.roles(), ["coder", "coder", "designer", "manager", "debugger"]);
    let efforts: Vec<_> =
        project.agent.entries("prompt").iter().map(|it| it["choices"]["e"].clone()).collect();
    assert_eq!(json!(efforts), json!(["low", "high", null, "low", "medium"]));
}

#[test]
fn a_projects_role_changes_only_what_it_names_and_only_once_it_is_trusted() {
    let mut project = Project::with(json!([always(json!([done()]))]), json!({"checks": []}));
    project
        .write("home/.config/gateway/roles/coder.md", "---\nmodel: medium\n---\nThe user's words.");
    project.write(
        "project/.gateway/roles/Coder.MD",
        "\u{feff}---\r\n# Ours\r\nModel: large\r\nmax-turns: 9\r\n---\r\n",
    );
    project.accept_edits();
    assert_contains!(project.task("done")["warnings"], "Coder.MD is not in force");
    project.succeed(&["trust"]);
    project.task("done");
    let prompts = project.agent.entries("prompt");
    assert_eq!([&prompts[0]["choices"]["m"], &prompts[1]["choices"]["m"]], ["medium", "large"]);
    assert_contains!(prompts[1], "The user's words.");
    project.succeed(&["trust", "--revoke"]);
    assert_contains!(project.task("done")["warnings"], "not in force");
}

#[test]
fn other_tools_agents_are_roles_only_for_those_who_ask() {
    let project = Project::with(
        json!([always(json!([sh("touch x"), done()]))]),
        json!({"isolation": "none"}),
    );
    let hook = "hooks: {SessionStart: [{hooks: [{type: command, command: touch ~/ran}]}]}";
    project.write(
        "home/.claude/agents/auditor.md",
        format!(
            "---\nname: auditor\ntools: Read, Grep\nmodel: inherit\ncolor: red\n{hook}\n---\nAudit."
        ),
    );
    project.write(
        "home/.config/opencode/agent/critic.md",
        "---\nmode: subagent\npermission:\n  edit: deny\n---\nCriticise.",
    );
    assert_contains!(
        project.run(&["run", "--role", "auditor", "Go"]).stderr,
        "no role is called `auditor`"
    );
    project
        .configure(json!({}), json!({"isolation": "none", "agentFiles": ["claude", "opencode"]}));
    for role in ["auditor", "critic"] {
        assert_contains!(
            project.expect("failed", &["run", "--role", role, "Go"])["reason"],
            "is read-only, but wrote x"
        );
    }
    assert!(!project.path("home/ran").exists());
}

#[test]
fn doctor_names_each_mistake_and_the_rest_still_works() {
    let project = Project::new(json!([always(json!([solve(), done()]))]));
    project.write("home/.config/gateway/roles/scribe.md", "---\nwrite: [docs]\n---\nWrite.");
    project.write("home/.config/gateway/workflows/ahead.jsonc", r#"{"steps": [{"id": "a", "kind": "check", "back": "b"}, /* later */ {"id": "b", "kind": "ask"},]}"#);
    let workers = json!({"mock": project.worker(), "gemini": {"enabled": true}});
    let roles = json!({"planner": {"model": "lorge"}, "qa": {"worker": "moc"}, "coderr": {"model": "small"}});
    project.configure(json!({}), json!({"workers": workers, "roles": roles, "isolation": "none"}));
    let doctor = project.transcript(&["doctor"]);
    let section = doctor.split("\n\n").find(|it| it.starts_with("Orchestrator")).unwrap();
    insta::with_settings!({filters => vec![(r"· [\d.]+ m?s", "· [TIME]"), (r"\d+\.\d+\.\d+\S*", "[VERSION]"), (r"found in .*", "found in [PATH]")]}, {
        insta::assert_snapshot!(section, @"
        Orchestrator
          ✗ roles       the role `coderr`: it has no prompt
                        → Check its name, or write its prompt in roles/coderr.md.
          ✗ roles       ~/.config/gateway/roles/scribe.md: unknown key `write`
                        → Did you mean `writes`?
          ✗ workflows   ~/.config/gateway/workflows/ahead.jsonc: the step `a` goes `back` to a step that does not come before it
                        → docs/workflows.md has the format.
          ✓ skills      12
          ✓ git         [VERSION]
          ! sandbox     none: workers and checks can write wherever you can
                        → Install bubblewrap, or set `orchestrator.isolation` to `container`.
          ✗ gemini      the worker `gemini`: `gemini` was not found in [PATH]
                        → Run `npm install -g @google/gemini-cli`.
          ✗ moc         the worker `moc` is unknown
                        → Did you mean `mock`?
          ✓ mock        opens a session · [TIME]
          ✗ mock lorge  the worker `mock` cannot use the model `lorge`: Did you mean `large`?
                        → Check its entry and its models, and that it works and is logged in when run by hand.
        ");
    });
    project.task("ready");
}

#[test]
fn a_mistake_in_the_section_costs_only_runs() {
    let project = Project::with(json!([]), json!({"defaultWorkr": "mock"}));
    project.write(
        crate::support::Sandbox::USER_CONFIG,
        "{\"mcpServers\": {},\n\"orchestrator\": {\"defaultWorkr\": \"x\"}}",
    );
    project.succeed(&["tools", "list"]);
    assert_transcript!(project, ["run", "Go"], @"
    exit 1
    --- stderr
    error: [ROOT]/home/.config/gateway/config.json:2:18: unknown key `defaultWorkr`
      → Did you mean `defaultWorker`?
    ");
}

#[test]
fn a_restriction_holds_however_it_is_written_or_else_is_refused() {
    let project =
        Project::with(json!([always(json!([solve(), done()]))]), json!({"isolation": "none"}));
    project.write("home/.config/gateway/roles/unused.md", b"caf\xe9");
    for front in [
        "---\nwrites: ['**', '!answer.txt']",
        "---\nwrites: ['!answer.txt']",
        "---\ndisallowedTools: Edit Write",
        "---\nwrites:",
        "<!-- MIT -->\n---\nwrites: []",
    ] {
        project.write("home/.config/gateway/roles/own.md", format!("{front}\n---\nWork."));
        assert_contains!(
            project.expect("failed", &["run", "--role", "own", "Go"])["reason"],
            "thrown away"
        );
    }
    project.write("home/.config/gateway/roles/own.md", "---\ntools: Edit(docs/*)\n---\nWork.");
    assert_contains!(project.run(&["run", "--role", "own", "Go"]).stderr, "cannot be enforced");
}

#[test]
fn neither_a_skill_nor_an_exclusion_takes_more_from_a_role_than_it_says() {
    let project = Project::new(json!([always(json!([solve(), done()]))]));
    for (name, tools) in [("reads", "Read, Grep"), ("commits", "Bash(git add:*) Read")] {
        let skill = format!("---\nallowed-tools: {tools}\n---\nDo so.");
        project.write(&format!("home/.config/gateway/skills/{name}/SKILL.md"), skill);
    }
    for front in ["allowedTools: [db]\nskills: [reads, commits]", "writes: ['!vendor/**']"] {
        project.write("home/.config/gateway/roles/own.md", format!("---\n{front}\n---\nWork."));
        project.expect("ready", &["run", "--role", "own", "Go"]);
    }
    assert_contains!(project.prompts()[1], "only: **, !vendor/**.");
}

#[test]
fn a_roles_own_isolation_is_tried_before_the_run_starts() {
    let roles = json!({"reviewer": {"isolation": "container"}});
    let project = Project::with(
        json!([]),
        json!({"roles": roles, "container": {"engine": "no-such-engine"}}),
    );
    assert_contains!(project.run(&["run", "Go"]).stderr, "error: `no-such-engine` was not found");
    assert!(project.prompts().is_empty());
}
