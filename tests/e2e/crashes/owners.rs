//! Where it cannot be known that a bridge has ended, its leases stay and nothing is killed.

use std::fs;
use std::process::Command;

use bridge_tests::locations::bridge_binary;
use bridge_tests::processes::{Signal, children, signal};
use bridge_tests::*;

use crate::cli::{Finished, cli};

fn under_bubblewrap(rig: &Rig, arguments: &[&str]) -> Command {
    let mut command = rig.command("bwrap");
    command.args(["--dev-bind", "/", "/"]).args(arguments).arg(bridge_binary());
    command
}

fn remove_owners(rig: &Rig) {
    fs::remove_dir_all(rig.path(Rig::STATE_DIR).join("owners")).unwrap();
}

#[test]
fn a_run_goes_on_when_the_owners_folder_is_removed() {
    let rig = Rig::new(Backend::FakePi);
    let (first, second) = (rig.open(), rig.open());
    let (holder, gate) = rig.hold(&first, json!({}));
    remove_owners(&rig);
    eventually("it is listed", || cli(&rig, &["ps", "--json"]).json()[0]["status"] == "running");
    let waiter = second.until_blocked(&rig.start(&second, &[], json!({})));
    gate.open();
    assert_completed(&first.finish(&holder), "held");
    assert_completed(&second.finish(&waiter), "done");
}

#[test]
fn a_bridge_without_its_lock_file_is_known_to_have_died_by_its_process() {
    let rig = Rig::new(Backend::FakePi);
    let (doomed, second) = (rig.open(), rig.open());
    let (holder, _gate) = rig.hold(&doomed, json!({}));
    remove_owners(&rig);
    let waiter = second.until_blocked(&rig.start(&second, &[], json!({})));
    doomed.kill();
    assert_completed(&second.finish(&waiter), "done");
    assert_holds(&second.finish(&holder), json!({"status": "failed", "phase": "interrupted"}));
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_look_from_a_sandbox_ends_nothing() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let (holder, gate) = rig.hold(&bridge, json!({}));
    let owners = rig.path(Rig::STATE_DIR).join("owners").display().to_string();
    let look = |command| {
        let walls = ["--unshare-pid", "--proc", "/proc", "--tmpfs", &owners];
        Finished::from(under_bubblewrap(&rig, &walls).args([command, "--json"]).output().unwrap())
    };
    eventually("it is listed", || look("ps").json()[0]["status"] == "running");
    assert_eq!(look("leases").json().column("ownerSeen"), [false]);
    gate.open();
    assert_completed(&bridge.finish(&holder), "held");
}

#[test]
fn a_person_frees_the_lease_of_a_bridge_that_cannot_be_seen_but_not_of_a_live_one() {
    let rig = Rig::new(Backend::FakePi);
    let doomed = rig.open();
    let _held = rig.hold(&doomed, json!({"label": "far"}));
    let refusal = rig.bridge_command().args(["leases", "release", "far"]).output().unwrap();
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("is alive"), "{refusal:?}");

    doomed.kill();
    eventually("all that it started is gone", || rig.processes().is_empty());
    remove_owners(&rig);
    let elsewhere = "update owner set address = json_set(address, '$.identity.pidNamespace', 'x')";
    rusqlite::Connection::open(rig.path(Rig::LEASE_DB)).unwrap().execute(elsewhere, []).unwrap();
    let bridge = rig.open();
    assert_ended(&rig.run(&bridge, &[], json!({"timeout": 3})), "timed_out");
    let waiter = bridge.until_blocked(&rig.start(&bridge, &[], json!({})));
    assert_eq!(cli(&rig, &["leases", "--json"]).json().column("ownerSeen"), [false, true]);
    cli(&rig, &["leases", "release", "far"]).success();
    assert_completed(&bridge.finish(&waiter), "done");
}

#[test]
fn a_stopped_holder_keeps_its_lease_when_the_database_is_deleted() {
    let rig = Rig::new(Backend::FakePi);
    let (first, second) = (rig.open(), rig.open());
    let (holder, gate) = rig.hold(&first, json!({}));
    signal(first.pid(), Signal::STOP);
    fs::remove_file(rig.path(Rig::LEASE_DB)).unwrap();
    let waiter = second.until_blocked(&rig.start(&second, &[], json!({})));
    assert_eq!(waiter["resourceLease"]["blockers"][0]["runId"], holder["runId"]);
    signal(first.pid(), Signal::CONT);
    gate.open();
    assert_completed(&first.finish(&holder), "held");
    assert_completed(&second.finish(&waiter), "done");
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_bridge_that_cannot_look_for_leftovers_does_not_take_their_lease() {
    let rig = Rig::new(Backend::FakePi).with(Backend::Echo);
    let doomed = rig.open();
    let echo = json!({"backend": "echo", "prompt": "hello", "timeout": 3});
    rig.start(&doomed, &[rig.backend.shell(&format!("{LEAVE_STRAY}; {LINGER}"))], json!({}));
    rig.await_strays(2);
    let victims = [children(doomed.pid()), vec![doomed.pid()]].concat();
    for kind in [Signal::STOP, Signal::KILL] {
        victims.iter().for_each(|&pid| signal(pid, kind));
    }
    let blind = rig.connect(under_bubblewrap(&rig, &["--tmpfs", "/proc"]));
    let waiter = rig.run(&blind, &[], echo);
    assert_holds(&waiter, json!({"status": "timed_out", "startedAtMs": null}));
    assert_completed(&rig.run(&rig.open(), &[], json!({})), "done");
    assert_eq!(rig.strays(), [0; 0]);
}

#[test]
fn a_stopped_bridges_waiter_blocks_only_until_its_timeout() {
    let rig = Rig::new(Backend::FakePi);
    let (stopped, bridge) = (rig.open(), rig.open());
    let (_holder, gate) = rig.hold(&bridge, json!({}));
    stopped.until_blocked(&rig.start(&stopped, &[], json!({"timeout": 5})));
    signal(stopped.pid(), Signal::STOP);
    gate.open();
    assert_completed(&rig.run(&bridge, &[], json!({})), "done");
    signal(stopped.pid(), Signal::CONT);
}
