//! Keeping a server's data in the state folder, where its package would keep it in a runner's
//! cache and so lose it with the next version.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use gateway_base::problem::{Problem, Result};
use gateway_base::{files, platform};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::caches;
use super::graph::Graph;
use crate::data::{DataInPackage, KnownServer};
use crate::format::{Entry, Scalar};
use crate::{Locations, Program, environment};

const CARRIED_VERSION: u32 = 1;
const NOT_IN_FOLDER_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

#[derive(Clone)]
pub struct DataFile {
    path: PathBuf,
    package: &'static str,
    /// Where the data would be within a copy of the package.
    in_package: Vec<PathBuf>,
}

/// What has been taken from the caches. Their files are left as they are, since another program
/// may still use them, so this is what keeps a fact that was deleted since from coming back.
#[derive(Default, Serialize, Deserialize)]
struct Carried {
    version: u32,
    digests: BTreeSet<String>,
}

impl DataFile {
    /// Points the server at the state folder, unless the user has given it a full path.
    pub fn assign(
        server: &str,
        known: &'static KnownServer,
        entry: &mut Entry,
        program: &mut Program,
        locations: &Locations,
    ) -> Option<Self> {
        let package = known.package.as_ref()?;
        let DataInPackage { variable, folder, files } = package.data.as_ref()?;
        let written = entry.env.as_ref().and_then(|env| env.get(variable)?.as_ref());
        if written.is_some_and(|Scalar(text)| text.contains("${cmd:")) {
            return None;
        }
        let names = match chosen_path(variable, program) {
            Some(path) if path.is_absolute() => return None,
            // The package would take it from its own folder.
            Some(path) => vec![path],
            None => files.iter().map(PathBuf::from).collect(),
        };
        let own_folder = utf8_percent_encode(server, NOT_IN_FOLDER_NAMES).to_string();
        let path = locations.state.join("servers").join(own_folder).join(names[0].file_name()?);

        let text = path.to_string_lossy().into_owned();
        let escaped = Scalar(text.replace("${", "$${"));
        entry.env.get_or_insert_default().insert(variable.clone(), Some(escaped));
        program.env.insert(variable.clone(), Some(text.into()));
        let in_package = names.iter().map(|name| Path::new(folder).join(name)).collect();
        Some(Self { path, package: &package.name, in_package })
    }

    /// Makes its folder, and adds whatever the caches hold that was not taken before.
    pub fn prepare(&self, program: &Program, locations: &Locations) -> Result<()> {
        let folder = self.path.parent().expect("it is in the server's folder");
        platform::create_private_folder(folder)
            .map_err(|error| Problem::file("create", folder, error))?;
        let sources = self.sources(program, locations);
        if sources.is_empty() {
            return Ok(());
        }
        let _lock = files::lock(&self.path)?;
        let record = self.path.with_added_extension("carried");
        let remedy = "delete it, which may bring back facts that you deleted";
        let mut carried: Carried =
            files::read_versioned(&record, CARRIED_VERSION, remedy)?.unwrap_or_default();

        let mut new_facts = Vec::new();
        for source in sources {
            let bytes = files::read(&source)?.unwrap_or_default();
            let cached = Graph::parse(&bytes);
            // The server refuses a whole graph for one bad line, so such a file is kept beside it.
            let copy = folder.join(format!("damaged-{:.8}.jsonl", files::digest([&bytes])));
            if !cached.other_lines.is_empty() && !copy.exists() {
                files::write_private(&copy, &bytes)?;
                tracing::warn!("{} has damaged lines; see {}", source.display(), copy.display());
            }
            for fact in cached.facts() {
                if carried.digests.insert(files::digest([fact.line()])) {
                    new_facts.push(fact);
                }
            }
        }
        if new_facts.is_empty() {
            return Ok(());
        }
        let mut graph = Graph::parse(&files::read(&self.path)?.unwrap_or_default());
        for fact in new_facts {
            graph.add(fact);
        }
        // The data goes first: adding the same facts again after a crash changes nothing.
        files::write_private(&self.path, graph.text().as_bytes())?;
        carried.version = CARRIED_VERSION;
        files::write_private(&record, &serde_json::to_vec(&carried).expect("it holds only text"))
    }

    /// The caches' files, the latest first, since the first to name an entity gives its type.
    fn sources(&self, program: &Program, locations: &Locations) -> Vec<PathBuf> {
        let environment = program.environment("".as_ref());
        let mut sources = Vec::new();
        for copy in caches::copies_of(self.package, &environment, locations) {
            sources.extend(self.in_package.iter().map(|file| copy.join(file)));
        }
        sources.retain(|file| file.is_file());
        sources
            .sort_by_cached_key(|file| Reverse(file.metadata().and_then(|it| it.modified()).ok()));
        sources
    }
}

/// What the entry's `env`, `envFile` or `inheritEnv` gives a variable.
fn chosen_path(variable: &str, program: &Program) -> Option<PathBuf> {
    let path: PathBuf = match program.env.get(variable) {
        Some(value) => value.as_ref()?.expose().into(),
        None => {
            let mut inherited = environment::inherited(&program.inherit);
            inherited.find(|(name, _)| name == OsStr::new(variable))?.1.into()
        }
    };
    (!path.as_os_str().is_empty()).then_some(path)
}
