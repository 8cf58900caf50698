//! This program as a child of itself, for work that must be easy to kill or to unload.

use std::io;
use std::process::Stdio;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout, Command};

use super::{Process, Reach};
use crate::platform;

/// Dropping it kills the process.
pub struct Helper {
    _process: Process,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    /// Kept here so that a `receive` that is cancelled loses nothing.
    line: Vec<u8>,
}

impl Helper {
    pub fn start(configure: impl FnOnce(&mut Command) -> &mut Command) -> io::Result<Self> {
        let mut command = Command::new(platform::own_program());
        configure(&mut command).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = Process::spawn_as_set(command, Reach::Group)?;
        let input = process.child.stdin().take().expect("it is piped");
        let output = BufReader::new(process.child.stdout().take().expect("it is piped"));
        Ok(Self { _process: process, input, output, line: Vec::new() })
    }

    /// Writes one line of JSON.
    pub async fn send(&mut self, message: impl Serialize) -> io::Result<()> {
        let line = serde_json::to_string(&message)? + "\n";
        self.input.write_all(line.as_bytes()).await
    }

    /// Reads one line of JSON, or `None` if the process has ended.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        self.output.read_until(b'\n', &mut self.line).await.ok()?;
        serde_json::from_slice(&std::mem::take(&mut self.line)).ok()
    }

    pub async fn receive_bytes(&mut self, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; count];
        self.output.read_exact(&mut bytes).await?;
        Ok(bytes)
    }
}
