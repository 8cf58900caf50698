//! The figures as a table, as ratios to the best peer, and as a chart.

use super::chart::{self, Panel};
use super::contender::{Contender, Side};

pub const COLUMNS: [(&str, Unit); 8] = [
    ("100 B: added time", Unit::Time),
    ("100 B: CPU", Unit::Time),
    ("1 MB of text: CPU", Unit::Time),
    ("1 MB of rows: CPU", Unit::Time),
    ("1 MB argument: CPU", Unit::Time),
    ("Start", Unit::Time),
    ("Resident, idle", Unit::Size),
    ("Resident, in use", Unit::Size),
];
const CHARTED: [usize; 4] = [1, 2, 3, 6];

#[derive(Clone, Copy)]
pub enum Unit {
    /// In seconds.
    Time,
    /// In bytes.
    Size,
}

pub type Row<'a> = (&'a Contender, [f64; COLUMNS.len()]);

/// Each of the gateway's figures is followed by its ratio to the best peer's on the same transport.
pub fn table(rows: &[Row]) -> String {
    let mut text = format!(
        "| | {} |\n|---|{}\n",
        COLUMNS.map(|it| it.0).join(" | "),
        "---:|".repeat(COLUMNS.len())
    );
    for (contender, figures) in rows {
        let peers = rows.iter().filter(|(it, _)| {
            it.side == Side::Peer && it.port.is_some() == contender.port.is_some()
        });
        let cell = |(column, figure): (usize, &f64)| {
            let best = peers
                .clone()
                .map(|(_, theirs)| theirs[column])
                .reduce(f64::min)
                .filter(|_| contender.side == Side::Gateway);
            show(*figure, COLUMNS[column].1)
                + &best.map(|best| format!(" ({:.2})", figure / best)).unwrap_or_default()
        };
        text += &format!(
            "| {} | {} |\n",
            contender.name,
            figures.iter().enumerate().map(cell).collect::<Vec<_>>().join(" | ")
        );
    }
    text
}

pub fn chart(rows: &[Row]) -> String {
    let shown = || {
        rows.iter().filter(|(it, _)| {
            it.port.is_none() && (it.side != Side::Gateway || it.name == "gateway")
        })
    };
    let panel = |column: usize| {
        let (title, unit) = COLUMNS[column];
        let bars = shown().map(|(it, figures)| {
            (it.name.replace('`', ""), figures[column], show(figures[column], unit))
        });
        Panel { title: title.into(), bars: bars.collect() }
    };
    chart::draw(&CHARTED.map(panel))
}

fn show(figure: f64, unit: Unit) -> String {
    match unit {
        Unit::Size => format!("{:.1} MB", figure / 1e6),
        Unit::Time if figure < 1e-3 => format!("{:.0} µs", figure * 1e6),
        Unit::Time => format!("{:.1} ms", figure * 1e3),
    }
}
