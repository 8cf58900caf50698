//! What tools' definitions cost in a model's context.

use std::collections::BTreeMap;

use gateway_relay::catalog::{Found, Tool};
use serde::Serialize;

use super::output::{self, BOLD, DIM, paint};

/// Models' tokenizers differ, and on JSON schemas all come near this.
const BYTES_PER_TOKEN: usize = 4;
const BAR_WIDTH: usize = 30;
const MAX_BARS: usize = 12;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Costs {
    /// Of listing every tool once.
    pub catalog: usize,
    by_category: BTreeMap<String, usize>,
    by_server: BTreeMap<String, usize>,
}

pub fn of_bytes(bytes: usize) -> usize {
    bytes.div_ceil(BYTES_PER_TOKEN)
}

/// Counts only what hosts show to a model.
pub fn of_tool(tool: &Tool) -> usize {
    of_bytes(tool.item.name.len() + tool.item.description().len() + tool.input_schema.size())
}

impl Costs {
    pub fn of<'a>(tools: impl Iterator<Item = Found<'a>>) -> Self {
        let mut costs =
            Self { catalog: 0, by_category: BTreeMap::new(), by_server: BTreeMap::new() };
        for Found { tool, category } in tools.filter(|it| !it.tool.item.source.config.is_built_in())
        {
            let tokens = of_tool(tool);
            costs.catalog += tokens;
            *costs.by_category.entry(category.into()).or_default() += tokens;
            *costs.by_server.entry(tool.item.source.server.name.to_string()).or_default() += tokens;
        }
        costs
    }

    pub fn bars(&self) -> String {
        let chart = |(heading, shares): (&str, &BTreeMap<String, usize>)| {
            let mut shares: Vec<_> = shares.iter().map(|(name, &it)| (name.clone(), it)).collect();
            shares.sort_by_key(|(_, tokens)| std::cmp::Reverse(*tokens));
            let rest = shares.split_off(shares.len().min(MAX_BARS));
            let others = (format!("{} more", rest.len()), rest.iter().map(|it| it.1).sum());
            shares.extend((!rest.is_empty()).then_some(others));
            let most = shares.iter().map(|it| it.1).max().unwrap_or(1);
            let names = shares.iter().map(|it| it.0.chars().count()).chain([heading.len()]);
            let taken = names.max().unwrap_or(0) + "  ~TOKENS   ".len();
            let room = output::width().saturating_sub(taken).clamp(1, BAR_WIDTH);
            let rows = shares.iter().map(|(name, tokens)| {
                let bar = "█".repeat((tokens * room).div_ceil(most));
                vec![paint(BOLD, name), format!("{tokens:7}"), paint(DIM, &bar)]
            });
            output::table(&[heading, "~TOKENS", ""], rows).trim_end().to_owned()
        };
        [("CATEGORY", &self.by_category), ("SERVER", &self.by_server)].map(chart).join("\n\n")
    }
}
