//! Runs can be read from any bridge, during their life and after their bridge's.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use bridge_tests::*;

fn journal(rig: &Rig) -> PathBuf {
    rig.path(Rig::STATE_DIR).join("journal.sqlite")
}

#[test]
fn every_tool_works_on_a_run_from_before_a_kill() {
    let rig = Rig::new(Backend::FakePi);
    let doomed = rig.open();
    let steps = [rig.backend.shell("true"), Step::text("é字🙂").repeated(10_000)];
    let run = rig.run(&doomed, &steps, json!({"label": "kept"}));
    let (before, events) = (doomed.snapshot(&run), doomed.events(&run));
    doomed.kill();

    let bridge = rig.open();
    assert_eq!(bridge.snapshot(&run), before);
    assert_eq!(bridge.events(&run), events);
    assert!(bridge.whole_result(&run) == "é字🙂".repeat(10_000));
    assert_eq!(bridge.call_on("branch", &run, json!({}))["parentThreadId"], run["threadId"]);
    assert_eq!(bridge.call_on("context", &run, json!({}))["messageCount"], 2);
    assert_eq!(bridge.call_on("context", &run, json!({"action": "compact"}))["compacted"], true);
    assert_ended(&bridge.control(&run, "cancel", json!({})), "completed");
    assert_ended(&bridge.call_on("close", &run, json!({})), "closed");
    bridge.kill();
    assert_holds(&rig.open().snapshot(&run), json!({"status": "closed", "result": run["result"]}));
}

#[test]
fn runs_that_were_cut_short_say_so() {
    let rig = Rig::new(Backend::FakePi);
    let doomed = rig.open();
    let asking = rig.start(&doomed, &[rig.backend.shell("true")], json!({"approvals": "ask"}));
    let asking = doomed.until_status(&asking, "needs_input");
    let queued = rig.start(&doomed, &[], json!({}));
    doomed.kill();

    let bridge = rig.open();
    let interrupted = json!({"status": "failed", "phase": "interrupted", "pendingRequests": null});
    for run in [&asking, &queued] {
        let ended = bridge.finish(run);
        assert_holds(&ended, merged(interrupted.clone(), json!({"threadId": run["threadId"]})));
        assert!(ended["revision"].number() > run["revision"].number(), "{ended}");
        assert_holds(&ended, json!({"resourceLease": {"acquired": false}, "activeTools": []}));
    }
    assert_holds(&bridge.call("recover", json!({})), json!({"runs": [interrupted, interrupted]}));
    assert_completed(&rig.run(&bridge, &[], json!({"threadId": asking["threadId"]})), "done");
}

#[test]
fn another_bridges_live_run_can_be_read_and_waited_on() {
    let rig = Rig::new(Backend::FakePi);
    let (owner, watcher) = (rig.open(), rig.open());
    let (finishing, gate) = rig.hold(&owner, json!({}));
    let (cut, _gate) = rig.hold(&owner, json!({"cwd": rig.outside}));
    let live = json!({"status": "running", "threadId": finishing["threadId"]});
    assert_holds(&watcher.snapshot(&finishing), live);
    watcher.assert_events(&finishing, &["run.started"]);

    let [finishing, cut] = [finishing, cut].map(|run| {
        let wait = json!({"runId": run["runId"], "until": "done", "timeoutMs": 3_600_000});
        watcher.begin_call("wait", wait)
    });
    gate.open();
    assert_completed(&finishing.success(), "held");
    owner.kill();
    assert_holds(&cut.success(), json!({"status": "failed", "phase": "interrupted"}));
}

#[test]
fn the_state_is_private_to_the_user() {
    let mut rig = Rig::new(Backend::Echo);
    rig.set_env("AGENT_MCP_STATE_DIR", rig.path("fresh"));
    let bridge = rig.open();
    rig.run(&bridge, &[], json!({}));
    for name in ["fresh", "fresh/journal.sqlite"] {
        assert_eq!(fs::metadata(rig.path(name)).unwrap().permissions().mode() & 0o077, 0, "{name}");
    }
}

#[test]
fn a_journal_from_a_later_version_is_named_and_left_alone() {
    let rig = Rig::new(Backend::Echo);
    let run = rig.run(&rig.open(), &[], json!({}));
    let database = rusqlite::Connection::open(journal(&rig)).unwrap();
    database.execute_batch("pragma user_version = 9999").unwrap();
    drop(database);
    let before = fs::read(journal(&rig)).unwrap();

    let refusal = rig.open().try_call("wait", json!({"runId": run["runId"]})).unwrap_err();
    assert!(refusal.message.contains("journal.sqlite"), "{refusal:?}");
    assert!(fs::read(journal(&rig)).unwrap() == before);
}

#[test]
fn a_run_is_forgotten_after_30_days() {
    let rig = Rig::new(Backend::Echo);
    let [recent, old] = [29, 31].map(|days| {
        let run = rig.run(&rig.open(), &[], json!({"prompt": "hello"}));
        let age = "update runs set created_ms = created_ms - ? * 86400000 where run_id = ?";
        let database = rusqlite::Connection::open(journal(&rig)).unwrap();
        database.execute(age, (days, run["runId"].text())).unwrap();
        run
    });
    let bridge = rig.open();
    rig.run(&bridge, &[], json!({}));
    eventually("it is forgotten", || {
        bridge.try_call("wait", json!({"runId": old["runId"]})).is_err()
    });
    assert_completed(&bridge.snapshot(&recent), "hello");
}

#[test]
fn what_the_journal_refused_is_stored_once_it_can_be() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let (run, gate) = rig.hold(&bridge, json!({}));
    let database = rusqlite::Connection::open(journal(&rig)).unwrap();
    let refuse = "create trigger no_run before insert on runs begin select raise(fail, 'no'); end";
    database.execute_batch(refuse).unwrap();
    gate.open();
    assert!(bridge.finish(&run)["warnings"][0].text().contains("journal.sqlite"));
    assert_completed(&rig.open().finish(&run), "held");

    database.execute_batch("drop trigger no_run").unwrap();
    let is_live = || database.query_row("select live from runs", [], |row| row.get::<_, bool>(0));
    eventually("the end is stored", || is_live() == Ok(false));
    bridge.kill();
    assert_completed(&rig.open().snapshot(&run), "held");
}

#[test]
fn a_restricted_thread_that_cannot_be_stored_is_not_used() {
    let rig = Rig::new(Backend::FakePi);
    rig.file(format!("{}.threads", Rig::LEASE_DB), "in the way");
    let bridge = rig.open();
    assert!(
        rig.failure(&bridge, json!({"workspaceAccess": "shared"})).contains("thread's settings")
    );
    assert!(rig.run(&bridge, &[], json!({}))["warnings"][0].text().contains("thread's settings"));
}
