//! Runs: a goal goes in, and a planned, reviewed and verified change comes out.
//!
//! The supervisor is a durable state machine, and models are only its workers, so its rules hold
//! whatever a model says. Each module below depends only on those listed after it.

mod idle_consolidation;
mod judge;
mod server;

mod control;
mod engine;
mod prepare;
mod status;

mod apply;
mod branches;
mod store;
mod worker;

pub mod worker_tools;

mod run;

pub mod checks;
mod library;
pub mod memory;

pub mod git;
pub mod sandbox;

pub use control::{Reply, Runs};
pub use engine::{HELPER_COMMAND, run_helper};
pub use idle_consolidation::consolidate_when_idle;
pub use judge::judge;
pub use library::Library;
pub use run::{Plan, Record, Request, ReviewDepth, State, StepState};
pub use server::Server;
pub use status::{Next, Status, View};
pub use store::Event;
pub use worker::{LINK_COMMAND, OneOffWorker, WorkerGateway, link};
