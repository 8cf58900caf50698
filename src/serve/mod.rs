//! Being an MCP server: the transports that hosts connect by.

mod session;
pub mod stdio;
