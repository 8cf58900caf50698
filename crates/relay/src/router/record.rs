//! What is noted of each tool call.

use std::time::{Duration, Instant};

use gateway_base::sync::Lock;
use gateway_mcp::wire::{Json, Object};
use serde::{Deserialize, Serialize};

use super::Caller;
use super::tools::Refusal;
use crate::catalog::Item;

pub struct CallRecord<'a> {
    pub caller: &'a Caller,
    pub tool: &'a Item,
    pub outcome: Outcome,
    pub took: Duration,
    pub params: Object,
    pub result: Option<Json>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Ok,
    /// The server answered with an error.
    Error,
    /// The server could not be reached, or the gateway would not send the call.
    Failed,
    /// The policy forbids it.
    Denied,
    Cancelled,
}

/// Tells the observers when it is dropped, so that a cancelled call is noted too.
pub(super) struct Recording<'a> {
    record: CallRecord<'a>,
    began: Instant,
}

impl Outcome {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Error => "error",
            Self::Failed => "failed",
            Self::Denied => "denied",
            Self::Cancelled => "cancelled",
        }
    }
}

impl<'a> Recording<'a> {
    pub fn begin(caller: &'a Caller, tool: &'a Item, params: Object) -> Self {
        let (outcome, took) = (Outcome::Cancelled, Duration::ZERO);
        let record = CallRecord { caller, tool, outcome, took, params, result: None };
        Self { record, began: Instant::now() }
    }

    pub fn end(&mut self, outcome: &Result<Json, Refusal>) {
        self.record.result = outcome.as_ref().ok().cloned();
        self.record.outcome = match outcome {
            Ok(result) if gateway_mcp::protocol::is_error(result) => Outcome::Error,
            Ok(_) => Outcome::Ok,
            Err(Refusal::Protocol(_)) => Outcome::Error,
            Err(Refusal::Failed(_)) => Outcome::Failed,
            Err(Refusal::NoSuchTool(_)) => Outcome::Denied,
        };
        let tool = self.record.tool;
        let reason = match outcome {
            Err(Refusal::Failed(text) | Refusal::NoSuchTool(text)) => Some(text),
            _ => None,
        };
        tracing::debug!(
            tool = ?tool.name,
            outcome = ?self.record.outcome,
            took = ?self.began.elapsed(),
            reason = reason.map(|text| tool.source.server.redactor().redact(text)),
            "called"
        );
    }
}

impl Drop for Recording<'_> {
    fn drop(&mut self) {
        self.record.took = self.began.elapsed();
        self.record
            .tool
            .source
            .server
            .count_call(!matches!(self.record.outcome, Outcome::Ok | Outcome::Cancelled));
        self.record
            .caller
            .gateway()
            .observers
            .locked()
            .iter()
            .for_each(|observe| observe(&self.record));
    }
}
