//! All the servers: which instance serves whom, and discovering those not yet cached.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use dashmap::DashMap;
use futures_util::future::join_all;
use tokio::io::DuplexStream;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::cache::SchemaCache;
use super::instance::{Instance, Lease, Owner, stopped};
use super::link::SIDE_REQUEST_TIMEOUT;
use super::transport::InProcess;
use super::{Link, Schemas, Server, share};
use crate::config::{Config, Scope, ServerConfig};
use crate::problem::{Cause, Result};
use crate::protocol::{Abilities, Client, Generation};
use crate::sync::Lock;
use crate::wire::{Message, Object};

/// Cached schemas older than this are refreshed in the background.
const STALE_AFTER: Duration = Duration::from_hours(24);
/// How many servers start at once for discovery, and how long a slow one keeps its place.
const PARALLEL_STARTS: usize = 16;
const PLACE_KEPT_FOR: Duration = Duration::from_secs(2);
/// How long after its discovery began a server is still waited for by lists and searches.
/// The least patient host gives up after ten seconds.
const WORTH_WAITING: Duration = Duration::from_secs(8);
const WORTH_WAITING_AFTER_FAILURE: Duration = Duration::from_secs(1);
const RETRY_PROGRAM_AFTER: Duration = Duration::from_mins(1);

pub struct Pool {
    servers: Mutex<Arc<[Arc<Server>]>>,
    cache: Arc<SchemaCache>,
    instances: DashMap<(Arc<str>, Tenant), Arc<Instance>>,
    discoveries: DashMap<Arc<str>, Discovery>,
    /// What runs each built-in server.
    in_process: DashMap<&'static str, InProcess>,
    starts: Semaphore,
    stop: CancellationToken,
    tasks: TaskTracker,
}

/// Who wants a server.
#[derive(Clone)]
pub struct Requester {
    pub client: Arc<Client>,
    /// `None` for a host that has no session.
    pub owner: Option<Arc<dyn Owner>>,
    /// Hosts with different profiles may be different people.
    pub profile: Option<Arc<str>>,
}

/// One copy of a server, for people to read about.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Activity {
    pub state: String,
    pub pid: Option<u32>,
    pub is_shared: bool,
}

/// Whom an instance serves.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Tenant {
    Host(u64),
    /// A legacy session fixes the client's capabilities, so only clients that are alike share one.
    Alike(Generation, Abilities, Option<Arc<str>>),
    /// A shared server is told of every capability, and each question is checked on its own.
    Everyone,
}

#[derive(Clone)]
struct Discovery {
    done: CancellationToken,
    began: Instant,
    patience: Duration,
}

impl Requester {
    /// The gateway itself, wanting to know all that a server offers.
    pub fn discovery() -> Self {
        Self { client: Client::all_capable().into(), owner: None, profile: None }
    }

    fn tenant(&self, scope: Scope) -> Tenant {
        match (&self.owner, scope) {
            (Some(owner), _) if owner.is_sole() || scope == Scope::Session => {
                Tenant::Host(owner.id())
            }
            (_, Scope::Session) => Tenant::Alike(
                self.client.version.generation(),
                self.client.abilities,
                self.profile.clone(),
            ),
            (_, Scope::Project | Scope::User) => Tenant::Everyone,
        }
    }
}

impl Pool {
    pub fn new(config: &Config) -> Arc<Self> {
        let cache = Arc::new(SchemaCache::new(&config.locations.cache));
        let server = |config: &Arc<_>| Arc::new(Server::new(Arc::clone(config), cache.clone()));
        Arc::new(Self {
            servers: Mutex::new(config.served().map(server).collect()),
            cache,
            instances: DashMap::with_shard_amount(2),
            discoveries: DashMap::with_shard_amount(2),
            in_process: DashMap::with_shard_amount(2),
            starts: Semaphore::new(PARALLEL_STARTS),
            stop: CancellationToken::new(),
            tasks: TaskTracker::new(),
        })
    }

    /// The enabled servers, in the config's order.
    pub fn servers(&self) -> Arc<[Arc<Server>]> {
        self.servers.locked().clone()
    }

    pub fn run_in_process(
        &self,
        server: &'static str,
        serve: impl Fn(DuplexStream) + Send + Sync + 'static,
    ) {
        self.in_process.insert(server, Arc::new(serve));
    }

    /// Fires when the pool is shut down.
    pub fn stopping(&self) -> CancellationToken {
        self.stop.clone()
    }

    /// Adopts a new config. Only servers whose launch has changed restart, at their next call.
    pub fn reconfigure(&self, config: &Config) {
        let mut unclaimed: HashMap<_, _> =
            self.servers().iter().map(|server| (server.name.clone(), server.clone())).collect();
        let adopt = |config: &Arc<ServerConfig>| match unclaimed.remove(&*config.name) {
            Some(server) => {
                if server.reconfigure(config.clone()) {
                    self.restart(&server.name);
                    self.discoveries.remove(&server.name);
                }
                server
            }
            None => Arc::new(Server::new(config.clone(), self.cache.clone())),
        };
        let servers: Arc<[_]> = config.served().map(adopt).collect();
        self.stop_where(|name, _| unclaimed.contains_key(name));
        self.discoveries.retain(|name, _| !unclaimed.contains_key(name));
        *self.servers.locked() = servers;
        self.cache.note_change();
    }

    /// Has every copy of a server start afresh at its next call.
    pub fn restart(&self, server: &str) {
        self.instances.iter().filter(|it| &*it.key().0 == server).for_each(|it| it.retire());
    }

    /// Ends the process that this gateway shares with others, which would outlast a restart.
    pub async fn end_shared(&self, server: &str) {
        let copies = self.instances.iter().filter(|it| &*it.key().0 == server);
        let links: Vec<_> = copies.filter_map(|it| it.link()).collect();
        for link in links.iter().filter(|link| link.connection.transport.is_shared()) {
            link.connection.send(Message::notification(share::RESTART, Object::new()));
            let _ = timeout(SIDE_REQUEST_TIMEOUT, link.connection.closing.cancelled()).await;
        }
    }

    pub fn server(&self, name: &str) -> Option<Arc<Server>> {
        self.servers().iter().find(|server| &*server.name == name).cloned()
    }

    /// Counts changes to any server's schemas.
    pub fn changes(&self) -> &watch::Sender<u64> {
        &self.cache.changes
    }

    /// The server, running and ready for this requester.
    pub async fn lease(&self, server: &Arc<Server>, requester: &Requester) -> Result<Lease> {
        let (config, client) = (server.config(), &requester.client);
        // A caller may hold on to a server that a reload has removed.
        if !self.servers.locked().iter().any(|known| Arc::ptr_eq(known, server)) {
            return Err(stopped());
        }
        let tenant = requester.tenant(config.scope);
        let owner = requester.owner.as_ref().filter(|_| matches!(tenant, Tenant::Host(_)));
        let instance =
            self.instances.entry((server.name.clone(), tenant.clone())).or_insert_with(|| {
                if let Some(serve) = self.in_process.get(&*server.name) {
                    server.in_process.get_or_init(|| serve.clone());
                }
                Instance::new(
                    server.clone(),
                    owner.cloned(),
                    tenant != Tenant::Everyone && !owner.is_some_and(|owner| owner.is_sole()),
                    self.stop.child_token(),
                    self.tasks.clone(),
                )
            });
        let instance = { instance }.clone();
        let declared = || match tenant {
            // Roots are one host's, and a server remembers them.
            Tenant::Everyone => Arc::new(
                Client { version: client.version, ..Client::all_capable() }.without_roots(),
            ),
            _ if !config.forward_roots => Arc::new(client.without_roots()),
            _ => client.clone(),
        };
        instance.lease(declared).await
    }

    pub fn lease_if_running(&self, server: &Server, requester: &Requester) -> Option<Lease> {
        let key = (server.name.clone(), requester.tenant(server.config().scope));
        self.instances.get(&key)?.lease_if_running()
    }

    /// What this requester's own copies of servers list, where the cache says otherwise.
    pub fn own_listings(&self, requester: &Requester) -> Vec<(Arc<str>, Arc<Schemas>)> {
        let listing = |name: &Arc<str>| {
            let key = (name.clone(), requester.tenant(self.server(name)?.config().scope));
            let listing = self.instances.get(&key)?.link()?.own_listing.locked().clone()?;
            Some((key.0, listing))
        };
        self.cache.diverged.locked().iter().filter_map(listing).collect()
    }

    /// The servers that are running for this host alone.
    pub fn links_of(&self, host: u64) -> Vec<(Arc<Server>, Arc<Link>)> {
        let own = self.instances.iter().filter(|entry| entry.key().1 == Tenant::Host(host));
        own.filter_map(|instance| Some((instance.server.clone(), instance.link()?))).collect()
    }

    /// The copies of a server that are starting or running.
    pub fn activity(&self, server: &str) -> Vec<Activity> {
        let copies = self.instances.iter().filter(|it| &*it.key().0 == server);
        let describe = |instance: &Instance| {
            let (state, link) = (instance.describe_state()?.into(), instance.link());
            let pid = link.as_ref().and_then(|link| link.connection.pid.get().copied());
            Some(Activity {
                state,
                pid,
                is_shared: link.is_some_and(|it| it.connection.transport.is_shared()),
            })
        };
        copies.filter_map(|it| describe(&it)).collect()
    }

    /// Stops the servers of a host that has gone.
    pub fn release(&self, host: u64) {
        self.stop_where(|_, tenant| *tenant == Tenant::Host(host));
    }

    fn stop_where(&self, is_due: impl Fn(&Arc<str>, &Tenant) -> bool) {
        self.instances.retain(|(name, tenant), instance| {
            if is_due(name, tenant) {
                instance.stop.cancel();
            }
            !instance.stop.is_cancelled()
        });
    }

    /// Stops everything, and waits until it is gone.
    pub async fn shut_down(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Reads the cache a file at a time, so that a host's first requests need not wait for it.
    pub async fn read_cache(&self) {
        for server in self.servers().iter() {
            tokio::task::yield_now().await;
            server.schemas(Abilities::empty());
        }
    }

    /// In the background, discovers those of `servers` that are not cached, and then refreshes stale
    /// ones one at a time.
    pub fn warm_up(self: &Arc<Self>, requester: Requester, servers: Vec<Arc<Server>>) {
        let pool = self.clone();
        self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(async move {
            let mut stale = Vec::new();
            pool.read_cache().await;
            for server in &servers {
                match server.schemas(requester.client.abilities) {
                    None => drop(pool.discover(server, &requester)),
                    Some(schemas) if schemas.age() > STALE_AFTER => stale.push(server.clone()),
                    Some(_) => {}
                }
            }
            for server in &stale {
                let _ = pool.lease(server, &requester).await;
            }
            if !stale.is_empty() {
                pool.cache.sweep();
            }
        }));
    }

    /// Waits, within a bound, until each of `servers` is cached or has failed.
    pub async fn settle(self: &Arc<Self>, requester: &Requester, servers: &[Arc<Server>]) {
        let unknown = servers.iter().filter(|it| it.schemas(requester.client.abilities).is_none());
        let discoveries: Vec<_> = unknown.map(|server| self.discover(server, requester)).collect();
        join_all(
            discoveries.iter().map(|it| timeout_at(it.began + it.patience, it.done.cancelled())),
        )
        .await;
    }

    /// Starts a server in order to list it, taking turns with others so as not to swamp the
    /// machine. Also says how long the start took.
    pub async fn probe(
        &self,
        server: &Arc<Server>,
        requester: &Requester,
    ) -> (Result<Lease>, Duration) {
        let place = self.starts.acquire().await;
        let began = Instant::now();
        let mut starting = std::pin::pin!(self.lease(server, requester));
        let quick = timeout(PLACE_KEPT_FOR, &mut starting).await;
        drop(place);
        let lease = match quick {
            Ok(lease) => lease,
            Err(_) => starting.await,
        };
        (lease, began.elapsed())
    }

    /// One that has failed is not tried for every search, since it may be costly to start.
    fn discover(self: &Arc<Self>, server: &Arc<Server>, requester: &Requester) -> Discovery {
        let pause = if server.config().is_remote() { Duration::ZERO } else { RETRY_PROGRAM_AFTER };
        self.discoveries.remove_if(&server.name, |_, last| {
            last.done.is_cancelled() && last.began.elapsed() > pause + WORTH_WAITING_AFTER_FAILURE
        });
        let discovery = self.discoveries.entry(server.name.clone()).or_insert_with(|| {
            let has_failed = server.problem().is_some();
            let patience = if has_failed { WORTH_WAITING_AFTER_FAILURE } else { WORTH_WAITING };
            let done = CancellationToken::new();
            let (pool, server, requester) = (self.clone(), server.clone(), requester.clone());
            let finished = done.clone().drop_guard();
            self.tasks.spawn(async move {
                let _finished = finished;
                if let (Err(problem), _) = pool.probe(&server, &requester).await
                    && problem.cause != Cause::Stopped
                {
                    tracing::warn!("{}: {}", server.name, problem.detail);
                }
            });
            Discovery { done, began: Instant::now(), patience }
        });
        discovery.clone()
    }
}
