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
    Result, RunId, SessionRequest, Source, StopScope, Turn, Value, Watched, json,
};

/// As the first argument of a spawn: start the second in place of the granted program.
const INSTEAD: &str = "instead";
const MIB: usize = 1 << 20;

/// With the number of items in each frame so far.
pub struct Misbehaving(Host, Watched<Vec<usize>>);

impl Adapter for Misbehaving {
    fn new(host: Host) -> Self {
        Self(host, Watched::default())
    }

    /// As most authors would: by building the whole tree.
    fn frame(self: &Rc<Self>, _: &Source, text: &str) {
        let items: Vec<Value> = json::parse(text).unwrap_or_default();
        self.1.update(|lengths| lengths.push(items.len()));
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
            "read-length" => host.read_file(target, 0, u64::MAX).await?.len().to_string(),
            "http-length" => self.fetch_when_served(target).await?.to_string(),
            "frames" => {
                self.1
                    .until(|lengths| lengths.ends_with(&[0]).then(|| format!("{lengths:?}")))
                    .await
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
    /// Writes its port to a file, and asks there until a server has come.
    async fn fetch_when_served(&self, file: &str) -> Result<usize> {
        let port = self.0.environment().port;
        self.0.write_file(file, &port.to_string()).await?;
        while self.0.http(HttpRequest::new(port, "GET", "/ready")).await.is_err() {
            self.0.sleep(20).await;
        }
        Ok(self.0.http(HttpRequest::new(port, "GET", "/")).await?.body.len())
    }

    /// The deeds that have no result.
    async fn commit(&self, run: RunId, deed: &str, target: &str) -> Result<()> {
        let host = &self.0;
        let emit_many = |count| (0..count).for_each(|_| host.emit(run, Event::Alive));
        let count: usize = target.parse().unwrap_or_default();
        match deed {
            "count" => (0..count).for_each(|number| _ = black_box(number)),
            "take-mib" => (0..count).for_each(|_| _ = black_box(vec![1_u8; MIB]).leak()),
            "log-lines" => {
                (0..count).for_each(|line| host.log(&format!("<{line}>{}", "y".repeat(3000))))
            }
            "log-for-ever" => {
                let line = "x".repeat(count);
                loop {
                    wasi::log(&line);
                }
            }
            "wasi-for-ever" => wasi::call_for_ever(target),
            "loop" => loop {
                black_box(());
            },
            "hoard" => loop {
                black_box(Vec::<u8>::with_capacity(16 * MIB)).leak();
            },
            "recurse" => recurse(),
            "panic" => panic!("{target}"),
            "wasi-sleep" => wasi::sleep(count as u64),
            "wasi-random" => wasi::random(count as u64),
            "wasi-doze" => loop {
                wasi::sleep(2);
            },
            "wasi-print" => wasi::print(target),
            "emit" => {
                // So that this call has no other effect than these, and the next sleep.
                host.sleep(0).await;
                emit_many(count - 1);
                host.sleep(0).await;
            }
            "emit-thousands" => {
                for _ in 0..count {
                    emit_many(999);
                    host.sleep(0).await;
                }
            }
            "request" => {
                join_all((0..count).map(|_| host.sleep(1))).await;
            }
            "emit-mib" => host.emit(run, Event::Message("x".repeat(count * MIB))),
            "write-mib" => {
                for _ in 0..count {
                    host.write_line("x".repeat(MIB));
                    host.sleep(0).await;
                }
            }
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
