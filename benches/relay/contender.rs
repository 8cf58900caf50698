//! Who is measured, and how each is started and called.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

pub struct Contender {
    pub name: &'static str,
    /// Measured whatever the filter.
    pub is_baseline: bool,
    pub command: Vec<String>,
    pub home: PathBuf,
    /// The parameters of `tools/call` that run the mock's tool with these arguments.
    pub call: fn(&Value) -> Value,
}

impl Contender {
    /// The first is the mock alone, against which added time is reckoned.
    pub fn all(home: &Path) -> Vec<Self> {
        let write = |name: &str, content: String| {
            std::fs::write(home.join(name), content).unwrap();
            home.join(name).display().to_string()
        };
        let (mock, script) =
            (std::env::current_exe().unwrap().display().to_string(), write("up.mock", "{}".into()));
        let config = write(
            "gateway.json",
            json!({"mcpServers": {"up": {"command": mock, "args": [script]}}}).to_string(),
        );
        let gateway = [env!("CARGO_BIN_EXE_gateway"), "serve", "--config", &config];
        let contender = |name, command: &[&str], call| Self {
            name,
            is_baseline: matches!(name, "direct" | "two `cat`s"),
            command: command.iter().map(|word| word.to_string()).collect(),
            home: home.into(),
            call,
        };
        let mut all = vec![
            contender("direct", &[&mock, &script], |it| json!({"name": "echo", "arguments": it})),
            contender(
                "two `cat`s",
                &["sh", "-c", r#"cat | "$0" "$1" | cat"#, &mock, &script],
                |it| json!({"name": "echo", "arguments": it}),
            ),
            contender(
                "gateway, by name",
                &gateway,
                |it| json!({"name": "up__echo", "arguments": it}),
            ),
            contender(
                "gateway, `call_tool`",
                &gateway,
                |it| json!({"name": "call_tool", "arguments": {"tool": "up__echo", "arguments": it}}),
            ),
            contender(
                "mcp-compressor",
                &["mcp-compressor", "-c", "medium", "-n", "up", "--", &mock, &script],
                |it| json!({"name": "up_invoke_tool", "arguments": {"tool_name": "echo", "tool_input": it}}),
            ),
        ];
        all.retain(|contender| {
            let is_installed = which::which(&contender.command[0]).is_ok();
            if !is_installed {
                eprintln!("{} is not on PATH, and is left out", contender.command[0]);
            }
            is_installed
        });
        all
    }
}
