//! The `gateway` server, with which a host inspects the gateway. Its reports are the commands' own,
//! so the two cannot disagree.

use std::sync::{Arc, Weak};
use std::time::Duration;

use gateway_base::process;
use gateway_config::{BUILT_IN, Scope};
use gateway_mcp::protocol::meta;
use rmcp::model::{JsonObject, Prompt, Tool, ToolAnnotations};
use serde::Deserialize;
use serde_json::json;

use super::{Answer, Context, Service, text};
use crate::router::Gateway;
use crate::upstream::Identity;

/// `doctor` may have to install servers and index their tools.
const COMMAND_TIMEOUT: Duration = Duration::from_mins(30);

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

pub struct Inspector(pub Weak<Gateway>);

impl Inspector {
    fn gateway(&self) -> Result<Arc<Gateway>, String> {
        self.0.upgrade().ok_or_else(|| "The gateway is shutting down".into())
    }

    async fn command(&self, args: &[&str]) -> Result<String, String> {
        let mut command = self.gateway()?.config().locations.own_command();
        command.args(args).env("NO_COLOR", "1");
        let output = process::output_of(command, COMMAND_TIMEOUT).await;
        let output = output.map_err(|error| error.to_string())?;
        let text = format!("{}{}", output.stdout, output.stderr);
        match output.code {
            None => Err(format!("The command {}", output.describe_failure())),
            // A report of failures is still a good report.
            Some(code) if code == 0 || !output.stdout.is_empty() => Ok(text),
            Some(_) => Err(text),
        }
    }

    async fn status(&self) -> Result<String, String> {
        // A last error quotes the stderr of any host's process.
        if self.gateway()?.has_many_hosts() {
            self.command(&["mcp-status", "--no-last-errors"]).await
        } else {
            self.command(&["mcp-status"]).await
        }
    }

    /// The log file has the stderr of every host's process.
    async fn logs(&self, server: &str, host: Identity) -> Result<String, String> {
        let gateway = self.gateway()?;
        let config = gateway.config();
        let entry = config.server(server).map_err(|problem| problem.to_string())?;
        if !gateway.has_many_hosts() || entry.scope != Scope::Session || entry.is_remote() {
            return self.command(&["logs", "--", server]).await;
        }
        let stderr = gateway.pool.stderr_for(&entry.name, host);
        if stderr.is_empty() {
            return Ok(format!("`{server}` has written nothing for this host."));
        }
        Ok(stderr)
    }

    async fn restart(&self, server: &str, host: Identity) -> Result<String, String> {
        let gateway = self.gateway()?;
        gateway.config().server(server).map_err(|problem| problem.to_string())?;
        gateway.pool.end_shared(server).await;
        gateway.pool.restart_for(server, host);
        Ok(format!(
            "`{server}` will start afresh at its next call, unless only other gateways are running it."
        ))
    }
}

impl Service for Inspector {
    const NAME: &str = BUILT_IN;

    fn tools(&self) -> Vec<Tool> {
        let tools = TOOLS.map(|(name, description, takes_server, is_read_only)| {
            let schema = match takes_server {
                true => json!({"type": "object", "properties": {"server": {"type": "string"}}, "required": ["server"]}),
                false => json!({"type": "object", "properties": {}}),
            };
            Tool::new(name, description, rmcp::model::object(schema)).annotate(ToolAnnotations::new().read_only(is_read_only))
        });
        tools.into()
    }

    async fn call(&self, tool: &str, arguments: JsonObject, context: &Context) -> Answer {
        let server = arguments.get("server").and_then(|it| it.as_str()).unwrap_or_default();
        let host = context.meta.get(meta::HOST).and_then(|host| Identity::deserialize(host).ok());
        let host = host.ok_or("The call does not say which host it is from")?;
        match tool {
            "status" => self.status().await,
            "logs" => self.logs(server, host).await,
            "restart" => self.restart(server, host).await,
            command => self.command(&[command]).await,
        }
        .map(text)
    }

    fn prompts(&self) -> Vec<Prompt> {
        PROMPTS.map(|(name, description, _)| Prompt::new(name, Some(description), None)).into()
    }

    async fn prompt(&self, name: &str, _: JsonObject) -> Option<String> {
        let (_, _, task) = PROMPTS.into_iter().find(|prompt| prompt.0 == name)?;
        let report =
            if name == "mcp-status" { self.status().await } else { self.command(&[name]).await };
        let report = report.unwrap_or_else(|failure| failure);
        Some(format!("Below is the output of `gateway {name}`. {task}\n\n{report}"))
    }
}
