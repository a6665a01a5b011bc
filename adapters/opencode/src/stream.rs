//! The one event stream, which covers every directory, and its recovery.

use std::cell::Cell;
use std::pin::pin;
use std::rc::Rc;

use adapter_sdk::futures::future::select;
use adapter_sdk::json::Ignored;
use adapter_sdk::{Event, Watched, json};

use crate::OpenCode;
use crate::api::{Api, Major};
use crate::run::Run;
use crate::updates::Notice;

/// Three of the server's heartbeats, and some slack.
const SILENCE_LIMIT_MS: u64 = 35_000;
const CONNECT_LIMIT_MS: u64 = 15_000;
/// The wait before each attempt to connect. After the last, the server is given up.
const ATTEMPT_DELAYS_MS: [u64; 5] = [0, 250, 500, 1000, 2000];
/// Keeps a stream that ends as soon as it opens from becoming a busy loop.
const RECONNECT_DELAY_MS: u64 = 100;

#[derive(Default)]
pub struct Stream {
    request: Cell<Option<(u64, Major)>>,
    connected: Watched<bool>,
    frames: Cell<u64>,
}

impl Stream {
    pub async fn connected(&self) {
        self.connected.until(|connected| connected.then_some(())).await;
    }
}

impl OpenCode {
    pub(crate) fn take_event(&self, request: u64, text: &str) {
        let Some((_, major)) = self.stream.request.get().filter(|(id, _)| *id == request) else {
            return;
        };
        self.stream.frames.set(self.stream.frames.get() + 1);
        if let Some(notice) = per_major!(major, read_event(text)) {
            self.take_notice(notice);
        }
    }

    pub(crate) fn take_notice(&self, notice: Notice) {
        match notice {
            Notice::Connected => self.stream.connected.update(|connected| *connected = true),
            Notice::Disposed(directory) => self.instances.disposed(&directory),
            Notice::Session(session, updates) => {
                if let Some(run) = self.all_runs().iter().find(|run| run.follows(&session)) {
                    run.take_event(session, updates);
                }
            }
        }
    }

    pub(crate) async fn follow_events(self: Rc<Self>, api: Api) {
        let mut failures = 0;
        while let Some(&delay_ms) = ATTEMPT_DELAYS_MS.get(failures) {
            if delay_ms > 0 {
                self.host.sleep(delay_ms).await;
            }
            if self.listen(&api).await {
                failures = 0;
                self.announce("transport.lost");
                self.host.sleep(RECONNECT_DELAY_MS).await;
            } else {
                failures += 1;
            }
        }
        self.host.log("the OpenCode server has stopped answering, so it is killed");
        self.host.kill();
    }

    /// Follows one stream until it ends or falls silent. False if it never opened.
    async fn listen(&self, api: &Api) -> bool {
        let path = per_major!(api.major, EVENTS);
        let (request, end) = self.host.event_stream(api.request("GET", path));
        self.stream.request.set(Some((request, api.major)));
        let watch = async {
            if self.host.within(CONNECT_LIMIT_MS, self.stream.connected()).await.is_some() {
                self.announce("transport.recovered");
                self.all_runs().iter().for_each(Run::recover);
                self.silence(api).await;
            }
        };
        select(pin!(end), pin!(watch)).await;
        self.stream.request.set(None);
        self.stream.connected.update(std::mem::take)
    }

    /// Ends when runs have waited a whole period without a frame. An idle server sets no timer.
    async fn silence(&self, api: &Api) {
        loop {
            self.runs.until(|runs| (!runs.is_empty()).then_some(())).await;
            let before = self.stream.frames.get();
            self.host.sleep(SILENCE_LIMIT_MS).await;
            if self.stream.frames.get() == before && !self.is_merely_quiet(api).await {
                return;
            }
        }
    }

    /// OpenCode 2's heartbeats are comments, which do not reach an adapter.
    async fn is_merely_quiet(&self, api: &Api) -> bool {
        let answer = self.host.within(CONNECT_LIMIT_MS, api.get::<Ignored>(crate::v2::ABOUT));
        api.major == Major::Two && matches!(answer.await, Some(Ok(_)))
    }

    fn announce(&self, name: &str) {
        self.all_runs().iter().for_each(|run| run.emit(Event::named(name, &json!({}))));
    }
}
