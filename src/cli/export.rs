//! `gateway export-mcp`

use std::path::PathBuf;

use gateway_api::export::{Content, Request};
use gateway_base::problem::Result;

use super::output::{self, BOLD, DIM, GOOD, paint};
use super::{Context, Exit};

#[derive(clap::Args)]
pub struct Args {
    /// The host's file [default: the usual one of --host, else .mcp.json]
    path: Option<PathBuf>,
    /// Whose format to write [default: inferred from the path or the content]
    #[arg(long, value_name = "NAME", long_help = super::host_help())]
    host: Option<String>,
    /// Write the host's file for all projects
    #[arg(long, conflicts_with = "path")]
    user: bool,
    /// Write the servers themselves instead of the gateway, placeholders unexpanded
    #[arg(long)]
    servers: bool,
    /// Also write servers that have tool filters or hooks, which the host will not apply
    #[arg(long, requires = "servers")]
    without_guards: bool,
    /// How the host is to run the gateway [default: this program's full path]
    #[arg(long, value_name = "PROGRAM", conflicts_with = "servers")]
    command: Option<PathBuf>,
    /// Print the file as it would be, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Replace an entry of the same name that the gateway did not write
    #[arg(long)]
    force: bool,
}

pub fn run(context: &Context, args: Args) -> Result<Exit> {
    let Args { path, host, user, servers, without_guards, command, dry_run, force } = args;
    let content =
        if servers { Content::Servers { without_guards } } else { Content::Gateway { command } };
    let request = Request { path, host, for_all_projects: user, content, dry_run, force };
    let exported = context.api.export(&request)?;
    if dry_run && !context.output.is_json {
        output::print_verbatim(&exported.text);
        return Ok(Exit::Success);
    }
    let file = paint(BOLD, &output::shorten_paths(&exported.path, &context.api.locations()?));
    context.output.show(&exported, |exported| {
        let mark = paint(GOOD, "✓");
        if !exported.changed {
            return format!("{mark} {file} is already up to date.");
        }
        let names = Vec::from_iter(exported.entries.keys().map(String::as_str)).join(", ");
        let advice = paint(DIM, &format!("Restart {} to pick it up.", exported.host));
        format!("{mark} Wrote {} to {file}.\n  {advice}", output::inert(&names))
    });
    Ok(Exit::Success)
}
