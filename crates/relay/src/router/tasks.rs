//! Tasks of either generation, routed by their ids to the servers that made them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use gateway_mcp::protocol::extension;
use gateway_mcp::wire::{Json, Object, Reply, RpcError};
use http::HeaderMap;
use tokio::time::timeout;

use super::Caller;
use super::relay::{self, Outgoing};
use crate::upstream::{Exchange, Lease, Link, Server};

/// How long a server is kept up for a task that states no lifetime, and for any task.
const DEFAULT_LIFETIME: Duration = Duration::from_hours(1);
const MAX_LIFETIME: Duration = Duration::from_hours(24);
const LIST_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_LISTED: usize = 10_000;

#[derive(Clone)]
pub struct TaskRoute {
    pub server: Arc<Server>,
    /// What the server calls it.
    pub own_id: String,
}

/// Whether the gateway runs a task on behalf of a host that did not ask for one.
pub fn is_run_for_host(outgoing: &Outgoing, lease: &Lease) -> bool {
    outgoing.needs_task && !lease.link.version.is_modern() && outgoing.params.get("task").is_none()
}

/// If `reply` announces such a task, the request for its result.
pub fn await_result(
    outgoing: &Outgoing,
    lease: &Lease,
    caller: &Caller,
    reply: &Reply,
) -> Option<Exchange> {
    let result = reply.as_ref().ok().filter(|_| is_run_for_host(outgoing, lease))?;
    let params = Object::new().with("taskId", result.at(&["task", "taskId"])?);
    Some(lease.link.connection.open("tasks/result", params, Some(caller.host.id), HeaderMap::new()))
}

/// If `result` announces a task, remembers whose it is and keeps that server up for it.
pub fn publish(caller: &Caller, lease: Lease, result: Json) -> Json {
    if !result.mentions("taskId") {
        return result;
    }
    let mut fields = result.object().unwrap_or_default();
    let is_modern = fields.text("resultType").as_deref() == Some("task");
    let task = if is_modern { fields.clone() } else { fields.child("task") };
    let Some(own_id) = task.text("taskId") else { return result };
    let id = remember(caller, lease.server(), &own_id);

    let lifetime =
        task.get("ttlMs").or(task.get("ttl")).and_then(Json::decode).map(Duration::from_millis);
    tokio::spawn(async move {
        let lifetime = lifetime.unwrap_or(DEFAULT_LIFETIME).min(MAX_LIFETIME);
        let _ = timeout(lifetime, lease.link.connection.closing.cancelled()).await;
        drop(lease);
    });
    match (id == own_id, is_modern) {
        (true, _) => return result,
        (false, true) => fields.set("taskId", id),
        (false, false) => fields.edit_child("task", |task| task.set("taskId", id)),
    }
    fields.into()
}

/// The id that the host gets: the server's own, unless another server has already used it.
fn remember(caller: &Caller, server: &Arc<Server>, own_id: &str) -> String {
    let gateway = caller.gateway();
    let host = caller.host.identity();
    let earlier = gateway.tasks.get(&(host, own_id.into()));
    let is_used = earlier.is_some_and(|it| it.server.name != server.name);
    let id = if is_used { format!("{}/{own_id}", server.name) } else { own_id.into() };
    let route = TaskRoute { server: server.clone(), own_id: own_id.into() };
    gateway.tasks.insert((host, id.clone()), route);
    gateway.taken_tasks.insert((server.name.clone(), own_id.into()), ());
    id
}

/// A task outlives a gateway, so an id that no host has had from us goes to the one server with
/// tasks.
pub fn route_of(caller: &Caller, id: &str) -> Result<TaskRoute, RpcError> {
    let known = caller.gateway().tasks.get(&(caller.host.identity(), id.into()));
    let presumed = || {
        let catalog = caller.catalog();
        let mut candidates = catalog.whole_sources().filter(|source| {
            source.schemas.capabilities.at(&["extensions", extension::TASKS]).is_some()
        });
        let only = candidates.next().filter(|_| candidates.next().is_none())?;
        let route = TaskRoute { server: only.server.clone(), own_id: id.into() };
        let is_taken =
            caller.gateway().taken_tasks.contains_key(&(only.server.name.clone(), id.into()));
        (caller.client.version.is_modern() && !is_taken).then_some(route)
    };
    known.or_else(presumed).ok_or_else(|| RpcError::invalid_params(format!("Unknown task: {id}")))
}

pub async fn forward(caller: &Caller, method: &str, mut params: Object) -> Reply {
    let id =
        params.text("taskId").ok_or_else(|| RpcError::invalid_params("`taskId` is missing"))?;
    let id = id.into_owned();
    let TaskRoute { server, own_id } = route_of(caller, &id)?;
    params.set("taskId", &own_id);
    let result = relay::request(caller, &server, method, params).await?;
    Ok(if id == own_id { result } else { result.edited(|it| it.update("taskId", |_| id.into())) })
}

/// Only this host's own servers are asked: a shared one would list other hosts' tasks.
pub async fn list(caller: &Caller) -> Reply {
    let mut links = caller.gateway().pool.links_of(caller.host.identity());
    links.retain(|(_, link)| link.offers(&["tasks", "list"]));
    let lists: Vec<_> = links.iter().map(|(server, link)| list_of(caller, server, link)).collect();
    Ok(Object::new().with("tasks", Json::array_of(join_all(lists).await.concat())).into())
}

async fn list_of(caller: &Caller, server: &Arc<Server>, link: &Link) -> Vec<Json> {
    let (mut tasks, mut cursor) = (Vec::new(), None);
    let paging = async {
        while tasks.len() < MAX_LISTED {
            let asking = link.ask("tasks/list", Object::new().with_some("cursor", cursor.take()));
            let page = asking.reply().await.ok()?.ok()?;
            tasks.extend(page.get("tasks")?.items());
            cursor = Some(page.get("nextCursor").filter(|cursor| !cursor.is_null())?);
        }
        Some(())
    };
    let _ = timeout(LIST_TIMEOUT, paging).await;
    let rename = |id: &Json| remember(caller, server, &id.text().unwrap_or_default()).into();
    tasks.iter().map(|task| task.edited(|task| task.update("taskId", rename))).collect()
}
