//! `gateway config`

use gateway_base::problem::Result;
use gateway_config::format::Settings;
use gateway_config::{Config, Locations};

use super::output::{self, BOLD, DIM, paint};
use super::{Context, Exit};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show each value in force, with the layer that set it
    Show,
    /// Create .gateway/config.local.json, which git ignores, and print its path
    Local,
    /// Show where config files, the cache and state are looked for
    Paths,
    /// Print the JSON Schema of a config file
    Schema,
    /// Print the Containerfile of the image that isolated workers run in
    Containerfile,
}

pub fn run(context: &Context, command: &Command) -> Result<Exit> {
    match command {
        Command::Show => {
            let (settings, locations) =
                (Config::explain(&context.api.overrides)?, Locations::find()?);
            context.output.show(&settings, |settings| {
                if settings.is_empty() {
                    return "No config file sets anything. `gateway config paths` shows where they go.".into();
                }
                let rows = settings.iter().map(|it| vec![paint(BOLD, &it.keys.join(".")), paint(DIM, it.layer.label()), output::inert(&it.value.to_string())]);
                let files: indexmap::IndexMap<_, _> = settings.iter().map(|it| (it.layer.label(), it.file.to_string_lossy())).collect();
                let legend = files.iter().map(|(layer, file)| paint(DIM, &format!("\n{layer}: {}", output::shorten_paths(file, &locations))));
                output::table(&["KEY", "LAYER", "VALUE"], rows) + &legend.collect::<String>()
            });
        }
        Command::Local => {
            let path = context.api.create_local_config()?.to_string_lossy().into_owned();
            context.output.show(&serde_json::json!({"path": path}), |_| output::inert(&path));
        }
        Command::Containerfile => output::print_verbatim(gateway_launchers::CONTAINERFILE),
        Command::Schema => {
            let schema = schemars::schema_for!(Settings);
            output::print_verbatim(&format!("{:#}", schema.to_value()));
        }
        Command::Paths => {
            let locations = context.api.overrides.locations()?;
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
    Ok(Exit::Success)
}
