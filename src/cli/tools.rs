//! `gateway tools`

use std::io::Read;

use gateway_base::problem::{Cause, Problem, Result};
use gateway_mcp::protocol::Abilities;
use gateway_mcp::wire::{Json, Object};
use gateway_relay::catalog::{Found, Lookup};
use gateway_relay::router::{self, Caller, Query};
use serde::Serialize;

use super::output::{self, BOLD, DIM, Progress, paint};
use super::probe::probe;
use super::{Context, Exit, Restrictions, changes, model, tokens, with_servers};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    restrictions: Restrictions,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the tools
    List(Filter),
    /// Search the tools as a model would
    Search {
        /// Keywords, or a tool's name
        #[arg(required = true)]
        query: Vec<String>,
        /// How many to show
        #[arg(long, default_value_t = 10)]
        limit: usize,
        #[command(flatten)]
        filter: Filter,
    },
    /// Call a tool, and exit 1 if it reports an error
    Call {
        /// Its name, with or without the server's prefix
        tool: String,
        /// One JSON object, `-` to read one from stdin, or NAME=VALUE pairs
        arguments: Vec<String>,
    },
    /// Show how tools have changed since they were first seen or last approved
    Diff {
        /// Only these servers or tools
        names: Vec<String>,
    },
    /// Accept changed tools as they are now
    Approve {
        /// Only these servers or tools
        names: Vec<String>,
    },
}

#[derive(clap::Args)]
pub struct Filter {
    /// Only this category's
    #[arg(long)]
    category: Option<String>,
    /// Only this server's
    #[arg(long)]
    server: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row<'a> {
    name: &'a str,
    server: &'a str,
    category: &'a str,
    description: String,
    read_only: bool,
    /// An estimate of what its definition costs.
    tokens: usize,
    input_schema: &'a Json,
}

pub async fn run(mut context: Context, Args { command, restrictions }: Args) -> Result<Exit> {
    let (gateway, profile) = restrictions.apply(&mut context)?;
    let (context, caller) = (&context, Caller::local(&gateway, profile));
    let query = |text, Filter { category, server }| Query { text, category, server };
    // The read blocks, so it comes before Ctrl-C is caught.
    let mut piped = Vec::new();
    if matches!(&command, Command::Call { arguments, .. } if arguments == &["-"]) {
        let read = std::io::stdin().read_to_end(&mut piped);
        read.map_err(|error| Problem::file("read", "stdin".as_ref(), error))?;
    }
    let work = async {
        match command {
            Command::List(filter) => show(context, &caller, query(None, filter), usize::MAX).await,
            Command::Search { query: words, limit, filter } => {
                show(context, &caller, query(Some(words.join(" ")), filter), limit).await
            }
            Command::Call { tool, arguments } => {
                call(context, &caller, &tool, &arguments, piped).await
            }
            Command::Diff { names } => changes::diff(context, &gateway, &names),
            Command::Approve { names } => changes::approve(context, &gateway, &names),
        }
    };
    with_servers(&gateway, work).await
}

async fn show(context: &Context, caller: &Caller, query: Query, limit: usize) -> Result<Exit> {
    let (gateway, mut unknown) = (caller.gateway(), caller.servers());
    if let Some(name) = query.server.as_ref().filter(|name| gateway.pool.server(name).is_none()) {
        gateway.config().server(name)?;
    }
    unknown.retain(|server| query.concerns(server) && server.schemas(Abilities::empty()).is_none());
    let probes = probe(gateway, |server| unknown.iter().any(|it| it.name == server.name));
    for probe in probes.await {
        if let Err(problem) = probe.outcome {
            output::report("warning", &problem.within(&probe.server.name));
        }
    }
    let catalog = caller.catalog();
    let found = router::find(caller, &catalog, &query, model::INDEXING_TIMEOUT).await;
    let rows = found.iter().take(limit).map(|&Found { tool, category }| Row {
        name: &tool.item.name,
        server: &tool.item.source.server.name,
        category,
        description: tool.item.description(),
        read_only: tool.is_read_only,
        tokens: tokens::of_tool(tool),
        input_schema: &tool.input_schema,
    });
    context.output.show(&rows.collect::<Vec<_>>(), |rows| {
        if rows.is_empty() {
            output::note("No tools were found.");
            return String::new();
        }
        let cells = rows.iter().map(|row| {
            let first_line = row.description.trim().lines().next().unwrap_or_default();
            let access = if row.read_only { "read" } else { "write" };
            vec![
                paint(BOLD, row.name),
                output::inert(row.category),
                paint(DIM, access),
                format!("{:7}", row.tokens),
                output::inert(first_line),
            ]
        });
        output::table(&["TOOL", "CATEGORY", "ACCESS", "~TOKENS", "DESCRIPTION"], cells)
    });
    Ok(Exit::Success)
}

async fn call(
    context: &Context,
    caller: &Caller,
    tool: &str,
    given: &[String],
    piped: Vec<u8>,
) -> Result<Exit> {
    let progress = Progress::start(format!("Calling {}", output::inert(tool)));
    let arguments = match given {
        [dash] if dash == "-" => parse_object(piped)?,
        [json] if json.trim_start().starts_with(['{', '[']) => parse_object(json.clone().into())?,
        pairs => parse_pairs(caller, tool, pairs).await?,
    };
    let params = Object::new().with("name", tool).with("arguments", arguments);
    let reply = router::route(caller, "tools/call", params).await;
    drop(progress);
    let result = reply.map_err(|error| {
        Problem::new(
            Cause::Protocol,
            error.to_string(),
            "`gateway tools list --json` shows every tool and its schema.",
        )
    })?;

    let blocks: Vec<_> = result.get("content").iter().flat_map(Json::items).collect();
    if context.output.is_json {
        output::print_verbatim(result.raw());
    } else if blocks.is_empty() {
        result.get("structuredContent").iter().for_each(|json| output::print_verbatim(json.raw()));
    } else {
        blocks.iter().for_each(print_block);
    }
    Ok(Exit::failure_if(gateway_mcp::protocol::is_error(&result)))
}

fn print_block(block: &Json) {
    let fields = block.object().unwrap_or_default();
    match (fields.text("text"), fields.text("mimeType").zip(fields.get("data"))) {
        (Some(text), _) => output::print_verbatim(&text),
        (_, Some((kind, data))) => {
            output::print(&paint(
                DIM,
                &format!("[{kind}, {}; --json has the data]", output::size(data.size() * 3 / 4)),
            ));
        }
        _ => output::print_verbatim(block.raw()),
    }
}

fn parse_object(bytes: Vec<u8>) -> Result<Json> {
    let hint = r#"Give one JSON object, such as '{"path": "."}', or pairs such as path=."#;
    match Json::parse(bytes.into()) {
        Ok(json) if json.is_object() => Ok(json),
        Ok(_) => Err(Problem::invalid("the arguments are not an object", hint)),
        Err(error) => Err(Problem::invalid(format!("cannot read the arguments: {error}"), hint)),
    }
}

/// A value is JSON if it reads as such, unless the tool's schema wants a string there.
async fn parse_pairs(caller: &Caller, tool: &str, pairs: &[String]) -> Result<Json> {
    let catalog = router::catalog_with(caller, tool).await.unwrap_or_else(|_| caller.catalog());
    let parameters = match catalog.tools().look_up(tool) {
        Lookup::Found(tool) => tool.parameters(),
        _ => Object::new(),
    };
    let mut arguments = Object::new();
    for pair in pairs {
        let (name, text) = pair.split_once('=').ok_or_else(|| {
            Problem::invalid(
                format!("`{pair}` is not NAME=VALUE"),
                "Give pairs, or one JSON object.",
            )
        })?;
        let wants_text =
            parameters.child(name).get("type").is_some_and(|kind| kind.mentions("string"));
        let json = Json::parse(text.to_owned().into()).ok().filter(|_| !wants_text);
        arguments.set(name, json.unwrap_or_else(|| text.into()));
    }
    Ok(arguments.into())
}
