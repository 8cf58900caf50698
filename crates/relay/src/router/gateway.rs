//! The state that all of a process's hosts share.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, Weak};
use std::time::Duration;

use super::bridge::ParkedCalls;
use super::caller::Caller;
use super::host::Host;
use super::pages;
use super::record::CallRecord;
use super::tasks::TaskRoute;
use crate::catalog::Catalog;
use crate::embedding::Embedder;
use crate::upstream::{Identity, Pool, Schemas, Server};
use gateway_base::problem::Problem;
use gateway_base::sync::Lock;
use gateway_config::Config;
use gateway_mcp::protocol::Abilities;
use tokio_util::task::TaskTracker;

/// How many linked addresses, and how many tasks, have their owners remembered.
const REMEMBERED_OWNERS: u64 = 50_000;
const CHORE_TIME: Duration = Duration::from_secs(5);

type Remembered<K, V> = LazyLock<moka::sync::Cache<K, V>>;

type Observer = Box<dyn Fn(&CallRecord) + Send>;
type OverheadObserver = Box<dyn Fn(&Caller, &str, usize) + Send + Sync>;

/// What a catalog depends on, beside the servers: a client's abilities, its profile, and the
/// addresses of its own listings, which the catalog keeps from being reused.
type CatalogKey = (Abilities, Option<Arc<str>>, Vec<usize>);

pub struct Gateway {
    pub pool: Arc<Pool>,
    /// Background work that a shutdown waits for.
    pub chores: TaskTracker,
    /// Why the config on disk is not the one in force.
    pub config_problems: Mutex<Vec<Problem>>,
    pub embedder: Embedder,
    config: Mutex<Arc<Config>>,
    /// Each with the count of changes that it reflects.
    catalogs: Mutex<HashMap<CatalogKey, (u64, Arc<Catalog>)>>,
    /// The hosts that have a session.
    pub(super) hosts: Mutex<BTreeMap<u64, Weak<Host>>>,
    has_many_hosts: AtomicBool,
    /// The servers that have given a host links to addresses which are in no list.
    pub(super) linked: Remembered<(Identity, String), Arc<str>>,
    /// By host and the id that it knows.
    pub(super) tasks: Remembered<(Identity, String), TaskRoute>,
    /// Every task that some host has been told of, by its server and that server's id for it.
    pub(super) taken_tasks: Remembered<(Arc<str>, String), ()>,
    pub(super) parked: ParkedCalls,
    /// The results that are being read a page at a time.
    pub(super) texts: LazyLock<pages::Texts>,
    pub(super) observers: Mutex<Vec<Observer>>,
    overhead_observer: OnceLock<OverheadObserver>,
}

impl Gateway {
    pub fn new(config: Config) -> Arc<Self> {
        Arc::new(Self {
            pool: Pool::new(&config),
            chores: TaskTracker::new(),
            config_problems: Mutex::default(),
            config: Mutex::new(config.into()),
            catalogs: Mutex::default(),
            hosts: Mutex::default(),
            linked: LazyLock::new(|| moka::sync::Cache::new(REMEMBERED_OWNERS)),
            tasks: LazyLock::new(|| moka::sync::Cache::new(REMEMBERED_OWNERS)),
            taken_tasks: LazyLock::new(|| moka::sync::Cache::new(REMEMBERED_OWNERS)),
            has_many_hosts: AtomicBool::new(false),
            parked: ParkedCalls::default(),
            embedder: Embedder::default(),
            texts: LazyLock::new(pages::texts),
            observers: Mutex::default(),
            overhead_observer: OnceLock::new(),
        })
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.locked().clone()
    }

    pub fn reconfigure(&self, config: Config) {
        *self.config.locked() = config.into();
        self.pool.reconfigure(&self.config());
    }

    /// From now on, what one host has done must be kept from the others.
    pub fn open_to_many_hosts(&self) {
        self.has_many_hosts.store(true, Relaxed);
    }

    pub fn has_many_hosts(&self) -> bool {
        self.has_many_hosts.load(Relaxed)
    }

    pub fn hosts(&self) -> Vec<Arc<Host>> {
        self.hosts.locked().values().filter_map(Weak::upgrade).collect()
    }

    /// The servers that have, or may have, a part in a profile.
    pub fn servers(&self, profile: Option<&str>) -> Vec<Arc<Server>> {
        let profile = self.config().profile(profile);
        let mut servers = self.pool.servers().to_vec();
        servers.retain(|server| {
            profile.as_ref().is_none_or(|it| it.may_have_part_of(&server.config()))
        });
        servers
    }

    /// Stops every server, and gives the chores a moment to finish.
    pub async fn shut_down(&self) {
        self.chores.close();
        let _ = tokio::join!(
            self.pool.shut_down(),
            tokio::time::timeout(CHORE_TIME, self.chores.wait())
        );
    }

    /// Has `observer` told of each tool call as it ends. It is on the call's path, so it must be quick.
    pub fn observe(&self, observer: impl Fn(&CallRecord) + Send + 'static) {
        self.observers.locked().push(Box::new(observer));
    }

    /// Has `observer` told of the bytes with which a host learns of tools: each list and search.
    pub fn observe_overhead(
        &self,
        observer: impl Fn(&Caller, &str, usize) + Send + Sync + 'static,
    ) {
        let _ = self.overhead_observer.set(Box::new(observer));
    }

    pub(super) fn note_overhead(&self, caller: &Caller, what: &str, bytes: usize) {
        self.overhead_observer.get().into_iter().for_each(|observe| observe(caller, what, bytes));
    }

    /// What is known right now, for a client with these abilities and this profile.
    pub fn catalog(&self, abilities: Abilities, profile: Option<&Arc<str>>) -> Arc<Catalog> {
        self.catalog_with(abilities, profile, &[])
    }

    /// The same, with a host's `own` listings of some servers in place of the cached ones.
    pub(super) fn catalog_with(
        &self,
        abilities: Abilities,
        profile: Option<&Arc<str>>,
        own: &[(Arc<str>, Arc<Schemas>)],
    ) -> Arc<Catalog> {
        let addresses = own.iter().map(|(_, listing)| Arc::as_ptr(listing).addr()).collect();
        let (changes, key) =
            (*self.pool.changes().borrow(), (abilities, profile.cloned(), addresses));
        let mut catalogs = self.catalogs.locked();
        match catalogs.get(&key) {
            Some((reflected, catalog)) if *reflected == changes => catalog.clone(),
            _ => {
                let (config, name) = (self.config(), key.1.as_deref());
                let catalog = Arc::new(Catalog::new(
                    config.clone(),
                    config.profile(name),
                    &self.servers(name),
                    |server| match own.iter().find(|(name, _)| *name == server.name) {
                        Some((_, listing)) => Some(listing.clone()),
                        None => server.schemas(abilities),
                    },
                ));
                catalogs.retain(|_, (reflected, _)| *reflected == changes);
                catalogs.insert(key, (changes, catalog.clone()));
                catalog
            }
        }
    }
}
