//! What `init` changed, so that it can be undone.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::config::Locations;
use crate::editor::Editor;
use crate::files;
use crate::problem::{Problem, Result};

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Backup {
    version: u32,
    project: Option<PathBuf>,
    files: Vec<Saved>,
    #[serde(skip)]
    pub path: PathBuf,
}

/// `None` stands for a file that does not exist.
#[derive(Serialize, Deserialize)]
struct Saved {
    path: PathBuf,
    before: Option<String>,
    after: Option<String>,
}

impl Backup {
    pub fn new(locations: &Locations) -> Self {
        let name =
            humantime::format_rfc3339_millis(SystemTime::now()).to_string().replace(':', "-");
        let (project, path) =
            (Some(locations.project.clone()), folder(locations).join(name + ".json"));
        Self { version: FORMAT_VERSION, project, files: Vec::new(), path }
    }

    /// Saves the files just before a change and just after it, so that the difference is never
    /// another program's. A backup of nothing is not kept.
    pub fn around(
        &mut self,
        paths: Vec<PathBuf>,
        change: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        for path in &paths {
            if self.files.iter().all(|saved| saved.path != *path) {
                self.files.push(Saved {
                    path: path.clone(),
                    before: files::read_utf8(path)?,
                    after: None,
                });
            }
        }
        self.write()?;
        let outcome = change();
        for saved in self.files.iter_mut().filter(|saved| paths.contains(&saved.path)) {
            saved.after = files::read_utf8(&saved.path)?;
        }
        self.files.retain(|saved| saved.after != saved.before);
        outcome.and(if self.files.is_empty() { self.delete() } else { self.write() })
    }

    /// Of the last `init` in this project.
    pub fn latest(locations: &Locations) -> Result<Option<Self>> {
        let entries = fs::read_dir(folder(locations)).into_iter().flatten().flatten();
        let paths: BTreeSet<_> = entries.map(|entry| entry.path()).collect();
        for path in
            paths.into_iter().rev().filter(|it| it.extension().is_some_and(|it| it == "json"))
        {
            let remedy = "restore the files from it by hand";
            if let Some(mut backup) = files::read_versioned::<Self>(&path, FORMAT_VERSION, remedy)?
                && backup.project.as_ref().is_none_or(|project| *project == locations.project)
            {
                // Older backups have it, but other projects may have come to use its secrets.
                backup.files.retain(|saved| saved.path != locations.user_env());
                return Ok(Some(Self { path, ..backup }));
            }
        }
        Ok(None)
    }

    /// Puts back each file's bytes. In one that has changed since, as hosts' files do all the
    /// time, only `init`'s own edits are reversed.
    pub fn restore(&self) -> Result<Vec<&Path>> {
        for Saved { path, before, after } in self.files.iter().rev() {
            let now = files::read_utf8(path)?;
            match before {
                // With no `after`, `init` was cut short, and any change may be somebody else's.
                _ if now == *before || after.is_none() => {}
                Some(before) if now == *after || now.is_none() => {
                    files::replace(path, before.as_bytes())?
                }
                None if now == *after => {
                    fs::remove_file(path).map_err(|error| Problem::file("delete", path, error))?;
                    let _ = path.parent().filter(|it| it.ends_with(".gateway")).map(fs::remove_dir);
                }
                // Lines in `.gitignore` that nothing refers to do no harm.
                _ if path.extension().is_none() => {}
                _ => {
                    let (before, after) =
                        (Editor::new(path, before.clone())?, Editor::new(path, after.clone())?);
                    let mut editor = Editor::open(path)?;
                    reverse(
                        &mut editor,
                        &mut Vec::new(),
                        Some(before.value()),
                        Some(after.value()),
                    )?;
                    editor.save()?;
                }
            }
        }
        self.delete().map(|()| self.files.iter().map(|saved| &*saved.path).collect())
    }

    fn write(&self) -> Result<()> {
        let bytes = serde_json::to_vec_pretty(self)
            .map_err(|error| Problem::file("write", &self.path, error))?;
        files::write_private(&self.path, &bytes)
    }

    fn delete(&self) -> Result<()> {
        fs::remove_file(&self.path).map_err(|error| Problem::file("delete", &self.path, error))
    }
}

/// Undoes the difference between `before` and `after`, wherever the user has not changed it again.
fn reverse(
    editor: &mut Editor,
    keys: &mut Vec<String>,
    before: Option<&Value>,
    after: Option<&Value>,
) -> Result<()> {
    let now = editor.get(keys);
    // Going member by member keeps the comments of the entries that were not touched.
    let is_container = |it: &Value| it.is_object() && it.get("command").or(it.get("url")).is_none();
    match before {
        _ if before == after => Ok(()),
        None if now == after && !keys.is_empty() => editor.remove(keys),
        _ if now.is_some_and(Value::is_object) && after.is_some_and(is_container) => {
            let names = [before, after].into_iter().flatten().filter_map(Value::as_object);
            for name in names.flat_map(|it| it.keys()).collect::<BTreeSet<_>>() {
                keys.push(name.clone());
                let [before, after] = [before, after].map(|it| it.and_then(|it| it.get(name)));
                reverse(editor, keys, before, after)?;
                keys.pop();
            }
            Ok(())
        }
        Some(before) if now == after => editor.set(keys, before),
        _ => Ok(()),
    }
}

fn folder(locations: &Locations) -> PathBuf {
    locations.state.join("backups")
}
