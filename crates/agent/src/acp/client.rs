//! The client's side of the protocol.

use std::path::{Path, PathBuf};

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::v1::schema::{
    CancelNotification, ContentBlock, EnvVariable, Implementation, InitializeRequest, McpServer,
    McpServerStdio, NewSessionRequest, PermissionOption, PermissionOptionKind, PlanEntryStatus,
    PromptRequest, RequestPermissionOutcome, RequestPermissionRequest, RequestPermissionResponse,
    SelectedPermissionOutcome, SessionConfigKind, SessionConfigOption, SessionConfigOptionCategory,
    SessionConfigSelectOptions, SessionConfigValueId, SessionId, SessionNotification,
    SessionUpdate, SetSessionConfigOptionRequest, StopReason, ToolCallStatus, ToolKind,
};
use agent_client_protocol::{
    Client, ErrorCode, Responder, V1, on_receive_notification, on_receive_request,
};
use gateway_config::ability::Ability;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::{Allowance, Choice, LIMITS_KEY, Server, TOTALS_KEY, Usage};

/// Dropping it closes the agent's input.
pub struct Agent {
    connection: ConnectionTo<agent_client_protocol::Agent>,
    _task: AbortOnDropHandle<()>,
}

pub struct Conversation {
    id: SessionId,
    options: Vec<SessionConfigOption>,
}

pub enum Update {
    Said(String),
    ToolBegan {
        title: String,
        input: String,
    },
    ToolEnded {
        output: String,
    },
    /// Some agents announce a call before they have its input.
    ToolInput(String),
    OpenTodos(usize),
    /// Each is for the conversation so far. Only some agents count tokens as they go.
    Spent {
        context_fill: u64,
        cost: Option<f64>,
        tokens: Option<Usage>,
    },
    Asks(Box<Permission>),
    /// Nothing but a sign of life.
    Other,
}

pub struct Permission {
    pub title: String,
    /// `None` for what is no tool of the agent's own, such as one of the gateway's.
    pub ability: Option<Ability>,
    /// To leave the mode in which it asks first, for one.
    pub changes_mode: bool,
    pub paths: Vec<PathBuf>,
    pub input: Value,
    options: Vec<PermissionOption>,
    responder: Responder<RequestPermissionResponse, V1>,
}

impl Agent {
    pub async fn connect(
        input: impl AsyncRead + Send + 'static,
        output: impl AsyncWrite + Send + 'static,
    ) -> Option<(Self, mpsc::Receiver<Update>)> {
        let ((updates, received), (connected, connection)) =
            (mpsc::channel(64), oneshot::channel());
        let questions = updates.clone();
        let client = Client
            .v1()
            .on_receive_notification(
                async move |notification: SessionNotification, _| {
                    let _ = updates.send(notification.update.into()).await;
                    Ok(())
                },
                on_receive_notification!(),
            )
            .on_receive_request(
                async move |request: RequestPermissionRequest, responder, _| {
                    let _ = questions
                        .send(Update::Asks(Permission::new(request, responder).into()))
                        .await;
                    Ok(())
                },
                on_receive_request!(),
            )
            .connect_with(super::transport(input, output), async |connection: ConnectionTo<_>| {
                let _ = connected.send(connection);
                std::future::pending::<agent_client_protocol::Result<()>>().await
            });
        let _task = AbortOnDropHandle::new(tokio::spawn(async { drop(client.await) }));
        Some((Self { connection: connection.await.ok()?, _task }, received))
    }

    pub async fn open(
        &self,
        folder: &Path,
        server: Server,
        allowance: Allowance,
    ) -> Result<Conversation, String> {
        let client = Implementation::new("gateway", env!("CARGO_PKG_VERSION"));
        let greeting = self
            .connection
            .send_request(InitializeRequest::new(ProtocolVersion::V1).client_info(client));
        let version = greeting.block_task().await.map_err(describe)?.protocol_version;
        if version != ProtocolVersion::V1 {
            return Err(format!("it speaks version {version} of ACP, and not 1"));
        }
        let env = server.env.into_iter().map(|(name, value)| EnvVariable::new(name, value));
        let server =
            McpServerStdio::new(server.name, server.command).args(server.args).env(env.collect());
        let request = NewSessionRequest::new(folder)
            .mcp_servers(vec![McpServer::Stdio(server)])
            .meta(serde_json::Map::from_iter([(LIMITS_KEY.into(), serde_json::json!(allowance))]));
        let opened = self.connection.send_request(request).block_task().await.map_err(describe)?;
        Ok(Conversation {
            id: opened.session_id,
            options: opened.config_options.unwrap_or_default(),
        })
    }

    /// Says whether the agent offers such a choice at all.
    pub async fn choose(
        &self,
        conversation: &mut Conversation,
        choice: Choice,
        value: &str,
    ) -> Result<bool, String> {
        let Some(option) = conversation.option(choice) else { return Ok(false) };
        let request = SetSessionConfigOptionRequest::new(
            conversation.id.clone(),
            option.id.clone(),
            SessionConfigValueId::new(value),
        );
        // Which efforts there are depends on the model.
        conversation.options = self
            .connection
            .send_request(request)
            .block_task()
            .await
            .map_err(describe)?
            .config_options;
        Ok(true)
    }

    /// Gives the tokens of the turn, and why the agent cannot go on, if it cannot.
    pub async fn prompt(
        &self,
        conversation: &Conversation,
        text: &str,
    ) -> Result<(Option<Usage>, Option<&'static str>), String> {
        let request = PromptRequest::new(conversation.id.clone(), vec![text.to_owned().into()]);
        let response =
            self.connection.send_request(request).block_task().await.map_err(describe)?;
        let usage = response.usage.map(|usage| {
            // Agents differ on whether their input counts what was cached.
            let output = usage.output_tokens.saturating_add(usage.thought_tokens.unwrap_or(0));
            Usage {
                input: usage.total_tokens.saturating_sub(output).max(usage.input_tokens),
                output,
                cache_read: usage.cached_read_tokens.unwrap_or(0),
                cache_write: usage.cached_write_tokens.unwrap_or(0),
                ..Usage::default()
            }
        });
        let limit = match response.stop_reason {
            StopReason::MaxTokens => Some("reached its limit of tokens"),
            StopReason::MaxTurnRequests => Some("reached its limit of turns"),
            StopReason::Refusal => Some("refused the task"),
            StopReason::Cancelled => Some("cancelled its own turn"),
            _ => None,
        };
        Ok((usage, limit))
    }

    pub fn cancel(&self, conversation: &Conversation) {
        let _ = self.connection.send_notification(CancelNotification::new(conversation.id.clone()));
    }
}

impl Conversation {
    pub fn offered(&self, choice: Choice) -> Vec<&str> {
        let values: Vec<_> = match self.option(choice).map(|option| &option.kind) {
            Some(SessionConfigKind::Select(select)) => match &select.options {
                SessionConfigSelectOptions::Ungrouped(values) => values.iter().collect(),
                SessionConfigSelectOptions::Grouped(groups) => {
                    groups.iter().flat_map(|it| &it.options).collect()
                }
                _ => Vec::new(),
            },
            _ => Vec::new(),
        };
        values.into_iter().map(|it| &*it.value.0).collect()
    }

    fn option(&self, choice: Choice) -> Option<&SessionConfigOption> {
        let (category, id) = match choice {
            Choice::Model => (SessionConfigOptionCategory::Model, "model"),
            Choice::Effort => (SessionConfigOptionCategory::ThoughtLevel, "effort"),
        };
        self.options.iter().find(|it| it.category.as_ref() == Some(&category) || &*it.id.0 == id)
    }
}

impl Permission {
    fn new(
        request: RequestPermissionRequest,
        responder: Responder<RequestPermissionResponse, V1>,
    ) -> Self {
        let call = request.tool_call.fields;
        Self {
            title: call.title.unwrap_or_default(),
            ability: call.kind.and_then(|kind| match kind {
                ToolKind::Read | ToolKind::Search => Some(Ability::Read),
                ToolKind::Edit | ToolKind::Delete | ToolKind::Move => Some(Ability::Edit),
                ToolKind::Execute => Some(Ability::Run),
                ToolKind::Fetch => Some(Ability::Fetch),
                _ => None,
            }),
            changes_mode: call.kind == Some(ToolKind::SwitchMode),
            paths: call.locations.into_iter().flatten().map(|it| it.path).collect(),
            input: call.raw_input.unwrap_or_default(),
            options: request.options,
            responder,
        }
    }

    /// Never "always", which an agent may write into the user's settings.
    pub fn answer(self, is_allowed: bool) {
        let wanted = if is_allowed {
            PermissionOptionKind::AllowOnce
        } else {
            PermissionOptionKind::RejectOnce
        };
        let outcome = match self.options.into_iter().find(|option| option.kind == wanted) {
            Some(option) => {
                RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(option.option_id))
            }
            None => RequestPermissionOutcome::Cancelled,
        };
        let _ = self.responder.respond(RequestPermissionResponse::new(outcome));
    }
}

impl From<SessionUpdate> for Update {
    fn from(update: SessionUpdate) -> Self {
        let text = |json: Option<Value>| {
            json.map_or_else(String::new, |it| {
                it.as_str().map_or_else(|| it.to_string(), String::from)
            })
        };
        let is_over = |status| matches!(status, ToolCallStatus::Completed | ToolCallStatus::Failed);
        match update {
            SessionUpdate::AgentMessageChunk(chunk) => match chunk.content {
                ContentBlock::Text(block) => Self::Said(block.text),
                _ => Self::Other,
            },
            SessionUpdate::ToolCall(call) if !is_over(call.status) => {
                Self::ToolBegan { title: call.title, input: text(call.raw_input) }
            }
            SessionUpdate::ToolCallUpdate(call) if call.fields.status.is_some_and(is_over) => {
                let output = call
                    .fields
                    .raw_output
                    .or_else(|| serde_json::to_value(call.fields.content?).ok());
                Self::ToolEnded { output: text(output) }
            }
            SessionUpdate::ToolCallUpdate(call) => Self::ToolInput(text(call.fields.raw_input)),
            SessionUpdate::Plan(plan) => Self::OpenTodos(
                plan.entries.iter().filter(|it| it.status != PlanEntryStatus::Completed).count(),
            ),
            SessionUpdate::UsageUpdate(usage) => Self::Spent {
                context_fill: usage.used.saturating_mul(100).checked_div(usage.size).unwrap_or(0),
                cost: usage.cost.map(|cost| cost.amount),
                tokens: usage
                    .meta
                    .and_then(|mut meta| serde_json::from_value(meta.remove(TOTALS_KEY)?).ok()),
            },
            _ => Self::Other,
        }
    }
}

fn describe(error: agent_client_protocol::Error) -> String {
    let details = error.data.map(|data| {
        format!(" ({:.500})", data.as_str().map_or_else(|| data.to_string(), String::from))
    });
    let advice = (error.code == ErrorCode::AUTH_REQUIRED).then_some("; log in to it first");
    format!("{:.1000}{}{}", error.message, details.unwrap_or_default(), advice.unwrap_or_default())
}
