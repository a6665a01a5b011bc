//! What each release built and stored must work with every later host. No fixture is ever rebuilt.

use std::fs;
use std::path::PathBuf;

use bridge_tests::locations::in_repository;
use bridge_tests::*;

use crate::cli::cli;

const VERSIONS: [&str; 2] = ["v1", "v2"];

fn fixture(version: &str, name: &str) -> PathBuf {
    in_repository("tests/fixtures").join(version).join(name)
}

fn rig_with(version: &str) -> Rig {
    let rig = Rig::new(Backend::FakePi);
    let stored = |name: &str| fs::read(fixture(version, name)).unwrap();
    rig.file(format!("{}/echo.wasm", Rig::PLUGIN_DIR), stored("echo.wasm"));
    rig.file(format!("{}/journal.sqlite", Rig::STATE_DIR), stored("journal.sqlite"));
    rig.file(Rig::LEASE_DB, stored("leases.sqlite"));
    rig.config("config.toml", stored("config.toml"));
    for thread in fixture(version, "threads").read_dir().into_iter().flatten().flatten() {
        let folder = rig.dir(rig.path(Rig::LEASE_DB).with_added_extension("threads"));
        fs::copy(thread.path(), folder.join(thread.file_name())).unwrap();
    }
    rig
}

/// By id, and before any run is saved: that prunes those past their 30 days.
fn observe(version: &str, bridge: &Bridge, label: &str, arguments: Value) -> Value {
    let ids = fs::read(fixture(version, "runs.json")).unwrap();
    let ids: Value = serde_json::from_slice(&ids).unwrap();
    bridge.call("observe", merged(json!({"runId": ids[label]}), arguments))
}

#[track_caller]
fn assert_resumes_with_its_resources(bridge: &Bridge, killed: &Value) {
    assert_holds(killed, json!({"status": "failed", "phase": "interrupted"}));
    let resumed = bridge.call("start", json!({"threadId": killed["threadId"], "prompt": "again"}));
    let resumed = bridge.finish(&resumed);
    assert_completed(&resumed, "again");
    let inherited =
        json!([{"key": "/usr", "mode": "shared"}, {"key": "device:1", "mode": "exclusive"}]);
    assert_eq!((&resumed["backend"], &resumed["resources"]), (&json!("old"), &inherited));
}

#[test]
fn a_component_runs_under_its_config() {
    for rig in VERSIONS.map(rig_with) {
        let bridge = rig.open();
        let task = json!({"backend": "old", "cwd": rig.cwd, "prompt": "sleep 1\nwrite a.txt"});
        let run = bridge.finish(&bridge.call("start", task));
        assert_completed(&run, "sleep 1\nwrite a.txt: allowed");
        let events = ["tool.started", "interaction.permission-approved", "tool.ended"];
        bridge.assert_events(&run, &events);
    }
}

#[test]
fn a_recording_replays() {
    for version in VERSIONS {
        let recording = fixture(version, "recording.jsonl");
        let replay = cli(&rig_with(version), &["adapter", "replay", recording.to_str().unwrap()]);
        assert!(replay.success().contains("allowed"), "{version}");
    }
}

#[test]
fn the_journal_of_version_1_opens_whole() {
    let rig = rig_with("v1");
    let bridge = rig.open();
    let run = observe("v1", &bridge, "finished", json!({"diffOffset": 0}));
    assert_completed(&run, "sleep 1000\nwrite 字.txt: allowed");
    assert_holds(&run, json!({"label": "finished", "counts": {"toolCalls": 1}, "lastSeq": 6}));
    assert_holds(&run["changes"]["files"][0], json!({"path": "new.txt", "status": "added"}));
    assert!(run["diff"].text().ends_with("+new\n"), "{run}");
    assert_eq!(run["events"][5]["type"], "settled");
    assert_resumes_with_its_resources(&bridge, &bridge.call("observe", json!({"runId": "killed"})));
}

#[test]
fn the_leases_of_version_1_open_and_give_up_a_dead_bridges_keys() {
    let rig = rig_with("v1");
    assert_eq!(cli(&rig, &["leases", "--json"]).json(), json!([]));
    assert_eq!(rig.leased_keys(), ["/usr", "device:1", "thread:echo_abfb8af035734d8f000001"]);
    let run = rig.run(&rig.open(), &[], json!({"resources": [{"key": "device:1"}]}));
    assert_completed(&run, "done");
    assert_eq!(rig.leased_keys(), Vec::<String>::new());
}

#[test]
fn the_journal_of_version_2_opens_whole() {
    let rig = rig_with("v2");
    let pages = json!({"diffOffset": 0, "transcriptOffset": 0});
    let run = observe("v2", &rig.open(), "landed", pages);
    assert_completed(&run, "sleep 1000\nwrite 字.txt: allowed");
    let check = json!({"passed": true, "attempts": 1});
    assert_holds(&run, json!({"label": "landed", "check": check, "landed": {"branch": "main"}}));
    assert_holds(&run["changes"]["files"][0], json!({"path": "new.txt", "status": "added"}));
    assert!(run["diff"].text().ends_with("+new\n"), "{run}");
    assert!(run["transcript"].text().contains("all is well"), "{run}");
}

/// They were stored on another machine, so nothing here can tell that their bridge has ended.
#[test]
fn the_leases_and_threads_of_version_2_hold() {
    let rig = rig_with("v2");
    // A release is noted beside the owner's lock, which must not be outside the rig.
    let journal = rig.path(Rig::STATE_DIR).join("journal.sqlite");
    for (file, table, column) in
        [(rig.path(Rig::LEASE_DB), "owner", "address"), (journal, "runs", "record")]
    {
        let update = format!("update {table} set {column} = replace({column}, '/tmp/v2/home', ?)");
        let database = rusqlite::Connection::open(file).unwrap();
        database.execute(&update, [rig.path("home").to_str()]).unwrap();
    }
    assert_eq!(cli(&rig, &["leases", "--json"]).json().column("ownerSeen"), [false]);
    assert_eq!(rig.leased_keys()[..2], ["/usr", "device:1"]);
    cli(&rig, &["leases", "release", "killed"]).success();
    let bridge = rig.open();
    let killed = observe("v2", &bridge, "killed", json!({}));
    assert_resumes_with_its_resources(&bridge, &killed);

    let elsewhere = rig.open_with(&[("AGENT_MCP_STATE_DIR", rig.path("state").to_str().unwrap())]);
    assert_resumes_with_its_resources(&elsewhere, &killed);
}
