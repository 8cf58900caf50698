//! Sets of a project's files.

use std::fmt;
use std::path::Path;

use globset::{GlobBuilder, GlobSet};

/// `*` stays within a folder, a folder stands for all that is in it, and `!` takes files out again.
/// Exclusions alone take them out of everything.
#[derive(Default)]
pub struct Globs {
    pub written: Vec<String>,
    included: GlobSet,
    excluded: GlobSet,
}

impl Globs {
    pub fn new(written: &[String]) -> Result<Self, globset::Error> {
        let mut written = written.to_vec();
        if !written.is_empty() && written.iter().all(|glob| glob.starts_with('!')) {
            written.insert(0, "**".into());
        }
        let compile = |is_exclusion: bool| {
            let globs = written.iter().filter(|glob| glob.starts_with('!') == is_exclusion);
            let globs = globs.map(|glob| {
                glob.trim_start_matches('!').trim_start_matches("./").trim_matches('/')
            });
            let forms = globs.flat_map(|glob| [glob.to_owned(), format!("{glob}/**")]);
            GlobSet::new(
                forms
                    .map(|form| GlobBuilder::new(&form).literal_separator(true).build())
                    .collect::<Result<Vec<_>, _>>()?,
            )
        };
        Ok(Self { included: compile(false)?, excluded: compile(true)?, written })
    }

    pub fn is_empty(&self) -> bool {
        self.included.is_empty()
    }

    pub fn is_match(&self, path: &Path) -> bool {
        self.included.is_match(path) && !self.excluded.is_match(path)
    }
}

impl fmt::Display for Globs {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.written.join(", "))
    }
}
