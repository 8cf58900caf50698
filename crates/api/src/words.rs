//! Numbers and paths as people read them.

use std::path::{MAIN_SEPARATOR, Path};
use std::time::Duration;

use gateway_config::Locations;

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn duration(duration: Duration) -> String {
    match duration.as_millis() {
        ..10 => format!("{:.1} ms", duration.as_secs_f32() * 1e3),
        10..1000 => format!("{} ms", duration.as_millis()),
        _ => format!("{:.1} s", duration.as_secs_f32()),
    }
}

pub fn size(bytes: usize) -> String {
    indicatif::DecimalBytes(bytes as u64).to_string()
}

/// Text with its paths as a person would type them.
pub fn shorten_paths(text: &str, locations: &Locations) -> String {
    let working = std::env::current_dir().unwrap_or_default();
    let shorten = |text: String, (folder, short): (&Path, &str)| {
        let prefix = format!("{}{MAIN_SEPARATOR}", folder.display());
        let words =
            text.split_inclusive([' ', '\n']).map(|word| match word.strip_prefix(&prefix) {
                Some(rest) if folder.parent().is_some() => format!("{short}{rest}"),
                _ => word.into(),
            });
        words.collect()
    };
    let here = (working != locations.user_home).then_some((&*working, ""));
    let home = format!("~{MAIN_SEPARATOR}");
    here.into_iter().chain([(&*locations.user_home, &*home)]).fold(text.to_owned(), shorten)
}
