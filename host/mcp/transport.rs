//! Stdio with two additions: its end is seen at once, and a client that stops reading is not read.

use std::collections::VecDeque;
use std::time::Duration;

use futures::TryStreamExt;
use rmcp::RoleServer;
use rmcp::model::JsonRpcMessage;
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use tokio::io::{AsyncRead, Stdout};
use tokio::sync::watch;
use tokio_util::io::{ReaderStream, StreamReader};
use tokio_util::sync::CancellationToken;

use super::nesting::Flattener;

const READ_BYTES: usize = 64 << 10;
/// While this many replies wait to be written, no request is read.
const MAX_UNSENT: usize = 1024;
/// A script that pipes requests in and closes the pipe still gets its quick replies.
const LAST_REPLIES_LIMIT: Duration = Duration::from_millis(100);

pub struct Stdio {
    inner: AsyncRwTransport<RoleServer, Box<dyn AsyncRead + Send + Unpin>, Stdout>,
    load: watch::Sender<Load>,
    ended: CancellationToken,
}

#[derive(Default)]
struct Load {
    unsent: usize,
    unanswered: usize,
}

impl Stdio {
    pub fn new() -> Self {
        let mut flattener = Flattener::default();
        let chunks =
            ReaderStream::with_capacity(tokio::io::stdin(), READ_BYTES).map_ok(move |chunk| {
                chunk.into_iter().filter(|byte| flattener.keeps(*byte)).collect::<VecDeque<u8>>()
            });
        let input: Box<dyn AsyncRead + Send + Unpin> = Box::new(StreamReader::new(chunks));
        let inner = AsyncRwTransport::new_server(input, tokio::io::stdout());
        Self { inner, load: watch::Sender::default(), ended: CancellationToken::new() }
    }

    /// rmcp itself would first wait seconds for open calls, which is longer than clients allow.
    pub fn input_ended(&self) -> impl Future<Output = ()> + use<> {
        let (ended, mut load) = (self.ended.clone(), self.load.subscribe());
        async move {
            ended.cancelled().await;
            let _ = tokio::time::timeout(
                LAST_REPLIES_LIMIT,
                load.wait_for(|load| load.unanswered == 0),
            )
            .await;
        }
    }
}

impl Transport<RoleServer> for Stdio {
    type Error = std::io::Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<RoleServer>,
    ) -> impl Future<Output = std::io::Result<()>> + Send + 'static {
        let is_reply = matches!(message, JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_));
        let (sending, load) = (self.inner.send(message), self.load.clone());
        load.send_modify(|load| load.unsent += 1);
        async move {
            let sent = sending.await;
            load.send_modify(|load| {
                load.unsent -= 1;
                load.unanswered = load.unanswered.saturating_sub(is_reply.into());
            });
            sent
        }
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleServer>> {
        let _ = self.load.subscribe().wait_for(|load| load.unsent < MAX_UNSENT).await;
        let message = self.inner.receive().await;
        match &message {
            Some(JsonRpcMessage::Request(_)) => self.load.send_modify(|load| load.unanswered += 1),
            Some(_) => {}
            None => self.ended.cancel(),
        }
        message
    }

    async fn close(&mut self) -> std::io::Result<()> {
        self.inner.close().await
    }
}
