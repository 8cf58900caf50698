//! The orchestrator, with a scripted agent, real git and real checks.

mod applying;
mod checks;
mod confinement;
mod definitions;
mod durability;
mod faults;
mod hooks;
mod interface;
mod verification;
mod workflows;
