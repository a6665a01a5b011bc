//! Stdio, with a thread for each direction. The client's leaving is seen at once, one that stops
//! reading is not read, and a line that has been begun is finished.

use std::io::{self, BufReader, Write};
use std::sync::mpsc as sync_mpsc;
use std::thread;
use std::time::Duration;

use rmcp::RoleServer;
use rmcp::model::JsonRpcMessage;
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::Transport;
use tokio::sync::{mpsc, watch};

use super::pipes::{Input, Output};
use super::reading::{self, Line};

const READ_BYTES: usize = 64 << 10;
const QUEUED_LINES: usize = 2;
/// While this much waits to be written, no request is read.
const MAX_UNSENT_BYTES: usize = 8 << 20;
/// A script that pipes requests in and closes the pipe still gets its quick replies.
const LAST_REPLIES_LIMIT: Duration = Duration::from_millis(100);
/// A client that has left its input closed is still reading if it takes this much in this time.
const WRITE_BYTES: usize = 16 << 10;
const STALL_LIMIT: Duration = Duration::from_secs(30);

pub struct Stdio {
    received: mpsc::Receiver<Line>,
    unsent: sync_mpsc::Sender<Vec<u8>>,
    state: watch::Sender<State>,
}

/// What has become of the client.
pub struct Client(watch::Receiver<State>);

#[derive(Default)]
struct State {
    unsent_bytes: usize,
    unanswered: usize,
    has_input_ended: bool,
    is_output_broken: bool,
}

impl Stdio {
    pub fn open() -> io::Result<(Self, Client)> {
        let ((lines, received), (unsent, replies)) =
            (mpsc::channel(QUEUED_LINES), sync_mpsc::channel());
        let (state, client) = watch::channel(State::default());
        let written = state.clone();
        thread::Builder::new().spawn(move || read(&lines))?;
        thread::Builder::new().spawn(move || {
            if write(replies, &written).is_err() {
                written.send_modify(|state| state.is_output_broken = true);
            }
        })?;
        Ok((Self { received, unsent, state }, Client(client)))
    }

    fn enqueue(&self, message: &TxJsonRpcMessage<RoleServer>) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        self.state.send_modify(|state| state.unsent_bytes += line.len());
        self.unsent.send(line).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

impl Client {
    /// rmcp itself would first wait seconds for open calls, which is longer than clients allow.
    pub async fn left(&mut self) {
        let _ = self.0.wait_for(|state| state.has_input_ended || state.is_output_broken).await;
        let answered = self.0.wait_for(|state| state.unanswered == 0 || state.is_output_broken);
        let _ = tokio::time::timeout(LAST_REPLIES_LIMIT, answered).await;
    }

    /// Waits for a slow reader to take the replies that are on their way.
    pub async fn served(mut self) {
        let is_behind = |state: &State| state.unsent_bytes > 0 && !state.is_output_broken;
        while is_behind(&self.0.borrow_and_update()) {
            let Ok(Ok(())) = tokio::time::timeout(STALL_LIMIT, self.0.changed()).await else {
                return;
            };
        }
    }
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<RoleServer>,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let enqueued = self.enqueue(&message);
        if matches!(message, JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_)) {
            self.state.send_modify(|state| state.unanswered = state.unanswered.saturating_sub(1));
        }
        std::future::ready(enqueued)
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleServer>> {
        loop {
            let has_room =
                |state: &State| state.unsent_bytes < MAX_UNSENT_BYTES && !state.is_output_broken;
            let _ = self.state.subscribe().wait_for(has_room).await;
            match self.received.recv().await {
                Some(Line::Message(message)) => {
                    if matches!(message, JsonRpcMessage::Request(_)) {
                        self.state.send_modify(|state| state.unanswered += 1);
                    }
                    return Some(message);
                }
                Some(Line::Refused(reply)) => drop(self.enqueue(&reply)),
                Some(Line::Noise) => {}
                None => {
                    self.state.send_modify(|state| state.has_input_ended = true);
                    return None;
                }
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn read(lines: &mpsc::Sender<Line>) {
    let mut input = BufReader::with_capacity(READ_BYTES, Input);
    while let Ok(Some(line)) = reading::next(&mut input)
        && lines.blocking_send(line).is_ok()
    {}
}

fn write(replies: sync_mpsc::Receiver<Vec<u8>>, state: &watch::Sender<State>) -> io::Result<()> {
    for line in replies {
        for part in line.chunks(WRITE_BYTES) {
            Output.write_all(part)?;
            Output.flush()?;
            state.send_modify(|state| state.unsent_bytes -= part.len());
        }
    }
    Ok(())
}
