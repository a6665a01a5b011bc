//! Background jobs, subagents, and the turns that ZCode starts by itself.

use bridge_tests::*;

use super::{in_background, kill_server, servers};

in_both_generations!(
    the_lease_lasts_through_a_job_and_its_turn,
    a_job_can_be_cancelled_alone,
    a_cancel_ends_jobs_and_their_turns,
    guidance_reaches_a_run_in_the_background,
    a_subagent_is_counted_and_held_to_the_policy,
    a_dead_server_fails_the_run_and_keeps_the_thread,
);

/// A run whose turn has ended with a job waiting at the gate. `later` answers the job's end.
fn with_job(rig: &Rig, bridge: &Bridge, later: &[Step]) -> (Value, Gate) {
    let gate = rig.gate();
    let steps = [&[in_background(&gate.command()), Step::text("begun")], later].concat();
    let run = bridge.until_status(&rig.start(bridge, &steps, json!({})), "background");
    gate.await_arrivals(1);
    (run, gate)
}

fn the_lease_lasts_through_a_job_and_its_turn(rig: &Rig) {
    let (bridge, turn) = (rig.open(), rig.gate());
    let later = [rig.backend.write("late", "").after(&turn), Step::text("the real answer")];
    let (run, job) = with_job(rig, &bridge, &later);
    assert_holds(&run["backgroundTasks"], json!([{"kind": "bash", "status": "running"}]));
    let waiter = rig.start(&bridge, &[rig.backend.shell("cp late seen")], json!({}));
    bridge.until_blocked(&waiter);

    job.open();
    turn.await_arrivals(1);
    assert_eq!(bridge.snapshot(&waiter)["status"], "queued");
    turn.open();
    let run = bridge.finish(&run);
    assert_completed(&run, "the real answer");
    assert_holds(
        &run,
        json!({"backgroundTasks": [{"status": "completed"}], "usage": {"modelRequests": 4}}),
    );
    bridge.assert_events(&run, &["background.started", "background.ended", "tool.started"]);
    bridge.finish(&waiter);
    assert_eq!(rig.listing("work"), ["late", "seen"]);
}

fn a_job_can_be_cancelled_alone(rig: &Rig) {
    let bridge = rig.open();
    let (run, _job) = with_job(rig, &bridge, &[Step::text("it was cancelled")]);
    let unknown = json!({"action": "cancel-background", "taskId": "task_none"});
    bridge.refused_on("control", &run, unknown, "invalid_params");

    let task = json!({"taskId": run["backgroundTasks"][0]["taskId"]});
    let reply = bridge.control(&run, "cancel-background", task.clone());
    let result = json!({"action": "cancel-background", "cancelled": true, "status": "cancelled"});
    assert_eq!(reply["controlResult"], merged(task, result));
    assert_completed(&bridge.finish(&run), "it was cancelled");
}

fn a_cancel_ends_jobs_and_their_turns(rig: &Rig) {
    let (bridge, turn) = (rig.open(), rig.gate());
    let (waiting, _job) = with_job(rig, &bridge, &[rig.backend.write("late", "")]);
    let cancelled = json!({"status": "cancelled", "backgroundTasks": [{"status": "cancelled"}]});
    assert_holds(&bridge.cancel(&waiting), cancelled);

    let (woken, job) = with_job(rig, &bridge, &[rig.backend.write("late", "").after(&turn)]);
    job.open();
    turn.await_arrivals(1);
    assert_ended(&bridge.cancel(&woken), "cancelled");
    turn.open();
    assert_completed(&rig.run(&bridge, &[], json!({"threadId": woken["threadId"]})), "done");
    assert_eq!(rig.listing("work"), [""; 0]);
}

fn guidance_reaches_a_run_in_the_background(rig: &Rig) {
    let bridge = rig.open();
    let (run, job) = with_job(rig, &bridge, &[]);
    let prompt = script(&[Step::text("guided"), Step::text("after the job")]);
    bridge.control(&run, "guide", json!({"prompt": prompt}));
    bridge.until(&run, |run| run["usage"]["modelRequests"] == 3 && run["status"] == "background");
    job.open();
    assert_completed(&bridge.finish(&run), "after the job");
}

fn a_subagent_is_counted_and_held_to_the_policy(rig: &Rig) {
    let (bridge, agent) = (rig.open(), rig.backend);
    let errand =
        [agent.write(rig.path("outside/a"), ""), agent.write("b", ""), agent.shell("touch c")];
    let task = Step::tool("Agent", json!({"description": "errand", "prompt": script(&errand)}));
    let run = rig.run(&bridge, &[task], json!({"toolAllowlist": ["agent", "write"]}));
    assert_completed(&run, "done");
    assert_eq!(rig.listing("outside"), [""; 0]);
    assert_eq!(rig.listing("work"), ["b"]);
    let subagents = json!({"running": [], "ended": [{"title": "errand", "status": "success"}]});
    assert_holds(&run, json!({"counts": {"subagents": 1, "toolCalls": 4}, "subagents": subagents}));
    assert_eq!(run["usage"]["totalTokens"], rig.model.requests().len() as u64 * Step::TOKENS);
}

fn a_dead_server_fails_the_run_and_keeps_the_thread(rig: &Rig) {
    let bridge = rig.open();
    let (run, _job) = with_job(rig, &bridge, &[]);
    kill_server(rig);
    assert_ended(&bridge.finish(&run), "failed");
    bridge.assert_events(&run, &["transport.lost", "run.failed"]);
    let thread = json!({"threadId": run["threadId"]});
    assert_completed(&rig.run(&bridge, &[Step::text("again")], thread), "again");
}

#[test]
fn a_build_that_ignores_stop_is_stopped_all_the_same() {
    let rig = Rig::new(Backend::ZCodeOld);
    let bridge = rig.open_with(&[("FAKE_ZCODE_IGNORES_STOP", "1")]);
    let (run, _gate) = rig.hold(&bridge, json!({}));
    let (server, gate) = (servers(&rig), rig.gate());
    let prompt = script(&[Step::text("instead").after(&gate)]);
    bridge.control(&run, "interrupt", json!({"prompt": prompt}));
    gate.await_arrivals(1);
    assert_eq!(servers(&rig), server);
    gate.open();
    assert_completed(&bridge.finish(&run), "instead");
}
