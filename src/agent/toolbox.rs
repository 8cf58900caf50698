//! The agent's MCP servers: the gateway, and any others that an editor hands it.

use std::process::Stdio;

use futures_util::future::join_all;
use genai::chat::{Tool, ToolCall};
use indexmap::IndexMap;
use rmcp::model::{CallToolRequestParams, ContentBlock, GetPromptRequestParams, ResourceContents};
use rmcp::service::RunningService;
use rmcp::{RoleClient, ServiceExt};
use serde_json::Value;
use tokio::process::{Child, Command};

use crate::acp::server::{Opening, Part, Turn};
use crate::config::BUILT_IN;
use crate::protocol::{meta, names};

pub const REPORT: &str = "worker__report";
const MAX_RESULT_BYTES: usize = 60_000;
/// What every provider that takes files at all takes.
const MEDIA_TYPES: [&str; 5] =
    ["image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"];

pub struct Toolbox {
    servers: IndexMap<String, (RunningService<RoleClient, ()>, Child)>,
    /// By the name that the model knows, each with the position of its server.
    tools: IndexMap<String, (usize, rmcp::model::Tool)>,
}

pub struct ToolResult {
    pub call: ToolCall,
    pub text: String,
    pub is_error: bool,
    /// For a message of their own: files, which most APIs take in no result, and instructions.
    pub beside: Vec<Part>,
}

impl Toolbox {
    pub async fn connect(opening: &Opening) -> Result<Self, String> {
        let mut toolbox = Self { servers: IndexMap::new(), tools: IndexMap::new() };
        for server in &opening.servers {
            let failed =
                |error: String| format!("cannot start the MCP server `{}`: {error}", server.name);
            let mut command = Command::new(&server.command);
            command.args(&server.args).envs(server.env.clone()).current_dir(&opening.folder);
            let spawned =
                command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn();
            let mut child = spawned.map_err(|error| failed(error.to_string()))?;
            let pipes = child.stdout.take().zip(child.stdin.take()).expect("both are piped");
            let client = ().serve(pipes).await.map_err(|error| failed(error.to_string()))?;
            toolbox.servers.insert(server.name.clone(), (client, child));
        }
        toolbox.list().await.map(|()| toolbox)
    }

    pub fn tools(&self) -> Vec<Tool> {
        let tool = |(name, (_, tool)): (&String, &(usize, rmcp::model::Tool))| {
            let description = tool.description.as_deref().unwrap_or_default();
            // The rest of it names the project's servers, as the brief does, and would spoil the prefix.
            let description = if name == "find_tools" {
                description.lines().next().unwrap_or_default()
            } else {
                description
            };
            Tool::new(name.as_str())
                .with_description(description)
                .with_schema(tool.schema_as_json_value())
        };
        self.tools.iter().map(tool).collect()
    }

    /// The text of one of the `worker` server's prompts.
    pub async fn prompt(&self, name: &str) -> Result<String, String> {
        let (gateway, _) = self.servers.get(BUILT_IN).ok_or("there is no gateway")?;
        let prompt = gateway
            .get_prompt(GetPromptRequestParams::new(name))
            .await
            .map_err(|error| format!("the gateway did not answer: {error}"))?;
        Ok(prompt.messages.iter().filter_map(|it| Some(&*it.content.as_text()?.text)).collect())
    }

    /// Calls that only read run together. Any other runs alone, in the order given.
    pub async fn run(&mut self, calls: &[ToolCall], turn: &Turn) -> Vec<ToolResult> {
        let only_reads = |call: &ToolCall| {
            self.tools.get(&call.fn_name).is_some_and(|(_, it)| {
                it.annotations.as_ref().is_some_and(|it| it.read_only_hint == Some(true))
            })
        };
        let mut results = Vec::new();
        for batch in calls.chunk_by(|a, b| only_reads(a) && only_reads(b)) {
            results.extend(join_all(batch.iter().map(|call| self.run_one(call, turn))).await);
        }
        if calls.iter().any(|call| call.fn_name.ends_with("_plan_mode")) {
            let _ = self.list().await;
        }
        results
    }

    async fn list(&mut self) -> Result<(), String> {
        let mut tools = IndexMap::new();
        for (position, (server, (client, _))) in self.servers.iter().enumerate() {
            for tool in client
                .list_all_tools()
                .await
                .map_err(|error| format!("`{server}` lists no tools: {error}"))?
            {
                let name = if server == BUILT_IN {
                    tool.name.to_string()
                } else {
                    names::listed(server, &tool.name)
                };
                tools.insert(name, (position, tool));
            }
        }
        self.tools = tools;
        Ok(())
    }

    async fn run_one(&self, call: &ToolCall, turn: &Turn) -> ToolResult {
        let subject = ["path", "command", "pattern", "tool", "query", "name"]
            .iter()
            .find_map(|key| call.fn_arguments[key].as_str());
        let title = format!(
            "{} {:.100}",
            call.fn_name.trim_start_matches("worker__"),
            subject.unwrap_or_default()
        );
        turn.begin_tool(&call.call_id, title, &call.fn_arguments);
        let (is_error, content) =
            self.call(call).await.unwrap_or_else(|reason| (true, vec![ContentBlock::text(reason)]));

        let (mut texts, mut beside) =
            (Vec::from_iter(is_error.then(|| "Error:".to_owned())), Vec::new());
        for block in content {
            match part(&block) {
                Part::Text(text)
                    if block.as_text().is_none_or(|it| {
                        it.meta.as_ref().is_none_or(|it| !it.contains_key(meta::GUIDANCE))
                    }) =>
                {
                    texts.push(text)
                }
                other => beside.push(other),
            }
        }
        let mut text = if texts.is_empty() { "Done.".into() } else { texts.join("\n") };
        if text.len() > MAX_RESULT_BYTES {
            let (head, all) = (&text[..text.floor_char_boundary(MAX_RESULT_BYTES)], text.len());
            text = format!(
                "{head}\n[Cut short, of {all} bytes. Ask for less, or filter it with chain_tools.]"
            );
        }
        turn.end_tool(&call.call_id, is_error, &text);
        ToolResult { call: call.clone(), text, is_error, beside }
    }

    async fn call(&self, call: &ToolCall) -> Result<(bool, Vec<ContentBlock>), String> {
        let (server, tool) = self.tools.get(&call.fn_name).ok_or_else(|| {
            let names: Vec<_> = self.tools.keys().map(String::as_str).collect();
            format!("There is no tool `{:.100}`. You have: {}.", call.fn_name, names.join(", "))
        })?;
        let arguments =
            match &call.fn_arguments {
                Value::Object(arguments) => arguments.clone(),
                none if none.is_null() || none == "" => Default::default(),
                _ => return Err(
                    "The arguments are not a JSON object. If they were cut off, do less at a time."
                        .into(),
                ),
            };
        let request = CallToolRequestParams::new(tool.name.clone()).with_arguments(arguments);
        let result =
            self.servers[*server].0.call_tool(request).await.map_err(|error| error.to_string())?;
        let structured = result
            .structured_content
            .filter(|_| result.content.is_empty())
            .map(|it| ContentBlock::text(it.to_string()));
        Ok((result.is_error == Some(true), result.content.into_iter().chain(structured).collect()))
    }
}

fn part(block: &ContentBlock) -> Part {
    let file = |media_type: &str, base64: &str| match MEDIA_TYPES.contains(&media_type) {
        true => Part::File { media_type: media_type.into(), base64: base64.into() },
        false => Part::Text(format!("[A file of the type {media_type}, which cannot be shown]")),
    };
    match block {
        ContentBlock::Text(block) => Part::Text(block.text.clone()),
        ContentBlock::Image(image) => file(&image.mime_type, &image.data),
        ContentBlock::ResourceLink(link) => Part::Text(link.uri.clone()),
        ContentBlock::Resource(embedded) => match &embedded.resource {
            ResourceContents::BlobResourceContents { mime_type, blob, .. } => {
                file(mime_type.as_deref().unwrap_or("unknown"), blob)
            }
            _ => Part::Text(embedded.get_text()),
        },
        _ => Part::Text("[Content that cannot be shown]".into()),
    }
}
