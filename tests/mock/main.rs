//! The scriptable MCP server that tests and benchmarks put behind the gateway.
//!
//! `mock-server SCRIPT` serves on stdio, or on HTTP if the [`script::Script`] in that file says
//! so, or plays a coding agent. It shares no code with the gateway.
#![expect(clippy::disallowed_methods, clippy::print_stderr, reason = "this is not the product")]

mod agent;
mod http;
mod issuer;
mod model;
mod script;
mod server;
mod steps;

use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use self::server::{Context, Server};

#[tokio::main(flavor = "current_thread")]
pub async fn main() {
    let path = std::env::args().find(|arg| arg.ends_with(".mock")).expect("a script is named");
    let server = Server::new(serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap());
    let script = &server.script;
    server.record(&format!(r#"{{"launched":{}}}"#, std::process::id()));
    if script.reveals_secrets {
        eprintln!(
            "{:?} {:?}",
            std::env::args().skip(1).collect::<Vec<_>>(),
            std::env::var("SETTING")
        );
    }
    std::io::stderr().write_all(&vec![0xff; script.stderr_flood]).unwrap();
    eprint!("{}", script.stderr);
    if let Some(status) =
        script.exit_at_start.filter(|_| server.launches() <= script.failing_starts)
    {
        std::process::exit(status);
    }
    let _ignored = script.is_stubborn.then(|| signal(SignalKind::terminate()));
    steps::sleep(script.start_delay).await;
    if let Some(rules) = &script.agent {
        agent::serve(&server, rules);
    } else if script.http.is_some() {
        tokio::spawn(http::serve(server.clone()));
        let _ = tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await;
    } else {
        serve_stdio(&server).await;
    }
    if script.is_stubborn {
        std::future::pending::<()>().await;
    }
    std::process::exit(0);
}

async fn serve_stdio(server: &Arc<Server>) {
    let (out, mut outgoing) = mpsc::unbounded_channel::<String>();
    server.listen_legacy(out.clone());
    let is_noisy = server.script.is_noisy;
    tokio::spawn(async move {
        let mut stdout = pipe::Sender::from_owned_fd(own(std::io::stdout())).unwrap();
        while let Some(line) = outgoing.recv().await {
            let noise = if is_noisy {
                "Starting up\n\n{\"level\":\"info\",\"id\":1}\n\u{feff}"
            } else {
                ""
            };
            let text = [noise, &line, if is_noisy { "\r\n" } else { "\n" }].concat();
            stdout.write_all(text.as_bytes()).await.unwrap();
        }
    });
    let stdin = pipe::Receiver::from_owned_fd(own(std::io::stdin())).unwrap();
    let mut lines = BufReader::with_capacity(1 << 16, stdin).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        let handling =
            server.clone().handle(line, Context { out: out.clone(), headers: <_>::default() });
        if server.script.is_serial {
            handling.await;
        } else {
            tokio::spawn(handling);
        }
    }
}

fn own(stream: impl AsFd) -> OwnedFd {
    stream.as_fd().try_clone_to_owned().unwrap()
}
