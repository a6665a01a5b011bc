//! A conversation as the checker plays it: what the host and the agent do, in order.

use std::collections::HashMap;

use crate::kit::recorded::Recorded;
use crate::plugins::wit::{self, Action, Effect, Frame, Input, Operation, Source};

/// The run of a conversation that was not recorded.
const RUN: u64 = 1;
/// How many requests in a row an adapter gets answered after each command of such a conversation.
const SERVINGS: usize = 8;

pub struct Script {
    pub title: String,
    pub environment: wit::Environment,
    pub wrapper: Option<wit::Wrapper>,
    pub cues: Vec<Cue>,
}

#[derive(Clone)]
pub struct Cue {
    /// In the recording, or else among the cues.
    pub line: usize,
    pub now_ms: u64,
    pub act: Act,
    /// What goes beside a command.
    pub detail: Option<wit::Detail>,
}

#[derive(Clone)]
pub enum Act {
    Command(Option<u64>, Action),
    /// From standard output, or from the event stream of this request.
    Frame(Option<Asked>, Frame),
    Complete(Asked, Result<wit::Product, wit::Failure>),
    Exit(wit::ProcessExit),
    /// Answers the oldest request that is no timer, as an empty machine would.
    Serve,
    /// Goes to the adapter as it is.
    Raw(Input),
}

/// A request of the adapter. A disturbance shifts the ids, so it is also known by what it asks.
#[derive(Clone, PartialEq)]
pub struct Asked {
    pub id: u64,
    pub gist: String,
}

impl Asked {
    pub fn new(id: u64, operation: &Operation) -> Self {
        let gist = match operation {
            Operation::Sleep(milliseconds) => format!("sleep {milliseconds}"),
            Operation::Variable(name) => format!("variable {name}"),
            Operation::ReadFile(range) => format!("read {}", range.path),
            Operation::ListDirectory(path) => format!("list {path}"),
            Operation::WriteFile(content) => format!("write {}", content.path),
            Operation::Http(request) => format!("{} {}", request.method, request.path),
            Operation::EventStream(request) => format!("stream {}", request.path),
            Operation::Permission(request) => format!("permission {}", request.tool),
            Operation::Other(other) => format!("other {}", other.name),
        };
        Self { id, gist }
    }
}

impl Script {
    /// Batches of frames are taken apart, so that something can happen between any two.
    pub fn recorded(title: String, recording: Recorded) -> Self {
        let (mut requests, mut cues) = (HashMap::<u64, Asked>::new(), Vec::new());
        for (line, step) in recording.steps {
            let acts = match step.input {
                Input::Command(command) => vec![Act::Command(command.run, command.action)],
                Input::Frames(wit::Frames { source, frames }) => {
                    let stream = match source {
                        Source::EventStream(id) => requests.get(&id),
                        Source::Stdout | Source::Other(_) => None,
                    };
                    frames.into_iter().map(|frame| Act::Frame(stream.cloned(), frame)).collect()
                }
                Input::Completed((id, result)) => Vec::from_iter(
                    requests.get(&id).map(|asked| Act::Complete(asked.clone(), result)),
                ),
                Input::Exited(exit) => vec![Act::Exit(exit)],
                other @ Input::Other(_) => vec![Act::Raw(other)],
            };
            let cue = |act| Cue { line, now_ms: step.now_ms, act, detail: step.detail.clone() };
            cues.extend(acts.into_iter().map(cue));
            for effect in step.effects.iter().flatten() {
                if let Effect::Request(request) = effect {
                    requests.insert(request.id, Asked::new(request.id, &request.operation));
                }
            }
        }
        Self {
            title,
            environment: recording.header.environment,
            wrapper: recording.header.wrapper,
            cues,
        }
    }

    /// Every command, with an agent that starts and never says a word.
    pub fn silent(environment: &wit::Environment) -> Vec<Self> {
        // A caller can send any text as a thread id.
        let strange_id = || String::from("../../../no such/thread");
        let query = wit::SessionQuery {
            cwd: None,
            include_archived: false,
            limit: 20,
            extra: String::new(),
        };
        let prompt = || {
            Action::Prompt(wit::Turn { text: "Hello.".into(), goal: false, extra: String::new() })
        };
        let run = vec![
            Action::Open(session_request(None)),
            prompt(),
            Action::Refresh,
            Action::Steer("Go on.".into()),
            Action::Stop(wit::StopScope::Turn),
            prompt(),
            Action::Inspect,
            Action::Release,
        ];
        let upkeep = vec![
            Action::Open(session_request(Some(strange_id()))),
            Action::Branch(wit::BranchTarget::Latest),
            Action::Compact(None),
            Action::Release,
        ];
        let conversations = [
            ("probe", None, vec![Action::Probe]),
            ("set-up", None, vec![Action::SetUp]),
            ("list-sessions", None, vec![Action::ListSessions(query)]),
            ("find-session", None, vec![Action::FindSession(strange_id())]),
            ("a new session", Some(RUN), run),
            ("a resumed session", Some(RUN), upkeep),
        ];
        let script = |(title, run, actions): (&str, _, Vec<Action>)| {
            let served =
                |action| [Act::Command(run, action)].into_iter().chain(vec![Act::Serve; SERVINGS]);
            let acts = (1..).zip(actions.into_iter().flat_map(served));
            let cues = acts
                .map(|(line, act)| Cue { line, now_ms: 1_800_000_000_000, act, detail: None })
                .collect();
            Self {
                title: format!("{title} with a silent agent"),
                environment: environment.clone(),
                wrapper: None,
                cues,
            }
        };
        conversations.map(script).into()
    }
}

fn session_request(thread_id: Option<String>) -> wit::SessionRequest {
    wit::SessionRequest {
        thread_id,
        cwd: "/workspace".into(),
        title: "check".into(),
        mode: "build".into(),
        read_only: false,
        shell: true,
        interactive: false,
        trusted: false,
        maintenance: false,
        model: None,
        thought_level: None,
        allowed_tools: Vec::new(),
        denied_tools: Vec::new(),
        mcp_servers: Vec::new(),
        extra: String::new(),
    }
}
