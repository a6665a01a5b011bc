//! Claude Code's control requests, which go both ways between its other frames.

use adapter_sdk::json::RawValue;
use adapter_sdk::{Calls, Failure, Host, Result, Value, json};
use serde::Deserialize;
use serde::de::DeserializeOwned;

pub struct Control {
    host: Host,
    calls: Calls<Response>,
}

#[derive(Deserialize)]
struct Envelope {
    response: Response,
}

#[derive(Deserialize)]
struct Response {
    request_id: String,
    response: Option<Box<RawValue>>,
    error: Option<String>,
}

impl Control {
    pub fn new(host: Host) -> Self {
        Self { host, calls: Calls::default() }
    }

    /// Sends the request at once, so that several cost one round trip.
    pub fn call<T: DeserializeOwned>(
        &self,
        subtype: &'static str,
        mut request: Value,
    ) -> impl Future<Output = Result<T>> + use<T> {
        let (id, response) = self.calls.begin();
        request["subtype"] = subtype.into();
        let id = id.to_string();
        self.host
            .write_line(json!({"type": "control_request", "request_id": id, "request": request}));
        async move {
            let Response { response, error, .. } = response.await;
            if let Some(error) = error {
                return Err(Failure::backend(format!("Claude Code refused {subtype}: {error}")));
            }
            json::read(subtype, response.as_deref().map_or("null", RawValue::get))
        }
    }

    pub fn take_response(&self, frame: &str) -> Option<()> {
        let Envelope { response } = json::parse(frame)?;
        self.calls.resolve(response.request_id.parse().ok()?, response);
        Some(())
    }

    pub fn respond(&self, id: &str, response: Value) {
        self.send(json!({"subtype": "success", "request_id": id, "response": response}));
    }

    /// A tool call that is refused so does not run.
    pub fn refuse(&self, id: &str, error: &str) {
        self.send(json!({"subtype": "error", "request_id": id, "error": error}));
    }

    fn send(&self, response: Value) {
        self.host.write_line(json!({"type": "control_response", "response": response}));
    }
}
