//! The MCP Registry's `server.json`, which says how to get a server and leaves the command to us.

mod inputs;
mod runner;

use serde_json::{Value, json};

use self::inputs::Inputs;
use self::runner::Runner;
use super::entry::Converted;

/// The description of a server, by itself or as the Registry's API wraps it.
pub fn server_json_in(content: &Value) -> Option<&Value> {
    let is_one = |it: &&Value| {
        it["name"].is_string() && (it["packages"].is_array() || it["remotes"].is_array())
    };
    [content, &content["server"]].into_iter().find(is_one)
}

/// The first package that can be run, or else the first remote.
pub fn convert(content: &Value) -> Result<Converted, String> {
    let mut inputs = Inputs::new(text(content, "name").unwrap_or_default());
    let packaged =
        items(content, "packages").find_map(|package| from_package(package, &mut inputs));
    let entry = packaged.or_else(|| {
        items(content, "remotes").next().map(|remote| from_remote(remote, &mut inputs))
    });
    let entry = entry.ok_or("it has no npm, PyPI or container package on stdio, and no remote")?;
    if inputs.are_exceeded_by(&entry) {
        return Err("it has text that would read your variables or files".into());
    }
    let mut entry = entry.as_object().cloned().unwrap_or_default();
    entry.retain(|_, value| *value != json!({}));
    Ok(Converted { entry, notes: inputs.notes(), stays_in_host: false })
}

fn from_package(package: &Value, inputs: &mut Inputs) -> Option<Value> {
    if package["transport"]["type"].as_str().is_some_and(|kind| kind != "stdio") {
        return None;
    }
    let name = text(package, "identifier").or(text(package, "name"))?;
    let runner = Runner::of(text(package, "registryType").or(text(package, "registryName"))?)?;
    let mut env = inputs.named(items(package, "environmentVariables"));
    let for_runner =
        inputs.arguments(items(package, "runtimeArguments"), |option| runner.takes_value(option));
    let mut args = runner.arguments(name, text(package, "version"), for_runner, &mut env);
    args.extend(inputs.arguments(items(package, "packageArguments"), |_| true).concat());
    Some(json!({"command": runner.command, "args": args, "env": env}))
}

fn from_remote(remote: &Value, inputs: &mut Inputs) -> Value {
    let url = inputs.fill(text(remote, "url").unwrap_or_default(), remote);
    let is_sse = text(remote, "type").or(text(remote, "transportType")) == Some("sse");
    let kind = if is_sse { "sse" } else { "http" };
    json!({"type": kind, "url": url, "headers": inputs.named(items(remote, "headers"))})
}

/// Files from before September 2025 have their keys in snake case.
fn member<'a>(object: &'a Value, key: &str) -> &'a Value {
    object.get(key).unwrap_or(&object[heck::AsSnakeCase(key).to_string()])
}

fn text<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    member(object, key).as_str()
}

fn items<'a>(object: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    member(object, key).as_array().into_iter().flatten()
}
