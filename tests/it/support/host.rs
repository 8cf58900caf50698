use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};

use serde_json::{Value, json};

use super::{PATIENCE, report};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Era {
    Legacy,
    Modern,
}

/// An MCP client that keeps every line as it arrived.
pub struct Host {
    pub era: Era,
    pub version: &'static str,
    pub capabilities: Value,
    /// The `clientInfo` of a modern host, which may have none.
    pub client: Option<Value>,
    /// The result of `initialize` or `server/discover`.
    pub greeting: Value,
    pub(super) wire: Box<dyn Wire>,
    incoming: Receiver<String>,
    /// What has arrived and has not been asked for yet.
    pub unread: VecDeque<String>,
    last_id: u64,
}

pub(super) trait Wire: Send + std::any::Any {
    fn send(&mut self, line: &str);
}

struct Process(Child);

impl Host {
    pub(super) fn new(wire: impl Wire, incoming: Receiver<String>, era: Era) -> Self {
        let version = if era == Era::Modern { "2026-07-28" } else { "2025-11-25" };
        let (wire, unread) = (Box::new(wire), VecDeque::new());
        Self {
            era,
            version,
            capabilities: json!({}),
            client: None,
            greeting: Value::Null,
            wire,
            incoming,
            unread,
            last_id: 1000,
        }
    }

    pub fn over_stdio(mut command: Command, era: Era) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (sender, incoming) = mpsc::channel();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        std::thread::spawn(move || {
            lines.map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Self::new(Process(child), incoming, era)
    }

    pub fn declaring(mut self, capabilities: Value) -> Self {
        self.capabilities = capabilities;
        self
    }

    pub fn opened(mut self) -> Self {
        let response = if self.era == Era::Modern {
            self.request("server/discover", json!({}))
        } else {
            let client = json!({"name": "test-host", "version": "1"});
            let params = json!({"protocolVersion": self.version, "capabilities": self.capabilities, "clientInfo": client});
            let response = self.request("initialize", params);
            self.notify("notifications/initialized", json!({}));
            response
        };
        self.greeting = response.get("result").unwrap_or_else(|| panic!("{response}")).clone();
        self
    }

    pub fn process(&mut self) -> &mut Child {
        &mut (&mut *self.wire as &mut dyn std::any::Any).downcast_mut::<Process>().unwrap().0
    }

    pub fn send_line(&mut self, line: &str) {
        self.wire.send(line);
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.send_line(&json!({"jsonrpc": "2.0", "method": method, "params": params}).to_string());
    }

    pub fn send_as(&mut self, id: &Value, method: &str, mut params: Value) {
        if self.era == Era::Modern {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = self.version.into();
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] =
                self.capabilities.clone();
            if let Some(client) = &self.client {
                params["_meta"]["io.modelcontextprotocol/clientInfo"] = client.clone();
            }
        }
        self.send_line(
            &json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).to_string(),
        );
    }

    /// Sends a request without waiting, and gives its id.
    pub fn send(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        self.send_as(&self.last_id.into(), method, params);
        self.last_id.into()
    }

    pub fn begin_call(&mut self, tool: &str, arguments: Value) -> Value {
        self.send("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    /// The first line, among those not yet taken, that is wanted.
    #[track_caller]
    pub fn line(&mut self, is_wanted: impl Fn(&str) -> bool) -> String {
        if let Some(position) = self.unread.iter().position(|line| is_wanted(line)) {
            return self.unread.remove(position).unwrap();
        }
        loop {
            match self.incoming.recv_timeout(PATIENCE) {
                Ok(line) if is_wanted(&line) => return line,
                Ok(line) => self.unread.push_back(line),
                Err(error) => {
                    panic!("{error}, with these unread: {:.3000}", format!("{:?}", self.unread))
                }
            }
        }
    }

    #[track_caller]
    pub fn message(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        serde_json::from_str(
            &self.line(|line| serde_json::from_str(line).is_ok_and(|it| is_wanted(&it))),
        )
        .unwrap()
    }

    #[track_caller]
    pub fn response(&mut self, id: &Value) -> Value {
        self.message(|message| message["id"] == *id && message.get("method").is_none())
    }

    /// The next request or notification with this method.
    #[track_caller]
    pub fn expect(&mut self, method: &str) -> Value {
        self.message(|message| message["method"] == method)
    }

    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.response(&id)
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.request("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    #[track_caller]
    pub fn dispatch(&mut self, tool: &str, arguments: Value) -> Value {
        self.call("call_tool", json!({"tool": tool, "arguments": arguments}))
    }

    #[track_caller]
    pub fn find(&mut self, arguments: Value) -> Value {
        report(&self.call("find_tools", arguments))
    }

    #[track_caller]
    pub fn tool_names(&mut self) -> Vec<String> {
        let listed = self.request("tools/list", json!({}));
        super::servers_own(&listed["result"]["tools"])
    }

    /// Everything that was never asked for, once the gateway has exited.
    pub fn rest(&mut self) -> Vec<String> {
        self.unread.drain(..).chain(self.incoming.iter()).collect()
    }

    /// Closes the gateway's input, and gives its exit status.
    pub fn close(&mut self) -> Option<i32> {
        self.process().wait().unwrap().code()
    }
}

impl Wire for Process {
    fn send(&mut self, line: &str) {
        self.0.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.0.try_wait().is_ok_and(|status| status.is_none()) {
            super::signal(self.0.id().into(), "TERM");
            let _ = self.0.wait();
        }
    }
}
