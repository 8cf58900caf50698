//! Skills, for workers and for hosts.

use super::*;
use crate::assert_contains;

#[test]
fn a_worker_loads_a_skill_when_it_wants_it_or_starts_with_it() {
    let load = |arguments| call("skill", arguments);
    let turns = json!([
        load(json!({"name": "deploy"})),
        load(json!({"name": "deploy", "file": "steps/one.md"})),
        load(json!({"name": "deploy", "file": "../../config.json"})),
        read("notes.md"),
        solve(),
        finish()
    ]);
    let mut project = Scripted::with(
        "openai",
        json!({"turns": turns}),
        json!({}),
        json!({"roles": {"coder": {"skills": "house"}}}),
    );
    project.add(&[
        (
            ".gateway/skills/deploy/SKILL.md",
            "---\ndescription: Ship it\nlicense: MIT\n---\nDEPLOY-BODY",
        ),
        (".gateway/skills/deploy/steps/one.md", "STEP-ONE"),
        (".gateway/skills/House/skill.md", "---\nmodel: special\n---\nHOUSE-BODY"),
        (
            ".gateway/skills/prose/SKILL.md",
            "---\ndescription: For prose\npaths: ['*.md']\n---\nPROSE-BODY",
        ),
    ]);
    project.task("ready");
    let (requests, results) = (project.requests(), project.results());
    assert_contains!(
        requests[0],
        "- deploy: Ship it",
        "- testing: ",
        "HOUSE-BODY",
        r#""model":"special""#
    );
    assert!(
        !requests[0].to_string().contains("DEPLOY-BODY")
            && !requests[3].to_string().contains("For prose")
    );
    assert_contains!(
        results[..3].join("|"),
        "DEPLOY-BODY",
        ": steps/one.md|STEP-ONE|",
        "has no file"
    );
    assert_contains!(requests[4], "For prose Load it");
}

#[test]
fn hosts_get_skills_as_prompts_and_resources_and_other_tools_only_by_choice() {
    let sandbox = Sandbox::new();
    sandbox.servers(json!({}));
    sandbox.write("home/.claude/skills/theirs/SKILL.md", "Theirs.");
    sandbox.write("project/.gateway/skills/ours/SKILL.md", "Ours.");
    let prompts = || sandbox.host().request("prompts/list", json!({})).to_string();
    assert!(
        prompts().contains("skill-consensus-review")
            && !prompts().contains("Theirs.")
            && !prompts().contains("Ours.")
    );

    sandbox.succeed(&["trust"]);
    assert_contains!(prompts(), "skill-ours");
    sandbox.config(json!({"mcpServers": {}, "orchestrator": {"skillSources": ["claude"]}}));
    let mut host = sandbox.host();
    assert_contains!(host.request("prompts/get", json!({"name": "skill-theirs"})), "Theirs.");
    assert_contains!(host.request("resources/list", json!({})), "skill://gateway/ours/SKILL.md");
    assert_contains!(
        host.request("resources/read", json!({"uri": "skill://gateway/git/SKILL.md"})),
        "name: git"
    );

    sandbox.write("home/.config/gateway/skills/broken/SKILL.md", "---\npaths: [\"{\"]\n---\n");
    assert_contains!(sandbox.check_of("skills")["detail"], "broken/SKILL.md");
}
