//! Seeing what running gateways do: live status, logs, usage and the built-in server.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::assert_contains;
use crate::support::*;

#[test]
fn status_shows_what_running_gateways_know_and_forgets_one_that_was_killed() {
    let (sandbox, _mock) = Sandbox::with_mock(json!({}));
    let mut host = sandbox.host();
    failure(&host.call("mock__echo", steps(json!([{"exit": 3}]))));
    let pid = pid_of(&host.call("echo", json!({})));
    let row = sandbox.status_of("mock");
    assert_eq!(
        (&row["pids"], &row["hosts"], &row["calls"], &row["failedCalls"]),
        (&json!([pid]), &json!(["test-host"]), &json!(2), &json!(1))
    );
    assert!(row["memoryBytes"].as_u64().unwrap() > 100_000);
    let shown = sandbox.transcript(&["mcp-status"]);
    insta::with_settings!({filters => vec![(r"(?m)(^|  )\d{2,} +", "$1[PID]    "), (r" *\d+ MB", " [MEMORY]")]}, { insta::assert_snapshot!(shown, @"
    exit 0
    Config  ~/.config/gateway/config.json

    SERVER  STATE      TOOLS  PROCESS  MEMORY  HOSTS  CALLS             CATEGORY   RUNS
    mock    ▶ running      2  [PID] [MEMORY]      1      2 (1 failed)  utilities  [MOCK]

    GATEWAY  ON     HOSTS      RUNNING  PROJECT
    [PID]    stdio  test-host  mock     [ROOT]/project

    mock: last error: it exited with status 3
          → See `gateway logs mock`.

    1 of 1 server ready, with 2 tools.
    ") });

    host.process().kill().unwrap();
    host.close();
    assert_eq!(
        (&sandbox.status_of("mock")["state"], &sandbox.json(&["mcp-status"])["gateways"]),
        (&json!("ready"), &json!([]))
    );
}

#[test]
fn watching_reports_each_change() {
    let (sandbox, _mock) = Sandbox::with_mock(json!({}));
    let mut watcher = sandbox
        .command(&["mcp-status", "--watch", "--json"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let lines = BufReader::new(watcher.stdout.take().unwrap()).lines();
    let mut states = lines.map(|line| {
        serde_json::from_str::<Value>(&line.unwrap()).unwrap()["servers"][0]["state"].clone()
    });
    assert_eq!(states.next().unwrap(), "not-probed");
    let mut host = sandbox.host();
    host.call("echo", json!({}));
    assert!(states.any(|state| state == "running"));
    drop((states, host));
    assert!(watcher.wait().unwrap().success(), "it ends when its reader has gone");
}

#[test]
fn logs_keep_a_servers_stderr_without_its_secrets_and_within_a_bound() {
    let mut sandbox = Sandbox::new();
    let mock = sandbox.mock("mock", json!({"revealsSecrets": true}));
    sandbox.write("home/.config/gateway/key.txt", "MARKER-from-file\r\n");
    sandbox.set("VAULT", "MARKER-from-command");
    let secrets = json!({"args": [mock.script, "${file:key.txt}"], "env": {"SETTING": "${cmd:echo >> runs; printenv VAULT}"}});
    sandbox.servers(json!({"mock": mock.entry_with(secrets)}));
    sandbox.succeed(&["mcp-status"]);
    assert!(
        !sandbox.path("home/.config/gateway/runs").exists(),
        "only a start may ask the password manager"
    );

    let seen = sandbox.call("echo");
    assert_eq!(
        (&seen["args"][0], &seen["env"]["SETTING"]),
        (&json!("MARKER-from-file"), &json!("MARKER-from-command"))
    );
    assert_contains!(
        sandbox.succeed(&["logs", "mock"]),
        "started as process",
        r#""***"] Ok("***")"#
    );
    mock.rewrite(json!({"stderrFlood": 3 << 20, "stderr": "\nthe end"}));
    sandbox.call("echo");
    assert_eq!(sandbox.json(&["logs", "mock", "-n", "1"])["lines"], json!(["the end"]));
    let state = sandbox.contents("home/.local");
    assert!(state.values().all(|text| text.len() < 1_300_000 && !text.contains("MARKER")));

    sandbox.set("VAULT", "");
    assert_contains!(
        sandbox.check_of("mock")["detail"],
        "the command for its secret",
        "printed nothing"
    );
}

#[test]
fn usage_sums_a_record_that_has_no_payloads_unless_asked() {
    let (sandbox, mock) = Sandbox::with_entry(json!({}), json!({"denyTools": ["write"]}));
    let mut host = sandbox.host();
    host.call("echo", json!({"text": "PAYLOAD"}));
    host.dispatch("echo", steps(json!([{"error": {"code": 1, "message": "no"}}])));
    host.call("write", json!({}));
    host.close();
    sandbox.call("echo");
    let counts = |by| {
        let rows = sandbox.json(&["usage", "--by", by])["rows"].as_array().unwrap().clone();
        rows.iter()
            .map(|row| {
                format!("{} {} {}", row["name"].as_str().unwrap(), row["calls"], row["errors"])
            })
            .collect::<Vec<_>>()
    };
    assert_eq!(counts("tool"), ["mock__echo 3 1", "mock__write 1 1"]);
    assert_eq!(counts("host"), ["test-host 3 2", "shell 1 0"]);
    assert_contains!(sandbox.succeed(&["usage"]), "MEDIAN", "total");
    let record = "home/.local/state/gateway/calls.jsonl";
    assert!(sandbox.read(record).contains("denied") && !sandbox.read(record).contains("PAYLOAD"));

    for (recorded, lines) in [("off", 4), ("payloads", 5)] {
        sandbox.config(json!({"mcpServers": {"mock": mock.entry()}, "record": recorded}));
        sandbox.succeed(&["tools", "call", "echo", "text=PAYLOAD"]);
        assert_eq!(sandbox.read(record).lines().count(), lines);
    }
    assert_contains!(sandbox.read(record), "PAYLOAD");
}

#[test]
fn a_host_gets_the_same_through_the_built_in_server_and_its_prompts() {
    let (sandbox, mock) = Sandbox::with_mock(json!({"stderr": "hello from stderr\n"}));
    for era in [Era::Legacy, Era::Modern] {
        let mut host = sandbox.host_with(era, &[]);
        let pid = pid_of(&host.call("mock__echo", json!({})));
        assert_contains!(
            text(&host.call("call_read_tool", json!({"tool": "gateway__status"}))),
            "running",
            &pid.to_string()
        );
        assert_contains!(
            text(&host.dispatch("gateway__logs", json!({"server": "mock"}))),
            "hello from stderr"
        );
        assert_contains!(
            failure(&host.dispatch("gateway__logs", json!({"server": "--help"}))),
            "no server is called"
        );
        assert_contains!(
            host.request("prompts/get", json!({"name": "doctor"})),
            "Everything works"
        );
        assert_contains!(host.request("prompts/get", json!({"name": "mcp-status"})), "SERVER");
        host.dispatch("gateway__restart", json!({"server": "mock"}));
        assert_ne!(pid_of(&host.call("echo", json!({}))), pid);
    }
    sandbox.servers(json!({"mock": mock.entry(), "gateway": {"enabled": false}, "orchestrator": {"enabled": false}}));
    assert_eq!(pluck(&sandbox.json(&["tools", "list"]), "name"), ["mock__echo", "mock__write"]);
}
