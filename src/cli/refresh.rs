//! `gateway refresh`

use serde_json::json;

use super::doctor::{self, Check};
use super::probe::probe;
use super::{Context, Verdict, with_servers};
use crate::problem::Result;
use crate::protocol::ListKind;

#[derive(clap::Args)]
pub struct Args {
    /// Refresh only these
    #[arg(value_name = "SERVER")]
    servers: Vec<String>,
}

pub async fn run(context: &Context, args: &Args) -> Result<Verdict> {
    let gateway = context.gateway()?;
    let config = gateway.config();
    args.servers.iter().try_for_each(|name| config.server(name).map(drop))?;
    let is_chosen =
        |name: &str| args.servers.is_empty() || args.servers.iter().any(|it| it == name);
    let probing = async { Ok(probe(&gateway, |server| is_chosen(&server.name)).await) };
    let probes = with_servers(&gateway, probing).await?;
    if let Some(problem) = probes.iter().find_map(|probe| probe.server.cache_problem()) {
        return Err(problem);
    }

    context.after_edit();
    let servers = probes.iter().map(|probe| match &probe.outcome {
        Ok(schemas) => json!({"name": probe.server.name, "state": "ready", "tools": schemas.items(ListKind::Tools).len()}),
        Err(problem) => json!({"name": probe.server.name, "state": "failed", "problem": problem}),
    });
    context.output.show(&json!({"servers": servers.collect::<Vec<_>>()}), |_| {
        let checks: Vec<_> = probes.iter().map(Check::of_probe).collect();
        doctor::render(&checks, &config.locations)
    });
    Ok(Verdict::failure_if(probes.iter().any(|probe| probe.outcome.is_err())))
}
