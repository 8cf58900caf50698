//! What should never be committed: secrets, debugging lines, and scripts that cannot run.

use std::path::Path;
use std::sync::LazyLock;

use gateway_base::problem::Result;
use regex_lite::Regex;

use super::{GUARDS, PRESETS};
use crate::git::Checkout;

/// A line that has this is let through.
const WAIVER: &str = "gateway:allow";

/// The faults in the lines that `to` adds to `from`. None repeats a secret.
pub async fn faults(checkout: &Checkout, from: &str, to: &str) -> Result<Vec<String>> {
    let debug_prints: Vec<_> =
        PRESETS.values().map(|it| (&it.endings, compile(&it.debug_print))).collect();
    let (patch, changes) =
        tokio::try_join!(checkout.diff(from, to, "--unified=0"), checkout.changes(from, to, &[]))?;
    let executables: Vec<_> =
        changes.iter().filter(|it| it.mode == "100755").map(|it| &*it.path).collect();

    let mut faults = Vec::new();
    for (path, number, line) in added_lines(&patch).filter(|it| !it.2.contains(WAIVER)) {
        let ending = Path::new(path).extension().unwrap_or_default();
        let is_debugging = debug_prints.iter().any(|(endings, pattern)| {
            endings.iter().any(|it| ending == &**it) && pattern.is_match(line)
        });
        let has_shebang = line.starts_with("#!") && !line.starts_with("#![");
        let fault = match secret_in(line) {
            Some(what) => format!("this looks like {what}"),
            None if is_debugging => "a debugging line".into(),
            None if number != 1 => continue,
            None if has_shebang && line.ends_with('\r') => {
                "the shebang ends in a carriage return".into()
            }
            None if !has_shebang && executables.contains(&path) => {
                "an executable file with no shebang".into()
            }
            None if has_shebang && ending == "sh" && !executables.contains(&path) => {
                "a script that is not executable".into()
            }
            None => continue,
        };
        faults.push(format!("{path}:{number}: {fault}"));
    }
    Ok(faults)
}

/// What kind of secret a line seems to hold.
pub fn secret_in(line: &str) -> Option<&'static str> {
    static SECRETS: LazyLock<Vec<(&str, Regex)>> = LazyLock::new(|| {
        GUARDS.secrets.iter().map(|(what, pattern)| (what.as_str(), compile(pattern))).collect()
    });
    SECRETS.iter().find(|(_, pattern)| pattern.is_match(line)).map(|it| it.0)
}

fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("it is built in")
}

/// The file, the number and the text of each line that a patch with no context adds.
fn added_lines(patch: &str) -> impl Iterator<Item = (&str, usize, &str)> {
    patch.split("\ndiff --git ").flat_map(|file| {
        let mut hunks = file.split("\n@@ ");
        let path =
            hunks.next().and_then(|header| header.rsplit_once("\n+++ ")).unwrap_or_default().1;
        let path = path.trim_matches(['"', '\t']).strip_prefix("b/").unwrap_or(path);
        hunks.flat_map(move |hunk| {
            let first =
                hunk.split(['+', ' ']).nth(2).and_then(|it| it.split(',').next()?.parse().ok());
            let added = hunk.split('\n').skip(1).filter_map(|line| line.strip_prefix('+'));
            (first.unwrap_or(0)..).zip(added).map(move |(number, line)| (path, number, line))
        })
    })
}
