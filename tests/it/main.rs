//! Behaviour, tested through the real binary and real processes.
#![cfg(unix)]

mod support;

mod cache;
mod catalog;
mod commands;
mod config;
mod doctor;
mod export;
mod extensions;
mod generations;
mod http_server;
mod limits;
mod meta_tools;
mod oauth;
mod processes;
mod relay;
mod remote;
mod repository;
mod trust;
