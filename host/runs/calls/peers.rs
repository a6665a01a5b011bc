//! Answers other bridges' calls about this one's runs.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use serde_json::Value;
use tokio::sync::watch;

use super::{context, control, observe};
use crate::error::Code;
use crate::leases::Leases;
use crate::owner::socket::{Channel, Listener};
use crate::record::Record;
use crate::runs::Bridge;
use crate::runs::registry::peers::Call;

/// A follower gets a busy run's record at most this often.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(20);

// Boxed, as the calls can start this very server.
pub fn serve_peers(
    bridge: Arc<Bridge>,
    listener: Listener,
    leases: Leases,
) -> BoxFuture<'static, ()> {
    Box::pin(async move {
        loop {
            let (mut channel, bridge, leases) =
                (listener.accept().await, bridge.clone(), leases.clone());
            tokio::spawn(async move {
                // A connection with no message says that the lease queue has changed.
                let Some(mut call) = channel.receive().await else { return leases.wake() };
                while answer(&bridge, call, &mut channel).await.is_ok_and(|goes_on| goes_on)
                    && let Some(next) = channel.receive().await
                {
                    call = next;
                }
            });
        }
    })
}

/// Says whether another call may follow.
async fn answer(bridge: &Arc<Bridge>, call: Value, channel: &mut Channel) -> io::Result<bool> {
    let Ok(call) = serde_json::from_value(call) else {
        let refusal = "the bridge that has this run is older, and does not know that call; leave \
                       out the newer arguments";
        return channel
            .send(&Err::<(), _>(Code::UnsupportedCapability.error(refusal)))
            .await
            .map(|()| false);
    };
    match call {
        Call::Greet => return channel.send(&true).await.map(|()| true),
        Call::Follow(run_ids) => stream_records(bridge, &run_ids, |_| true, channel).await?,
        Call::FollowEnds(run_ids) => {
            stream_records(bridge, &run_ids, |run| run.outcome().is_some(), channel).await?;
        }
        Call::Observe(request) => channel.send(&observe::observe(bridge, request).await).await?,
        Call::Control(request) => channel.send(&control::vetted(bridge, request).await).await?,
        Call::Context(request) => channel.send(&context::context(bridge, request).await).await?,
    }
    Ok(false)
}

async fn stream_records(
    bridge: &Bridge,
    run_ids: &[String],
    is_news: fn(&Record) -> bool,
    channel: &mut Channel,
) -> io::Result<()> {
    let mut live = Vec::new();
    for run_id in run_ids {
        match bridge.registry.local(run_id) {
            Some(run) => live.push(changes(run.record, is_news).boxed()),
            None => {
                let stored = bridge.journal.run(run_id).await.ok().flatten();
                live.push(stream::iter(stored).boxed());
            }
        }
    }
    let mut records = stream::select_all(live);
    loop {
        tokio::select! {
            record = records.next() => match record {
                Some(record) => channel.send(&record).await?,
                None => return Ok(()),
            },
            () = channel.receive::<Call>().map(drop) => return Ok(()),
        }
    }
}

/// The record now, and after each change until it is terminal.
fn changes(
    view: watch::Receiver<Record>,
    is_news: fn(&Record) -> bool,
) -> impl stream::Stream<Item = Record> {
    stream::unfold(Some((view, true)), move |state| async move {
        let (mut view, is_first) = state?;
        if !is_first {
            tokio::time::sleep(FOLLOW_INTERVAL).await;
            view.changed().await.ok()?;
            view.wait_for(is_news).await.ok()?;
        }
        let record = view.borrow_and_update().clone();
        let next = (!record.is_terminal()).then_some((view, false));
        Some((record, next))
    })
}
