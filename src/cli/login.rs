//! `gateway login` and `gateway logout`

use std::time::Duration;

use gateway_base::platform;
use gateway_base::problem::{Cause, Problem, Result};
use gateway_config::{Launch, Login, Remote, Target};
use gateway_relay::oauth;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use url::Url;

use super::output::{self, BOLD, GOOD, paint};
use super::probe::{describe_lists, probe};
use super::{Context, Exit, with_servers};

const LOGIN_TIMEOUT: Duration = Duration::from_mins(10);

#[derive(clap::Args)]
pub struct Args {
    /// Its name in the config
    server: String,
    /// Only print the address to visit
    #[arg(long)]
    no_browser: bool,
}

pub async fn run(context: &Context, args: &Args) -> Result<Exit> {
    let gateway = context.gateway()?;
    let config = gateway.config().server(&args.server)?.clone();
    let launch = config.reveal().await.map_err(|problem| problem.within(&args.server))?;
    let (remote, login) = login_of(&args.server, &launch)?;
    let logging_in = async {
        // Being refused is how the server says where to log in, and for which scopes.
        probe(&gateway, |server| *server.name == args.server).await;
        let mut pending = oauth::begin(remote, login).await?;
        let returned =
            tokio::time::timeout(LOGIN_TIMEOUT, guide(&mut pending, args)).await.ok().flatten();
        let returned =
            returned.ok_or_else(|| oauth::needs_login(login, "the login was not completed"))?;
        pending.finish(login, &returned).await
    };
    let redact =
        |problem: Problem| Problem { detail: launch.redactor.redact(&problem.detail), ..problem };
    with_servers(&gateway, logging_in).await.map_err(redact)?;

    let gateway = context.gateway()?;
    let probing = async { Ok(probe(&gateway, |server| *server.name == args.server).await.pop()) };
    let schemas = with_servers(&gateway, probing).await?.map(|probe| probe.outcome).transpose();
    let lists =
        schemas.map_err(|problem| problem.within("logged in, but"))?.map(|it| describe_lists(&it));
    context.output.show(&json!({"server": args.server, "loggedIn": true}), |_| {
        let lists = lists.map(|lists| format!(": {lists}")).unwrap_or_default();
        format!("{} Logged in to {}{lists}.", paint(GOOD, "✓"), paint(BOLD, &args.server))
    });
    Ok(Exit::Success)
}

pub async fn log_out(context: &Context, name: &str) -> Result<Exit> {
    let gateway = context.gateway()?;
    let config = gateway.config().server(name)?.clone();
    let launch = config.reveal().await.map_err(|problem| problem.within(name))?;
    let (_, login) = login_of(name, &launch)?;
    let was_logged_in = oauth::log_out(login).await?;
    if let Some(server) = gateway.pool.server(name).filter(|_| was_logged_in) {
        server.note_failure(&oauth::needs_login(login, "you have logged out"));
    }
    context.output.show(&json!({"server": name, "loggedIn": false}), |_| match was_logged_in {
        true => format!("{} Logged out of {}.", paint(GOOD, "✓"), paint(BOLD, name)),
        false => format!("You were not logged in to {}.", paint(BOLD, name)),
    });
    Ok(Exit::Success)
}

/// Sends the user off, and waits for the browser to come back or for its address to be pasted.
async fn guide(pending: &mut oauth::Pending, args: &Args) -> Option<Url> {
    output::note(format!(
        "To log in to {}, visit:\n\n  {}\n",
        paint(BOLD, &args.server),
        pending.url
    ));
    output::note(match pending.is_listening() {
        true => "If that browser is on another machine, paste here the address that it ends up at.",
        false => {
            "The gateway cannot listen for the answer, so paste here the address that the browser ends up at."
        }
    });
    if !args.no_browser && platform::has_display() {
        let url = pending.url.clone();
        tokio::task::spawn_blocking(move || webbrowser::open(url.as_str()));
    }
    let pasted = async {
        let mut lines = BufReader::new(tokio::io::stdin()).lines();
        while let Ok(Some(line)) = lines.next_line().await {
            match Url::parse(line.trim())
                .ok()
                .filter(|url| url.query().is_some() && !line.contains("code_challenge"))
            {
                Some(url) => return Some(url),
                None => output::note("Paste the whole address, which has `code=` in it."),
            }
        }
        None
    };
    tokio::select! {
        Some(url) = pending.visit() => Some(url),
        Some(url) = pasted => Some(url),
        else => None,
    }
}

fn login_of<'a>(name: &str, launch: &'a Launch) -> Result<(&'a Remote, &'a Login)> {
    let (detail, hint) = match &launch.target {
        Target::Remote(remote @ Remote { login: Some(login), .. }) => return Ok((remote, login)),
        Target::Remote(_) => {
            ("does not use OAuth", "Remove its `Authorization` header, or its `\"oauth\": false`.")
        }
        Target::Program(_) | Target::BuiltIn { .. } => {
            ("is a local program", "Give it its key in `env`.")
        }
    };
    Err(Problem::new(Cause::Invalid, format!("`{name}` {detail}"), hint))
}
