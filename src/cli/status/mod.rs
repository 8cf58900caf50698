//! `gateway mcp-status`

mod render;
mod report;

use std::io::IsTerminal;
use std::time::Duration;

use gateway_base::problem::Result;

use self::report::Report;
use super::probe::probe;
use super::{Context, Exit, output, with_servers};

const WATCH_PERIOD: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// Launch every server first, and exit 1 if one fails
    #[arg(long)]
    probe: bool,
    /// Keep showing it as it changes; with --json, one line for each change
    #[arg(long)]
    watch: bool,
    /// For a host that must not see what other hosts' calls have caused
    #[arg(long, hide = true)]
    no_last_errors: bool,
}

pub async fn run(context: &Context, args: &Args) -> Result<Exit> {
    let gateway = context.gateway()?;
    if args.probe {
        with_servers(&gateway, async { Ok(probe(&gateway, |_| true).await) }).await?;
    }
    if args.watch {
        return watch(context).await;
    }
    let mut report = Report::new(&gateway).await;
    if args.no_last_errors {
        for row in &mut report.servers {
            row.live.last_error = None;
        }
    }
    context.output.show(&report, |report| render::render(report, &gateway.config()));
    Ok(Exit::failure_if(args.probe && report.servers.iter().any(|row| row.problem.is_some())))
}

async fn watch(context: &Context) -> Result<Exit> {
    let (mut last, redraws) =
        (String::new(), std::io::stdout().is_terminal() && !context.output.is_json);
    while output::is_read() {
        let frame = match context.gateway() {
            Ok(gateway) if context.output.is_json => {
                serde_json::json!(Report::new(&gateway).await).to_string()
            }
            Ok(gateway) => render::render(&Report::new(&gateway).await, &gateway.config()),
            Err(problem) if context.output.is_json => {
                serde_json::json!({"problem": problem}).to_string()
            }
            Err(problem) => output::inert(&problem.to_string()),
        };
        if frame != last {
            if redraws {
                output::clear_screen();
            }
            output::print(&frame);
            last = frame;
        }
        tokio::time::sleep(WATCH_PERIOD).await;
    }
    Ok(Exit::Success)
}
