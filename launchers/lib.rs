//! This folder, compiled in. It is a crate because a package can hold only files below its own root.

use include_dir::{Dir, include_dir};

pub static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR");
pub const CONTAINERFILE: &str = include_str!("Containerfile");
