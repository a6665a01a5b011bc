//! What bridges ask of each other about their live runs. The socket's messages may only grow.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::error::Result;
use crate::owner::Address;
use crate::owner::socket::{self, Channel};
use crate::record::Object;
use crate::runs::requests::{Context, Control, Observe};

/// A bridge that takes longer to say that it is there is taken to be stopped.
const GREETING_LIMIT: Duration = Duration::from_secs(3);
/// Longer than any call takes in a bridge that is running.
const ANSWER_LIMIT: Duration = Duration::from_secs(55);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Call {
    /// Answered with `true`. Another call follows, so a stopped bridge never finds one that its
    /// caller has given up.
    Greet,
    /// Answered with each run's record, and again at each change, until all are terminal.
    Follow(Vec<String>),
    /// The same, but for no change before a run's end.
    FollowEnds(Vec<String>),
    Observe(Observe),
    Control(Control),
    Context(Context),
}

/// `None` if the owner does not answer.
pub async fn call(owner: &Address, call: &Call) -> Option<Result<Object>> {
    let greeted = async {
        let mut channel = open(owner, &Call::Greet).await?;
        channel.receive::<bool>().await.map(|_| channel)
    };
    let mut channel = timeout(GREETING_LIMIT, greeted).await.ok()??;
    channel.send(call).await.ok()?;
    timeout(ANSWER_LIMIT, channel.receive()).await.ok()?
}

pub async fn open(owner: &Address, call: &Call) -> Option<Channel> {
    let mut channel = socket::connect(&owner.socket).await.ok()?;
    channel.send(call).await.ok()?;
    Some(channel)
}
