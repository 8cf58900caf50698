//! The one reader of a length of time, for config files and the command line alike.

use std::time::Duration;

/// As good as never, and too short to overflow a clock.
const LONGEST: Duration = Duration::from_hours(10 * 365 * 24);

/// Units are read in any letter case, so `1M` is a minute. A month is `1month`.
pub fn parse(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    if text.parse::<f64>().is_ok_and(f64::is_finite) {
        return Err(format!(
            "programs disagree on the unit of a bare number: write \"{text}s\" or \"{text}ms\""
        ));
    }
    match humantime::parse_duration(&text.to_lowercase()) {
        Ok(duration) => Ok(duration.min(LONGEST)),
        // The library's own message offers `M` for months.
        Err(humantime::DurationError::UnknownUnit { unit, .. }) if !unit.is_empty() => {
            Err(format!("`{unit}` is no unit of time: use ms, s, m, h, d, w or month"))
        }
        Err(error) => Err(error.to_string()),
    }
}
