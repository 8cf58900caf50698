//! What a provider's error means. Their statuses differ, so their words count too.

use std::fmt;
use std::time::{Duration, SystemTime};

use gateway_base::web_client;
use http::HeaderMap;
use serde_json::Value;

const OVERFLOW: [&str; 7] = [
    "context_length_exceeded",
    "maximum context length",
    "context window",
    "context size",
    "prompt is too long",
    "exceed context limit",
    "exceeds the maximum number of tokens",
];
const BAD_KEY: [&str; 3] = ["api_key_invalid", "invalid_api_key", "authentication_error"];
const UNKNOWN_MODEL: [&str; 3] = ["model_not_found", "not a valid model", "unknown model"];

/// Each text is the provider's own.
pub enum Failure {
    BadKey(String),
    UnknownModel(String),
    Overflow(String),
    /// Worth another try, after the time that the provider asks for.
    Passing(String, Option<Duration>),
    /// The request has a mistake.
    Rejected(String),
    OutOfTokens,
    Other(String),
}

impl From<genai::Error> for Failure {
    fn from(error: genai::Error) -> Self {
        use genai::{Error, webc};
        match error {
            Error::WebStream { error, .. } => match error.downcast::<Error>() {
                Ok(inner) => Self::from(*inner),
                Err(other) => Self::Passing(
                    format!("it could not be reached: {}", web_client::root_cause(&*other)),
                    None,
                ),
            },
            Error::HttpError { status, body, headers, .. }
            | Error::WebAdapterCall {
                webc_error: webc::Error::ResponseFailedStatus { status, body, headers },
                ..
            } => Self::of_response(status.as_u16(), &body, &headers),
            Error::WebAdapterCall { webc_error: webc::Error::Reqwest(error), .. } => Self::Passing(
                format!("it could not be reached: {}", web_client::root_cause(&error)),
                None,
            ),
            // An error in the midst of a stream, such as that the provider is overloaded.
            Error::ChatResponse { body, .. } => {
                Self::of_response(500, &body.to_string(), &HeaderMap::new())
            }
            other => Self::Other(format!(
                "the provider's answer could not be used: {:.500}",
                other.to_string()
            )),
        }
    }
}

impl Failure {
    fn of_response(status: u16, body: &str, headers: &HeaderMap) -> Self {
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        let message = ["/error/message", "/0/error/message", "/error", "/message"]
            .iter()
            .find_map(|at| json.pointer(at)?.as_str());
        let said = format!("{status}: {:.500}", message.unwrap_or(body).trim());
        let body = body.to_lowercase();
        let has = |signs: &[&str]| signs.iter().any(|sign| body.contains(sign));
        match status {
            _ if status == 413 || (status != 429 && has(&OVERFLOW)) => Self::Overflow(said),
            _ if status == 404 || has(&UNKNOWN_MODEL) => Self::UnknownModel(said),
            _ if matches!(status, 401 | 403) || has(&BAD_KEY) => Self::BadKey(said),
            _ if status == 402 || has(&["insufficient_quota"]) => {
                Self::Other(format!("the account has no credit left ({said})"))
            }
            408 | 409 | 429 | 500.. => Self::Passing(said, retry_after(headers)),
            _ => Self::Rejected(said),
        }
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok();
    let seconds = |name, unit: f64| {
        Duration::try_from_secs_f64(header(name)?.parse::<f64>().ok()? * unit).ok()
    };
    let date = || {
        httpdate::parse_http_date(header("retry-after")?)
            .ok()?
            .duration_since(SystemTime::now())
            .ok()
    };
    seconds("retry-after-ms", 1e-3).or_else(|| seconds("retry-after", 1.0)).or_else(date)
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BadKey(said) => write!(
                out,
                "the provider refused the API key ({said}). Check the worker's `apiKey`"
            ),
            Self::UnknownModel(said) => write!(
                out,
                "the provider does not know the model ({said}). Check `model` and `baseUrl`"
            ),
            Self::Overflow(said) => write!(
                out,
                "the request does not fit the model's context ({said}). Check `contextWindow`, or choose a larger model"
            ),
            Self::Passing(said, _) => write!(out, "the provider is not available ({said})"),
            Self::Rejected(said) => write!(out, "the provider rejected the request ({said})"),
            Self::OutOfTokens => out.write_str("the run has no tokens left"),
            Self::Other(reason) => out.write_str(reason),
        }
    }
}
