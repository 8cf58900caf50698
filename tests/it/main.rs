//! Behaviour, tested through the real binary and real processes.
#![cfg(unix)]

mod support;

mod cache;
mod catalog;
mod commands;
mod config;
mod doctor;
mod export;
mod meta_tools;
mod processes;
mod relay;
mod repository;
mod trust;
