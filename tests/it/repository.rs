//! Files in the repository that must keep in step with the program.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::assert_contains;
use crate::support::*;

fn read(relative: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)).unwrap()
}

fn known_servers() -> Vec<(String, Value)> {
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/registry/servers")).unwrap();
    let named = files.map(|file| file.unwrap().path()).map(|path| {
        (
            path.file_stem().unwrap().display().to_string(),
            serde_json::from_slice(&fs::read(&path).unwrap()).unwrap(),
        )
    });
    named.collect()
}

#[test]
fn the_published_schema_is_current() {
    let schema = Sandbox::new().succeed(&["config", "schema"]);
    assert!(
        read("docs/config.schema.json") == schema,
        "run `gateway config schema > docs/config.schema.json`"
    );
}

#[test]
fn every_registry_entry_is_valid_and_has_its_keys_in_the_example() {
    let (sandbox, example) = (Sandbox::new(), read(".env.example"));
    let (known, categories) = (known_servers(), read("registry/categories.json"));
    sandbox.servers(known.iter().map(|(name, _)| (name.clone(), json!({}))).collect());
    let (status, mut documented) = (sandbox.json(&["mcp-status"]), 0);
    for (row, (name, server)) in status["servers"].as_array().unwrap().iter().zip(&known) {
        assert_ne!(row["state"], "invalid", "{row}");
        assert_contains!(categories, &format!("{}: {{", server["entry"]["category"]));
        for key in row["missingKeys"].as_array().unwrap() {
            assert!(
                server["keys"].get(key.as_str().unwrap()).is_some(),
                "{name} does not explain {key}"
            );
        }
        for (key, note) in server["keys"].as_object().into_iter().flatten() {
            assert_contains!(example, &format!("# {name}: {}\n{key}=\n", note.as_str().unwrap()));
            documented += 1;
        }
    }
    assert_eq!(example.lines().filter(|line| line.ends_with('=')).count(), documented);
}
