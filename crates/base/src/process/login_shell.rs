//! Asking the user's shell for its `PATH`. This blocks, and needs no runtime.

use std::ffi::OsStr;
use std::io::{Read, Seek};
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use process_wrap::std::CommandWrap;

use crate::platform;

const MARK: &str = "::gateway-path::";

/// Version managers set it up only in an interactive shell. On Windows, desktop programs have
/// the user's whole `PATH` already.
pub fn login_path(shell: &OsStr, home: &Path, limit: Duration) -> Option<String> {
    if cfg!(windows) {
        return None;
    }
    let began = Instant::now();
    let mut printed = tempfile::tempfile().ok()?;
    let output = printed.try_clone().ok()?;
    let mut command = CommandWrap::with_new(shell, |command| {
        command.args(["-i", "-l", "-c", &format!("echo {MARK}; printenv PATH")]).current_dir(home);
        command.stdin(Stdio::null()).stdout(output).stderr(Stdio::null());
    });
    platform::isolate_blocking(&mut command);
    let mut child = command.spawn().ok()?;
    while child.try_wait().ok()?.is_none() {
        if began.elapsed() > limit {
            let _ = child.kill();
            return None;
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    let mut bytes = Vec::new();
    printed.rewind().and_then(|()| printed.take(1 << 20).read_to_end(&mut bytes)).ok()?;
    Some(String::from_utf8_lossy(&bytes).rsplit_once(MARK)?.1.trim().lines().next()?.into())
}
