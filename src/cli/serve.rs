//! `gateway serve`

use std::io::IsTerminal;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use gateway_base::problem::{Cause, Problem, Result};
use gateway_base::{files, platform};
use gateway_config::{Expose, Locations, Secret, duration};
use gateway_mcp::protocol;
use gateway_relay::router::Gateway;
use gateway_relay::serve;
use gateway_relay::serve::{live, reload};
use gateway_web::{Access, SessionLimits};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::{Context, Exit, Restrictions, output};

#[derive(clap::Args)]
pub struct Args {
    /// How tools are listed [default: the config's, else lazy]
    #[arg(long, value_name = "MODE", env = "GATEWAY_EXPOSE", ignore_case = true)]
    expose: Option<Expose>,
    /// Serve at /mcp on this address instead of on stdio; a bare port means loopback
    ///
    /// Hosts must send a bearer token: GATEWAY_TOKEN, or else one that is generated and saved.
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    http: Option<SocketAddr>,
    #[command(flatten)]
    restrictions: Restrictions,
    #[command(flatten)]
    options: HttpOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "With --http")]
struct HttpOptions {
    /// Ask for no token; for loopback only
    #[arg(long, requires = "http")]
    no_auth: bool,
    /// A name by which hosts reach this server, such as a load balancer's
    #[arg(long, value_name = "NAME", requires = "http")]
    allow_host: Vec<String>,
    /// A web origin that may call this server from a browser
    #[arg(long, value_name = "ORIGIN", requires = "http")]
    allow_origin: Vec<String>,
    /// How many sessions may be open; the longest idle makes way for a new one
    #[arg(long, value_name = "COUNT", default_value_t = 256, requires = "http")]
    max_sessions: usize,
    /// End a session that has been idle for this long
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = duration::parse, requires = "http")]
    session_timeout: Duration,
}

pub async fn run(mut context: Context, args: Args) -> Result<Exit> {
    context.api.overrides.expose = args.expose;
    context.api.overrides.read_only = args.restrictions.read_only;
    let loaded_at = SystemTime::now();
    let gateway = context.api.gateway()?;
    gateway.config().check_profile(args.restrictions.profile.as_deref())?;
    let profile = args.restrictions.profile.map(Arc::from);
    let _reloading = AbortOnDropHandle::new(tokio::spawn(reload::keep_current(
        gateway.clone(),
        context.api.overrides,
        loaded_at,
    )));
    let _upkeep =
        AbortOnDropHandle::new(tokio::spawn(gateway_runs::consolidate_when_idle(gateway.clone())));
    let _shedding = AbortOnDropHandle::new(tokio::spawn(keep_small()));
    if let Err(problem) = gateway_hosts::auto_export(&gateway.config()) {
        tracing::warn!("autoExport: {}", problem.detail);
    }
    if let Some(address) = args.http {
        return Box::pin(serve_http(gateway, profile, address, args.options)).await;
    } else if std::io::stdin().is_terminal() {
        output::note(
            "Waiting for an MCP host on stdin. To add the gateway to an editor, run `gateway export-mcp`.",
        );
    }
    let _answering =
        AbortOnDropHandle::new(tokio::spawn(live::answer(gateway.clone(), "stdio".into())));
    serve::stdio::serve(gateway, profile).await;
    Ok(Exit::Success)
}

/// Soon after start-up, and then ever more rarely.
async fn keep_small() {
    let mut pause = Duration::from_millis(100);
    loop {
        tokio::time::sleep(pause).await;
        platform::shed_memory();
        pause = (pause * 4).min(Duration::from_mins(1));
    }
}

async fn serve_http(
    gateway: Arc<Gateway>,
    profile: Option<Arc<str>>,
    address: SocketAddr,
    options: HttpOptions,
) -> Result<Exit> {
    let is_loopback = address.ip().is_loopback();
    let (token, access_note) = match options.no_auth {
        true if is_loopback => (None, "with no token".into()),
        true => {
            let detail =
                format!("--no-auth would let anyone who can reach {address} run your tools");
            return Err(Problem::new(Cause::Usage, detail, "Leave it out, or serve on 127.0.0.1."));
        }
        false => token(&gateway.config().locations).map(|(token, source)| (Some(token), source))?,
    };
    let listener = TcpListener::bind(address).await.map_err(|error| {
        Problem::new(
            Cause::System,
            format!("cannot listen on {address}: {error}"),
            "Choose another address.",
        )
    })?;
    let address = listener.local_addr().unwrap_or(address);
    let access = Access {
        token,
        profile,
        is_loopback,
        hosts: options.allow_host,
        origins: options.allow_origin,
    };
    let limits = SessionLimits { count: options.max_sessions, idle: options.session_timeout };
    let _answering =
        AbortOnDropHandle::new(tokio::spawn(live::answer(gateway.clone(), address.to_string())));
    let serving = gateway_web::serve(listener, gateway, access, limits);
    output::note(format!("Serving at http://{address}/mcp {}", output::inert(&access_note)));
    serving.await;
    Ok(Exit::Success)
}

/// The token, and where it is to be found. A generated one is kept, so hosts survive a restart.
fn token(locations: &Locations) -> Result<(Secret, String)> {
    let is_usable = |token: &String| !token.trim().is_empty();
    if let Some(token) = std::env::var("GATEWAY_TOKEN").ok().filter(is_usable) {
        return Ok((
            token.trim().to_owned().into(),
            "with the bearer token in GATEWAY_TOKEN".into(),
        ));
    }
    let path = locations.state.join("http-token");
    let _lock = files::lock(&path)?;
    let saved = files::read_text(&path)?.filter(is_usable);
    let token = saved.clone().unwrap_or_else(protocol::unguessable);
    if saved.is_none() {
        files::write_private(&path, token.as_bytes())?;
    }
    Ok((token.trim().to_owned().into(), format!("with the bearer token in {}", path.display())))
}

fn parse_address(text: &str) -> Result<SocketAddr, String> {
    if let Ok(port) = text.trim_start_matches(':').parse() {
        return Ok(SocketAddr::from(([127, 0, 0, 1], port)));
    }
    let resolved = text.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    resolved.ok_or_else(|| "expected a port, or an address such as 127.0.0.1:8080".into())
}
