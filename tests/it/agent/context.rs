//! What is in each request, and what is taken out.

use super::*;
use crate::assert_contains;

fn prefix(request: &Value) -> String {
    json!([request["tools"], request.get("system").unwrap_or(&request["messages"][0])]).to_string()
}

#[test]
fn the_prefix_is_the_same_in_every_turn_and_project_and_is_marked_for_caching() {
    for provider in FORMATS {
        let turns = json!([read("notes.md"), solve(), finish()]);
        let (plain, mut other) =
            (Scripted::new(provider, turns.clone()), Scripted::new(provider, turns));
        other.add(&[("AGENTS.md", "Use tabs."), (".gateway/skills/own/SKILL.md", "Ours.")]);
        other.set_up(
            provider,
            json!({"mcpServers": {"db": other.mock("db", json!({})).entry()}}),
            json!({}),
            json!({}),
        );
        plain.task("ready");
        other.expect("ready", &["run", "-w", "task", "Another goal"]);

        let requests = [plain.requests(), other.requests()].concat();
        assert_eq!(requests.len(), 6, "nothing follows the report");
        for request in &requests {
            assert_eq!(prefix(request), prefix(&requests[0]));
            if provider == "anthropic" {
                let last = request["messages"].as_array().unwrap().last().unwrap();
                assert_eq!(request["system"][0]["cache_control"]["type"], "ephemeral");
                assert_contains!(last, "cache_control");
            } else {
                assert_eq!(request["prompt_cache_key"], "gateway-agent");
            }
        }
        assert_contains!(requests[3]["messages"], "Use tabs.", "- own: Ours.", "call_tool: db.");
    }
}

#[test]
fn plan_mode_has_no_writing_tools() {
    for provider in FORMATS {
        let (write, exit) = (call("write_file", json!({"path": "early", "content": ""})), |plan| {
            call("exit_plan_mode", plan)
        });
        let turns = json!([
            call("enter_plan_mode", json!({})),
            write,
            exit(json!({})),
            exit(json!({"plan": "Set it"})),
            solve(),
            finish()
        ]);
        let project = Scripted::new(provider, turns);
        let run = project.task("ready");
        let writing = |request| {
            tool_names(request)
                .iter()
                .filter(|it| ["write_file", "edit_file", "shell"].contains(it))
                .count()
        };
        assert_eq!(project.requests().iter().map(writing).collect::<Vec<_>>(), [3, 0, 0, 0, 3, 3]);
        assert!(!project.on_branch(&run, "").contains("early"));
    }
    let project = Scripted::new(
        "openai",
        json!([call("report", json!({"status": "blocked", "summary": "No"}))]),
    );
    project.expect("blocked", &["run", "-w", "plan", "Go"]);
    assert_eq!(
        tool_names(&project.requests()[0])[4..],
        ["read_file", "list", "search", "diagnostics", "todo", "skill", "report"]
    );
}

#[test]
fn instructions_arrive_in_layers_and_rules_only_with_their_files() {
    for provider in FORMATS {
        let mut project = Scripted::new(
            provider,
            json!([read("notes.md"), read("db/a.sql"), read("db/a.sql"), solve(), finish()]),
        );
        project.write("home/.config/gateway/AGENTS.md", "USERS-WORD");
        project.add(&[
            ("AGENTS.md", "\u{feff}PROJECTS-WORD"),
            ("db/AGENTS.md", "FOLDERS-WORD"),
            ("db/a.sql", "select 1"),
            (".gateway/rules/always.md", "ALWAYS-WORD"),
            (".gateway/rules/sql.md", "---\r\npaths: \"**/*.{sql,ddl}\"\r\n---\r\nSQL-WORD"),
            (".gateway/rules/go.md", "---\npaths: [\"**/*.go\"]\n---\nGO-WORD"),
        ]);
        project.task("ready");
        let words = |request: &Value| {
            let text = request.to_string();
            let found = text.match_indices("-WORD").map(|(at, _)| {
                text[..at].rsplit(|c: char| !c.is_ascii_uppercase()).next().unwrap()
            });
            found.collect::<Vec<_>>().join(" ")
        };
        let (first, later) = ("USERS PROJECTS ALWAYS", "USERS PROJECTS ALWAYS FOLDERS SQL");
        assert_eq!(
            project.requests().iter().map(words).collect::<Vec<_>>(),
            [first, first, later, later, later]
        );
    }
}

fn filling(mut turn: Value) -> Value {
    turn["usage"] = json!([19_000, 10, 0]);
    turn
}

#[test]
fn pruning_comes_first_and_needs_no_model() {
    let mut turns = vec![
        call("list", json!({})),
        call("search", json!({"pattern": "filler 7"})),
        read("big.txt"),
        call("read_file", json!({"file_path": "tests/answer.sh"})),
        call("write_file", json!({"file_path": "other", "content": ""})),
    ];
    turns.extend((0..7).map(|number| shell(&format!("echo {number}"))));
    turns.extend([read("big.txt"), solve(), finish()]);
    let mut project = Scripted::with(
        "openai",
        json!({"turns": turns}),
        json!({"contextWindow": 14_000}),
        json!({}),
    );
    project.add(&[(
        "big.txt",
        &(0..2000).map(|number| format!("a filler {number}\n")).collect::<String>(),
    )]);
    project.task("ready");
    let pruned: Vec<_> = project.results().iter().map(|it| it.starts_with("[Pruned")).collect();
    assert_eq!((&pruned[..4], pruned[12]), (&[true, false, true, false][..], false));
    assert_eq!(project.requests().len(), 15);
}

#[test]
fn after_a_compaction_the_instructions_and_the_task_are_back() {
    for provider in FORMATS {
        let model = json!({"turns": [read("db/a.sql"), filling(read("notes.md")), solve(), finish()], "summary": {"text": "MY-NOTES"}});
        let mut project = Scripted::with(provider, model, json!({}), json!({}));
        let hooks = json!({"PreCompact": [{"hooks": [{"type": "command", "command": "echo Keep the schema"}]}]});
        project.set_up(
            provider,
            json!({"hooks": hooks}),
            json!({"contextWindow": 20_000}),
            json!({}),
        );
        project.add(&[
            ("AGENTS.md", "Use tabs."),
            ("db/AGENTS.md", "Name keys."),
            ("db/a.sql", "select 1"),
        ]);
        let run = project.task("ready");

        let requests = project.requests();
        assert_contains!(requests[2], "9. Constraints", "Keep the schema", "select 1");
        assert_eq!(prefix(&requests[2]), prefix(&requests[0]));
        assert_contains!(
            requests[3],
            "Use tabs.",
            "Name keys.",
            "Make the answer right",
            "MY-NOTES"
        );
        assert!(!requests[3].to_string().contains("select 1"));
        assert_eq!(run["usage"]["turns"], 4);
    }
}

#[test]
fn three_failed_compactions_stop_the_step() {
    for (provider, summary) in FORMATS.into_iter().zip([
        json!({"text": " "}),
        json!({"error": [400, {"error": {"message": "prompt is too long"}}]}),
    ]) {
        let model = json!({"turns": [filling(read("notes.md"))], "summary": summary});
        let project = Scripted::with(provider, model, json!({"contextWindow": 20_000}), json!({}));
        assert_contains!(project.task("failed")["reason"], "compaction failed 3 times in a row");
        assert_eq!(project.requests().len(), 4);
    }
}

#[test]
fn an_overflow_that_the_provider_reports_is_compacted_away() {
    let overflow = json!({"error": [400, {"error": {"message": "Too much", "code": "context_length_exceeded"}}]});
    let model = json!({"turns": [solve(), overflow, finish()], "summary": {"text": "Solved"}});
    Scripted::with("openai", model, json!({}), json!({})).task("ready");
}

#[test]
fn a_context_that_fills_again_at_every_turn_stops_the_step() {
    let model = json!({"turns": [call("todo", json!({"todos": [{"text": "MY-TODO", "done": false}]})), filling(read("notes.md"))], "summary": {"text": "Notes"}});
    let project = Scripted::with("openai", model, json!({"contextWindow": 20_000}), json!({}));
    assert_contains!(project.task("failed")["reason"], "each turn fills the context again");
    assert_contains!(project.requests()[3], "- MY-TODO", "unstaged");
}

#[test]
fn what_anthropic_would_refuse_is_not_sent_back() {
    let cut = json!({"text": "\n\n", "calls": [["read_file", "{\"path"]]});
    let project =
        Scripted::new("anthropic", json!([cut, shell(&format!("false {KEY}")), solve(), finish()]));
    project.task("ready");
    let reply =
        json!([{"type": "tool_use", "id": "call_0_0", "name": "worker__read_file", "input": {}}]);
    assert_eq!(project.requests()[1]["messages"][2]["content"], reply);
    assert_contains!(project.succeed(&["memory"]), "`false ***`");
    assert_contains!(project.run(&["memory", "remember", KEY]).stderr, "has a secret");
}
