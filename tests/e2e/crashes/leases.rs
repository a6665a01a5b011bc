//! Who waits for whom, across processes.

use std::os::unix::fs::symlink;
use std::thread;

use bridge_tests::*;

fn wanting(rig: &Rig, cwd: &str, keys: &[(&str, &str)]) -> Value {
    let resources =
        Vec::from_iter(keys.iter().map(|(key, mode)| json!({"key": key, "mode": mode})));
    json!({"cwd": rig.dir(cwd), "resources": resources})
}

#[test]
fn runs_conflict_when_keys_overlap_and_either_is_exclusive() {
    let rig = Rig::new(Backend::FakePi);
    let (one, two) = (rig.open(), rig.open());
    symlink(&rig.cwd, rig.path("link")).unwrap();
    let inside = rig.path("work/part/not-yet-made").display().to_string();
    let held = [("simulator", "exclusive"), ("docs", "shared")];
    let (holder, _gate) = rig.hold(&one, wanting(&rig, "work/part", &held));

    for (arguments, blocking_key) in [
        (wanting(&rig, "outside", &[("simulator", "shared")]), json!("simulator")),
        (wanting(&rig, "outside", &[("docs", "exclusive")]), json!("docs")),
        (wanting(&rig, "outside", &[(&inside, "shared")]), json!(rig.path("work/part"))),
        (wanting(&rig, "work", &[]), json!(rig.path("work/part"))),
        (wanting(&rig, "work/part/deeper", &[]), json!(rig.path("work/part"))),
        (wanting(&rig, "link/part", &[]), json!(rig.path("work/part"))),
    ] {
        let waiter = two.until_blocked(&rig.start(&two, &[], arguments));
        let blockers = json!([{"runId": holder["runId"], "key": blocking_key}]);
        assert_holds(&waiter["resourceLease"], json!({"acquired": false, "blockers": blockers}));
        let blocker = &waiter["resourceLease"]["blockers"][0];
        assert!(blocker["ownerId"].is_string() && blocker["mode"].is_string(), "{blocker}");
        assert_holds(&two.cancel(&waiter), json!({"status": "cancelled", "startedAtMs": null}));
    }
    for arguments in [
        wanting(&rig, "outside", &[("docs", "shared"), ("simulator/2", "exclusive")]),
        wanting(&rig, "work/partner", &[]),
    ] {
        assert_completed(&rig.run(&two, &[], arguments), "done");
    }
}

#[test]
fn a_run_takes_all_its_keys_or_none() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let (_holder, gate) = rig.hold(&bridge, wanting(&rig, "work", &[("a", "exclusive")]));
    let both = wanting(&rig, "outside", &[("a", "exclusive"), ("b", "exclusive")]);
    let waiter = bridge.until_blocked(&rig.start(&bridge, &[], both));
    let leases = crate::cli::cli(&rig, &["leases", "--json"]).json();
    assert_eq!(leases.column("acquired"), [true, false]);
    gate.open();
    assert_completed(&bridge.finish(&waiter), "done");
    assert_eq!(rig.leased_keys(), [""; 0]);
}

#[test]
fn waiters_are_served_in_order_so_readers_cannot_starve_a_writer() {
    let rig = Rig::new(Backend::FakePi);
    let bridges = [(); 3].map(|()| rig.open());
    let (_reader, gate) = rig.hold(&bridges[0], wanting(&rig, "work", &[("k", "shared")]));
    let modes = ["exclusive", "shared", "exclusive", "exclusive", "shared", "exclusive"];
    let waiters = Vec::from_iter(modes.into_iter().enumerate().map(|(place, mode)| {
        let bridge = &bridges[(place + 1) % bridges.len()];
        let steps = [rig.backend.shell(&format!("printf {place} >> ../order"))];
        let run = rig.start(bridge, &steps, wanting(&rig, &format!("w{place}"), &[("k", mode)]));
        (bridge, bridge.until_blocked(&run))
    }));
    assert_completed(&rig.run(&bridges[1], &[], json!({"cwd": rig.outside})), "done");

    gate.open();
    waiters.iter().for_each(|(bridge, run)| assert_completed(&bridge.finish(run), "done"));
    assert_eq!(rig.contents("order"), "012345");
}

#[test]
fn a_waiter_that_goes_away_holds_nobody_up() {
    let rig = Rig::new(Backend::FakePi);
    let (bridge, doomed) = (rig.open(), rig.open());
    let reading = json!({"workspaceAccess": "shared"});
    let (_reader, _gate) = rig.hold(&bridge, reading.clone());
    let endings: [&dyn Fn(&Value); 2] = [&|run| drop(doomed.cancel(run)), &|_| doomed.kill()];
    for end in endings {
        let writer = doomed.until_blocked(&rig.start(&doomed, &[], json!({})));
        let behind = bridge.until_blocked(&rig.start(&bridge, &[], reading.clone()));
        end(&writer);
        assert_completed(&bridge.finish(&behind), "done");
    }
}

#[test]
fn a_frozen_bridge_keeps_its_lease() {
    let rig = Rig::new(Backend::FakePi);
    let (frozen, bridge) = (rig.open(), rig.open());
    let (holder, gate) = rig.hold(&frozen, json!({}));
    processes::signal(frozen.pid(), processes::Signal::STOP);
    assert_ended(&rig.run(&bridge, &[], json!({"timeout": 1})), "timed_out");
    processes::signal(frozen.pid(), processes::Signal::CONT);
    gate.open();
    assert_completed(&frozen.finish(&holder), "held");
}

#[test]
fn a_thread_has_one_run_at_a_time_even_among_readers() {
    let rig = Rig::new(Backend::FakePi);
    let (one, two) = (rig.open(), rig.open());
    // The first run is the one that makes the thread.
    let (first, gate) = rig.hold(&one, json!({"workspaceAccess": "shared"}));
    let again = json!({"threadId": first["threadId"], "workspaceAccess": "shared"});
    let waiters =
        [&one, &two].map(|bridge| bridge.until_blocked(&rig.start(bridge, &[], again.clone())));
    gate.open();
    let [second, third] = waiters.map(|run| one.finish(&run));
    assert_completed(&third, "done");
    assert!(third["startedAtMs"].number() >= second["finishedAtMs"].number(), "{second} {third}");
}

#[test]
fn many_bridges_can_create_the_databases_at_once() {
    let rig = Rig::new(Backend::Echo);
    let bridges = [(); 12].map(|()| rig.open());
    let mut runs = thread::scope(|scope| {
        let run = |bridge| rig.run(bridge, &[], json!({"prompt": "sleep 5"}));
        let threads = bridges.each_ref().map(|bridge| scope.spawn(move || run(bridge)));
        threads.map(|thread| thread.join().unwrap())
    });
    runs.iter().for_each(|run| assert_completed(run, "sleep 5"));
    runs.sort_by_key(|run| run["startedAtMs"].number());
    assert!(runs.is_sorted_by(|a, b| a["finishedAtMs"].number() <= b["startedAtMs"].number()));
}
