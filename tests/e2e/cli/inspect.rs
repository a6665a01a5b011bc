//! `ps`, `show`, `logs`, `leases` and `cancel`, on the runs of other bridges.

use std::io::{BufRead, BufReader};

use super::*;

#[test]
fn with_no_runs_the_lists_are_empty() {
    let rig = Rig::new(Backend::Echo);
    for command in ["ps", "leases"] {
        assert_eq!(cli(&rig, &[command]).success(), "");
        assert_eq!(cli(&rig, &[command, "--json"]).json(), json!([]));
    }
    assert_has(&cli(&rig, &["show", "x"]).exited(1).stderr, &["no run has the label \"x\""]);
    cli(&rig, &["cancel", ""]).exited(2);
    assert_has(&cli(&rig, &["top"]).exited(1).stderr, &["needs a terminal"]);
}

#[test]
fn an_unfinished_run_is_listed_however_many_are_newer() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let _held = rig.hold(&bridge, json!({"label": "old", "cwd": rig.outside}));
    for label in ["a", "b", "c"] {
        rig.run(&bridge, &[], json!({"label": label}));
    }
    assert_eq!(cli(&rig, &["ps", "--json", "-n", "2"]).json().column("label"), ["old", "c", "b"]);
    assert_eq!(cli(&rig, &["ps", "--json", "-n", "0"]).json().column("label"), ["old"]);
    assert_has(&cli(&rig, &["show", "old", "--result"]).exited(1).stderr, &["has not finished"]);
}

#[test]
fn a_dead_bridges_run_is_not_live_and_holds_nothing() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let _held = rig.hold(&bridge, json!({"label": "orphan"}));
    bridge.kill();
    eventually("all that it started is gone", || rig.processes().is_empty());
    assert_eq!(cli(&rig, &["leases", "--json"]).json(), json!([]));
    assert_has(&cli(&rig, &["ps"]).success(), &["orphan", "failed", "its bridge ended"]);
}

#[test]
fn leases_name_the_holder_and_a_cancel_lets_the_waiter_go() {
    let rig = Rig::new(Backend::FakePi);
    let (one, other) = (rig.open(), rig.open());
    let (holder, _gate) = rig.hold(&one, json!({"label": "holder"}));
    let waiter = rig.start(&other, &[], json!({"label": "waiter"}));
    let waits = format!("waits for {}", short_id(&holder));
    for command in [&["ps"][..], &["leases"], &["show", "waiter"]] {
        assert_has(&cli(&rig, command).success(), &[&waits, rig.cwd.to_str().unwrap()]);
    }
    let leases = cli(&rig, &["leases", "--json"]).json();
    assert_eq!(leases.column("acquired"), [true, false]);
    assert_eq!(leases[1]["blockers"][0]["runId"], holder["runId"]);

    assert_has(&cli(&rig, &["cancel", "holder"]).success(), &["(holder) is cancelled"]);
    assert_ended(&one.snapshot(&holder), "cancelled");
    assert_completed(&other.finish(&waiter), "done");
    assert_has(&cli(&rig, &["cancel", "waiter"]).success(), &["had already ended: completed"]);
}

#[test]
fn a_name_is_an_id_a_unique_prefix_or_a_label() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let named = |name: &str| cli(&rig, &["show", "--json", name]).json()["runId"].clone();
    let [old, new] = [(); 2].map(|()| rig.run(&bridge, &[], json!({"label": "again"})));
    for name in [old["runId"].text(), &old["runId"].text()[..12], short_id(&old)] {
        assert_eq!(named(name), old["runId"]);
    }
    assert_eq!(named("again"), new["runId"]);
    for name in ["run_", "%"] {
        cli(&rig, &["show", name]).exited(1);
    }

    let (older, _gate) = rig.hold(&bridge, json!({"label": "again", "cwd": rig.outside}));
    let (newer, _gate) = rig.hold(&bridge, json!({"label": "again"}));
    cli(&rig, &["cancel", "again", "mistyped"]).exited(1);
    assert_eq!(bridge.snapshot(&newer)["status"], "running");
    cli(&rig, &["cancel", "again"]).success();
    assert_eq!(
        [older, newer].map(|run| bridge.snapshot(&run)["status"].take()),
        ["running", "cancelled"]
    );
}

#[test]
fn following_gives_each_event_once_and_ends_with_the_run_or_its_bridge() {
    for (is_killed, ending) in [(false, "completed"), (true, "failed")] {
        let rig = Rig::new(Backend::FakePi);
        let bridge = rig.open();
        let (run, gate) = rig.hold(&bridge, json!({}));
        let mut child = spawn(&rig, &["logs", "--follow", "--json", short_id(&run)]);
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut events = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        let first = events.next().unwrap();
        if is_killed {
            bridge.kill()
        } else {
            gate.open()
        }
        let events: Vec<_> = [first].into_iter().chain(events).collect();
        finish(child).exited(0);
        assert!(events.iter().zip(1..).all(|(event, seq)| event["seq"] == seq), "{events:?}");
        assert_eq!(events.last().unwrap()["detail"]["status"], ending);
    }
}
