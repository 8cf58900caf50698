//! How the doctor's checks are laid out, wherever they are shown.

use gateway_api::doctor::{Check, Status};
use gateway_config::Locations;

use super::output::{self, BAD, BOLD, DOUBTFUL, GOOD, HINT, paint};

/// A longer name gets a line to itself.
const MAX_NAME_WIDTH: usize = 24;
/// With less room than this beside the names, details go below them.
const MIN_DETAIL_WIDTH: usize = 40;

pub fn render(checks: &[Check], locations: &Locations) -> String {
    let widths = checks.iter().map(|check| check.name.chars().count());
    let width = widths.filter(|&width| width <= MAX_NAME_WIDTH).max().unwrap_or(0);
    let is_narrow = output::width() < width + 6 + MIN_DETAIL_WIDTH;
    let blank = " ".repeat(if is_narrow { 6 } else { width + 6 });
    let short = |text: &str| output::shorten_paths(text, locations);
    let render_check = |check: &Check| {
        let mark = match check.status {
            Status::Ok => paint(GOOD, "✓"),
            Status::Warn => paint(DOUBTFUL, "!"),
            Status::Fail => paint(BAD, "✗"),
        };
        let lead = format!("  {mark} {:width$}  ", output::inert(&check.name));
        let detail = if is_narrow || check.name.chars().count() > MAX_NAME_WIDTH {
            format!("{}\n{}", lead.trim_end(), output::hanging(&blank, &short(&check.detail)))
        } else {
            output::hanging(&lead, &short(&check.detail))
        };
        let hint = check
            .hint
            .iter()
            .map(|hint| output::hanging(&(blank.clone() + &paint(HINT, "→ ")), &short(hint)));
        detail + &hint.collect::<String>()
    };
    let sections = checks.chunk_by(|a, b| a.section == b.section).map(|checks| {
        let heading = paint(BOLD, &format!("{:?}", checks[0].section));
        format!("{heading}\n{}", checks.iter().map(render_check).collect::<String>())
    });
    sections.collect::<Vec<_>>().join("\n")
}
