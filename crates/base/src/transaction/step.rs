//! One file's part in a commit. Every operation here can be repeated after a kill.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Access, Content};
use crate::platform;
use crate::problem::{Problem, Result};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    /// With `.new` it holds the content to come, and with `.old` the content to go.
    #[serde(with = "any_path")]
    spare: PathBuf,
    /// The folders between this one and the file are removed if they end up empty.
    #[serde(with = "any_path")]
    root: PathBuf,
    is_deletion: bool,
    before: Option<Fingerprint>,
    /// Known once the step is prepared.
    after: Option<Fingerprint>,
}

/// Tells whether a file or link is still the same, in content and in permissions.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint(String);

impl Fingerprint {
    /// `None` if there is nothing at the path, or a folder.
    pub fn of(path: &Path) -> io::Result<Option<Self>> {
        let metadata = match path.symlink_metadata() {
            Ok(metadata) if metadata.is_dir() => return Ok(None),
            Ok(metadata) => metadata,
            Err(error) if is_absence(&error) => return Ok(None),
            Err(error) => return Err(error),
        };
        let mut hasher = Sha256::new();
        let kind = if metadata.is_symlink() {
            hasher.update(fs::read_link(path)?.as_os_str().as_encoded_bytes());
            "link".into()
        } else if metadata.is_file() {
            let mut reader = BufReader::with_capacity(1 << 16, File::open(path)?);
            while let chunk @ [_, ..] = reader.fill_buf()? {
                let length = chunk.len();
                hasher.update(chunk);
                reader.consume(length);
            }
            format!("{:o}", platform::mode_of(&metadata.permissions()))
        } else {
            return Err(io::Error::other("it is not a regular file"));
        };
        Ok(Some(Self(format!("{kind} {}", hex::encode(&hasher.finalize()[..16])))))
    }
}

impl Step {
    pub fn new(path: &Path, before: Option<Fingerprint>, to: &Content, spare: PathBuf) -> Self {
        let root = match to {
            Content::Deleted { root } => root,
            _ => spare.parent().unwrap_or(path),
        };
        let is_deletion = matches!(to, Content::Deleted { .. });
        Self { path: path.into(), root: root.into(), spare, is_deletion, before, after: None }
    }

    pub fn spare_files(&self) -> [PathBuf; 2] {
        [self.new_file(), self.old_file()]
    }

    /// Makes the spare files, and leaves the user's own alone.
    pub fn prepare(&mut self, content: &Content) -> io::Result<()> {
        let new = self.new_file();
        match content {
            Content::Deleted { .. } => return Ok(()),
            Content::File(bytes, access) => self.create(access, |file| file.write_all(bytes))?,
            Content::Copy(source, access) => {
                self.create(access, |file| io::copy(&mut File::open(source)?, file).map(drop))?;
            }
            Content::Link(target) => platform::create_link(target, &new)?,
        }
        self.after = Fingerprint::of(&new)?;
        // Not every file system has hard links.
        if self.before.is_some() && fs::hard_link(&self.path, self.old_file()).is_err() {
            match fs::read_link(&self.path) {
                Ok(target) => platform::create_link(&target, &self.old_file())?,
                Err(_) => fs::copy(&self.path, self.old_file()).map(drop)?,
            }
        }
        Ok(())
    }

    pub fn check_unchanged(&self) -> Result<()> {
        if self.now()? == self.before { Ok(()) } else { Err(Problem::changed(&self.path)) }
    }

    pub fn make(&self) -> Result<()> {
        let now = self.now()?;
        if self.is_swapped() {
            // It was taken back, or its new content was cleaned away by somebody else.
            let is_undone = !self.is_deletion && now == self.before && now != self.after;
            return if is_undone { Err(Problem::changed(&self.path)) } else { Ok(()) };
        }
        if self.is_deletion && now.is_none() {
            return Ok(());
        }
        if now != self.before {
            return Err(Problem::changed(&self.path));
        }
        if self.is_deletion {
            let moved = fs::rename(&self.path, self.old_file());
            moved.map_err(|error| Problem::io("delete", &self.path, &error))
        } else {
            self.fill_from(&self.new_file())
        }
    }

    pub fn take_back(&self) -> Result<()> {
        if !self.is_swapped() || self.now()? == self.before {
            return Ok(());
        }
        if self.before.is_some() {
            return self.fill_from(&self.old_file());
        }
        let moved = fs::rename(&self.path, self.new_file());
        moved.map_err(|error| Problem::io("delete", &self.path, &error))
    }

    /// Whether taking it back would lose somebody's edit, or has nothing left to put back.
    pub fn was_edited_after_swap(&self) -> Result<bool> {
        if !self.is_swapped() {
            return Ok(false);
        }
        let now = self.now()?;
        let can_restore = self.before.is_none() || exists(&self.old_file());
        Ok(now != self.before && (now != self.after || !can_restore))
    }

    /// Gives what this step replaced a name that the clean-up leaves alone.
    pub fn keep_old_content(&self) -> Result<Option<PathBuf>> {
        if !self.is_swapped() || !exists(&self.old_file()) {
            return Ok(None);
        }
        let mut kept = self.spare.with_added_extension("kept-").into_os_string();
        kept.push(self.path.file_name().unwrap_or_default());
        let moved = fs::rename(self.old_file(), &kept);
        moved.map_err(|error| Problem::io("write", kept.as_ref(), &error))?;
        Ok(Some(kept.into()))
    }

    pub fn remove_emptied_folders(&self) -> Result<()> {
        let is_below_root = |it: &&Path| it.starts_with(&self.root) && *it != self.root;
        for folder in self.path.ancestors().skip(1).take_while(is_below_root) {
            if folder.is_symlink() || fs::read_dir(folder).is_ok_and(|mut it| it.next().is_some()) {
                break;
            }
            match fs::remove_dir(folder) {
                Err(error) if !is_absence(&error) => {
                    return Err(Problem::io("delete", folder, &error));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn create(
        &self,
        access: &Access,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<()> {
        let permissions = match access {
            Access::Usual if self.before.is_some() => Some(self.path.metadata()?.permissions()),
            Access::Usual => None,
            Access::Private => platform::private_file_permissions(),
            Access::Exactly(permissions) => Some(permissions.clone()),
        };
        let mut options = File::options();
        options.write(true).create_new(true);
        if permissions.is_some() {
            platform::private(&mut options);
        }
        let mut file = options.open(self.new_file())?;
        fill(&mut file)?;
        if let Some(permissions) = permissions {
            file.set_permissions(permissions)?;
        }
        file.sync_all()
    }

    fn fill_from(&self, spare: &Path) -> Result<()> {
        let fill = || {
            if self.path.symlink_metadata().is_ok_and(|it| it.is_dir()) {
                remove_empty_tree(&self.path)?;
            } else if let Some(folder) = self.path.parent().filter(|it| !it.is_dir()) {
                fs::create_dir_all(folder)?;
            }
            fs::rename(spare, &self.path)
        };
        fill().map_err(|error| Problem::io("write", &self.path, &error))
    }

    fn is_swapped(&self) -> bool {
        if self.is_deletion { exists(&self.old_file()) } else { !exists(&self.new_file()) }
    }

    fn now(&self) -> Result<Option<Fingerprint>> {
        Fingerprint::of(&self.path).map_err(|error| Problem::io("read", &self.path, &error))
    }

    fn new_file(&self) -> PathBuf {
        self.spare.with_added_extension("new")
    }

    fn old_file(&self) -> PathBuf {
        self.spare.with_added_extension("old")
    }
}

/// Fails, having deleted no file, if there is one.
fn remove_empty_tree(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_empty_tree(&entry.path())?;
        }
    }
    fs::remove_dir(folder)
}

fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

/// A path as text, or as the system's own units if it is not text.
mod any_path {
    use std::ffi::OsString;
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    #[derive(Serialize, Deserialize)]
    #[serde(untagged)]
    enum Stored {
        Text(String),
        Raw(OsString),
    }

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        let text = path.as_os_str().to_owned().into_string();
        text.map_or_else(Stored::Raw, Stored::Text).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        Ok(match Stored::deserialize(deserializer)? {
            Stored::Text(text) => text.into(),
            Stored::Raw(raw) => raw.into(),
        })
    }
}
