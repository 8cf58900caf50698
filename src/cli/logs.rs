//! `gateway logs`

use std::time::Duration;

use gateway_base::files;
use gateway_base::problem::Result;
use serde_json::json;

use super::{Context, Exit, output};

const FOLLOW_PERIOD: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    /// Its name in the config
    server: String,
    /// How many of the last lines to show
    #[arg(long, short = 'n', default_value_t = 100)]
    lines: usize,
    /// Keep showing new lines
    #[arg(long, short, conflicts_with = "json")]
    follow: bool,
}

pub async fn run(context: &Context, args: &Args) -> Result<Exit> {
    let config = context.load_config()?;
    let server = config.server(&args.server)?;
    let path = config.locations.log_file(&server.name);
    let text = files::read_appended(&path)?;
    let lines: Vec<_> = text.lines().collect();
    let lines = &lines[lines.len().saturating_sub(args.lines)..];
    if text.is_empty() {
        let reason =
            if server.is_remote() { "is remote, so it has no stderr" } else { "has not run yet" };
        output::note(output::inert(&format!("`{}` {reason}.", server.name)));
    }
    context.output.show(&json!({"server": server.name, "lines": lines}), |_| {
        output::inert(&lines.join("\n"))
    });

    let mut shown = files::read(&path)?.map_or(0, |bytes| bytes.len());
    while args.follow && output::is_read() {
        tokio::time::sleep(FOLLOW_PERIOD).await;
        let bytes = files::read(&path)?.unwrap_or_default();
        // A shorter file is a new one.
        output::print(&output::inert(&String::from_utf8_lossy(
            bytes.get(shown..).unwrap_or(&bytes),
        )));
        shown = bytes.len();
    }
    Ok(Exit::Success)
}
