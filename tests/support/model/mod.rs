//! A model server on loopback that answers as the prompt dictates, so real agents need no key.
//!
//! The newest user message with a script is in force, and the number of answers after it picks
//! the step. Each wire format has a file, and a row in [`FORMATS`].

mod anthropic;
mod direct;
mod gemini;
mod http;
mod openai;
mod responses;

use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use serde_json::{Value, json};

use crate::{Step, eventually, parse_script};

pub use direct::ask;

const FORMATS: &[Format] =
    &[anthropic::FORMAT, openai::FORMAT, direct::FORMAT, gemini::FORMAT, responses::FORMAT];

/// What a request without tools is answered: it asks for a title or a summary.
pub const SUMMARY: &str = "a summary";

/// As the `runId` of a scripted call, this stands for the last run id that the model was shown.
pub const LAST_RUN: &str = "the last run";

/// How one API is read and written.
struct Format {
    /// Part of the request's path.
    path: &'static str,
    conversation: fn(body: &Value) -> Vec<Message>,
    /// Writes the whole body of the answer. `serial` is unique, for making ids.
    answer: fn(step: &Step, serial: usize, output: &mut dyn Write) -> io::Result<()>,
}

/// What matters of a conversation. One `Answer` stands for all that one step produced.
enum Message {
    User(String),
    Answer,
    /// A request for a summary that offers tools all the same.
    Summarize,
}

/// A request that the model got.
#[derive(Clone, Debug)]
pub struct Request {
    pub path: String,
    pub body: Value,
    /// When the last byte of the answer was sent.
    pub answered: Option<Instant>,
}

pub struct Model {
    address: SocketAddr,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    requests: Mutex<Vec<Request>>,
    stopped: AtomicBool,
}

impl Model {
    /// Port 0 is any free port.
    pub fn serve(port: u16) -> Self {
        let listener = TcpListener::bind(("127.0.0.1", port)).expect("the port is free");
        let address = listener.local_addr().expect("a listener has an address");
        let state = Arc::<State>::default();
        let shared = state.clone();
        thread::spawn(move || {
            let running = |_: &TcpStream| !shared.stopped.load(Ordering::Relaxed);
            for stream in listener.incoming().flatten().take_while(running) {
                let state = shared.clone();
                // An error means that the agent hung up, as it does on a cancel.
                thread::spawn(move || state.serve(&stream).ok());
            }
        });
        Self { address, state }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The base URL, ending in `/v1`.
    pub fn url(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.state.requests.lock().expect("no panic holds the lock").clone()
    }

    /// The requests of agents' turns, without those for titles and summaries.
    pub fn turns(&self) -> Vec<Request> {
        self.requests().into_iter().filter(|request| offers_tools(&request.body)).collect()
    }

    #[track_caller]
    pub fn await_turns(&self, count: usize) {
        eventually(&format!("the model has {count} requests"), || self.turns().len() >= count);
    }

    /// All that the latest turn showed the model, scripts included, as JSON text.
    #[track_caller]
    pub fn last_seen(&self) -> String {
        self.turns().last().expect("the model was asked").body.to_string()
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.state.stopped.store(true, Ordering::Relaxed);
        // This wakes the listener.
        let _ = TcpStream::connect(self.address);
    }
}

impl State {
    fn serve(&self, mut stream: &TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let (path, body) = http::read_request(stream)?;
        if path.contains("/count_tokens") {
            return http::write_json(stream, 200, &json!({"input_tokens": 100}));
        }
        if path.starts_with("/missing") {
            return http::write_json(stream, 404, &json!({"error": "not found"}));
        }
        let Some(format) = FORMATS.iter().find(|format| path.contains(format.path)) else {
            let models = json!({"object": "list", "data": [{"id": "scripted", "object": "model"}]});
            return http::write_json(stream, 200, &models);
        };
        let body: Value = serde_json::from_slice(&body)?;
        let step = match offers_tools(&body) {
            true => with_run_id(next_step(&(format.conversation)(&body)), &body),
            false => Step::text(SUMMARY),
        };
        let mut requests = self.requests.lock().expect("no panic holds the lock");
        let serial = requests.len();
        requests.push(Request { path, body, answered: None });
        drop(requests);

        step.wait();
        if let Some(status) = step.status {
            let error = json!({"error": {"type": "scripted", "message": Step::FAILURE}});
            return match step.retry_after {
                Some(seconds) => http::write_refusal(stream, status, seconds, &error),
                None => http::write_json(stream, status, &error),
            };
        }
        http::write_head(stream, 200, "text/event-stream")?;
        (format.answer)(&step, serial, &mut stream)?;
        let now = Instant::now();
        self.requests.lock().expect("no panic holds the lock")[serial].answered = Some(now);
        Ok(())
    }
}

fn offers_tools(body: &Value) -> bool {
    // Codex puts them first in the conversation when it is in code mode.
    !body["tools"][0].is_null() || !body["input"][0]["tools"][0].is_null()
}

fn next_step(conversation: &[Message]) -> Step {
    let mut answers = 0;
    for message in conversation.iter().rev() {
        match message {
            Message::Answer => answers += 1,
            Message::Summarize => return Step::text(SUMMARY),
            // OpenCode 2 takes no summary without a heading of its template.
            Message::User(text) if text.contains("<template>\n## Objective") => {
                return Step::text(format!("## Objective\n- {SUMMARY}"));
            }
            Message::User(text) => match parse_script(text) {
                Some(steps) if answers < steps.len() => return steps[answers].clone(),
                Some(_) => break,
                None => {}
            },
        }
    }
    Step::text("done")
}

fn with_run_id(mut step: Step, body: &Value) -> Step {
    for call in step.calls.iter_mut().filter(|call| call.arguments["runId"] == LAST_RUN) {
        let shown = body.to_string();
        let mut words = shown.rsplit(|letter: char| !letter.is_alphanumeric() && letter != '_');
        let is_hex = |digits: &str| u128::from_str_radix(digits, 16).is_ok();
        let run_id = words.find(|word| word.strip_prefix("run_").is_some_and(is_hex));
        call.arguments["runId"] = run_id.into();
    }
    step
}

/// Content that is a string, or a list of parts with `text`.
fn text_of(content: &Value) -> String {
    match content {
        Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
        other => other.as_str().unwrap_or_default().to_owned(),
    }
}
