//! Keys, errors, retries, limits and accounting.

use super::*;
use crate::assert_contains;

fn error(status: u16, error: Value) -> Value {
    json!({"error": [status, {"error": error}]})
}

#[test]
fn each_refusal_has_its_own_message_and_none_repeats_the_key() {
    for (provider, refusal, expected) in [
        (
            "openai",
            error(401, json!({"message": format!("Incorrect API key provided: {KEY}")})),
            "refused the API key (401: Incorrect API key provided: ***)",
        ),
        (
            "anthropic",
            error(401, json!({"type": "authentication_error", "message": "invalid x-api-key"})),
            "refused the API key",
        ),
        (
            "openai",
            error(
                400,
                json!({"message": "API key not valid.", "details": [{"reason": "API_KEY_INVALID"}]}),
            ),
            "refused the API key",
        ),
        (
            "anthropic",
            error(404, json!({"type": "not_found_error", "message": "model: scripted"})),
            "does not know the model",
        ),
        (
            "anthropic",
            error(400, json!({"message": "prompt is too long: 9 tokens > 8 maximum"})),
            "does not fit the model's context",
        ),
        (
            "openai",
            error(429, json!({"message": "Pay", "code": "insufficient_quota"})),
            "has no credit left",
        ),
        (
            "openai",
            json!({"error": [429, "Slow down"], "headers": {"retry-after": "86400"}}),
            "is not available (429",
        ),
    ] {
        let project = Scripted::new(provider, json!([refusal]));
        assert_contains!(project.task("failed")["reason"], expected);
        assert_eq!(project.requests().len(), 1);
        assert_contains!(project.model.entries("key")[0]["key"], KEY);
        assert!(!format!("{:?}", project.contents("home/.local")).contains(KEY));
    }
}

#[test]
fn a_busy_provider_is_tried_again_when_it_says() {
    for provider in FORMATS {
        let busy = |status, header: &str, value| json!({"error": [status, "Busy"], "headers": {header: value}});
        let project = Scripted::new(
            provider,
            json!([
                busy(429, "retry-after", "0.3"),
                busy(529, "retry-after-ms", "100"),
                solve(),
                finish()
            ]),
        );
        assert_eq!(project.task("ready")["usage"]["turns"], 2);
        assert_contains!(
            project.succeed(&["runs", "show", "--view", "log"]),
            "again in 0.3 s: 429",
            "again in 0.1 s: 529"
        );
    }
}

#[test]
fn a_role_has_its_model_and_effort_unless_the_model_takes_none() {
    let unsupported = error(400, json!({"message": "Unsupported parameter: 'reasoning_effort'"}));
    let settings = json!({"roles": {"coder": {"model": "larger"}}});
    let project = Scripted::with(
        "openai",
        json!({"turns": [unsupported, solve(), finish()]}),
        json!({}),
        settings,
    );
    project.expect("ready", &["run", "--mode", "deep", "Go"]);
    let asked: Vec<_> =
        project.requests().iter().map(|it| json!([it["model"], it["reasoning_effort"]])).collect();
    assert_eq!(json!(asked), json!([["larger", "high"], ["larger", null], ["larger", null]]));
}

#[test]
fn turns_and_tokens_are_limited_exactly_and_all_is_accounted_for() {
    for provider in FORMATS {
        let mut turn = read("notes.md");
        turn["usage"] = json!([4000, 100, 3000]);
        let price =
            json!({"price": {"input": 10, "output": 50, "cacheRead": 1}, "contextWindow": 41_000});
        let project = Scripted::with(
            provider,
            json!({"turns": [turn]}),
            price,
            json!({"limits": {"turns": 3}}),
        );
        let run = project.task("failed");
        assert_eq!(
            (&run["reason"], project.requests().len()),
            (&json!("the coder reached its limit of turns"), 3)
        );
        assert_contains!(
            run["usage"],
            r#""turns":3,"input":12000,"output":300,"cacheRead":9000"#,
            r#""contextFill":10"#
        );
        assert!((run["usage"]["cost"].as_f64().unwrap() - 0.054).abs() < 1e-9);

        let project = Scripted::with(
            provider,
            json!({"turns": [turn]}),
            json!({}),
            json!({"limits": {"tokens": 10_000}}),
        );
        assert_eq!(project.task("failed")["usage"]["input"], 8000);
        assert!(project.requests()[1]["max_tokens"].as_u64().unwrap() < 10_000 - 8200);
    }
}

#[test]
fn the_usual_key_goes_only_to_its_own_provider() {
    let mut project = Scripted::with(
        "openai",
        json!({"turns": [shell("env"), solve(), finish()]}),
        json!({"apiKey": null}),
        json!({}),
    );
    project.sandbox.set("OPENAI_API_KEY", "FAKE-for-openai");
    project.task("ready");
    assert!(!project.model.journal().contains("FAKE-for-openai"));
    project.set_up("anthropic", json!({}), json!({"apiKey": null, "baseUrl": null}), json!({}));
    assert_contains!(
        project.run(&["run", "Go"]).stderr,
        "the worker `own`: ANTHROPIC_API_KEY is not set"
    );
}

#[test]
fn doctor_tries_the_key_and_calls_no_model() {
    for provider in FORMATS {
        let project = Scripted::new(provider, json!([]));
        assert_contains!(
            project.check_of("own")["detail"],
            "opens a session; the provider lists the model"
        );
        project.set_up(
            provider,
            json!({}),
            json!({"apiKey": "wrong"}),
            json!({"languageServers": ["pyright"]}),
        );
        assert_contains!(project.check_of("own")["detail"], "refused the API key");
        assert_contains!(project.check_of("diagnostics")["hint"], "npm install -g pyright");
        assert!(project.requests().is_empty());
    }
}

#[test]
fn each_streamed_call_runs_once_whatever_its_index() {
    for (provider, indexes) in [
        ("openai", json!([null, null])),
        ("openai", json!([0, 0])),
        ("openai", json!([1, 2])),
        ("openrouter", json!([1, 1])),
    ] {
        let calls =
            ["a", "b"].map(|line| json!(["shell", {"command": format!("echo {line} >>log")}]));
        let turns = json!([{"calls": calls, "indexes": indexes}, solve(), finish()]);
        let project = Scripted::new(provider, turns);
        let run = project.task("ready");
        assert_eq!(project.on_branch(&run, "log"), "a\nb\n", "{indexes}");
        assert_eq!(project.results().len(), 3, "{indexes}");
    }
}
