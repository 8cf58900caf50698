//! How a worker reaches the gateway. Every agent can start a stdio server, so it is given this
//! program, which passes bytes to a socket of the run's. Its first line is the step's credential.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gateway_agent::acp;
use gateway_base::platform::{self, LocalListener};
use gateway_base::problem::{Problem, Result};
use gateway_config::{BUILT_IN, WORKER};
use gateway_mcp::protocol;
use gateway_relay::router::Gateway;
use gateway_relay::serve;
use subtle::ConstantTimeEq;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub const LINK_COMMAND: &str = "link-helper";
const CREDENTIAL_VARIABLE: &str = "GATEWAY_STEP_TOKEN";

/// Serves a gateway to one step's worker, until it is closed or dropped.
pub struct Door {
    socket: PathBuf,
    credential: String,
    was_used: Arc<AtomicBool>,
    closing: CancellationToken,
    hosts: TaskTracker,
}

impl Door {
    pub fn open(gateway: Arc<Gateway>, folder: &Path) -> Result<Self> {
        let socket = folder.join("mcp");
        let mut listener = LocalListener::bind(&socket)
            .map_err(|error| Problem::file("listen on", &socket, error))?;
        let (was_used, closing, hosts) = Default::default();
        let door = Self { socket, credential: protocol::unguessable(), was_used, closing, hosts };
        let (line, was_used, closing) =
            (format!("{}\n", door.credential), door.was_used.clone(), door.closing.clone());
        let admit = move |(mut input, output): (platform::Input, _)| {
            let (gateway, line, was_used, closing) =
                (gateway.clone(), line.clone(), was_used.clone(), closing.clone());
            async move {
                let mut shown = vec![0; line.len()];
                closing.run_until_cancelled(input.read_exact(&mut shown)).await?.ok()?;
                bool::from(shown.ct_eq(line.as_bytes())).then(|| was_used.store(true, Relaxed))?;
                let stop = closing.cancelled_owned();
                serve::stdio::converse(&gateway, Some(WORKER.into()), (input, output), stop)
                    .await
                    .await;
                Some(())
            }
        };
        let hosts = door.hosts.clone();
        tokio::spawn(door.closing.clone().run_until_cancelled_owned(async move {
            while let Ok(streams) = listener.accept().await {
                hosts.spawn(admit(streams));
            }
        }));
        Ok(door)
    }

    /// It has the name that users mount the gateway by, and so takes that entry's place.
    pub fn entry(&self) -> acp::Server {
        acp::Server {
            name: BUILT_IN.into(),
            command: platform::own_program(),
            args: vec![LINK_COMMAND.into(), self.socket.to_string_lossy().into()],
            env: vec![(CREDENTIAL_VARIABLE.into(), self.credential.clone())],
        }
    }

    pub fn was_used(&self) -> bool {
        self.was_used.load(Relaxed)
    }

    /// Waits until the calls in flight have been cancelled.
    pub async fn close(&self) {
        self.closing.cancel();
        self.hosts.close();
        self.hosts.wait().await;
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        self.closing.cancel();
    }
}

/// The worker's end.
pub async fn link(socket: &Path) -> Result<()> {
    let pass = async {
        let (mut input, mut output) = platform::connect_local(socket).await?;
        let credential = std::env::var(CREDENTIAL_VARIABLE).unwrap_or_default();
        output.write_all(format!("{credential}\n").as_bytes()).await?;
        tokio::spawn(async move { copy(&mut platform::stdin(), &mut output).await });
        copy(&mut input, &mut platform::stdout()).await
    };
    pass.await.map(drop).map_err(|error| Problem::file("use", socket, error))
}
