//! The HTTP client for one remote server, with the system's proxies and the entry's authorities.

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use reqwest::{Certificate, StatusCode, redirect};

use crate::files;
use crate::problem::{Cause, Problem, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
pub const MAX_REDIRECTS: usize = 5;

pub fn build(url: &str, ca_file: Option<&Path>) -> Result<reqwest::Client> {
    build_with(url, ca_file, redirect::Policy::custom(follow_within_origin))
}

/// A client that leaves to its caller the redirects that would send a request again.
pub fn build_sending_once(url: &str, ca_file: Option<&Path>) -> Result<reqwest::Client> {
    let policy = redirect::Policy::custom(|attempt| {
        // Any other redirect has turned the request into a plain GET.
        if attempt.previous().len() == 1 && asks_to_resend(attempt.status()) {
            attempt.stop()
        } else {
            follow_within_origin(attempt)
        }
    });
    build_with(url, ca_file, policy)
}

pub fn asks_to_resend(status: StatusCode) -> bool {
    matches!(status, StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT)
}

/// The entry's headers may hold keys, which no other site may see.
fn follow_within_origin(attempt: redirect::Attempt) -> redirect::Action {
    let previous = attempt.previous();
    if previous.len() <= MAX_REDIRECTS && previous[0].origin() == attempt.url().origin() {
        attempt.follow()
    } else {
        attempt.stop()
    }
}

fn build_with(
    url: &str,
    ca_file: Option<&Path>,
    redirects: redirect::Policy,
) -> Result<reqwest::Client> {
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("gateway/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .referer(false)
        .redirect(redirects);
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
