//! `gateway usage`

use std::collections::BTreeMap;
use std::time::Duration;

use gateway_base::clock;
use gateway_base::problem::Result;
use gateway_mcp::protocol::{Abilities, ListKind};
use gateway_relay::call_log::{self, Entry};
use gateway_relay::router::Outcome;
use serde::Serialize;

use super::output::{self, BAD, BOLD, DIM, paint};
use super::tokens::{self, Costs};
use super::{Context, Exit};

#[derive(clap::Args)]
pub struct Args {
    /// How far back to look
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = as_written)]
    since: (Duration, String),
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
    tokens: Tokens,
}

/// Estimates of what hosts were sent in order to learn of tools.
#[derive(Serialize)]
struct Tokens {
    #[serde(flatten)]
    costs: Costs,
    listings: usize,
    /// In those listings, and in the replies to searches.
    sent: usize,
    /// Against the whole catalog in each listing.
    saved: i64,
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

pub async fn run(context: &Context, args: &Args) -> Result<Exit> {
    let gateway = context.gateway()?;
    gateway.pool.read_cache().await;
    let mut entries = call_log::read(&gateway.config().locations)?;
    let earliest = u128::from(clock::now()).saturating_sub(args.since.0.as_millis());
    entries.retain(|entry| u128::from(entry.at) >= earliest);
    let overhead: Vec<_> = entries.extract_if(.., |entry| entry.is_overhead).collect();
    let tokens =
        Tokens::new(Costs::of(gateway.catalog(Abilities::all(), None).browse()), &overhead);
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

    context.output.show(&Report { total, rows, tokens }, |Report { total, rows, tokens }| {
        let headings = ["", " CALLS", "ERRORS", "  MEDIAN", "     P95", "     SENT", " RECEIVED"];
        let calls = match rows.is_empty() {
            true => format!("No calls in the last {}.", args.since.1),
            false => output::table(
                &headings,
                rows.iter().map(|row| row.cells(BOLD)).chain([total.cells(DIM)]),
            ),
        };
        format!("{}{}", calls.trim_end(), tokens.describe())
    });
    Ok(Exit::Success)
}

fn as_written(time: &str) -> Result<(Duration, String), String> {
    Ok((gateway_config::duration::parse(time)?, time.into()))
}

impl Tokens {
    fn new(costs: Costs, overhead: &[Entry]) -> Self {
        let listings =
            overhead.iter().filter(|entry| entry.tool == ListKind::Tools.facts().method).count();
        let sent = tokens::of_bytes(overhead.iter().map(|entry| entry.bytes_out).sum());
        Self { saved: (listings * costs.catalog) as i64 - sent as i64, costs, listings, sent }
    }

    fn describe(&self) -> String {
        let Self { costs, listings, sent, saved } = self;
        if costs.catalog == 0 {
            return String::new();
        }
        let verdict = if *saved < 0 { "more than that" } else { "saved" };
        let mut summary = format!("All the tools are about {} tokens", costs.catalog);
        if *listings > 0 {
            summary += &format!(
                ", and so {} in {}.\nLists and searches really sent {sent}: {} {verdict}",
                listings * costs.catalog,
                output::count(*listings, "listing"),
                saved.abs(),
            );
        }
        summary.push('.');
        format!("\n\n{}\n\n{}", costs.bars(), output::hanging("", &summary))
    }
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
        let errors = self.errors.to_string();
        vec![
            paint(style, &self.name),
            format!("{:6}", self.calls),
            " ".repeat(6_usize.saturating_sub(errors.len()))
                + &paint(if self.errors > 0 { BAD } else { DIM }, &errors),
            time(self.median_ms),
            time(self.p95_ms),
            format!("{:>9}", output::size(self.bytes_in)),
            format!("{:>9}", output::size(self.bytes_out)),
        ]
    }
}
