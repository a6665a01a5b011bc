//! An adapter for the agent in `agent.py`. To drive yours, change [`Frame`], what is written to
//! the agent, and `adapter.toml`. The trait [`Adapter`] lists what else an adapter can offer.

use std::rc::Rc;

use adapter_sdk::{
    Access, Adapter, Decision, Event, Host, Opened, Outcome, PermissionRequest, Probed, Result,
    RunId, SessionRequest, Source, StopScope, Turn, Usage, Watched, json, version,
};
use serde::Deserialize;

adapter_sdk::export!(Agent);

/// A line of the agent's output. Serde holds all of a line to find its tag, so where lines run
/// to megabytes, read the tag first, and then a struct for that kind.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Frame {
    Ready(Greeting),
    Tool { id: String, path: String },
    ToolDone { id: String, failed: bool, output: String },
    Usage { input: u64, output: u64 },
    Done { text: String },
    Aborted,
    Error { message: String },
}

#[derive(Clone, Deserialize)]
struct Greeting {
    version: String,
    session: String,
}

/// One process of the agent. The host makes one for each run.
pub struct Agent {
    host: Host,
    state: Watched<State>,
}

#[derive(Default)]
struct State {
    greeting: Option<Greeting>,
    /// The run whose turn is in progress.
    working_for: Option<RunId>,
    /// How the last turn ended.
    outcome: Option<Outcome>,
    usage: Usage,
}

impl Adapter for Agent {
    fn new(host: Host) -> Self {
        Self { host, state: Watched::default() }
    }

    fn frame(self: &Rc<Self>, _: &Source, text: &str) {
        // Agents print warnings, and gain new events. Neither may spoil a run.
        let Some(frame) = json::parse(text) else { return };
        match (frame, self.state.read(|state| state.working_for)) {
            (Frame::Ready(greeting), _) => {
                self.state.update(|state| state.greeting = Some(greeting));
            }
            (_, None) => {}
            (Frame::Tool { id, path }, Some(run)) => {
                self.host.emit(run, Event::tool_started(&id, "write", Some(path.clone())));
                self.host.tool_input(run, &id, "write", &json!({"path": path}).to_string());
                self.host.detach(self.clone().ask_to_write(run, path));
            }
            (Frame::ToolDone { id, failed, output }, Some(run)) => {
                self.host.tool_ended(run, &id, failed, &output);
            }
            (Frame::Usage { input, output }, Some(run)) => self.count(run, input, output),
            (Frame::Done { text }, _) => self.end_turn(Outcome::succeeded(text)),
            (Frame::Aborted, _) => self.end_turn(Outcome::stopped()),
            (Frame::Error { message }, _) => self.end_turn(Outcome::failed(message)),
        }
    }

    async fn probe(self: Rc<Self>) -> Result<Probed> {
        let greeting = self.start(&self.host.environment().data_directory, Vec::new()).await?;
        Ok(Probed::new(Some(greeting.version)))
    }

    async fn open(self: Rc<Self>, _: RunId, request: SessionRequest) -> Result<Opened> {
        let arguments = request.thread_id.map_or(Vec::new(), |id| vec!["--resume".into(), id]);
        Ok(Opened::new(self.start(&request.cwd, arguments).await?.session))
    }

    async fn prompt(self: Rc<Self>, run: RunId, turn: Turn) -> Result<Outcome> {
        self.state.update(|state| (state.working_for, state.outcome) = (Some(run), None));
        self.host.write_line(json!({"type": "prompt", "text": turn.text}));
        // If the agent dies first, the host fails the run with the cause.
        Ok(self.state.until(|state| state.outcome.clone()).await)
    }

    async fn stop(self: Rc<Self>, _: RunId, _: StopScope) -> Result<()> {
        // A stop can come just after the turn has ended.
        if self.state.read(|state| state.working_for.is_some()) {
            self.host.write_line(json!({"type": "abort"}));
        }
        self.state.until(|state| state.working_for.is_none().then_some(())).await;
        Ok(())
    }
}

impl Agent {
    async fn start(&self, cwd: &str, arguments: Vec<String>) -> Result<Greeting> {
        self.host.spawn(cwd, arguments, &[])?;
        let greeting = self.state.until(|state| state.greeting.clone()).await;
        version::known_major("agent.py", &greeting.version, &[1])?;
        Ok(greeting)
    }

    /// The adapter only describes the request. The host's policy, or a person, decides.
    async fn ask_to_write(self: Rc<Self>, run: RunId, path: String) {
        let request = PermissionRequest::new(run, "write", Access::Write(vec![path]));
        self.host.write_line(match self.host.ask(request).await {
            Decision::Deny(reason) => json!({"type": "decision", "allow": false, "reason": reason}),
            _ => json!({"type": "decision", "allow": true}),
        });
    }

    /// The host takes the run's totals, not the last request's figures.
    fn count(&self, run: RunId, input_tokens: u64, output_tokens: u64) {
        let total_tokens = input_tokens.saturating_add(output_tokens);
        let more =
            Usage { total_tokens, input_tokens, output_tokens, model_requests: 1, ..Usage::NONE };
        self.state.update(|state| state.usage.add(&more));
        self.host.emit(run, Event::Usage(self.state.read(|state| state.usage.clone())));
    }

    fn end_turn(&self, outcome: Outcome) {
        self.state.update(|state| (state.working_for, state.outcome) = (None, Some(outcome)));
    }
}
