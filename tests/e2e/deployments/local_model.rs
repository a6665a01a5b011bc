//! A deployment of `test/scripted` whose server is a real process.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;

use bridge_tests::locations::helper;
use bridge_tests::*;

/// Longer than any test.
pub const HOUR: u64 = 3600;

pub struct LocalModel<'a> {
    rig: &'a Rig,
    pub port: u16,
    /// While this is connected, the system gives the port to nobody who does not name it.
    _reservation: [TcpStream; 2],
}

impl<'a> LocalModel<'a> {
    /// Writes the deployments file, with these changes to a working entry.
    pub fn new(rig: &'a Rig, changes: Value) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let ends = [TcpStream::connect(address).unwrap(), listener.accept().unwrap().0];
        let model = Self { rig, port: address.port(), _reservation: ends };
        rig.dir("server");
        model.configure(changes);
        model
    }

    pub fn configure(&self, changes: Value) {
        let file = json!({"deployments": {"test/scripted": self.entry(changes)}});
        self.rig.config("model-deployments.json", file.to_string());
    }

    pub fn entry(&self, changes: Value) -> Value {
        let entry = json!({
            "start": self.start_after("true"),
            "stop": self.stop_after("true"),
            "healthUrl": format!("http://127.0.0.1:{}/v1/models", self.port),
            "cwd": self.rig.path("server"),
            "idleTimeoutSeconds": 0,
        });
        let mut entry = merged(entry, changes);
        entry.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        entry
    }

    /// Changes that make `start` the server itself, with no `stop`. The name is on its command line.
    pub fn itself(&self, name: &str) -> Value {
        json!({"start": [helper("model-server"), self.port.to_string(), name], "stop": null})
    }

    /// Starts a server as its user would, with no bridge. It ends with the rig.
    pub fn start_by_hand(&self) -> std::process::Child {
        let mut command = self.rig.command(helper("model-server"));
        let server = command.arg(self.port.to_string()).stderr(Stdio::null()).spawn().unwrap();
        eventually("it listens", || TcpStream::connect(("127.0.0.1", self.port)).is_ok());
        server
    }

    /// A `start` that runs this shell command, and then leaves the server in the background.
    pub fn start_after(&self, command: &str) -> Value {
        let serve = format!("{:?} {} & echo $! > pid", helper("model-server"), self.port);
        json!(["sh", "-c", format!("echo start >> calls; {command}; {serve}")])
    }

    /// A `stop` that runs this shell command, and returns once the server has let go of its port.
    pub fn stop_after(&self, command: &str) -> Value {
        let wait = "while [ -n \"$(ls /proc/$pid/task/*/fd/* 2>&-)\" ]; do sleep 0.01; done";
        let end = format!("if [ -f pid ]; then pid=$(cat pid); rm pid; kill $pid; {wait}; fi");
        json!(["sh", "-c", format!("echo stop >> calls; {command}; {end}")])
    }

    /// The commands that have begun, in order.
    pub fn calls(&self) -> Vec<String> {
        let calls = fs::read_to_string(self.rig.path("server/calls")).unwrap_or_default();
        calls.lines().map(Into::into).collect()
    }

    pub fn servers(&self) -> Vec<u32> {
        let server = helper("model-server");
        self.rig.processes_running(|line| line.starts_with(&*server.to_string_lossy()))
    }

    /// Waits until neither the server nor its supervisor is left, and checks what they ran.
    #[track_caller]
    pub fn assert_over(&self, calls: &[&str]) {
        eventually("the server and its supervisor are gone", || {
            self.rig.processes_running(|line| line.contains("__deployment")).is_empty()
                && self.servers().is_empty()
        });
        assert_eq!(self.calls(), calls);
    }
}

/// Arguments of `agent-start` that name the model, for a run in a directory of this name.
pub fn on_model(rig: &Rig, directory: &str) -> Value {
    json!({"model": {"providerId": "test", "modelId": "scripted"}, "cwd": rig.dir(directory)})
}
