//! Tasks, apps, skills, and methods that the gateway does not know.

use serde_json::{Value, json};

use crate::assert_contains;
use crate::support::*;

fn two_mocks(script: impl Fn(&str) -> Value) -> (Sandbox, [Mock; 2]) {
    let sandbox = Sandbox::new();
    let mocks = ["one", "two"].map(|name| sandbox.mock(name, script(name)));
    sandbox.servers(json!({"one": mocks[0].entry(), "two": mocks[1].entry()}));
    sandbox.succeed(&["refresh"]);
    (sandbox, mocks)
}

#[test]
fn tasks_are_routed_to_their_servers_even_when_their_ids_collide() {
    for (era, generation, announcement, place) in [
        (Era::Modern, "modern", json!({"resultType": "task", "taskId": "1"}), "/result/taskId"),
        (Era::Legacy, "legacy", json!({"task": {"taskId": "1"}}), "/result/task/taskId"),
    ] {
        let (sandbox, mocks) = two_mocks(|name| {
            let replies = json!({"tasks/get": {"result": {"taskId": "1", "owner": name}}, "tasks/list": {"result": {"tasks": [{"taskId": "1"}]}}});
            json!({"generation": generation, "replies": replies, "capabilities": {"tasks": {"list": {}}}})
        });
        let mut host = sandbox.host_with(era, &[]);
        let mut ids = ["one", "two"].map(|name| {
            let announced =
                host.dispatch(&format!("{name}__write"), steps(json!([{"result": announcement}])));
            announced.pointer(place).unwrap().as_str().unwrap().to_owned()
        });
        for ((id, name), mock) in ids.iter().zip(["one", "two"]).zip(&mocks) {
            let task = &host.request("tasks/get", json!({"taskId": id}))["result"];
            assert_eq!((&task["taskId"], &task["owner"]), (&json!(id), &json!(name)));
            assert_eq!(mock.wait_for("tasks/get")["params"]["taskId"], "1");
        }
        assert_eq!(host.request("tasks/get", json!({"taskId": "none"}))["error"]["code"], -32602);
        if era == Era::Legacy {
            let listed = host.request("tasks/list", json!({}));
            let mut listed = pluck(&listed["result"]["tasks"], "taskId");
            listed.sort();
            ids.sort();
            assert_eq!(listed, ids);
        }
    }
}

#[test]
fn a_tool_that_only_runs_as_a_task_works_for_a_host_that_knows_nothing_of_that() {
    let slow = json!({"name": "research", "inputSchema": {"type": "object"}, "execution": {"taskSupport": "required"}});
    let replies = json!({"tools/call": {"result": {"task": {"taskId": "t"}}}, "tasks/result": {"result": {"content": [{"type": "text", "text": "found"}]}}});
    let (sandbox, mock) = Sandbox::with_mock(json!({"tools": [slow], "replies": replies}));
    assert_eq!(text(&sandbox.host_with(Era::Modern, &[]).dispatch("research", json!({}))), "found");
    assert_eq!(mock.wait_for("tools/call")["params"]["task"], json!({}));
}

#[test]
fn every_address_that_a_host_sees_reads_back_from_its_owner() {
    let (sandbox, _mocks) = two_mocks(|_| {
        let app = json!({"name": "show", "inputSchema": {"type": "object"}, "_meta": {"ui": {"resourceUri": "ui://a/b"}}});
        let lists = json!({"resources": [{"uri": "memo:x", "name": "x"}], "resourceTemplates": [{"uriTemplate": "note://{id}", "name": "n"}]});
        json!({"tools": [app], "lists": lists})
    });
    let mut host = sandbox.host_with(Era::Legacy, &["--expose", "direct"]);
    let lists = ["resources/list", "resources/templates/list", "tools/list"]
        .map(|it| host.request(it, json!({}))["result"].clone());
    for (position, name) in ["one", "two"].into_iter().enumerate() {
        let links = ["memo:x", "ui://a/b", "made:now"]
            .map(|uri| json!({"type": "resource_link", "uri": uri}));
        let linked =
            host.call(&format!("{name}__show"), steps(json!([{"result": {"content": links}}])));
        let mut seen = pluck(&linked["result"]["content"], "uri");
        let expanded = lists[1]["resourceTemplates"][position]["uriTemplate"]
            .as_str()
            .unwrap()
            .replace("{id}", "7");
        seen.push(pluck(&lists[0]["resources"], "uri")[position]);
        seen.extend([
            lists[2]["tools"][position]["_meta"]["ui"]["resourceUri"].as_str().unwrap(),
            &expanded,
        ]);
        for (uri, own) in seen
            .into_iter()
            .zip(["memo:x", "ui://a/b", "made:now", "memo:x", "ui://a/b", "note://7"])
        {
            assert!(uri.starts_with(own) && (uri == own) == (name == "one"), "{uri}");
            let read = host.request("resources/read", json!({"uri": uri}));
            assert_eq!(
                read["result"]["contents"],
                json!([{"uri": uri, "text": format!("{name} has {own}")}])
            );
        }
    }
}

#[test]
fn a_tool_for_an_app_is_kept_from_the_model_but_the_app_can_call_it() {
    let hidden = json!({"name": "poll", "inputSchema": {"type": "object"}, "_meta": {"ui": {"visibility": ["app"]}}});
    let (sandbox, _mock) = Sandbox::with_mock(json!({"tools": [hidden]}));
    let mut host = sandbox.host();
    assert_eq!(host.find(json!({"query": "poll"}))["tools"], json!([]));
    assert_contains!(failure(&host.dispatch("poll", json!({}))), "own app");
    assert_eq!(report(&host.call("poll", json!({})))["tool"], "poll");

    let listed = |capabilities| {
        sandbox
            .unopened_host(Era::Legacy, &["--expose", "direct"])
            .declaring(capabilities)
            .opened()
            .tool_names()
    };
    assert!(listed(json!({})).is_empty());
    assert_eq!(listed(json!({"extensions": {"io.modelcontextprotocol/ui": {}}})), ["mock__poll"]);
}

#[test]
fn skills_are_merged_and_their_files_are_read_from_their_servers() {
    let skill = |name: &str| json!({"uri": format!("skill://{name}/SKILL.md"), "resources": [{"uri": format!("skill://{name}/a.py"), "digest": "d"}]});
    let (sandbox, _mocks) = two_mocks(
        |name| json!({"generation": "modern", "lists": {"skills": [skill(name)]}, "replies": {"skills/get": {"result": {"skill": skill(name)}}}}),
    );
    let mut host = sandbox.host_with(Era::Modern, &[]);
    assert_eq!(
        host.request("skills/list", json!({}))["result"]["skills"],
        json!([skill("one"), skill("two")])
    );
    assert_eq!(
        host.request("skills/get", json!({"uri": "skill://two/SKILL.md"}))["result"]["skill"],
        skill("two")
    );
    let read = host.request("resources/read", json!({"uri": "skill://two/a.py"}));
    assert_eq!(read["result"]["contents"][0]["text"], "two has skill://two/a.py");
}

#[test]
fn an_unknown_method_is_carried_only_where_its_owner_is_clear() {
    let script = |name: &str| {
        let answer = json!({"result": {"content": "from", "who": name}});
        json!({"capabilities": {"experimental": {format!("acme.{name}"): {}}}, "replies": {format!("acme.{name}/do"): answer, "vague/do": answer}})
    };
    let (sandbox, mocks) = two_mocks(script);
    let mut host = sandbox.host();
    assert_eq!(
        host.request("acme.two/do", json!({"x": 1}))["result"],
        json!({"content": "from", "who": "two"})
    );
    assert_eq!(host.request("vague/do", json!({}))["error"]["code"], -32601);
    host.notify("notifications/acme", json!({"y": 2}));
    assert_eq!(mocks[1].wait_for("notifications/acme")["params"], json!({"y": 2}));

    let (sandbox, _mock) = Sandbox::with_mock(script("only"));
    assert_eq!(sandbox.host().request("vague/do", json!({}))["result"]["who"], "only");
}

#[test]
fn roots_can_be_kept_from_a_server() {
    let (sandbox, _mock) = Sandbox::with_entry(json!({}), json!({"forwardRoots": false}));
    let mut host = sandbox
        .unopened_host(Era::Legacy, &[])
        .declaring(json!({"roots": {}, "sampling": {}}))
        .opened();
    let seen = report(&host.call("echo", steps(json!([{"ask": {"method": "roots/list"}}]))));
    assert_eq!(
        (&seen["client"]["capabilities"], &seen["answers"][0]["code"]),
        (&json!({"sampling": {}}), &json!(-32601))
    );
}
