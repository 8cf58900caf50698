//! `gateway trust`

use std::io::IsTerminal;

use gateway_base::problem::Result;
use gateway_config::{FileInForce, Locations};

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
        let revoked = context.api.revoke_trust()?;
        context
            .output
            .show(&revoked, |it| format!("{} is no longer trusted.", paint(BOLD, &it.revoked)));
        for path in &revoked.still_in_force {
            let path = output::inert(&path.to_string_lossy());
            output::note(format!("{path} still applies here. Revoke it in its own folder."));
        }
        return Ok(Exit::Success);
    }
    let unapproved = context.api.unapproved()?;
    let locations = context.api.locations()?;
    for problem in &unapproved.warnings {
        output::note(output::inert(&problem.to_string()));
    }
    for file in &unapproved.files {
        output::note(describe(file, &locations));
    }
    // With no terminal to ask on, running the command is itself the consent.
    let must_ask = !unapproved.files.is_empty() && !args.yes && std::io::stdin().is_terminal();
    if must_ask && !output::confirm("Let the gateway run and use all of this?") {
        output::note("Nothing was approved.");
        return Ok(Exit::Failure);
    }
    context.output.show(&context.api.trust(unapproved)?, |it| match it.approved.len() {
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
