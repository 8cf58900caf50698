//! Running a program or one of the user's shell commands, with bounds on its time and its output.

pub mod syntax;

use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use process_wrap::tokio::{ChildWrapper, CommandWrap};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::time::timeout;

use crate::platform::{self, OrphanGuard};

const MAX_OUTPUT_BYTES: u64 = 16 << 20;
/// How long to read on after it exits. Something that it started may keep the pipes open.
const LAST_OUTPUT: Duration = Duration::from_millis(100);

pub struct Output {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    /// The time limit, if that is what ended it.
    pub exceeded: Option<Duration>,
    pub stdout: String,
    pub stderr: String,
}

/// A process with all that it starts. Dropping it kills them, and so does this process's death.
pub struct Group {
    pub child: Box<dyn ChildWrapper>,
    is_released: bool,
    _orphan_guard: OrphanGuard,
}

/// What a command leaves running is left alone. An error completes the sentence "The command …".
pub async fn run(
    script: &str,
    folder: &Path,
    env: &[(&str, &OsStr)],
    input: &[u8],
    limit: Duration,
) -> Result<Output, String> {
    let mut command = platform::shell(script);
    command.current_dir(folder).envs(env.iter().copied());
    run_command(command, input, limit).await
}

/// As [`run`], for any program.
pub async fn run_command(
    command: Command,
    input: &[u8],
    limit: Duration,
) -> Result<Output, String> {
    let mut group = Group::spawn(command).map_err(|error| format!("could not be run: {error}"))?;
    let output = group.finish(input, limit).await;
    group.is_released = output.exceeded.is_none();
    if group.is_released { Ok(output) } else { Err(output.describe_failure()) }
}

/// Runs a program with no input, and ends whatever it leaves running.
pub async fn output_of(command: Command, limit: Duration) -> io::Result<Output> {
    Ok(Group::spawn(command)?.finish(b"", limit).await)
}

impl Group {
    /// All three of its streams are piped.
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut command = CommandWrap::from(command);
        platform::group(&mut command);
        let child = command.spawn()?;
        Ok(Self { _orphan_guard: OrphanGuard::attach(&*child), child, is_released: false })
    }

    /// Feeds it, and collects its output until it exits or the time is up.
    pub async fn finish(&mut self, input: &[u8], limit: Duration) -> Output {
        let child = &mut self.child;
        let (stdin, out, err) =
            (child.stdin().take(), child.stdout().take(), child.stderr().take());
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let status = timeout(limit, async {
            // It need not read its input.
            let feeding = async { stdin?.write_all(input).await.ok() };
            let mut piping = std::pin::pin!(async {
                tokio::join!(feeding, read(out, &mut stdout), read(err, &mut stderr))
            });
            tokio::select! {
                _ = &mut piping => child.wait().await,
                status = child.wait() => {
                    let _ = timeout(LAST_OUTPUT, piping).await;
                    status
                }
            }
        })
        .await;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Output {
            exceeded: status.is_err().then_some(limit),
            code: status.ok().and_then(|status| status.ok()?.code()),
            stdout: text(&stdout),
            stderr: text(&stderr),
        }
    }
}

/// Past the limit the pipe closes, which ends a command that floods it.
async fn read(pipe: Option<impl AsyncRead + Unpin>, into: &mut Vec<u8>) {
    if let Some(pipe) = pipe {
        let _ = pipe.take(MAX_OUTPUT_BYTES).read_to_end(into).await;
    }
}

impl Output {
    /// Completes the sentence "The command …".
    pub fn describe_ending(&self) -> String {
        let is_flood =
            [&self.stdout, &self.stderr].iter().any(|it| it.len() as u64 >= MAX_OUTPUT_BYTES);
        match (self.exceeded, self.code) {
            (Some(limit), _) => {
                format!("did not finish within {}", humantime::format_duration(limit))
            }
            _ if is_flood => "was cut off after 16 MiB of output".into(),
            (None, Some(code)) => format!("exited with status {code}"),
            (None, None) => "was killed".into(),
        }
    }

    /// The same, with its last words.
    pub fn describe_failure(&self) -> String {
        match self.stderr.trim().lines().next_back().filter(|_| self.exceeded.is_none()) {
            Some(last_line) => format!("{}: {last_line:.300}", self.describe_ending()),
            None => self.describe_ending(),
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if !self.is_released {
            let _ = self.child.start_kill();
        }
    }
}
