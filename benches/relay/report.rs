//! The figures as a table, as ratios to the best peer, and as a chart.

use super::chart::{self, Panel};
use super::contender::{Contender, Side};
use crate::table::{Table, size, time};

type Unit = fn(f64) -> String;

const COLUMNS: [(&str, Unit); 8] = [
    ("100 B: added time", time),
    ("100 B: CPU", time),
    ("1 MB of text: CPU", time),
    ("1 MB of rows: CPU", time),
    ("1 MB argument: CPU", time),
    ("Start", time),
    ("Resident, idle", size),
    ("Resident, in use", size),
];
const CHARTED: [usize; 4] = [1, 2, 3, 6];

pub type Row<'a> = (&'a Contender, [f64; COLUMNS.len()]);

/// Each of the gateway's figures is followed by its ratio to the best peer's on the same transport.
pub fn table(rows: &[Row]) -> Table {
    let mut table = Table::new(1, &[&["Through"][..], &COLUMNS.map(|it| it.0)].concat());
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
            COLUMNS[column].1(*figure)
                + &best.map(|best| format!(" ({:.2})", figure / best)).unwrap_or_default()
        };
        table.add([contender.name.into()].into_iter().chain(figures.iter().enumerate().map(cell)));
    }
    table
}

pub fn chart(rows: &[Row]) -> String {
    let shown = || {
        rows.iter().filter(|(it, _)| {
            it.port.is_none() && (it.side != Side::Gateway || it.name == "gateway")
        })
    };
    let panel = |column: usize| {
        let (title, show) = COLUMNS[column];
        let bars = shown().map(|(it, figures)| {
            (it.name.replace('`', ""), figures[column], show(figures[column]))
        });
        Panel { title: title.into(), bars: bars.collect() }
    };
    chart::draw(&CHARTED.map(panel))
}
