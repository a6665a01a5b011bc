//! An older bridge and this one never both write. The older is played here by its SQL.

use std::fs;

use bridge_tests::locations::in_repository;
use bridge_tests::*;
use rusqlite::{Connection, params};

/// Above any process id that Linux gives out.
const NO_PROCESS: u32 = 5_000_000;
const PYTHON_TABLES: &str = "pragma journal_mode = wal;
    create table if not exists bridge_owner(owner_id text primary key, pid integer not null,
        heartbeat_ms integer not null, guard_pid integer);
    create table if not exists resource_lease(owner_id text not null, run_id text not null,
        resource_key text not null, mode text not null, acquired_ms integer not null,
        updated_ms integer not null, primary key(owner_id, run_id, resource_key));
    pragma table_info(bridge_owner);";

#[test]
fn the_database_is_not_migrated_while_an_older_bridge_has_it_open() {
    let rig = Rig::new(Backend::Echo);
    let stored = fs::read(in_repository("tests/fixtures/v1/leases.sqlite")).unwrap();
    let older = Connection::open(rig.file(Rig::LEASE_DB, stored)).unwrap();
    let write = "pragma journal_mode = wal; update lease_request set held = 1";
    older.execute_batch(write).unwrap();
    let bridge = rig.open();
    let refusal = bridge.refused("start", rig.task(&[], json!({})), "resource_busy");
    let named = format!("an older bridge still has it open (pid {})", std::process::id());
    assert!(refusal.contains(&named), "{refusal}");
    older.execute_batch(write).unwrap();
    drop(older);
    assert_completed(&rig.run(&bridge, &[], json!({"prompt": "hello"})), "hello");
}

#[test]
fn a_python_bridges_lease_lasts_until_it_and_its_agent_have_ended() {
    for is_agent in [false, true] {
        let rig = Rig::new(Backend::Echo);
        let mut process = rig.command("sleep").arg("3000").spawn().unwrap();
        let python = Connection::open(rig.file(Rig::LEASE_DB, "")).unwrap();
        python.execute_batch(PYTHON_TABLES).unwrap();
        let pids = if is_agent { (NO_PROCESS, Some(process.id())) } else { (process.id(), None) };
        python.execute("insert into bridge_owner values ('old', ?, 0, ?)", pids).unwrap();
        let lease = "insert into resource_lease values ('old', 'run_old', ?, 'exclusive', 0, 0)";
        python.execute(lease, params![rig.cwd.to_str()]).unwrap();
        drop(python);

        let bridge = rig.open();
        assert_ended(&rig.run(&bridge, &[], json!({"timeout": 3})), "timed_out");
        let waiter = bridge.until_blocked(&rig.start(&bridge, &[], json!({"prompt": "hello"})));
        assert_eq!(waiter["resourceLease"]["blockers"][0]["runId"], "run_old");
        process.kill().and_then(|()| process.wait()).unwrap();
        assert_completed(&bridge.finish(&waiter), "hello");
    }
}

#[test]
fn a_python_bridge_that_starts_later_is_told_to_upgrade() {
    let rig = Rig::new(Backend::Echo);
    let bridge = rig.open();
    rig.run(&bridge, &[], json!({}));
    let python = Connection::open(rig.path(Rig::LEASE_DB)).unwrap();
    let refusal = python.execute_batch(PYTHON_TABLES).unwrap_err().to_string();
    assert!(refusal.contains("upgrade this one"), "{refusal}");
    assert_completed(&rig.run(&bridge, &[], json!({"prompt": "hello"})), "hello");
}
