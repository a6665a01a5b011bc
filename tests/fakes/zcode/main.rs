//! A stand-in for `zcode app-server`, as strict as ZCode's schemas and with its known traps.
//!
//! It is a small real agent: it asks the scripted model that its provider configuration names,
//! runs the tools, and keeps its sessions under `$HOME`. Every line that it is sent goes to
//! `~/.zcode/cli/log/received.jsonl`, and every breach of a schema to `refused.log` beside it.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `FAKE_ZCODE_GENERATION` | `old`, `new` (the default), or `future`, which has dropped `session/*`. |
//! | `FAKE_ZCODE_DESKTOP` | It is an Electron executable, and needs a bundle to run. |
//! | `FAKE_ZCODE_IGNORES_STOP` | `session/stop` does nothing, as in one released build. |

mod goal;
mod history;
mod jobs;
mod mcp;
mod methods;
mod providers;
mod schema;
mod session;
mod shell;
mod store;
mod tools;
mod turn;
mod wire;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc::channel;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{env, io, thread};

use serde_json::{Value, json};

use crate::wire::Fault;

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(message) => {
            eprintln!("{message}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), String> {
    let mut arguments = env::args().skip(1);
    let desktop = is_set("FAKE_ZCODE_DESKTOP");
    if desktop && !is_set("ELECTRON_RUN_AS_NODE") {
        return Err("cannot open a window".into());
    }
    if desktop && !arguments.next().is_some_and(|bundle| Path::new(&bundle).is_file()) {
        return Err("Cannot find module".into());
    }
    match arguments.next().as_deref() {
        Some("--version") => println!("0.16.5"),
        Some("app-server") if desktop && is_new() && !has_catalogue() => {
            return Err("找不到 Built-in Provider Config".into());
        }
        Some("app-server") if is_set("ZCODE_MODEL") => return Err("Model config is missing".into()),
        Some("app-server") => serve(),
        other => return Err(format!("unknown command {other:?}")),
    }
    Ok(())
}

fn has_catalogue() -> bool {
    let catalogue = env::var_os("ZCODE_BUILTIN_PROVIDER_CONFIG_FILE");
    catalogue.is_some_and(|path| Path::new(&path).is_file())
        && is_set("ZCODE_PERSONAL_PROVIDER_CONFIG_FILE")
}

fn serve() {
    wire::notify("startup/storageState", json!({"schemaVersion": 1, "phase": "ready"}));
    // Requests run one at a time, so a client that holds back an answer deadlocks.
    let (queue, queued) = channel::<Value>();
    thread::spawn(move || queued.into_iter().for_each(|request| perform(&request)));
    for line in io::stdin().lines().map_while(Result::ok) {
        store::log("received.jsonl", &line);
        let Some(frame) = read_frame(&line) else { continue };
        match frame["method"].as_str() {
            None => wire::take_answer(frame),
            Some("session/stop" | "v4/command") => perform(&frame),
            Some(_) => queue.send(frame).expect("the worker lives"),
        }
    }
    session::loaded().iter().for_each(|session| session.end_all_work());
}

fn read_frame(line: &str) -> Option<Value> {
    let refuse = |id: &str, code: i64, message: &str| {
        wire::reply(&json!(id), Err(Fault::breach(code, message)));
        None
    };
    // ZCode corrupts a character that straddles two chunks. That is rare, so it is made certain.
    let Some(frame) = serde_json::from_str(line).ok().filter(|_| line.is_ascii()) else {
        return refuse("parse-error", -32700, "not JSON in ASCII");
    };
    match schema::check_envelope(&frame) {
        Ok(()) => Some(frame),
        Err(problem) => refuse("invalid-message", -32600, &problem),
    }
}

fn perform(request: &Value) {
    let (method, params) = (text(&request["method"]), &request["params"]);
    let result = schema::check_params(method, params);
    wire::reply(&request["id"], result.and_then(|()| methods::perform(method, params)));
}

fn is_new() -> bool {
    env::var("FAKE_ZCODE_GENERATION").map_or(true, |generation| generation != "old")
}

fn is_future() -> bool {
    env::var("FAKE_ZCODE_GENERATION").is_ok_and(|generation| generation == "future")
}

fn is_set(variable: &str) -> bool {
    env::var_os(variable).is_some()
}

fn home() -> PathBuf {
    env::var_os("HOME").expect("HOME is set").into()
}

fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).expect("it is after 1970").as_millis() as u64
}

fn new_id(kind: &str) -> String {
    format!("{kind}_{:016x}", fastrand::u64(..))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
