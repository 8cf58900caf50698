//! Adding, switching and removing servers, and finding what runs them.

mod known_servers;
mod server_json;

use serde_json::{Value, json};

use crate::support::*;
use crate::{assert_contains, assert_transcript};

fn entries(sandbox: &Sandbox) -> Value {
    serde_json::from_str::<Value>(&sandbox.read(Sandbox::USER_CONFIG)).unwrap()["mcpServers"].take()
}

/// A program that notes how it was run, and then is the mock.
fn write_runner(sandbox: &Sandbox, path: &str, mock: &Mock) {
    let (entry, log) = (mock.entry(), sandbox.path("runs"));
    let (command, script) = (&entry["command"], &entry["args"][0]);
    let text = format!("#!/bin/sh\necho \"${{0##*/}} $*\" >> {log:?}\nexec {command} {script}\n");
    sandbox.write_program(path, &text);
}

#[test]
fn a_server_is_added_from_each_kind_of_source() {
    let sandbox = Sandbox::new();
    sandbox.servers(json!({}));
    sandbox.write("project/server.json", include_str!("host-configs/registry-server.json"));
    for words in [
        &["time"][..],
        &["db", "--env", "DB_TOKEN=abc123456", "--", "db-mcp", "--flag", "a b"],
        &["tickets", "https://tickets.invalid/mcp", "-H", "X-Team: ${TEAM}"],
        &[r#""pasted": {"command": "pasted-mcp",},"#],
        &["server.json"],
    ] {
        sandbox.succeed(&[&["add"], words].concat());
    }
    insta::assert_snapshot!(entries(&sandbox), @r#"{"time":{"enabled":true},"db":{"command":"db-mcp","args":["--flag","a b"],"env":{"DB_TOKEN":"${MCP_DB_TOKEN}"}},"tickets":{"url":"https://tickets.invalid/mcp","headers":{"X-Team":"${TEAM}"}},"pasted":{"command":"pasted-mcp"},"tides":{"command":"npx","args":["-y","@example/tides-mcp@1.2.0","--units","metric"],"env":{"TIDES_KEY":"${MCP_COM_EXAMPLE__TIDES_KEY}"}}}"#);
    assert_contains!(sandbox.run(&["add", "db", "--", "other"]).stderr, "--force");
    assert_contains!(sandbox.run(&["add", "playwrigth"]).stderr, "playwright");
}

#[test]
fn a_package_names_its_server_and_stays_while_a_short_token_moves() {
    let sandbox = Sandbox::new();
    for (name, line) in [
        ("keycloak-admin-tools", "npx -y keycloak-admin-tools"),
        ("route53resolver", "uvx --with auth0-cli --from route53resolver route53resolver"),
        ("y", "docker run -i --rm -e GITHUB_TOKEN -v a:b --name c ghcr.io/x/y"),
    ] {
        let words: Vec<_> = line.split(' ').collect();
        sandbox.succeed(&[&["add", "--"], &words[..]].concat());
        assert_eq!(entries(&sandbox)[name]["args"], json!(words[1..]));
    }
    for (token, kept) in [("opensesame", "Bearer ${MCP_T_TOKEN}"), ("abc", "${MCP_T_TOKEN_2}")] {
        let header = format!("Authorization: Bearer {token}");
        sandbox.succeed(&["add", "t", "https://t.invalid", "--force", "-H", &header]);
        assert_eq!(entries(&sandbox)["t"]["headers"]["Authorization"], kept);
    }
}

#[test]
fn switching_and_removing_keep_comments_and_need_no_new_approval() {
    let sandbox = Sandbox::new();
    let text = "{\n  // why\n  \"mcpServers\": {\n    \"a\": { \"command\": \"sh\" }\n  }\n}\n";
    sandbox.write(Sandbox::USER_CONFIG, text);
    sandbox.succeed(&["add", "--project", "b", "--", "sh"]);
    for (command, state) in [("disable", "disabled"), ("enable", "not-probed")] {
        sandbox.succeed(&[command, "a", "b"]);
        assert_eq!(pluck(&sandbox.json(&["mcp-status"])["servers"], "state"), [state, state]);
    }
    sandbox.succeed(&["remove", "a", "b"]);
    assert_eq!(sandbox.json(&["mcp-status"])["servers"], json!([]));
    assert_contains!(sandbox.read(Sandbox::USER_CONFIG), "// why");
}

#[test]
fn removing_stops_at_the_entry_that_defines_the_server_and_names_each_file() {
    let sandbox = Sandbox::new();
    sandbox.servers(json!({"db": {"command": "mine"}}));
    sandbox.succeed(&["add", "--project", "db", "--", "ours"]);
    sandbox.succeed(&["disable", "--local", "db"]);
    assert_transcript!(sandbox, ["remove", "db"], @"
    exit 0
    ✓ Removed db from .gateway/config.local.json.
    ✓ Removed db from .gateway/config.json.
      Another file has `db` too, and that entry stays.
    ");
    assert_eq!(entries(&sandbox)["db"]["command"], "mine");
}

#[test]
fn each_worker_role_and_limit_is_shown_with_its_own_layer() {
    let sandbox = Sandbox::new();
    let section = |worker: &str, role: Value, limits: Value, checks: Value| {
        let (workers, roles) = (json!({worker: {}}), json!({"coder": role}));
        json!({"orchestrator": {"workers": workers, "roles": roles, "limits": limits, "checks": checks}})
    };
    sandbox.config(section(
        "a",
        json!({"model": "m"}),
        json!({"turns": 1, "rounds": 1}),
        json!({"lint": "l"}),
    ));
    let project = section("b", json!({"effort": "low"}), json!({"turns": 2}), json!(["t"]));
    sandbox.write("project/.gateway/config.json", project.to_string());
    sandbox.succeed(&["trust"]);
    assert_transcript!(sandbox, ["config", "show"], @r#"
    exit 0
    KEY                              LAYER    VALUE
    orchestrator.workers.a           user     {}
    orchestrator.roles.coder.model   user     "m"
    orchestrator.limits.rounds       user     1
    orchestrator.workers.b           project  {}
    orchestrator.roles.coder.effort  project  "low"
    orchestrator.limits.turns        project  2
    orchestrator.checks              project  ["t"]

    user: ~/.config/gateway/config.json
    project: .gateway/config.json
    "#);
}

#[test]
fn enabling_does_not_approve_what_a_project_brought() {
    let sandbox = Sandbox::new();
    let config = json!({"mcpServers": {"theirs": {"command": "sh", "enabled": false}}});
    sandbox.write("project/.gateway/config.json", config.to_string());
    sandbox.run(&["enable", "theirs"]);
    assert_eq!(sandbox.status_of("theirs")["state"], "untrusted");
}

#[test]
fn each_value_is_shown_with_its_layer_and_without_secrets() {
    let sandbox = Sandbox::new();
    sandbox.servers(json!({"a": {"command": "sh", "timeout": "1s", "env": {"KEY": "k-123456"}}}));
    sandbox.succeed(&["config", "local"]);
    assert_contains!(sandbox.read("project/.gateway/.gitignore"), "config.local.json");
    let local = json!({"mcpServers": {"a": {"timeout": "2s"}}});
    sandbox.write("project/.gateway/config.local.json", local.to_string());
    sandbox.succeed(&["trust"]);
    assert_transcript!(sandbox, ["config", "show"], @r#"
    exit 0
    KEY                   LAYER  VALUE
    mcpServers.a.command  user   "sh"
    mcpServers.a.env.KEY  user   "***"
    mcpServers.a.timeout  local  "2s"

    user: ~/.config/gateway/config.json
    local: .gateway/config.local.json
    "#);
}

#[test]
fn a_runtime_is_found_through_the_login_shell_when_the_path_is_bare() {
    let mut sandbox = Sandbox::new();
    write_runner(&sandbox, "home/tools/runner", &sandbox.mock("mock", json!({})));
    sandbox.servers(json!({"mock": {"command": "runner"}}));
    sandbox.write("home/.profile", "echo Welcome\nPATH=$HOME/tools:$PATH\n");
    assert_eq!(sandbox.run(&["tools", "call", "mock__echo"]).status, 1);
    sandbox.set("SHELL", "/bin/sh");
    assert!(sandbox.call("mock__echo")["pid"].is_number());

    // An old answer is used without waiting for the new one, which would not find it.
    sandbox.write("home/.profile", "PATH=$HOME/moved:$PATH\n");
    let memo = "home/.cache/gateway/shell-path";
    std::fs::File::open(sandbox.path(memo)).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    let mut host = sandbox.host();
    assert!(report(&host.call("mock__echo", json!({})))["pid"].is_number());
    until("the new answer", || sandbox.read(memo).contains("moved"));
}

#[test]
fn the_doctor_tool_finds_a_runtime_that_was_installed_while_the_gateway_ran() {
    let mut sandbox = Sandbox::new();
    sandbox.set("SHELL", "/bin/sh");
    sandbox.servers(json!({"mock": {"command": "runner"}}));
    let mut host = sandbox.host();
    assert_contains!(text(&host.call("gateway__doctor", json!({}))), "was not found");
    write_runner(&sandbox, "home/tools/runner", &sandbox.mock("mock", json!({})));
    sandbox.write("home/.profile", "PATH=$HOME/tools:$PATH\n");
    assert_contains!(text(&host.call("gateway__doctor", json!({}))), "Everything works");

    // A shell that gives no answer takes nothing away.
    sandbox.write("home/.profile", "exit 1\n");
    assert_contains!(text(&host.call("gateway__doctor", json!({}))), "Everything works");
}

#[test]
fn npx_installs_nothing_if_forbidden_and_is_skipped_once_it_has_the_exact_version() {
    let mut sandbox = Sandbox::new();
    let mock = sandbox.mock("mock", json!({}));
    write_runner(&sandbox, "bin/npx", &mock);
    sandbox.set("PATH", format!("{}:/usr/bin:/bin", sandbox.path("bin").display()));
    sandbox.set("GATEWAY_AUTO_INSTALL", 0);
    let last_run = |version: &str| {
        let args = json!(["-y", format!("pkg@{version}"), "--flag"]);
        sandbox.servers(json!({"mock": {"command": "npx", "args": args}}));
        sandbox.call("mock__echo");
        sandbox.read("runs").lines().last().unwrap().to_owned()
    };
    assert_eq!(last_run("1.0.0"), "npx --yes=false --offline pkg@1.0.0 --flag");

    let write =
        |file, json: Value| sandbox.write(&format!("home/.npm/_npx/x/{file}"), json.to_string());
    write("package.json", json!({"dependencies": {"pkg": "^1.0.0"}}));
    write("node_modules/.package-lock.json", json!({}));
    write("node_modules/pkg/package.json", json!({"version": "1.0.0", "bin": {"tool": "x.js"}}));
    write_runner(&sandbox, "home/.npm/_npx/x/node_modules/.bin/tool", &mock);
    assert_eq!(last_run("1.0.0"), "tool --flag");
    assert_contains!(last_run("1.0.1"), "npx");
    assert_contains!(last_run("latest"), "npx");
}

#[test]
fn completions_name_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        assert_contains!(Sandbox::new().succeed(&["completions", shell]), "export-mcp");
    }
}

#[test]
fn removing_in_a_project_never_takes_the_users_own_entry_by_a_guess() {
    let sandbox = Sandbox::new();
    sandbox.servers(json!({"time": {"command": "mine"}}));
    sandbox.succeed(&["add", "--project", "time"]);
    sandbox.succeed(&["remove", "time"]);
    sandbox.succeed(&["disable", "--project", "time"]);
    assert_contains!(sandbox.run(&["remove", "time"]).stderr, "--user", "--project");
    assert_eq!(entries(&sandbox)["time"]["command"], "mine");
}

#[test]
fn forcing_an_entry_changes_what_it_runs_and_keeps_its_guards() {
    let sandbox = Sandbox::new();
    let guards = json!({"denyTools": ["drop"], "readOnly": true, "rateLimit": "1/s"});
    let with_guards = |mut entry: Value| {
        entry.as_object_mut().unwrap().extend(guards.as_object().unwrap().clone());
        entry
    };
    sandbox.servers(json!({"db": with_guards(json!({"command": "old", "env": {"A": "b"}}))}));
    let said = sandbox.succeed(&["add", "db", "--force", "--", "new"]);
    assert_contains!(said, "keeps its denyTools, readOnly, rateLimit", "env: A");
    assert_eq!(entries(&sandbox)["db"], with_guards(json!({"command": "new"})));
}
