//! `gateway config`

use super::{Context, Verdict, output};
use crate::config::Locations;
use crate::config::format::Settings;
use crate::problem::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show where config files, the cache and state are looked for
    Paths,
    /// Print the JSON Schema of a config file
    Schema,
}

pub fn run(context: &Context, command: &Command) -> Result<Verdict> {
    match command {
        Command::Schema => {
            let schema = schemars::schema_for!(Settings);
            output::print_verbatim(&format!("{:#}", schema.to_value()));
        }
        Command::Paths => {
            let locations = Locations::find(context.overrides.config.as_deref())?;
            let [project, local] = Locations::project_files(&locations.project);
            let paths = indexmap::IndexMap::from([
                ("user", locations.user_config()),
                ("project", project),
                ("local", local),
                ("cache", locations.cache),
                ("state", locations.state),
            ]);
            context.output.show(&paths, |paths| {
                let line = |(name, path): (&&str, &std::path::PathBuf)| {
                    format!("{name:8} {}\n", output::inert(&path.to_string_lossy()))
                };
                paths.iter().map(line).collect()
            });
        }
    }
    Ok(Verdict::Success)
}
