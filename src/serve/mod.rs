//! Being an MCP server: the transports that hosts connect by.

pub mod http;
mod session;
pub mod stdio;
