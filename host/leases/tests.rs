//! Several owners in one process, each with its worker, on a real database.

use std::fs;

use futures::FutureExt;
use tokio::time::Instant;

use super::*;
use crate::owner::Owner;

struct Machine(tempfile::TempDir);

struct Bridge {
    owner: Owner,
    leases: Leases,
}

impl Machine {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn database(&self) -> PathBuf {
        self.0.path().join("leases.sqlite")
    }

    fn bridge(&self) -> Bridge {
        let (owner, listener) = Owner::create(&self.0.path().join("owners")).unwrap();
        let leases = Leases::start(self.database(), owner.address.clone());
        let woken = leases.clone();
        tokio::spawn(async move {
            loop {
                listener.accept().await;
                woken.wake();
            }
        });
        Bridge { owner, leases }
    }
}

impl Bridge {
    async fn holds(&self, request: Request) -> Lease {
        let lease = self.leases.request(request).await.unwrap();
        assert!(lease.is_held(), "{} waits", lease.run_id);
        lease
    }

    async fn waits(&self, request: Request) -> Lease {
        let lease = self.leases.request(request).await.unwrap();
        assert!(!lease.is_held(), "{} holds", lease.run_id);
        lease
    }

    async fn assert_still_waits(&self, lease: &mut Lease) {
        self.leases.order(|done| Order::Look(Some(done))).await.unwrap();
        assert_eq!(lease.granted().now_or_never(), None);
    }

    fn blockers(&self, run_id: &str) -> Vec<String> {
        self.leases.blockers(run_id).into_iter().map(|blocker| blocker.run_id).collect()
    }
}

fn writing(run_id: &str, keys: &[&str]) -> Request {
    Request::new(run_id, keys.iter().map(|key| Claim::new(*key, Mode::Exclusive)).collect())
}

async fn granted(lease: &mut Lease) {
    tokio::time::timeout(Duration::from_secs(60), lease.granted()).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_lease_passes_on_even_if_the_wake_up_is_lost() {
    let machine = Machine::new();
    let (one, two) = (machine.bridge(), machine.bridge());
    let holder = one.holds(writing("holder", &["a"])).await;
    let mut waiter = two.waits(writing("waiter", &["a"])).await;
    fs::remove_file(&two.owner.address.socket).unwrap();
    holder.release().await.unwrap();
    granted(&mut waiter).await;
}

#[tokio::test]
async fn an_expired_waiter_holds_up_nobody() {
    let machine = Machine::new();
    let (stopped, other) = (machine.bridge(), machine.bridge());
    let _holder = other.holds(writing("holder", &["a"])).await;
    let expires = Instant::now() + Duration::from_millis(300);
    let stale = Request { expires: Some(expires), ..writing("stale", &["a", "b"]) };
    let _stale = stopped.waits(stale).await;
    granted(&mut other.leases.request(writing("behind", &["b"])).await.unwrap()).await;
    assert!(Instant::now() + Duration::from_millis(5) >= expires);
}

#[tokio::test]
async fn a_request_can_overtake_waiters_and_ignore_a_holder_but_no_other() {
    let machine = Machine::new();
    let (one, two) = (machine.bridge(), machine.bridge());
    let _run = one.holds(writing("run", &["a"])).await;
    let rival = two.holds(writing("rival", &["b"])).await;
    let mut waiter = two.waits(writing("waiter", &["a", "b"])).await;
    let ignores = vec!["run".into()];
    let landing = Request { overtakes: true, ignores, ..writing("landing", &["a", "b"]) };
    let mut landing = one.waits(landing).await;
    assert_eq!(one.blockers("landing"), ["rival"]);
    drop(rival);
    granted(&mut landing).await;
    landing.release().await.unwrap();
    two.assert_still_waits(&mut waiter).await;
    assert_eq!(two.blockers("waiter"), ["run"]);
}

#[tokio::test]
async fn a_slot_counts_here_or_everywhere_and_is_served_in_order() {
    let machine = Machine::new();
    let (one, two) = (machine.bridge(), machine.bridge());
    let here = |id| Request { slot: Some(Slot::here("pool", 1)), ..writing(id, &[]) };
    let _each = [one.holds(here("a")).await, two.holds(here("b")).await];
    let _waiter = one.waits(here("c")).await;

    let everywhere = |id| Request { slot: Some(Slot::everywhere("pool", 1)), ..writing(id, &[]) };
    let first = one.holds(everywhere("first")).await;
    let mut second = two.waits(everywhere("second")).await;
    let mut third = one.waits(everywhere("third")).await;
    first.release().await.unwrap();
    granted(&mut second).await;
    one.assert_still_waits(&mut third).await;
    drop(second);
    granted(&mut third).await;
}

#[tokio::test]
async fn an_extension_is_refused_what_another_run_holds() {
    let machine = Machine::new();
    let (one, two) = (machine.bridge(), machine.bridge());
    let (a, b) = (one.holds(writing("a", &["a"])).await, two.holds(writing("b", &["b"])).await);
    let thread = || Claim::new("thread:1", Mode::Exclusive);
    a.extend(thread()).await.unwrap();
    let refusal = b.extend(thread()).await.unwrap_err();
    assert_eq!(refusal, Code::ResourceBusy.error("thread:1 is held by a"));
    a.release().await.unwrap();
    b.extend(thread()).await.unwrap();
}

#[tokio::test]
async fn a_second_request_with_the_same_id_leaves_the_first_alone() {
    let machine = Machine::new();
    let bridge = machine.bridge();
    let _first = bridge.holds(writing("run", &["a"])).await;
    assert!(bridge.leases.request(writing("run", &["b"])).await.is_err());
    bridge.waits(writing("rival", &["a"])).await;
}

#[tokio::test]
async fn a_kept_lease_passes_on_only_when_its_owner_is_gone() {
    let machine = Machine::new();
    let (one, two) = (machine.bridge(), machine.bridge());
    one.holds(writing("kept", &["a"])).await.keep();
    drop(one.holds(writing("other", &["b"])).await);
    let mut waiter = two.waits(writing("waiter", &["a"])).await;
    one.owner.remove_files();
    two.assert_still_waits(&mut waiter).await;
    one.owner.lock.unlock().unwrap();
    granted(&mut waiter).await;
    assert!(!one.owner.address.held_directory().exists());
}

#[tokio::test]
async fn a_holder_keeps_its_lease_whichever_of_the_databases_files_are_deleted() {
    for endings in [&["sqlite"][..], &["sqlite", "sqlite-wal", "sqlite-shm"], &["sqlite-shm"]] {
        let machine = Machine::new();
        let (one, early) = (machine.bridge(), machine.bridge());
        let holder = one.holds(writing("holder", &["a"])).await;
        holder.extend(Claim::new("b", Mode::Exclusive)).await.unwrap();
        let mut first = early.waits(writing("first", &["a"])).await;
        for ending in endings {
            fs::remove_file(machine.database().with_extension(ending)).unwrap();
        }
        let late = machine.bridge();
        let mut second = late.waits(writing("second", &["b"])).await;
        early.assert_still_waits(&mut first).await;
        holder.release().await.unwrap();
        granted(&mut first).await;
        granted(&mut second).await;
    }
}
