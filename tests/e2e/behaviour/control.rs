//! Guiding and stopping a run.

use bridge_tests::*;

fn saying(text: &str) -> Value {
    json!({"prompt": script(&[Step::text(text)])})
}

pub fn guidance_arrives_when_promised(rig: Rig) {
    let (bridge, agent) = (rig.open(), rig.backend);

    let (run, gate) = rig.hold(&bridge, json!({}));
    bridge.control(&run, "guide", saying("guided"));
    assert_eq!(rig.model.turns().len(), 1, "guidance did not wait for the turn's end");
    gate.open();
    let run = bridge.finish(&run);
    assert_completed(&run, "guided");
    assert_eq!(run["usage"]["totalTokens"], 2 * Step::TOKENS);
    bridge.assert_events(&run, &["guidance.queued", "guidance.sent"]);
    let late = merged(saying("late"), json!({"action": "guide"}));
    bridge.refused_on("control", &run, late, "run_terminal");

    let (run, _gate) = rig.hold(&bridge, json!({}));
    bridge.control(&run, "guide", saying("dropped"));
    bridge.control(&run, "interrupt", saying("instead"));
    assert_completed(&bridge.finish(&run), "instead");
    assert!(!rig.model.last_seen().contains("dropped"));

    let gate = rig.gate();
    let steps = [agent.shell(&gate.command()), agent.write(rig.path("work/unsteered"), "")];
    let run = rig.start(&bridge, &steps, json!({}));
    gate.await_arrivals(1);
    let busy = bridge.until(&run, |run| !run["activeTools"][0].is_null());
    assert_eq!(busy["activeTools"][0]["name"].text().to_lowercase(), agent.shell_tool());
    if agent.is_zcode() {
        let steer = merged(saying("steered"), json!({"action": "steer"}));
        bridge.refused_on("control", &run, steer, "unsupported_capability");
        return;
    }
    bridge.control(&run, "steer", saying("steered"));
    gate.open();
    assert_completed(&bridge.finish(&run), "steered");
    assert_eq!(rig.listing("work"), [""; 0]);
}

pub fn a_run_can_be_stopped_in_every_state(rig: Rig) {
    let (bridge, agent) = (rig.open(), rig.backend);
    let never = rig.gate();
    let late_write = [agent.write(rig.path("work/late"), "").after(&never)];

    let starting = rig.start(&bridge, &late_write, json!({}));
    assert_ended(&bridge.cancel(&bridge.until_status(&starting, "starting")), "cancelled");

    let (neighbour, neighbour_gate) = rig.hold(&bridge, json!({"cwd": rig.outside}));
    let queued = rig.start(&bridge, &late_write, json!({"cwd": rig.outside}));
    assert_ended(&bridge.cancel(&bridge.until_blocked(&queued)), "cancelled");

    let (thinking, _gate) = rig.hold(&bridge, json!({}));
    let thinking = bridge.cancel(&thinking);
    assert_holds(&thinking, json!({"status": "cancelled", "result": null}));
    bridge.assert_events(&thinking, &["run.started", "run.cancelled"]);

    let in_a_tool = rig.start(&bridge, &[agent.shell(LINGER).saying("so far")], json!({}));
    rig.await_strays(1);
    assert_holds(&bridge.cancel(&in_a_tool), json!({"status": "cancelled", "activeTools": []}));
    assert_eq!(rig.strays(), [0; 0], "the command outlived its run");

    let asking = rig.start(&bridge, &[agent.shell("touch late")], json!({"approvals": "ask"}));
    let asking = bridge.cancel(&bridge.until_status(&asking, "needs_input"));
    assert_ended(&asking, "cancelled");
    assert!(asking["pendingRequests"][0].is_null(), "{asking}");

    let (closed, _gate) = rig.hold(&bridge, json!({}));
    assert_ended(&bridge.call_on("close", &closed, json!({})), "closed");
    assert_ended(&rig.run(&bridge, &late_write, json!({"timeout": 2})), "timed_out");

    never.open();
    neighbour_gate.open();
    assert_completed(&bridge.finish(&neighbour), "held");
    let thread = json!({"threadId": thinking["threadId"]});
    assert_completed(&rig.run(&bridge, &[Step::text("again")], thread), "again");
    assert_eq!(rig.listing("work"), [""; 0], "a stopped run wrote");
}
