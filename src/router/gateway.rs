//! The state that all of a process's hosts share.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use super::bridge::ParkedCalls;
use super::record::CallRecord;
use super::tasks::TaskRoute;
use crate::catalog::Catalog;
use crate::config::Config;
use crate::protocol::Abilities;
use crate::sync::Lock;
use crate::upstream::Pool;

/// How many linked addresses, and how many tasks, have their owners remembered.
const REMEMBERED_OWNERS: u64 = 50_000;

type Remembered<K, V> = LazyLock<moka::sync::Cache<K, V>>;

type Observer = Box<dyn Fn(&CallRecord) + Send>;

pub struct Gateway {
    pub pool: Arc<Pool>,
    config: Arc<Config>,
    /// Each with the count of changes that it reflects.
    catalogs: Mutex<HashMap<Abilities, (u64, Arc<Catalog>)>>,
    /// The servers that have linked to addresses which are in no list.
    pub(super) linked: Remembered<String, Arc<str>>,
    /// By session and the id that the host knows.
    pub(super) tasks: Remembered<(Option<u64>, String), TaskRoute>,
    pub(super) parked: ParkedCalls,
    pub(super) observers: Mutex<Vec<Observer>>,
}

impl Gateway {
    pub fn new(config: Config) -> Arc<Self> {
        Arc::new(Self {
            pool: Pool::new(&config),
            config: Arc::new(config),
            catalogs: Mutex::default(),
            linked: LazyLock::new(|| moka::sync::Cache::new(REMEMBERED_OWNERS)),
            tasks: LazyLock::new(|| moka::sync::Cache::new(REMEMBERED_OWNERS)),
            parked: ParkedCalls::default(),
            observers: Mutex::default(),
        })
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.clone()
    }

    /// Has `observer` told of each tool call as it ends. It is on the call's path, so it must be quick.
    pub fn observe(&self, observer: impl Fn(&CallRecord) + Send + 'static) {
        self.observers.locked().push(Box::new(observer));
    }

    /// What is known right now, for a client with these abilities.
    pub fn catalog(&self, abilities: Abilities) -> Arc<Catalog> {
        let changes = *self.pool.changes().borrow();
        let mut catalogs = self.catalogs.locked();
        match catalogs.get(&abilities) {
            Some((reflected, catalog)) if *reflected == changes => catalog.clone(),
            _ => {
                let catalog =
                    Arc::new(Catalog::new(self.config(), &self.pool.servers(), abilities));
                catalogs.insert(abilities, (changes, catalog.clone()));
                catalog
            }
        }
    }
}
