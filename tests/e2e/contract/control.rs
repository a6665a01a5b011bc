//! `agent-control`, beyond what the behaviour suite does on every backend.

use bridge_tests::*;

#[test]
fn a_guard_that_does_not_match_stops_the_control() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let (run, _gate) = rig.hold(&bridge, json!({}));
    let run = bridge.until(&run, |run| run["model"]["status"] == "running");
    for guard in [json!({"ifRevision": 1}), json!({"ifStatus": "queued"})] {
        let cancel = merged(guard, json!({"action": "cancel"}));
        bridge.refused_on("control", &run, cancel, "stale_control");
    }
    assert_eq!(bridge.snapshot(&run)["status"], "running");
    let guards = json!({"ifRevision": run["revision"], "ifStatus": "running"});
    assert_ended(&bridge.finish(&bridge.control(&run, "cancel", guards)), "cancelled");
}

#[test]
fn a_control_without_what_it_needs_is_refused() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let (run, gate) = rig.hold(&bridge, json!({}));
    for (control, named) in [
        (json!({}), "action"),
        (json!({"action": "juggle"}), "action"),
        (json!({"action": "guide"}), "prompt"),
        (json!({"action": "steer", "prompt": " "}), "prompt"),
        (json!({"action": "interrupt"}), "prompt"),
        (json!({"action": "approve"}), "requestId"),
    ] {
        let message = bridge.refused_on("control", &run, control, "invalid_params");
        assert!(message.contains(named), "{message}");
    }
    gate.open();
    assert_completed(&bridge.finish(&run), "held");
}

#[test]
fn a_finished_run_is_not_spoiled() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let run = rig.run(&bridge, &[], json!({}));
    for action in ["guide", "steer", "interrupt"] {
        let control = json!({"action": action, "prompt": "more"});
        bridge.refused_on("control", &run, control, "run_terminal");
    }
    let after = bridge.control(&run, "cancel", json!({}));
    assert_holds(&after, json!({"status": "completed", "revision": run["revision"]}));
}

#[test]
fn guidance_is_delivered_in_order_even_if_given_while_queued() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let (_holder, gate) = rig.hold(&bridge, json!({}));
    let note = |word| [rig.backend.shell(&format!("echo {word} >> order"))];
    let run = bridge.until_blocked(&rig.start(&bridge, &note("one"), json!({})));
    for word in ["two", "three"] {
        bridge.control(&run, "guide", json!({"prompt": script(&note(word))}));
    }
    gate.open();
    assert_completed(&bridge.finish(&run), "done");
    assert_eq!(rig.contents("work/order"), "one\ntwo\nthree\n");
}

#[test]
fn an_interrupt_before_the_first_prompt_does_not_lose_the_task() {
    let rig = Rig::new(Backend::Echo).with(Backend::FakePi);
    let bridge = rig.open();
    let (_holder, gate) = rig.hold(&bridge, json!({"backend": "pi"}));
    let run = rig.start(&bridge, &[], json!({"prompt": "the task"}));
    bridge.control(&run, "interrupt", json!({"prompt": "a correction"}));
    gate.open();
    assert_completed(&bridge.finish(&run), "the task\n\na correction");
}

#[test]
fn a_cancel_during_start_up_sends_no_prompt() {
    let mut rig = Rig::new(Backend::FakePi);
    let start_up = rig.gate();
    rig.before_fake_pi(&start_up.command());
    let bridge = rig.open();
    let run = rig.start(&bridge, &[rig.backend.shell("touch a")], json!({}));
    start_up.await_arrivals(1);
    assert_eq!(bridge.snapshot(&run)["status"], "starting");
    bridge.control(&run, "cancel", json!({}));
    start_up.open();
    assert_ended(&bridge.finish(&run), "cancelled");
    assert_eq!(rig.listing("work"), [""; 0]);
}
