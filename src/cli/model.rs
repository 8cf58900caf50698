//! The search model, for `refresh`, `init` and `doctor`.

use std::time::Duration;

use gateway_base::problem::Result;
use gateway_config::Config;
use gateway_mcp::protocol::Abilities;
use gateway_relay::embedding::{self, DOWNLOAD_BYTES};
use gateway_relay::router::Gateway;

use super::output::{self, Progress};

/// A command in the shell has no host to keep waiting, so it lets indexing finish.
pub const INDEXING_TIMEOUT: Duration = Duration::from_hours(1);

pub fn offer() -> String {
    format!(
        "a local model ({}) with which search also goes by meaning",
        output::size(DOWNLOAD_BYTES)
    )
}

pub async fn fetch(config: &Config) -> Result<()> {
    let (progress, total) =
        (Progress::start("Fetching the search model"), output::size(DOWNLOAD_BYTES));
    let say = |bytes| {
        progress.say(&format!("Fetching the search model: {} of {total}", output::size(bytes)))
    };
    embedding::fetch(config, say).await
}

/// Gives the number of tools that are indexed, if there is a model.
pub async fn index(gateway: &Gateway) -> Result<Option<usize>> {
    let (_progress, catalog) =
        (Progress::start("Indexing the tools"), gateway.catalog(Abilities::all(), None));
    let scoring = gateway.embedder.similarities(
        &catalog.config,
        || catalog.documents(),
        "tool",
        INDEXING_TIMEOUT,
    );
    Ok(scoring.await?.map(|scores| scores.len()))
}
