//! Servers that share a port, and servers that no bridge started.

use bridge_tests::processes::command_line;
use bridge_tests::*;

use super::failures::assert_mentions;
use super::local_model::{HOUR, LocalModel, on_model};

/// Two deployments on one port, which their URLs spell differently. Gives arguments that name the second.
fn two_models(rig: &Rig, model: &LocalModel, first: Value, second: Value) -> Value {
    let staying = |changes| model.entry(merged(changes, json!({"idleTimeoutSeconds": HOUR})));
    let url = json!({"healthUrl": format!("http://localhost:{}/v1/models", model.port)});
    let entries =
        json!({"test/scripted": staying(first), "test/other": staying(merged(second, url))});
    rig.config("model-deployments.json", json!({"deployments": entries}).to_string());
    json!({"model": {"providerId": "test", "modelId": "other"}, "cwd": rig.dir("other")})
}

#[test]
fn two_models_on_one_port_take_turns_also_across_state_directories() {
    let rig = Rig::new(Backend::FakePi);
    let model = LocalModel::new(&rig, json!({}));
    let on_other = two_models(&rig, &model, model.itself("first"), model.itself("second"));
    let serving = || Vec::from_iter(model.servers().into_iter().map(command_line)).concat();
    let state = rig.dir("state");
    std::os::unix::fs::symlink(locations::built("component-cache"), state.join("cache")).unwrap();
    let elsewhere = rig.open_with(&[("AGENT_MCP_STATE_DIR", state.to_str().unwrap())]);
    let bridge = rig.open();

    let (first, first_gate) = rig.hold(&bridge, on_model(&rig, "work"));
    let second_gate = rig.gate();
    let second = rig.start(&elsewhere, &[Step::text("ok").after(&second_gate)], on_other);
    let second = elsewhere.until_blocked(&second);
    assert!(serving().ends_with(" first "));
    first_gate.open();
    assert_completed(&bridge.finish(&first), "held");
    second_gate.await_arrivals(1);
    assert!(serving().ends_with(" second ") && model.servers().len() == 1);
    second_gate.open();
    assert_completed(&elsewhere.finish(&second), "ok");

    assert_completed(&rig.run(&bridge, &[], on_model(&rig, "work")), "done");
    assert!(serving().ends_with(" first "));
}

#[test]
fn a_default_model_is_not_answered_by_the_other_on_its_port() {
    let rig = Rig::new(Backend::FakePi);
    let (model, bridge) = (LocalModel::new(&rig, json!({})), rig.open());
    let on_other = two_models(&rig, &model, model.itself("first"), model.itself("second"));
    assert_completed(&rig.run(&bridge, &[], on_other), "done");
    let error = rig.failure(&bridge, json!({}));
    assert_mentions(&error, &["model_not_ready", "test/scripted", "test/other", "`model`"]);
}

#[test]
fn models_with_one_start_share_its_server_at_once() {
    let rig = Rig::new(Backend::FakePi);
    let (model, bridge) = (LocalModel::new(&rig, json!({})), rig.open());
    let on_other = two_models(&rig, &model, json!({}), json!({}));
    let _held = rig.hold(&bridge, on_model(&rig, "work"));
    assert_completed(&rig.run(&bridge, &[], on_other), "done");
    assert_eq!(model.calls(), ["start"]);
}

#[test]
fn a_model_whose_stop_does_nothing_never_answers_for_the_next() {
    let rig = Rig::new(Backend::FakePi);
    let (model, bridge) = (LocalModel::new(&rig, json!({})), rig.open());
    let idle_stop = json!({"stop": ["true"], "commandTimeoutSeconds": 3});
    let on_other = two_models(&rig, &model, idle_stop, model.itself("second"));
    assert_completed(&rig.run(&bridge, &[], on_model(&rig, "work")), "done");
    assert_mentions(&rig.failure(&bridge, on_other), &["test/scripted", "did not stop"]);
}

#[test]
fn a_server_that_no_bridge_started_is_used_and_never_stopped() {
    let rig = Rig::new(Backend::FakePi);
    let (model, bridge) = (LocalModel::new(&rig, json!({"stopOnBridgeExit": true})), rig.open());
    let mut server = model.start_by_hand();
    assert_completed(&rig.run(&bridge, &[], on_model(&rig, "work")), "done");

    // Nor by the clearing up after a start that failed beside it.
    let wrong = format!("http://127.0.0.1:{}/missing", model.port);
    model.configure(json!({"start": ["false"], "healthUrl": wrong}));
    assert_mentions(&rig.failure(&bridge, on_model(&rig, "work")), &["`start` failed"]);

    // Which of two models it serves, nobody can tell.
    let on_other = two_models(&rig, &model, json!({}), model.itself("second"));
    assert_mentions(&rig.failure(&bridge, on_other), &["no bridge started", "test/scripted"]);

    bridge.stop();
    eventually("only that server is left", || rig.processes() == [server.id()]);
    assert_eq!(model.calls(), [""; 0]);
    server.kill().unwrap();
    server.wait().unwrap();
}
