//! `gateway refresh`

use gateway_api::refresh::Outcome;
use gateway_base::problem::Result;

use super::{Context, Exit, findings};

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
    let refreshed = context.stoppable(context.api.refresh(&args.servers, args.fetch_model)).await?;
    let locations = context.api.locations()?;
    context.output.show(&refreshed, |refreshed| findings::render(&refreshed.checks, &locations));
    let has_failed =
        refreshed.servers.iter().any(|row| matches!(row.outcome, Outcome::Failed { .. }));
    Ok(Exit::failure_if(has_failed))
}
