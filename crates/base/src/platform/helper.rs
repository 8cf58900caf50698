//! This program as a child of itself, for work that must be easy to kill or to unload.

use std::io;
use std::process::Stdio;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

/// Dropping it kills the process.
pub struct Helper {
    _child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    /// Kept here so that a `receive` that is cancelled loses nothing.
    line: Vec<u8>,
}

impl Helper {
    pub fn start(configure: impl FnOnce(&mut Command) -> &mut Command) -> io::Result<Self> {
        let mut command = Command::new(super::own_program());
        configure(&mut command).kill_on_drop(true);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).expect("they are piped");
        Ok(Self { _child: child, input, output: BufReader::new(output), line: Vec::new() })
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
