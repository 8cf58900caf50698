//! Python's editable installs, which no variable can redirect: only the interpreter knows of them.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use serde_json::json;

use super::Originals;
use crate::git::Change;

const STARTUP_MODULE: &str = include_str!("sitecustomize.py");

/// A folder whose `sitecustomize` every Python in the sandbox imports as it starts.
#[derive(Clone)]
pub struct Startup(pub PathBuf);

impl Startup {
    /// `changes` are those that are being judged, if any.
    pub fn install(
        &self,
        originals: &Originals,
        borrowed: &BTreeSet<PathBuf>,
        changes: &[Change],
        variables: &mut BTreeMap<String, String>,
    ) -> io::Result<()> {
        let text = |path: &PathBuf| path.to_string_lossy().into_owned();
        let in_copy =
            |change: &Change| text(&originals.copy.join(&change.path).components().collect());
        // JSON with only strings in it is Python too.
        let settings = json!({
            "roots": Vec::from_iter(originals.roots.iter().map(text)),
            "copy": text(&originals.copy),
            "borrowed": Vec::from_iter(borrowed.iter().map(text)),
            "changed": Vec::from_iter(changes.iter().map(in_copy)),
            "added": Vec::from_iter(changes.iter().filter(|change| change.is_new).map(in_copy)),
            "doubts": text(&self.doubts_file()),
        });
        let mut module = gateway_base::files::create(&self.0.join("sitecustomize.py"))?;
        write!(module, "{STARTUP_MODULE}\nstart(CopyFinder(**{settings}))\n")?;

        let folders = variables.get("PYTHONPATH").into_iter().flat_map(env::split_paths);
        let joined = env::join_paths(folders.chain([self.0.clone()])).map_err(io::Error::other)?;
        variables.insert("PYTHONPATH".into(), joined.to_string_lossy().into_owned());
        Ok(())
    }

    /// A command that sets `PYTHONPATH` itself loses the module. Its compiled files still show
    /// what it imported, since Python keeps them in a likeness of the whole file system.
    pub fn record_imports(&self, variables: &mut BTreeMap<String, String>) {
        variables.insert("PYTHONPYCACHEPREFIX".into(), self.compiled().to_string_lossy().into());
        variables.insert("PYTHONDONTWRITEBYTECODE".into(), String::new());
    }

    /// A source of the user's that was imported, as far as imports were recorded.
    pub fn imported_source(&self, originals: &Originals) -> Option<PathBuf> {
        let top = originals.copy.ancestors().last()?;
        let compiled = self.compiled();
        let source_of = |file: &Path| {
            let module = Path::new(file.file_prefix()?).with_extension("py");
            Some(top.join(file.strip_prefix(&compiled).ok()?).with_file_name(module))
        };
        let files = ignore::WalkBuilder::new(&compiled).standard_filters(false).build().flatten();
        files
            .filter(|file| file.path().extension().is_some_and(|ending| ending == "pyc"))
            .filter_map(|file| source_of(file.path()))
            .find(|source| originals.source_in_copy(source).is_some())
    }

    /// The first reason that the module has found not to believe the checks.
    pub fn doubt(&self) -> Option<String> {
        let doubts = fs::read_to_string(self.doubts_file()).ok()?;
        doubts.lines().next().map(|doubt| format!("{doubt:.500}"))
    }

    fn doubts_file(&self) -> PathBuf {
        self.0.join("doubts.txt")
    }

    fn compiled(&self) -> PathBuf {
        self.0.join("compiled.d")
    }
}
