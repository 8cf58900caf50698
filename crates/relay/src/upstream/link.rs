//! A connection whose handshake is done.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use gateway_base::sync::Lock;
use gateway_mcp::protocol::{Client, LogLevel, Version, translate};
use gateway_mcp::wire::{Json, Object};
use tokio::time::timeout;

use super::{Connection, Exchange, Schemas};

/// How long a server may take over a request that a call does not depend on.
pub const SIDE_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Link {
    pub connection: Arc<Connection>,
    pub version: Version,
    pub capabilities: Json,
    pub instructions: Option<Json>,
    pub info: Option<Json>,
    /// The client that the server was told of.
    pub client: Arc<Client>,
    /// What this process lists, if its hosts' calls have made that differ from other copies'.
    pub(super) own_listing: Mutex<Option<Arc<Schemas>>>,
    log_level: Mutex<Option<LogLevel>>,
}

impl Link {
    pub(super) fn new(
        connection: Arc<Connection>,
        client: Arc<Client>,
        version: Version,
        greeting: &Object,
        info: Option<Json>,
    ) -> Self {
        let capabilities = greeting.child("capabilities").into();
        let instructions = greeting.get("instructions").cloned();
        let instructions = instructions.filter(|it| it.text().is_some_and(|text| !text.is_empty()));
        Self {
            connection,
            version,
            capabilities,
            instructions,
            info,
            client,
            own_listing: None.into(),
            log_level: None.into(),
        }
    }

    pub fn offers(&self, capability: &[&str]) -> bool {
        self.capabilities.at(capability).is_some_and(|value| value.is_object() || value.is_true())
    }

    /// Sends a request of the gateway's own.
    pub fn ask(&self, method: &str, mut params: Object) -> Exchange {
        if self.version.is_modern() {
            translate::stamp(&mut params, &self.client, self.version);
        }
        self.connection.ask(method, params)
    }

    /// Makes a legacy server log at least this much. Each host's own level is applied on the way
    /// out, so that hosts which share a server do not silence it for each other.
    pub async fn log_from(&self, level: LogLevel) {
        let is_new = !self.version.is_modern() && {
            let mut current = self.log_level.locked();
            current.is_none_or(|current| level < current) && current.replace(level) != Some(level)
        };
        if is_new && self.offers(&["logging"]) {
            let exchange =
                self.ask("logging/setLevel", Object::new().with("level", Json::of(level)));
            let _ = timeout(SIDE_REQUEST_TIMEOUT, exchange.reply()).await;
        }
    }
}
