//! A lease database that cannot be used grants nothing, and a journal that cannot loses no run.

use std::fs;

use bridge_tests::locations::{bridge_binary, built};
use bridge_tests::*;
use rusqlite::Connection;

fn assert_grants_nothing(rig: &Rig, bridge: &Bridge) {
    let task = rig.task(&[rig.backend.shell("touch a")], json!({}));
    let error = bridge.refused("start", task, "resource_busy");
    assert!(error.contains(Rig::LEASE_DB), "{error}");
    assert_eq!(rig.listing("work"), [""; 0]);
}

/// A bridge that sees these further mounts, given as arguments of `bwrap`.
fn open_with_mounts(rig: &Rig, mounts: &[&str]) -> Bridge {
    let mut command = rig.command("bwrap");
    command.args(["--dev-bind", "/", "/"]).args(mounts).arg(bridge_binary());
    rig.connect(command)
}

#[test]
fn a_corrupt_lease_database_is_left_as_it_is() {
    let rig = Rig::new(Backend::FakePi);
    let junk = "This is no database. ".repeat(100);
    let path = rig.file(Rig::LEASE_DB, &junk);
    let bridge = rig.open();
    assert_grants_nothing(&rig, &bridge);
    assert_eq!(rig.contents(Rig::LEASE_DB), junk);
    fs::remove_file(path).unwrap();
    assert_completed(&rig.run(&bridge, &[], json!({})), "done");
}

#[test]
fn a_locked_lease_database_holds_up_no_other_call() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let (live, gate) = rig.hold(&bridge, json!({"cwd": rig.outside}));
    let database = Connection::open(rig.path(Rig::LEASE_DB)).unwrap();
    database.execute_batch("begin immediate").unwrap();
    assert_grants_nothing(&rig, &bridge);
    assert_eq!(bridge.snapshot(&live)["status"], "running");

    // A lease that could not be freed at once is freed later.
    gate.open();
    eventually("the agent has left", || rig.fake_pi_processes().is_empty());
    database.execute_batch("rollback").unwrap();
    assert_completed(&bridge.finish(&live), "held");
    assert_completed(&rig.run(&rig.open(), &[], json!({"cwd": rig.outside})), "done");
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_read_only_lease_database() {
    let rig = Rig::new(Backend::FakePi);
    rig.run(&rig.open(), &[], json!({}));
    let folder = rig.path(Rig::LEASE_DB).parent().unwrap().display().to_string();
    assert_grants_nothing(&rig, &open_with_mounts(&rig, &["--ro-bind", &folder, &folder]));
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_full_disk_is_reported_and_takes_down_no_run() {
    let rig = Rig::new(Backend::FakePi);
    let [state, cache] =
        [rig.path(Rig::STATE_DIR), built("component-cache")].map(|path| path.display().to_string());
    let link = format!("{state}/cache");
    let mounts = ["--size", "2000000", "--tmpfs", &state, "--symlink", &cache, &link];
    let bridge = open_with_mounts(&rig, &mounts);
    let (neighbour, gate) = rig.hold(&bridge, json!({"cwd": rig.outside}));

    let fill =
        Step::text("words ").repeated(20_000).running(format!("cat /dev/zero > {state}/fill"));
    let run = rig.run(&bridge, &[fill], json!({}));
    assert_ended(&run, "completed");
    assert!(bridge.whole_result(&run) == "words ".repeat(20_000));
    assert!(run["warnings"][0].text().contains("full"), "{run}");
    gate.open();
    assert_completed(&bridge.finish(&neighbour), "held");
}
