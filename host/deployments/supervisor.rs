//! The process that owns one address: who uses the server there, its idle timer and its stop.

use std::time::Duration;

use anyhow::Result;
use futures::future::{LocalBoxFuture, Shared};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, timeout};

use super::server::Server;
use super::{Greeting, Notice, Site, address_claim};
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

type Readiness<'a> = Shared<LocalBoxFuture<'a, Notice>>;

pub async fn run(address: &str, settings: &Settings) -> Result<()> {
    let site = Site::of(address, settings)?;
    let lock = private::append(&site.lock)?;
    if lock.try_lock().is_err() {
        return Ok(());
    }
    let _ = std::fs::remove_file(&site.socket);
    let listener = socket::listen(&site.socket)?;
    let (owner, wake_ups) = Owner::create(&settings.owners_directory())?;
    let leases = Leases::start(settings.lease_database.clone(), owner.address.clone());
    // The bridge that started this waits for one byte, and may be gone.
    let _ = std::io::Write::write_all(&mut std::io::stdout(), b"\n");
    let server = Server::new(&owner, settings.state_directory.join("deployments"), site.name);
    let outcome = tokio::select! {
        outcome = supervise(address, &server, &listener, &leases) => outcome,
        () = async { loop { wake_ups.accept().await; leases.wake(); } } => Ok(()),
    };
    owner.remove_files();
    outcome
}

async fn supervise(
    address: &str,
    server: &Server<'_>,
    listener: &Listener,
    leases: &Leases,
) -> Result<()> {
    let mut users = FuturesUnordered::new();
    let (mut latest, mut starting) = (None::<Deployment>, None::<Readiness>);
    let mut idle_at = Instant::now() + FIRST_USE_LIMIT;
    let lease = loop {
        let has_server = server.is_ours() || starting.is_some();
        let stop_at = if has_server || latest.is_none() { idle_at } else { Instant::now() };
        tokio::select! {
            biased;
            Some(_) = async { Some(starting.clone()?.await) } => starting = None,
            Some(()) = users.next() => {
                idle_at = Instant::now() + latest.as_ref().map_or(Duration::ZERO, |it| it.idle_timeout);
            }
            mut channel = listener.accept() => match timeout(GREETING_LIMIT, channel.receive()).await {
                Ok(Some(Greeting::Use(wanted))) => {
                    if latest.as_ref().is_some_and(|latest| latest.server_id() != wanted.server_id()) {
                        // Their runs are over, or this one would not have its lease.
                        (users, starting) = (FuturesUnordered::new(), None);
                    }
                    let is_in_use = !users.is_empty();
                    let start = || readiness(server, (*wanted).clone(), is_in_use).boxed_local().shared();
                    users.push(serve(channel, server, starting.get_or_insert_with(start).clone()));
                    latest = Some(*wanted);
                }
                Ok(Some(Greeting::Leave)) => idle_at = Instant::now(),
                Ok(Some(Greeting::Describe)) => {
                    let stops_in = users.is_empty().then(|| idle_at - Instant::now());
                    let _ = channel.send(&server.status(users.len(), stops_in)).await;
                }
                Ok(None) | Err(_) => {}
            },
            lease = lease_at(stop_at, has_server.then_some(address), leases), if users.is_empty() => break lease,
        }
    };
    drop(starting);
    let Some(lease) = lease else { return Ok(()) };
    let stopped = server.stop().await;
    lease.release().await?;
    stopped
}

async fn readiness(server: &Server<'_>, wanted: Deployment, is_in_use: bool) -> Notice {
    let outcome = server.ensure_healthy(&wanted, is_in_use).await;
    outcome.map_or_else(|cause| Notice::Failed(format!("{cause:#}")), Notice::Ready)
}

/// Ends when the run hangs up, as it does when it is over, cancelled or killed.
async fn serve(mut channel: Channel, server: &Server<'_>, mut readiness: Readiness<'_>) {
    let mut waiting = server.waiting();
    loop {
        tokio::select! {
            biased;
            outcome = &mut readiness => break drop(channel.send(&outcome).await),
            Ok(()) = waiting.changed() => {
                let notice = Notice::Waiting(waiting.borrow_and_update().clone());
                let _ = channel.send(&notice).await;
            }
            _ = channel.receive::<Greeting>() => return,
        }
    }
    tokio::select! {
        cause = server.death() => drop(channel.send(&Notice::Failed(cause)).await),
        _ = channel.receive::<Greeting>() => return,
    }
    channel.receive::<Greeting>().await;
}

/// With no address there is nothing to stop, and no lease is needed.
async fn lease_at(time: Instant, address: Option<&str>, leases: &Leases) -> Option<Lease> {
    tokio::time::sleep_until(time).await;
    let address = address?;
    loop {
        let run_id = format!("deployment-stop_{}", uuid::Uuid::new_v4().simple());
        let request = Request::new(run_id, vec![address_claim(address, Mode::Exclusive)]);
        if let Ok(mut lease) = leases.request(request).await
            && lease.granted().await.is_ok()
        {
            return Some(lease);
        }
        tokio::time::sleep(LEASE_RETRY_PAUSE).await;
    }
}
