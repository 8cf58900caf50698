//! What any part of the gateway may need: errors, files, processes and the operating system.

pub mod clock;
pub mod file_edit;
pub mod files;
pub mod platform;
pub mod problem;
pub mod process;
pub mod shell_syntax;
pub mod sync;
pub mod transaction;
pub mod web_client;
