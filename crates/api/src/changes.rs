//! Tools whose definitions have changed since they were first seen or last approved.

use std::sync::Arc;

use gateway_base::problem::{Problem, Result};
use gateway_mcp::protocol::Abilities;
use gateway_relay::router::Gateway;
use gateway_relay::upstream::{Change, Server};
use serde::Serialize;
use serde_json::Value;

use crate::Api;

#[derive(Serialize)]
pub struct ChangedTool {
    pub name: String,
    pub before: Value,
    pub after: Value,
}

type Changes = Vec<(Arc<Server>, Vec<Change>)>;

impl Api {
    pub fn changed_tools(&self, names: &[String]) -> Result<Vec<ChangedTool>> {
        Ok(describe(changes(&*self.gateway()?, names)?))
    }

    pub fn approve_tools(&self, names: &[String]) -> Result<Vec<ChangedTool>> {
        let gateway = self.gateway()?;
        let changes = changes(&gateway, names)?;
        for (server, changes) in &changes {
            server.baseline().approve(changes, &gateway.config().locations)?;
        }
        Ok(describe(changes))
    }
}

fn describe(changes: Changes) -> Vec<ChangedTool> {
    let mut tools = Vec::new();
    for (server, changes) in changes {
        for Change { tool, before, after } in changes {
            tools.push(ChangedTool { name: format!("{}__{tool}", server.name), before, after });
        }
    }
    tools
}

/// The changes to the servers or tools that are named, or to all.
fn changes(gateway: &Gateway, names: &[String]) -> Result<Changes> {
    let catalog = gateway.catalog(Abilities::empty(), None);
    if let Some(name) = names
        .iter()
        .find(|it| gateway.pool.server(it).is_none() && catalog.tools().get(it).is_none())
    {
        return Err(Problem::invalid(
            format!("no server or tool is called `{name}`"),
            "Name a tool as `server__tool`.",
        ));
    }
    let mut all = Vec::new();
    for source in &catalog.sources {
        let (server, mut changes) =
            (&source.server, source.server.baseline().changes(&source.schemas)?);
        let is_named = |tool: &str| {
            names.iter().any(|it| **it == *server.name || *it == format!("{}__{tool}", server.name))
        };
        changes.retain(|change| names.is_empty() || is_named(&change.tool));
        all.extend((!changes.is_empty()).then(|| (server.clone(), changes)));
    }
    Ok(all)
}
