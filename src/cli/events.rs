//! What an operation tells of on its way, on stderr.

use std::sync::Mutex;

use gateway_api::Event;
use gateway_base::sync::Lock;

use super::output::{self, Progress};

pub fn listener() -> impl Fn(Event) + Send + Sync {
    let spinner = Mutex::new(None::<Progress>);
    move |event| match event {
        Event::Waiting(what) => {
            spinner.locked().get_or_insert_with(|| Progress::start("")).say(&what)
        }
        Event::Waited => *spinner.locked() = None,
        Event::Warning(problem) => output::report("warning", &problem),
        Event::Note(problem) => output::report("note", &problem),
        Event::Mounted(file) => {
            output::note(output::inert(&format!("Mounted the gateway in {}.", file.display())));
        }
    }
}
