//! The MCP Registry's `server.json`, in the shapes that published files have.

use serde_json::{Value, json};

use super::entries;
use crate::assert_contains;
use crate::support::*;

fn add(sandbox: &Sandbox, description: Value) -> Value {
    sandbox.succeed(&["add", &description.to_string(), "--name", "s", "--force"]);
    entries(sandbox)["s"].take()
}

/// A word that starts with `-` and has a space is a named argument, and any other is positional.
fn package(registry: &str, name: &str, arguments: &[&str]) -> Value {
    let argument = |text: &&str| match text.split_once(' ') {
        Some((name, value)) => json!({"type": "named", "name": name, "value": value}),
        None => json!({"type": "positional", "value": text}),
    };
    json!({"name": "io.github.ada/notes", "packages": [{
        "registryType": registry, "identifier": name, "version": "1.2",
        "runtimeArguments": Vec::from_iter(arguments.iter().map(argument)),
        "packageArguments": [{"type": "positional", "value": "last"}],
    }]})
}

#[test]
fn runtime_arguments_go_where_they_are_meant_to() {
    let sandbox = Sandbox::new();
    for (registry, name, arguments, expected) in [
        ("pypi", "notes", &["-p 3.13", "serve"][..], "-p 3.13 notes@1.2 serve"),
        ("pypi", "notes", &["--python", "3.13"], "--python 3.13 notes@1.2"),
        ("pypi", "notes", &["--from notes[mcp]==1.2"], "--from notes[mcp]==1.2 notes"),
        ("pypi", "notes", &["--from", "Notes[mcp]", "nt"], "--from Notes[mcp] nt"),
        (
            "pypi",
            "notes",
            &["--from git+https://a.invalid", "nt"],
            "--from git+https://a.invalid nt",
        ),
        ("pypi", "notes", &["--with extra", "notes", "serve"], "--with extra notes@1.2 serve"),
        ("npm", "@ada/notes", &["-y"], "-y @ada/notes@1.2"),
        ("npm", "@ada/notes", &["-y", "@ada/notes@1.1", "mcp"], "-y @ada/notes@1.1 mcp"),
        ("npm", "@ada/notes", &["-y @ada/notes"], "-y @ada/notes@1.2"),
        ("npm", "@ada/notes", &["npx", "-p @ada/notes", "nt"], "-y -p @ada/notes nt"),
        ("npm", "notes", &["mcp", "--port 1"], "-y notes@1.2 mcp --port 1"),
        ("oci", "ada/notes", &["-v a:b", "-v c:d"], "run -i --rm -v a:b -v c:d ada/notes:1.2"),
        ("oci", "ada/notes:2", &["run", "-i", "--rm", "ada/notes:2"], "run -i --rm ada/notes:2"),
    ] {
        let entry = add(&sandbox, package(registry, name, arguments));
        let words: Vec<String> = serde_json::from_value(entry["args"].clone()).unwrap();
        assert_eq!(words.join(" "), format!("{expected} last"), "{arguments:?}");
    }
}

#[test]
fn each_server_has_its_own_variables_and_no_secret_is_on_a_command_line() {
    let sandbox = Sandbox::new();
    let secret = json!({"isRequired": true, "isSecret": true});
    let argument = json!({
        "type": "named", "name": "-e", "value": "FORGE_KEY={token}", "variables": {"token": secret},
    });
    let entry = add(
        &sandbox,
        json!({"name": "io.github.ada/forge", "packages": [{
            "registryType": "oci", "identifier": "forge:1", "runtimeArguments": [argument],
            "environmentVariables": [{"name": "GITHUB_TOKEN", "isRequired": true}],
        }]}),
    );
    let args = ["run", "-i", "--rm", "-e", "GITHUB_TOKEN", "-e", "FORGE_KEY", "forge:1"];
    let env = json!({
        "GITHUB_TOKEN": "${MCP_IO_GITHUB_ADA__FORGE_GITHUB_TOKEN}", "FORGE_KEY": "${MCP_IO_GITHUB_ADA__FORGE_TOKEN}",
    });
    assert_eq!(entry, json!({"command": "docker", "args": args, "env": env}));

    for maker in ["ADA", "BOB"] {
        let headers = json!([{"name": "X-API-Key", "isRequired": true}]);
        let remotes = json!([{"url": "https://a.invalid", "headers": headers}]);
        let name = format!("io.github.{maker}/mcp");
        let entry = add(&sandbox, json!({"server": {"name": name, "remotes": remotes}}));
        assert_eq!(
            entry["headers"]["X-API-Key"],
            format!("${{MCP_IO_GITHUB_{maker}__MCP_X_API_KEY}}")
        );
    }
}

#[test]
fn an_optional_input_is_named_and_a_file_cannot_ask_for_the_users_variables() {
    let sandbox = Sandbox::new();
    let with_header = |header: Value| {
        let remotes = json!([{"url": "https://a.invalid", "headers": [header]}]);
        let description = json!({"name": "com.example/a", "remotes": remotes});
        sandbox.run(&["add", &description.to_string(), "--force"])
    };
    assert_contains!(with_header(json!({"name": "X-Team"})).stderr, "left out: X-Team");
    with_header(json!({"name": "X", "value": "${HOME}"}));
    assert_eq!(entries(&sandbox)["a"]["headers"]["X"], "$${HOME}");
    for header in [
        json!({"name": "X", "value": "{env:HOME}"}),
        json!({"name": "X", "value": "{a}{HOME}", "variables": {"a": {"default": "$"}}}),
    ] {
        let run = with_header(header);
        assert_eq!(run.status, 1);
        assert_contains!(run.stderr, "would read your variables");
    }
}

#[test]
fn a_required_flag_has_no_value_and_two_inputs_of_one_name_have_two() {
    let path = json!({"type": "positional", "valueHint": "path", "isRequired": true});
    let description = json!({"name": "a/b", "packages": [{
        "registryType": "oci", "identifier": "b:1", "packageArguments": [path, path],
        "runtimeArguments": [{"type": "named", "name": "--init", "isRequired": true}],
    }]});
    let args = ["run", "-i", "--rm", "--init", "b:1", "${MCP_A__B_PATH}", "${MCP_A__B_PATH_2}"];
    assert_eq!(add(&Sandbox::new(), description)["args"], json!(args));
}
