//! Pi's commands and their responses.

use adapter_sdk::json::Lenient;
use adapter_sdk::{Calls, Failure, Host, Result, Value, json};

pub struct Rpc {
    host: Host,
    calls: Calls<Result<Value>>,
}

impl Rpc {
    pub fn new(host: Host) -> Self {
        Self { host, calls: Calls::default() }
    }

    /// Sends the command at once, so that several can be on their way. Gives the `data`.
    pub fn call(&self, mut command: Value) -> impl Future<Output = Result<Value>> + use<> {
        let (id, response) = self.calls.begin();
        command["id"] = id.to_string().into();
        self.host.write_line(command);
        response
    }

    /// Calls a command that has no arguments.
    pub fn get(&self, command: &str) -> impl Future<Output = Result<Value>> + use<> {
        self.call(json!({"type": command}))
    }

    pub fn take_response(&self, response: &Value) {
        let result = match response["success"].as_bool() {
            Some(true) => Ok(response["data"].clone()),
            Some(false) => Err(Failure::backend(response["error"].text())),
            None => Err(Failure::malformed("Pi's response tells neither success nor failure")),
        };
        self.resolve(response["id"].text(), result);
    }

    pub fn resolve(&self, id: &str, result: Result<Value>) {
        if let Ok(id) = id.parse() {
            self.calls.resolve(id, result);
        }
    }
}
