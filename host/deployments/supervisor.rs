//! The process that owns one deployment: its start, its idle timer and its stop.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::{LocalBoxFuture, Shared};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use super::server::Server;
use super::{Greeting, Site, claim};
use crate::config::Deployment;
use crate::leases::{Lease, Leases, Mode, Request};
use crate::owner::Owner;
use crate::owner::socket::{self, Channel, Listener};
use crate::private;
use crate::settings::Settings;

/// The first argument that makes the program a supervisor.
pub const ARGUMENT: &str = "__deployment";
const GREETING_LIMIT: Duration = Duration::from_secs(5);
/// How long a new supervisor waits for the run that started it.
const FIRST_USE_LIMIT: Duration = Duration::from_secs(30);
const LEASE_RETRY_PAUSE: Duration = Duration::from_secs(5);

type Readiness<'a> = Shared<LocalBoxFuture<'a, Result<(), String>>>;

pub async fn run(key: &str, settings: &Settings) -> Result<()> {
    let site = Site::of(key, settings)?;
    let lock = private::append(&site.lock)?;
    if lock.try_lock().is_err() {
        return Ok(());
    }
    let _ = std::fs::remove_file(&site.socket);
    let listener = socket::listen(&site.socket)?;
    let (owner, knocks) = Owner::create(&settings.owners_directory())?;
    let leases = Leases::start(settings.lease_database.clone(), owner.address.clone());
    // The bridge that started this waits for one byte, and may be gone.
    let _ = std::io::Write::write_all(&mut std::io::stdout(), b"\n");
    let server = Server::new(site.log);
    let outcome = tokio::select! {
        outcome = supervise(key, &server, &listener, &leases) => outcome,
        () = async { loop { knocks.accept().await; leases.wake(); } } => Ok(()),
    };
    owner.remove_files();
    outcome
}

async fn supervise(key: &str, server: &Server, listener: &Listener, leases: &Leases) -> Result<()> {
    let mut users = FuturesUnordered::new();
    let (mut deployment, mut starting) = (None::<Deployment>, None::<Readiness>);
    let mut idle_limit = FIRST_USE_LIMIT;
    let lease = loop {
        tokio::select! {
            biased;
            Some(()) = users.next() => {}
            Some(outcome) = async { Some(starting.clone()?.await) } => {
                starting = None;
                if outcome.is_err() {
                    // The failed start has run `stop`, and its users have yet to hear of it.
                    (deployment, idle_limit) = (None, Duration::ZERO);
                }
            }
            mut channel = listener.accept() => match tokio::time::timeout(GREETING_LIMIT, channel.receive()).await {
                Ok(Some(Greeting::Use(wanted))) => {
                    let is_in_use = !users.is_empty();
                    let start = || server.ensure_healthy(wanted.clone(), is_in_use).boxed_local().shared();
                    users.push(serve(channel, starting.get_or_insert_with(start).clone()));
                    (idle_limit, deployment) = (wanted.idle_timeout, Some(wanted));
                }
                Ok(Some(Greeting::Leave)) if users.is_empty() => idle_limit = Duration::ZERO,
                _ => {}
            },
            lease = lease_when_idle(idle_limit, deployment.as_ref().map(|_| key), leases), if users.is_empty() => break lease,
        }
    };
    drop(starting);
    let (Some(lease), Some(deployment)) = (lease, deployment) else { return Ok(()) };
    let stopped = server.stop(&deployment).await;
    lease.release().await?;
    stopped.context("stopping an idle deployment")
}

/// Ends when the run hangs up, as it does when it is over, cancelled or killed.
async fn serve(mut channel: Channel, readiness: Readiness<'_>) {
    tokio::select! {
        outcome = readiness => drop(channel.send(&outcome).await),
        _ = channel.receive::<Greeting>() => return,
    }
    channel.receive::<Greeting>().await;
}

/// With no key there is nothing to stop, and no lease is needed.
async fn lease_when_idle(
    idle_limit: Duration,
    key: Option<&str>,
    leases: &Leases,
) -> Option<Lease> {
    tokio::time::sleep(idle_limit).await;
    let key = key?;
    loop {
        let run_id = format!("deployment-stop_{}", uuid::Uuid::new_v4().simple());
        let request = Request { run_id, claims: vec![claim(key, Mode::Exclusive)], slot: None };
        if let Ok(mut lease) = leases.request(request).await
            && lease.granted().await.is_ok()
        {
            return Some(lease);
        }
        tokio::time::sleep(LEASE_RETRY_PAUSE).await;
    }
}
