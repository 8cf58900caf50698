//! Questions that cross generations.
//!
//! A legacy server asks in the middle of a call and waits. A modern one ends the call with
//! `input_required` and is called again with the answers. Each way is turned into the other here.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::try_join_all;
use gateway_base::sync::Lock;
use gateway_mcp::protocol::{self, headers, meta, translate};
use gateway_mcp::wire::{Json, Object, Reply, RpcError};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::Caller;
use super::relay::{Call, Outgoing, client_for};
use crate::upstream::{Identity, Question};

const STATE_PREFIX: &str = "gateway:";
const MAX_PARKED_CALLS: usize = 1024;
const MAX_ROUNDS: u32 = 32;
/// A server that asks nothing and only wants to be called again is not called in a tight loop.
const EMPTY_ROUND_PAUSE: Duration = Duration::from_millis(100);

/// Legacy calls that wait while a modern host finds an answer, by their `requestState`.
#[derive(Default)]
pub struct ParkedCalls(Mutex<HashMap<String, Parked>>);

struct Parked {
    call: Call,
    question: Question,
    binding: Binding,
    _expiry: AbortOnDropHandle<()>,
}

/// Only the same request from the same host may resume a call.
type Binding = (Identity, String);

fn binding(caller: &Caller, outgoing: &Outgoing) -> Binding {
    let subject = headers::subject(outgoing.method, &outgoing.params).unwrap_or_default();
    (caller.host.identity(), format!("{} {} {subject}", outgoing.server.name, outgoing.method))
}

/// Holds a legacy server's call, and gives its question to the modern host as a result.
pub fn park(caller: &Caller, outgoing: &Outgoing, call: Call, question: Question) -> Reply {
    let gateway = caller.gateway().clone();
    if !matches!(outgoing.method, "tools/call" | "prompts/get" | "resources/read") {
        return Err(RpcError::internal(format!(
            "The server may not ask during {}",
            outgoing.method
        )));
    } else if gateway.parked.0.locked().len() >= MAX_PARKED_CALLS {
        return Err(RpcError::internal("Too many calls are waiting for an answer"));
    }
    let state = format!("{STATE_PREFIX}{}", protocol::unguessable());
    let request = &question.request;
    let result =
        translate::input_required([(&*request.method, request.params.clone())], Some(&state));
    let (lifetime, key) = (outgoing.server.config().timeout, state.clone());
    let _expiry = AbortOnDropHandle::new(tokio::spawn(async move {
        sleep(lifetime).await;
        let _expired = gateway.parked.0.locked().remove(&key);
    }));
    let parked = Parked { call, question, binding: binding(caller, outgoing), _expiry };
    caller.gateway().parked.0.locked().insert(state, parked);
    Ok(result)
}

/// If this request is the retry of a parked call: that call, with its question answered, or
/// else what to tell the host instead.
pub fn resume(caller: &Caller, outgoing: &Outgoing) -> Option<Result<Call, Reply>> {
    let state = outgoing.params.text("requestState").filter(|it| it.starts_with(STATE_PREFIX))?;
    let parked = {
        let mut parked = caller.gateway().parked.0.locked();
        let is_bound =
            parked.get(&*state).is_some_and(|it| it.binding == binding(caller, outgoing));
        is_bound.then(|| parked.remove(&*state)).flatten()
    };
    let Some(Parked { call, question, .. }) = parked else {
        // A server that is itself a gateway has states of the same form.
        let schemas = outgoing.server.schemas(caller.client.abilities);
        let is_ours = schemas.is_none_or(|schemas| !schemas.version.is_modern());
        let refusal = "`requestState` has expired or was already used. Make the call afresh.";
        return is_ours.then(|| Err(Err(RpcError::invalid_params(refusal))));
    };
    call.exchange.report_progress_as(outgoing.params.child("_meta").remove(meta::PROGRESS_TOKEN));
    Some(match outgoing.params.child("inputResponses").remove(&translate::question_key(0)) {
        Some(answer) => {
            question.answer(Ok(answer));
            Ok(call)
        }
        None => Err(park(caller, outgoing, call, question)),
    })
}

/// A legacy server's demand that the user visit some pages first, for a modern host. Once the
/// user has declined, the error stands.
pub fn required_visits(caller: &Caller, outgoing: &Outgoing, error: &RpcError) -> Option<Json> {
    let answers = outgoing.params.child("inputResponses");
    let is_accepted = |answer: &Json| answer.get("action") == Some("accept".into());
    let may_ask = caller.client.abilities.contains(protocol::Abilities::URL_ELICITATION)
        && answers.iter().all(|(_, answer)| is_accepted(answer));
    translate::required_visits(error).filter(|_| may_ask)
}

/// Puts a modern server's questions to a legacy host, and gives the parameters of the retry.
pub async fn answer(
    caller: &Caller,
    outgoing: &Outgoing<'_>,
    (questions, state): (Object, Option<Json>),
    round: u32,
) -> Result<Object, RpcError> {
    if round > MAX_ROUNDS {
        return Err(RpcError::internal(format!(
            "The server still wants input after {MAX_ROUNDS} rounds"
        )));
    } else if questions.is_empty() {
        sleep(EMPTY_ROUND_PAUSE * round).await;
    }
    let client = client_for(caller, outgoing.server);
    let mut asking = Vec::new();
    for (key, question) in questions.iter() {
        let question = question.object().unwrap_or_default();
        let method = question.text("method").unwrap_or_default().into_owned();
        let params = translate::legacy_question(question.child("params"));
        client.check_can_answer(&method, &params).map_err(|refusal| unanswered(&refusal))?;
        asking.push(async move {
            caller.host.request(&caller.sink, &method, params).await.map(|it| (key, it))
        });
    }
    let answers = timeout(outgoing.server.config().max_timeout, try_join_all(asking)).await;
    let answers = answers.unwrap_or_else(|_| Err(RpcError::internal("It took too long")));
    let answers = answers.map_err(|error| unanswered(&error))?;
    let responses =
        answers.into_iter().fold(Object::new(), |all, (key, answer)| all.with(&key, answer));
    let responses = Some(responses).filter(|responses| !responses.is_empty());
    Ok(outgoing
        .params
        .clone()
        .with_some("inputResponses", responses)
        .with_some("requestState", state))
}

fn unanswered(error: &RpcError) -> RpcError {
    RpcError::internal(format!("The server asked for input that the host did not give: {error}"))
}
