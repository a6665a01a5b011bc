//! Serves a fixed set of tools on stdio, to clients of both protocol eras.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures::FutureExt;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    JsonObject, ListToolsResult, PaginatedRequestParams, ProgressNotificationParam,
    ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use tokio::sync::Semaphore;

use super::transport::Stdio;
use crate::error::{Code, Result};

/// Some clients give a call a minute from its last sign of life.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);
const MAX_OPEN_CALLS: usize = 8192;

/// What the server offers.
pub trait Tools: Send + Sync + 'static {
    const SERVER_NAME: &str;
    const INSTRUCTIONS: &str;
    /// A JSON array of MCP tool definitions.
    const CATALOG: &str;

    fn call(
        &self,
        name: &str,
        arguments: JsonObject,
    ) -> impl Future<Output = Result<JsonObject>> + Send;

    /// Whether a call of this tool may be dropped half-way when its client cancels it.
    fn is_abandonable(name: &str) -> bool;
}

struct Server<T> {
    tools: T,
    catalog: Vec<Tool>,
    room: Semaphore,
}

/// Returns as soon as the client's input ends.
pub async fn serve<T: Tools>(tools: T) -> anyhow::Result<()> {
    let server = Server {
        tools,
        catalog: serde_json::from_str(T::CATALOG)?,
        room: Semaphore::new(MAX_OPEN_CALLS),
    };
    let transport = Stdio::new();
    let input_ended = transport.input_ended();
    let serving = async { anyhow::Ok(server.serve(transport).await?.waiting().await.map(drop)?) };
    tokio::select! {
        biased;
        () = input_ended => Ok(()),
        outcome = serving => outcome.or_else(|error| {
            tracing::info!("the client left: {error}");
            Ok(())
        }),
    }
}

impl<T: Tools> ServerHandler for Server<T> {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new(T::SERVER_NAME, env!("CARGO_PKG_VERSION")))
            .with_instructions(T::INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> std::result::Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.catalog.clone()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> std::result::Result<CallToolResponse, ErrorData> {
        let name = request.name;
        if !self.catalog.iter().any(|tool| tool.name == name) {
            return Err(ErrorData::invalid_params(format!("there is no tool {name}"), None));
        }
        let call = async {
            let full = |_| {
                Code::ResourceBusy
                    .error(format_args!("{MAX_OPEN_CALLS} calls are open; wait for their replies"))
            };
            let _room = self.room.try_acquire().map_err(full)?;
            Box::pin(self.tools.call(&name, request.arguments.unwrap_or_default())).await
        };
        let outcome = tokio::select! {
            outcome = AssertUnwindSafe(call).catch_unwind() => {
                outcome.unwrap_or_else(|_| Err(Code::Internal.error("the bridge hit a bug; its stderr has the details")))
            }
            () = context.ct.cancelled(), if T::is_abandonable(&name) => Err(Code::Internal.error("the call was cancelled")),
            never = report_progress(&context) => match never {},
        };
        // Clients check `structuredContent` against the schema even on an error, so an error has none.
        Ok(CallToolResponse::from(match outcome {
            Ok(reply) => CallToolResult::structured(reply.into()),
            Err(error) => CallToolResult::error(vec![ContentBlock::text(error.to_string())]),
        }))
    }
}

async fn report_progress(context: &RequestContext<RoleServer>) -> std::convert::Infallible {
    let Some(token) = context.meta.get_progress_token() else {
        return std::future::pending().await;
    };
    let mut seconds = 0.0;
    loop {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        seconds += PROGRESS_INTERVAL.as_secs_f64();
        let progress = ProgressNotificationParam::new(token.clone(), seconds);
        let _ = context
            .peer
            .notify_progress(progress.with_message(format!("waiting for {seconds} s")))
            .await;
    }
}
