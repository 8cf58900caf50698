//! `gateway trust`

use std::io::IsTerminal;

use gateway_base::problem::Result;
use gateway_config::trust::Trust;
use gateway_config::{FileInForce, Locations};
use serde_json::json;

use super::output::{self, BOLD, paint};
use super::{Context, Exit};

#[derive(clap::Args)]
pub struct Args {
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    /// Withdraw this project's approval
    #[arg(long)]
    revoke: bool,
}

pub fn run(context: &Context, args: &Args) -> Result<Exit> {
    if args.revoke {
        let locations = Locations::find()?;
        Trust::revoke(&locations)?;
        let project = locations.project.to_string_lossy();
        context.output.show(&json!({"revoked": project}), |_| {
            format!("{} is no longer trusted.", paint(BOLD, &project))
        });
        for file in context.load_config().iter().flat_map(|config| &config.files) {
            if !file.approved.is_empty() {
                let path = output::inert(&file.path.to_string_lossy());
                output::note(format!("{path} still applies here. Revoke it in its own folder."));
            }
        }
        return Ok(Exit::Success);
    }
    let config = context.load_config()?;
    config.warnings.iter().for_each(|problem| output::note(output::inert(&problem.to_string())));
    let files: Vec<_> = config.files.iter().filter(|file| !file.unapproved.is_empty()).collect();
    files.iter().for_each(|file| output::note(describe(file, &config.locations)));
    if !files.is_empty() {
        // With no terminal to ask on, running the command is itself the consent.
        if !args.yes
            && std::io::stdin().is_terminal()
            && !output::confirm("Let the gateway run and use all of this?")
        {
            output::note("Nothing was approved.");
            return Ok(Exit::Failure);
        }
        Trust::approve(&config.locations, &files)?;
    }
    context.output.show(&json!({"approved": files}), |_| match files.len() {
        0 => "Nothing in this project awaits approval.".into(),
        _ => {
            "Approved. A changed command, address, secret or guard will need approval again.".into()
        }
    });
    Ok(Exit::Success)
}

fn describe(file: &FileInForce, locations: &Locations) -> String {
    let mut text =
        paint(BOLD, &output::shorten_paths(&file.path.to_string_lossy(), locations)) + "\n";
    for claim in &file.unapproved {
        let line = format!("  {}  {}", claim.subject, claim.summary).replace('\n', " ");
        text += &(output::inert(line.trim_end()) + "\n");
    }
    text
}
