//! What earlier releases stored still opens. The files in `stored/` are never edited.

use std::fs;
use std::path::Path;

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::assert_contains;
use crate::support::*;

const STATE: &str = "home/.local/state/gateway";

fn restore(sandbox: &Sandbox, fixture: &str, to: &str) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/stored");
    let text = fs::read_to_string(folder.join(fixture)).unwrap();
    sandbox.write(to, text.replace("[ROOT]", &sandbox.root.to_string_lossy()));
}

/// Where a file is found is part of its format, so the rule is repeated here.
fn file_name<const N: usize>(parts: [&str; N]) -> String {
    let hasher = parts.iter().fold(Sha256::new(), |hasher, part| {
        hasher.chain_update((part.len() as u64).to_le_bytes()).chain_update(part)
    });
    hex::encode(&hasher.finalize()[..16]) + ".json"
}

#[test]
fn a_config_and_its_approval() {
    let sandbox = Sandbox::new();
    sandbox.write("project/.env", "V=1");
    restore(&sandbox, "config-v1.json", "project/.gateway/config.json");
    restore(&sandbox, "trust-v1.json", &format!("{STATE}/trust.json"));
    assert_eq!(sandbox.status_of("a")["state"], "not-probed");
    assert_eq!(sandbox.json(&["trust"])["approved"], json!([]));
}

#[test]
fn the_record_of_calls() {
    let sandbox = Sandbox::new();
    restore(&sandbox, "calls-v1.jsonl", &format!("{STATE}/calls.jsonl"));
    assert_eq!(sandbox.json(&["usage"])["total"]["bytesOut"], 478);
}

#[test]
fn the_definitions_of_tools() {
    let (sandbox, _mock) = Sandbox::with_mock(json!({}));
    let name = file_name(["mock", &sandbox.path("home/.config/gateway").to_string_lossy()]);
    restore(&sandbox, "definitions-v1.json", &format!("{STATE}/definitions/{name}"));
    sandbox.succeed(&["refresh"]);
    assert_contains!(sandbox.run(&["tools", "diff"]).stdout, "As it used to be");
}

#[test]
fn a_login() {
    let (sandbox, url) = (Sandbox::new(), "http://127.0.0.1:1/mcp");
    sandbox.servers(json!({"remote": {"url": url}}));
    let path = format!("{STATE}/credentials/{}", file_name(["remote", url]));
    restore(&sandbox, "credentials-v1.json", &path);
    assert_contains!(sandbox.check_of("remote")["detail"], "refused");
    assert!(!sandbox.succeed(&["logout", "remote"]).contains("not logged in"));
}

#[test]
fn a_backup() {
    let sandbox = Sandbox::new();
    sandbox.write("project/.mcp.json", "{}");
    restore(&sandbox, "backup-v1.json", &format!("{STATE}/backups/2027-01-02T10-00-00.000Z.json"));
    sandbox.succeed(&["init", "--undo"]);
    assert_eq!(sandbox.read("project/.mcp.json"), "{ /* mine */ }");
}

#[test]
fn a_run_that_waits() {
    let sandbox = Sandbox::new();
    restore(&sandbox, "runs-v1.sql", &format!("{STATE}/runs/dump"));
    let journal = rusqlite::Connection::open(sandbox.path(&format!("{STATE}/runs/journal.db")));
    journal.unwrap().execute_batch(&sandbox.read(&format!("{STATE}/runs/dump"))).unwrap();
    let run = sandbox.json(&["runs", "show"]);
    assert_eq!((&run["state"], &run["questions"]), (&json!("waiting"), &json!(["Which unit?"])));
    assert_contains!(
        run,
        "major, answer.txt:1: No unit",
        r#""objective":"Write a""#,
        "sh tests/answer.sh"
    );
    assert_contains!(sandbox.succeed(&["runs", "show", "--view", "log"]), "checks: check");
}

#[test]
fn a_projects_memory() {
    let sandbox = Sandbox::new();
    let name = file_name([&sandbox.path("project").to_string_lossy()]);
    restore(&sandbox, "memory-v1.json", &format!("{STATE}/memory/{name}"));
    restore(&sandbox, "decisions-v1.md", "project/.agent-memory/project_decisions.md");
    assert_contains!(sandbox.succeed(&["memory"]), "A bare number", "Name the unit", "expected 42");
    assert_contains!(sandbox.succeed(&["memory", "forget", "cents"]), "Money is in cents");
}
