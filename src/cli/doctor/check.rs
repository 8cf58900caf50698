//! A finding of the doctor's, and how findings are laid out.

use gateway_base::problem::{Cause, Problem};
use gateway_config::Locations;
use serde::Serialize;

use crate::cli::output::{self, BAD, BOLD, DOUBTFUL, GOOD, HINT, paint};
use crate::cli::probe::{Probe, describe_lists};

/// A longer name gets a line to itself.
const MAX_NAME_WIDTH: usize = 24;
/// With less room than this beside the names, details go below them.
const MIN_DETAIL_WIDTH: usize = 40;

#[derive(Serialize)]
pub struct Check {
    pub name: String,
    pub status: Status,
    pub detail: String,
    pub hint: Option<String>,
    pub section: Section,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    Warn,
    Fail,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Section {
    Repairs,
    Config,
    Runtimes,
    Servers,
    Gateway,
    Orchestrator,
    Editors,
}

impl Check {
    pub fn passed(section: Section, name: &str, detail: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            status: Status::Ok,
            detail: detail.into(),
            hint: None,
            section,
            cause: None,
        }
    }

    pub fn failed(section: Section, name: &str, problem: &Problem) -> Self {
        let (hint, cause) = (Some(problem.hint.clone()), Some(problem.cause));
        Self { status: Status::Fail, hint, cause, ..Self::passed(section, name, &problem.detail) }
    }

    pub fn warned(section: Section, name: &str, problem: &Problem) -> Self {
        Self { status: Status::Warn, ..Self::failed(section, name, problem) }
    }

    pub fn of_index(tools: usize) -> Self {
        Self::passed(
            Section::Gateway,
            "model",
            format!("has indexed {}", output::count(tools, "tool")),
        )
    }

    pub fn of_probe(Probe { server, outcome, took }: &Probe) -> Self {
        match outcome {
            Err(problem) => Self::failed(Section::Servers, &server.name, problem),
            Ok(schemas) => {
                let (lists, version) = (describe_lists(schemas), schemas.version.as_str());
                let detail = format!("{lists} · MCP {version} · {}", output::duration(*took));
                Self::passed(Section::Servers, &server.name, detail)
            }
        }
    }

    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub fn with_warnings(mut self, warnings: Vec<Problem>) -> Self {
        for Problem { detail, hint, .. } in warnings {
            self.status = Status::Warn;
            self.detail += &format!("\n{detail}");
            self.hint = Some(match self.hint {
                Some(earlier) if earlier.contains(&hint) => earlier,
                Some(earlier) => format!("{earlier} {hint}"),
                None => hint,
            });
        }
        self
    }
}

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
