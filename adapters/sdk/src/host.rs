//! The effects that an adapter can ask of the host.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::pin;
use std::rc::Rc;

use futures::FutureExt;
use futures::executor::LocalSpawner;
use futures::future::{Either, LocalBoxFuture, Shared, select};
use futures::task::LocalSpawnExt;

use crate::calls::OnDrop;
use crate::{
    Calls, Decision, Effect, Entry, Environment, Event, Failure, FileContent, FileRange,
    HttpRequest, HttpResponse, Operation, PermissionRequest, Process, ProcessExit, Product,
    Program, Request, Result, RunId, Watched,
};

/// The least time between two `alive` events of a run.
const ALIVE_INTERVAL_MS: u64 = 1000;

/// A handle to the host, cheap to clone. Dropping one of its futures withdraws the request.
#[derive(Clone)]
pub struct Host(Rc<Inner>);

struct Inner {
    environment: Environment,
    spawner: LocalSpawner,
    now_ms: Cell<u64>,
    effects: RefCell<Vec<Effect>>,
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
        self.push(Effect::Spawn(process));
        Ok(())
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
        match select(pin!(work), pin!(self.sleep(milliseconds))).await {
            Either::Left((result, _)) => Some(result),
            Either::Right(_) => None,
        }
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
        match self.request(Operation::Permission(request)).1.await {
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
