//! The `gateway` server, with which a host inspects the gateway. It is an ordinary rmcp server,
//! mounted in memory. Its reports are the commands' own, so the two cannot disagree.

use std::process::Stdio;
use std::sync::{Arc, Weak};

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, GetPromptRequestParams,
    GetPromptResponse, GetPromptResult, ListPromptsResult, ListToolsResult, PaginatedRequestParams,
    Prompt, PromptMessage, Role, ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::json;

use crate::config::BUILT_IN;
use crate::platform;
use crate::router::Gateway;

/// Name, description, whether it takes a server, and whether it is read-only.
const TOOLS: [(&str, &str, bool, bool); 5] = [
    (
        "status",
        "Shows each MCP server's state, tool count, memory and last error, starting none",
        false,
        true,
    ),
    (
        "doctor",
        "Starts every MCP server and explains why any is broken, with the next step",
        false,
        false,
    ),
    ("logs", "Shows what an MCP server last wrote to stderr", true, true),
    (
        "usage",
        "Shows how often each MCP tool was called, how slowly, and how often it failed",
        false,
        true,
    ),
    ("restart", "Has an MCP server start afresh at its next call, losing its state", true, false),
];

/// Each is named for its command. Less any `mcp-`, that is the tool whose policy it follows.
const PROMPTS: [(&str, &str, &str); 2] = [
    (
        "doctor",
        "Check every MCP server, and help to fix what is broken",
        "Say briefly what is broken, if anything, and offer to fix it.",
    ),
    (
        "mcp-status",
        "Show the state of every MCP server",
        "Show it to me, and point out anything that needs my attention.",
    ),
];

struct Inspector(Weak<Gateway>);

/// Makes the built-in server startable, now and after any reload that enables it.
pub fn mount(gateway: &Arc<Gateway>) {
    let weak = Arc::downgrade(gateway);
    gateway.pool.run_in_process(BUILT_IN, move |stream| {
        let inspector = Inspector(weak.clone());
        tokio::spawn(async move { inspector.serve(stream).await.ok()?.waiting().await.ok() });
    });
}

impl Inspector {
    fn gateway(&self) -> Result<Arc<Gateway>, String> {
        self.0.upgrade().ok_or_else(|| "The gateway is shutting down".into())
    }

    async fn command(&self, args: &[&str]) -> Result<String, String> {
        let mut command = tokio::process::Command::new(platform::own_program());
        if let Some(file) = &self.gateway()?.config().locations.explicit {
            command.arg("--config").arg(file);
        }
        let output = command
            .args(args)
            .env("NO_COLOR", "1")
            .stdin(Stdio::null())
            .kill_on_drop(true)
            .output()
            .await;
        let output = output.map_err(|error| error.to_string())?;
        let text =
            String::from_utf8_lossy(&[&*output.stdout, &output.stderr].concat()).into_owned();
        // A report of failures is still a good report.
        if output.status.success() || !output.stdout.is_empty() { Ok(text) } else { Err(text) }
    }

    async fn restart(&self, server: &str) -> Result<String, String> {
        let gateway = self.gateway()?;
        gateway.config().server(server).map_err(|problem| problem.to_string())?;
        gateway.pool.end_shared(server).await;
        gateway.pool.restart(server);
        Ok(format!(
            "`{server}` will start afresh at its next call, unless only other gateways are running it."
        ))
    }
}

impl ServerHandler for Inspector {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().enable_prompts().build())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = TOOLS.map(|(name, description, takes_server, is_read_only)| {
            let schema = match takes_server {
                true => json!({"type": "object", "properties": {"server": {"type": "string"}}, "required": ["server"]}),
                false => json!({"type": "object", "properties": {}}),
            };
            Tool::new(name, description, rmcp::model::object(schema)).annotate(ToolAnnotations::new().read_only(is_read_only))
        });
        Ok(ListToolsResult::with_all_items(tools.into()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let server = request
            .arguments
            .as_ref()
            .and_then(|it| it.get("server")?.as_str())
            .unwrap_or_default();
        let outcome = match &*request.name {
            "status" => self.command(&["mcp-status"]).await,
            "doctor" => self.command(&["doctor"]).await,
            "usage" => self.command(&["usage"]).await,
            "logs" => self.command(&["logs", "--", server]).await,
            "restart" => self.restart(server).await,
            _ => return Err(ErrorData::invalid_params("Unknown tool", None)),
        };
        let block = |text| vec![ContentBlock::text(text)];
        Ok(outcome
            .map_or_else(
                |it| CallToolResult::error(block(it)),
                |it| CallToolResult::success(block(it)),
            )
            .into())
    }

    async fn list_prompts(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListPromptsResult, ErrorData> {
        Ok(ListPromptsResult::with_all_items(
            PROMPTS.map(|(name, description, _)| Prompt::new(name, Some(description), None)).into(),
        ))
    }

    async fn get_prompt(
        &self,
        request: GetPromptRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<GetPromptResponse, ErrorData> {
        let found = PROMPTS.into_iter().find(|(name, ..)| *name == request.name);
        let (name, _, task) =
            found.ok_or_else(|| ErrorData::invalid_params("Unknown prompt", None))?;
        let report = self.command(&[name]).await.unwrap_or_else(|failure| failure);
        let text = format!("Below is the output of `gateway {name}`. {task}\n\n{report}");
        Ok(GetPromptResult::new(vec![PromptMessage::new_text(Role::User, text)]).into())
    }
}
