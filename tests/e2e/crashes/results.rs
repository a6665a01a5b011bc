//! What a caller has seen, and what an agent has done, outlives a kill at any moment.

use bridge_tests::processes::{Signal, signal};
use bridge_tests::*;

#[test]
fn an_answer_that_was_seen_is_in_the_journal() {
    let rig = Rig::new(Backend::FakePi);
    for _ in 0..6 {
        let doomed = rig.open();
        let run = rig.start(&doomed, &[Step::text("the answer")], json!({}));
        eventually("it has answered", || {
            doomed.call_on("observe", &run, json!({}))["result"] == "the answer"
        });
        doomed.kill();
        assert_eq!(rig.open().finish(&run)["result"], "the answer");
    }
}

#[test]
fn an_interrupted_run_has_its_own_changes_and_no_later_runs() {
    for (is_killed, worktree) in [(true, true), (false, true), (true, false)] {
        let rig = Rig::new(Backend::FakePi);
        rig.commit_workspace();
        let (doomed, gate) = (rig.open(), rig.gate());
        let steps = [rig.backend.write("first", "1\n"), Step::text("never").after(&gate)];
        let run = rig.start(&doomed, &steps, json!({"worktree": worktree}));
        gate.await_arrivals(1);
        let thread = json!({"threadId": doomed.snapshot(&run)["threadId"], "cwd": null});
        if is_killed {
            doomed.kill();
        } else {
            doomed.stop();
        }

        let bridge = rig.open();
        let resumed = rig.run(&bridge, &[rig.backend.write("second", "2\n")], thread);
        assert_eq!(resumed["changes"]["files"].column("path"), ["second"], "{resumed}");
        let cut = bridge.call_on("observe", &run, json!({"diffOffset": 0}));
        assert_holds(
            &cut,
            json!({"phase": "interrupted", "changes": {"files": [{"path": "first"}]}}),
        );
        assert!(cut["diff"].text().ends_with("+1\n"), "{cut}");
    }
}

#[test]
fn a_run_that_was_interrupted_in_the_queue_gives_its_prompt_back() {
    let rig = Rig::new(Backend::FakePi);
    let doomed = rig.open();
    let _holder = rig.hold(&doomed, json!({}));
    let queued = rig.start(&doomed, &[], json!({"prompt": "a long task"}));
    doomed.kill();
    let cut = rig.open().finish(&queued);
    assert_holds(&cut, json!({"phase": "interrupted", "prompt": "a long task", "threadId": null}));
    assert!(!format!("{} {}", cut["error"], cut["next"]).contains("threadId"), "{cut}");
}

#[test]
fn a_closed_run_says_how_it_ended() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let (completed, failed) =
        (rig.run(&bridge, &[], json!({})), rig.run(&bridge, &[Step::failure(401)], json!({})));
    let (held, _gate) = rig.hold(&bridge, json!({}));
    for (run, ending) in [(completed, "completed"), (failed, "failed"), (held, "cancelled")] {
        let closed = json!({"status": "closed", "endedAs": ending});
        assert_holds(&bridge.call_on("close", &run, json!({})), closed.clone());
        assert_holds(&rig.open().snapshot(&run), closed);
    }
}

#[test]
fn a_start_whose_call_is_cancelled_leaves_no_run_at_work() {
    let rig = Rig::new(Backend::FakePi);
    let (bridge, gate) = (rig.open(), rig.gate());
    let task = rig.task(&[rig.backend.write("a", "").after(&gate)], json!({}));
    let call = json!({"jsonrpc": "2.0", "id": "gone", "method": "tools/call",
        "params": {"name": "agent-start", "arguments": task}});
    let cancel = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": "gone"}});
    bridge.send_bytes(format!("{call}\n{cancel}\n").as_bytes());
    // It would be queued for ever behind a run that waits at the gate.
    for _ in 0..2 {
        assert_completed(&rig.run(&bridge, &[], json!({})), "done");
    }
    gate.open();
    assert_eq!(rig.listing("work"), [""; 0]);
}

#[test]
fn a_stopped_bridges_run_can_be_read_and_refuses_a_control_for_good() {
    let rig = Rig::new(Backend::FakePi);
    let (stopped, other) = (rig.open(), rig.open());
    let (run, gate) = rig.hold(&stopped, json!({}));
    signal(stopped.pid(), Signal::STOP);
    let seen = other.call_on("observe", &run, json!({}));
    assert!(
        seen["status"] == "running" && seen["nativeRefreshError"].text().contains("stopped"),
        "{seen}"
    );
    other.refused_on("control", &run, json!({"action": "cancel"}), "session_not_ready");
    signal(stopped.pid(), Signal::CONT);
    gate.open();
    assert_completed(&other.finish(&run), "held");
}

#[test]
fn more_runs_of_another_bridge_can_be_awaited_than_there_are_descriptors() {
    let rig = Rig::new(Backend::Echo).with(Backend::FakePi);
    let owner = rig.open();
    let (_holder, gate) = rig.hold(&owner, json!({"backend": "pi"}));
    let start =
        |_| rig.start(&owner, &[], json!({"backend": "echo", "prompt": "hello"}))["runId"].take();
    let run_ids = Vec::from_iter((0..70).map(start));
    let mut limited = rig.command("prlimit");
    limited.arg("--nofile=48").arg(locations::bridge_binary());
    let watcher = rig.connect(limited);
    let wait = json!({"runIds": run_ids, "until": "all-done", "timeoutMs": 3_600_000});
    let waiting = watcher.begin_call("wait", wait);
    watcher.call("wait", json!({"runIds": run_ids, "timeoutMs": 0}));
    gate.open();
    assert_eq!(waiting.success()["runs"].column("status"), ["completed"; 70]);
}

#[test]
fn a_clock_that_was_set_back_does_not_change_which_run_is_the_newest() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let older = rig.run(&bridge, &[], json!({"label": "job"}));
    let journal =
        rusqlite::Connection::open(rig.path(Rig::STATE_DIR).join("journal.sqlite")).unwrap();
    journal.execute("update runs set created_ms = created_ms + 3600000", []).unwrap();
    let newer = rig.run(&bridge, &[], json!({"threadId": "job"}));
    assert_eq!(bridge.call("wait", json!({"runId": "job"}))["runId"], newer["runId"]);
    assert_eq!(
        bridge.call("close", json!({"threadId": older["threadId"]}))["runId"],
        newer["runId"]
    );
}

#[test]
fn two_resumes_of_a_removed_worktree_take_turns() {
    let rig = Rig::new(Backend::FakePi);
    (0..300).for_each(|number| drop(rig.file(format!("work/{number}"), "x")));
    rig.commit_workspace();
    let bridges = [rig.open(), rig.open()];
    let first = rig.run(&bridges[0], &[], json!({"worktree": true}));
    assert_eq!(bridges[0].call_on("close", &first, json!({}))["worktree"]["removed"], true);
    let task = rig.task(&[], json!({"threadId": first["threadId"], "cwd": null}));
    for call in bridges.each_ref().map(|bridge| bridge.begin_call("start", task.clone())) {
        assert_holds(
            &bridges[0].finish(&call.success()),
            json!({"status": "completed", "changes": {"total": 0}}),
        );
    }
}
