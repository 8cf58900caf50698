//! Running a model's JavaScript. Each script has a process of its own, because an engine cannot
//! be interrupted everywhere and a process can always be killed.

mod engine;

use std::io;
use std::process::Stdio;

pub use engine::serve;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use crate::platform;
use crate::wire::Json;

pub const HELPER_COMMAND: &str = "script-helper";

/// Dropping it stops the script.
pub struct Script {
    _child: Child,
    /// Takes the source, and then answers, each as a line of JSON.
    input: ChildStdin,
    events: Lines<BufReader<ChildStdout>>,
}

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
        let mut command = Command::new(platform::own_program());
        command.arg(HELPER_COMMAND).kill_on_drop(true);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).expect("they are piped");
        let mut script = Self { _child: child, input, events: BufReader::new(output).lines() };
        script.send(source).await;
        Ok(script)
    }

    pub async fn next(&mut self) -> Event {
        let line = self.events.next_line().await.ok().flatten().unwrap_or_default();
        serde_json::from_str(&line)
            .unwrap_or_else(|_| Event::Ended(Err("its engine stopped".into())))
    }

    /// If the process has ended, its events say why.
    pub async fn send(&mut self, message: impl Serialize) {
        let line = serde_json::to_string(&message).expect("it serializes") + "\n";
        let _ = self.input.write_all(line.as_bytes()).await;
    }
}
