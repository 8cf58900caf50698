//! `gateway memory`

use gateway_base::problem::Result;
use gateway_runs::memory::{Claim, Kind, Memory};
use serde_json::json;

use super::output::{self, DIM, paint};
use super::{Context, Exit};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show all that is remembered of this project
    List,
    /// Search what is remembered
    #[command(alias = "search")]
    Recall {
        /// Keywords
        #[arg(required = true)]
        query: Vec<String>,
    },
    /// Add to .agent-memory/
    #[command(alias = "add")]
    Remember {
        /// What to remember
        #[arg(required = true)]
        text: Vec<String>,
        /// What sort of entry it is
        #[arg(long, default_value = "decision")]
        kind: Kind,
        /// A read-only command that exits 0 while it holds; until it does, the claim is provisional
        #[arg(long, value_name = "COMMAND")]
        verify: Option<String>,
        /// Part of the text of an entry that this outdates
        #[arg(long, value_name = "TEXT")]
        replaces: Option<String>,
    },
    /// Make durable the provisional claim that has these words
    Promote {
        /// Any part of their text
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        text: String,
    },
    /// Drop the claim, or archive the gateway's entry, that has these words
    Forget {
        /// Any part of their text
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        text: String,
    },
    /// Verify claims, merge repeats, and archive what no longer holds
    Consolidate,
}

pub async fn run(context: &Context, command: Option<Command>) -> Result<Exit> {
    let (config, output) = (context.api.load_config()?, context.output);
    let memory = Memory::here(&config.locations).await;
    let show = |query: &str, limit| {
        output.show(&memory.recall(query, limit)?, |found| {
            let groups = found.chunk_by(|a, b| a.source == b.source).map(|group| {
                let lines = group.iter().map(|it| output::hanging("- ", &output::inert(&it.text)));
                format!("{}\n{}", paint(DIM, &group[0].source), lines.collect::<String>())
            });
            if found.is_empty() && query.is_empty() {
                "Nothing is remembered of this project yet.".into()
            } else if found.is_empty() {
                "Nothing was found.".into()
            } else {
                groups.collect::<Vec<_>>().join("\n")
            }
        });
        Ok(())
    };
    let settle = |text: &str, is_true, verb| {
        let whole = memory.settle(text, is_true)?;
        output.show(&json!({"text": whole}), |_| format!("{verb}: {}", output::inert(&whole)));
        Ok(())
    };
    match command.unwrap_or(Command::List) {
        Command::List => show("", usize::MAX)?,
        Command::Recall { query } => show(&query.join(" "), 10)?,
        Command::Remember { text, kind, verify, replaces } => {
            let is_durable = memory
                .remember(&config, Claim { text: text.join(" "), kind, verify, replaces })
                .await?;
            output.show(&json!({"durable": is_durable}), |_| {
                gateway_runs::memory::receipt(is_durable).into()
            });
        }
        Command::Promote { text } => settle(&text, true, "Promoted")?,
        Command::Forget { text } => settle(&text, false, "Forgot")?,
        Command::Consolidate => output.show(&memory.consolidate(&config).await?, |done| {
            format!(
                "Promoted {}, merged {}, archived {}.",
                done.promoted, done.merged, done.archived
            )
        }),
    }
    Ok(Exit::Success)
}
