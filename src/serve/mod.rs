//! Being an MCP server: the transports that hosts connect by, and what goes on beside them.

pub mod http;
pub mod live;
pub mod reload;
mod session;
pub mod stdio;
