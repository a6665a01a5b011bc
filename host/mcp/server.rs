//! Serves a fixed set of tools on stdio, to clients of both protocol eras.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::OptionFuture;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, CancelTaskParams, ContentBlock,
    CreateTaskResult, GetTaskParams, GetTaskResult, Implementation, InitializeRequestParams,
    InitializeResult, JsonObject, ListToolsResult, PaginatedRequestParams,
    ProgressNotificationParam, ServerCapabilities, ServerConfig, Tool, UpdateTaskParams,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::Value;
use tokio::sync::{Semaphore, oneshot};

use super::Caller;
use super::elicitation::{self, Route};
use super::tasks::Tasks;
use super::transport::{Client, Stdio};
use crate::error::{Code, Result};

type Reply<T> = std::result::Result<T, ErrorData>;

/// A call that is refused this soon becomes no task, which would cost its model another turn.
const REFUSAL_PATIENCE: Duration = Duration::from_millis(100);
/// Some clients give a call a minute from its last sign of life.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);
const MAX_OPEN_CALLS: usize = 8192;

/// What the server offers.
pub trait Tools: Send + Sync + 'static {
    const SERVER_NAME: &str;
    const INSTRUCTIONS: &str;

    /// MCP tool definitions, asked for once.
    fn catalog(&self) -> Vec<Value>;

    /// Also gets calls of tools that are not in the catalog, if that is empty, so as to say why.
    fn call_for(
        &self,
        caller: &Caller,
        name: &str,
        arguments: JsonObject,
    ) -> impl Future<Output = Result<JsonObject>> + Send;

    /// Whether this call is to be a task, for a client that has them.
    fn is_lasting(_name: &str, _arguments: &JsonObject) -> bool {
        false
    }

    /// A call from the bridge's own command line.
    fn call(
        &self,
        name: &str,
        arguments: JsonObject,
    ) -> impl Future<Output = Result<JsonObject>> + Send {
        async move { self.call_for(&Caller::default(), name, arguments).await }
    }
}

struct Server<T> {
    tools: Arc<T>,
    catalog: Vec<Tool>,
    room: Arc<Semaphore>,
    tasks: Tasks,
}

/// Returns as soon as the client leaves, which may still have replies to read.
pub async fn serve<T: Tools>(tools: T) -> anyhow::Result<Client> {
    let server = Server {
        catalog: serde_json::from_value(tools.catalog().into())?,
        tools: Arc::new(tools),
        room: Arc::new(Semaphore::new(MAX_OPEN_CALLS)),
        tasks: Tasks::default(),
    };
    let (transport, mut client) = Stdio::open()?;
    let serving = async { anyhow::Ok(server.serve(transport).await?.waiting().await.map(drop)?) };
    tokio::select! {
        biased;
        () = client.left() => {}
        outcome = serving => outcome.unwrap_or_else(|error| tracing::info!("the client left: {error}")),
    }
    Ok(client)
}

impl<T: Tools> ServerHandler for Server<T> {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().enable_tasks().build())
            .with_server_info(Implementation::new(T::SERVER_NAME, env!("CARGO_PKG_VERSION")))
            .with_instructions(T::INSTRUCTIONS)
    }

    async fn initialize(
        &self,
        request: InitializeRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Reply<InitializeResult> {
        let mut greeting = self.negotiate_initialize(&request)?;
        // Extensions are newer than most clients that shake hands.
        greeting.capabilities.extensions.take_if(|_| !request.capabilities.supports_tasks());
        context.peer.set_peer_info(request);
        Ok(greeting)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Reply<ListToolsResult> {
        Ok(ListToolsResult::with_all_items(self.catalog.clone()))
    }

    async fn call_tool(
        &self,
        mut request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Reply<CallToolResponse> {
        let (name, arguments) =
            (request.name.to_string(), request.arguments.take().unwrap_or_default());
        if !self.catalog.is_empty() && !self.catalog.iter().any(|tool| tool.name == name) {
            return Err(ErrorData::invalid_params(format!("there is no tool {name}"), None));
        }
        let can_ask = elicitation::is_declared(&context);
        let has_tasks = context.client_capabilities().is_some_and(|it| it.supports_tasks());
        if has_tasks && T::is_lasting(&name, &arguments) {
            return Ok(self.begin_task(name, arguments, can_ask).await);
        }
        let route = can_ask.then(|| Arc::new(Route::of_call(&mut request, &context)));
        let caller = Caller { cancelled: context.ct.clone(), route, ..Caller::default() };
        let interruption = OptionFuture::from(caller.route.as_deref().map(Route::interruption));
        tokio::select! {
            result = self.answer(caller.clone(), name, arguments) => Ok(result.into()),
            Some(question) = interruption => Ok(question.into()),
            never = report_progress(&context, &caller) => match never {},
        }
    }

    async fn get_task(
        &self,
        task: GetTaskParams,
        _: RequestContext<RoleServer>,
    ) -> Reply<GetTaskResult> {
        self.tasks.get(&task.task_id)
    }

    async fn update_task(
        &self,
        task: UpdateTaskParams,
        _: RequestContext<RoleServer>,
    ) -> Reply<()> {
        self.tasks.manager(&task.task_id)?.update_task(&task.task_id, task.input_responses)
    }

    async fn cancel_task(
        &self,
        task: CancelTaskParams,
        _: RequestContext<RoleServer>,
    ) -> Reply<()> {
        self.tasks.manager(&task.task_id)?.cancel_task(&task.task_id)
    }
}

impl<T: Tools> Server<T> {
    fn answer(
        &self,
        caller: Caller,
        name: String,
        arguments: JsonObject,
    ) -> impl Future<Output = CallToolResult> + Send + use<T> {
        let (tools, room) = (self.tools.clone(), self.room.clone());
        let call = async move {
            let full = |_| {
                Code::ResourceBusy
                    .error(format_args!("{MAX_OPEN_CALLS} calls are open; wait for their replies"))
            };
            let _room = room.try_acquire().map_err(full)?;
            Box::pin(tools.call_for(&caller, &name, arguments)).await
        };
        AssertUnwindSafe(call).catch_unwind().map(|outcome| {
            let bug =
                |_| Err(Code::Internal.error("the bridge hit a bug; its stderr has the details"));
            // Clients check `structuredContent` against the schema even on an error, so an error has none.
            match outcome.unwrap_or_else(bug) {
                Ok(reply) => CallToolResult::structured(reply.into()),
                Err(error) => CallToolResult::error(vec![ContentBlock::text(error.to_string())]),
            }
        })
    }

    async fn begin_task(
        &self,
        name: String,
        arguments: JsonObject,
        can_ask: bool,
    ) -> CallToolResponse {
        let (refuse, refusal) = oneshot::channel();
        let task = self.tasks.spawn(can_ask, |caller| {
            self.answer(caller, name, arguments).inspect(|result| {
                if result.is_error == Some(true) {
                    let _ = refuse.send(result.clone());
                }
            })
        });
        match tokio::time::timeout(REFUSAL_PATIENCE, refusal).await {
            Ok(Ok(refusal)) => refusal.into(),
            _ => CreateTaskResult::new(task).into(),
        }
    }
}

async fn report_progress(
    context: &RequestContext<RoleServer>,
    caller: &Caller,
) -> std::convert::Infallible {
    let Some(token) = context.meta.get_progress_token() else {
        return std::future::pending().await;
    };
    let mut seconds = 0.0;
    loop {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        seconds += PROGRESS_INTERVAL.as_secs_f64();
        let progress = ProgressNotificationParam::new(token.clone(), seconds);
        let message = caller.progress().unwrap_or_else(|| format!("waiting for {seconds} s"));
        let _ = context.peer.notify_progress(progress.with_message(message)).await;
    }
}
