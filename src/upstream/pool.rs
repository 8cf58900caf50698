//! All the servers: which instance serves whom, and discovering those not yet cached.

use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use futures_util::future::join_all;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::cache::SchemaCache;
use super::instance::{Instance, Lease, Owner};
use super::{Link, Server};
use crate::config::{Config, Launch, Scope, Target};
use crate::problem::{Cause, Result};
use crate::protocol::{Abilities, Client, Generation};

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
    servers: Arc<[Arc<Server>]>,
    cache: Arc<SchemaCache>,
    instances: DashMap<(Arc<str>, Tenant), Arc<Instance>>,
    discoveries: DashMap<Arc<str>, Discovery>,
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
}

/// Whom an instance serves.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Tenant {
    Host(u64),
    /// A legacy session fixes the client's capabilities, so only clients that are alike share one.
    Alike(Generation, Abilities),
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
    fn tenant(&self, scope: Scope) -> Tenant {
        match (&self.owner, scope) {
            (Some(owner), _) if owner.is_sole() || scope == Scope::Session => {
                Tenant::Host(owner.id())
            }
            (_, Scope::Session) => {
                Tenant::Alike(self.client.version.generation(), self.client.abilities)
            }
            (_, Scope::Project | Scope::User) => Tenant::Everyone,
        }
    }
}

impl Pool {
    pub fn new(config: &Config) -> Arc<Self> {
        let cache = Arc::new(SchemaCache::new(&config.locations.cache));
        let server = |config: &Arc<_>| Arc::new(Server::new(Arc::clone(config), cache.clone()));
        Arc::new(Self {
            servers: config.enabled_servers().map(server).collect(),
            cache,
            instances: DashMap::with_shard_amount(2),
            discoveries: DashMap::with_shard_amount(2),
            starts: Semaphore::new(PARALLEL_STARTS),
            stop: CancellationToken::new(),
            tasks: TaskTracker::new(),
        })
    }

    /// The enabled servers, in the config's order.
    pub fn servers(&self) -> Arc<[Arc<Server>]> {
        self.servers.clone()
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
        let tenant = requester.tenant(config.scope);
        let owner = requester.owner.as_ref().filter(|_| matches!(tenant, Tenant::Host(_)));
        let instance = self.instances.entry((server.name.clone(), tenant)).or_insert_with(|| {
            Instance::new(
                server.clone(),
                owner.cloned(),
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

    /// The servers that are running for this host alone.
    pub fn links_of(&self, host: u64) -> Vec<(Arc<Server>, Arc<Link>)> {
        let own = self.instances.iter().filter(|entry| entry.key().1 == Tenant::Host(host));
        own.filter_map(|instance| Some((instance.server.clone(), instance.link()?))).collect()
    }

    /// The name of each running server, once for each copy.
    pub fn running(&self) -> impl Iterator<Item = Arc<str>> {
        self.instances.iter().filter(|it| it.link().is_some()).map(|it| it.server.name.clone())
    }

    /// Stops the servers of a host that has gone.
    pub fn release(&self, host: u64) {
        self.instances.retain(|(_, tenant), instance| {
            let is_own = *tenant == Tenant::Host(host);
            if is_own {
                instance.stop.cancel();
            }
            !is_own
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

    /// In the background, discovers the servers that are not cached, and then refreshes stale
    /// ones one at a time.
    pub fn warm_up(self: &Arc<Self>, requester: Requester) {
        let pool = self.clone();
        self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(async move {
            let mut stale = Vec::new();
            pool.read_cache().await;
            for server in pool.servers().iter() {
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

    /// Waits, within a bound, until each of the `needed` servers is cached or has failed.
    pub async fn settle(self: &Arc<Self>, requester: &Requester, needed: impl Fn(&Server) -> bool) {
        let servers = self.servers();
        let unknown = servers
            .iter()
            .filter(|it| needed(it) && it.schemas(requester.client.abilities).is_none());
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
        let is_remote =
            matches!(server.config().launch, Ok(Launch { target: Target::Remote(_), .. }));
        let pause = if is_remote { Duration::ZERO } else { RETRY_PROGRAM_AFTER };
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
