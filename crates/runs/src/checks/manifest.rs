//! Files such as `Cargo.toml`, of which only some parts decide which tests run.

use std::ffi::OsStr;
use std::path::Path;

use gateway_base::file_edit::Syntax;
use serde::Deserialize;
use serde_json::Value;

/// Those parts, each a path of keys such as `tool/pytest`, or the name of a section.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Rule {
    keys: Vec<String>,
    /// Lists of what to build and test, which may grow.
    lists: Vec<String>,
}

impl Rule {
    /// Whether an edit to the manifest called `name` could keep a test from running.
    pub fn steers_tests(&self, name: &str, old: &str, new: &str) -> bool {
        let (Some(old), Some(new)) = (parse(name, old), parse(name, new)) else { return true };
        let at = |manifest: &Value, key: &str| {
            manifest.pointer(&format!("/{key}")).cloned().unwrap_or_default()
        };
        self.keys.iter().any(|key| at(&old, key) != at(&new, key))
            || self.lists.iter().any(|key| !has_only_grown(&at(&old, key), &at(&new, key)))
    }
}

fn has_only_grown(old: &Value, new: &Value) -> bool {
    let Some(new_items) = new.as_array() else { return old == new };
    let old_items = old.as_array().map_or(&[][..], Vec::as_slice);
    // Such as `!packages/core`, or a target with `test = false`.
    let takes_away = |item: &Value| match item {
        Value::String(glob) => glob.starts_with('!'),
        Value::Object(target) => target.values().any(|value| *value == false),
        _ => false,
    };
    old_items.iter().all(|item| new_items.contains(item))
        && new_items.iter().all(|item| old_items.contains(item) || !takes_away(item))
}

fn parse(name: &str, text: &str) -> Option<Value> {
    let path = Path::new(name);
    let text = text.trim_start_matches('\u{feff}');
    match path.extension().and_then(OsStr::to_str) {
        Some("json" | "toml" | "yaml") => Syntax::of(path).parse(path, text).ok(),
        Some("cfg") => Some(sections(text, |line| line.strip_prefix('[')?.split(']').next())),
        // In Go's files a section is a directive and its indented lines.
        _ => Some(sections(text, |line| {
            line.split([' ', '\t', '(']).next().filter(|word| !word.is_empty())
        })),
    }
}

/// The lines of each section, by its name. `heading` gives the name of one that a line starts.
fn sections(text: &str, heading: fn(&str) -> Option<&str>) -> Value {
    let mut sections = serde_json::Map::new();
    let mut name = "";
    for line in text.lines().filter(|line| !line.trim().is_empty()) {
        name = heading(line).unwrap_or(name);
        if let Value::Array(lines) = sections.entry(name).or_insert(Value::Array(Vec::new())) {
            lines.push(line.into());
        }
    }
    sections.into()
}
