//! Nothing that one server, file or reader does holds up the rest.

use std::fs;
use std::process::Stdio;

use serde_json::json;

use crate::assert_contains;
use crate::support::project::*;
use crate::support::*;

#[test]
fn a_lock_that_is_held_elsewhere_holds_up_no_call() {
    let (sandbox, mock) = Sandbox::with_mock(json!({}));
    let mut host = sandbox.host();
    host.call("mock__echo", json!({}));
    let folder = fs::read_dir(sandbox.path("home/.local/state/gateway/definitions")).unwrap();
    let mut paths = folder.map(|entry| entry.unwrap().path());
    let lock = fs::File::open(paths.find(|it| it.extension().unwrap() == "lock").unwrap()).unwrap();
    lock.lock().unwrap();

    let changed = json!({"method": "notifications/tools/list_changed"});
    let tools = [tool("echo"), tool("new")];
    host.call("mock__echo", steps(json!([{"setTools": tools}, {"announce": changed}])));
    until("the new listing", || mock.received("tools/list").len() == 2);
    assert_eq!(report(&host.call("mock__echo", json!({})))["tool"], "echo");
    drop(lock);
    until("the new tool", || host.dispatch("mock__new", json!({}))["result"]["isError"] != true);
}

#[test]
fn a_log_that_nobody_reads_holds_up_no_call() {
    let (sandbox, _mock) = Sandbox::with_mock(json!({}));
    let mut command = sandbox.command(&["serve", "--log", "debug"]);
    command.stderr(Stdio::piped());
    let mut host = Host::over_stdio(command, Era::Legacy).opened();
    for _ in 0..1000 {
        assert_eq!(report(&host.call("mock__echo", json!({})))["tool"], "echo");
    }
}

#[test]
fn the_log_tells_of_each_start_and_call_and_passes_on_no_secret_or_control_character() {
    let entry = json!({"env": {"API_KEY": "k-123456"}});
    let (sandbox, _mock) = Sandbox::with_entry(json!({}), entry);
    let mut command = sandbox.command(&["serve", "--log", "debug"]);
    command.stderr(fs::File::create(sandbox.path("log")).unwrap());
    let mut host = Host::over_stdio(command, Era::Legacy).opened();
    host.call("mock__write", steps(json!([{"stderr": "k-123456 \u{202e}"}, {"exit": 3}])));
    host.close();
    let log = sandbox.read("log");
    assert_contains!(log, "a host has connected", r#"server{name="mock"}: running"#);
    assert_contains!(log, "tools/call", r#"tool="mock__write" outcome=Failed"#, "status 3");
    assert!(!log.contains("k-123456") && !log.contains('\u{202e}'), "{log}");
}

#[test]
fn a_reply_that_came_while_the_gateway_was_stopped_is_not_timed_out() {
    let (sandbox, mock) = Sandbox::with_entry(json!({}), json!({"timeout": "1s"}));
    let mut host = sandbox.host();
    let call = host.begin_call("mock__echo", steps(json!([{"sleep": 300}])));
    mock.wait_for("tools/call");
    let gateway = host.process().id().into();
    signal(gateway, "STOP");
    std::thread::sleep(std::time::Duration::from_millis(1300));
    signal(gateway, "CONT");
    assert_eq!(report(&host.response(&call))["tool"], "echo");
}

#[test]
fn a_shared_server_whose_socket_was_deleted_is_still_joined() {
    let (sandbox, _mock) = Sandbox::with_entry(json!({}), json!({"scope": "project"}));
    let mut first = sandbox.host();
    let pid = pid_of(&first.call("mock__echo", json!({})));
    for entry in fs::read_dir(sandbox.path("home/.local/state/gateway/run")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|ending| ending == "share") {
            fs::remove_file(path).unwrap();
        }
    }
    assert_eq!(pid_of(&sandbox.host().call("mock__echo", json!({}))), pid);
}

#[test]
fn a_checkout_that_never_ends_can_be_cancelled() {
    let project = Project::new(json!([always(json!([solve(), done()]))]));
    project.write("project/.gitattributes", "answer.txt filter=slow\n");
    project.git(r#"config filter.slow.smudge 'touch "$HOME/begun"; sleep 600'"#);
    let id = project.detach(&["-w", "task", "Go"]);
    until("the filter", || project.path("home/begun").exists());
    assert_eq!(project.json(&["runs", "cancel", &id])["state"], "cancelled");
}
