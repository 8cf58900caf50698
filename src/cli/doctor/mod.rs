//! `gateway doctor`

mod check;
mod editors;
mod mount;
mod orchestrator;
mod runtimes;
mod setup;

pub use check::{Check, render};
use check::{Section, Status};
use gateway_base::problem::Result;
use gateway_config::{Locations, search_path};
use gateway_mcp::protocol::Abilities;
use gateway_relay::router::Gateway;
use serde_json::json;

use super::output::{self, BAD, GOOD, paint};
use super::probe::probe;
use super::{Context, Exit, model, with_servers};

#[derive(clap::Args)]
pub struct Args {
    /// First make the safe repairs: stale entries in editors' files, file modes, .gitignore
    #[arg(long)]
    fix: bool,
}

pub async fn run(context: &Context, args: &Args) -> Result<Exit> {
    search_path::forget(&Locations::find()?);
    let (checks, locations) = match context.gateway() {
        Ok(gateway) => (
            with_servers(&gateway, examine(context, &gateway, args)).await?,
            gateway.config().locations.clone(),
        ),
        Err(problem) => {
            (vec![Check::failed(Section::Config, "config", &problem)], Locations::find()?)
        }
    };
    let with_status = |status| checks.iter().filter(|check| check.status == status).count();
    let (failures, warnings) = (with_status(Status::Fail), with_status(Status::Warn));
    context.output.show(&json!({"checks": checks}), |_| {
        let warnings = if warnings > 0 {
            format!(", with {}", output::count(warnings, "warning"))
        } else {
            String::new()
        };
        let verdict = match failures {
            0 => paint(GOOD.bold(), &format!("Everything works{warnings}.")),
            _ => paint(
                BAD.bold(),
                &format!("{} failed{warnings}.", output::count(failures, "check")),
            ),
        };
        format!("{}\n{verdict}", render(&checks, &locations))
    });
    Ok(Exit::failure_if(failures > 0))
}

async fn examine(context: &Context, gateway: &Gateway, args: &Args) -> Result<Vec<Check>> {
    let config = gateway.config();
    let mut checks = Vec::new();
    if args.fix {
        checks = context.transact(|it| editors::repair(it, &context.load_config()?))?;
    }
    checks.extend(
        setup::config_checks(&config).into_iter().chain(runtimes::credential_checks(&config)),
    );
    let (probes, runtimes) = tokio::join!(probe(gateway, |_| true), runtimes::checks(&config));
    checks.extend(runtimes);
    // Some servers hold a port or a lock, and the mounted gateway is about to start them again.
    gateway.pool.shut_down().await;
    let catalog = gateway.catalog(Abilities::all(), None);
    checks.extend(probes.iter().map(|probe| {
        Check::of_probe(probe).with_warnings(setup::server_warnings(probe, &catalog))
    }));
    checks.extend(setup::name_check(&catalog));
    checks.extend(setup::pin_checks(&catalog));
    checks.extend(setup::policy_checks(&config));
    let unsaved = probes.iter().find_map(|probe| probe.server.cache_problem());
    checks.extend(unsaved.map(|problem| Check::failed(Section::Gateway, "cache", &problem)));
    checks.push(match model::index(gateway).await {
        Ok(Some(tools)) => Check::of_index(tools),
        Ok(None) => Check::passed(Section::Gateway, "model", "none, so search goes by words alone")
            .with_hint(format!("`gateway refresh --fetch-model` fetches {}.", model::offer())),
        Err(problem) => Check::failed(Section::Gateway, "model", &problem),
    });
    checks.extend(mount::checks(&catalog, &probes).await?);
    checks.extend(orchestrator::checks(&config, &context.overrides).await);
    checks.extend(editors::checks(&config));
    checks.sort_by_key(|check| check.section);
    Ok(checks)
}
