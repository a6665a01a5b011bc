//! When a deployment starts, and when it stops.

use std::net::TcpStream;
use std::time::{Duration, Instant};

use bridge_tests::processes::{Signal, signal};
use bridge_tests::*;

use super::local_model::{HOUR, LocalModel, on_model};
use crate::cli::cli;

#[test]
#[ignore = "needs Pi"]
fn real_pi_is_answered_by_a_server_that_its_run_started() {
    let rig = Rig::new(Backend::Pi);
    let (model, bridge) = (LocalModel::new(&rig, json!({})), rig.open());
    let (models, url) =
        ("home/.pi/agent/models.json", format!("http://127.0.0.1:{}/v1", model.port));
    rig.file(models, rig.contents(models).replace(&rig.model.url(), &url));

    let steps = [rig.backend.write("a.txt", "local"), Step::text("written")];
    let run = rig.run(&bridge, &steps, on_model(&rig, "work"));
    assert_completed(&run, "written");
    assert_eq!(rig.contents("work/a.txt"), "local");
    assert!(rig.model.requests().is_empty());
    bridge.assert_events(&run, &["deployment.starting", "deployment.ready", "model.started"]);
    model.assert_over(&["start", "stop"]);

    assert!(bridge.call_on("context", &run, json!({}))["messageCount"].number() > 0);
    model.assert_over(&["start", "stop"]);
    bridge.call_on("context", &run, json!({"action": "compact"}));
    let compacted = bridge.finish(&bridge.snapshot(&run));
    assert!(compacted["compaction"]["summary"].text().contains(model::SUMMARY), "{compacted}");
    model.assert_over(&["start", "stop", "start", "stop"]);
}

#[test]
fn it_starts_for_a_run_that_names_it_and_stops_after_the_idle_time() {
    let rig = Rig::new(Backend::FakePi);
    let (model, bridge, loading) = (LocalModel::new(&rig, json!({})), rig.open(), rig.gate());
    model.configure(
        json!({"start": model.start_after(&loading.command()), "idleTimeoutSeconds": 1}),
    );
    assert_completed(&rig.run(&bridge, &[], json!({})), "done");
    model.assert_over(&[]);

    let answering = rig.gate();
    let run = rig.start(&bridge, &[Step::text("ok").after(&answering)], on_model(&rig, "work"));
    loading.await_arrivals(1);
    assert_holds(&bridge.snapshot(&run), json!({"status": "starting", "phase": "starting-model"}));
    assert!(rig.leased_keys().contains(&"model-deployment:test/scripted".into()));
    loading.open();
    answering.await_arrivals(1);
    assert_eq!(model.servers().len(), 1);

    let last_busy = Instant::now();
    answering.open();
    assert_completed(&bridge.finish(&run), "ok");
    model.assert_over(&["start", "stop"]);
    assert!(last_busy.elapsed() >= Duration::from_secs(1));
    assert_eq!(rig.leased_keys(), [""; 0]);
}

#[test]
fn two_bridges_share_one_start_and_the_last_run_decides_the_stop() {
    let rig = Rig::new(Backend::FakePi);
    let (model, loading) = (LocalModel::new(&rig, json!({})), rig.gate());
    model.configure(json!({"start": model.start_after(&loading.command())}));
    let [(first, early, early_gate), (second, late, late_gate)] = ["a", "b"].map(|directory| {
        let (bridge, gate) = (rig.open(), rig.gate());
        let run = rig.start(&bridge, &[Step::text("ok").after(&gate)], on_model(&rig, directory));
        let run = bridge.until(&run, |run| run["phase"] == "starting-model");
        (bridge, run, gate)
    });
    loading.open();
    late_gate.await_arrivals(1);
    early_gate.open();
    assert_completed(&first.finish(&early), "ok");
    first.stop();

    assert_completed(&rig.run(&second, &[], on_model(&rig, "c")), "done");
    assert_eq!(model.calls(), ["start"]);
    late_gate.open();
    assert_completed(&second.finish(&late), "ok");
    model.assert_over(&["start", "stop"]);
}

#[test]
fn it_outlives_the_killed_bridge_that_started_it_for_as_long_as_it_is_used() {
    let rig = Rig::new(Backend::FakePi);
    let (model, starter, other) = (LocalModel::new(&rig, json!({})), rig.open(), rig.open());
    let _doomed = rig.hold(&starter, on_model(&rig, "a"));
    let (run, gate) = rig.hold(&other, on_model(&rig, "b"));
    let server = model.servers();
    starter.kill();

    // This one has to wait for the dead run's directory.
    assert_completed(&rig.run(&other, &[], on_model(&rig, "a")), "done");
    assert_eq!(model.servers(), server);
    gate.open();
    assert_completed(&other.finish(&run), "held");
    model.assert_over(&["start", "stop"]);
}

#[test]
fn it_stops_with_no_bridge_left_alive() {
    let rig = Rig::new(Backend::FakePi);
    let (model, bridge) = (LocalModel::new(&rig, json!({"idleTimeoutSeconds": 1})), rig.open());
    let _doomed = rig.hold(&bridge, on_model(&rig, "work"));
    bridge.kill();
    model.assert_over(&["start", "stop"]);
    eventually("nothing is left", || rig.processes().is_empty());
}

#[test]
fn it_can_stop_when_the_bridge_exits() {
    let rig = Rig::new(Backend::FakePi);
    let model =
        LocalModel::new(&rig, json!({"idleTimeoutSeconds": HOUR, "stopOnBridgeExit": true}));
    let idle = rig.open();
    assert_completed(&rig.run(&idle, &[], on_model(&rig, "work")), "done");
    assert_eq!(model.servers().len(), 1);
    assert!(idle.stop().success());
    model.assert_over(&["start", "stop"]);

    let busy = rig.open();
    let _unfinished = rig.hold(&busy, on_model(&rig, "work"));
    assert!(busy.stop().success());
    model.assert_over(&["start", "stop", "start", "stop"]);
}

#[test]
fn start_and_a_url_are_enough_and_the_server_stays_for_the_next_command() {
    let rig = Rig::new(Backend::FakePi);
    let model = LocalModel::new(&rig, json!({}));
    std::os::unix::fs::symlink(locations::helper("model-server"), rig.path("home/serve")).unwrap();
    let start = format!("~/serve {}", model.port);
    model.configure(json!({"start": start, "stop": null, "cwd": null, "idleTimeoutSeconds": null}));
    let servers =
        || rig.processes_running(|line| line.starts_with(rig.path("home/serve").to_str().unwrap()));
    let run = || cli(&rig, &["run", "--model", "test/scripted", &script(&[])]).success();
    assert_eq!(run(), "done");
    let first = servers();
    assert_eq!((run().as_str(), servers(), first.len()), ("done", first.clone(), 1));

    let listed = cli(&rig, &["ps"]).success();
    let row = Vec::from_iter(listed.lines().last().unwrap().split_whitespace());
    assert_eq!(row[..4], ["test/scripted", "ready", &format!("localhost:{}", model.port), "0"]);

    // The latest run's settings are the ones in force.
    model.configure(json!({"start": start, "stop": null, "cwd": null}));
    assert_eq!(run(), "done");
    eventually("nothing is left", || rig.processes().is_empty());
    assert!(!cli(&rig, &["ps"]).success().contains("MODEL SERVER"));
}

#[test]
fn a_server_with_no_stop_ends_with_its_supervisor() {
    let rig = Rig::new(Backend::FakePi);
    let model = LocalModel::new(&rig, json!({}));
    model.configure(merged(model.itself("a"), json!({"idleTimeoutSeconds": HOUR})));
    assert_completed(&rig.run(&rig.open(), &[], on_model(&rig, "work")), "done");
    signal(rig.processes_running(|line| line.contains("__deployment"))[0], Signal::KILL);
    model.assert_over(&[]);
}

#[test]
fn a_cancel_during_the_cold_start_sends_no_prompt() {
    let mut rig = Rig::new(Backend::FakePi);
    let agent_started = rig.path("agent-started");
    rig.before_fake_pi(&format!("touch {agent_started:?}"));
    let (model, bridge, loading) = (LocalModel::new(&rig, json!({})), rig.open(), rig.gate());
    let start = model.start_after(&loading.command());
    model.configure(json!({"start": start, "idleTimeoutSeconds": HOUR, "stopOnBridgeExit": true}));
    let run = rig.start(&bridge, &[], on_model(&rig, "work"));
    loading.await_arrivals(1);
    assert_holds(&bridge.cancel(&run), json!({"status": "cancelled", "threadId": null}));

    loading.open();
    eventually("the server is up", || !model.servers().is_empty());
    bridge.stop();
    model.assert_over(&["start", "stop"]);
    assert!(!agent_started.exists());
}

#[test]
fn a_start_that_nobody_waits_for_is_abandoned_after_the_idle_time() {
    let rig = Rig::new(Backend::FakePi);
    let (model, bridge) = (LocalModel::new(&rig, json!({})), rig.open());
    model.configure(json!({"start": model.start_after(LINGER)}));
    let run = rig.start(&bridge, &[], on_model(&rig, "work"));
    rig.await_strays(1);
    assert_ended(&bridge.cancel(&run), "cancelled");
    model.assert_over(&["start", "stop"]);
    rig.await_strays(0);
}

#[test]
fn inspecting_and_branching_start_nothing_and_resuming_does() {
    let rig = Rig::new(Backend::FakePi);
    let (model, bridge) = (LocalModel::new(&rig, json!({})), rig.open());
    let run = rig.run(&bridge, &[], on_model(&rig, "work"));
    model.assert_over(&["start", "stop"]);

    assert_eq!(bridge.call_on("context", &run, json!({}))["messageCount"], 2);
    assert!(bridge.call_on("branch", &run, json!({}))["threadId"].is_string());
    model.assert_over(&["start", "stop"]);
    assert_completed(&rig.run(&bridge, &[], json!({"threadId": run["threadId"]})), "done");
    model.assert_over(&["start", "stop", "start", "stop"]);
}

#[test]
fn a_run_that_comes_during_the_stop_waits_and_starts_it_again() {
    let rig = Rig::new(Backend::FakePi);
    let (model, bridge, stopping) = (LocalModel::new(&rig, json!({})), rig.open(), rig.gate());
    model.configure(json!({"stop": model.stop_after(&stopping.command())}));
    assert_completed(&rig.run(&bridge, &[], on_model(&rig, "work")), "done");
    stopping.await_arrivals(1);

    let run = bridge.until_blocked(&rig.start(&bridge, &[], on_model(&rig, "work")));
    stopping.open();
    assert_completed(&bridge.finish(&run), "done");
    model.assert_over(&["start", "stop", "start", "stop"]);
}

#[test]
fn a_server_that_died_is_started_again_by_the_next_run() {
    let rig = Rig::new(Backend::FakePi);
    let staying = json!({"idleTimeoutSeconds": HOUR, "stopOnBridgeExit": true});
    let (model, bridge) = (LocalModel::new(&rig, staying), rig.open());
    assert_completed(&rig.run(&bridge, &[], on_model(&rig, "work")), "done");
    signal(model.servers()[0], Signal::KILL);
    eventually("the port is closed", || TcpStream::connect(("127.0.0.1", model.port)).is_err());

    assert_completed(&rig.run(&bridge, &[], on_model(&rig, "work")), "done");
    bridge.stop();
    model.assert_over(&["start", "start", "stop"]);
}

#[test]
fn start_may_be_the_server_itself() {
    let rig = Rig::new(Backend::FakePi);
    let (model, bridge) = (LocalModel::new(&rig, json!({})), rig.open());
    model.configure(json!({"start": [locations::helper("model-server"), model.port.to_string()]}));
    assert_completed(&rig.run(&bridge, &[], on_model(&rig, "work")), "done");
    model.assert_over(&["stop"]);
}
