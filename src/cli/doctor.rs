//! `gateway doctor`

use gateway_api::doctor::{Diagnosis, Status};
use gateway_api::words;
use gateway_base::problem::Result;
use gateway_config::Locations;

use super::output::{BAD, GOOD, paint};
use super::{Context, Exit, findings};

#[derive(clap::Args)]
pub struct Args {
    /// First make the safe repairs: stale entries in editors' files, file modes, .gitignore
    #[arg(long)]
    fix: bool,
}

pub async fn run(context: &Context, args: &Args) -> Result<Exit> {
    let diagnosis = context.stoppable(context.api.doctor(args.fix)).await?;
    let locations = Locations::find()?;
    context.output.show(&diagnosis, |diagnosis| render(diagnosis, &locations));
    Ok(Exit::failure_if(diagnosis.count(Status::Fail) > 0))
}

pub fn render(diagnosis: &Diagnosis, locations: &Locations) -> String {
    let warnings = match diagnosis.count(Status::Warn) {
        0 => String::new(),
        count => format!(", with {}", words::count(count, "warning")),
    };
    let verdict = match diagnosis.count(Status::Fail) {
        0 => paint(GOOD.bold(), &format!("Everything works{warnings}.")),
        count => paint(BAD.bold(), &format!("{} failed{warnings}.", words::count(count, "check"))),
    };
    format!("{}\n{verdict}", findings::render(&diagnosis.checks, locations))
}
