//! Durable goals. The fake's check goes by the answer: see `fakes/zcode/goal.rs`.

use bridge_tests::*;

use super::{in_background, kill_server};

in_both_generations!(
    a_goal_lasts_until_its_check_passes,
    a_paused_goal_keeps_its_lease_and_can_resume,
    a_goal_that_gets_nowhere_fails,
    a_goal_waits_for_its_jobs,
    a_goal_goes_on_after_an_interrupt,
    a_cancelled_goal_steers_no_later_prompt,
    a_goal_outlives_the_app_server,
);

fn start(rig: &Rig, bridge: &Bridge, steps: &[Step]) -> Value {
    bridge.call("start", json!({"goal": script(steps), "cwd": rig.cwd}))
}

/// A goal in mid-turn. Once the gate is open, its answer is `met`.
fn hold(rig: &Rig, bridge: &Bridge) -> (Value, Gate) {
    let gate = rig.gate();
    let run = start(rig, bridge, &[Step::text("met").after(&gate)]);
    gate.await_arrivals(1);
    (bridge.until(&run, |run| run["goal"]["status"] == "active"), gate)
}

fn a_goal_lasts_until_its_check_passes(rig: &Rig) {
    let bridge = rig.open();
    let steps = [Step::text("unfinished"), rig.backend.write("a", ""), Step::text("met")];
    let run = bridge.finish(&start(rig, &bridge, &steps));
    assert_completed(&run, "met");
    assert_eq!(rig.listing("work"), ["a"]);
    let verification = json!({"passed": true, "reason": "the answer was met"});
    assert_holds(&run["goal"], json!({"status": "complete", "verification": verification}));
    // Three steps and two checks.
    assert_holds(&run["usage"], json!({"modelRequests": 5, "totalTokens": 5 * Step::TOKENS}));
    bridge.assert_events(&run, &["goal.verification-started", "goal.verification-completed"]);
}

fn a_paused_goal_keeps_its_lease_and_can_resume(rig: &Rig) {
    let bridge = rig.open();
    let (run, gate) = hold(rig, &bridge);
    let paused = bridge.control(&run, "pause-goal", json!({}));
    let result = json!({"action": "pause-goal", "goal": {"status": "paused"}});
    assert_holds(&paused, json!({"status": "paused", "controlResult": result}));
    let waiter = bridge.until_blocked(&rig.start(&bridge, &[], json!({})));

    let resumed = bridge.control(&run, "resume-goal", json!({}));
    assert_holds(
        &resumed,
        json!({"status": "running", "controlResult": {"goal": {"status": "active"}}}),
    );
    gate.open();
    assert_completed(&bridge.finish(&resumed), "met");
    assert_completed(&bridge.finish(&waiter), "done");

    let (plain, _gate) = rig.hold(&bridge, json!({}));
    bridge.refused_on("control", &plain, json!({"action": "pause-goal"}), "invalid_params");
}

fn a_goal_that_gets_nowhere_fails(rig: &Rig) {
    let bridge = rig.open();
    for (step, reason, status) in [
        (Step::text("stuck"), "stalled, and is now paused: the answer was stuck", "paused"),
        (Step::failure(500), Step::FAILURE, "paused"),
        (Step::text("spent"), "budget", "budget_limited"),
        (Step::text("broken"), "check of it broke: Completion verifier request", "complete"),
        (Step::text("garbled"), "did not return valid JSON", "complete"),
    ] {
        let run = bridge.finish(&start(rig, &bridge, &[step]));
        assert_holds(&run, json!({"status": "failed", "goal": {"status": status}}));
        assert!(run["error"].text().contains(reason), "{run}");
    }
}

fn a_goal_waits_for_its_jobs(rig: &Rig) {
    let (bridge, gate) = (rig.open(), rig.gate());
    let steps = [
        in_background(&gate.command()),
        Step::text("waiting"),
        Step::text("unfinished"),
        Step::text("met"),
    ];
    let run = bridge.until_status(&start(rig, &bridge, &steps), "background");
    gate.open();
    assert_completed(&bridge.finish(&run), "met");
}

fn a_goal_goes_on_after_an_interrupt(rig: &Rig) {
    let bridge = rig.open();
    let (run, _gate) = hold(rig, &bridge);
    let prompt = script(&[Step::text("noted"), Step::text("met another way")]);
    bridge.control(&run, "interrupt", json!({"prompt": prompt}));
    let run = bridge.finish(&run);
    assert_completed(&run, "met another way");
    assert_eq!(run["goal"]["status"], "complete");
}

fn a_cancelled_goal_steers_no_later_prompt(rig: &Rig) {
    let bridge = rig.open();
    let (cancelled, _gate) = hold(rig, &bridge);
    let cancelled = bridge.cancel(&cancelled);
    assert_holds(&cancelled, json!({"status": "cancelled", "goal": {"status": "paused"}}));

    // This goal is left active, as nobody could pause it.
    let (abandoned, _gate) = hold(rig, &bridge);
    bridge.kill();
    let bridge = rig.open();
    for thread in [cancelled, abandoned] {
        let steps = [Step::text("unfinished"), Step::text("steered")];
        let run = rig.run(&bridge, &steps, json!({"threadId": thread["threadId"]}));
        assert_completed(&run, "unfinished");
    }
}

fn a_goal_outlives_the_app_server(rig: &Rig) {
    let bridge = rig.open();
    // Only runs with no shell share a server.
    let (gate, reader) = (rig.gate(), json!({"cwd": rig.cwd, "workspaceAccess": "shared"}));
    let goal = json!({"goal": script(&[Step::text("met").after(&gate)])});
    let run = bridge.call("start", merged(goal, reader.clone()));
    gate.await_arrivals(1);
    let (neighbour, _gate) = rig.hold(&bridge, reader);
    kill_server(rig);
    gate.await_arrivals(2);
    let neighbour = bridge.finish(&neighbour);
    assert_holds(&neighbour, json!({"status": "failed", "result": null}));
    assert!(neighbour["error"].text().contains("app-server ended"), "{neighbour}");

    bridge.control(&run, "pause-goal", json!({}));
    kill_server(rig);
    let recoveries =
        || bridge.events(&run).into_iter().filter(|e| e["type"] == "transport.recovered");
    eventually("the session is loaded again", || recoveries().count() == 2);
    assert_eq!(bridge.snapshot(&run)["status"], "paused");
    gate.open();
    assert_completed(&bridge.finish(&bridge.control(&run, "resume-goal", json!({}))), "met");
    bridge.assert_events(&run, &["transport.lost", "transport.recovered", "transport.lost"]);
}

#[test]
fn a_server_that_keeps_dying_fails_the_goal() {
    let rig = Rig::new(Backend::ZCodeNew);
    let bridge = rig.open();
    let (run, gate) = hold(&rig, &bridge);
    for attempt in 1..=4 {
        gate.await_arrivals(attempt);
        kill_server(&rig);
    }
    assert_ended(&bridge.finish(&run), "failed");
}
