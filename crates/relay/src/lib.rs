//! Carrying a host's request to a server and back: session, resolve, policy, hooks, upstream.

pub mod built_in;
pub mod call_log;
pub mod catalog;
pub mod embedding;
pub mod hooks;
pub mod oauth;
pub mod router;
pub mod script;
pub mod serve;
pub mod upstream;
