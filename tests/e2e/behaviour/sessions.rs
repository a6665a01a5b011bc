//! Threads: resuming, listing, adopting, branching and compacting them.

use bridge_tests::*;

/// An answer that is spelled out only where the model gave it, and not in its script.
fn answer(letter: &str) -> Step {
    Step::text(format!("<{letter}>")).repeated(30)
}

/// Which of the answers `a`, `b` and `c` the model sees when this thread goes on.
fn remembered(rig: &Rig, bridge: &Bridge, thread: &Value) -> String {
    assert_completed(&rig.run(bridge, &[], json!({"threadId": thread["threadId"]})), "done");
    let seen = rig.model.last_seen();
    "abc".chars().filter(|letter| seen.contains(&format!("<{letter}><{letter}>"))).collect()
}

pub fn a_thread_outlives_its_bridge(rig: Rig) {
    let (bridge, agent) = (rig.open(), rig.backend);
    let resources = json!([{"key": "simulator", "mode": "exclusive"}]);
    let access = json!({"workspaceAccess": "shared", "resources": resources});
    let older = rig.run(&bridge, &[answer("a")], access);
    let newer = rig.run(&bridge, &[answer("b")], json!({}));
    let elsewhere = rig.run(&bridge, &[], json!({"cwd": rig.outside}));
    bridge.stop();

    let bridge = rig.open();
    let listed = bridge.call("recover", json!({"cwd": rig.cwd}));
    let session = |run: &Value| json!({"threadId": run["threadId"], "cwd": rig.cwd});
    assert_holds(&listed, json!({"count": 2, "sessions": [session(&newer), session(&older)]}));
    let listed = bridge.call("recover", json!({"limit": 1}));
    assert_eq!(listed["sessions"].column("threadId"), [elsewhere["threadId"].clone()]);

    // The thread brings its own directory, access and resources.
    let steps = [agent.write(rig.path("work/a"), ""), Step::text("resumed")];
    let resumed = json!({"prompt": script(&steps), "threadId": older["threadId"]});
    let resumed = bridge.finish(&bridge.call("start", resumed));
    assert_completed(&resumed, "resumed");
    assert_holds(&resumed, json!({"threadId": older["threadId"], "usage": {"totalTokens": 220}}));
    assert_eq!(resumed["resources"], older["resources"]);
    assert_eq!(rig.listing("work"), [""; 0]);
    assert!(rig.model.last_seen().contains("<a><a>"), "the model did not get the history");

    let moved = rig.task(&[], json!({"threadId": older["threadId"], "cwd": rig.outside}));
    bridge.refused("start", moved, "session_worktree_mismatch");
    let unknown = format!("{}0", older["threadId"].text());
    bridge.refused("start", rig.task(&[], json!({"threadId": unknown})), "session_not_found");
    bridge.refused("recover", json!({"adoptThreadId": unknown}), "session_not_found");

    let requests = rig.model.requests().len();
    let adopted = bridge.call("recover", json!({"adoptThreadId": newer["threadId"], "limit": 1}));
    let adopted = bridge.finish(&adopted);
    assert_holds(&adopted, json!({"status": "completed", "phase": "recovered-idle"}));
    assert_eq!(rig.model.requests().len(), requests, "adopting sent a prompt");
    assert_eq!(remembered(&rig, &bridge, &bridge.call_on("branch", &adopted, json!({}))), "b");

    let (live, _gate) = rig.hold(&bridge, json!({"threadId": newer["threadId"]}));
    let again = bridge.call("recover", json!({"adoptThreadId": newer["threadId"]}));
    assert_holds(&again, json!({"runId": live["runId"], "alreadyManaged": true}));
}

pub fn a_thread_branches_and_compacts(rig: Rig) {
    let bridge = rig.open();
    let first = rig.run(&bridge, &[answer("a")], json!({}));
    let thread = json!({"threadId": first["threadId"]});
    rig.run(&bridge, &[answer("b")], thread.clone());
    let last = rig.run(&bridge, &[answer("c")], thread.clone());

    let inspected = bridge.call_on("context", &last, json!({}));
    assert_holds(&inspected, merged(thread, json!({"runId": last["runId"]})));
    let points = &inspected["branchPoints"];
    assert_eq!(points.column("turnIndex"), [0, 1, 2]);
    assert!(points[1]["text"].text().contains("<b>"), "{points}");

    for (target, kept) in [
        (json!({}), "abc"),
        (json!({"targetKind": "turn", "turnIndex": 0}), "a"),
        (json!({"targetKind": "message", "targetId": points[2]["targetId"]}), "ab"),
    ] {
        let branch = bridge.call_on("branch", &last, target.clone());
        assert_eq!(branch["parentThreadId"], first["threadId"]);
        assert_ne!(branch["threadId"], first["threadId"]);
        assert_eq!(remembered(&rig, &bridge, &branch), kept, "after {target}");
    }
    for target in [
        json!({"targetKind": "turn", "turnIndex": 3}),
        json!({"targetKind": "message", "targetId": "msg_none"}),
    ] {
        let outcome = bridge.try_call("branch", merged(json!({"runId": last["runId"]}), target));
        assert!(outcome.is_err(), "{outcome:?}");
    }

    let requests = rig.model.requests().len();
    let compacted = bridge.call_on("context", &last, json!({"action": "compact"}));
    assert_holds(&compacted, json!({"compacted": true, "run": {"status": "completed"}}));
    assert_eq!(bridge.snapshot(&last)["result"], last["result"]);
    assert!(rig.model.requests().len() > requests, "compaction did not reach the model");
    remembered(&rig, &bridge, &last);
    assert!(rig.model.last_seen().contains(model::SUMMARY), "the summary is not in the history");
}
