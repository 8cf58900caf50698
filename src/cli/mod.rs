//! The command line: one file for each command.

mod add;
mod agent;
mod changes;
mod check;
mod config;
mod doctor;
mod export;
mod helpers;
mod import;
mod init;
mod interrupt;
mod logging;
mod login;
mod logs;
mod memory;
mod model;
mod output;
mod probe;
mod refresh;
mod runs;
mod serve;
mod status;
mod switch;
mod tokens;
mod tools;
mod trust;
mod usage;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{CommandFactory, Parser, Subcommand};
use gateway_base::problem::{Cause, Problem, Result};
use gateway_base::transaction::{self, Transaction};
use gateway_config::{Config, ConfigEditor, Layer, Locations, Overrides};
use gateway_relay::router::Gateway;
use gateway_relay::{built_in, call_log};
use tracing::level_filters::LevelFilter;

use self::output::Output;

/// One lazy MCP server in place of all the others
#[derive(Parser)]
#[command(name = "gateway", version, max_term_width = 100)]
#[command(after_help = "Start with `gateway init`. If anything is amiss, run `gateway doctor`.")]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Use this config file alone
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        env = "GATEWAY_CONFIG",
        help_heading = "Global options"
    )]
    config: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true, help_heading = "Global options")]
    json: bool,
    /// How much to log to stderr: off, error, warn, info or debug
    #[arg(
        long,
        global = true,
        value_name = "LEVEL",
        env = "GATEWAY_LOG",
        help_heading = "Global options"
    )]
    log: Option<LevelFilter>,
}

#[derive(Subcommand)]
enum Command {
    /// Take over the servers that your editors have, and mount the gateway in their place
    Init(init::Args),
    /// Launch and check every server, then mount the gateway as an editor would
    Doctor(doctor::Args),
    /// Show the config in force and each server's state, without launching anything
    McpStatus(status::Args),
    /// Add the gateway to an editor's MCP file, leaving the rest of it alone
    ExportMcp(export::Args),
    /// Serve all the servers as one; this is what editors run
    Serve(serve::Args),
    /// Add a server: from the registry, a command, a URL, a snippet or a server.json
    Add(add::Args),
    /// Remove servers from the config
    Remove(switch::Args),
    /// Serve servers that were disabled, or any from the registry
    Enable(switch::Args),
    /// Stop serving servers, and keep their entries
    Disable(switch::Args),
    /// Copy the servers of editors' files into the gateway's config
    Import(import::Args),
    /// Hand a goal to a team of agents, and get back a reviewed and verified change
    Run(runs::StartArgs),
    /// List, follow, answer and apply runs
    Runs {
        #[command(subcommand)]
        command: Option<runs::Command>,
    },
    /// Run the project's checks as a run would
    Check(check::Args),
    /// Show, search and tidy what is remembered of the project
    Memory {
        #[command(subcommand)]
        command: Option<memory::Command>,
    },
    /// Be a coding agent that speaks ACP on stdio; runs and editors start this
    Agent(agent::Args),
    /// List, search and call tools from the shell
    Tools(tools::Args),
    /// Launch servers and rebuild their cached schemas
    Refresh(refresh::Args),
    /// Show what a server has written to stderr
    Logs(logs::Args),
    /// Show calls, their latency and errors, and the tokens saved
    Usage(usage::Args),
    /// Approve this project's .gateway/ and .env
    Trust(trust::Args),
    /// Log in to a remote server with OAuth
    Login(login::Args),
    /// Forget a remote server's login
    Logout {
        /// Its name in the config
        server: String,
    },
    /// Inspect the configuration
    #[command(subcommand)]
    Config(config::Command),
    /// Print a script that completes commands in your shell
    Completions {
        /// The shell to write it for
        shell: clap_complete::Shell,
    },
    #[command(flatten)]
    Helper(helpers::Helper),
}

/// What every command is given.
struct Context {
    overrides: Overrides,
    output: Output,
}

/// The config around an edit, and what the edit gave.
struct Edited<T> {
    before: Config,
    after: Config,
    outcome: T,
}

/// Which config file to write.
#[derive(clap::Args)]
#[group(multiple = false)]
struct LayerChoice {
    /// Write your own config, for all projects
    #[arg(long)]
    user: bool,
    /// Write .gateway/config.json, to be committed
    #[arg(long)]
    project: bool,
    /// Write .gateway/config.local.json, which git ignores
    #[arg(long)]
    local: bool,
}

impl LayerChoice {
    fn chosen(&self) -> Option<Layer> {
        [(self.user, Layer::User), (self.project, Layer::Project), (self.local, Layer::Local)]
            .into_iter()
            .find(|it| it.0)
            .map(|it| it.1)
    }

    /// A project that has a config of its own gets what is added in it.
    fn or_default(&self, config: &Config) -> Layer {
        let has_own = Layer::Project.file(&config.locations).exists();
        self.chosen().unwrap_or(if has_own { Layer::Project } else { Layer::User })
    }
}

fn host_help() -> String {
    format!("Whose format: {}", Vec::from_iter(gateway_hosts::HOSTS.keys().copied()).join(", "))
}

/// Narrows what is served.
#[derive(clap::Args)]
struct Restrictions {
    /// Offer only this profile's servers and tools
    #[arg(long, global = true, value_name = "NAME", env = "GATEWAY_PROFILE")]
    profile: Option<String>,
    /// Offer only tools that are marked read-only
    #[arg(long, global = true, env = "GATEWAY_READ_ONLY", value_parser = clap::builder::BoolishValueParser::new())]
    read_only: bool,
}

impl Restrictions {
    fn apply(&self, context: &mut Context) -> Result<(Arc<Gateway>, Option<Arc<str>>)> {
        context.overrides.read_only = self.read_only;
        let gateway = context.gateway()?;
        gateway.config().check_profile(self.profile.as_deref())?;
        Ok((gateway, self.profile.as_deref().map(Arc::from)))
    }
}

/// Whether a command that ran to its end found all well.
#[derive(Clone, Copy, PartialEq)]
enum Exit {
    Success,
    Failure,
}

pub fn main() -> ExitCode {
    let status = match Cli::try_parse() {
        Ok(cli) => execute(cli),
        Err(message) => {
            let printed = message.print();
            if !message.use_stderr() {
                output::check(printed);
            }
            message.exit_code() as u8
        }
    };
    let Some(problem) = output::failure() else { return status.into() };
    output::report("error", &problem);
    status.max(1).into()
}

/// Gives the exit status.
fn execute(cli: Cli) -> u8 {
    // Other commands report problems themselves, so their logs would only repeat them.
    let default_level =
        if matches!(cli.command, Command::Serve(_)) { LevelFilter::WARN } else { LevelFilter::OFF };
    logging::start(cli.log.unwrap_or(default_level));
    gateway_base::platform::raise_descriptor_limit();
    let overrides = Overrides { config: cli.config, ..Overrides::default() };
    let context = Context { overrides, output: Output { is_json: cli.json } };

    // One thread: the gateway mostly waits, and handing a message between threads costs more
    // than relaying it.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.expect("the system can poll");
    let outcome = runtime.block_on(run(cli.command, context));
    // A read of a terminal cannot be interrupted, and must not be waited for.
    runtime.shutdown_background();
    logging::flush();
    match outcome {
        Ok(Exit::Success) => 0,
        Ok(Exit::Failure) => 1,
        Err(Problem { cause: Cause::Stopped, .. }) => interrupt::EXIT_CODE,
        Err(problem) => {
            output::report("error", &problem);
            if problem.cause == Cause::Usage { 2 } else { 1 }
        }
    }
}

async fn run(command: Command, context: Context) -> Result<Exit> {
    if command.changes_files() {
        interrupt::listen();
    }
    // Helpers belong to a command that has done this, and may be shut out of the state folder.
    if !matches!(command, Command::Helper(_) | Command::Completions { .. }) {
        transaction::recover(&Locations::find()?.state)?;
    }
    match command {
        Command::Init(args) => Box::pin(init::run(&context, &args)).await,
        Command::Doctor(args) => Box::pin(doctor::run(&context, &args)).await,
        Command::Add(args) => add::run(&context, &args),
        Command::Remove(args) => switch::run(&context, switch::Action::Remove, &args),
        Command::Enable(args) => switch::run(&context, switch::Action::Enable, &args),
        Command::Disable(args) => switch::run(&context, switch::Action::Disable, &args),
        Command::Run(args) => Box::pin(runs::start(&context, args)).await,
        Command::Runs { command } => Box::pin(runs::run(&context, command)).await,
        Command::Check(args) => Box::pin(check::run(&context, args)).await,
        Command::Memory { command } => Box::pin(memory::run(&context, command)).await,
        Command::Agent(args) => Box::pin(agent::run(&context, args)).await,
        Command::Import(args) => import::run(&context, &args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "gateway", &mut script);
            output::print_verbatim(&String::from_utf8_lossy(&script));
            Ok(Exit::Success)
        }
        Command::McpStatus(args) => Box::pin(status::run(&context, &args)).await,
        Command::ExportMcp(args) => export::run(&context, &args),
        Command::Serve(args) => serve::run(context, args).await,
        Command::Tools(args) => Box::pin(tools::run(context, args)).await,
        Command::Refresh(args) => Box::pin(refresh::run(&context, &args)).await,
        Command::Trust(args) => trust::run(&context, &args),
        Command::Login(args) => Box::pin(login::run(&context, &args)).await,
        Command::Logout { server } => login::log_out(&context, &server).await,
        Command::Logs(args) => logs::run(&context, &args).await,
        Command::Usage(args) => usage::run(&context, &args).await,
        Command::Helper(helper) => {
            Box::pin(helpers::run(&context, helper)).await.map(|()| Exit::Success)
        }
        Command::Config(command) => config::run(&context, &command),
    }
}

impl Command {
    fn changes_files(&self) -> bool {
        matches!(
            self,
            Self::Init(_)
                | Self::Doctor(_)
                | Self::ExportMcp(_)
                | Self::Add(_)
                | Self::Remove(_)
                | Self::Enable(_)
                | Self::Disable(_)
                | Self::Import(_)
                | Self::Trust(_)
                | Self::Memory { .. }
                | Self::Config(config::Command::Local)
                | Self::Runs { command: Some(runs::Command::Apply { .. }) }
        )
    }
}

impl Context {
    fn load_config(&self) -> Result<Config> {
        Config::load(&self.overrides)
    }

    /// The file that `--config` names need not exist yet for a command that writes it.
    fn config_to_edit(&self) -> Result<Config> {
        Config::load(&Overrides { may_create: true, ..self.overrides.clone() })
    }

    fn transact<T>(&self, stage: impl FnOnce(&mut Transaction) -> Result<T>) -> Result<T> {
        Transaction::run(&self.overrides.locations()?.state, stage)
    }

    /// Edits the config, and does what `autoExport` asks for, as one transaction. Gives the
    /// config as it was and as it is.
    fn edit_config<T>(
        &self,
        edit: impl FnOnce(&Config, &mut ConfigEditor) -> Result<T>,
    ) -> Result<Edited<T>> {
        let (edited, exported) = self.transact(|transaction| {
            let before = self.config_to_edit()?;
            let mut editor = ConfigEditor::new(&before)?;
            let outcome = edit(&before, &mut editor)?;
            editor.stage(transaction)?;
            let after = transaction.preview(|| self.config_to_edit())?;
            let exported = gateway_hosts::stage_auto_export(transaction, &after);
            Ok((Edited { before, after, outcome }, exported))
        })?;
        report_export(exported);
        Ok(edited)
    }

    fn gateway(&self) -> Result<Arc<Gateway>> {
        self.load_config().map(Self::gateway_with)
    }

    fn gateway_with(config: Config) -> Arc<Gateway> {
        let gateway = Gateway::new(config);
        built_in::mount(&gateway, built_in::Inspector(Arc::downgrade(&gateway)).into());
        built_in::mount(&gateway, gateway_runs::Server(Arc::downgrade(&gateway)).into());
        call_log::keep(&gateway);
        gateway
    }
}

fn report_export(outcome: Result<Vec<PathBuf>>) {
    match outcome {
        Ok(files) => {
            for file in files {
                output::note(output::inert(&format!("Mounted the gateway in {}.", file.display())));
            }
        }
        // A host's broken file is no reason to refuse an edit of ours.
        Err(problem) => output::report("warning", &problem.within("autoExport")),
    }
}

impl Exit {
    fn failure_if(has_failed: bool) -> Self {
        if has_failed { Self::Failure } else { Self::Success }
    }
}

/// Does work that may start servers, and stops them however it ends. They are in process groups
/// of their own, which Ctrl-C does not reach.
async fn with_servers<T>(
    gateway: &Arc<Gateway>,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let outcome = interrupt::interruptible(work).await;
    gateway.shut_down().await;
    outcome
}
