//! `gateway tools diff` and `gateway tools approve`

use std::sync::Arc;

use gateway_base::problem::{Problem, Result};
use gateway_mcp::protocol::Abilities;
use gateway_relay::router::Gateway;
use gateway_relay::upstream::{Change, Server};
use serde_json::json;
use similar::TextDiff;

use super::output::{BAD, BOLD, DIM, GOOD, paint};
use super::{Context, Exit};

type Changes = Vec<(Arc<Server>, Vec<Change>)>;

pub fn diff(context: &Context, gateway: &Gateway, names: &[String]) -> Result<Exit> {
    show(context, &changes(gateway, names)?, "Accept these with `gateway tools approve`.");
    Ok(Exit::Success)
}

pub fn approve(context: &Context, gateway: &Gateway, names: &[String]) -> Result<Exit> {
    let changes = changes(gateway, names)?;
    for (server, changes) in &changes {
        server.baseline().approve(changes, &gateway.config().locations)?;
    }
    show(context, &changes, "Approved.");
    Ok(Exit::Success)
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

fn show(context: &Context, changes: &Changes, conclusion: &str) {
    let all = || {
        changes.iter().flat_map(|(server, changes)| {
            changes.iter().map(|it| (format!("{}__{}", server.name, it.tool), it))
        })
    };
    let report: Vec<_> = all()
        .map(|(name, it)| json!({"name": name, "before": it.before, "after": it.after}))
        .collect();
    context.output.show(&report, |_| match changes.len() {
        0 => "No tool has changed since it was first seen or last approved.".into(),
        _ => {
            all()
                .map(|(name, change)| format!("{}\n{}\n", paint(BOLD, &name), render(change)))
                .collect::<String>()
                + conclusion
        }
    });
}

fn render(change: &Change) -> String {
    let (before, after) = (format!("{:#}\n", change.before), format!("{:#}\n", change.after));
    let difference =
        TextDiff::from_lines(&before, &after).unified_diff().context_radius(2).to_string();
    let line = |line: &str| match line.chars().next() {
        Some('@') => String::new(),
        Some('-') => paint(BAD, line) + "\n",
        Some('+') => paint(GOOD, line) + "\n",
        _ => paint(DIM, line) + "\n",
    };
    difference.lines().map(line).collect()
}
