//! What a sandbox sees of the user's checkout: the copy's sources in place of its own.
//!
//! Every backend gets redirected variables and Python imports. A check also must not reach the
//! sources by a way that nobody thought of, so they are hidden where the backend can do that, and
//! where it cannot, the ways to them are searched for.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use gateway_base::problem::{Problem, Result};

use super::python::Startup;
use super::{Access, Backend, Originals, Sandbox, leaks, redirect};
use crate::git::Change;

pub enum Purpose<'a> {
    Work,
    /// `scripts` are the text of the commands, and of the files that steer them.
    Checks {
        scripts: &'a [String],
        changes: &'a [Change],
    },
}

#[derive(Clone)]
pub(super) struct View {
    pub originals: Originals,
    /// What stays within reach when the rest of the checkout is hidden.
    pub borrowed: BTreeSet<PathBuf>,
    pub is_hidden: bool,
    python: Startup,
}

impl Sandbox {
    /// Has it use the copy's sources, whatever points at the user's.
    pub fn redirect(&mut self, mut originals: Originals, purpose: Purpose) -> Result<()> {
        let writable = self.mounts.iter().filter(|(_, access)| *access == Access::Write);
        originals.shared = writable.filter_map(|(path, _)| path.canonicalize().ok()).collect();
        let (scripts, changes) = match purpose {
            Purpose::Work => (&[][..], &[][..]),
            Purpose::Checks { scripts, changes } => (scripts, changes),
        };
        let given = self.given_variables();
        let borrowed = self.borrowed(&originals, given.values().chain(scripts));
        let folder = self.scratch().join(".gateway");
        let view = View {
            is_hidden: matches!(purpose, Purpose::Checks { .. }) && self.can_hide(&originals),
            python: Startup(folder.join("python")),
            originals,
            borrowed,
        };

        let failed = |error| Problem::file("write", &folder, error);
        let mut variables = given.clone();
        redirect::variables(&view.originals, &mut variables, &folder).map_err(failed)?;
        // An image's own `PYTHONPATH` is not ours to replace.
        if !self.backend.is_container() || variables.contains_key("PYTHONPATH") {
            let View { originals, borrowed, python, .. } = &view;
            python.install(originals, borrowed, changes, &mut variables).map_err(failed)?;
        }
        if matches!(purpose, Purpose::Checks { .. }) && !view.is_hidden {
            view.python.record_imports(&mut variables);
        }
        variables.retain(|name, value| given.get(name) != Some(value));
        self.redirected = variables;
        self.view = Some(view);
        Ok(())
    }

    /// Why what has run in it may have tested something other than the copy.
    pub async fn doubt(&self, scripts: &[String]) -> Option<String> {
        let view = self.view.clone()?;
        let scripts = scripts.to_vec();
        let search = move || {
            if let Some(doubt) = view.python.doubt() {
                return Some(doubt);
            } else if view.is_hidden {
                return None;
            }
            let leak = leaks::find(&view.originals, &view.python, &scripts)?;
            Some(format!("the checks can reach your own checkout, not only the change: {leak}"))
        };
        let outcome = tokio::task::spawn_blocking(search).await;
        outcome.unwrap_or_else(|error| Some(format!("what the checks read is not known: {error}")))
    }

    fn can_hide(&self, originals: &Originals) -> bool {
        let is_unshared = || originals.roots.iter().all(|root| !originals.is_shared(root));
        match &self.backend {
            Backend::Bubblewrap(_) => true,
            // Beside a hidden folder it can allow only files that exist already, so what a check
            // wrote there would be hidden too.
            Backend::Landlock => is_unshared(),
            // It has only what is mounted, but its arguments may mount anything.
            Backend::Container { args, .. } => {
                let mounts = |arg: &String| {
                    ["-v", "--volume", "--mount"].iter().any(|option| arg.starts_with(option))
                };
                is_unshared() && !args.iter().any(mounts)
            }
            Backend::None => false,
        }
    }

    /// What a command would get if nothing were redirected.
    fn given_variables(&self) -> BTreeMap<String, String> {
        let mut program = self.program("", []);
        program.inherit.clone_from(&self.inherit);
        let inherited = if self.backend.is_container() {
            program.extra_inheritance()
        } else {
            Vec::from_iter(program.environment(Path::new("")))
        };
        let mut variables = BTreeMap::new();
        for (name, value) in inherited {
            if let (Ok(name), Ok(value)) = (name.into_string(), value.into_string()) {
                variables.insert(name, value);
            }
        }
        variables.extend(self.search_paths.clone());
        variables
    }

    fn borrowed<'a>(
        &self,
        originals: &Originals,
        texts: impl Iterator<Item = &'a String>,
    ) -> BTreeSet<PathBuf> {
        let prefix = self.folder.strip_prefix(&self.root).unwrap_or(Path::new(""));
        let named = texts.flat_map(|text| originals.paths_in(text)).map(|(_, path)| path);
        let mounted = self.mounts.iter().chain(&self.host_mounts).map(|(path, _)| path.clone());
        let needed = named.chain(mounted).flat_map(|path| originals.borrowed_for(&path));
        needed.chain(originals.always_borrowed(prefix)).collect()
    }
}
