//! Starts the agent, and signs in to it.

use adapter_sdk::json::Ignored;
use adapter_sdk::rpc::Error;
use adapter_sdk::{Failure, Result, Value, json};
use serde::de::DeserializeOwned;

use crate::Acp;
use crate::wire::Agent;

const PROTOCOL_VERSION: u64 = 1;
const AUTHENTICATION_REQUIRED: i64 = -32000;
const RESOURCE_NOT_FOUND: i64 = -32002;
/// No method is ever guessed, as some open a browser.
const AUTH_METHOD: &str = "ACP_AUTH_METHOD";

impl Acp {
    pub(crate) async fn start(&self, cwd: &str) -> Result<Agent> {
        self.host.spawn(cwd, Vec::<String>::new(), &[])?;
        let parameters = json!({
            "protocolVersion": PROTOCOL_VERSION,
            "clientInfo": {"name": "coder-mcp-bridge", "version": env!("CARGO_PKG_VERSION")},
            "clientCapabilities": {
                "fs": {"readTextFile": false, "writeTextFile": false},
                "terminal": false,
            },
        });
        let agent: Agent = self.rpc.call("initialize", parameters).await?;
        match &agent.protocol_version {
            version if version == PROTOCOL_VERSION => Ok(agent),
            version => Err(Failure::unavailable(format!(
                "the agent speaks ACP version {version}, and the bridge only {PROTOCOL_VERSION}"
            ))),
        }
    }

    /// Starts the agent where no project's configuration can load.
    pub(crate) async fn start_aside(&self) -> Result<Agent> {
        self.start(&self.host.environment().data_directory).await
    }

    /// Calls once more if the agent wants a sign-in, and `config.toml` names a way to sign in.
    pub(crate) async fn call_signed_in<T: DeserializeOwned>(
        &self,
        agent: &Agent,
        method: &str,
        parameters: Value,
    ) -> Result<T> {
        let call = || self.rpc.call(method, parameters.clone());
        let mut result = call().await;
        if let Err(Error { code: Some(AUTHENTICATION_REQUIRED), .. }) = result
            && let Some(id) = self.host.variable(AUTH_METHOD).await
        {
            let signed_in = self.rpc.call::<Ignored>("authenticate", json!({"methodId": id}));
            signed_in.await.map_err(|error| signed_out(agent, &error))?;
            result = call().await;
        }
        result.map_err(|error| failure(agent, error))
    }
}

pub fn failure(agent: &Agent, error: Error) -> Failure {
    match error.code {
        Some(AUTHENTICATION_REQUIRED) => signed_out(agent, &error),
        Some(RESOURCE_NOT_FOUND) => Failure::not_found(error.describe()),
        _ => error.into(),
    }
}

fn signed_out(agent: &Agent, error: &Error) -> Failure {
    let methods: Vec<&str> = agent.auth_methods.iter().flatten().map(|it| &*it.id).collect();
    let choice = match methods.is_empty() {
        true => String::new(),
        false => format!(", with env.{AUTH_METHOD} set to one of {}", methods.join(", ")),
    };
    Failure::model_not_ready(format!(
        "{} (sign in with the agent's own command, or give it a key in config.toml{choice})",
        error.describe()
    ))
}
