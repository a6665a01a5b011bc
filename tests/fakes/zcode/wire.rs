//! Replies, notifications, and the requests that ZCode makes of its client.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::{lock, schema, store, text};

/// ZCode waits 1 s. Less makes every test that holds a request meet its repeats.
const FIRST_REPEAT: Duration = Duration::from_millis(20);
pub const TICK: Duration = Duration::from_millis(5);

static LAST_ID: AtomicU64 = AtomicU64::new(0);
static AWAITED: Mutex<BTreeMap<String, Sender<Value>>> = Mutex::new(BTreeMap::new());

pub type Reply = Result<Value, Fault>;

pub struct Fault {
    pub code: i64,
    pub message: String,
}

impl Fault {
    pub fn new(code: i64, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    /// A fault that no correct client causes.
    pub fn breach(code: i64, message: &str) -> Self {
        store::log("refused.log", message);
        Self::new(code, message)
    }
}

/// Tells a piece of work to end.
#[derive(Clone, Default)]
pub struct Abort(Arc<AtomicBool>);

impl Abort {
    pub fn raise(&self) {
        self.0.store(true, Ordering::SeqCst);
    }

    pub fn is_raised(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }

    /// The receiver's next value, unless the work is aborted first.
    pub fn receive<T>(&self, receiver: &Receiver<T>) -> Option<T> {
        while !self.is_raised() {
            match receiver.recv_timeout(TICK) {
                Err(RecvTimeoutError::Timeout) => {}
                received => return received.ok(),
            }
        }
        None
    }
}

pub fn reply(id: &Value, reply: Reply) {
    write(&match reply {
        Ok(result) => json!({"id": id, "result": result}),
        Err(Fault { code, message }) => {
            let data = json!({"stack": "at secretFunction (zcode.cjs:1:1)"});
            json!({"id": id, "error": {"code": code, "message": message, "data": data}})
        }
    });
}

pub fn notify(method: &str, params: Value) {
    write(&json!({"method": method, "params": params}));
}

/// Asks the client. A request with a `requestId` is repeated until one copy is answered.
pub fn request(method: &str, params: &Value, abort: &Abort) -> Reply {
    let (sender, answers) = channel();
    let (mut interval, mut due) = (FIRST_REPEAT, Some(Instant::now()));
    while !abort.is_raised() {
        if due.is_some_and(|due| Instant::now() >= due) {
            let id = format!("server-{}", LAST_ID.fetch_add(1, Ordering::SeqCst) + 1);
            lock(&AWAITED).insert(id.clone(), sender.clone());
            write(&json!({"id": id, "method": method, "params": params}));
            due = params.get("requestId").map(|_| Instant::now() + interval);
            interval *= 2;
        }
        let Ok(mut answer) = answers.recv_timeout(TICK) else { continue };
        if let Some(code) = answer["error"]["code"].as_i64() {
            return Err(Fault::new(code, text(&answer["error"]["message"])));
        }
        return schema::check_answer(method, &answer["result"]).map(|()| answer["result"].take());
    }
    Err(Fault::new(-32021, "cancelled"))
}

pub fn take_answer(frame: Value) {
    if let Some(sender) = lock(&AWAITED).remove(text(&frame["id"])) {
        let _ = sender.send(frame);
    }
}

fn write(frame: &Value) {
    let _ = io::stdout().lock().write_all(format!("{frame}\n").as_bytes());
}
