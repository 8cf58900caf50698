//! `gateway mcp-status`

use indexmap::IndexSet;
use serde::Serialize;

use super::output::{self, BAD, BOLD, DIM, DOUBTFUL, GOOD, HINT, paint};
use super::probe::probe;
use super::{Context, Verdict, with_servers};
use crate::catalog::Catalog;
use crate::config::{Config, Expose, FileInForce, Scope, ServerConfig};
use crate::problem::{Cause, Problem, Result};
use crate::protocol::{Abilities, ListKind, Version};
use crate::router::Gateway;

#[derive(clap::Args)]
pub struct Args {
    /// Launch every server first, and exit 1 if one fails
    #[arg(long)]
    probe: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report<'a> {
    files: &'a [FileInForce],
    starter_set: bool,
    expose: Expose,
    servers: Vec<Row>,
    warnings: &'a [Problem],
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    name: String,
    state: &'static str,
    /// How many tools it serves. 0 until it has been probed.
    tools: usize,
    prompts: usize,
    resources: usize,
    /// The one that most of its tools are in.
    category: Option<String>,
    categories: IndexSet<String>,
    runs: String,
    /// What the registry says of it, and where its maker documents it.
    description: Option<&'static str>,
    docs: Option<&'static str>,
    scope: Scope,
    protocol: Option<Version>,
    cached_at: Option<String>,
    missing_keys: Vec<String>,
    problem: Option<Problem>,
}

pub async fn run(context: &Context, args: &Args) -> Result<Verdict> {
    let gateway = Gateway::new(context.load_config()?);
    if args.probe {
        with_servers(&gateway, async { Ok(probe(&gateway, |_| true).await) }).await?;
    }
    let (config, catalog) = (gateway.config(), gateway.catalog(Abilities::empty()));
    let report = Report {
        files: &config.files,
        starter_set: config.is_starter_set,
        expose: config.expose,
        servers: config.servers.iter().map(|server| Row::new(server, &gateway, &catalog)).collect(),
        warnings: &config.warnings,
    };
    context.output.show(&report, |report| report.render(&config));
    Ok(Verdict::failure_if(args.probe && report.servers.iter().any(|row| row.problem.is_some())))
}

impl Row {
    fn new(config: &ServerConfig, gateway: &Gateway, catalog: &Catalog) -> Self {
        let problem = gateway.pool.server(&config.name).and_then(|server| server.problem());
        let schemas = catalog.source(&config.name).map(|source| &source.schemas);
        let tools: Vec<_> =
            catalog.browse().filter(|it| *it.tool.item.source.server.name == config.name).collect();
        let mut categories: IndexSet<String> =
            tools.iter().map(|found| found.category.into()).collect();
        categories.extend(config.category.clone().filter(|_| tools.is_empty()));
        categories.sort_by_cached_key(|name| {
            std::cmp::Reverse(tools.iter().filter(|it| it.category == name).count())
        });
        let count = |kind| schemas.map_or(0, |schemas| schemas.items(kind).len());
        Self {
            name: config.name.clone(),
            state: match problem.as_ref().map(|problem| problem.cause) {
                _ if !config.enabled => "disabled",
                None if schemas.is_some() => "ready",
                None => "not-probed",
                Some(Cause::Invalid) => "invalid",
                Some(Cause::Untrusted) => "untrusted",
                Some(Cause::MissingKey) => "missing-key",
                Some(Cause::MissingProgram) => "missing-program",
                Some(Cause::NeedsLogin) => "needs-login",
                Some(_) => "failed",
            },
            tools: tools.len(),
            prompts: count(ListKind::Prompts),
            resources: count(ListKind::Resources) + count(ListKind::Templates),
            category: categories.first().cloned(),
            categories,
            runs: config.summary(),
            description: config.known.map(|known| &*known.description),
            docs: config.known.map(|known| &*known.docs),
            scope: config.scope,
            protocol: schemas.map(|schemas| schemas.version),
            cached_at: schemas
                .map(|it| humantime::format_rfc3339_seconds(it.fetched_at).to_string()),
            missing_keys: config.missing_keys.clone(),
            problem,
        }
    }

    fn cells(&self) -> Vec<String> {
        let (style, mark) = match self.state {
            "ready" => (GOOD, '●'),
            "not-probed" | "disabled" => (DIM, '○'),
            "untrusted" | "needs-login" | "missing-key" => (DOUBTFUL, '!'),
            _ => (BAD, '✗'),
        };
        let mut categories: Vec<_> = self.categories.iter().take(2).cloned().collect();
        categories
            .extend((self.categories.len() > 2).then(|| format!("+{}", self.categories.len() - 2)));
        vec![
            paint(BOLD, &self.name),
            paint(style, &format!("{mark} {}", self.state.replace('-', " "))),
            if self.cached_at.is_some() {
                format!("{:5}", self.tools)
            } else {
                format!("{:>5}", "-")
            },
            output::inert(&categories.join(", ")),
            paint(DIM, &self.runs),
        ]
    }
}

impl Report<'_> {
    fn render(&self, config: &Config) -> String {
        let short = |text: &str| output::inert(&output::shorten_paths(text, &config.locations));
        let mut sources: Vec<_> = (self.files.iter())
            .map(|file| match file.unapproved.len() {
                0 => short(&file.path.to_string_lossy()),
                _ => {
                    short(&file.path.to_string_lossy())
                        + &paint(DOUBTFUL, " (awaits `gateway trust`)")
                }
            })
            .collect();
        sources.extend(
            self.starter_set.then(|| "no servers listed, so the starter set is served".into()),
        );
        let mut text = output::hanging(&paint(BOLD, "Config  "), &sources.join("\n")) + "\n";
        if self.servers.is_empty() {
            let file = config.locations.explicit.clone().unwrap_or(config.locations.user_config());
            return text
                + &format!(
                    "There are no servers. Add some to `mcpServers` in {}.",
                    short(&file.to_string_lossy())
                );
        }
        text += &output::table(
            &["SERVER", "STATE", "TOOLS", "CATEGORY", "RUNS"],
            self.servers.iter().map(Row::cells),
        );

        let failures =
            self.servers.iter().filter_map(|row| Some((&*row.name, row.problem.as_ref()?)));
        for (name, problem) in
            failures.chain(self.warnings.iter().map(|warning| ("warning", warning)))
        {
            let explanation = format!(
                "{}\n{} {}",
                short(&problem.detail),
                paint(HINT, "→"),
                short(&problem.hint)
            );
            text +=
                &format!("\n{}", output::hanging(&paint(BOLD, &format!("{name}: ")), &explanation));
        }
        let with_state = |state| self.servers.iter().filter(|row| row.state == state).count();
        let tools = output::count(self.servers.iter().map(|row| row.tools).sum(), "tool");
        let enabled = self.servers.len() - with_state("disabled");
        text += &format!(
            "\n{} of {} ready, with {tools}.",
            with_state("ready"),
            output::count(enabled, "server")
        );
        if with_state("not-probed") > 0 {
            text += " Run `gateway doctor` to probe the rest.";
        }
        text
    }
}
