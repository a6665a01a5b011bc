//! `agent-wait`.

use bridge_tests::*;

const LONG_MS: u64 = 100_000;

#[test]
fn a_wait_ends_at_a_change_or_quietly_at_its_time() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let (run, gate) = rig.hold(&bridge, json!({}));
    let run = bridge.until(&run, |run| run["model"]["status"] == "running");
    let after = |milliseconds: u64| json!({"runId": run["runId"], "afterRevision": run["revision"], "timeoutMs": milliseconds});
    assert_holds(&bridge.call("wait", after(50)), json!({"changed": false, "status": "running"}));
    assert_eq!(bridge.call_on("wait", &run, json!({}))["changed"], true);

    let waits = [(); 3].map(|()| bridge.begin_call("wait", after(LONG_MS)));
    gate.open();
    for wait in waits {
        let woken = wait.success();
        assert!(woken["changed"] == true && woken["revision"].number() > run["revision"].number());
    }
    bridge.finish(&run);
    let far_ahead = json!({"afterRevision": 1_000_000, "timeoutMs": 3_600_000});
    assert_completed(&bridge.call_on("wait", &run, far_ahead), "held");
}

#[test]
fn until_done_sleeps_through_all_but_the_end_or_a_question() {
    let rig = Rig::new(Backend::FakePi);
    let (bridge, agent) = (rig.open(), rig.backend);
    let steps = [agent.write("a", ""), agent.shell("true"), agent.write("b", "").delayed(50)];
    let run = rig.start(&bridge, &steps, json!({"approvals": "ask"}));
    let done = json!({"until": "done", "timeoutMs": LONG_MS});

    let asking = bridge.call_on("wait", &run, done.clone());
    assert_eq!(asking["status"], "needs_input");
    let request = json!({"requestId": asking["pendingRequests"][0]["requestId"]});
    bridge.control(&run, "approve", request);
    assert_completed(&bridge.call_on("wait", &run, done), "done");
}

#[test]
fn many_runs_are_followed_with_one_call() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let (slow, slow_gate) = rig.hold(&bridge, json!({"label": "slow"}));
    let (quick, quick_gate) = rig.hold(&bridge, json!({"cwd": rig.outside}));
    let wait = |runs: &[&Value], until: Option<&str>| {
        let ids = Vec::from_iter(runs.iter().map(|run| &run["runId"]));
        bridge.begin_call("wait", json!({"runIds": ids, "until": until, "timeoutMs": LONG_MS}))
    };

    let (any, all) = (wait(&[&slow, &quick], None), wait(&[&quick, &slow], Some("all-done")));
    quick_gate.open();
    let runs = json!([
        {"runId": slow["runId"], "label": "slow", "status": "running", "usage": null},
        {"threadId": quick["threadId"], "status": "completed", "result": "held", "usage": null},
    ]);
    assert_holds(&any.success(), json!({"runs": runs}));

    let arguments = json!({"cwd": rig.outside, "approvals": "ask"});
    let asking = rig.start(&bridge, &[rig.backend.shell("true")], arguments);
    let woken = wait(&[&slow, &asking], Some("all-done")).success();
    assert_eq!(woken["runs"].column("status"), ["running", "needs_input"]);
    assert_eq!(woken["runs"][1]["pendingRequests"][0]["tool"], "bash");

    slow_gate.open();
    let runs = all.success()["runs"].take();
    assert_eq!(runs.column("runId"), [quick["runId"].clone(), slow["runId"].clone()]);
    assert_eq!(runs.column("status"), ["completed", "completed"]);
}

#[test]
fn wrong_arguments_are_refused() {
    let rig = Rig::new(Backend::Echo);
    let bridge = rig.open();
    let id = rig.run(&bridge, &[], json!({}))["runId"].take();
    for arguments in [
        json!({"runId": id, "runIds": [id]}),
        json!({"runIds": []}),
        json!({"runId": id, "until": "doomsday"}),
        json!({"runId": id, "timeoutMs": -1}),
        json!({"runId": id, "afterRevision": "latest"}),
    ] {
        bridge.refused("wait", arguments, "invalid_params");
    }
    bridge.refused("wait", json!({"runIds": [id, "run_none"]}), "run_not_found");
}

#[test]
fn cancelling_a_wait_never_touches_the_run() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let (run, gate) = rig.hold(&bridge, json!({}));
    let wait = bridge.begin_call("wait", json!({"runId": run["runId"], "until": "done"}));
    assert_eq!(bridge.snapshot(&run)["status"], "running");
    bridge.notify("notifications/cancelled", json!({"requestId": wait.id}));
    assert_eq!(bridge.snapshot(&run)["status"], "running");
    gate.open();
    assert_completed(&bridge.finish(&run), "held");
    assert_eq!(wait.reply_so_far(), None);
}

/// One test for all that takes a minute, so that the minute is spent once.
#[test]
fn calls_return_inside_a_clients_limit_unless_asked_not_to() {
    let rig = Rig::new(Backend::FakePi);
    let (bridge, compaction) = (rig.open(), rig.gate());
    let finished = rig.run(&bridge, &[Step::text("kept")], json!({"cwd": rig.outside}));
    let (run, gate) = rig.hold(&bridge, json!({}));
    let done = json!({"runId": run["runId"], "until": "done"});

    let long = merged(done.clone(), json!({"timeoutMs": 3_600_000}));
    let params = json!({"name": "agent-wait", "arguments": long, "_meta": {"progressToken": "p"}});
    let long = bridge.send("tools/call", params);
    let by_default = bridge.begin_call("wait", done.clone());
    let a_minute = bridge.begin_call("wait", merged(done.clone(), json!({"timeoutMs": 60_000})));
    let just_over = bridge.begin_call("wait", merged(done, json!({"timeoutMs": 60_001})));
    let instructions = script(&[Step::text("summary").after(&compaction)]);
    let compact =
        json!({"runId": finished["runId"], "action": "compact", "instructions": instructions});
    let compact = bridge.begin_call("context", compact);

    // The run's own clock tells when each reply was made.
    let waited = |wait: Pending| wait.success()["elapsedMs"].number() - run["elapsedMs"].number();
    let [by_default, a_minute, just_over] = [by_default, a_minute, just_over].map(waited);
    assert!((24_000..a_minute).contains(&by_default), "{by_default} ms");
    assert!(a_minute + 2000 < just_over && just_over >= 60_000, "{a_minute} and {just_over} ms");

    let compacting = compact.success()["run"].take();
    assert_eq!(compacting["status"], "compacting");
    compaction.open();
    assert_completed(&bridge.finish(&compacting), "kept");

    let notices = Value::from(bridge.unsolicited()).column("params");
    assert!(notices.len() >= 2 && notices.iter().all(|notice| notice["progressToken"] == "p"));
    assert!(notices.is_sorted_by(|a, b| a["progress"].as_f64() < b["progress"].as_f64()));
    gate.open();
    assert_completed(&long.success(), "held");
}
