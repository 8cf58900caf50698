//! Each tool's definition as it was first seen or last approved, so that a change can be shown.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gateway_base::files;
use gateway_base::problem::Result;
use gateway_config::{Locations, Redactor, ServerConfig};
use gateway_mcp::protocol::ListKind;
use gateway_mcp::wire::Json;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Schemas;

const FORMAT_VERSION: u32 = 1;
/// The parts of a definition that a model reads or a host acts on.
const WATCHED: [&str; 5] = ["title", "description", "inputSchema", "outputSchema", "annotations"];

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    tools: BTreeMap<String, Value>,
}

/// It belongs to a server's name in one config, and so lasts through upgrades of its package.
pub struct Baseline {
    path: PathBuf,
    redactor: Redactor,
}

#[derive(Serialize)]
pub struct Change {
    pub tool: String,
    pub before: Value,
    pub after: Value,
}

impl Baseline {
    pub(super) fn new(config: &ServerConfig, redactor: Redactor) -> Self {
        let id =
            files::digest([config.name.as_bytes(), config.base.as_os_str().as_encoded_bytes()]);
        Self { path: config.locations().state.join("definitions").join(id + ".json"), redactor }
    }

    /// A file that changes with each approval, for running gateways to watch.
    pub fn approvals(locations: &Locations) -> PathBuf {
        locations.state.join("definitions").join("approved")
    }

    pub fn changes(&self, schemas: &Schemas) -> Result<Vec<Change>> {
        let mut stored = self.read()?;
        let compare = |(tool, after): (String, Value)| {
            let before = stored.tools.remove(&tool).filter(|before| *before != after)?;
            Some(Change { tool, before, after })
        };
        Ok(self.definitions(schemas).filter_map(compare).collect())
    }

    /// Notes the tools that are seen for the first time.
    pub(super) fn extend(&self, schemas: &Schemas) -> Result<()> {
        let known = self.read()?.tools;
        let is_known = |tool: &Json| {
            tool.get("name")
                .and_then(|it| it.decode())
                .is_some_and(|it: String| known.contains_key(&it))
        };
        if schemas.items(ListKind::Tools).iter().all(is_known) {
            return Ok(());
        }
        self.update(|tools| {
            for (name, definition) in self.definitions(schemas) {
                tools.entry(name).or_insert(definition);
            }
        })
    }

    pub fn approve(&self, changes: &[Change], locations: &Locations) -> Result<()> {
        self.update(|tools| {
            tools.extend(changes.iter().map(|it| (it.tool.clone(), it.after.clone())))
        })?;
        files::write_disposable(
            &Self::approvals(locations),
            gateway_mcp::protocol::unguessable().as_bytes(),
        )
    }

    /// As values, definitions that differ only in their keys' order are equal.
    fn definitions(&self, schemas: &Schemas) -> impl Iterator<Item = (String, Value)> {
        schemas.items(ListKind::Tools).iter().filter_map(|tool| {
            let fields = tool.object()?;
            let watched = WATCHED.into_iter().filter_map(|key| {
                let text = self.redactor.redact_json(fields.get(key)?.raw());
                // Past this depth serde could not read the file back.
                let value =
                    serde_json::from_str::<[[[[Value; 1]; 1]; 1]; 1]>(&format!("[[[[{text}]]]]"));
                Some((key, value.map_or(text.into(), |[[[[value]]]]| value)))
            });
            let mut definition = Value::from_iter(watched);
            definition.sort_all_objects();
            Some((fields.text("name")?.into_owned(), definition))
        })
    }

    fn update(&self, change: impl FnOnce(&mut BTreeMap<String, Value>)) -> Result<()> {
        let _lock = files::lock(&self.path)?;
        let mut stored = self.read()?;
        change(&mut stored.tools);
        files::write_private(&self.path, &serde_json::to_vec(&stored).expect("values serialize"))
    }

    fn read(&self) -> Result<Stored> {
        files::read_versioned(
            &self.path,
            FORMAT_VERSION,
            "delete it to accept the tools as they are",
        )
        .map(|stored| stored.unwrap_or(Stored { version: FORMAT_VERSION, tools: BTreeMap::new() }))
    }
}
