//! MCP itself: its messages as bytes, and what each of its revisions means.

pub mod protocol;
pub mod wire;
