//! Who is measured, and how each is started and called.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

const GATEWAY: &str = env!("CARGO_BIN_EXE_gateway");
const PORT: &str = "18931";
/// The gateway has this many servers in its config, where a peer has only the one that is called.
const SERVERS: usize = 30;
const TOOLS_EACH: usize = 20;

pub struct Contender {
    pub name: &'static str,
    /// Measured whatever the filter.
    pub is_baseline: bool,
    pub command: Vec<String>,
    pub home: PathBuf,
    /// Where it serves HTTP, if that is how it is called.
    pub port: Option<u16>,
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
        let tools = (0..TOOLS_EACH).map(|number| {
            json!({"name": format!("tool_{number}"), "description": "Does one thing. ".repeat(20), "inputSchema": {"type": "object"}})
        });
        let idle = write("idle.mock", json!({"tools": Value::from_iter(tools)}).to_string());
        let mut servers = Value::from_iter((1..SERVERS).map(|number| {
            (
                format!("idle{number}"),
                json!({"command": mock, "args": [idle], "env": {"N": number}}),
            )
        }));
        servers["up"] = json!({"command": mock, "args": [script]});
        let plain = write("plain.json", json!({"mcpServers": servers}).to_string());
        let guards = json!({"allowTools": ["e*"], "denyTools": ["drop_*"], "maxConcurrent": 8, "rateLimit": "1000000/1s"});
        servers["up"].as_object_mut().unwrap().extend(guards.as_object().unwrap().clone());
        let profiles = json!({"work": {"denyTools": ["idle1__*"]}});
        let guarded = json!({"mcpServers": servers, "profiles": profiles, "holdChanges": true});
        let guarded = write("guarded.json", guarded.to_string());
        for config in [&plain, &guarded] {
            let mut refresh = Command::new(GATEWAY);
            refresh.args(["refresh", "--config", config]).env_clear().env("HOME", home);
            assert!(
                refresh
                    .env("PATH", "/usr/bin:/bin")
                    .current_dir(home)
                    .output()
                    .unwrap()
                    .status
                    .success()
            );
        }

        let contender = |name, command: &[&str], call| Self {
            name,
            is_baseline: matches!(name, "direct" | "two `cat`s"),
            command: command.iter().map(|word| word.to_string()).collect(),
            home: home.into(),
            port: None,
            call,
        };
        let direct: fn(&Value) -> Value = |it| json!({"name": "echo", "arguments": it});
        let by_name = |it: &Value| json!({"name": "up__echo", "arguments": it});
        let by_meta_tool = |it: &Value| json!({"name": "call_tool", "arguments": {"tool": "up__echo", "arguments": it}});
        let by_peer = |it: &Value| json!({"name": "up_invoke_tool", "arguments": {"tool_name": "echo", "tool_input": it}});
        let gateway = [GATEWAY, "serve", "--config", &plain];
        let peer = |options: &[&'static str]| {
            [&["mcp-compressor", "-c", "medium", "-n", "up"], options, &["--", &mock, &script]]
                .concat()
        };
        let on_http = |contender| Self { port: PORT.parse().ok(), ..contender };
        let mut all = vec![
            contender("direct", &[&mock, &script], direct),
            contender(
                "two `cat`s",
                &["sh", "-c", r#"cat | "$0" "$1" | cat"#, &mock, &script],
                direct,
            ),
            contender("gateway, by name", &gateway, by_name),
            contender("gateway, `call_tool`", &gateway, by_meta_tool),
            contender(
                "gateway, guarded",
                &[GATEWAY, "serve", "--config", &guarded, "--profile", "work"],
                by_name,
            ),
            contender("mcp-compressor", &peer(&[]), by_peer),
            on_http(contender(
                "gateway, HTTP",
                &[&gateway[..], &["--http", PORT, "--no-auth"]].concat(),
                by_name,
            )),
            on_http(contender(
                "mcp-compressor, HTTP",
                &peer(&["--transport", "streamable-http", "--port", PORT]),
                by_peer,
            )),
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
