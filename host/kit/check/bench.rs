//! A host that performs nothing. It runs an adapter in the real sandbox under its real grants,
//! sends only what the real host could send, and holds the adapter to the interface's rules.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};

use super::script::{Act, Asked, Cue};
use crate::connection::Grants;
use crate::plugins::wasm::{Compiled, Guest};
use crate::plugins::wit::{self, Action, Answer, Effect, FailureCode, Input, Operation, Product};

/// How many requests and timers in a row are served to an adapter that owes an answer.
const MAX_SERVINGS: usize = 64;
/// An adapter that starts its agent again this often would do so for ever.
const MAX_RESTARTS: usize = 32;

pub struct Bench<'a> {
    pub guest: Guest,
    grants: &'a Grants,
    now_ms: u64,
    /// By id, from 1.
    pub commands: Vec<Sent>,
    runs: BTreeMap<u64, Run>,
    /// Those that are open, oldest first.
    requests: Vec<(Asked, Operation)>,
    process: Process,
    /// The real host would have failed all open commands, and dropped the adapter.
    is_closed: bool,
}

pub struct Sent {
    /// The line of its cue. `None` for one that the bench added.
    pub line: Option<usize>,
    pub action: Action,
    pub answer: Option<Result<Answer, wit::Failure>>,
    run: Option<u64>,
}

#[derive(Default)]
struct Run {
    is_open: bool,
    /// The `prompt` that has been neither answered nor stopped.
    turn: Option<u64>,
    was_prompted: bool,
    is_cancelled: bool,
    is_released: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Process {
    None,
    Running,
    /// The adapter has closed its input, or killed it.
    Ending,
}

impl<'a> Bench<'a> {
    pub async fn new(
        compiled: &Compiled,
        environment: &wit::Environment,
        grants: &'a Grants,
    ) -> Result<Self> {
        Ok(Self {
            guest: Guest::new(compiled, environment).await?,
            grants,
            now_ms: 0,
            commands: Vec::new(),
            runs: BTreeMap::new(),
            requests: Vec::new(),
            process: Process::None,
            is_closed: false,
        })
    }

    /// False if it could not happen now, such as a frame with no process, and was left out.
    pub async fn play(&mut self, cue: &Cue) -> Result<bool> {
        self.now_ms = self.now_ms.max(cue.now_ms);
        let input = match cue.act.clone() {
            Act::Command(run, action) => self.command(Some(cue.line), run, action),
            Act::Frame(stream, frame) => {
                let source = match stream {
                    None => (self.process != Process::None).then_some(wit::Source::Stdout),
                    Some(asked) => {
                        self.find(&asked).map(|at| wit::Source::EventStream(self.requests[at].0.id))
                    }
                };
                source.map(|source| Input::Frames(wit::Frames { source, frames: vec![frame] }))
            }
            Act::Complete(asked, result) => self
                .find(&asked)
                .map(|at| Input::Completed((self.requests.remove(at).0.id, result))),
            Act::Exit(exit) => (self.process != Process::None).then_some(Input::Exited(exit)),
            Act::Serve => self.serve(false),
            Act::Raw(input) => Some(input),
        };
        self.feed_with(input, cue.detail.clone()).await
    }

    /// Where frames can come from now.
    pub fn sources(&self) -> Vec<Option<Asked>> {
        let streams = self
            .requests
            .iter()
            .filter(|(_, operation)| matches!(operation, Operation::EventStream(_)));
        streams.map(|(asked, _)| Some(asked.clone())).chain([None]).collect()
    }

    /// Sends a command that a later host might, which must be refused.
    pub async fn send_unknown(&mut self, unknown: wit::Extension) -> Result<()> {
        let input = self.command(None, None, Action::Other(unknown));
        if self.feed(input).await? {
            let answer = self.commands.last().and_then(|sent| sent.answer.as_ref());
            ensure!(
                matches!(answer, Some(Err(wit::Failure { code: FailureCode::Unsupported, .. }))),
                "it did not refuse an unknown command with the code `unsupported`"
            );
        }
        Ok(())
    }

    /// Does what the host does when a caller cancels every run.
    pub async fn cancel(&mut self) -> Result<()> {
        for run in self.runs.keys().copied().collect::<Vec<_>>() {
            if self.runs[&run].was_prompted {
                let input = self.command(None, Some(run), Action::Stop(wit::StopScope::Everything));
                self.feed(input).await?;
            }
            self.runs.entry(run).or_default().is_cancelled = true;
        }
        Ok(())
    }

    /// Ends the process, as often as the adapter starts it again.
    pub async fn crash(&mut self) -> Result<()> {
        for _ in 0..MAX_RESTARTS {
            let exit =
                wit::ProcessExit { code: Some(1), description: "exited with status 1".into() };
            if !self.feed((self.process != Process::None).then_some(Input::Exited(exit))).await? {
                return Ok(());
            }
        }
        bail!("it starts the agent again whenever that exits, without end")
    }

    /// Brings the conversation to an end, as the host's deadlines would. Every command has then
    /// had one outcome: the adapter's answer, or the closing of the connection.
    pub async fn finish(&mut self) -> Result<()> {
        self.drain().await?;
        self.cancel().await?;
        self.drain().await?;
        for run in self.runs.keys().copied().collect::<Vec<_>>() {
            let input = self.command(None, Some(run), Action::Release);
            self.feed(input).await?;
        }
        self.drain().await?;
        let is_released = |run| {
            let mut commands = self.commands.iter();
            commands.any(|sent| {
                sent.run == run && sent.action == Action::Release && sent.answer.is_some()
            })
        };
        if let Some(sent) = self.unanswered().find(|sent| is_released(sent.run)) {
            bail!("it released a run, and never answered its {}", sent.name());
        }
        self.crash().await
    }

    /// Serves requests and lets time pass, while a command waits for that.
    async fn drain(&mut self) -> Result<()> {
        for _ in 0..MAX_SERVINGS {
            let Some(name) = self.unanswered().next().map(Sent::name) else { break };
            let input = self.serve(true);
            if !self.feed(input).await? {
                match self.process {
                    Process::Running => break,
                    Process::Ending => self.crash().await?,
                    Process::None => {
                        bail!("its {name} hangs: no process or request is left to answer it")
                    }
                }
            }
        }
        Ok(())
    }

    fn unanswered(&self) -> impl Iterator<Item = &Sent> {
        self.commands.iter().filter(|sent| sent.answer.is_none() && !self.is_closed)
    }

    fn command(&mut self, line: Option<usize>, run: Option<u64>, action: Action) -> Option<Input> {
        let id = self.commands.len() as u64 + 1;
        if let Some(run) = run {
            let (is_new, state) =
                (!self.runs.contains_key(&run), self.runs.entry(run).or_default());
            let is_possible = match action {
                Action::Open(_) => is_new,
                _ if !state.is_open || state.is_released => false,
                Action::Release => true,
                _ if state.is_cancelled => false,
                Action::Prompt(_) | Action::Settle => state.turn.is_none(),
                _ => true,
            };
            is_possible.then_some(())?;
            state.is_released |= action == Action::Release;
            if matches!(action, Action::Prompt(_)) {
                (state.turn, state.was_prompted) = (Some(id), true);
            }
        }
        self.commands.push(Sent { line, action: action.clone(), answer: None, run });
        Some(Input::Command(wit::Command { id, run, action }))
    }

    fn find(&self, wanted: &Asked) -> Option<usize> {
        let open = || self.requests.iter().map(|(asked, _)| asked);
        open()
            .position(|asked| asked == wanted)
            .or_else(|| open().position(|asked| asked.gist == wanted.gist))
    }

    fn serve(&mut self, may_wait: bool) -> Option<Input> {
        let delay = |operation: &Operation| match operation {
            Operation::Sleep(milliseconds) => Some(*milliseconds),
            _ => None,
        };
        let requests = self.requests.iter().map(|(_, operation)| delay(operation)).enumerate();
        let (at, delay) = requests
            .filter(|(_, delay)| may_wait || delay.is_none())
            .min_by_key(|(_, delay)| *delay)?;
        self.now_ms = self.now_ms.saturating_add(delay.unwrap_or_default());
        let (asked, operation) = self.requests.remove(at);
        let result = match operation {
            Operation::Sleep(_) | Operation::WriteFile(_) => Ok(Product::Done),
            Operation::Variable(_) | Operation::ReadFile(_) | Operation::ListDirectory(_) => {
                Err(FailureCode::NotFound.failure("there is no such thing"))
            }
            Operation::Http(_) | Operation::EventStream(_) => {
                Err(FailureCode::Unavailable.failure("connection refused"))
            }
            Operation::Permission(_) => {
                Ok(Product::Decision(wit::Decision::Deny("not now".into())))
            }
            Operation::Other(_) => Err(FailureCode::Unsupported.failure("that is unknown")),
        };
        Some(Input::Completed((asked.id, result)))
    }

    async fn feed(&mut self, input: Option<Input>) -> Result<bool> {
        self.feed_with(input, None).await
    }

    async fn feed_with(
        &mut self,
        input: Option<Input>,
        detail: Option<wit::Detail>,
    ) -> Result<bool> {
        let Some(input) = input.filter(|_| !self.is_closed) else { return Ok(false) };
        let has_exited = matches!(input, Input::Exited(_));
        if has_exited {
            self.process = Process::None;
        }
        self.guest.exchange().begin(detail);
        for effect in self.guest.handle(self.now_ms, &input).await? {
            self.judge(effect)?;
        }
        self.is_closed = has_exited && self.process == Process::None;
        Ok(true)
    }

    pub(super) fn judge(&mut self, effect: Effect) -> Result<()> {
        match effect {
            Effect::Reply((id, answer)) => self.take_answer(id, answer)?,
            Effect::Emit((run, _)) => self.check_run(run)?,
            Effect::Request(wit::Request { id, operation }) => {
                let is_new = self.requests.iter().all(|(asked, _)| asked.id != id);
                ensure!(is_new, "it gave the id {id} to two open requests");
                if let Operation::Permission(request) = &operation {
                    self.check_run(request.run)?;
                }
                self.requests.push((Asked::new(id, &operation), self.grants.check(operation)?));
            }
            Effect::Cancel(id) => self.requests.retain(|(asked, _)| asked.id != id),
            Effect::Spawn(process) => {
                self.grants.check_spawn(&process)?;
                ensure!(
                    self.process == Process::None,
                    "it started a second process beside the first"
                );
                self.process = Process::Running;
            }
            Effect::CloseStdin | Effect::Kill if self.process == Process::Running => {
                self.process = Process::Ending
            }
            Effect::CloseStdin | Effect::Kill | Effect::WriteLine(_) | Effect::Other(_) => {}
        }
        Ok(())
    }

    fn check_run(&self, run: u64) -> Result<()> {
        ensure!(
            self.runs.contains_key(&run),
            "it spoke for run {run}, which is not on its connection"
        );
        Ok(())
    }

    fn take_answer(&mut self, id: u64, answer: Result<Answer, wit::Failure>) -> Result<()> {
        let Some(sent) = self.commands.get_mut((id as usize).wrapping_sub(1)) else {
            bail!("it answered command {id}, which was never sent");
        };
        ensure!(sent.answer.is_none(), "it answered one {} twice", sent.name());
        let is_fitting = answer.as_ref().map_or(true, |answer| fits(&sent.action, answer));
        ensure!(is_fitting, "it gave the wrong kind of answer to {}", sent.name());
        if let Some(run) = sent.run.and_then(|run| self.runs.get_mut(&run)) {
            run.is_open |= matches!(answer, Ok(Answer::Opened(_)));
            if run.turn == Some(id) || matches!(sent.action, Action::Stop(_)) && answer.is_ok() {
                run.turn = None;
            }
        }
        sent.answer = Some(answer);
        Ok(())
    }
}

impl Sent {
    /// The command's name, as in "`prompt`".
    pub fn name(&self) -> String {
        let action = serde_json::json!(self.action);
        let name = action.as_object().and_then(|case| case.keys().next()).map(String::as_str);
        format!("`{}`", name.or(action.as_str()).unwrap_or_default())
    }
}

fn fits(action: &Action, answer: &Answer) -> bool {
    match action {
        Action::Probe => matches!(answer, Answer::Probed(_)),
        Action::SetUp => matches!(answer, Answer::Text(_)),
        Action::ListSessions(_) => matches!(answer, Answer::Sessions(_)),
        Action::FindSession(_) => matches!(answer, Answer::Session(_)),
        Action::Open(_) => matches!(answer, Answer::Opened(_)),
        Action::Prompt(_) => matches!(answer, Answer::Outcome(_)),
        Action::Settle => matches!(answer, Answer::Outcome(_) | Answer::Done),
        Action::Inspect => matches!(answer, Answer::Inspection(_)),
        Action::Branch(_) => matches!(answer, Answer::Branch(_)),
        Action::Compact(_) => matches!(answer, Answer::Compaction(_)),
        Action::Control(_) => matches!(answer, Answer::Json(_)),
        Action::Steer(_) | Action::Stop(_) | Action::Refresh | Action::Release => {
            *answer == Answer::Done
        }
        Action::Other(_) => true,
    }
}
