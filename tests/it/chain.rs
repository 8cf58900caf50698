//! Scripts that call tools.

use serde_json::{Value, json};

use crate::assert_contains;
use crate::support::*;

fn run(host: &mut Host, script: &str) -> Value {
    host.call("chain_tools", json!({"script": script}))
}

#[test]
fn only_what_a_script_returns_reaches_the_model() {
    let (sandbox, mock) = Sandbox::with_mock(json!({}));
    for era in [Era::Legacy, Era::Modern] {
        let mut host = sandbox.host_with(era, &[]);
        let script = "const sizes = [1000, 2000].map(text => call('mock__echo', {steps: [{text}]}));
            return (await Promise.all(sizes)).map(result => result.content[0].text.length > 500) // end";
        assert_eq!(text(&run(&mut host, script)), "[true,true]");
        assert_eq!(text(&run(&mut host, "return 'é\"'")), "é\"");
        assert_contains!(text(&run(&mut host, "call('write')")), "nothing");
    }
    assert_eq!(mock.received("tools/call").len(), 6);
}

#[test]
fn calls_run_side_by_side_and_are_cancelled_with_their_script() {
    let (sandbox, mock) = Sandbox::with_mock(json!({}));
    let mut host = sandbox.host();
    let script = "await Promise.all([1, 2].map(() => call('echo', {steps: [{sleep: 600000}]})))";
    let id = host.begin_call("chain_tools", json!({"script": script}));
    until("both calls", || mock.received("tools/call").len() == 2);
    host.notify("notifications/cancelled", json!({"requestId": id}));
    until("their end", || mock.received("notifications/cancelled").len() == 2);
}

#[test]
fn a_script_is_bound_by_the_policy() {
    let (sandbox, mock) = Sandbox::with_entry(json!({}), json!({"denyTools": ["write"]}));
    let mut host = sandbox.host();
    assert_contains!(failure(&run(&mut host, "await call('mock__write')")), "cannot be used");
    let caught = "try { await call('mock__ecko') } catch (error) { return error.message }";
    assert_contains!(text(&run(&mut host, caught)), "Did you mean mock__echo");
    assert_contains!(failure(&run(&mut host, "await call('chain_tools', {})")), "Unknown tool");
    assert!(mock.received("tools/call").is_empty());
}

#[test]
fn a_runaway_script_ends_with_its_reason_while_other_calls_go_on() {
    let (sandbox, _mock) = Sandbox::with_mock(json!({}));
    let mut host = sandbox.host();
    let scripts = [
        ("for (;;) try { for (;;); } catch {}", "more than 5 s"),
        ("const again = () => Promise.resolve().then(again, again); await again()", "more than"),
        ("for (;;) new Promise(() => { for (;;); }).catch(() => {})", "more than 5 s"),
        ("/(a+)+b/.test('a'.repeat(99))", "more than 5 s"),
        ("const all = []; for (;;) all.push(new ArrayBuffer(1e6))", "64 MiB of memory"),
        ("const down = () => down() + 1; down()", "stack"),
        ("for (;;) await call('echo')", "200 calls"),
        ("await new Promise(() => {})", "nothing will settle"),
        ("return 'x'.repeat(2e6)", "more than 1 MiB"),
        ("await import('os')", "os"),
        ("return fetch('/')", "fetch is not defined"),
        ("\nreturn (", "script:3"),
        ("throw 'mine'", "mine"),
    ];
    let ids = scripts.map(|(script, _)| host.begin_call("chain_tools", json!({"script": script})));
    assert!(report(&host.call("mock__echo", json!({})))["pid"].is_number());
    for (id, (_, reason)) in ids.iter().zip(scripts) {
        assert_contains!(failure(&host.response(id)), "The script failed", reason);
    }
    assert_eq!(text(&run(&mut host, "return 1 + 1")), "2");
}
