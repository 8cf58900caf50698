//! The mock as a coding agent that speaks ACP. Each prompt is answered by the first rule that fits.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde::Deserialize;
use serde_json::{Value, json};

use super::server::Server;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// Texts that must all be in the prompt. One that starts with `!` must not.
    #[serde(default)]
    when: Vec<String>,
    /// How many prompts it fits, over all launches.
    times: Option<usize>,
    #[serde(rename = "do")]
    actions: Vec<Action>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Action {
    Sh(String),
    Report(Value),
    /// A tool of its MCP server, with the arguments.
    Call(String, Value),
    ListTools,
    /// Sends a `session/update`.
    Update(Value),
    /// Asks permission for a tool call.
    Ask(Value),
    Sleep(u64),
    Exit(i32),
    /// Ends the turn with this response.
    Respond(Value),
}

struct Agent<'a> {
    server: &'a Server,
    mcp_entry: Value,
    mcp: Option<(Child, Lines<BufReader<ChildStdout>>)>,
    choices: Value,
}

pub fn serve(server: &Server, rules: &[Rule]) {
    let mut agent = Agent { server, mcp_entry: Value::Null, mcp: None, choices: json!({}) };
    while let Some(Value::Object(request)) = receive() {
        let params = &request["params"];
        let select = |id: &str, category: &str, values: [&str; 3]| {
            let options = values.map(|value| json!({"value": value, "name": value}));
            json!({"id": id, "name": id, "category": category, "type": "select", "currentValue": values[0], "options": options})
        };
        let options = [
            select("m", "model", ["small", "medium", "large"]),
            select("e", "thought_level", ["low", "medium", "high"]),
        ];
        let mut response = match request["method"].as_str().unwrap() {
            "initialize" => json!({"result": {"protocolVersion": 1}}),
            "session/new" => {
                agent.mcp_entry = params["mcpServers"][0].clone();
                json!({"result": {"sessionId": "s", "configOptions": options}})
            }
            "session/set_config_option" if params["value"] == "lorge" => {
                json!({"error": {"code": -32602, "message": "No such value"}})
            }
            "session/set_config_option" => {
                agent.choices[params["configId"].as_str().unwrap()] = params["value"].clone();
                json!({"result": {"configOptions": options}})
            }
            "session/prompt" => agent.answer(params["prompt"][0]["text"].as_str().unwrap(), rules),
            _ => continue,
        };
        response["id"] = request["id"].clone();
        send(&mut std::io::stdout(), response);
    }
}

impl Agent<'_> {
    fn answer(&mut self, prompt: &str, rules: &[Rule]) -> Value {
        let journal =
            self.server.script.journal.as_ref().and_then(|it| std::fs::read_to_string(it).ok());
        let fits = |(number, rule): &(usize, &Rule)| {
            let uses = journal
                .iter()
                .map(|it| it.matches(&format!(r#"{{"rule":{number},"#)).count())
                .sum::<usize>();
            let has = |text: &String| {
                text.strip_prefix('!')
                    .map_or_else(|| prompt.contains(text), |text| !prompt.contains(text))
            };
            rule.when.iter().all(has) && rule.times.is_none_or(|times| uses < times)
        };
        let rule = rules.iter().enumerate().find(fits);
        self.note(json!({"rule": rule.map(|it| it.0), "prompt": prompt, "choices": self.choices}));
        for action in rule.iter().flat_map(|it| &it.1.actions) {
            match action {
                Action::Sh(script) => {
                    let output = Command::new("sh")
                        .args(["-c", script])
                        .stdin(Stdio::null())
                        .output()
                        .unwrap();
                    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
                        .into_owned();
                    self.note(
                        json!({"ran": script, "ok": output.status.success(), "printed": printed}),
                    );
                }
                Action::Report(report) => self.call("worker__report", report),
                Action::Call(tool, arguments) => self.call(tool, arguments),
                Action::ListTools => {
                    let listed = self.request("tools/list", json!({}));
                    self.note(json!({"listed": listed["result"]["tools"]}));
                }
                Action::Update(update) => {
                    send(
                        &mut std::io::stdout(),
                        json!({"method": "session/update", "params": {"sessionId": "s", "update": update}}),
                    );
                }
                Action::Ask(call) => {
                    let options = ["allow_always", "reject_once", "allow_once"]
                        .map(|kind| json!({"optionId": kind, "name": kind, "kind": kind}));
                    let params = json!({"sessionId": "s", "toolCall": call, "options": options});
                    send(
                        &mut std::io::stdout(),
                        json!({"id": "ask", "method": "session/request_permission", "params": params}),
                    );
                    self.note(
                        json!({"permitted": receive().unwrap()["result"]["outcome"]["optionId"]}),
                    );
                }
                Action::Sleep(milliseconds) => {
                    std::thread::sleep(std::time::Duration::from_millis(*milliseconds))
                }
                Action::Exit(status) => std::process::exit(*status),
                Action::Respond(response) => return response.clone(),
            }
        }
        json!({"result": {"stopReason": "end_turn"}})
    }

    fn call(&mut self, tool: &str, arguments: &Value) {
        let response = self.request("tools/call", json!({"name": tool, "arguments": arguments}));
        self.note(json!({"called": tool, "response": response}));
    }

    fn request(&mut self, method: &str, params: Value) -> Value {
        if self.mcp.is_none() {
            let text = |value: &Value| value.as_str().unwrap().to_owned();
            let list = |key: &str| self.mcp_entry[key].as_array().unwrap().iter();
            let mut command = Command::new(text(&self.mcp_entry["command"]));
            command
                .args(list("args").map(text))
                .envs(list("env").map(|it| (text(&it["name"]), text(&it["value"]))));
            let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            let lines = BufReader::new(child.stdout.take().unwrap()).lines();
            self.mcp = Some((child, lines));
            let client = json!({"name": "mock-agent", "version": "1"});
            self.request(
                "initialize",
                json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}),
            );
        }
        let (child, lines) = self.mcp.as_mut().unwrap();
        send(child.stdin.as_mut().unwrap(), json!({"id": 1, "method": method, "params": params}));
        let mut messages = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        messages.find(|message| message.get("method").is_none()).unwrap()
    }

    fn note(&self, entry: Value) {
        self.server.record(&entry.to_string());
    }
}

fn receive() -> Option<Value> {
    serde_json::from_str(&std::io::stdin().lines().next()?.ok()?).ok()
}

fn send(to: &mut impl Write, mut message: Value) {
    message["jsonrpc"] = "2.0".into();
    to.write_all(format!("{message}\n").as_bytes()).unwrap();
}
