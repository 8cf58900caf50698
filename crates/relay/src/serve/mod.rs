//! Being an MCP server: the transports that hosts connect by, and what goes on beside them.

pub mod live;
pub mod reload;
pub mod session;
pub mod stdio;
