use std::fs::Permissions;

use process_wrap::tokio::{ChildWrapper, CommandWrap, JobObject};

use super::{Input, Output};

pub fn stdin() -> Input {
    Box::new(tokio::io::stdin())
}

pub fn stdout() -> Output {
    Box::new(tokio::io::stdout())
}

pub async fn termination() {
    let _ = tokio::signal::ctrl_c().await;
}

pub fn group(command: &mut CommandWrap) {
    command.wrap(JobObject);
}

/// Windows has no polite signal: closing stdin is the request, and ending the job follows.
pub fn terminate(_: &dyn ChildWrapper) {}

pub fn has_members(_: &dyn ChildWrapper) -> bool {
    false
}

pub fn shared_file_permissions() -> Option<Permissions> {
    None
}

pub fn limit_stalls(_: &tokio::net::TcpStream) {}

pub fn has_display() -> bool {
    true
}
