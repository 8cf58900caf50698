//! Names, lists and categories.

use serde_json::{Value, json};

use crate::assert_contains;
use crate::support::*;

fn direct(sandbox: &Sandbox) -> Host {
    sandbox.host_with(Era::Legacy, &["--expose", "direct"])
}

#[test]
fn colliding_and_overlong_names_all_reach_their_own_tool() {
    let sandbox = Sandbox::new();
    let long = "a_tool_whose_name_goes_on_and_on_for_sixty_characters_or_so";
    let first = sandbox.mock(
        "first",
        json!({"tools": [tool("b__c"), tool("x.y"), tool("x_y"), tool(long), tool("search")]}),
    );
    let second = sandbox.mock("second", json!({"tools": [tool("c"), tool("search")]}));
    sandbox.servers(json!({"a": first.entry()}));
    let alone = direct(&sandbox).tool_names();
    sandbox.servers(json!({"a__b": second.entry(), "a": first.entry()}));

    let mut host = direct(&sandbox);
    let names = host.tool_names();
    assert_eq!(names[2..], alone);
    for (name, own) in names.iter().zip(["c", "search", "b__c", "x.y", "x_y", long, "search"]) {
        assert!(name.len() <= 50 && !name.contains('.'), "{name}");
        assert_eq!(report(&host.call(name, json!({})))["tool"], own);
    }
    assert_eq!(report(&host.call(&format!("a__{long}"), json!({})))["tool"], long);
    assert_eq!(report(&host.call("x.y", json!({})))["tool"], "x.y");
    assert_contains!(failure(&host.call("search", json!({}))), "Several servers", "a__search");
}

#[test]
fn every_page_is_read_and_a_circle_of_pages_is_reported() {
    let sandbox = Sandbox::new();
    let paged =
        sandbox.mock("paged", json!({"tools": [tool("a"), tool("b"), tool("c")], "pageSize": 1}));
    let circular = sandbox.mock("circular", json!({"tools": [tool("a")], "repeatsCursor": true}));
    sandbox.servers(json!({"paged": paged.entry(), "circular": circular.entry()}));
    assert_eq!(direct(&sandbox).tool_names(), ["paged__a", "paged__b", "paged__c", "circular__a"]);
    assert_contains!(sandbox.check_of("circular")["detail"], "may be incomplete");
}

#[test]
fn a_missing_or_broken_optional_list_costs_no_tools() {
    let refuse = |code| json!({"error": {"code": code, "message": "no"}});
    let replies =
        json!({"resources/templates/list": refuse(-32601), "prompts/list": refuse(-32603)});
    let lists = json!({"resources": [{"uri": "memo:x", "name": "x"}], "prompts": []});
    let (sandbox, _mock) = Sandbox::with_mock(json!({"lists": lists, "replies": replies}));
    let mut host = direct(&sandbox);
    assert_eq!(host.tool_names(), ["mock__echo", "mock__write"]);
    assert_eq!(
        pluck(&host.request("prompts/list", json!({}))["result"]["prompts"], "name")[..2],
        ["doctor", "mcp-status"]
    );
    assert_eq!(
        host.request("resources/templates/list", json!({}))["result"],
        json!({"resourceTemplates": []})
    );
    assert_eq!(
        pluck(&host.request("resources/list", json!({}))["result"]["resources"], "uri")[..2],
        ["memo:x", "skill://gateway/agent-browser/SKILL.md"]
    );
}

#[test]
fn one_odd_schema_is_repaired_or_withheld_but_stays_callable() {
    let with_schema = |name, schema: Value| json!({"name": name, "inputSchema": schema});
    let recursive = json!({"type": "object", "properties": {"next": {"$ref": "#"}}});
    let tools = json!([
        {"name": "none", "outputSchema": {"properties": {}}},
        with_schema("union", json!({"anyOf": [{"type": "object"}, {"type": "string"}]})),
        with_schema("recursive", recursive.clone()),
    ]);
    let (sandbox, _mock) = Sandbox::with_mock(json!({"tools": tools}));
    let mut host = direct(&sandbox);
    let expected = json!([
        with_schema("mock__none", json!({"type": "object"})),
        with_schema("mock__recursive", recursive)
    ]);
    assert_eq!(
        json!(host.request("tools/list", json!({}))["result"]["tools"].as_array().unwrap()[..2]),
        expected
    );
    assert_eq!(report(&host.dispatch("union", json!({})))["tool"], "union");
    assert_contains!(sandbox.check_of("mock")["detail"], "`union`");
}

#[test]
fn pins_list_tools_and_categories_beside_the_meta_tools() {
    let sandbox = Sandbox::new();
    let (one, two) = (sandbox.mock("one", json!({})), sandbox.mock("two", json!({})));
    let servers = json!({"one": one.entry(), "two": two.entry_with(json!({"toolCategories": {"wr*": "Billing"}}))});
    sandbox.config(json!({"mcpServers": servers, "pin": ["billing", "one__ech*", "nothing"]}));
    assert_eq!(sandbox.host().tool_names()[4..], ["one__echo", "two__write"]);
    assert_contains!(sandbox.check_of("pin")["detail"], "`nothing`");
}

#[test]
fn categories_come_from_the_config_or_else_are_inferred_for_each_tool() {
    let describe = |name, description| json!({"name": name, "description": description, "inputSchema": {"type": "object"}});
    let tools = json!([
        describe("listDirectory", "Lists the files in a folder"),
        describe("run_sql", "Runs a query against the database"),
        describe("create_branch", "Makes a git branch"),
        describe("frobnicate", "Does the thing"),
        describe("read_file", "Reads a file"),
    ]);
    let (sandbox, _mock) =
        Sandbox::with_entry(json!({"tools": tools}), json!({"toolCategories": {"read_*": "mine"}}));
    assert_eq!(
        pluck(&sandbox.json(&["tools", "list", "--server", "mock"]), "category"),
        ["filesystem", "database", "git", "filesystem", "mine"]
    );
}

#[test]
fn prompts_resources_and_templates_go_to_their_owners() {
    let sandbox = Sandbox::new();
    let lists = |scheme: &str| {
        json!({"lists": {
            "prompts": [{"name": "greet"}],
            "resources": [{"uri": format!("{scheme}:x"), "name": "x"}],
            "resourceTemplates": [{"uriTemplate": format!("{scheme}://{{id}}/data"), "name": "t"}],
        }})
    };
    let (one, two) = (sandbox.mock("one", lists("a")), sandbox.mock("two", lists("b")));
    sandbox.servers(json!({"one": one.entry(), "two": two.entry()}));
    let mut host = sandbox.host();
    assert_eq!(
        pluck(&host.request("prompts/list", json!({}))["result"]["prompts"], "name")[..3],
        ["one__greet", "two__greet", "doctor"]
    );
    let prompt = host.request("prompts/get", json!({"name": "two__greet"}));
    assert_eq!(prompt["result"]["messages"][0]["content"]["text"], "two has greet");
    for (uri, owner) in
        [("a:x", "one"), ("b:x", "two"), ("b://7/data", "two"), ("a:unlisted", "one")]
    {
        let read = host.request("resources/read", json!({"uri": uri}));
        assert_eq!(read["result"]["contents"][0]["text"], format!("{owner} has {uri}"));
    }
    assert_eq!(host.request("resources/read", json!({"uri": "c:x"}))["error"]["code"], -32002);
    for (reference, seen) in [
        (json!({"name": "two__greet"}), r#"{"name":"greet"}"#),
        (json!({"uri": "b://{id}/data"}), "b://{id}"),
    ] {
        let completed = host.request("completion/complete", json!({"ref": reference}));
        assert_contains!(
            completed["result"]["completion"]["values"][0].as_str().unwrap(),
            "two has",
            seen
        );
    }
}
