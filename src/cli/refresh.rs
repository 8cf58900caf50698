//! `gateway refresh`

use gateway_base::problem::Result;
use gateway_mcp::protocol::ListKind;
use serde_json::json;

use super::doctor::{self, Check};
use super::probe::probe;
use super::{Context, Exit, model, with_servers};

#[derive(clap::Args)]
pub struct Args {
    /// Refresh only these
    #[arg(value_name = "SERVER")]
    servers: Vec<String>,
    /// First download the search model from Hugging Face
    #[arg(long)]
    fetch_model: bool,
}

pub async fn run(context: &Context, args: &Args) -> Result<Exit> {
    let gateway = context.gateway()?;
    let config = gateway.config();
    args.servers.iter().try_for_each(|name| config.server(name).map(drop))?;
    if args.fetch_model {
        model::fetch(&config).await?;
    }
    let is_chosen =
        |name: &str| args.servers.is_empty() || args.servers.iter().any(|it| it == name);
    let probing = async { Ok(probe(&gateway, |server| is_chosen(&server.name)).await) };
    let probes = with_servers(&gateway, probing).await?;
    if let Some(problem) = probes.iter().find_map(|probe| probe.server.cache_problem()) {
        return Err(problem);
    }

    let indexed = model::index(&gateway).await?;
    super::report_export(gateway_hosts::auto_export(&config));
    let servers = probes.iter().map(|probe| match &probe.outcome {
        Ok(schemas) => json!({"name": probe.server.name, "state": "ready", "tools": schemas.items(ListKind::Tools).len()}),
        Err(problem) => json!({"name": probe.server.name, "state": "failed", "problem": problem}),
    });
    context.output.show(
        &json!({"servers": servers.collect::<Vec<_>>(), "indexed": indexed}),
        |_| {
            let checks = probes.iter().map(Check::of_probe);
            let checks: Vec<_> = checks.chain(indexed.map(Check::of_index)).collect();
            doctor::render(&checks, &config.locations)
        },
    );
    Ok(Exit::failure_if(probes.iter().any(|probe| probe.outcome.is_err())))
}
