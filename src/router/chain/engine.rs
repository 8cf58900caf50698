//! One script in QuickJS, on a thread of its own. The engine has no files, network or timers.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rquickjs::context::EvalOptions;
use rquickjs::function::Opt;
use rquickjs::{CaughtError, Coerced, Context, Ctx, Exception, Function, Promise, Runtime, Value};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::wire::Json;

/// Time spent waiting for tools does not count.
const MAX_RUNNING_TIME: Duration = Duration::from_secs(5);
const MAX_MEMORY_BYTES: usize = 64 << 20;
const MAX_CALLS: usize = 200;
/// Arguments leave the engine's heap, so they need a limit of their own.
const MAX_SENT_BYTES: usize = 64 << 20;
const MAX_RETURNED_BYTES: usize = 1 << 20;
const MAX_STACK_BYTES: usize = 1 << 20;

/// Dropping it stops the script.
pub struct Script {
    events: UnboundedReceiver<Event>,
    answers: mpsc::Sender<Answer>,
}

pub enum Event {
    Calls { number: usize, tool: String, arguments: String },
    Ended(Result<String, String>),
}

pub struct Answer {
    pub number: usize,
    pub outcome: Result<Json, String>,
}

/// The functions that resolve and reject each call's promise, until it is answered.
type Promises<'js> = Rc<RefCell<Vec<Option<(Function<'js>, Function<'js>)>>>>;

struct Engine {
    events: UnboundedSender<Event>,
    answers: mpsc::Receiver<Answer>,
    deadline: Rc<Cell<Instant>>,
}

impl Script {
    pub fn start(source: String) -> Self {
        let ((sender, events), (answers, receiver)) = (unbounded_channel(), mpsc::channel());
        let thread = std::thread::Builder::new().stack_size(4 * MAX_STACK_BYTES);
        // If there is no thread to be had, the closed channel says so.
        let _ = thread.spawn(move || {
            let deadline = Rc::new(Cell::new(Instant::now() + MAX_RUNNING_TIME));
            let engine = Engine { events: sender, answers: receiver, deadline };
            let _ = engine.events.send(Event::Ended(engine.run(&source)));
        });
        Self { events, answers }
    }

    pub async fn next(&mut self) -> Event {
        self.events.recv().await.unwrap_or_else(|| Event::Ended(Err("the engine stopped".into())))
    }

    pub fn answer(&self, answer: Answer) {
        let _ = self.answers.send(answer);
    }
}

impl Engine {
    fn run(&self, source: &str) -> Result<String, String> {
        let runtime = Runtime::new().map_err(|error| error.to_string())?;
        runtime.set_memory_limit(MAX_MEMORY_BYTES);
        runtime.set_max_stack_size(MAX_STACK_BYTES);
        let (deadline, events) = (self.deadline.clone(), self.events.clone());
        let must_stop = move || events.is_closed() || Instant::now() > deadline.get();
        runtime.set_interrupt_handler(Some(Box::new(must_stop)));
        Context::full(&runtime).map_err(|error| error.to_string())?.with(|context| {
            let promises = Promises::default();
            let outcome = self.drive(&context, source, &promises);
            let outcome =
                outcome.map_err(|error| self.explain(CaughtError::from_error(&context, error)));
            // The engine cannot see these references, and would take them for leaks.
            promises.take();
            outcome
        })
    }

    fn drive<'js>(
        &self,
        context: &Ctx<'js>,
        source: &str,
        promises: &Promises<'js>,
    ) -> rquickjs::Result<String> {
        context.globals().set("call", self.call_function(context, promises.clone())?)?;
        let mut options = EvalOptions::default();
        (options.strict, options.filename) = (false, Some("script".into()));
        let whole: Promise =
            context.eval_with_options(format!("(async () => {{{source}\n}})()"), options)?;
        loop {
            match whole.finish() {
                Err(rquickjs::Error::WouldBlock) if !self.is_late() => {}
                returned => return returned_text(context, returned?),
            }
            let (began, is_awaiting) =
                (Instant::now(), promises.borrow().iter().any(Option::is_some));
            let Some(Answer { number, outcome }) =
                is_awaiting.then(|| self.answers.recv().ok()).flatten()
            else {
                return Err(Exception::throw_message(
                    context,
                    "it waits for a promise that nothing will settle",
                ));
            };
            self.deadline.set(self.deadline.get() + began.elapsed());
            let (resolve, reject) =
                promises.borrow_mut()[number].take().expect("each is answered once");
            match outcome {
                Ok(result) => resolve.call::<_, ()>((context.json_parse(result.raw())?,))?,
                Err(reason) => {
                    reject.call((Exception::from_message(context.clone(), &reason)?,))?
                }
            }
        }
    }

    fn call_function<'js>(
        &self,
        context: &Ctx<'js>,
        promises: Promises<'js>,
    ) -> rquickjs::Result<Function<'js>> {
        let (events, sent) = (self.events.clone(), Cell::new(0));
        let call = move |context: Ctx<'js>, tool: Coerced<String>, arguments: Opt<Value<'js>>| {
            let arguments = arguments.0.map(|it| context.json_stringify(it)).transpose()?.flatten();
            let arguments = arguments.map_or(Ok("{}".into()), |it| it.to_string())?;
            sent.set(sent.get() + tool.len() + arguments.len());
            let number = promises.borrow().len();
            if number >= MAX_CALLS || sent.get() > MAX_SENT_BYTES {
                let limit = format!(
                    "a script may make {MAX_CALLS} calls, with {} MiB of arguments",
                    MAX_SENT_BYTES >> 20
                );
                return Err(Exception::throw_range(&context, &limit));
            }
            let (promise, resolve, reject) = context.promise()?;
            promises.borrow_mut().push(Some((resolve, reject)));
            let _ = events.send(Event::Calls { number, tool: tool.0, arguments });
            Ok(promise)
        };
        Function::new(context.clone(), call)
    }

    fn is_late(&self) -> bool {
        Instant::now() > self.deadline.get()
    }

    fn explain(&self, error: CaughtError) -> String {
        let text = error.to_string();
        match error {
            _ if self.is_late() => format!("it ran for more than {} s", MAX_RUNNING_TIME.as_secs()),
            // With no memory left to make an error, the engine throws `null`.
            CaughtError::Value(value) if value.is_null() => out_of_memory(),
            _ if text.contains("out of memory") => out_of_memory(),
            CaughtError::Value(value) => {
                value.get::<Coerced<String>>().map_or(text, |it| format!("{:.2000}", it.0))
            }
            _ => format!("{:.2000}", text.trim_end()),
        }
    }
}

fn out_of_memory() -> String {
    format!("it used more than {} MiB of memory", MAX_MEMORY_BYTES >> 20)
}

fn returned_text<'js>(context: &Ctx<'js>, value: Value<'js>) -> rquickjs::Result<String> {
    let text = match value.as_string() {
        Some(text) => Some(text.clone()),
        None => context.json_stringify(value)?,
    };
    let text = text.map_or(Ok("The script returned nothing.".into()), |it| it.to_string())?;
    if text.len() > MAX_RETURNED_BYTES {
        return Err(Exception::throw_range(context, "it returned more than 1 MiB"));
    }
    Ok(text)
}
