//! The protocol, in both generations and on any transport.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::sync::{Arc, Mutex};

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::script::{Generation, Reaction, Script};
use super::steps;

pub const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
const SUBSCRIPTION_KEY: &str = "io.modelcontextprotocol/subscriptionId";
const DEFAULT_TOOLS: [&str; 2] = [
    r#"{"name":"echo","description":"Says what it was sent","inputSchema":{"type":"object"},"annotations":{"readOnlyHint":true}}"#,
    r#"{"name":"write","description":"Changes something","inputSchema":{"type":"object"}}"#,
];

pub type Out = mpsc::UnboundedSender<String>;
/// Raw JSON: a result, or an error.
pub type Reply = Result<String, String>;

pub struct Server {
    pub script: Script,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    pub tools: Vec<String>,
    pub value: Value,
    /// The parameters of `initialize`.
    pub client: Value,
    pub questions: HashMap<String, oneshot::Sender<Value>>,
    pub session: u32,
    /// HTTP statuses to answer the next requests with.
    pub statuses: Vec<u16>,
    /// Where to announce changes, with the id of a modern subscription.
    listeners: Vec<(Option<Value>, Out)>,
}

pub struct Context {
    pub out: Out,
    pub headers: BTreeMap<String, String>,
}

#[derive(Deserialize)]
pub struct Message<'a> {
    pub id: Option<Value>,
    pub method: Option<String>,
    #[serde(borrow)]
    pub params: Option<&'a RawValue>,
}

/// Parameters, less the arguments of a call, which may be JSON that serde cannot hold.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Params {
    pub name: String,
    pub uri: String,
    pub cursor: Option<String>,
    pub arguments: Option<steps::Arguments>,
    pub input_responses: Value,
    pub request_state: Option<String>,
    pub notifications: Value,
    #[serde(rename = "_meta")]
    pub meta: Value,
}

impl Server {
    pub fn new(script: Script) -> Arc<Self> {
        let pid = std::process::id().to_string();
        let given = script
            .tools
            .as_ref()
            .map(|tools| tools.iter().map(|tool| raw(tool).replace("$PID", &pid)).collect());
        let tools = given.unwrap_or(DEFAULT_TOOLS.map(String::from).into());
        Arc::new(Self { script, state: Mutex::new(State { tools, ..State::default() }) })
    }

    pub fn record(&self, line: &str) {
        if let Some(path) = &self.script.journal {
            let mut file = std::fs::File::options().create(true).append(true).open(path).unwrap();
            file.write_all(format!("{}\n", line.trim()).as_bytes()).unwrap();
        }
    }

    pub fn launches(&self) -> usize {
        let journal =
            self.script.journal.as_ref().map(|path| std::fs::read_to_string(path).unwrap());
        journal.unwrap_or_default().matches(r#"{"launched""#).count()
    }

    /// The headers that a modern call of this tool must have.
    pub fn headers_of(&self, name: &str) -> Vec<String> {
        let state = self.state.lock().unwrap();
        let annotated = state.tools.iter().filter(|tool| tool.contains("x-mcp-header"));
        let mut tools = annotated.map(|tool| serde_json::from_str::<Value>(tool).unwrap());
        let tool = tools.find(|tool| tool["name"] == name).unwrap_or_default();
        let properties = tool["inputSchema"]["properties"].as_object().into_iter().flatten();
        let names = properties.filter_map(|(_, property)| property["x-mcp-header"].as_str());
        names.map(|name| format!("mcp-param-{}", name.to_lowercase())).collect()
    }

    pub fn listen_legacy(&self, out: Out) {
        self.state.lock().unwrap().listeners.push((None, out));
    }

    /// Sends a notification that belongs to no request.
    pub fn announce(&self, notification: &Value) {
        let state = self.state.lock().unwrap();
        for (subscription, out) in &state.listeners {
            let mut notification = notification.clone();
            notification["jsonrpc"] = "2.0".into();
            match subscription {
                Some(id) => notification["params"]["_meta"][SUBSCRIPTION_KEY] = id.clone(),
                None if state.client.is_null() => continue,
                None => {}
            }
            let _ = out.send(notification.to_string());
        }
    }

    pub async fn handle(self: Arc<Self>, line: String, context: Context) {
        self.record(&line);
        let message: Message = serde_json::from_str(&line).unwrap();
        let (Some(id), Some(method)) = (&message.id, &message.method) else {
            let key = message.id.as_ref().and_then(Value::as_str);
            if let Some(asker) =
                key.and_then(|key| self.state.lock().unwrap().questions.remove(key))
            {
                let _ = asker.send(serde_json::from_str(&line).unwrap());
            }
            return;
        };
        let raw_params = message.params.map_or("{}", RawValue::get);
        let params: Params = serde_json::from_str(raw_params).unwrap();
        let is_modern = params.meta.get(VERSION_KEY).is_some();
        let Some(reply) = self.answer(id, method, raw_params, &params, &context).await else {
            return;
        };
        let _ = context.out.send(match reply {
            Ok(result) if is_modern && !result.contains(r#""resultType""#) => {
                let rest = if result == "{}" { "}".into() } else { format!(",{}", &result[1..]) };
                format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{{"resultType":"complete"{rest}}}"#)
            }
            Ok(result) => format!(r#"{{"result":{result},"jsonrpc":"2.0","id":{id}}}"#),
            Err(error) => format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#),
        });
        if method == "tools/list" && self.script.exits_after_listing {
            steps::sleep(20).await;
            std::process::exit(0);
        }
    }

    async fn answer(
        &self,
        id: &Value,
        method: &str,
        raw_params: &str,
        params: &Params,
        context: &Context,
    ) -> Option<Reply> {
        let (script, is_modern) = (&self.script, params.meta.get(VERSION_KEY).is_some());
        if is_modern && script.generation == Generation::Legacy {
            return react(script.on_probe);
        } else if !is_modern && script.generation == Generation::Modern {
            return Some(Err(error(-32022, "Unsupported protocol version")));
        } else if script.ignores.iter().any(|ignored| ignored == method) {
            return None;
        } else if let Some(fixed) = script.replies.get(method) {
            return Some(
                fixed.get("result").map(Value::to_string).ok_or(fixed["error"].to_string()),
            );
        }
        Some(Ok(match method {
            "initialize" => {
                self.state.lock().unwrap().client = serde_json::from_str(raw_params).unwrap();
                self.greeting(json!({"protocolVersion": script.version, "serverInfo": {"name": "mock", "version": "1"}}))
            }
            "server/discover" => self.greeting(json!({"supportedVersions": ["2026-07-28"]})),
            "ping" if script.on_ping.is_some() => return react(script.on_ping?),
            "ping" | "logging/setLevel" | "resources/subscribe" | "resources/unsubscribe" => {
                "{}".into()
            }
            "tools/list" => self.page("tools", params),
            "prompts/list" => self.page("prompts", params),
            "resources/list" if script.lists_roots => {
                json!({"resources": self.roots(context).await}).to_string()
            }
            "resources/list" => self.page("resources", params),
            "resources/templates/list" => self.page("resourceTemplates", params),
            "skills/list" => self.page("skills", params),
            "subscriptions/listen" => {
                let own =
                    json!({"notifications": params.notifications, "_meta": {SUBSCRIPTION_KEY: id}});
                let acknowledged = json!({"jsonrpc": "2.0", "method": "notifications/subscriptions/acknowledged", "params": own});
                let _ = context.out.send(acknowledged.to_string());
                self.state.lock().unwrap().listeners.push((Some(id.clone()), context.out.clone()));
                return None;
            }
            "tools/call" => return steps::run(self, id, raw_params, params, context).await,
            "resources/read" => {
                json!({"contents": [{"uri": params.uri, "text": self.signature(&params.uri)}]})
                    .to_string()
            }
            "prompts/get" => {
                let text = self.signature(&params.name);
                json!({"messages": [{"role": "user", "content": {"type": "text", "text": text}}]})
                    .to_string()
            }
            "completion/complete" => {
                json!({"completion": {"values": [self.signature(raw_params)]}}).to_string()
            }
            _ => return react(Reaction::Refuse),
        }))
    }

    async fn roots(&self, context: &Context) -> Vec<Value> {
        let (asker, answer) = oneshot::channel();
        self.state.lock().unwrap().questions.insert("roots".into(), asker);
        let request = json!({"jsonrpc": "2.0", "id": "roots", "method": "roots/list"});
        let _ = context.out.send(request.to_string());
        let answer = answer.await.unwrap_or_default();
        answer["result"]["roots"].as_array().cloned().unwrap_or_default()
    }

    /// Says which mock was asked, and for what.
    fn signature(&self, subject: &str) -> String {
        let name =
            self.script.journal.as_ref().and_then(|path| path.file_stem()).unwrap_or_default();
        format!("{} has {subject}", name.display())
    }

    fn greeting(&self, mut greeting: Value) -> String {
        let mut capabilities =
            json!({"tools": {"listChanged": true}, "logging": {}, "completions": {}});
        for list in self.script.lists.keys() {
            match list.as_str() {
                "prompts" => capabilities["prompts"] = json!({}),
                "skills" => {
                    capabilities["extensions"] = json!({"io.modelcontextprotocol/skills": {}})
                }
                _ => capabilities["resources"] = json!({"subscribe": true}),
            }
        }
        capabilities.as_object_mut().unwrap().extend(self.script.capabilities.clone());
        greeting["capabilities"] = capabilities;
        if let Some(instructions) = &self.script.instructions {
            greeting["instructions"] = instructions.as_str().into();
        }
        greeting.to_string()
    }

    fn page(&self, member: &str, params: &Params) -> String {
        let (script, state) = (&self.script, self.state.lock().unwrap());
        let mut items: Vec<_> =
            script.lists.get(member).into_iter().flatten().map(|it| raw(it)).collect();
        if member == "tools" {
            items.extend(state.tools.iter().cloned());
            let can_sample = state.client["capabilities"].get("sampling").is_some();
            items.extend(script.sampling_tools.iter().filter(|_| can_sample).map(|it| raw(it)));
        }
        let start = params.cursor.as_ref().map_or(0, |cursor| cursor.parse().unwrap());
        let end = items.len().min(start + script.page_size);
        let mut rest = match end < items.len() {
            _ if script.repeats_cursor => r#","nextCursor":"0""#.into(),
            true => format!(r#","nextCursor":"{end}""#),
            false => String::new(),
        };
        if params.meta.get(VERSION_KEY).is_some() {
            rest += &format!(r#","ttlMs":{},"cacheScope":"public""#, script.ttl_ms);
        }
        format!(r#"{{"{member}":[{}]{rest}}}"#, items[start..end].join(","))
    }
}

/// A string in a script stands for the JSON in it, which may be more than serde can write.
pub fn raw(value: &RawValue) -> String {
    serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().into())
}

pub fn error(code: i64, message: &str) -> String {
    json!({"code": code, "message": message}).to_string()
}

fn react(reaction: Reaction) -> Option<Reply> {
    match reaction {
        Reaction::Refuse => Some(Err(error(-32601, "Method not found"))),
        Reaction::Error => Some(Err(error(-32000, "Not initialized"))),
        Reaction::Silence => None,
        Reaction::Exit => std::process::exit(1),
    }
}
