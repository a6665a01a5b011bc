//! What bridges ask of each other about their live runs. The socket's messages may only grow.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Bridge;
use super::requests::{Close, Context, Control, Observe};
use crate::error::Result;
use crate::leases::Leases;
use crate::owner::Address;
use crate::owner::socket::{self, Channel, Listener};
use crate::record::snapshot::Object;

/// Longer than any call takes in a bridge that is not frozen.
const ANSWER_LIMIT: Duration = Duration::from_secs(55);
/// A follower gets a busy run's record at most this often.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Call {
    /// Answered with the run's record, again at each change, until it is terminal.
    Follow(String),
    Observe(Observe),
    Control(Control),
    Context(Context),
    Close(Close),
}

pub async fn serve(bridge: Arc<Bridge>, listener: Listener, leases: Leases) {
    loop {
        let (mut channel, bridge, leases) =
            (listener.accept().await, bridge.clone(), leases.clone());
        tokio::spawn(async move {
            match channel.receive().await {
                Some(call) => drop(answer(&bridge, call, &mut channel).await),
                // A knock with no message: the queue has changed.
                None => leases.wake(),
            }
        });
    }
}

/// `None` if the owner does not answer.
pub async fn call(owner: &Address, call: &Call) -> Option<Result<Object>> {
    tokio::time::timeout(ANSWER_LIMIT, async { open(owner, call).await?.receive().await })
        .await
        .ok()?
}

pub async fn open(owner: &Address, call: &Call) -> Option<Channel> {
    let mut channel = socket::connect(&owner.socket).await.ok()?;
    channel.send(call).await.ok()?;
    Some(channel)
}

// Boxed, as the calls can start this very server.
fn answer<'a>(
    bridge: &'a Arc<Bridge>,
    call: Call,
    channel: &'a mut Channel,
) -> futures::future::BoxFuture<'a, std::io::Result<()>> {
    Box::pin(async move {
        let reply = match call {
            Call::Follow(run_id) => return stream(bridge, &run_id, channel).await,
            Call::Observe(request) => bridge.observe(request).await,
            Call::Control(request) => bridge.control(request).await,
            Call::Context(request) => bridge.context(request).await,
            Call::Close(request) => bridge.close(request).await,
        };
        channel.send(&reply).await
    })
}

async fn stream(bridge: &Bridge, run_id: &str, channel: &mut Channel) -> std::io::Result<()> {
    let Some(mut records) = bridge.live_run(run_id).map(|run| run.record.subscribe()) else {
        let unsaved = bridge.unsaved_run(run_id);
        return if let Some(record) = unsaved { channel.send(&record).await } else { Ok(()) };
    };
    loop {
        let sending = channel.send(&*records.borrow_and_update());
        sending.await?;
        tokio::time::sleep(FOLLOW_INTERVAL).await;
        tokio::select! {
            changed = records.changed() => if changed.is_err() { return Ok(()) },
            _ = channel.receive::<Call>() => return Ok(()),
        }
    }
}
