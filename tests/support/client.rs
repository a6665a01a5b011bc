//! An MCP client for one bridge process.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::{Json, PATIENCE, eventually_some, is_terminal, merged, within};

/// How long a dropped bridge gets to leave by itself.
const EXIT_GRACE: Duration = Duration::from_secs(5);

/// A running server. Tools are named without `agent-`, and a `run` is any of its snapshots.
pub struct Bridge {
    /// The result of `initialize`, or null if none was sent.
    pub greeting: Value,
    child: Mutex<Child>,
    stdin: Mutex<Option<ChildStdin>>,
    inbox: Arc<Mutex<Inbox>>,
    next_id: AtomicU64,
}

/// A tool result with `isError`.
#[derive(Debug)]
pub struct Refusal {
    pub code: String,
    pub message: String,
}

/// A request that has been sent.
pub struct Pending {
    pub id: u64,
    description: String,
    reply: Receiver<Value>,
}

#[derive(Default)]
struct Inbox {
    awaited: HashMap<u64, Sender<Value>>,
    unsolicited: Vec<Value>,
    closed: bool,
}

impl Bridge {
    /// Starts the server and shakes hands.
    pub fn connect(command: Command) -> Self {
        let mut bridge = Self::spawn(command);
        bridge.greeting = bridge.initialize("2025-11-25");
        bridge
    }

    /// Starts the server and sends nothing.
    pub fn spawn(mut command: Command) -> Self {
        let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = started.unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let (stdin, stdout) = (child.stdin.take(), child.stdout.take().expect("stdout is piped"));
        let inbox = Arc::<Mutex<Inbox>>::default();
        let reader_inbox = inbox.clone();
        thread::spawn(move || read_messages(stdout, &reader_inbox));
        let (child, stdin) = (Mutex::new(child), Mutex::new(stdin));
        Self { greeting: Value::Null, child, stdin, inbox, next_id: AtomicU64::new(1) }
    }

    pub fn initialize(&self, version: &str) -> Value {
        let client = json!({"name": "bridge-tests", "version": "1"});
        let params = json!({"protocolVersion": version, "capabilities": {}, "clientInfo": client});
        let greeting = self.request("initialize", params);
        self.notify("notifications/initialized", json!({}));
        greeting
    }

    /// A server that has gone shows in the missing reply, not here.
    pub fn send_bytes(&self, bytes: &[u8]) {
        if let Some(stdin) = &mut *lock(&self.stdin) {
            let _ = stdin.write_all(bytes);
        }
    }

    pub fn notify(&self, method: &str, params: Value) {
        let message = json!({"jsonrpc": "2.0", "method": method, "params": params});
        self.send_bytes(format!("{message}\n").as_bytes());
    }

    pub fn send(&self, method: &str, params: Value) -> Pending {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (sender, reply) = channel();
        let mut inbox = lock(&self.inbox);
        if !inbox.closed {
            inbox.awaited.insert(id, sender);
        }
        drop(inbox);
        let line = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        let line = format!("{line}\n");
        self.send_bytes(line.as_bytes());
        Pending { id, description: line.chars().take(400).collect(), reply }
    }

    #[track_caller]
    pub fn request(&self, method: &str, params: Value) -> Value {
        self.send(method, params).result()
    }

    /// Notifications, requests, replies that nobody awaited and, as strings, lines that were not JSON.
    pub fn unsolicited(&self) -> Vec<Value> {
        lock(&self.inbox).unsolicited.clone()
    }

    pub fn begin_call(&self, tool: &str, arguments: Value) -> Pending {
        self.send("tools/call", json!({"name": format!("agent-{tool}"), "arguments": arguments}))
    }

    #[track_caller]
    pub fn try_call(&self, tool: &str, arguments: Value) -> Result<Value, Refusal> {
        self.begin_call(tool, arguments).outcome()
    }

    #[track_caller]
    pub fn call(&self, tool: &str, arguments: Value) -> Value {
        self.begin_call(tool, arguments).success()
    }

    /// Checks that the call is refused with this code, and gives the message.
    #[track_caller]
    pub fn refused(&self, tool: &str, arguments: Value, code: &str) -> String {
        let pending = self.begin_call(tool, arguments);
        match pending.outcome() {
            Err(refusal) if refusal.code == code => refusal.message,
            other => panic!("expected {code} for {}got {other:?}", pending.description),
        }
    }

    /// Calls a tool that takes a `runId`.
    #[track_caller]
    pub fn call_on(&self, tool: &str, run: &Value, arguments: Value) -> Value {
        self.call(tool, merged(json!({"runId": run["runId"]}), arguments))
    }

    #[track_caller]
    pub fn refused_on(&self, tool: &str, run: &Value, arguments: Value, code: &str) -> String {
        self.refused(tool, merged(json!({"runId": run["runId"]}), arguments), code)
    }

    #[track_caller]
    pub fn control(&self, run: &Value, action: &str, arguments: Value) -> Value {
        self.call_on("control", run, merged(json!({"action": action}), arguments))
    }

    /// Cancels the run and waits for its end.
    #[track_caller]
    pub fn cancel(&self, run: &Value) -> Value {
        self.finish(&self.control(run, "cancel", json!({})))
    }

    /// The run as it is now.
    #[track_caller]
    pub fn snapshot(&self, run: &Value) -> Value {
        self.call_on("wait", run, json!({"timeoutMs": 0}))
    }

    /// Follows revisions up to the first snapshot that meets the condition.
    #[track_caller]
    pub fn until(&self, run: &Value, condition: impl Fn(&Value) -> bool) -> Value {
        let (mut run, deadline) = (run.clone(), Instant::now() + PATIENCE);
        while !condition(&run) {
            assert!(!is_terminal(&run), "the run ended too soon: {run}");
            assert!(Instant::now() < deadline, "the run is stuck: {run}");
            let arguments = json!({"afterRevision": run["revision"], "timeoutMs": 20_000});
            run = self.call_on("wait", &run, arguments);
        }
        run
    }

    #[track_caller]
    pub fn until_status(&self, run: &Value, status: &str) -> Value {
        self.until(run, |run| run["status"] == status)
    }

    /// Waits until a queued run knows what blocks it.
    #[track_caller]
    pub fn until_blocked(&self, run: &Value) -> Value {
        self.until(run, |run| !run["resourceLease"]["blockers"][0].is_null())
    }

    #[track_caller]
    pub fn finish(&self, run: &Value) -> Value {
        self.until(run, is_terminal)
    }

    /// All the events that are kept.
    #[track_caller]
    pub fn events(&self, run: &Value) -> Vec<Value> {
        let (mut events, mut after) = (Vec::new(), json!(0));
        loop {
            let arguments = json!({"afterSeq": after, "maxEvents": 30, "refresh": false});
            let page = self.call_on("observe", run, arguments);
            events.extend_from_slice(page["events"].items());
            if page["hasMoreEvents"] != true {
                return events;
            }
            after = page["nextSeq"].clone();
        }
    }

    /// Checks that events of these types came in this order, with any others between.
    #[track_caller]
    pub fn assert_events(&self, run: &Value, expected: &[&str]) {
        let types = Value::from(self.events(run)).column("type");
        let mut rest = types.iter();
        for name in expected {
            assert!(rest.any(|seen| seen == name), "no {name} in its place in {}", json!(types));
        }
    }

    /// The result, read page by page.
    #[track_caller]
    pub fn whole_result(&self, run: &Value) -> String {
        let (mut text, mut offset) = (String::new(), 0);
        loop {
            let arguments = json!({"resultOffset": offset, "resultChars": 12_000, "maxEvents": 1});
            let page = self.call_on("observe", run, arguments);
            text += page["result"].text();
            offset += page["result"].text().chars().count();
            if page["resultTruncated"] != true {
                return text;
            }
        }
    }

    pub fn pid(&self) -> u32 {
        lock(&self.child).id()
    }

    pub fn close_stdin(&self) {
        lock(&self.stdin).take();
    }

    #[track_caller]
    pub fn await_exit(&self) -> ExitStatus {
        eventually_some("the bridge exits", || self.exit_status())
    }

    /// Ends the server as a polite client does.
    #[track_caller]
    pub fn stop(&self) -> ExitStatus {
        self.close_stdin();
        self.await_exit()
    }

    /// Sends SIGKILL and reaps the server.
    pub fn kill(&self) {
        let mut child = lock(&self.child);
        child.kill().and_then(|()| child.wait()).expect("a child can be killed");
    }

    fn exit_status(&self) -> Option<ExitStatus> {
        lock(&self.child).try_wait().expect("a child can be waited for")
    }
}

impl Drop for Bridge {
    fn drop(&mut self) {
        self.close_stdin();
        within(EXIT_GRACE, || self.exit_status());
        self.kill();
    }
}

impl Pending {
    /// The whole JSON-RPC reply, or nothing if the server went away first.
    #[track_caller]
    pub fn reply(&self) -> Option<Value> {
        match self.reply.recv_timeout(PATIENCE) {
            Err(RecvTimeoutError::Timeout) => panic!("no reply to {}", self.description),
            received => received.ok(),
        }
    }

    /// The reply, if it has come already.
    pub fn reply_so_far(&self) -> Option<Value> {
        self.reply.try_recv().ok()
    }

    #[track_caller]
    pub fn result(&self) -> Value {
        let Some(mut reply) = self.reply() else {
            panic!("the server went away during {}", self.description);
        };
        assert!(reply["error"].is_null(), "{reply} in reply to {}", self.description);
        reply["result"].take()
    }

    /// A tool's answer, checked for the form that every answer has.
    #[track_caller]
    pub fn outcome(&self) -> Result<Value, Refusal> {
        let result = self.result();
        let text = result["content"][0]["text"].text();
        if result["isError"] != true {
            let parsed: Value = serde_json::from_str(text).expect("a result's text is JSON");
            assert_eq!(parsed, result["structuredContent"], "text and structure differ");
            return Ok(parsed);
        }
        assert!(result["structuredContent"].is_null(), "an error with structure: {result}");
        let parts = text.strip_prefix("[agent-error:").and_then(|rest| rest.split_once("] "));
        let Some((code, message)) = parts else { panic!("an error without a code: {text}") };
        Err(Refusal { code: code.into(), message: message.into() })
    }

    #[track_caller]
    pub fn success(&self) -> Value {
        match self.outcome() {
            Ok(value) => value,
            Err(refusal) => panic!("{refusal:?} in reply to {}", self.description),
        }
    }
}

fn read_messages(stdout: ChildStdout, inbox: &Mutex<Inbox>) {
    for line in BufReader::new(stdout).lines().map_while(Result::ok) {
        let message = serde_json::from_str(&line).unwrap_or(Value::String(line));
        let mut inbox = lock(inbox);
        let id = message["id"].as_u64().filter(|_| message["method"].is_null());
        match id.and_then(|id| inbox.awaited.remove(&id)) {
            Some(sender) => drop(sender.send(message)),
            None => inbox.unsolicited.push(message),
        }
    }
    let mut inbox = lock(inbox);
    inbox.closed = true;
    inbox.awaited.clear();
}

/// A failed test still has to clean up.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
