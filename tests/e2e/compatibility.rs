//! What version 1 built and stored must work with every later host. The fixtures are never rebuilt.

use std::fs;

use bridge_tests::locations::in_repository;
use bridge_tests::*;

fn rig_with_version_1() -> Rig {
    let rig = Rig::new(Backend::FakePi);
    let fixture = |name: &str| fs::read(in_repository("tests/fixtures/v1").join(name)).unwrap();
    rig.file(format!("{}/echo.wasm", Rig::PLUGIN_DIR), fixture("echo.wasm"));
    rig.file(format!("{}/journal.sqlite", Rig::STATE_DIR), fixture("journal.sqlite"));
    rig.file(Rig::LEASE_DB, fixture("leases.sqlite"));
    rig.config("config.toml", fixture("config.toml"));
    rig
}

fn stored_run(bridge: &Bridge, label: &str) -> Value {
    let runs = bridge.call("recover", json!({"backend": "old"}))["runs"].take();
    let mut runs = runs.as_array().unwrap().iter();
    runs.find(|run| run["label"] == label).unwrap_or_else(|| panic!("{label} is gone")).clone()
}

#[test]
fn its_component_runs_under_its_config() {
    let rig = rig_with_version_1();
    let bridge = rig.open();
    let task = json!({"backend": "old", "cwd": rig.cwd, "prompt": "sleep 1\nwrite a.txt"});
    let run = bridge.finish(&bridge.call("start", task));
    assert_completed(&run, "sleep 1\nwrite a.txt: allowed");
    bridge.assert_events(&run, &["tool.started", "interaction.permission-approved", "tool.ended"]);
}

#[test]
fn its_journal_opens_whole() {
    let rig = rig_with_version_1();
    let bridge = rig.open();
    // First, and by id: saving any run prunes those past their 30 days.
    let ids: Value = serde_json::from_str(include_str!("../fixtures/v1/runs.json")).unwrap();
    let run = bridge.call("observe", json!({"runId": ids["finished"], "diffOffset": 0}));
    assert_completed(&run, "sleep 1000\nwrite 字.txt: allowed");
    assert_holds(&run, json!({"label": "finished", "counts": {"toolCalls": 1}, "lastSeq": 6}));
    assert_holds(&run["changes"]["files"][0], json!({"path": "new.txt", "status": "added"}));
    assert!(run["diff"].text().ends_with("+new\n"), "{run}");
    assert_eq!(run["events"][5]["type"], "settled");

    let killed = stored_run(&bridge, "killed");
    assert_holds(&killed, json!({"status": "failed", "phase": "interrupted"}));
    let resumed = bridge.call("start", json!({"threadId": killed["threadId"], "prompt": "again"}));
    let resumed = bridge.finish(&resumed);
    assert_completed(&resumed, "again");
    let inherited =
        json!([{"key": "/usr", "mode": "shared"}, {"key": "device:1", "mode": "exclusive"}]);
    assert_eq!((&resumed["backend"], &resumed["resources"]), (&json!("old"), &inherited));
}

#[test]
fn its_lease_database_opens_and_gives_up_a_dead_bridges_keys() {
    let rig = rig_with_version_1();
    assert!(rig.leased_keys().contains(&"device:1".to_owned()));
    let run = rig.run(&rig.open(), &[], json!({"resources": [{"key": "device:1"}]}));
    assert_completed(&run, "done");
    assert_eq!(rig.leased_keys(), Vec::<String>::new());
}

#[test]
fn its_recording_replays() {
    let rig = rig_with_version_1();
    let recording = in_repository("tests/fixtures/v1/recording.jsonl");
    let replay = rig.bridge_command().args(["adapter", "replay"]).arg(recording).output().unwrap();
    let printed = String::from_utf8_lossy(&replay.stdout) + String::from_utf8_lossy(&replay.stderr);
    assert!(replay.status.success() && printed.contains("allowed"), "{printed}");
}
