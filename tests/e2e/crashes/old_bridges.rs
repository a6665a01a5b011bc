//! The Python bridge and this one exclude each other. The old one is played here by its rows.

use std::time::{SystemTime, UNIX_EPOCH};

use bridge_tests::*;
use rusqlite::{Connection, params};

/// Above any process id that Linux gives out.
const NO_PROCESS: u32 = 5_000_000;

fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

/// A database as an old bridge leaves it while it holds the workspace.
fn old_holder(rig: &Rig, pid: u32, guard: Option<u32>, silent_ms: i64, mode: &str) -> Connection {
    let database = Connection::open(rig.file(Rig::LEASE_DB, "")).unwrap();
    let schema = "pragma journal_mode = wal;
        create table bridge_owner(owner_id text primary key, pid integer not null,
            heartbeat_ms integer not null, guard_pid integer);
        create table resource_lease(owner_id text not null, run_id text not null,
            resource_key text not null, mode text not null, acquired_ms integer not null,
            updated_ms integer not null, primary key(owner_id, run_id, resource_key));";
    database.execute_batch(schema).unwrap();
    let owner = params![pid, now_ms() - silent_ms, guard];
    database.execute("insert into bridge_owner values ('old', ?, ?, ?)", owner).unwrap();
    let lease = "insert into resource_lease values ('old', 'run_old', ?, ?, 0, 0)";
    database.execute(lease, [rig.cwd.to_str().unwrap(), mode]).unwrap();
    database
}

#[test]
fn an_old_holder_blocks_until_it_silently_lets_go() {
    let rig = Rig::new(Backend::FakePi);
    let database = old_holder(&rig, std::process::id(), None, 0, "shared");
    let bridge = rig.open();
    assert_completed(&rig.run(&bridge, &[], json!({"workspaceAccess": "shared"})), "done");

    let waiter = bridge.until_blocked(&rig.start(&bridge, &[], json!({"cwd": rig.dir("work/a")})));
    let blocker = json!({"ownerId": "old", "runId": "run_old", "key": rig.cwd, "mode": "shared"});
    assert_eq!(waiter["resourceLease"]["blockers"], json!([blocker]));
    database.execute("delete from resource_lease where owner_id = 'old'", []).unwrap();
    assert_completed(&bridge.finish(&waiter), "done");
}

#[test]
fn an_old_holder_is_dropped_only_when_silent_and_wholly_gone() {
    let alive = std::process::id();
    for (pid, guard, silent_ms, status) in [
        (NO_PROCESS, None, -600_000, "timed_out"),
        (alive, None, 60_000, "timed_out"),
        (NO_PROCESS, Some(alive), 60_000, "timed_out"),
        (NO_PROCESS, Some(NO_PROCESS), 60_000, "completed"),
    ] {
        let rig = Rig::new(Backend::Echo);
        old_holder(&rig, pid, guard, silent_ms, "exclusive");
        let timeout = if status == "timed_out" { 1 } else { 100 };
        let run = rig.run(&rig.open(), &[], json!({"timeout": timeout}));
        assert_ended(&run, status);
        assert_eq!(run["startedAtMs"].is_null(), status == "timed_out");
    }
}

#[test]
fn an_old_bridge_sees_our_leases_and_our_heartbeat() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let (run, gate) = rig.hold(&bridge, json!({"resources": [{"key": "k", "mode": "shared"}]}));
    let database = Connection::open(rig.path(Rig::LEASE_DB)).unwrap();
    let journal_mode: String =
        database.query_row("pragma journal_mode", [], |row| row.get(0)).unwrap();
    assert_eq!(journal_mode, "wal");

    let lease = |key: &str| -> (String, String, u32, i64) {
        let query = "select run_id, mode, pid, heartbeat_ms
            from resource_lease join bridge_owner using (owner_id) where resource_key = ?";
        database.query_row(query, [key], |row| row.try_into()).unwrap()
    };
    for (key, mode) in [(rig.cwd.to_str().unwrap(), "exclusive"), ("k", "shared")] {
        let (run_id, held_as, pid, _) = lease(key);
        assert_eq!((&*run_id, &*held_as, pid), (run["runId"].text(), mode, bridge.pid()));
    }
    let first_beat = lease("k").3;
    eventually("the heart beats", || lease("k").3 > first_beat);
    assert!(lease("k").3 - first_beat < 30_000, "an old bridge would take that for silence");

    gate.open();
    bridge.finish(&run);
    assert_eq!(rig.leased_keys(), [""; 0]);
}
