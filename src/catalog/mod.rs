//! Everything on offer at one moment, under the names that hosts use. A catalog never changes:
//! new schemas make a new one, and each of its parts is built when it is first needed.

mod categories;
mod names;
mod resources;
mod search;
mod tool;
mod words;

use std::sync::{Arc, OnceLock};

pub use names::{Directory, Item, Lookup, could_name};
pub use resources::Resources;
pub use tool::Tool;

use crate::config::{Config, ServerConfig};
use crate::protocol::{Abilities, ListKind};
use crate::upstream::{Schemas, Server};

pub struct Catalog {
    pub config: Arc<Config>,
    /// The servers whose schemas are known.
    pub sources: Vec<Arc<Source>>,
    tools: OnceLock<Directory<Tool>>,
    prompts: OnceLock<Directory<Item>>,
    resources: OnceLock<Resources>,
    categories: OnceLock<Vec<String>>,
    index: OnceLock<search::Index>,
}

pub struct Source {
    pub server: Arc<Server>,
    pub config: Arc<ServerConfig>,
    pub schemas: Arc<Schemas>,
}

/// A tool that the model may find.
#[derive(Clone, Copy)]
pub struct Found<'a> {
    pub tool: &'a Tool,
    pub category: &'a str,
}

impl Catalog {
    pub fn new(config: Arc<Config>, servers: &[Arc<Server>], abilities: Abilities) -> Self {
        let source = |server: &Arc<Server>| {
            let schemas = server.schemas(abilities)?;
            Some(Arc::new(Source { server: server.clone(), config: server.config(), schemas }))
        };
        Self {
            config,
            sources: servers.iter().filter_map(source).collect(),
            tools: OnceLock::new(),
            prompts: OnceLock::new(),
            resources: OnceLock::new(),
            categories: OnceLock::new(),
            index: OnceLock::new(),
        }
    }

    pub fn tools(&self) -> &Directory<Tool> {
        self.tools.get_or_init(|| Directory::new(self.items(ListKind::Tools).map(Tool::new)))
    }

    pub fn prompts(&self) -> &Directory<Item> {
        self.prompts.get_or_init(|| Directory::new(self.items(ListKind::Prompts)))
    }

    pub fn resources(&self) -> &Resources {
        self.resources.get_or_init(|| Resources::new(&self.sources))
    }

    pub fn source(&self, server: &str) -> Option<&Arc<Source>> {
        self.sources.iter().find(|source| &*source.server.name == server)
    }

    /// The tools that the model may find, in the config's order and then the server's.
    pub fn browse(&self) -> impl Iterator<Item = Found<'_>> {
        (0..self.tools().all().len()).filter_map(|position| self.found(position))
    }

    /// The tools that match a query, best first.
    pub fn search(&self, query: &str) -> impl Iterator<Item = Found<'_>> {
        let index = self.index.get_or_init(|| search::Index::new(self.tools().all()));
        let exact = self.tools().named(query);
        let ranked = index.rank(query).into_iter().filter({
            let exact = exact.clone();
            move |position| !exact.contains(position)
        });
        exact.into_iter().chain(ranked).filter_map(|position| self.found(position))
    }

    fn found(&self, position: usize) -> Option<Found<'_>> {
        let tools = self.tools().all();
        let category = &self.categories.get_or_init(|| categories::assign(tools))[position];
        Some(Found { tool: &tools[position], category }).filter(|found| found.tool.is_for_model())
    }

    fn items(&self, kind: ListKind) -> impl Iterator<Item = Item> {
        self.sources.iter().flat_map(move |source| {
            source.schemas.items(kind).iter().map(|definition| Item::new(source, definition))
        })
    }
}
