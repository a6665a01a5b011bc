//! A process belongs to the run that started it, wherever it works.

use bridge_tests::processes::{self, Signal};
use bridge_tests::*;

use super::rig;

#[test]
#[ignore = "needs OpenCode"]
fn on_a_shared_server_a_run_ends_its_own_processes_and_no_others() {
    let rig = rig(Backend::OpenCode);
    let bridge = rig.open();
    let sleeping = |seconds: &str| {
        rig.processes_running(|line| line.starts_with("sleep") && line.contains(seconds))
    };
    let visit = rig.file("other/visit.sh", format!("cd {:?}; exec sleep 601", rig.cwd));
    let visitor = rig.start(
        &bridge,
        &[rig.backend.shell(&format!("sh {visit:?}"))],
        json!({"cwd": rig.path("other")}),
    );
    eventually("the visitor is in the other run's folder", || sleeping("601").len() == 1);

    rig.file(
        "work/wander.sh",
        "cd /; setsid env -i BRIDGE_TEST_RIG=$BRIDGE_TEST_RIG sleep 602 > /dev/null 2>&1 &",
    );
    for arguments in [json!({}), json!({"sandbox": false})] {
        let gate = rig.gate();
        let run = rig.start(
            &bridge,
            &[rig.backend.shell("sh wander.sh"), Step::text("done").after(&gate)],
            arguments,
        );
        eventually("the wanderer runs", || sleeping("602").len() == 1);
        gate.open();
        assert_completed(&bridge.finish(&run), "done");
        assert_eq!((sleeping("601").len(), sleeping("602").len()), (1, 0));
    }
    assert_eq!(bridge.snapshot(&visitor)["status"], "running");
}

#[test]
#[ignore = "needs Pi"]
fn a_stopped_bridges_agent_and_commands_end_at_the_timeout() {
    let rig = rig(Backend::Pi);
    let bridge = rig.open();
    // The first run compiles the adapter, which is not to count against the second's time.
    rig.run(&bridge, &[], json!({}));
    let run = rig.start(&bridge, &[rig.backend.shell(LINGER)], json!({"timeout": 8}));
    rig.await_strays(1);
    processes::signal(bridge.pid(), Signal::STOP);
    let others = || rig.processes().into_iter().filter(|pid| *pid != bridge.pid()).count();
    eventually("only the bridge is left", || others() == 0);
    processes::signal(bridge.pid(), Signal::CONT);
    assert_eq!(bridge.finish(&run)["status"], "timed_out");
}

#[test]
#[ignore = "needs Pi"]
fn no_command_is_allowed_once_the_wrapper_is_gone() {
    let rig = rig(Backend::Pi);
    let (bridge, gate) = (rig.open(), rig.gate());
    let run = rig.start(&bridge, &[rig.backend.shell("touch a").after(&gate)], json!({}));
    gate.await_arrivals(1);
    let owners = rig.path(Rig::STATE_DIR).join("owners");
    let removed = rig.command("find").arg(owners).args(["-name", "bash", "-delete"]).status();
    assert!(removed.unwrap().success());
    gate.open();
    bridge.finish(&run);
    assert!(rig.model.last_seen().contains("no command can be confined"));
    assert_eq!(rig.listing("work"), [""; 0]);
}
