//! The HTTP client for one remote server, with the system's proxies and the entry's authorities.

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use reqwest::{Certificate, redirect};

use crate::files;
use crate::problem::{Cause, Problem, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_REDIRECTS: usize = 5;

pub fn build(url: &str, ca_file: Option<&Path>) -> Result<reqwest::Client> {
    // The entry's headers may hold keys, which no other site may see.
    let same_origin = redirect::Policy::custom(|attempt| {
        let previous = attempt.previous();
        if previous.len() <= MAX_REDIRECTS && previous[0].origin() == attempt.url().origin() {
            attempt.follow()
        } else {
            attempt.stop()
        }
    });
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("gateway/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .referer(false)
        .redirect(same_origin);
    if let Some(path) = ca_file {
        let found = Certificate::from_pem_bundle(&files::read(path)?.unwrap_or_default());
        let found = found.ok().filter(|found| !found.is_empty()).ok_or_else(|| {
            let detail = format!("no certificate was found in {}", path.display());
            Problem::invalid(detail, "`caFile` must name a PEM file.")
        })?;
        builder = builder.tls_certs_merge(found);
    } else if url.starts_with("http:") {
        // Loading the system's authorities takes longer than a local call does.
        builder = builder.tls_certs_only([]);
    }
    builder.build().map_err(|error| {
        let cause = root_cause(&error);
        let hint = "Check the proxy variables, and that the system has CA certificates.";
        Problem::new(Cause::System, format!("cannot set up HTTP: {cause}"), hint)
    })
}

/// The deepest cause, which is the one that names what went wrong.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    causes.last().unwrap_or(error).to_string()
}
