//! Editors' and agents' own config files, as the `exports/` folder describes them.

pub mod backup;
mod entry;
mod export;
mod format;
pub mod import;
mod mount;
mod package;
mod permissions;

pub use export::export_server;
pub use format::{HOSTS, HostFile, HostFormat};
pub use mount::{ENTRY_NAME, Mount, Mounting, auto_export, stage_auto_export};
