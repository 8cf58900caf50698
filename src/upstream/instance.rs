//! One running copy of a server: started by its first caller, and owned by one task until it ends.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::backoff::Backoff;
use super::connection::QUEUE_LENGTH;
use super::handshake::Handshake;
use super::topics::{Following, Topic};
use super::transport::Connector;
use super::{Event, Link, Question, Schemas, Server};
use crate::problem::{Cause, Problem, Result};
use crate::protocol::Client;
use crate::sync::Lock;
use crate::wire::{Backlog, Notification, RpcError};

/// How long a server that has only been listed stays up, in case a call follows the search.
const LINGER: Duration = Duration::from_secs(2);
/// Notices of change that come within this time of each other cause one refresh.
const SETTLING_TIME: Duration = Duration::from_millis(25);
/// How long calls on an expired session get to learn that they were not delivered.
const EXPIRY_GRACE: Duration = Duration::from_millis(250);

/// The host that an instance belongs to, which gets what the server says outside any call.
pub trait Owner: Send + Sync {
    fn id(&self) -> u64;
    /// Whether it is the only host that this gateway will ever have.
    fn is_sole(&self) -> bool;
    fn backlog(&self) -> Arc<Backlog>;
    fn notify(&self, notification: Notification);
    fn ask(self: Arc<Self>, question: Question);
}

pub struct Instance {
    pub server: Arc<Server>,
    owner: Option<Arc<dyn Owner>>,
    /// Ends it for good.
    pub stop: CancellationToken,
    tasks: TaskTracker,
    state: Mutex<State>,
    /// Held for the whole of a run, so that two processes of it never overlap.
    turn: tokio::sync::Mutex<Backoff>,
    lists_changed: Notify,
}

struct State {
    phase: Phase,
    leases: usize,
    idle_since: Instant,
    /// Whether this run has served a call, and so may hold state.
    has_served: bool,
    followed: HashMap<Topic, Followed>,
    last_listener: u64,
}

enum Phase {
    Stopped,
    Starting(watch::Receiver<Option<Result<Arc<Link>>>>),
    Running(Arc<Link>),
}

#[derive(Default)]
struct Followed {
    listeners: HashMap<u64, Arc<dyn Fn(Notification) + Send + Sync>>,
    following: Option<Following>,
}

/// Keeps a server from being stopped as idle.
pub struct Lease {
    pub link: Arc<Link>,
    busy: Busy,
}

struct Busy(Arc<Instance>);

/// Delivers notifications on a topic until it is dropped, across restarts of the server.
pub struct Subscription {
    topic: Topic,
    listener: u64,
    busy: Busy,
}

impl Instance {
    pub fn new(
        server: Arc<Server>,
        owner: Option<Arc<dyn Owner>>,
        stop: CancellationToken,
        tasks: TaskTracker,
    ) -> Arc<Self> {
        let state = Mutex::new(State {
            phase: Phase::Stopped,
            leases: 0,
            idle_since: Instant::now(),
            has_served: false,
            followed: HashMap::new(),
            last_listener: 0,
        });
        let (turn, lists_changed) = Default::default();
        Arc::new(Self { server, owner, stop, tasks, state, turn, lists_changed })
    }

    /// The running server, started for `client()` if need be. Racing callers share one start,
    /// which goes on even if they all give up.
    pub async fn lease(self: &Arc<Self>, client: impl FnOnce() -> Arc<Client>) -> Result<Lease> {
        let busy = Busy::new(self);
        let mut starting = {
            let mut state = self.state.locked();
            match &state.phase {
                Phase::Running(link) if !link.connection.spent.is_cancelled() => {
                    return Ok(Lease { link: link.clone(), busy });
                }
                Phase::Starting(starting) => starting.clone(),
                Phase::Running(_) | Phase::Stopped => {
                    let (started, starting) = watch::channel(None);
                    (state.phase, state.has_served) = (Phase::Starting(starting.clone()), false);
                    self.tasks.spawn(self.clone().run(client(), started));
                    starting
                }
            }
        };
        let outcome = starting.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        Ok(Lease { link: outcome.unwrap_or_else(|| Err(stopped()))?, busy })
    }

    pub fn lease_if_running(self: &Arc<Self>) -> Option<Lease> {
        self.link().map(|link| Lease { link, busy: Busy::new(self) })
    }

    pub fn link(&self) -> Option<Arc<Link>> {
        match &self.state.locked().phase {
            Phase::Running(link) if !link.connection.spent.is_cancelled() => Some(link.clone()),
            _ => None,
        }
    }

    async fn run(
        self: Arc<Self>,
        client: Arc<Client>,
        started: watch::Sender<Option<Result<Arc<Link>>>>,
    ) {
        let mut backoff = self.turn.lock().await;
        let (unsolicited, events) = mpsc::channel(QUEUE_LENGTH);
        let (closing, tasks) = (CancellationToken::new(), TaskTracker::new());
        let life = async {
            backoff.wait().await;
            let launch = self.server.prepare()?;
            let connector = Connector {
                launch,
                unsolicited,
                host_backlog: self.owner.as_ref().map(|owner| owner.backlog()),
                closing: closing.clone(),
                tasks: tasks.clone(),
                stderr: Arc::default(),
            };
            let (link, _lists) = self.start(&connector, &client).await?;
            self.state.locked().phase = Phase::Running(link.clone());
            started.send_replace(Some(Ok(link.clone())));
            tokio::select! {
                () = self.until_idle(&link) => Ok(()),
                problem = until_lost(&link) => Err(problem),
                never = self.keep_lists_current(&link) => never,
            }
        };
        let ending = tokio::select! {
            biased;
            () = self.stop.cancelled() => Err(stopped()),
            ending = life => ending,
            never = self.attend(events) => never,
        };
        if let Err(mut problem) = ending {
            backoff.fail();
            problem.detail = self.server.config().redact(&problem.detail);
            tracing::info!(server = &*self.server.name, "{}", problem.detail);
            if started.borrow().is_none() {
                self.server.note_failure(&problem);
                self.state.locked().phase = Phase::Stopped;
                started.send_replace(Some(Err(problem)));
            }
        }
        closing.cancel();
        tasks.close();
        tasks.wait().await;
    }

    async fn start(
        &self,
        connector: &Connector,
        client: &Arc<Client>,
    ) -> Result<(Arc<Link>, Option<Following>)> {
        let (config, refused) = (self.server.config(), self.server.refused());
        let mut handshake = Handshake { connector, client, pinned: config.protocol, refused };
        let mut stage = "the handshake";
        let starting = async {
            let link = Arc::new(handshake.open().await?);
            stage = "`tools/list`";
            let (lists, schemas) = tokio::join!(Topic::Lists.follow(&link), Schemas::fetch(&link));
            Result::<_>::Ok((link, lists.ok(), schemas?))
        };
        let (link, lists, schemas) = timeout(config.start_timeout, starting).await.map_err(|_| {
            let (limit, words) = (humantime::format_duration(config.start_timeout), connector.last_words());
            let detail = format!("it did not answer {stage} within {limit}{words}");
            let hint = "Raise `startTimeout` if it is only slow; else check that it speaks MCP and awaits no input.";
            Problem::new(Cause::TimedOut, detail, hint)
        })??;
        self.server.learn(schemas, handshake.refused);
        let topics: Vec<_> = self.state.locked().followed.keys().cloned().collect();
        for topic in topics {
            let _ = self.follow(&topic, &link).await;
        }
        Ok((link, lists))
    }

    async fn follow(&self, topic: &Topic, link: &Arc<Link>) -> Result<(), RpcError> {
        let following = topic.follow(link).await?;
        if let Some(followed) = self.state.locked().followed.get_mut(topic) {
            followed.following = Some(following);
        }
        Ok(())
    }

    /// Passes on what the server says outside any call.
    async fn attend<Never>(&self, mut events: mpsc::Receiver<Event>) -> Never {
        while let Some(event) = events.recv().await {
            match (event, &self.owner) {
                (Event::Question(question), Some(owner)) => owner.clone().ask(question),
                (Event::Notification(notification), _) => self.announce(notification),
                _ => {}
            }
        }
        std::future::pending().await
    }

    fn announce(&self, notification: Notification) {
        if Topic::Lists.covers(&notification) {
            return self.lists_changed.notify_one();
        }
        let listeners: Vec<_> = (self.state.locked().followed.iter())
            .filter(|(topic, _)| topic.covers(&notification))
            .flat_map(|(_, followed)| followed.listeners.values().cloned())
            .collect();
        match &self.owner {
            Some(owner) if listeners.is_empty() => owner.notify(notification),
            _ => listeners.iter().for_each(|listener| listener(notification.clone())),
        }
    }

    async fn keep_lists_current<Never>(&self, link: &Link) -> Never {
        loop {
            self.lists_changed.notified().await;
            sleep(SETTLING_TIME).await;
            let _ = self.lists_changed.notified().now_or_never();
            let before = self.server.schemas(link.client.abilities);
            if let Ok(Ok(schemas)) =
                timeout(self.server.config().start_timeout, Schemas::fetch(link)).await
            {
                let is_idle_talk = before.is_some_and(|before| before.looks_like(&schemas));
                self.server.learn(schemas, None);
                // Some servers announce a change whenever they are listed.
                if is_idle_talk {
                    sleep(20 * SETTLING_TIME).await;
                }
            }
        }
    }

    /// Checks on a timer rather than after each call, which keeps it off the path of a call.
    async fn until_idle(&self, link: &Link) {
        loop {
            let next_look = {
                let state = self.state.locked();
                let given = self.server.config().idle_timeout;
                let limit = if state.has_served {
                    given
                } else {
                    Some(given.unwrap_or(LINGER).min(LINGER))
                };
                match limit.map(|limit| (limit, state.idle_since + limit)) {
                    Some((limit, _)) if state.leases > 0 => {
                        Instant::now() + limit.clamp(SETTLING_TIME, LINGER)
                    }
                    Some((_, deadline)) if deadline > Instant::now() => deadline,
                    // Under the lock, so that no caller takes a lease on it after this.
                    Some(_) => return link.connection.spent.cancel(),
                    None => Instant::now() + 30 * LINGER,
                }
            };
            sleep_until(next_look).await;
        }
    }
}

async fn until_lost(link: &Link) -> Problem {
    link.connection.spent.cancelled().await;
    let _ = timeout(EXPIRY_GRACE, link.connection.closing.cancelled()).await;
    link.connection.why_closed()
}

fn stopped() -> Problem {
    Problem::new(Cause::Stopped, "it was stopped", "Try again.")
}

impl Lease {
    pub fn server(&self) -> &Arc<Server> {
        &self.busy.0.server
    }

    /// Notes that the server is about to serve a call, after which it may hold state.
    pub fn note_call(&self) {
        self.busy.0.state.locked().has_served = true;
    }

    /// Reads the server's lists again, for one that may not have announced a change.
    pub async fn refresh(&self) {
        if let Ok(schemas) = Schemas::fetch(&self.link).await {
            self.server().learn(schemas, None);
        }
    }

    pub async fn subscribe(
        self,
        topic: Topic,
        listen: impl Fn(Notification) + Send + Sync + 'static,
    ) -> Result<Subscription, RpcError> {
        let instance = self.busy.0.clone();
        let (listener, is_first) = {
            let mut state = instance.state.locked();
            state.last_listener += 1;
            let listener = state.last_listener;
            let listeners = &mut state.followed.entry(topic.clone()).or_default().listeners;
            listeners.insert(listener, Arc::new(listen));
            (listener, listeners.len() == 1)
        };
        let subscription = Subscription { topic, listener, busy: self.busy };
        if is_first {
            instance.follow(&subscription.topic, &self.link).await?;
        }
        Ok(subscription)
    }
}

impl Busy {
    fn new(instance: &Arc<Instance>) -> Self {
        instance.state.locked().leases += 1;
        Self(instance.clone())
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let mut state = self.0.state.locked();
        (state.leases, state.idle_since) = (state.leases - 1, Instant::now());
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.busy.0.state.locked().followed.retain(|topic, followed| {
            if *topic == self.topic {
                followed.listeners.remove(&self.listener);
            }
            !followed.listeners.is_empty()
        });
    }
}
