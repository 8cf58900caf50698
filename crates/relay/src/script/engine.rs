//! The process that runs one script in QuickJS, which has no files, network or timers.

use std::cell::{Cell, RefCell};
use std::io::{self, Write};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use gateway_mcp::wire::Json;
use rquickjs::context::EvalOptions;
use rquickjs::function::Opt;
use rquickjs::{CaughtError, Coerced, Context, Ctx, Exception, Function, Promise, Runtime, Value};

use super::{Answer, Event};

/// Time spent waiting for tools does not count.
const MAX_RUNNING_TIME: Duration = Duration::from_secs(5);
const MAX_MEMORY_BYTES: usize = 64 << 20;
const MAX_CALLS: usize = 200;
/// Arguments leave the engine's heap, so they need a limit of their own.
const MAX_SENT_BYTES: usize = 64 << 20;
const MAX_RETURNED_BYTES: usize = 1 << 20;
const MAX_STACK_BYTES: usize = 1 << 20;

const TICK: Duration = Duration::from_millis(10);

static IS_WAITING: AtomicBool = AtomicBool::new(false);

/// The functions that resolve and reject each call's promise, until it is answered.
type Promises<'js> = Rc<RefCell<Vec<Option<(Function<'js>, Function<'js>)>>>>;

pub fn serve() -> ! {
    // Reading all the while keeps the gateway from blocking on a script that is busy.
    let (sender, lines) = mpsc::channel();
    thread::spawn(move || {
        io::stdin().lines().map_while(Result::ok).try_for_each(|it| sender.send(it))
    });
    let source: String = receive(&lines).unwrap_or_default();
    let engine = thread::Builder::new().stack_size(4 * MAX_STACK_BYTES);
    engine.spawn(move || end(run(&source, &lines))).expect("there is a thread to be had");
    let mut running = Duration::ZERO;
    while running < MAX_RUNNING_TIME {
        thread::sleep(TICK);
        running += if IS_WAITING.load(Relaxed) { Duration::ZERO } else { TICK };
    }
    end(Err(format!("it ran for more than {} s", MAX_RUNNING_TIME.as_secs())))
}

fn receive<T: serde::de::DeserializeOwned>(lines: &mpsc::Receiver<String>) -> Option<T> {
    IS_WAITING.store(true, Relaxed);
    let line = lines.recv().ok();
    IS_WAITING.store(false, Relaxed);
    serde_json::from_str(&line?).ok()
}

fn tell(event: &Event) {
    let line = serde_json::to_string(event).expect("it serializes") + "\n";
    let _ = io::stdout().write_all(line.as_bytes());
}

fn end(outcome: Result<String, String>) -> ! {
    tell(&Event::Ended(outcome));
    std::process::exit(0)
}

fn run(source: &str, lines: &mpsc::Receiver<String>) -> Result<String, String> {
    let runtime = Runtime::new().map_err(|error| error.to_string())?;
    runtime.set_memory_limit(MAX_MEMORY_BYTES);
    runtime.set_max_stack_size(MAX_STACK_BYTES);
    Context::full(&runtime).map_err(|error| error.to_string())?.with(|context| {
        let promises = Promises::default();
        let outcome = drive(&context, source, &promises, lines);
        let outcome = outcome.map_err(|error| explain(CaughtError::from_error(&context, error)));
        // The engine cannot see these references, and would take them for leaks.
        promises.take();
        outcome
    })
}

fn drive<'js>(
    context: &Ctx<'js>,
    source: &str,
    promises: &Promises<'js>,
    lines: &mpsc::Receiver<String>,
) -> rquickjs::Result<String> {
    context.globals().set("call", call_function(context, promises.clone())?)?;
    let mut options = EvalOptions::default();
    (options.strict, options.filename) = (false, Some("script".into()));
    let whole: Promise =
        context.eval_with_options(format!("(async () => {{{source}\n}})()"), options)?;
    loop {
        match whole.finish() {
            Err(rquickjs::Error::WouldBlock) => {}
            returned => return returned_text(context, returned?),
        }
        let is_awaiting = promises.borrow().iter().any(Option::is_some);
        let Some(Answer { number, outcome }) = is_awaiting.then(|| receive(lines)).flatten() else {
            let reason = "it waits for a promise that nothing will settle";
            return Err(Exception::throw_message(context, reason));
        };
        let (resolve, reject) =
            promises.borrow_mut()[number].take().expect("each is answered once");
        match outcome {
            Ok(result) => resolve.call::<_, ()>((context.json_parse(result.raw())?,))?,
            Err(reason) => reject.call((Exception::from_message(context.clone(), &reason)?,))?,
        }
    }
}

fn call_function<'js>(
    context: &Ctx<'js>,
    promises: Promises<'js>,
) -> rquickjs::Result<Function<'js>> {
    let sent = Cell::new(0);
    let call = move |context: Ctx<'js>, tool: Coerced<String>, arguments: Opt<Value<'js>>| {
        let arguments = arguments.0.map(|it| context.json_stringify(it)).transpose()?.flatten();
        let arguments = arguments.map_or(Ok("{}".into()), |it| it.to_string())?;
        sent.set(sent.get() + tool.len() + arguments.len());
        let number = promises.borrow().len();
        if number >= MAX_CALLS || sent.get() > MAX_SENT_BYTES {
            let mebibytes = MAX_SENT_BYTES >> 20;
            let limit =
                format!("a script may make {MAX_CALLS} calls, with {mebibytes} MiB of arguments");
            return Err(Exception::throw_range(&context, &limit));
        }
        let (promise, resolve, reject) = context.promise()?;
        promises.borrow_mut().push(Some((resolve, reject)));
        tell(&Event::Calls { number, tool: tool.0, arguments });
        Ok(promise)
    };
    Function::new(context.clone(), call)
}

fn explain(error: CaughtError) -> String {
    let text = match error {
        // With no memory left to make an error, the engine throws `null`.
        CaughtError::Value(value) if value.is_null() => return out_of_memory(),
        CaughtError::Value(value) => value.get().map(|Coerced(text)| text).unwrap_or_default(),
        other => other.to_string(),
    };
    if text.contains("out of memory") {
        out_of_memory()
    } else {
        format!("{:.2000}", text.trim_end())
    }
}

fn out_of_memory() -> String {
    format!("it used more than {} MiB of memory", MAX_MEMORY_BYTES >> 20)
}

fn returned_text<'js>(context: &Ctx<'js>, value: Value<'js>) -> rquickjs::Result<String> {
    // By way of JSON, a string that was cut within a character still has a text.
    let json = context.json_stringify(value)?.map(|it| it.to_string()).transpose()?;
    let text = match json.and_then(|json| Json::parse(json.into()).ok()) {
        Some(json) => json.text().unwrap_or_else(|| json.raw().into()).into_owned(),
        None => "The script returned nothing.".into(),
    };
    if text.len() > MAX_RETURNED_BYTES {
        return Err(Exception::throw_range(context, "it returned more than 1 MiB"));
    }
    Ok(text)
}
