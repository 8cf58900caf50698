//! What is known of each launch, in memory and in one file each.
//!
//! Files are replaced atomically and the last writer wins, so gateways need no lock.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use dashmap::DashMap;
use gateway_base::files;
use gateway_base::problem::{Problem, Result};
use gateway_config::Redactor;
use gateway_mcp::protocol::{Abilities, Generation, ListKind};
use gateway_mcp::wire::Json;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::Schemas;

/// Part of the folder's name, so that releases with different formats never meet.
const FORMAT_VERSION: u32 = 1;
const FORGOTTEN_AFTER: Duration = Duration::from_hours(90 * 24);

pub struct SchemaCache {
    folder: PathBuf,
    memory: DashMap<String, Arc<Record>>,
    /// Counts the changes that a host could notice.
    pub changes: watch::Sender<u64>,
    /// The servers of which some copy has listed otherwise than is cached. Usually there are none.
    pub diverged: Mutex<BTreeSet<Arc<str>>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Record {
    /// Newest first. There are several only if the server lists more for more able clients.
    listings: Vec<Arc<Schemas>>,
    /// The generation of the protocol that it does not speak.
    pub refused: Option<Generation>,
    /// Why its last start failed, if it did.
    pub failure: Option<Problem>,
}

impl SchemaCache {
    pub fn new(cache_folder: &std::path::Path) -> Self {
        Self {
            folder: cache_folder.join(format!("schemas-v{FORMAT_VERSION}")),
            memory: DashMap::with_shard_amount(2),
            changes: watch::Sender::new(0),
            diverged: Mutex::default(),
        }
    }

    /// A file that is missing or cannot be understood reads as an empty record.
    pub fn get(&self, key: &str) -> Arc<Record> {
        let read = || {
            let bytes = fs::read(self.path(key)).unwrap_or_default();
            Arc::new(serde_json::from_slice(&bytes).unwrap_or_default())
        };
        self.memory.entry(key.into()).or_insert_with(read).clone()
    }

    /// Takes effect in memory even if the file cannot be written.
    pub fn put(&self, key: &str, record: Record, redactor: &Redactor) -> Result<()> {
        let json = serde_json::to_string(&record).expect("a record serializes");
        self.remember(key, record);
        files::write_disposable(&self.path(key), redactor.redact_json(&json).as_bytes())
    }

    /// For a record that holds in this process alone.
    pub fn remember(&self, key: &str, record: Record) {
        let is_news = !self.get(key).looks_like(&record);
        self.memory.insert(key.into(), Arc::new(record));
        if is_news {
            self.note_change();
        }
    }

    /// Its file stays, in case that launch comes back.
    pub fn evict(&self, key: &str) {
        self.memory.remove(key);
    }

    pub fn note_change(&self) {
        self.changes.send_modify(|count| *count += 1);
    }

    /// Deletes the files of launches that have not happened for months.
    pub fn sweep(&self) {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let age =
                entry.metadata().and_then(|it| it.modified()).ok().and_then(|it| it.elapsed().ok());
            if age.is_some_and(|age| age > FORGOTTEN_AFTER) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }

    fn path(&self, key: &str) -> PathBuf {
        self.folder.join(key).with_extension("json")
    }
}

impl Record {
    /// The newest listing that is complete for such a client, or else the newest.
    pub fn listing_for(&self, abilities: Abilities) -> Option<&Arc<Schemas>> {
        let suffices = |listing: &&Arc<Schemas>| covers(listing.abilities, abilities.bits());
        self.listings.iter().find(suffices).or(self.listings.first())
    }

    /// Adds what the server has just listed, and drops the listings that this outdates.
    pub fn learn(&mut self, mut new: Schemas) {
        for old in &self.listings {
            if old.looks_like(&new) {
                new.abilities |= old.abilities;
            }
        }
        self.listings.retain(|old| {
            // A more able client never sees fewer tools, unless the server has changed.
            let has_all = || {
                let known: HashSet<_> = old.items(ListKind::Tools).iter().map(Json::raw).collect();
                new.items(ListKind::Tools).iter().all(|tool| known.contains(tool.raw()))
            };
            !covers(new.abilities, old.abilities)
                && old.info == new.info
                && (!covers(old.abilities, new.abilities) || has_all())
        });
        self.listings.insert(0, Arc::new(new));
        self.failure = None;
    }

    fn looks_like(&self, other: &Self) -> bool {
        let is_same = |(a, b): (&Arc<Schemas>, &Arc<Schemas>)| a.looks_like(b);
        self.listings.len() == other.listings.len()
            && self.listings.iter().zip(&other.listings).all(is_same)
    }
}

fn covers(abilities: u8, others: u8) -> bool {
    abilities & others == others
}
