//! `gateway usage`

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::output::{self, BAD, BOLD, DIM, paint};
use super::{Context, Verdict};
use crate::config::Locations;
use crate::journal::{self, Entry};
use crate::problem::Result;
use crate::router::Outcome;

#[derive(clap::Args)]
pub struct Args {
    /// How far back to look
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = humantime::parse_duration)]
    since: Duration,
    /// What each row is
    #[arg(long, value_enum, default_value_t)]
    by: Grouping,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Grouping {
    #[default]
    Tool,
    Server,
    Host,
}

#[derive(Serialize)]
struct Report {
    total: Row,
    rows: Vec<Row>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    name: String,
    calls: usize,
    /// Calls that ended in an error, failed or were denied.
    errors: usize,
    median_ms: f64,
    p95_ms: f64,
    bytes_in: usize,
    bytes_out: usize,
}

pub fn run(context: &Context, args: &Args) -> Result<Verdict> {
    let mut entries = journal::read(&Locations::find(None)?)?;
    let earliest = u128::from(journal::now()).saturating_sub(args.since.as_millis());
    entries.retain(|entry| u128::from(entry.at) >= earliest);
    entries.sort_by_key(|entry| entry.micros);
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for entry in &entries {
        let name = match args.by {
            Grouping::Tool => format!("{}__{}", entry.server, entry.tool),
            Grouping::Server => entry.server.to_string(),
            Grouping::Host => entry.host.to_string(),
        };
        groups.entry(name).or_default().push(entry);
    }
    let mut rows: Vec<_> =
        groups.into_iter().map(|(name, entries)| Row::new(name, &entries)).collect();
    rows.sort_by_key(|row| std::cmp::Reverse(row.calls));
    let total = Row::new("total".into(), &entries.iter().collect::<Vec<_>>());

    context.output.show(&Report { total, rows }, |Report { total, rows }| {
        if rows.is_empty() {
            return format!("No calls in the last {}.", humantime::format_duration(args.since));
        }
        let headings = ["", " CALLS", "ERRORS", "  MEDIAN", "     P95", "     SENT", " RECEIVED"];
        output::table(&headings, rows.iter().map(|row| row.cells(BOLD)).chain([total.cells(DIM)]))
    });
    Ok(Verdict::Success)
}

impl Row {
    /// `entries` are in order of duration.
    fn new(name: String, entries: &[&Entry]) -> Self {
        let percentile = |rank: usize| {
            entries.get(entries.len() * rank / 100).map_or(0.0, |it| it.micros as f64 / 1e3)
        };
        Self {
            name,
            calls: entries.len(),
            errors: entries
                .iter()
                .filter(|it| !matches!(it.outcome, Outcome::Ok | Outcome::Cancelled))
                .count(),
            median_ms: percentile(50),
            p95_ms: percentile(95),
            bytes_in: entries.iter().map(|it| it.bytes_in).sum(),
            bytes_out: entries.iter().map(|it| it.bytes_out).sum(),
        }
    }

    fn cells(&self, style: anstyle::Style) -> Vec<String> {
        let time = |ms: f64| format!("{:>8}", output::duration(Duration::from_secs_f64(ms / 1e3)));
        vec![
            paint(style, &self.name),
            format!("{:6}", self.calls),
            paint(if self.errors > 0 { BAD } else { DIM }, &format!("{:6}", self.errors)),
            time(self.median_ms),
            time(self.p95_ms),
            format!("{:>9}", output::size(self.bytes_in)),
            format!("{:>9}", output::size(self.bytes_out)),
        ]
    }
}
