//! Running a model's JavaScript. Each script has a process of its own, because an engine cannot
//! be interrupted everywhere and a process can always be killed.

mod engine;

use std::io;

pub use engine::serve;
use gateway_base::process::Helper;
use gateway_mcp::wire::Json;
use serde::{Deserialize, Serialize};

pub const HELPER_COMMAND: &str = "script-helper";

/// Takes the source, and then answers. Dropping it stops the script.
pub struct Script(Helper);

#[derive(Serialize, Deserialize)]
pub enum Event {
    Calls { number: usize, tool: String, arguments: String },
    Ended(Result<String, String>),
}

#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub number: usize,
    pub outcome: Result<Json, String>,
}

impl Script {
    pub async fn start(source: &str) -> io::Result<Self> {
        let mut script = Self(Helper::start(|command| command.arg(HELPER_COMMAND))?);
        script.send(source).await;
        Ok(script)
    }

    pub async fn next(&mut self) -> Event {
        self.0.receive().await.unwrap_or_else(|| Event::Ended(Err("its engine stopped".into())))
    }

    /// If the process has ended, its events say why.
    pub async fn send(&mut self, message: impl Serialize) {
        let _ = self.0.send(message).await;
    }
}
