//! Keeps the records of another bridge's runs current, until they end or that bridge does.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::sync::watch;
use tokio::time::timeout;

use super::orphans;
use super::peers::{self, Call};
use crate::journal::Journal;
use crate::owner::{Address, Liveness};
use crate::record::Record;
use crate::settings::Settings;

/// How long a caller waits to hear that the owner is there. The journal's word stands after that.
const FIRST_NEWS_LIMIT: Duration = Duration::from_secs(1);
/// The same for a dead owner's runs, whose changes have to be measured.
const SETTLING_LIMIT: Duration = Duration::from_secs(30);
/// Between tries at an owner that lives, but cannot be reached from here.
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// The call that asks for their records.
pub type Subscription = fn(Vec<String>) -> Call;
type News = watch::Sender<Record>;

/// For runs of one owner. It returns once their records can be trusted.
pub async fn begin(journal: Journal, settings: Arc<Settings>, runs: Vec<News>, call: Subscription) {
    let Some(owner) = runs.first().map(|run| run.borrow().owner.clone()) else { return };
    let mut views: Vec<_> = runs.iter().map(News::subscribe).collect();
    let followed = owner.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = join_all(runs.iter().map(News::closed)) => {}
            () = follow(&journal, &settings, &followed, &runs, call) => {}
        }
    });
    let mut first_news = std::pin::pin!(join_all(views.iter_mut().map(watch::Receiver::changed)));
    if timeout(FIRST_NEWS_LIMIT, &mut first_news).await.is_err()
        && owner.liveness() == Liveness::Dead
    {
        let _ = timeout(SETTLING_LIMIT, first_news).await;
    }
}

async fn follow(
    journal: &Journal,
    settings: &Settings,
    owner: &Address,
    runs: &[News],
    call: Subscription,
) {
    let live = || runs.iter().filter(|run| !run.borrow().is_terminal());
    let id_of = |run: &News| run.borrow().run_id.clone();
    loop {
        let call = call(live().map(id_of).collect());
        if let Some(mut channel) = peers::open(owner, &call).await {
            while let Some(record) = channel.receive::<Record>().await {
                for run in runs.iter().filter(|run| run.borrow().run_id == record.run_id) {
                    run.send_replace(record.clone());
                }
            }
        }
        for run in live() {
            let stored = journal.run(&id_of(run)).await.ok().flatten();
            if let Some(stored) = stored.filter(|stored| stored.revision > run.borrow().revision) {
                run.send_replace(stored);
            }
        }
        if live().next().is_none() {
            return;
        }
        if timeout(RETRY_PAUSE, owner.gone()).await.is_ok() {
            break;
        }
    }
    for run in live() {
        let last_seen = run.borrow().clone();
        run.send_replace(orphans::settle(journal, settings, last_seen).await);
    }
}
