//! The journal of runs, in SQLite. Each row is the JSON of a type in `run`.

use std::fs::{self, File};
use std::path::{MAIN_SEPARATOR_STR, Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use gateway_base::problem::{Problem, Result};
use gateway_base::sync::Lock;
use gateway_base::transaction::{self, Access, Transaction};
use gateway_base::{clock, files, platform};
use gateway_config::Locations;
use rusqlite::{Connection, Params, params};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::run::{Record, Run};

const FORMAT_VERSION: u32 = 1;
const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS runs (id TEXT PRIMARY KEY, root TEXT NOT NULL, json TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS records (run TEXT NOT NULL, visit INTEGER NOT NULL, label TEXT NOT NULL,
        json TEXT NOT NULL, UNIQUE (run, visit, label));
    CREATE TABLE IF NOT EXISTS events (run TEXT NOT NULL, json TEXT NOT NULL);
    CREATE INDEX IF NOT EXISTS events_of_run ON events (run);";
/// The folder of runs that are on their way into the journal.
const UNSAVED: &str = "unsaved";
const MAX_EVENT_CHARS: usize = 16_000;

pub struct Store {
    state: PathBuf,
    folder: PathBuf,
    connection: Mutex<Connection>,
}

/// A prompt, a tool's payload or the like, for the verbose view.
#[derive(Serialize, Deserialize)]
pub struct Event {
    pub at: u64,
    pub step: String,
    pub kind: String,
    pub text: String,
}

impl Store {
    pub fn open(locations: &Locations) -> Result<Self> {
        let folder = locations.state.join("runs");
        let path = folder.join("journal.db");
        platform::create_private_folder(&folder)
            .map_err(|error| Problem::file("write", &folder, error))?;
        // Turning on the write-ahead log does not wait for other connections as statements do.
        let lock = files::lock(&path)?;
        let open = || {
            let connection = Connection::open(&path)?;
            connection.busy_timeout(Duration::from_secs(30))?;
            let version: u32 =
                connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
            if version == 0 {
                connection.execute_batch(&format!("PRAGMA journal_mode = WAL; BEGIN; {TABLES} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"))?;
            }
            connection.pragma_update(None, "synchronous", "NORMAL")?;
            Ok::<_, rusqlite::Error>((version <= FORMAT_VERSION).then_some(connection))
        };
        let connection = open().map_err(|error| Problem::file("open", &path, error))?;
        let connection = connection.ok_or_else(|| {
            Problem::invalid(
                format!("{} is from a later release", path.display()),
                "Upgrade the gateway.",
            )
        })?;
        drop(lock);
        let store = Self { state: locations.state.clone(), folder, connection: connection.into() };
        store.recover().map(|()| store)
    }

    /// Commits `transaction` and saves the run, both or neither. SQLite cannot join a transaction,
    /// so the run goes through a file of its own.
    pub async fn save_with(&self, mut transaction: Transaction, run: &Run) -> Result<()> {
        let path = self.folder.join(UNSAVED).join(&run.id).with_added_extension("json");
        transaction.write(&path, json(run), Access::Private)?;
        let state = self.state.clone();
        let committing = tokio::task::spawn_blocking(move || transaction.commit(&state));
        committing.await.map_err(|error| self.failure("write", error))??;
        self.recover()
    }

    /// Settles a transaction that was cut short, and takes in the runs that transactions saved.
    pub fn recover(&self) -> Result<()> {
        transaction::recover(&self.state)?;
        let folder = self.folder.join(UNSAVED);
        if !folder.exists() {
            return Ok(());
        }
        let _lock = files::lock(&self.folder.join("journal.db"))?;
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            let path = entry.path();
            if path.extension().is_some_and(|it| it == "json")
                && let Some(bytes) = files::read(&path)?
            {
                let run = serde_json::from_slice(&bytes);
                self.save(&run.map_err(|error| Problem::file("read", &path, error))?)?;
                fs::remove_file(&path).map_err(|error| Problem::io("delete", &path, &error))?;
            }
        }
        Ok(())
    }

    /// For its worktrees, locks, logs and documents.
    pub fn folder_of(&self, run: &str) -> PathBuf {
        self.folder.join(run)
    }

    pub fn save(&self, run: &Run) -> Result<()> {
        let sql =
            "INSERT INTO runs VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET json = excluded.json";
        self.execute(sql, params![run.id, run.checkout.root.to_string_lossy(), json(run)])
    }

    /// Those whose ids start so, newest first.
    pub fn runs(&self, prefix: &str) -> Result<Vec<Run>> {
        self.query(
            "SELECT json FROM runs WHERE substr(id, 1, length(?1)) = ?1 ORDER BY rowid DESC",
            [prefix],
        )
    }

    /// Those in the checkout that holds a folder, and not in one around that. Newest first.
    pub fn runs_around(&self, folder: &Path, limit: u32) -> Result<Vec<Run>> {
        let is_root = |it: &&Path| it.join(".git").is_file() || it.join(".git/HEAD").exists();
        let nearest = folder.ancestors().find(is_root).unwrap_or("".as_ref()).to_string_lossy();
        let sql = "SELECT json FROM runs WHERE instr(?1 || ?2, root || ?2) = 1
            AND length(root) >= length(?3) ORDER BY rowid DESC LIMIT ?4";
        self.query(sql, params![folder.to_string_lossy(), MAIN_SEPARATOR_STR, nearest, limit])
    }

    pub fn save_record(&self, run: &str, record: &Record) -> Result<()> {
        let sql = "INSERT INTO records VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET json = excluded.json";
        self.execute(sql, params![run, record.visit, record.label, json(record)])
    }

    pub fn record(&self, run: &str, visit: u32, label: &str) -> Result<Option<Record>> {
        let sql = "SELECT json FROM records WHERE run = ? AND visit = ? AND label = ?";
        Ok(self.query(sql, params![run, visit, label])?.pop())
    }

    /// Oldest first, and without their outcomes, which can be large.
    pub fn records(&self, run: &str) -> Result<Vec<Record>> {
        self.query(
            "SELECT json_remove(json, '$.outcome') FROM records WHERE run = ? ORDER BY rowid",
            [run],
        )
    }

    pub fn log(&self, run: &str, record: &Record, kind: &str, text: &str) -> Result<()> {
        let event = Event {
            at: clock::now(),
            step: record.name(),
            kind: kind.into(),
            text: format!("{text:.MAX_EVENT_CHARS$}"),
        };
        self.execute("INSERT INTO events VALUES (?, ?)", params![run, json(&event)])
    }

    pub fn events(&self, run: &str, skipped: usize) -> Result<Vec<Event>> {
        self.query(
            "SELECT json FROM events WHERE run = ? ORDER BY rowid LIMIT -1 OFFSET ?",
            params![run, skipped as i64],
        )
    }

    pub fn forget(&self, run: &str) -> Result<()> {
        for sql in [
            "DELETE FROM events WHERE run = ?",
            "DELETE FROM records WHERE run = ?",
            "DELETE FROM runs WHERE id = ?",
        ] {
            self.execute(sql, [run])?;
        }
        let folder = self.folder_of(run);
        fs::remove_dir_all(&folder).map_err(|error| Problem::file("remove", &folder, error))
    }

    /// A lock among all processes, for which this one waits without holding up its other work.
    pub async fn take_turn(&self, name: impl AsRef<Path>) -> Result<File> {
        files::lock_async(&self.folder.join(name)).await
    }

    /// Held by a run's engine for as long as it lives, however it ends.
    pub fn claim(&self, run: &str) -> Result<File> {
        files::lock(&self.folder_of(run).join("engine"))
    }

    pub fn is_claimed(&self, run: &str) -> bool {
        File::open(self.folder_of(run).join("engine.lock"))
            .is_ok_and(|file| file.try_lock_shared().is_err())
    }

    /// The file whose presence asks a run's engine to stop.
    pub fn cancel_file(&self, run: &str) -> PathBuf {
        self.folder_of(run).join("cancel")
    }

    fn execute(&self, sql: &str, params: impl Params) -> Result<()> {
        let connection = self.connection.locked();
        let done = connection.prepare(sql).and_then(|mut it| it.execute(params));
        done.map(drop).map_err(|error| self.failure("write", error))
    }

    fn query<T: DeserializeOwned>(&self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        let connection = self.connection.locked();
        let rows = connection.prepare(sql).and_then(|mut it| {
            it.query_map(params, |row| row.get::<_, String>(0))?.collect::<Result<Vec<_>, _>>()
        });
        let rows = rows.map_err(|error| self.failure("read", error))?;
        rows.iter()
            .map(|json| serde_json::from_str(json).map_err(|error| self.failure("read", error)))
            .collect()
    }

    fn failure(&self, action: &str, error: impl std::fmt::Display) -> Problem {
        Problem::file(action, &self.folder.join("journal.db"), error)
    }
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("intake refuses paths that are not text")
}
