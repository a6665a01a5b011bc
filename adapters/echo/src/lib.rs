//! The smallest complete adapter. It starts no agent, and answers a prompt by repeating it.
//!
//! Two kinds of line do more, to show the host at work: `sleep MILLISECONDS` takes that long,
//! and `write PATH` asks for permission to write there, though nothing is ever written.

use std::rc::Rc;

use adapter_sdk::{
    Access, Adapter, Decision, Event, Host, Opened, Outcome, PermissionRequest, Probed, Result,
    RunId, SessionRequest, StopScope, Turn, Watched, json, unless,
};

adapter_sdk::export!(Echo);

pub struct Echo {
    host: Host,
    stopped: Watched<bool>,
}

impl Adapter for Echo {
    fn new(host: Host) -> Self {
        Self { host, stopped: Watched::default() }
    }

    async fn probe(self: Rc<Self>) -> Result<Probed> {
        Ok(Probed::new(Some(env!("CARGO_PKG_VERSION").into())))
    }

    async fn open(self: Rc<Self>, _: RunId, request: SessionRequest) -> Result<Opened> {
        let new_thread = || format!("echo_{}", self.host.unique_id());
        Ok(Opened::new(request.thread_id.unwrap_or_else(new_thread)))
    }

    async fn prompt(self: Rc<Self>, run: RunId, turn: Turn) -> Result<Outcome> {
        self.stopped.update(|stopped| *stopped = false);
        let stop = self.stopped.until(|stopped| stopped.then_some(()));
        let answer = unless(self.answer(run, &turn.text), stop).await;
        Ok(answer.map_or_else(Outcome::stopped, Outcome::succeeded))
    }

    async fn stop(self: Rc<Self>, _: RunId, _: StopScope) -> Result<()> {
        self.stopped.update(|stopped| *stopped = true);
        Ok(())
    }
}

impl Echo {
    async fn answer(&self, run: RunId, prompt: &str) -> String {
        let mut lines = Vec::new();
        for line in prompt.lines() {
            if let Some(Ok(milliseconds)) = line.strip_prefix("sleep ").map(str::parse) {
                self.host.sleep(milliseconds).await;
            }
            lines.push(match line.strip_prefix("write ") {
                Some(path) => format!("{line}: {}", self.ask_to_write(run, path).await),
                None => line.to_owned(),
            });
        }
        lines.join("\n")
    }

    async fn ask_to_write(&self, run: RunId, path: &str) -> String {
        let id = self.host.unique_id();
        self.host.emit(run, Event::tool_started(&id, "write", Some(path.into())));
        self.host.tool_input(run, &id, "write", &json!({"path": path}).to_string());
        let request = PermissionRequest::new(run, "write", Access::Write(vec![path.into()]));
        let denial = match self.host.ask(request).await {
            Decision::Deny(reason) => Some(reason),
            _ => None,
        };
        let verdict =
            denial.as_ref().map_or("allowed".into(), |reason| format!("refused. {reason}"));
        self.host.tool_ended(run, &id, denial.is_some(), &verdict);
        verdict
    }
}
