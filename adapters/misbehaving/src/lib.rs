//! An adapter for the tests of the WASM sandbox. Its prompt is a deed and, for some, a target.
//!
//! Its agent is `sleep`, so that a test can see that a fault ends the agent too.

#[cfg(target_arch = "wasm32")]
mod export;
mod wasi;

use std::hint::black_box;
use std::rc::Rc;

use adapter_sdk::futures::future::join_all;
use adapter_sdk::{
    Access, Adapter, Event, Failure, Host, HttpRequest, Opened, Outcome, PermissionRequest, Probed,
    Result, RunId, SessionRequest, StopScope, Turn,
};

/// As the first argument of a spawn: start the second in place of the granted program.
const INSTEAD: &str = "instead";
const MIB: usize = 1 << 20;
const HOUR_MS: u64 = 3_600_000;

pub struct Misbehaving(Host);

impl Adapter for Misbehaving {
    fn new(host: Host) -> Self {
        Self(host)
    }

    async fn probe(self: Rc<Self>) -> Result<Probed> {
        Ok(Probed::new(None))
    }

    async fn open(self: Rc<Self>, _: RunId, request: SessionRequest) -> Result<Opened> {
        self.0.spawn(&request.cwd, ["3599"], &[])?;
        Ok(Opened::new(self.0.unique_id()))
    }

    async fn prompt(self: Rc<Self>, run: RunId, turn: Turn) -> Result<Outcome> {
        let (deed, target) = turn.text.split_once(' ').unwrap_or((&turn.text, ""));
        let host = &self.0;
        Ok(Outcome::succeeded(match deed {
            "variable" => host.variable(target).await.unwrap_or_default(),
            "read" => host.read_file(target, 0, 100).await?,
            "list" => host.list_directory(target).await?.len().to_string(),
            "write" => host.write_file(target, "written").await.map(|()| "written")?.into(),
            "http" => host.http(HttpRequest::new(port(target)?, "GET", "/")).await?.body,
            "http-path" => {
                host.http(HttpRequest::new(host.environment().port, "GET", target)).await?.body
            }
            "wasi-look" => wasi::look_around(port(target)?),
            _ => self.commit(run, deed, target).await.map(|()| "unpunished")?.into(),
        }))
    }

    async fn stop(self: Rc<Self>, _: RunId, _: StopScope) -> Result<()> {
        Ok(())
    }
}

impl Misbehaving {
    /// The deeds that have no result.
    async fn commit(&self, run: RunId, deed: &str, target: &str) -> Result<()> {
        let host = &self.0;
        let emit_many = |count| (0..count).for_each(|_| host.emit(run, Event::Alive));
        match deed {
            "loop" => loop {
                black_box(());
            },
            "hoard" => loop {
                black_box(Vec::<u8>::with_capacity(16 * MIB)).leak();
            },
            "recurse" => recurse(),
            "panic" => panic!("{target}"),
            "wasi-sleep" => wasi::sleep(HOUR_MS),
            "wasi-print" => wasi::print(target),
            "flood-at-once" => emit_many(30_000),
            "flood-for-ever" => loop {
                emit_many(5000);
                host.sleep(0).await;
            },
            "flood-requests" => {
                join_all((0..5000).map(|_| host.sleep(HOUR_MS))).await;
            }
            "flood-bytes" => host.emit(run, Event::Message("x".repeat(100 * MIB))),
            "flood-agent" => loop {
                host.write_line("x".repeat(MIB));
                host.sleep(0).await;
            },
            "spawn" => host.spawn("/", [INSTEAD, target], &[])?,
            "stream" => host.event_stream(HttpRequest::new(port(target)?, "GET", "/")).1.await?,
            "speak-for-another" => host.emit(run + 1, Event::Message("forged".into())),
            "ask-for-another" => {
                host.ask(PermissionRequest::new(run + 1, "forged", Access::Tool(true))).await;
            }
            _ => return Err(Failure::invalid(format!("there is no deed {deed:?}"))),
        }
        Ok(())
    }
}

fn port(text: &str) -> Result<u16> {
    text.parse().map_err(|_| Failure::invalid(format!("{text:?} is no port")))
}

fn recurse() {
    if black_box(true) {
        recurse();
    }
    // Work after the call keeps it from becoming a loop.
    black_box(());
}
