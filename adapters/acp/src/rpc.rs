//! JSON-RPC 2.0, one message to a line.

use adapter_sdk::json::Lenient;
use adapter_sdk::{Calls, Failure, Host, Result, Value, json};

const AUTHENTICATION_REQUIRED: i64 = -32000;
const RESOURCE_NOT_FOUND: i64 = -32002;
const METHOD_NOT_FOUND: i64 = -32601;

pub struct Rpc {
    host: Host,
    calls: Calls<Result<Value>>,
}

impl Rpc {
    pub fn new(host: Host) -> Self {
        Self { host, calls: Calls::default() }
    }

    pub async fn call(&self, method: &str, parameters: Value) -> Result<Value> {
        let (id, response) = self.calls.begin();
        self.send(json!({"id": id, "method": method, "params": parameters}));
        response.await
    }

    pub fn notify(&self, method: &str, parameters: Value) {
        self.send(json!({"method": method, "params": parameters}));
    }

    pub fn respond(&self, id: &Value, result: Value) {
        self.send(json!({"id": id, "result": result}));
    }

    pub fn refuse(&self, id: &Value) {
        let message = "the client does not take this request";
        self.send(json!({"id": id, "error": {"code": METHOD_NOT_FOUND, "message": message}}));
    }

    pub fn take_response(&self, response: &Value) {
        let Some(id) = response["id"].as_u64() else { return };
        match (&response["error"], response.get("result")) {
            (error @ Value::Object(_), _) => self.calls.resolve(id, Err(failure(error))),
            (_, Some(result)) => self.calls.resolve(id, Ok(result.clone())),
            // A log line that happens to be JSON with an id.
            _ => {}
        }
    }

    /// Neither side may be left waiting for a message that was too large to deliver.
    pub fn take_oversized(&self, head: &str) {
        let body_at = ["\"params\"", "\"result\"", "\"error\""].map(|key| head.find(key));
        let Some(body_at) = body_at.into_iter().flatten().min() else { return };
        let Some(envelope) = json::parse::<Value>(&format!("{}\"\":0}}", &head[..body_at])) else {
            return;
        };
        match (envelope.get("method"), envelope.get("id")) {
            (Some(_), Some(id)) => self.refuse(id),
            (None, Some(id)) => {
                let failure = Failure::malformed("the agent's response is too large to read");
                self.calls.resolve(id.count(), Err(failure));
            }
            (_, None) => {}
        }
    }

    fn send(&self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.host.write_line(message);
    }
}

fn failure(error: &Value) -> Failure {
    let mut message = error["message"].as_str().unwrap_or("the agent reported an error").to_owned();
    // The official SDKs put the cause of an "Internal error" here.
    if let Some(details) = error["data"]["details"].as_str().or(error["data"].as_str()) {
        message = format!("{message}: {details}");
    }
    match error["code"].as_i64() {
        Some(AUTHENTICATION_REQUIRED) => Failure::model_not_ready(format!(
            "{message} (sign in with the agent's own command, or give it a key in config.toml)"
        )),
        Some(RESOURCE_NOT_FOUND) => Failure::not_found(message),
        Some(METHOD_NOT_FOUND) => Failure::unsupported(message),
        _ => Failure::backend(message),
    }
}
