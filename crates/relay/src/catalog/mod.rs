//! Everything on offer at one moment, under the names that hosts use. A catalog never changes:
//! new schemas make a new one, and each of its parts is built when it is first needed.

mod categories;
mod names;
mod policy;
mod resources;
mod search;
mod tool;
mod words;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

pub use names::{Directory, Item, Lookup};
pub use policy::refusal_by_config;
pub use resources::Resources;
pub use search::Index as TextIndex;
pub use tool::Tool;

pub use gateway_mcp::protocol::names::could_name;

use gateway_config::{Config, ORCHESTRATOR, Profile, ServerConfig, WORKER};
use gateway_mcp::protocol::ListKind;

use crate::embedding::Document;
use crate::upstream::{Schemas, Server};

pub struct Catalog {
    pub config: Arc<Config>,
    profile: Option<Arc<Profile>>,
    /// The servers whose schemas are known, and which have any part in the profile.
    pub sources: Vec<Arc<Source>>,
    tools: OnceLock<Directory<Tool>>,
    prompts: OnceLock<Directory<Item>>,
    resources: OnceLock<Resources>,
    categories: OnceLock<Vec<String>>,
    index: OnceLock<search::Index>,
    documents: OnceLock<Arc<Vec<Document>>>,
    /// A hash of each list, as each kind of host gets it.
    pub(crate) list_hashes: Mutex<HashMap<u64, u64>>,
}

pub struct Source {
    pub server: Arc<Server>,
    pub config: Arc<ServerConfig>,
    pub schemas: Arc<Schemas>,
    /// Whether the profile has all of it, and so its prompts and resources.
    pub is_whole: bool,
    /// The tools whose changed definitions await approval.
    pub held: Vec<String>,
}

/// A tool that the model may find.
#[derive(Clone, Copy)]
pub struct Found<'a> {
    pub tool: &'a Tool,
    pub category: &'a str,
}

impl Catalog {
    pub fn new(
        config: Arc<Config>,
        profile: Option<Arc<Profile>>,
        servers: &[Arc<Server>],
        schemas_of: impl Fn(&Server) -> Option<Arc<Schemas>>,
    ) -> Self {
        let source = |server: &Arc<Server>| {
            let (own, schemas) = (server.config(), schemas_of(server)?);
            let holds = own.tools.hold_changes.unwrap_or(config.hold_changes);
            let held = if holds { changed_tools(server, &schemas) } else { Vec::new() };
            let is_whole = profile.as_ref().is_none_or(|profile| profile.has_whole(&own.name));
            Some(Arc::new(Source { server: server.clone(), config: own, schemas, is_whole, held }))
        };
        Self {
            sources: servers.iter().filter_map(source).collect(),
            config,
            profile,
            tools: OnceLock::new(),
            prompts: OnceLock::new(),
            resources: OnceLock::new(),
            categories: OnceLock::new(),
            index: OnceLock::new(),
            documents: OnceLock::new(),
            list_hashes: Mutex::default(),
        }
    }

    pub fn tools(&self) -> &Directory<Tool> {
        self.tools.get_or_init(|| {
            let mut tools: Vec<_> =
                items(self.sources.iter(), ListKind::Tools).map(Tool::new).collect();
            for position in 0..tools.len() {
                let category =
                    || &*self.categories.get_or_init(|| categories::assign(&tools))[position];
                tools[position].refusal = policy::refusal(
                    &self.config,
                    self.profile.as_deref(),
                    &tools[position],
                    category,
                );
            }
            Directory::new(tools.into_iter())
        })
    }

    pub fn prompts(&self) -> &Directory<Item> {
        let unprefixed = |item: Item| match item.source.config.is_built_in() {
            // Hosts show prompts as commands, under the gateway's name already.
            true => Item { listed_name: item.own_name.clone(), ..item },
            false => item,
        };
        self.prompts.get_or_init(|| {
            let prompts = items(self.whole_sources(), ListKind::Prompts).filter(|prompt| {
                let server = &prompt.source.config;
                !server.is_built_in()
                    || server.name == WORKER
                    || self.tool_behind(prompt).is_some_and(|tool| tool.refusal.is_none())
            });
            Directory::new(prompts.map(unprefixed))
        })
    }

    /// The tool whose work a built-in prompt does, and whose rules it must therefore follow.
    pub fn tool_behind(&self, prompt: &Item) -> Option<&Tool> {
        let server = Some(&prompt.source.config).filter(|it| it.is_built_in())?;
        let tool = match &*server.name {
            ORCHESTRATOR => "start",
            _ => prompt.own_name.trim_start_matches("mcp-"),
        };
        self.tools().get(&gateway_mcp::protocol::names::full(&server.name, tool))
    }

    pub fn resources(&self) -> &Resources {
        self.resources.get_or_init(|| Resources::new(self.whole_sources()))
    }

    /// Those that may be asked for more than tools.
    pub fn whole_sources(&self) -> impl Iterator<Item = &Arc<Source>> {
        self.sources.iter().filter(|source| source.is_whole)
    }

    /// Whether only what is known not to write may be sent to a server.
    pub fn is_read_only(&self, source: &Source) -> bool {
        policy::is_read_only_mode(&self.config, self.profile.as_deref(), &source.config)
    }

    pub fn source(&self, server: &str) -> Option<&Arc<Source>> {
        self.sources.iter().find(|source| &*source.server.name == server)
    }

    /// The tools that the model may find, in the config's order and then the server's.
    pub fn browse(&self) -> impl Iterator<Item = Found<'_>> {
        (0..self.tools().all().len()).filter_map(|position| self.found(position))
    }

    /// The part of [`Self::browse`] that is one server's.
    pub fn browse_server(&self, server: &str) -> impl Iterator<Item = Found<'_>> {
        self.positions_of(server).filter_map(|position| self.found(position))
    }

    /// All of one server's tools, whether or not they may be used.
    pub fn tools_of(&self, server: &str) -> &[Tool] {
        &self.tools().all()[self.positions_of(server)]
    }

    pub fn documents(&self) -> Arc<Vec<Document>> {
        let documents = || Arc::new(self.tools().all().iter().map(search::document).collect());
        self.documents.get_or_init(documents).clone()
    }

    /// The tools that match a query, best first. `similarities` are the query's to the documents.
    pub fn search(&self, query: &str, similarities: Option<&[f32]>) -> Vec<Found<'_>> {
        let index = self.index.get_or_init(|| search::Index::new(self.tools().all()));
        let exact = self.tools().named(query);
        let ranked = index.rank(query, similarities).into_iter().filter({
            let exact = exact.clone();
            move |position| !exact.contains(position)
        });
        exact.into_iter().chain(ranked).filter_map(|position| self.found(position)).collect()
    }

    fn positions_of(&self, server: &str) -> Range<usize> {
        let count = |source: &Arc<Source>| source.schemas.items(ListKind::Tools).len();
        let before = self.sources.iter().take_while(|source| &*source.server.name != server);
        let start = before.map(count).sum();
        start..start + self.source(server).map_or(0, count)
    }

    fn found(&self, position: usize) -> Option<Found<'_>> {
        let tools = self.tools().all();
        let category = &self.categories.get_or_init(|| categories::assign(tools))[position];
        Some(Found { tool: &tools[position], category }).filter(|found| found.tool.is_for_model())
    }
}

fn items<'a>(
    sources: impl Iterator<Item = &'a Arc<Source>>,
    kind: ListKind,
) -> impl Iterator<Item = Item> {
    sources.flat_map(move |source| {
        source.schemas.items(kind).iter().map(|definition| Item::new(source, definition))
    })
}

/// If the baseline cannot be read, nothing is known to be unchanged.
fn changed_tools(server: &Server, schemas: &Schemas) -> Vec<String> {
    match server.baseline().changes(schemas) {
        Ok(changes) => changes.into_iter().map(|change| change.tool).collect(),
        Err(_) => schemas
            .items(ListKind::Tools)
            .iter()
            .filter_map(|tool| tool.get("name")?.decode())
            .collect(),
    }
}
