//! `gateway agent`

use std::io::IsTerminal;

use super::{Context, Verdict, output};
use crate::acp::server::{self, Opening};
use crate::agent::{Agent, Model};
use crate::config::{BUILT_IN, KEY_VARIABLE, PROVIDER_VARIABLE, Secret};
use crate::orchestrator::Workplace;
use crate::problem::{Cause, Problem, Result};

#[derive(clap::Args)]
pub struct Args {
    /// The entry of `orchestrator.workers` to be [default: the first with a `provider`]
    #[arg(long)]
    worker: Option<String>,
}

pub async fn run(context: &Context, args: Args) -> Result<Verdict> {
    let from_run =
        std::env::var(PROVIDER_VARIABLE).ok().and_then(|json| serde_json::from_str(&json).ok());
    let outcome = if let Some(provider) = from_run {
        let model =
            Model::new(provider, std::env::var(KEY_VARIABLE).ok().map(Secret::from).as_ref())?;
        server::serve(move |opening| Agent::open(model.clone(), opening, ())).await
    } else {
        let (model, overrides) = (configured_model(context, args)?, context.overrides.clone());
        if std::io::stdin().is_terminal() {
            output::note(
                "Waiting for an ACP client on stdin. To give it a goal, use `gateway run`.",
            );
        }
        // In an editor, it brings its own gateway, which works on the editor's folder.
        server::serve(move |mut opening: Opening| {
            let (model, overrides) = (model.clone(), overrides.clone());
            async move {
                let workplace = Workplace::in_place(&overrides, &opening.folder)
                    .await
                    .map_err(|problem| problem.to_string())?;
                opening.servers.retain(|server| server.name != BUILT_IN);
                opening.servers.insert(0, workplace.entry());
                Agent::open(model, opening, workplace).await
            }
        })
        .await
    };
    outcome.map(|()| Verdict::Success).map_err(|reason| Problem::new(Cause::Protocol, reason, ""))
}

fn configured_model(context: &Context, Args { worker }: Args) -> Result<Model> {
    let config = context.load_config()?;
    let settings = config.orchestration()?;
    let has_provider =
        |name: &&str| settings.workers.get(*name).is_some_and(|entry| entry.provider.is_some());
    let name =
        worker.as_deref().or_else(|| settings.worker_names().ok()?.into_iter().find(has_provider));
    let found = name
        .map(|name| config.worker(&settings, name))
        .transpose()?
        .and_then(|worker| worker.provider);
    let (provider, key) = found.ok_or_else(|| {
        Problem::invalid("no such worker has a `provider`", r#"Add one under `orchestrator.workers`, such as {"provider": "anthropic", "model": "…"}."#)
    })?;
    Model::new(provider, key.as_ref())
}
