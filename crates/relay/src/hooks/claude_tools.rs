//! A worker's tools as Claude Code has them: their names, inputs and results, in both directions.

use std::path::{Path, PathBuf};

use gateway_base::files;
use serde_json::{Map, Value, json};

pub type Input = Map<String, Value>;

const NAMES: [(&str, &str); 8] = [
    ("shell", "Bash"),
    ("read_file", "Read"),
    ("write_file", "Write"),
    ("edit_file", "Edit"),
    ("search", "Grep"),
    ("list", "Glob"),
    ("skill", "Skill"),
    ("diagnostics", "LSP"),
];

/// What models and agents write in place of our keys.
const SPELLINGS: [(&str, &[&str]); 4] = [
    ("path", &["file_path", "filePath", "filepath"]),
    ("old_string", &["old", "oldString", "old_text"]),
    ("new_string", &["new", "newString", "new_text"]),
    ("replace_all", &["replaceAll"]),
];

/// Claude Code's tool, our key, and its key.
const KEYS: [(&str, &str, &str); 6] = [
    ("Read", "path", "file_path"),
    ("Write", "path", "file_path"),
    ("Edit", "path", "file_path"),
    ("LSP", "path", "filePath"),
    ("Glob", "glob", "pattern"),
    ("Skill", "name", "skill"),
];

pub fn claudes_name(tool: &str) -> Option<&'static str> {
    NAMES.iter().find(|(ours, _)| *ours == tool).map(|(_, theirs)| *theirs)
}

/// Leaves each key in one spelling. The tools and their guards both go by this, so that a call
/// cannot show one path to a guard and another to the tool.
pub fn respell(input: &mut Input) {
    for (key, others) in SPELLINGS {
        for other in others {
            if let Some(value) = input.shift_remove(*other) {
                input.entry(key).or_insert(value);
            }
        }
    }
}

/// `tool` is Claude Code's name, here and below.
pub fn input_to_claudes(tool: &str, mut input: Input, cwd: &Path) -> Input {
    if let Some(Value::String(path)) = input.get_mut("path") {
        *path = absolute(cwd, &*path).to_string_lossy().into_owned();
    }
    for (_, ours, theirs) in KEYS.iter().filter(|it| it.0 == tool) {
        rename(&mut input, ours, theirs);
    }
    if tool == "Bash"
        && let Some(seconds) = input.get("timeout").and_then(Value::as_u64)
    {
        input.insert("timeout".into(), seconds.saturating_mul(1000).into());
    }
    input
}

pub fn input_from_claudes(tool: &str, mut input: Input) -> Input {
    for (_, ours, theirs) in KEYS.iter().filter(|it| it.0 == tool) {
        rename(&mut input, theirs, ours);
    }
    if tool == "Bash"
        && let Some(milliseconds) = input.get("timeout").and_then(Value::as_u64)
    {
        input.insert("timeout".into(), milliseconds.div_ceil(1000).into());
    }
    input
}

/// `input` is in Claude Code's form.
pub fn output_to_claudes(tool: &str, input: &Input, text: &str) -> Value {
    let path = input.get("file_path");
    match tool {
        "Bash" => json!({"stdout": text, "stderr": "", "interrupted": false, "isImage": false}),
        "Read" => json!({"type": "text", "file": {"filePath": path, "content": text}}),
        "Grep" => json!({"mode": "content", "content": text, "filenames": []}),
        "Glob" => json!({"filenames": text.lines().collect::<Vec<_>>()}),
        _ => json!({"filePath": path, "success": true, "result": text}),
    }
}

/// `None` if it is not in the tool's shape.
pub fn output_from_claudes(tool: &str, output: &Value) -> Option<String> {
    let text = |pointer| output.pointer(pointer).and_then(Value::as_str);
    let filenames = || {
        let names: Vec<String> = serde_json::from_value(output["filenames"].clone()).ok()?;
        Some(names.join("\n"))
    };
    match tool {
        "Bash" => {
            let streams = [text("/stdout")?, text("/stderr").unwrap_or_default()];
            Some(streams.join("\n").trim_end().into())
        }
        "Read" => text("/file/content").map(String::from),
        "Grep" | "Glob" => text("/content").map(String::from).or_else(filenames),
        _ => text("/result").map(String::from),
    }
}

fn rename(input: &mut Input, from: &str, to: &str) {
    if let Some(value) = input.shift_remove(from) {
        input.insert(to.into(), value);
    }
}

/// With no `.` or `..`, so that a guard cannot be passed by spelling a path another way.
pub fn absolute(cwd: &Path, path: impl AsRef<Path>) -> PathBuf {
    files::without_dots(&cwd.join(path))
}
