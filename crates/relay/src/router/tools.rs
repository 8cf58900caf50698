//! `tools/call`: the one place where a name becomes a tool and is checked.

use std::sync::Arc;

use gateway_base::problem::Cause;
use gateway_mcp::protocol::{self, headers};
use gateway_mcp::wire::{Json, Object, Reply, RpcError};
use http::HeaderMap;

use super::dispatch::Dispatch;
use super::meta_tools::{
    CALL_READ_TOOL, CALL_TOOL, CHAIN_TOOLS, FIND_TOOLS, LOAD_CATEGORY, READ_PAGE,
};
use super::record::Recording;
use super::relay::{self, Outgoing};
use super::{Caller, chain, find, hooks, load, pages, resources};
use crate::catalog::{Catalog, Lookup, Tool, could_name};
use crate::upstream::{Failure, Server};

/// Why a call did not reach a tool, or got nothing back from it.
pub enum Refusal {
    /// The name is wrong or not allowed.
    NoSuchTool(String),
    /// Something that the model should read and can act on.
    Failed(String),
    Protocol(RpcError),
}

pub async fn call(caller: &Caller, params: Object) -> Reply {
    let name = params.text("name").ok_or_else(|| RpcError::invalid_params("`name` is missing"))?;
    let is_direct = !matches!(&*name, CALL_TOOL | CALL_READ_TOOL);
    let page_bytes = caller.gateway().config().page_bytes;
    let paged = |result| match page_bytes {
        Some(bytes) => pages::cut(caller, result, bytes),
        None => result,
    };
    let outcome = match &*name {
        FIND_TOOLS => Box::pin(find::call(caller, &params)).await,
        CHAIN_TOOLS => Box::pin(chain::call(caller, &params)).await.map(paged),
        LOAD_CATEGORY if load::is_offered(caller) => Box::pin(load::call(caller, &params)).await,
        READ_PAGE if page_bytes.is_some() => pages::read(caller, &params),
        _ => match (!is_direct).then(|| Dispatch::new(&params, name == CALL_READ_TOOL)).transpose()
        {
            Ok(dispatch) => {
                let name = dispatch.as_ref().map_or(&*name, |dispatch| &dispatch.tool);
                run(caller, name, &params, dispatch.as_ref()).await.map(paged)
            }
            Err(refusal) => Err(refusal),
        },
    };
    match outcome {
        Ok(result) => Ok(result),
        Err(Refusal::Protocol(error)) => Err(error),
        Err(Refusal::NoSuchTool(text)) if is_direct => Err(RpcError::invalid_params(text)),
        Err(Refusal::NoSuchTool(text) | Refusal::Failed(text)) => {
            Ok(caller.own_result("tools/call", protocol::text_result(&text).with("isError", true)))
        }
    }
}

pub(super) async fn run(
    caller: &Caller,
    name: &str,
    params: &Object,
    dispatch: Option<&Dispatch>,
) -> Result<Json, Refusal> {
    let mut catalog = caller.catalog();
    if catalog.tools().get(name).is_none() {
        catalog = Box::pin(catalog_with(caller, name)).await?;
    }
    let catalog = &*catalog;
    let tool = resolve(caller, catalog, name)?;
    let mut recording = Recording::begin(caller, &tool.item, params.clone());
    let outcome = async {
        if let Some(reason) = &tool.refusal {
            return Err(forbidden(tool, reason));
        }
        let mut params = params.clone();
        // The server must not be able to read other arguments than those that hooks are shown.
        params.drop_lookalikes("arguments");
        match (dispatch, &caller.headers) {
            (Some(dispatch), _) => params.set("arguments", dispatch.arguments_for(tool)?),
            (None, Some(sent)) => tool
                .mirrored
                .iter()
                .try_for_each(|it| it.check(sent, &params))
                .map_err(Refusal::Protocol)?,
            (None, None) => {}
        }
        let (config, item) = (&*catalog.config, &tool.item);
        if config.hooks.is_empty() {
            return deliver(caller, (catalog, tool), &params, dispatch).await;
        }
        Box::pin(async move {
            let notes = hooks::before(caller, config, item, &mut params).await?;
            let outcome = deliver(caller, (catalog, tool), &params, dispatch).await;
            hooks::after(caller, config, item, &params, notes, outcome).await
        })
        .await
    };
    let outcome = outcome.await;
    recording.end(&outcome);
    outcome
}

/// Checks the tool again once its server runs, since that may not be what the cache said.
async fn deliver(
    caller: &Caller,
    (known, tool): (&Catalog, &Tool),
    params: &Object,
    dispatch: Option<&Dispatch>,
) -> Result<Json, Refusal> {
    let name = &tool.item.name;
    // Nothing has changed as long as the catalog is the same one.
    let is_current = |catalog: &Catalog| std::ptr::eq(catalog, known);
    let check = || match caller.catalog() {
        catalog if is_current(&catalog) => Ok(()),
        catalog => usable(caller, &catalog, name, dispatch).map(drop),
    };
    let is_allowed = || check().is_ok();
    let mut catalog = caller.catalog();
    if !is_current(&catalog) && catalog.tools().get(name).is_none() {
        catalog = Box::pin(catalog_with(caller, name)).await?;
    }
    let before =
        if is_current(&catalog) { tool } else { usable(caller, &catalog, name, dispatch)? };
    let server = &before.item.source.server;
    let lease = caller.gateway().pool.lease(server, &caller.requester()).await;
    let _lease = lease.map_err(|problem| failed(server, &problem.into()))?;
    let catalog = caller.catalog();
    let tool = if is_current(&catalog) { tool } else { usable(caller, &catalog, name, dispatch)? };
    let headers = || {
        let catalog = caller.catalog();
        let latest = resolve(caller, &catalog, name).unwrap_or(tool);
        mirrored_headers(caller, latest, params, dispatch)
    };
    let mut renamed = params.clone();
    renamed.set("name", &tool.item.own_name);
    let outgoing = Outgoing {
        server: &tool.item.source.server,
        method: "tools/call",
        params: renamed,
        headers: &headers,
        needs_task: tool.needs_task,
        is_allowed: &is_allowed,
    };
    let explain = |failure: Failure| match check() {
        Err(refusal) if !failure.may_have_run && failure.problem.cause == Cause::Stopped => refusal,
        _ => failed(server, &failure),
    };
    let reply = relay::send(caller, outgoing).await.map_err(explain)?;
    Ok(resources::publish_links(caller, &tool.item.source, reply.map_err(Refusal::Protocol)?))
}

/// A catalog that has `name` if any server does. A name with a prefix waits for that server
/// alone; a bare one could be anybody's.
pub async fn catalog_with(caller: &Caller, name: &str) -> Result<Arc<Catalog>, Refusal> {
    let servers = caller.servers();
    let mut owners: Vec<_> =
        servers.iter().filter(|server| could_name(&server.name, name)).collect();
    if owners.is_empty() {
        return Ok(caller.settled_catalog(|_| true).await);
    }
    owners.retain(|server| server.schemas(caller.client.abilities).is_none());
    for server in owners {
        let lease = caller.gateway().pool.lease(server, &caller.requester()).await;
        lease.map_err(|problem| failed(server, &problem.into()))?;
    }
    Ok(caller.catalog())
}

fn usable<'a>(
    caller: &Caller,
    catalog: &'a Catalog,
    name: &str,
    dispatch: Option<&Dispatch>,
) -> Result<&'a Tool, Refusal> {
    let tool = resolve(caller, catalog, name)?;
    tool.refusal.as_ref().map_or(Ok(()), |reason| Err(forbidden(tool, reason)))?;
    dispatch.map_or(Ok(()), |dispatch| dispatch.check(tool))?;
    Ok(tool)
}

fn resolve<'a>(caller: &Caller, catalog: &'a Catalog, name: &str) -> Result<&'a Tool, Refusal> {
    let tools = catalog.tools();
    Err(Refusal::NoSuchTool(match tools.look_up(name) {
        Lookup::Found(tool) => return Ok(tool),
        Lookup::Ambiguous(names) => {
            format!("Several servers have `{name}`. Use one of: {}.", names.join(", "))
        }
        Lookup::Unknown => {
            let disabled =
                catalog.config.servers.iter().find(|it| !it.enabled && could_name(&it.name, name));
            let advice = match (disabled, &tools.near(name)[..]) {
                (Some(server), _) => format!("The server `{}` is disabled.", server.name),
                (None, []) => find::advice(caller, catalog),
                (None, near) => format!("Did you mean {}?", near.join(" or ")),
            };
            format!("Unknown tool `{name:.200}`. {advice}")
        }
    }))
}

fn forbidden(tool: &Tool, reason: &str) -> Refusal {
    Refusal::NoSuchTool(format!("The tool `{}` cannot be used: {reason}.", tool.item.name))
}

fn mirrored_headers(
    caller: &Caller,
    tool: &Tool,
    params: &Object,
    dispatch: Option<&Dispatch>,
) -> HeaderMap {
    let mut mirrored = HeaderMap::new();
    if let (Some(sent), None) = (&caller.headers, dispatch) {
        for (name, value) in sent.iter() {
            if name.as_str().starts_with(headers::PARAMETER_PREFIX) {
                mirrored.append(name, value.clone());
            }
        }
    }
    for (name, value) in tool.mirrored.iter().filter_map(|it| it.header_for(params)) {
        mirrored.insert(name, value);
    }
    mirrored
}

fn failed(server: &Server, failure: &Failure) -> Refusal {
    Refusal::Failed(relay::explain(server, failure))
}

impl From<Refusal> for RpcError {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::NoSuchTool(text) => Self::invalid_params(text),
            Refusal::Failed(text) => Self::internal(text),
            Refusal::Protocol(error) => error,
        }
    }
}
