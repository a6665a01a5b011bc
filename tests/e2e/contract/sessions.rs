//! `agent-recover`, `agent-branch`, `agent-context` and `agent-close`.

use bridge_tests::*;

#[test]
fn recover_lists_sessions_and_runs_newest_first() {
    let rig = Rig::new(Backend::FakePi).with(Backend::Echo);
    let bridge = rig.open();
    // The delay keeps the two files' times apart.
    let older = rig.run(&bridge, &[Step::text("older").delayed(20)], json!({"label": "one"}));
    let newer = rig.run(&bridge, &[Step::text("newer")], json!({"cwd": rig.outside}));
    bridge.call("config", json!({"action": "set", "backend": "echo"}));

    let listed = bridge.call("recover", json!({"backend": "pi", "includeArchived": true}));
    let expected = json!({
        "count": 2,
        "sessions": [
            {"threadId": newer["threadId"], "cwd": rig.outside},
            {"threadId": older["threadId"], "cwd": rig.cwd},
        ],
        "runs": [
            {"runId": newer["runId"], "status": "completed", "usage": null},
            {"runId": older["runId"], "label": "one", "threadId": older["threadId"]},
        ],
    });
    assert_holds(&listed, expected);
    assert!(listed["sessions"][0]["status"].is_string(), "{listed}");
    for filter in ["workspace", "cwd"] {
        let listed = bridge.call("recover", json!({"backend": "pi", filter: rig.cwd}));
        assert_holds(&listed, json!({"count": 1, "sessions": [{"cwd": rig.cwd}]}));
    }
}

#[test]
fn an_adopted_thread_takes_the_leases_that_it_names() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let thread = rig.run(&bridge, &[], json!({}))["threadId"].take();
    let (_holder, gate) =
        rig.hold(&bridge, json!({"resources": [{"key": "k"}], "cwd": rig.outside}));
    let adopt =
        json!({"adoptThreadId": thread, "workspaceAccess": "shared", "resources": [{"key": "k"}]});
    let adopted = bridge.until_blocked(&bridge.call("recover", adopt));
    gate.open();
    let adopted = bridge.finish(&adopted);
    assert_holds(&adopted, json!({"phase": "recovered-idle", "threadId": thread, "result": null}));
    assert_eq!(adopted["permissionPolicy"]["workspaceAccess"], "shared");
    bridge.assert_events(&adopted, &["run.recovered"]);
}

#[test]
fn a_thread_id_that_names_no_session_is_refused() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let junk = rig.file("home/.pi/agent/bridge-sessions/junk.jsonl", b"\xff not a session");
    let elsewhere = rig.file("outside/a.jsonl", json!({"type": "session", "cwd": "/"}).to_string());
    for thread in [json!("nonesuch"), json!("../../a.jsonl"), json!(junk), json!(elsewhere)] {
        bridge.refused("start", rig.task(&[], json!({"threadId": thread})), "session_not_found");
    }
    assert_eq!(bridge.call("recover", json!({}))["count"], 0);
}

#[test]
fn branching_needs_a_finished_open_run_and_a_real_target() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let (run, gate) = rig.hold(&bridge, json!({}));
    bridge.refused_on("branch", &run, json!({}), "run_active");
    bridge.refused_on("context", &run, json!({"action": "compact"}), "run_active");
    assert_eq!(bridge.call_on("context", &run, json!({}))["messageCount"], 2);
    gate.open();
    let run = rig.run(&bridge, &[], json!({"threadId": run["threadId"]}));

    for target in [
        json!({"targetKind": "twig"}),
        json!({"targetKind": "turn"}),
        json!({"targetKind": "turn", "turnIndex": -1}),
        json!({"targetKind": "turn", "turnIndex": 2}),
        json!({"targetKind": "message"}),
        json!({"targetKind": "checkpoint", "targetId": "nonesuch"}),
    ] {
        bridge.refused_on("branch", &run, target, "invalid_params");
    }
    let branch =
        bridge.call_on("branch", &run, json!({"targetKind": "checkpoint", "targetId": "1"}));
    assert_holds(&branch, json!({"parentThreadId": run["threadId"], "targetMessageId": "1"}));

    bridge.call_on("close", &run, json!({}));
    bridge.refused_on("branch", &run, json!({}), "session_closed");
    bridge.refused_on("context", &run, json!({"action": "compact"}), "session_closed");
}

#[test]
fn a_thread_that_another_run_has_cannot_be_branched_or_compacted() {
    let rig = Rig::new(Backend::FakePi);
    let (one, two) = (rig.open(), rig.open());
    let earlier = rig.run(&one, &[], json!({}));
    let (_later, _gate) = rig.hold(&two, json!({"threadId": earlier["threadId"]}));
    one.refused_on("branch", &earlier, json!({}), "resource_busy");
    one.refused_on("context", &earlier, json!({"action": "compact"}), "resource_busy");
}

#[test]
fn a_run_that_never_had_a_session_has_nothing_to_branch() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let (_holder, _gate) = rig.hold(&bridge, json!({}));
    let run = bridge.cancel(&rig.start(&bridge, &[], json!({})));
    bridge.refused_on("branch", &run, json!({}), "session_not_ready");
    bridge.refused_on("context", &run, json!({}), "session_not_ready");
}

#[test]
fn compaction_reports_what_it_did_and_a_failure_spoils_nothing() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let run = rig.run(&bridge, &[Step::text("kept")], json!({}));
    let compact = |step| json!({"action": "compact", "instructions": script(&[step])});

    let message = bridge.refused_on("context", &run, compact(Step::failure(500)), "protocol");
    assert!(message.contains(Step::FAILURE), "{message}");
    let after = bridge.snapshot(&run);
    assert_completed(&after, "kept");
    assert_eq!(after["controlFailures"].column("action"), ["compact"]);

    let expected = json!({
        "runId": run["runId"],
        "threadId": run["threadId"],
        "compacted": true,
        "summary": "as instructed",
        "context": {"tokensBefore": 110, "estimatedTokensAfter": 10},
        "usage": {"totalTokens": 110},
        "run": {"status": "completed"},
    });
    assert_holds(&bridge.call_on("context", &run, compact(Step::text("as instructed"))), expected);
}

#[test]
fn closing_frees_the_lease_and_keeps_the_session() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let (run, _gate) = rig.hold(&bridge, json!({}));
    let thread = json!({"threadId": run["threadId"]});
    let queued = rig.start(&bridge, &[], thread.clone());
    assert_ended(&bridge.call("close", thread.clone()), "closed");
    assert_ended(&bridge.snapshot(&queued), "closed");
    assert_eq!(rig.fake_pi_processes(), [0; 0]);
    assert_ended(&bridge.call_on("close", &run, json!({})), "closed");
    assert_ended(&bridge.snapshot(&run), "closed");
    bridge.assert_events(&run, &["session.closed"]);
    assert_completed(&rig.run(&bridge, &[], thread), "done");
}

#[test]
fn recover_lists_an_unfinished_run_however_old_and_whatever_the_default_backend() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let (held, _gate) = rig.hold(&bridge, json!({"cwd": rig.outside}));
    let [_, newest] = [(); 2].map(|()| rig.run(&bridge, &[], json!({})));
    let restarted = rig.open_with(&[("AGENT_MCP_DEFAULT_BACKEND", "opencode")]);
    let found = restarted.call("recover", json!({"limit": 1}));
    assert_eq!(found["runs"].column("runId"), [newest["runId"].clone(), held["runId"].clone()]);
    assert!(found["warnings"][0].text().contains("opencode"), "{found}");
}
