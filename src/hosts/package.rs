//! The MCP Registry's `server.json`, which says how to get a server and leaves the command to us.

use heck::ToShoutySnakeCase;
use serde_json::{Map, Value, json};

use super::entry::Converted;

pub fn is_server_json(content: &Value) -> bool {
    content["name"].is_string() && (content["packages"].is_array() || content["remotes"].is_array())
}

/// The first package that can be run, or else the first remote.
pub fn convert(content: &Value) -> Result<Converted, String> {
    let mut inputs = Inputs::default();
    let packaged =
        items(content, "packages").find_map(|package| from_package(package, &mut inputs));
    let entry = packaged.or_else(|| {
        items(content, "remotes").next().map(|remote| from_remote(remote, &mut inputs))
    });
    let mut entry = entry
        .and_then(|it| it.as_object().cloned())
        .ok_or("it has no npm, PyPI or container package on stdio, and no remote")?;
    entry.retain(|_, value| *value != json!({}));
    Ok(Converted {
        entry,
        notes: inputs.0.iter().map(|name| format!("set {name}")).collect(),
        stays_in_host: false,
    })
}

/// The variables that the user has to supply.
#[derive(Default)]
struct Inputs(Vec<String>);

fn from_package(package: &Value, inputs: &mut Inputs) -> Option<Value> {
    if package["transport"]["type"].as_str().is_some_and(|kind| kind != "stdio") {
        return None;
    }
    let (name, version) =
        (text(package, "identifier").or(text(package, "name"))?, text(package, "version"));
    let pinned = version.map_or(name.into(), |version| format!("{name}@{version}"));
    let (command, lead, name) =
        match text(package, "registryType").or(text(package, "registryName"))? {
            "npm" => ("npx", vec!["-y"], pinned),
            "pypi" => ("uvx", vec![], pinned),
            "oci" => ("docker", vec!["run", "-i", "--rm"], name.into()),
            _ => return None,
        };
    let env = inputs.named(items(package, "environmentVariables"));
    let mut args: Vec<String> = lead.into_iter().map(String::from).collect();
    let runtime_args: Vec<_> = inputs
        .arguments(package, "runtimeArguments")
        .into_iter()
        .filter(|it| !args.contains(it))
        .collect();
    args.extend(runtime_args);
    args.extend(
        env.keys().filter(|_| command == "docker").flat_map(|name| ["-e".into(), name.clone()]),
    );
    args.push(name);
    args.extend(inputs.arguments(package, "packageArguments"));
    Some(json!({"command": command, "args": args, "env": env}))
}

fn from_remote(remote: &Value, inputs: &mut Inputs) -> Value {
    let url = inputs.fill(text(remote, "url").unwrap_or_default(), remote);
    let kind = if text(remote, "type").or(text(remote, "transportType")) == Some("sse") {
        "sse"
    } else {
        "http"
    };
    json!({"type": kind, "url": url, "headers": inputs.named(items(remote, "headers"))})
}

impl Inputs {
    /// An optional input with no value is left out.
    fn value(&mut self, input: &Value, name: &str) -> Option<String> {
        let given = text(input, "value")
            .or(text(input, "default"))
            .map(|template| self.fill(template, input));
        given.or_else(|| (member(input, "isRequired") == true).then(|| self.ask(name)))
    }

    fn named<'a>(&mut self, list: impl Iterator<Item = &'a Value>) -> Map<String, Value> {
        list.filter_map(|input| {
            text(input, "name")
                .and_then(|name| Some((name.into(), self.value(input, name)?.into())))
        })
        .collect()
    }

    fn arguments(&mut self, package: &Value, key: &str) -> Vec<String> {
        let mut args = Vec::new();
        for input in items(package, key) {
            let option = text(input, "name").filter(|_| input["type"] == "named");
            if let Some(value) =
                self.value(input, option.or(text(input, "valueHint")).unwrap_or("argument"))
            {
                args.extend(option.map(String::from).into_iter().chain([value]));
            }
        }
        args
    }

    /// Fills in the `{name}`s that `owner` has `variables` for.
    fn fill(&mut self, template: &str, owner: &Value) -> String {
        let variables = owner["variables"].as_object().into_iter().flatten();
        variables.fold(template.replace("${", "$${"), |text, (name, variable)| {
            let value = self.value(variable, name).unwrap_or_else(|| self.ask(name));
            text.replace(&format!("{{{name}}}"), &value)
        })
    }

    fn ask(&mut self, name: &str) -> String {
        let name = name.to_shouty_snake_case();
        self.0.push(name.clone());
        format!("${{{name}}}")
    }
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
