//! Pi's commands and their responses.

use adapter_sdk::json::{Lenient, RawValue};
use adapter_sdk::{Calls, Failure, Host, Result, Value, json};
use serde::de::DeserializeOwned;

use crate::wire::Response;

pub struct Rpc {
    host: Host,
    calls: Calls<Result<Box<RawValue>>>,
}

impl Rpc {
    pub fn new(host: Host) -> Self {
        Self { host, calls: Calls::default() }
    }

    /// Sends the command at once, so that several can be on their way. Gives the `data`.
    pub fn call<T: DeserializeOwned>(
        &self,
        mut command: Value,
    ) -> impl Future<Output = Result<T>> + use<T> {
        let (id, response) = self.calls.begin();
        let what = format!("Pi's response to {}", command["type"].text());
        command["id"] = id.to_string().into();
        self.host.write_line(command);
        async move { json::read(&what, response.await?.get()) }
    }

    /// Calls a command that has no arguments.
    pub fn get<T: DeserializeOwned>(
        &self,
        command: &str,
    ) -> impl Future<Output = Result<T>> + use<T> {
        self.call(json!({"type": command}))
    }

    pub fn take_response(&self, response: Response) {
        let result = match response.success {
            Some(true) => Ok(response.data.unwrap_or_default()),
            Some(false) => Err(Failure::backend(response.error)),
            None => Err(Failure::malformed("Pi's response tells neither success nor failure")),
        };
        self.resolve(&response.id, result);
    }

    pub fn resolve(&self, id: &str, result: Result<Box<RawValue>>) {
        if let Ok(id) = id.parse() {
            self.calls.resolve(id, result);
        }
    }
}
