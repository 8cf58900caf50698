//! `gateway logs`

use std::time::Duration;

use gateway_api::logs::{Absence, Logs};
use gateway_base::problem::Result;

use super::{Context, Exit, output};

pub const USUAL_LINES: usize = 100;
const FOLLOW_PERIOD: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    /// Its name in the config
    server: String,
    /// How many of the last lines to show
    #[arg(long, short = 'n', default_value_t = USUAL_LINES)]
    lines: usize,
    /// Keep showing new lines
    #[arg(long, short, conflicts_with = "json")]
    follow: bool,
}

pub async fn run(context: &Context, args: &Args) -> Result<Exit> {
    let mut logs = context.api.logs(&args.server, args.lines)?;
    if let Some(absence) = describe_absence(&logs) {
        output::note(absence);
    }
    context.output.show(&logs, render);
    while args.follow && output::is_read() {
        tokio::time::sleep(FOLLOW_PERIOD).await;
        output::print(&output::inert(&logs.tail.read_new()?));
    }
    Ok(Exit::Success)
}

pub fn render(logs: &Logs) -> String {
    output::inert(&logs.lines.join("\n"))
}

pub fn describe_absence(logs: &Logs) -> Option<String> {
    let reason = match logs.absence? {
        Absence::IsRemote => "is remote, so it has no stderr",
        Absence::HasNotRun => "has not run yet",
    };
    Some(output::inert(&format!("`{}` {reason}.", logs.server)))
}
