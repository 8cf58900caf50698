//! One configured server, and what is known of it whether or not it is running.

use std::sync::{Arc, Mutex};

use super::Schemas;
use super::cache::{Record, SchemaCache};
use crate::config::{Launch, ServerConfig, Target};
use crate::problem::{Cause, Problem, Result};
use crate::protocol::{Abilities, Generation};
use crate::sync::Lock;

pub struct Server {
    pub name: Arc<str>,
    config: Arc<ServerConfig>,
    cache: Arc<SchemaCache>,
    /// Worked out on first use, since it takes a search of `PATH`.
    key: Mutex<Option<Arc<str>>>,
    /// Why its schemas could not be saved, if they could not.
    unsaved: Mutex<Option<Problem>>,
}

impl Server {
    pub(super) fn new(config: Arc<ServerConfig>, cache: Arc<SchemaCache>) -> Self {
        Self {
            name: config.name.as_str().into(),
            config,
            cache,
            key: None.into(),
            unsaved: None.into(),
        }
    }

    pub fn config(&self) -> Arc<ServerConfig> {
        self.config.clone()
    }

    /// What it last listed for such a client.
    pub fn schemas(&self, abilities: Abilities) -> Option<Arc<Schemas>> {
        self.record().listing_for(abilities).cloned()
    }

    /// What is known to be wrong with it, without starting it.
    pub fn problem(&self) -> Option<Problem> {
        match self.config().launch.as_ref().map(|launch| &launch.target) {
            Err(problem) => Some(problem.clone()),
            Ok(Target::Program(program)) => program.locate().err(),
            Ok(_) => None,
        }
        .or_else(|| self.record().failure.clone())
    }

    pub fn cache_problem(&self) -> Option<Problem> {
        self.unsaved.locked().clone()
    }

    /// The generation of the protocol that it is known not to speak.
    pub(super) fn refused(&self) -> Option<Generation> {
        self.record().refused
    }

    /// How to start it now. Its program may have been replaced since we last looked.
    pub(super) fn prepare(&self) -> Result<Launch> {
        let launch = self.config().launch.clone()?;
        let key: Arc<str> = launch.identity().into();
        if self.key.locked().replace(key.clone()).is_some_and(|old| old != key) {
            self.cache.note_change();
        }
        Ok(launch)
    }

    pub(super) fn learn(&self, mut schemas: Schemas, refused: Option<Generation>) {
        let config = self.config();
        schemas.warnings.iter_mut().for_each(|warning| *warning = config.redact(warning));
        self.update(|record| {
            record.learn(schemas);
            record.refused = refused.or(record.refused);
        });
    }

    /// An outage removes no tools: the last listing stays.
    pub fn note_failure(&self, problem: &Problem) {
        if !matches!(problem.cause, Cause::Stopped) {
            self.update(|record| record.failure = Some(problem.clone()));
        }
    }

    fn update(&self, change: impl FnOnce(&mut Record)) {
        let config = self.config();
        let (Ok(launch), Some(key)) = (&config.launch, self.key()) else { return };
        let mut record = Record::clone(&self.cache.get(&key));
        change(&mut record);
        let unsaved = self.cache.put(&key, record, &launch.redactor).err();
        if let Some(problem) = &unsaved {
            tracing::warn!("{}", problem.detail);
        }
        *self.unsaved.locked() = unsaved;
    }

    fn record(&self) -> Arc<Record> {
        self.key().map(|key| self.cache.get(&key)).unwrap_or_default()
    }

    fn key(&self) -> Option<Arc<str>> {
        let config = self.config();
        let launch = config.launch.as_ref().ok()?;
        Some(self.key.locked().get_or_insert_with(|| launch.identity().into()).clone())
    }
}
