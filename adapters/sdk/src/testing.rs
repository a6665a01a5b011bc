//! Drives an adapter in an ordinary `cargo test`, with the test playing both host and agent.

use crate::{
    Action, Adapter, Answer, Command, Connection, Detail, Effect, Environment, Event, Frame,
    Frames, Input, Note, Operation, ProcessExit, Product, Program, Report, Request, Result, RunId,
    SessionRequest, Source, Turn, Value, Wrapper, json,
};

/// The run that [`Harness::command`] speaks for.
pub const RUN: RunId = 1;

/// An adapter, a clock, and the effects that the test has not yet taken.
pub struct Harness<A> {
    pub effects: Vec<Effect>,
    pub notes: Vec<Note>,
    pub now_ms: u64,
    connection: Connection<A>,
    last_command: u64,
}

impl<A: Adapter> Default for Harness<A> {
    fn default() -> Self {
        Self::new(environment())
    }
}

impl<A: Adapter> Harness<A> {
    pub fn new(environment: Environment) -> Self {
        let connection = Connection::new(environment);
        let (effects, notes) = Default::default();
        Self { effects, notes, now_ms: 1_800_000_000_000, connection, last_command: 0 }
    }

    pub fn input(&mut self, input: Input) {
        self.effects.extend(self.connection.handle(self.now_ms, input));
        self.notes.extend(self.connection.take_notes().into_iter().map(|(_, note)| note));
    }

    pub fn set_wrapper(&mut self, wrapper: Wrapper) {
        self.connection.set_wrapper(Some(wrapper));
    }

    /// Gives the next command its detail.
    pub fn with(&mut self, detail: Detail) -> &mut Self {
        self.connection.set_detail(Some(detail));
        self
    }

    /// Sends a command of [`RUN`], and returns its id.
    pub fn command(&mut self, action: Action) -> u64 {
        self.command_of(Some(RUN), action)
    }

    pub fn command_of(&mut self, run: Option<RunId>, action: Action) -> u64 {
        self.last_command += 1;
        self.input(Input::Command(Command { id: self.last_command, run, action }));
        self.last_command
    }

    pub fn prompt(&mut self, text: &str) -> u64 {
        self.command(Action::Prompt(Turn { text: text.into(), goal: false, extra: String::new() }))
    }

    /// The agent prints a line.
    pub fn line(&mut self, line: impl ToString) {
        self.frame(Source::Stdout, line);
    }

    pub fn frame(&mut self, source: Source, text: impl ToString) {
        self.input(Input::Frames(Frames { source, frames: vec![Frame::Text(text.to_string())] }));
    }

    pub fn complete(&mut self, request: u64, result: Result<Product>) {
        self.input(Input::Completed((request, result)));
    }

    pub fn exit(&mut self, code: i32) {
        let description = format!("exited with status {code}");
        self.input(Input::Exited(ProcessExit { code: Some(code), description }));
    }

    /// Takes the oldest effect that `pick` accepts.
    pub fn take<T>(&mut self, mut pick: impl FnMut(&Effect) -> Option<T>) -> Option<T> {
        let mut effects = self.effects.iter().enumerate();
        let (index, found) = effects.find_map(|(index, effect)| Some((index, pick(effect)?)))?;
        self.effects.remove(index);
        Some(found)
    }

    /// Takes a command's answer, if it has come.
    pub fn answer(&mut self, command: u64) -> Option<Result<Answer>> {
        self.take(|effect| match effect {
            Effect::Reply((id, result)) if *id == command => Some(result.clone()),
            _ => None,
        })
    }

    /// Takes the oldest line of JSON that was written to the agent.
    pub fn written(&mut self) -> Option<Value> {
        self.take(|effect| match effect {
            Effect::WriteLine(line) => json::parse(line),
            _ => None,
        })
    }

    /// Takes the oldest request that is not a timer.
    pub fn request(&mut self) -> Option<Request> {
        self.take(|effect| match effect {
            Effect::Request(Request { operation: Operation::Sleep(_), .. }) => None,
            Effect::Request(request) => Some(request.clone()),
            _ => None,
        })
    }

    /// Takes the oldest timer. Completing it lets its time pass.
    pub fn timer(&mut self) -> Option<u64> {
        self.take(|effect| match effect {
            Effect::Request(Request { id, operation: Operation::Sleep(_) }) => Some(*id),
            _ => None,
        })
    }

    /// Takes every event.
    pub fn events(&mut self) -> Vec<Event> {
        let event = |effect: &Effect| match effect {
            Effect::Emit((_, event)) => Some(event.clone()),
            _ => None,
        };
        std::iter::from_fn(|| self.take(event)).collect()
    }

    /// Takes every report.
    pub fn reports(&mut self) -> Vec<Report> {
        let reports = self.notes.extract_if(.., |note| matches!(note, Note::Report(_)));
        let report = |note| match note {
            Note::Report((_, report)) => Some(report),
            _ => None,
        };
        reports.filter_map(report).collect()
    }
}

/// A Linux machine on which the agent is installed.
pub fn environment() -> Environment {
    let program =
        Program { path: "/usr/bin/agent".into(), label: "path".into(), files: Vec::new() };
    Environment {
        backend: "agent".into(),
        program: Some(program),
        os: "linux".into(),
        home: "/home/user".into(),
        data_directory: "/home/user/data".into(),
        paths: Vec::new(),
        port: 4000,
        secret: "secret".into(),
        nonce: "nonce".into(),
        extra: String::new(),
    }
}

/// A new session in `/workspace` that may write.
pub fn session_request() -> SessionRequest {
    SessionRequest {
        thread_id: None,
        cwd: "/workspace".into(),
        title: "test".into(),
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
