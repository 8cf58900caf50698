//! One request of a host's, and what it may see.

use std::sync::Arc;

use gateway_mcp::protocol::{Client, LogLevel, Version};
use gateway_mcp::wire::{Json, Message, Notification, Object, Outbox};
use http::HeaderMap;

use super::host::is_wanted;
use super::{Gateway, Host, HostKind};
use crate::catalog::Catalog;
use crate::upstream::{Owner, Requester, Server};

pub struct Caller {
    pub host: Arc<Host>,
    pub client: Arc<Client>,
    pub request_id: Json,
    /// For messages about this request.
    pub sink: Outbox,
    pub log_level: Option<LogLevel>,
    /// The headers of a modern request over HTTP.
    pub headers: Option<Box<HeaderMap>>,
}

impl Caller {
    /// A caller with nothing to be told or asked, for commands in the shell.
    pub fn local(gateway: &Arc<Gateway>, profile: Option<Arc<str>>) -> Self {
        let (sink, _) = Outbox::new(Arc::default());
        let host = Host::new(gateway.clone(), HostKind::Sole, profile, sink.clone());
        let info = Object::new().with("name", "shell").with("version", "1");
        let client = Client::new(Version::Nov2025, Json::EMPTY_OBJECT, Some(info.into()));
        Self {
            host,
            client: client.into(),
            request_id: Json::NULL,
            sink,
            log_level: None,
            headers: None,
        }
    }

    pub fn gateway(&self) -> &Arc<Gateway> {
        &self.host.gateway
    }

    pub fn requester(&self) -> Requester {
        let owner = self.host.session().map(|_| self.host.clone() as Arc<dyn Owner>);
        Requester { client: self.client.clone(), owner, host: self.host.identity() }
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        let own = match self.host.kind {
            HostKind::Sole => Vec::new(),
            _ => self.gateway().pool.own_listings(&self.requester()),
        };
        self.gateway().catalog_with(self.client.abilities, self.host.profile.as_ref(), &own)
    }

    /// The servers that it may know of.
    pub fn servers(&self) -> Vec<Arc<Server>> {
        self.gateway().servers(self.host.profile.as_deref())
    }

    /// The catalog, after a bounded wait for those of the `needed` servers that it lacks.
    pub async fn settled_catalog(&self, needed: impl Fn(&Server) -> bool) -> Arc<Catalog> {
        let mut servers = self.servers();
        servers.retain(|server| needed(server));
        self.gateway().pool.settle(&self.requester(), &servers).await;
        self.catalog()
    }

    pub(super) fn notify(&self, notification: Notification) {
        if is_wanted(&notification, &self.client, self.log_level.or_else(|| self.host.log_level()))
        {
            self.sink.offer(Message::Notification(notification));
        }
    }
}
