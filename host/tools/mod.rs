//! The nine tools: the way from a call's JSON to the core, and back.

mod catalog;

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::{Code, Result, refuse};
use crate::mcp::{Caller, Tools};
use crate::record::Object;
use crate::runs::Bridge;
use crate::runs::calls::{self, Actor};
use crate::runs::requests::Wait;
use crate::text;

/// Gemini CLI adds this argument to every tool.
const IGNORED_ARGUMENT: &str = "wait_for_previous";
/// It is the caller's own JSON, in which a null or an empty text has a meaning.
const VERBATIM_ARGUMENT: &str = "outputSchema";
/// A mistake's description can quote the value.
const MAX_MISTAKE_CHARS: usize = 600;

impl Tools for Arc<Bridge> {
    const SERVER_NAME: &str = "vibe_bridge";
    const INSTRUCTIONS: &str = catalog::INSTRUCTIONS;

    fn catalog(&self) -> Vec<Value> {
        if calls::is_at_depth_limit(&self.settings) { Vec::new() } else { catalog::catalog() }
    }

    fn is_lasting(name: &str, arguments: &Object) -> bool {
        name == "agent-wait"
            && parse::<Wait>(arguments.clone()).is_ok_and(|wait| wait.is_open_ended())
    }

    async fn call_for(&self, caller: &Caller, name: &str, arguments: Object) -> Result<Object> {
        let outcome = dispatch(self, caller, name, arguments).await;
        match &outcome {
            Ok(reply) => {
                tracing::info!(run = reply.get("runId").and_then(|id| id.as_str()), "{name}")
            }
            Err(error) => tracing::info!("{name}: {}", text::word(&error.code)),
        }
        outcome
    }
}

async fn dispatch(
    bridge: &Arc<Bridge>,
    caller: &Caller,
    name: &str,
    arguments: Object,
) -> Result<Object> {
    calls::check_depth(&bridge.settings)?;
    match name {
        "agent-config" => reply(calls::configure(bridge, parse(arguments)?)).await,
        "agent-start" => reply(calls::start(bridge, caller, parse(arguments)?)).await,
        "agent-wait" => {
            reply(caller.unless_cancelled(calls::wait(bridge, caller, parse(arguments)?))).await
        }
        "agent-observe" => reply(calls::observe(bridge, parse(arguments)?)).await,
        "agent-control" => reply(calls::control(bridge, Actor::Model, parse(arguments)?)).await,
        "agent-recover" => reply(calls::recover(bridge, caller, parse(arguments)?)).await,
        "agent-branch" => reply(calls::branch(bridge, parse(arguments)?)).await,
        "agent-context" => reply(calls::context(bridge, parse(arguments)?)).await,
        "agent-close" => reply(calls::close(bridge, parse(arguments)?)).await,
        _ => refuse!(InvalidParams, "there is no tool {name}"),
    }
}

/// Boxed, so that an open wait is not as large as the largest call.
fn reply<T: Serialize>(
    call: impl Future<Output = Result<T>>,
) -> impl Future<Output = Result<Object>> {
    Box::pin(async {
        match serde_json::to_value(call.await?) {
            Ok(Value::Object(reply)) => Ok(reply),
            _ => refuse!(Internal, "the reply is not a JSON object; the bridge has a bug"),
        }
    })
}

fn parse<T: DeserializeOwned>(mut arguments: Object) -> Result<T> {
    arguments.remove(IGNORED_ARGUMENT);
    arguments
        .iter_mut()
        .filter(|(name, _)| *name != VERBATIM_ARGUMENT)
        .for_each(|(_, value)| tidy(value));
    arguments.retain(|_, value| !is_blank(value));
    serde_path_to_error::deserialize(Value::Object(arguments)).map_err(|mistake| {
        let mistake = text::clip(&mistake.to_string(), MAX_MISTAKE_CHARS);
        Code::InvalidParams.error(format_args!("{mistake}; see the tool's schema"))
    })
}

/// Drops the fields and the names in lists that are blank. And JSON does not tell 5.0 from 5.
fn tidy(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.values_mut().for_each(tidy);
            fields.retain(|_, value| !is_blank(value));
        }
        Value::Array(items) if !items.is_empty() => {
            items.iter_mut().for_each(tidy);
            items.retain(|item| !item.as_str().is_some_and(|text| text.trim().is_empty()));
            // `[""]` must not become the `[]` that lifts a thread's restriction.
            if items.is_empty() {
                *value = Value::Null;
            }
        }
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

/// Models fill in the arguments that they mean to leave out. An empty list and 0 clear a setting.
fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.trim().is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => false,
    }
}
