//! The effects that an adapter can ask of the host.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};
use std::pin::pin;
use std::rc::Rc;

use futures::FutureExt;
use futures::executor::LocalSpawner;
use futures::future::{Either, LocalBoxFuture, Shared, select};
use futures::task::LocalSpawnExt;

use crate::calls::OnDrop;
use crate::{
    Attachment, Calls, Decision, Effect, Entry, Environment, Event, Failure, FileContent,
    FileRange, HttpRequest, HttpResponse, Note, Operation, PermissionRequest, Process, ProcessExit,
    Product, Program, Request, Result, RunId, SessionDetails, Source, Watched, Wrapper,
};

/// The least time between two `alive` events of a run.
const ALIVE_INTERVAL_MS: u64 = 1000;
/// How much of a program's output [`Host::output`] keeps.
const MAX_OUTPUT_BYTES: usize = 8 << 20;

/// A handle to the host, cheap to clone. Dropping one of its futures withdraws the request.
#[derive(Clone)]
pub struct Host(Rc<Inner>);

struct Inner {
    environment: Environment,
    spawner: LocalSpawner,
    now_ms: Cell<u64>,
    effects: RefCell<Vec<Effect>>,
    notes: RefCell<Vec<(u32, Note)>>,
    wrapper: RefCell<Option<Wrapper>>,
    details: RefCell<BTreeMap<RunId, Rc<SessionDetails>>>,
    attachments: RefCell<BTreeMap<RunId, Vec<Attachment>>>,
    /// While [`Host::output`] runs a program, what that has printed.
    captured: RefCell<Option<String>>,
    requests: Calls<Result<Product>>,
    exit: Watched<Option<ProcessExit>>,
    last_unique: Cell<u64>,
    recently_alive: RefCell<BTreeMap<RunId, u64>>,
}

impl Host {
    pub fn environment(&self) -> &Environment {
        &self.0.environment
    }

    /// The backend's executable.
    pub fn program(&self) -> Result<&Program> {
        let Environment { program, backend, .. } = self.environment();
        program.as_ref().ok_or_else(|| Failure::unavailable(format!("{backend} is not installed")))
    }

    /// One of the manifest's `paths`, expanded.
    pub fn path(&self, name: &str) -> Result<&str> {
        let found = self.environment().paths.iter().find(|(key, _)| key == name);
        let missing = || Failure::unavailable(format!("the manifest's path {name} is not set"));
        found.map(|(_, path)| path.as_str()).ok_or_else(missing)
    }

    /// What the agent is to use as its shell, if the host has one for it.
    pub fn wrapper(&self) -> Option<Wrapper> {
        self.0.wrapper.borrow().clone()
    }

    /// What came with a run's `open`. It is kept until the run is released.
    pub fn details(&self, run: RunId) -> Rc<SessionDetails> {
        self.0.details.borrow().get(&run).cloned().unwrap_or_default()
    }

    /// The images that came with a run's latest `prompt`.
    pub fn take_attachments(&self, run: RunId) -> Vec<Attachment> {
        self.0.attachments.borrow_mut().remove(&run).unwrap_or_default()
    }

    /// Milliseconds since the Unix epoch, as of the current input.
    pub fn now_ms(&self) -> u64 {
        self.0.now_ms.get()
    }

    /// Letters and digits that no other call, on any connection, returns.
    pub fn unique_id(&self) -> String {
        let count = self.0.last_unique.get() + 1;
        self.0.last_unique.set(count);
        format!("{}{count:06}", self.environment().nonce)
    }

    /// A version 4 UUID that no other call, on any connection, returns. It is no secret.
    pub fn uuid(&self) -> String {
        let seed = self.unique_id();
        let [high, low] = [0u8, 1].map(|half| {
            let mut hasher = DefaultHasher::new();
            hasher.write_u8(half);
            hasher.write(seed.as_bytes());
            hasher.finish()
        });
        let hex = format!("{high:016x}{low:016x}");
        format!("{}-{}-4{}-a{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
    }

    /// Adds a line to the bridge's log. Never pass it a key, or a frame that could hold one.
    pub fn log(&self, message: &str) {
        crate::component::log(message);
    }

    pub fn emit(&self, run: RunId, event: Event) {
        self.push(Effect::Emit((run, event)));
    }

    /// Says that the backend is working on a run. Cheap enough to call for every token.
    pub fn alive(&self, run: RunId) {
        let now_ms = self.now_ms();
        let mut recent = self.0.recently_alive.borrow_mut();
        recent.retain(|_, at_ms| now_ms.abs_diff(*at_ms) < ALIVE_INTERVAL_MS);
        if let std::collections::btree_map::Entry::Vacant(slot) = recent.entry(run) {
            slot.insert(now_ms);
            self.emit(run, Event::Alive);
        }
    }

    /// Starts the backend's program. Its output arrives at `Adapter::frame`.
    /// A variable with no value is removed from its environment.
    pub fn spawn(
        &self,
        cwd: &str,
        arguments: impl IntoIterator<Item = impl Into<String>>,
        variables: &[(&str, Option<&str>)],
    ) -> Result<()> {
        let owned =
            |(name, value): &(&str, Option<&str>)| (name.to_string(), value.map(Into::into));
        let process = Process {
            program: self.program()?.path.clone(),
            arguments: arguments.into_iter().map(Into::into).collect(),
            cwd: cwd.into(),
            variables: variables.iter().map(owned).collect(),
            extra: String::new(),
        };
        self.0.exit.update(Option::take);
        self.0.captured.take();
        self.push(Effect::Spawn(process));
        Ok(())
    }

    /// Runs the program to its end, and gives the lines that it printed. The adapter sees neither
    /// them nor the exit. The connection closes unless another process is spawned straight after.
    pub async fn output(
        &self,
        cwd: &str,
        arguments: impl IntoIterator<Item = impl Into<String>>,
        variables: &[(&str, Option<&str>)],
    ) -> Result<(Vec<String>, ProcessExit)> {
        self.spawn(cwd, arguments, variables)?;
        self.0.captured.replace(Some(String::new()));
        let exit = self.exit().await;
        let printed = self.0.captured.take().unwrap_or_default();
        Ok((printed.lines().map(Into::into).collect(), exit))
    }

    pub fn write_line(&self, line: impl ToString) {
        self.push(Effect::WriteLine(line.to_string()));
    }

    pub fn close_stdin(&self) {
        self.push(Effect::CloseStdin);
    }

    pub fn kill(&self) {
        self.push(Effect::Kill);
    }

    /// Waits for the process to end.
    pub async fn exit(&self) -> ProcessExit {
        self.0.exit.until(Clone::clone).await
    }

    /// Runs a task beside the caller, for as long as the connection lasts.
    pub fn detach(&self, task: impl Future<Output = ()> + 'static) {
        // This fails only once the connection itself has been dropped.
        let _ = self.0.spawner.spawn_local(task);
    }

    pub async fn sleep(&self, milliseconds: u64) {
        let _ = self.request(Operation::Sleep(milliseconds)).1.await;
    }

    /// Gives `work` this long. `None` when the time ran out.
    pub async fn within<T>(&self, milliseconds: u64, work: impl Future<Output = T>) -> Option<T> {
        unless(work, self.sleep(milliseconds)).await
    }

    /// A variable that the manifest grants, if it is set.
    pub async fn variable(&self, name: &str) -> Option<String> {
        match self.request(Operation::Variable(name.into())).1.await {
            Ok(Product::Text(value)) => Some(value),
            _ => None,
        }
    }

    pub async fn read_file(&self, path: &str, offset: u64, max_bytes: u64) -> Result<String> {
        let range = FileRange { path: path.into(), offset, max_bytes };
        match self.request(Operation::ReadFile(range)).1.await? {
            Product::Text(text) => Ok(text),
            _ => Err(wrong_product()),
        }
    }

    pub async fn list_directory(&self, path: &str) -> Result<Vec<Entry>> {
        match self.request(Operation::ListDirectory(path.into())).1.await? {
            Product::Entries(entries) => Ok(entries),
            _ => Err(wrong_product()),
        }
    }

    pub async fn write_file(&self, path: &str, text: &str) -> Result<()> {
        let content = FileContent { path: path.into(), text: text.into() };
        self.request(Operation::WriteFile(content)).1.await.map(drop)
    }

    pub async fn http(&self, request: HttpRequest) -> Result<HttpResponse> {
        match self.request(Operation::Http(request)).1.await? {
            Product::Response(response) => Ok(response),
            _ => Err(wrong_product()),
        }
    }

    /// Opens an event stream: the id that its frames carry as their source, and its end.
    pub fn event_stream(
        &self,
        request: HttpRequest,
    ) -> (u64, impl Future<Output = Result<()>> + use<>) {
        let (id, end) = self.request(Operation::EventStream(request));
        (id, end.map(|result| result.map(drop)))
    }

    /// Asks the host's policy. Whatever goes wrong is a denial, so `Other` is never returned.
    pub async fn ask(&self, request: PermissionRequest) -> Decision {
        self.ask_singled_out(request, None).await
    }

    /// As [`ask`](Self::ask), with the agent's own rule that singles this call out, if one does.
    pub async fn ask_singled_out(
        &self,
        request: PermissionRequest,
        rule: Option<String>,
    ) -> Decision {
        let (id, decision) = self.request(Operation::Permission(request));
        rule.into_iter().for_each(|rule| self.tell(Note::SingledOut((id, rule))));
        match decision.await {
            Ok(Product::Decision(decision)) if !matches!(decision, Decision::Other(_)) => decision,
            Ok(_) => Decision::Deny(wrong_product().message),
            Err(failure) => Decision::Deny(failure.message),
        }
    }

    /// Sends any request at once: its id, and its result.
    pub fn request(
        &self,
        operation: Operation,
    ) -> (u64, impl Future<Output = Result<Product>> + use<>) {
        let (id, result) = self.0.requests.begin();
        self.push(Effect::Request(Request { id, operation }));
        let host = self.clone();
        let mut withdraw = OnDrop(Some(move || host.push(Effect::Cancel(id))));
        let result = result.map(move |result| {
            let withdraw = &mut withdraw;
            withdraw.0 = None;
            result
        });
        (id, result)
    }

    pub(crate) fn new(environment: Environment, spawner: LocalSpawner) -> Self {
        Self(Rc::new(Inner {
            environment,
            spawner,
            now_ms: Cell::default(),
            effects: RefCell::default(),
            notes: RefCell::default(),
            wrapper: RefCell::default(),
            details: RefCell::default(),
            attachments: RefCell::default(),
            captured: RefCell::default(),
            requests: Calls::default(),
            exit: Watched::default(),
            last_unique: Cell::default(),
            recently_alive: RefCell::default(),
        }))
    }

    pub(crate) fn push(&self, effect: Effect) {
        self.0.effects.borrow_mut().push(effect);
    }

    pub(crate) fn take_effects(&self) -> Vec<Effect> {
        self.0.effects.take()
    }

    pub(crate) fn tell(&self, note: Note) {
        let position = self.0.effects.borrow().len() as u32;
        self.0.notes.borrow_mut().push((position, note));
    }

    pub(crate) fn take_notes(&self) -> Vec<(u32, Note)> {
        self.0.notes.take()
    }

    pub(crate) fn set_wrapper(&self, wrapper: Option<Wrapper>) {
        self.0.wrapper.replace(wrapper);
    }

    pub(crate) fn set_details(&self, run: RunId, details: SessionDetails) {
        self.0.details.borrow_mut().insert(run, Rc::new(details));
    }

    pub(crate) fn set_attachments(&self, run: RunId, attachments: Vec<Attachment>) {
        self.0.attachments.borrow_mut().insert(run, attachments);
    }

    pub(crate) fn forget(&self, run: RunId) {
        self.0.details.borrow_mut().remove(&run);
        self.0.attachments.borrow_mut().remove(&run);
    }

    pub(crate) fn is_capturing(&self) -> bool {
        self.0.captured.borrow().is_some()
    }

    /// Whether this frame is for [`Host::output`].
    pub(crate) fn captures(&self, source: &Source, line: &str) -> bool {
        let mut captured = self.0.captured.borrow_mut();
        let Some(captured) = captured.as_mut().filter(|_| *source == Source::Stdout) else {
            return false;
        };
        if captured.len() + line.len() < MAX_OUTPUT_BYTES {
            captured.extend([line, "\n"]);
        }
        true
    }

    pub(crate) fn set_time(&self, now_ms: u64) {
        self.0.now_ms.set(now_ms);
    }

    pub(crate) fn set_exit(&self, exit: ProcessExit) {
        self.0.exit.update(|slot| *slot = Some(exit));
    }

    pub(crate) fn complete(&self, id: u64, result: Result<Product>) {
        self.0.requests.resolve(id, result);
    }
}

/// The result of `work`, or `None` if `moot` comes first. What is left unfinished is dropped,
/// which withdraws its requests.
pub async fn unless<T>(work: impl Future<Output = T>, moot: impl Future) -> Option<T> {
    match select(pin!(work), pin!(moot)).await {
        Either::Left((result, _)) => Some(result),
        Either::Right(_) => None,
    }
}

fn wrong_product() -> Failure {
    Failure::malformed("the host answered with something else than was asked for")
}

/// Work that several commands need and only the first begins, such as starting a shared server.
/// It goes on even if that first command is dropped.
pub struct Once<T>(RefCell<Option<Shared<LocalBoxFuture<'static, T>>>>);

impl<T> Default for Once<T> {
    fn default() -> Self {
        Self(RefCell::new(None))
    }
}

impl<T: Clone + 'static> Once<T> {
    pub async fn get(&self, host: &Host, work: impl Future<Output = T> + 'static) -> T {
        let begin = || {
            let shared = work.boxed_local().shared();
            host.detach(shared.clone().map(drop));
            shared
        };
        let shared = self.0.borrow_mut().get_or_insert_with(begin).clone();
        shared.await
    }

    /// Makes the next `get` begin again.
    pub fn reset(&self) {
        self.0.take();
    }
}
