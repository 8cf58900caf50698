//! Figures as Markdown, printed as they come, and with `--docs` written into the docs.

use std::fs;
use std::path::{Path, PathBuf};

pub struct Table(String);

impl Table {
    /// The first `labels` columns are text, and the rest are figures.
    pub fn new(labels: usize, headings: &[&str]) -> Self {
        let rules =
            (0..headings.len()).map(|column| if column < labels { "---|" } else { "---:|" });
        let head = format!("| {} |\n|{}\n", headings.join(" | "), String::from_iter(rules));
        print!("\n{head}");
        Self(head)
    }

    pub fn add(&mut self, cells: impl IntoIterator<Item = String>) {
        let row = format!("| {} |\n", Vec::from_iter(cells).join(" | "));
        print!("{row}");
        self.0 += &row;
    }

    /// Replaces the table in the docs that has the same headings.
    pub fn publish(self) {
        if let Some(path) = in_docs("performance.md") {
            let (page, head) = (fs::read_to_string(&path).unwrap(), self.0.lines().next().unwrap());
            let old = page.split_inclusive("\n\n").find(|block| block.starts_with(head));
            let old = old.expect("the docs have no such table");
            fs::write(path, page.replace(old, &format!("{}\n", self.0))).unwrap();
        }
    }
}

/// The path of a file of the docs, if they are to be written.
pub fn in_docs(name: &str) -> Option<PathBuf> {
    let is_wanted = std::env::args().any(|arg| arg == "--docs");
    is_wanted.then(|| Path::new(env!("CARGO_MANIFEST_DIR")).join("docs").join(name))
}

pub fn time(seconds: f64) -> String {
    match seconds {
        ..0.999e-3 => format!("{:.0} µs", seconds * 1e6),
        ..0.1 => format!("{:.1} ms", seconds * 1e3),
        ..1.0 => format!("{:.0} ms", seconds * 1e3),
        _ => format!("{seconds:.2} s"),
    }
}

pub fn size(bytes: f64) -> String {
    format!("{:.1} MB", bytes / 1e6)
}
