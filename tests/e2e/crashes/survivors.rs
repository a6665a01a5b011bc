//! However a bridge ends, all that it started ends too.

use bridge_tests::processes::{Signal, children, is_alive, signal};
use bridge_tests::*;

/// Starts a run with three strays: one deaf to SIGTERM, one that has moved and dropped its
/// environment, and one that the agent waits for.
fn start_strays(rig: &Rig, bridge: &Bridge) -> Value {
    let disguise = "cd /; env -i BRIDGE_TEST_RIG=\"$BRIDGE_TEST_RIG\"";
    let command =
        format!("(trap '' TERM HUP; {LEAVE_STRAY}); ({disguise} setsid {LINGER} &); {LINGER}");
    let run = rig.start(bridge, &[rig.backend.shell(&command)], json!({}));
    rig.await_strays(3);
    run
}

fn assert_no_survivors(end: impl Fn(&Bridge)) {
    let rig = Rig::new(Backend::FakePi);
    let doomed = rig.open();
    let cut = start_strays(&rig, &doomed);
    let _wait = doomed.begin_call("wait", json!({"runId": cut["runId"], "until": "done"}));
    let (everything, strays) = (rig.processes(), rig.strays());

    let other = rig.open();
    let (neighbour, gate) = rig.hold(&other, json!({"cwd": rig.outside}));
    // The waiter's own agent is the witness of the moment when the lease passes on.
    let look = strays.iter().map(|pid| format!("cat /proc/{pid}/cmdline >> seen; "));
    let waiter = rig.start(&other, &[rig.backend.shell(&String::from_iter(look))], json!({}));
    other.until_blocked(&waiter);

    end(&doomed);
    doomed.await_exit();
    assert_completed(&other.finish(&waiter), "done");
    assert_eq!(rig.contents("work/seen"), "", "the lease passed on too soon");
    eventually("nothing survives", || !everything.iter().copied().any(is_alive));
    assert_holds(&other.finish(&cut), json!({"status": "failed", "phase": "interrupted"}));
    gate.open();
    assert_completed(&other.finish(&neighbour), "held");
}

#[test]
fn after_the_end_of_input() {
    assert_no_survivors(Bridge::close_stdin);
}

#[test]
fn after_sigint() {
    assert_no_survivors(|bridge| signal(bridge.pid(), Signal::INT));
}

#[test]
fn after_sigterm() {
    assert_no_survivors(|bridge| signal(bridge.pid(), Signal::TERM));
}

#[test]
fn after_sigkill() {
    assert_no_survivors(Bridge::kill);
}

#[test]
fn after_a_crash() {
    assert_no_survivors(|bridge| signal(bridge.pid(), Signal::ABORT));
}

#[test]
fn after_a_cancel() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    assert_ended(&bridge.cancel(&start_strays(&rig, &bridge)), "cancelled");
    assert_eq!(rig.strays(), [0; 0]);
    eventually("no child or zombie is left", || children(bridge.pid()).is_empty());
}

#[test]
fn after_the_keeper_is_killed() {
    for bridge_too in [false, true] {
        let rig = Rig::new(Backend::FakePi);
        let (first, second) = (rig.open(), rig.open());
        let run =
            rig.start(&first, &[rig.backend.shell(&format!("{LEAVE_STRAY}; {LINGER}"))], json!({}));
        rig.await_strays(2);
        let waiter = second.until_blocked(&rig.start(&second, &[], json!({})));

        let mut victims = children(first.pid());
        victims.extend(bridge_too.then(|| first.pid()));
        // Stopped first, so that none has a moment to clean up after another.
        for kind in [Signal::STOP, Signal::KILL] {
            victims.iter().for_each(|&pid| signal(pid, kind));
        }
        second.until(&waiter, |run| run["status"] != "queued");
        assert_eq!(rig.strays(), [0; 0], "with the bridge killed too: {bridge_too}");
        assert_ended(&second.finish(&run), "failed");
    }
}

#[test]
fn ending_a_script_never_starts_its_next_command() {
    const COPIES: usize = 20;
    let script = format!(
        "for copy in $(seq {COPIES}); do
            ({LINGER}; : > after-its-child) &
            {LINGER} | ( (read line; : > after-its-input); true) &
        done; wait"
    );
    // A shared server is swept, a keeper ends its own tree, and the bridge ends a dead keeper's.
    for (backend, keeper_dies) in
        [(Backend::ZCodeNew, false), (Backend::FakePi, false), (Backend::FakePi, true)]
    {
        let rig = Rig::new(backend);
        rig.file("work/script", &script);
        let (bridge, gate) = (rig.open(), rig.gate());
        let leave = backend.shell("(setsid sh script >/dev/null 2>&1 &)");
        let run = rig.start(&bridge, &[leave, Step::text("left").after(&gate)], json!({}));
        rig.await_strays(2 * COPIES);
        match keeper_dies {
            true => children(bridge.pid()).into_iter().for_each(|pid| signal(pid, Signal::KILL)),
            false => gate.open(),
        }
        bridge.finish(&run);
        assert_eq!(rig.strays(), [0; 0]);
        assert_eq!(rig.listing("work"), ["script"], "{backend:?}, keeper dies: {keeper_dies}");
    }
}

#[test]
fn a_process_that_is_not_the_bridges_gets_no_signal() {
    let rig = Rig::new(Backend::FakePi);
    let mut bystander = rig.command("sleep").arg("3000").current_dir(&rig.cwd).spawn().unwrap();
    let doomed = rig.open();
    let (_run, _gate) = rig.hold(&doomed, json!({}));
    doomed.kill();
    // As if the dead bridge's process id had been used again.
    let leases = rusqlite::Connection::open(rig.path(Rig::LEASE_DB)).unwrap();
    let reuse = "update owner set address = json_set(address, '$.pid', ?1)";
    assert_eq!(leases.execute(reuse, [bystander.id()]), Ok(1));

    assert_completed(&rig.run(&rig.open(), &[], json!({})), "done");
    assert_eq!(bystander.try_wait().unwrap(), None);
    bystander.kill().and_then(|()| bystander.wait()).unwrap();
}
