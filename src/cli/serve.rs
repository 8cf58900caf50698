//! `gateway serve`

use std::io::IsTerminal;

use super::{Context, Verdict, output};
use crate::config::Expose;
use crate::problem::Result;
use crate::router::Gateway;
use crate::serve;

#[derive(clap::Args)]
pub struct Args {
    /// How tools are listed [default: the config's, else lazy]
    #[arg(long, value_name = "MODE", env = "GATEWAY_EXPOSE", ignore_case = true)]
    expose: Option<Expose>,
}

pub async fn run(mut context: Context, args: Args) -> Result<Verdict> {
    context.overrides.expose = args.expose;
    let gateway = Gateway::new(context.load_config()?);
    if std::io::stdin().is_terminal() {
        output::note(
            "Waiting for an MCP host on stdin. To add the gateway to an editor, run `gateway export-mcp`.",
        );
    }
    serve::stdio::serve(gateway).await;
    Ok(Verdict::Success)
}
