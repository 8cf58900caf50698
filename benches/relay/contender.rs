//! Who is measured, and how each is started and called.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

const PORT: &str = "18931";
/// The gateway has this many servers in its config, where a peer has only the one that is called.
const SERVERS: usize = 30;
const TOOLS_EACH: usize = 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Floor,
    Gateway,
    Peer,
}

pub struct Contender {
    pub name: &'static str,
    pub side: Side,
    pub command: Vec<String>,
    pub home: PathBuf,
    /// Where it serves HTTP, if that is how it is called.
    pub port: Option<u16>,
    pub path: &'static str,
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
        let program = &*crate::gateway();
        for config in [&plain, &guarded] {
            let mut refresh = crate::command_in(home, program);
            assert!(
                refresh.args(["refresh", "--config", config]).output().unwrap().status.success()
            );
        }

        let contender = |name: &'static str, command: &[&str], call| Self {
            name,
            side: match name {
                "direct" | "two `cat`s" => Side::Floor,
                _ if name.starts_with("gateway") => Side::Gateway,
                _ => Side::Peer,
            },
            path: if name.starts_with("mcp-proxy") { "/" } else { "/mcp" },
            command: command.iter().map(|word| word.to_string()).collect(),
            home: home.into(),
            port: None,
            call,
        };
        let direct: fn(&Value) -> Value = |it| json!({"name": "echo", "arguments": it});
        let by_name = |it: &Value| json!({"name": "up__echo", "arguments": it});
        let by_meta_tool = |it: &Value| json!({"name": "call_tool", "arguments": {"tool": "up__echo", "arguments": it}});
        let by_peer = |it: &Value| json!({"name": "up_invoke_tool", "arguments": {"tool_name": "echo", "tool_input": it}});
        let gateway = [program, "serve", "--config", &plain];
        let peer = |options: &[&'static str]| {
            [&["mcp-compressor", "-c", "medium", "-n", "up"], options, &["--", &mock, &script]]
                .concat()
        };
        let off = json!({"enabled": false});
        let yaml = json!({
            "server": {"port": PORT.parse::<u16>().unwrap()},
            "backends": {"up": {"command": format!("{mock} {script}")}},
            "failsafe": {"rate_limit": off},
            "cache": off,
            "security": {"sanitize_input": false, "firewall": off, "response_inspection": off},
        });
        let yaml = write("peer.yaml", yaml.to_string());
        let other_peer = ["mcp-gateway", "--log-level", "error", "--config", &yaml, "serve"];
        let by_other_peer = |it: &Value| json!({"name": "gateway_invoke", "arguments": {"server": "up", "tool": "echo", "arguments": it}});
        let toml = format!(
            "[proxy]\nname = 'p'\nlisten = {{ host = '127.0.0.1', port = {PORT} }}\n[observability]\nlog_level = 'error'\n\
             [[backends]]\nname = 'up'\ntransport = 'stdio'\ncommand = '{mock}'\nargs = ['{script}']\n"
        );
        let toml = write("peer.toml", toml);
        let on_http = |contender| Self { port: PORT.parse().ok(), ..contender };
        let mut all = vec![
            contender("direct", &[&mock, &script], direct),
            contender(
                "two `cat`s",
                &["sh", "-c", r#"cat | "$0" "$1" | cat"#, &mock, &script],
                direct,
            ),
            contender("gateway", &gateway, by_name),
            contender("gateway, `call_tool`", &gateway, by_meta_tool),
            contender(
                "gateway, guarded",
                &[program, "serve", "--config", &guarded, "--profile", "work"],
                by_name,
            ),
            contender("mcp-compressor", &peer(&[]), by_peer),
            contender("mcp-gateway", &[&other_peer[..], &["--stdio"]].concat(), by_other_peer),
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
            on_http(contender("mcp-gateway, HTTP", &other_peer, by_other_peer)),
            on_http(contender(
                "mcp-proxy, HTTP",
                &["mcp-proxy", "--config", &toml],
                |it| json!({"name": "up/echo", "arguments": it}),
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
