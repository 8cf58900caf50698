//! Everything that differs between operating systems.

mod confine;
mod helper;
#[cfg(unix)]
mod lifeline;
mod memory;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;

pub use confine::run_confined;
pub use helper::Helper;
pub use memory::shed_memory;
pub use os::*;
use tokio::io::{AsyncRead, AsyncWrite};

pub type Input = Box<dyn AsyncRead + Send + Unpin>;
pub type Output = Box<dyn AsyncWrite + Send + Unpin>;
