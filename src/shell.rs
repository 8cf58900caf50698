//! Running one of the user's shell commands, with bounds on its time and its output.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use process_wrap::tokio::{ChildWrapper, CommandWrap};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::platform::{self, Lifeline};

const MAX_OUTPUT_BYTES: u64 = 16 << 20;
/// How long to read on after it exits. Something that it started may keep the pipes open.
const LAST_OUTPUT: Duration = Duration::from_millis(100);

pub struct Output {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Kills a command that has not finished, with all that it started.
struct Running {
    child: Box<dyn ChildWrapper>,
    has_finished: bool,
    _lifeline: Lifeline,
}

/// An error completes the sentence "The command …".
pub async fn run(
    script: &str,
    folder: &Path,
    env: &[(&str, &OsStr)],
    input: &[u8],
    limit: Duration,
) -> Result<Output, String> {
    let mut command = platform::shell(script);
    command.current_dir(folder).envs(env.iter().copied());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut command = CommandWrap::from(command);
    platform::group(&mut command);
    let mut child = command.spawn().map_err(|error| format!("could not be run: {error}"))?;
    let (stdin, out, err) = (child.stdin().take(), child.stdout().take(), child.stderr().take());
    let mut running = Running { _lifeline: Lifeline::attach(&*child), child, has_finished: false };

    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let status = timeout(limit, async {
        // It need not read its input.
        let feeding = async { stdin?.write_all(input).await.ok() };
        let mut piping = std::pin::pin!(async {
            tokio::join!(feeding, read(out, &mut stdout), read(err, &mut stderr))
        });
        tokio::select! {
            _ = &mut piping => running.child.wait().await,
            status = running.child.wait() => {
                let _ = timeout(LAST_OUTPUT, piping).await;
                status
            }
        }
    });
    let status = status
        .await
        .map_err(|_| format!("did not finish within {}", humantime::format_duration(limit)))?;
    running.has_finished = true;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ok(Output {
        code: status.ok().and_then(|status| status.code()),
        stdout: text(&stdout),
        stderr: text(&stderr),
    })
}

/// Past the limit the pipe closes, which ends a command that floods it.
async fn read(pipe: Option<impl AsyncRead + Unpin>, into: &mut Vec<u8>) {
    if let Some(pipe) = pipe {
        let _ = pipe.take(MAX_OUTPUT_BYTES).read_to_end(into).await;
    }
}

impl Output {
    /// Completes the sentence "The command …".
    pub fn describe_failure(&self) -> String {
        let ending =
            self.code.map_or("was killed".into(), |code| format!("exited with status {code}"));
        match self.stderr.trim().lines().next_back() {
            Some(last_line) => format!("{ending}: {last_line:.300}"),
            None => ending,
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.has_finished {
            let _ = self.child.start_kill();
        }
    }
}
