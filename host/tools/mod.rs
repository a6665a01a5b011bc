//! The nine tools: their catalog, and the way from a call's JSON to the core.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::{Code, Result, refuse};
use crate::mcp::Tools;
use crate::record::snapshot::Object;
use crate::runs::Bridge;
use crate::text;

/// Gemini CLI adds this argument to every tool.
const IGNORED_ARGUMENT: &str = "wait_for_previous";
/// A mistake's description can quote the value.
const MAX_MISTAKE_CHARS: usize = 600;

impl Tools for Arc<Bridge> {
    const SERVER_NAME: &str = "vibe_bridge";
    const INSTRUCTIONS: &str =
        "Delegates tasks to other coding agents: agent-start, then agent-wait with until=done.";
    /// Written by hand and flat, as several clients drop or refuse anything richer.
    const CATALOG: &str = include_str!("catalog.json");

    async fn call(&self, name: &str, arguments: Object) -> Result<Object> {
        let outcome = dispatch(self, name, arguments).await;
        match &outcome {
            Ok(reply) => {
                tracing::info!(run = reply.get("runId").and_then(|id| id.as_str()), "{name}")
            }
            Err(error) => tracing::info!("{name}: {}", text::word(&error.code)),
        }
        outcome
    }

    fn is_abandonable(name: &str) -> bool {
        name == "agent-wait"
    }
}

async fn dispatch(bridge: &Arc<Bridge>, name: &str, arguments: Object) -> Result<Object> {
    match name {
        "agent-config" => Box::pin(bridge.configure(parse(arguments)?)).await,
        "agent-start" => Box::pin(bridge.start(parse(arguments)?)).await,
        "agent-wait" => Box::pin(bridge.wait(parse(arguments)?)).await,
        "agent-observe" => Box::pin(bridge.observe(parse(arguments)?)).await,
        "agent-control" => Box::pin(bridge.control(parse(arguments)?)).await,
        "agent-recover" => Box::pin(bridge.recover(parse(arguments)?)).await,
        "agent-branch" => Box::pin(bridge.branch(parse(arguments)?)).await,
        "agent-context" => Box::pin(bridge.context(parse(arguments)?)).await,
        "agent-close" => Box::pin(bridge.close(parse(arguments)?)).await,
        _ => refuse!(InvalidParams, "there is no tool {name}"),
    }
}

fn parse<T: DeserializeOwned>(mut arguments: Object) -> Result<T> {
    arguments.remove(IGNORED_ARGUMENT);
    let mut arguments = Value::Object(arguments);
    tidy(&mut arguments);
    serde_path_to_error::deserialize(arguments).map_err(|mistake| {
        let mistake = text::clip(&mistake.to_string(), MAX_MISTAKE_CHARS);
        Code::InvalidParams.error(format_args!("{mistake}; see the tool's schema"))
    })
}

/// A null stands for an argument left out, and JSON does not tell 5.0 from 5.
fn tidy(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(tidy);
        }
        Value::Array(items) => items.iter_mut().for_each(tidy),
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) =
                number.as_f64().filter(|number| number.fract() == 0.0 && *number >= 0.0)
            {
                *value = (whole as u64).into();
            }
        }
        _ => {}
    }
}
