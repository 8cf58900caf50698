//! The built-in agent: a model's API on one side, ACP and MCP on the other.
//!
//! It is a worker like any other. It touches no file and runs no command itself: its tools and its
//! instructions all come from the gateway that it is given.

pub mod acp;
mod calls;
mod failure;
mod history;
mod model;
mod toolbox;

use std::any::Any;

use genai::chat::{ChatMessage, StopReason, ToolCall};
pub use model::Model;

use self::failure::Failure;
use self::history::History;
use self::model::Reply;
use self::toolbox::{ToolResult, Toolbox};
use crate::acp::server::{Ending, Opening, Part, Session, Turn};
use crate::acp::{Allowance, Choice, Usage};

/// The share of the context at which old results are pruned, and that which pruning must get below.
const PRUNE_AT: f64 = 0.8;
const SUMMARISE_AT: f64 = 0.65;
const MAX_COMPACTIONS: u32 = 3;

pub struct Agent {
    model: Model,
    toolbox: Toolbox,
    history: History,
    allowance: Allowance,
    spent: Usage,
    /// Since the last turn that needed none.
    compactions: u32,
    _kept: Box<dyn Any + Send + Sync>,
}

impl Agent {
    /// `kept` lives as long as the session does.
    pub async fn open(
        model: Model,
        opening: Opening,
        kept: impl Any + Send + Sync,
    ) -> Result<Self, String> {
        let toolbox = Toolbox::connect(&opening).await?;
        let history = History::new(toolbox.prompt("instructions").await?);
        Ok(Self {
            model,
            toolbox,
            history,
            allowance: opening.allowance,
            spent: Usage::default(),
            compactions: 0,
            _kept: Box::new(kept),
        })
    }

    async fn work(&mut self, turn: &Turn) -> Result<Ending, Failure> {
        let mut has_overflowed = false;
        loop {
            if self.allowance.turns.is_some_and(|most| self.spent.turns >= most) {
                return Ok(Ending::OutOfTurns);
            }
            let earlier = self.compactions;
            self.make_room(turn, std::mem::take(&mut has_overflowed)).await?;
            let reply = match self.ask(turn, None).await {
                Err(Failure::Overflow(_))
                    if self.compactions < MAX_COMPACTIONS && self.history.has_past() =>
                {
                    has_overflowed = true;
                    continue;
                }
                reply => reply?,
            };
            let calls: Vec<ToolCall> =
                reply.message.content.tool_calls().into_iter().cloned().collect();
            if self.compactions == earlier {
                self.compactions = 0;
            }
            self.history.add_reply(reply.message, reply.usage.tokens());
            if calls.is_empty() {
                return Ok(match reply.stop {
                    Some(StopReason::MaxTokens(_)) => Ending::OutOfTokens,
                    Some(StopReason::ContentFilter(_)) => Ending::Refused,
                    _ => Ending::Done,
                });
            }
            let mut has_failed = false;
            let keep = |result: ToolResult| {
                has_failed |= result.is_error;
                self.history.add_result(result);
            };
            self.toolbox.run(&calls, turn, keep).await;
            // Asking the model only to hear it say goodbye would cost a whole request.
            if !has_failed && calls.iter().any(|it| it.fn_name == toolbox::REPORT) {
                return Ok(Ending::Done);
            }
        }
    }

    /// `aside` is a last message that is not kept. Such a request is no turn of the task's.
    async fn ask(&mut self, turn: &Turn, aside: Option<&str>) -> Result<Reply, Failure> {
        let left = self
            .allowance
            .tokens
            .map(|most| most.saturating_sub(self.spent.tokens() + self.tokens_in_context()));
        if left == Some(0) {
            return Err(Failure::OutOfTokens);
        }
        let messages =
            self.history.messages().into_iter().chain(aside.map(ChatMessage::user)).collect();
        let reply =
            self.model.ask(messages, self.toolbox.tools(), aside.is_none(), left, turn).await?;
        self.spent = self.spent + Usage { turns: aside.is_none().into(), ..reply.usage };
        turn.spent(&self.spent, reply.usage.tokens(), self.model.context_window());
        Ok(reply)
    }

    /// History is only ever changed here, since each change costs the provider's cache of it.
    async fn make_room(&mut self, turn: &Turn, mut has_overflowed: bool) -> Result<(), Failure> {
        let fill =
            |agent: &Self| agent.tokens_in_context() as f64 / agent.model.context_window() as f64;
        if !has_overflowed && (fill(self) < PRUNE_AT || !self.history.has_past()) {
            return Ok(());
        }
        let pruned = self.history.prune();
        turn.say(&format!("[Pruned {pruned} tokens]\n"));
        let mut reason = "each turn fills the context again".to_owned();
        while has_overflowed || fill(self) >= SUMMARISE_AT {
            if self.compactions == MAX_COMPACTIONS {
                return Err(Failure::Other(format!(
                    "compaction failed {MAX_COMPACTIONS} times in a row: {reason}"
                )));
            }
            self.compactions += 1;
            let request = self.toolbox.prompt("compaction").await.map_err(Failure::Other)?;
            reason = match self
                .ask(turn, Some(&request))
                .await
                .map(|reply| reply.message.content.texts().join("\n"))
            {
                Ok(summary) if summary.trim().is_empty() => "the summary was empty".into(),
                Ok(summary) => {
                    let instructions =
                        self.toolbox.prompt("instructions").await.map_err(Failure::Other)?;
                    let room = if has_overflowed { 0 } else { self.model.context_window() / 3 };
                    self.history.compact(instructions, &summary, room);
                    turn.say("[Compacted]\n");
                    if fill(self) < PRUNE_AT {
                        return Ok(());
                    }
                    "the task and the summary alone fill the context".into()
                }
                Err(Failure::OutOfTokens) => return Err(Failure::OutOfTokens),
                Err(failure) => failure.to_string(),
            };
            self.history.shorten_results(2000 >> (3 * (self.compactions - 1)));
            has_overflowed = true;
        }
        Ok(())
    }

    fn tokens_in_context(&self) -> u64 {
        self.history.tokens(model::prefix_bytes(&self.toolbox.tools()))
    }
}

impl Session for Agent {
    fn model(&self) -> &str {
        self.model.name()
    }

    fn effort(&self) -> Option<&str> {
        self.model.effort()
    }

    fn choose(&mut self, choice: Choice, value: &str) {
        self.model.choose(choice, value);
    }

    async fn prompt(&mut self, parts: Vec<Part>, turn: &Turn) -> Result<Ending, String> {
        self.history.add_prompt(parts);
        self.compactions = 0;
        match turn.cancel.run_until_cancelled(self.work(turn)).await {
            None => Ok(Ending::Cancelled),
            Some(Err(Failure::OutOfTokens)) => Ok(Ending::OutOfTokens),
            Some(outcome) => outcome.map_err(|failure| failure.to_string()),
        }
    }
}
