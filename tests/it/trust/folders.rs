//! Which folders' configs apply, and where their servers run.

use serde_json::{Value, json};

use super::write_project;
use crate::assert_contains;
use crate::support::project::Project;
use crate::support::*;

const PACKAGE: &str = "project/packages/api";

fn folder_of(sandbox: &Sandbox, server: &str) -> Value {
    sandbox.call(&format!("{server}__echo"))["cwd"].take()
}

#[test]
fn a_package_adds_to_the_roots_config_and_drops_none_of_its_guards() {
    let (mut sandbox, mock) = Sandbox::with_mock(json!({}));
    let denial = json!({"denyTools": ["write"]});
    let at_root = mock.entry_with(json!({"env": {"V": "${workspaceFolder}"}}));
    let shadowed = mock.entry_with(denial.clone());
    write_project(&sandbox, json!({"mock": denial, "root": at_root, "db": shadowed}));
    let servers = json!({"mcpServers": {"api": mock.entry(), "db": mock.entry()}});
    sandbox.write(&format!("{PACKAGE}/.gateway/config.json"), servers.to_string());
    sandbox.working = PACKAGE;
    sandbox.succeed(&["trust"]);

    assert_eq!(
        servers_own(&sandbox.json(&["tools", "list"])),
        ["mock__echo", "root__echo", "root__write", "db__echo", "api__echo", "api__write"]
    );
    let (root, package) = (json!(sandbox.path("project")), json!(sandbox.path(PACKAGE)));
    assert_eq!(sandbox.call("root__echo")["env"]["V"], root);
    assert_eq!(folder_of(&sandbox, "root"), root);
    for server in ["api", "db", "mock"] {
        assert_eq!(folder_of(&sandbox, server), package);
    }

    assert_contains!(sandbox.run(&["remove", "root"]).stderr, "other folders use too");
    sandbox.succeed(&["disable", "root"]);
    assert_eq!(sandbox.status_of("root")["state"], "disabled");
    write_project(&sandbox, json!({"mock": denial, "root": at_root}));
    assert_eq!(sandbox.status_of("db")["state"], "untrusted");
    sandbox.working = "project";
    assert_eq!(folder_of(&sandbox, "root"), root);
}

#[test]
fn a_worktree_has_its_checkouts_config_and_its_own_files() {
    for worktree in ["project/.claude/worktrees/x", "beside"] {
        let mut project = Project::new(json!([]));
        let mock = project.mock("mock", json!({}));
        project.servers(json!({"mine": mock.entry()}));
        let hook = json!({"type": "command", "command": "echo >>\"$HOME/hooked\""});
        let ours = mock.entry_with(json!({"cwd": "tests", "denyTools": ["write"]}));
        let hooks = json!({"PreToolUse": [{"hooks": [hook]}]});
        let config = json!({"mcpServers": {"ours": ours}, "hooks": hooks});
        project.write("project/.gateway/config.json", config.to_string());
        project.succeed(&["trust"]);
        let folder = project.path(worktree);
        project.git(&format!("add .gateway; git commit -qm More; git worktree add -q {folder:?}"));

        project.sandbox.working = worktree;
        for next in [&["add", "--project", "more", "--", "true"][..], &["trust"], &["trust"]] {
            project.write("home/hooked", "");
            assert_eq!(folder_of(&project, "mine"), json!(folder));
            assert_eq!(folder_of(&project, "ours"), json!(folder.join("tests")));
            assert_eq!(project.run(&["tools", "call", "ours__write"]).status, 1);
            assert_eq!(project.read("home/hooked"), "\n\n");
            project.succeed(next);
        }

        project.write("impostor/.git", project.read(&format!("{worktree}/.git")));
        project.sandbox.working = "impostor";
        assert_eq!(pluck(&project.json(&["mcp-status"])["servers"], "name"), ["mine"]);
    }
}

#[test]
fn a_denial_needs_no_approval_and_so_survives_a_move() {
    let (sandbox, _mock) = Sandbox::with_mock(json!({}));
    write_project(&sandbox, json!({"mock": {"denyTools": ["write"], "env": {"V": "theirs"}}}));
    assert_eq!(sandbox.call("mock__echo")["env"]["V"], Value::Null);
    assert_eq!(sandbox.run(&["tools", "call", "mock__write"]).status, 1);
    write_project(&sandbox, json!({"mock": {"enabled": false}}));
    assert_eq!(sandbox.status_of("mock")["state"], "disabled");
}

#[test]
fn a_clone_cannot_lift_a_guard_of_the_users() {
    for guard in [json!({"denyTools": ["write"]}), json!({"allowTools": ["echo"]})] {
        let (sandbox, _mock) = Sandbox::with_entry(json!({}), guard);
        for list in [Value::Null, json!([]), json!(["*"])] {
            for key in ["denyTools", "allowTools"] {
                write_project(&sandbox, json!({"mock": {key: list}}));
                assert_eq!(sandbox.run(&["tools", "call", "mock__write"]).status, 1);
            }
        }
    }
}

#[test]
fn a_switch_holds_in_a_worktree_before_and_after_its_own_config_is_approved() {
    let mut project = Project::new(json!([]));
    for name in ["here", "there"] {
        project.succeed(&["add", "--project", name, "--", "true"]);
    }
    project.succeed(&["disable", "--local", "there"]);
    project.git("add .gateway; git commit -qm More; git worktree add -q ../beside");
    project.sandbox.working = "beside";
    for command in [&["disable", "here"][..], &["trust"]] {
        project.succeed(command);
        assert_eq!(pluck(&project.json(&["mcp-status"])["servers"], "state"), ["disabled"; 2]);
    }
}

#[test]
fn a_config_above_the_repository_or_in_the_home_folder_guards_it_but_is_not_its_project() {
    for (outer, inner) in [("project", "project/clone"), ("home", "home/notes")] {
        let (mut sandbox, mock) = Sandbox::with_mock(json!({}));
        let servers = json!({"mock": {"denyTools": ["write"]}, "outer": mock.entry()});
        let config = json!({"mcpServers": servers}).to_string();
        sandbox.write(&format!("{outer}/.gateway/config.json"), config);
        sandbox.write("project/clone/.git/HEAD", "");
        sandbox.write("home/notes/file", "");
        sandbox.working = inner;
        sandbox.succeed(&["trust"]);
        assert_eq!(folder_of(&sandbox, "mock"), json!(sandbox.path(inner)));
        assert_eq!(folder_of(&sandbox, "outer"), json!(sandbox.path(outer)));
        assert_eq!(sandbox.run(&["tools", "call", "mock__write"]).status, 1);
    }
}
