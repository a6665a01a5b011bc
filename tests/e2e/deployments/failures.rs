//! Starts that fail, and files with mistakes.

use bridge_tests::*;

use super::local_model::{HOUR, LocalModel, on_model};

#[test]
fn a_failed_start_runs_stop_and_reports_its_output() {
    let rig = Rig::new(Backend::FakePi);
    let (model, bridge) = (LocalModel::new(&rig, json!({})), rig.open());
    let start = model.start_after("echo loading; echo 'no room on the GPU' >&2; exit 7");
    model.configure(json!({"start": start, "idleTimeoutSeconds": HOUR}));
    let error = rig.failure(&bridge, on_model(&rig, "work"));
    assert_mentions(
        &error,
        &["model_not_ready", "test/scripted", "status: 7", "loading\nno room on the GPU"],
    );
    model.assert_over(&["start", "stop"]);

    model.configure(json!({}));
    assert_completed(&rig.run(&bridge, &[], on_model(&rig, "work")), "done");
    model.assert_over(&["start", "stop", "start", "stop"]);
}

#[test]
fn a_start_that_is_missing_hangs_or_serves_nothing_says_so() {
    for (changes, cause) in [
        (json!({"start": ["no-such-server"]}), "cannot run no-such-server"),
        (json!({"start": ["true"], "startupTimeoutSeconds": 1}), "startupTimeoutSeconds"),
        (json!({"start": ["sleep", "3599"], "commandTimeoutSeconds": 3}), "commandTimeoutSeconds"),
    ] {
        let rig = Rig::new(Backend::FakePi);
        let model = LocalModel::new(&rig, changes);
        assert_mentions(&rig.failure(&rig.open(), on_model(&rig, "work")), &[cause]);
        model.assert_over(&["stop"]);
        rig.await_strays(0);
    }
}

#[test]
fn a_directory_that_is_missing_is_named() {
    let rig = Rig::new(Backend::FakePi);
    let model = LocalModel::new(&rig, json!({"cwd": "~/no-such-folder"}));
    assert_mentions(&rig.failure(&rig.open(), on_model(&rig, "work")), &["home/no-such-folder"]);
    model.assert_over(&[]);
}

#[test]
fn a_bad_entry_is_named_and_other_models_still_run() {
    let rig = Rig::new(Backend::FakePi);
    let (model, bridge) = (LocalModel::new(&rig, json!({})), rig.open());
    let on_bad = rig.task(&[], json!({"model": {"providerId": "test", "modelId": "bad"}}));
    for (mistake, key) in [
        (json!({"start": "serve --now"}), "\"start\""),
        (json!({"healthUrl": "localhost"}), "\"healthUrl\""),
        (json!({"idleSeconds": 5}), "\"idleSeconds\""),
    ] {
        let entries =
            json!({"test/bad": model.entry(mistake), "test/scripted": model.entry(json!({}))});
        let file =
            rig.config("model-deployments.json", json!({"deployments": entries}).to_string());
        let error = bridge.refused("start", on_bad.clone(), "model_not_ready");
        assert_mentions(&error, &[file.to_str().unwrap(), "\"test/bad\"", key]);
    }
    assert_completed(&rig.run(&bridge, &[], on_model(&rig, "work")), "done");
    model.assert_over(&["start", "stop"]);
}

#[test]
fn a_file_that_is_not_json_stops_only_the_models_that_it_mentions() {
    let rig = Rig::new(Backend::FakePi);
    rig.config("model-deployments.json", "{\"deployments\": {\n\"test/bad\": {,}}}");
    let bridge = rig.open();
    let on_bad = rig.task(&[], json!({"model": {"providerId": "test", "modelId": "bad"}}));
    assert_mentions(&bridge.refused("start", on_bad, "model_not_ready"), &["line 2"]);
    assert_completed(&rig.run(&bridge, &[], on_model(&rig, "work")), "done");
}

#[test]
fn the_file_may_be_elsewhere_and_have_a_bom_and_crlf() {
    let rig = Rig::new(Backend::FakePi);
    let model = LocalModel::new(&rig, json!({"start": ["false"]}));
    let text = format!(
        "\u{feff}{:#}\n",
        json!({"deployments": {"test/scripted": model.entry(json!({}))}})
    );
    let file = rig.file("windows.json", text.replace('\n', "\r\n"));
    let bridge = rig.open_with(&[("PI_MODEL_DEPLOYMENTS_FILE", file.to_str().unwrap())]);
    assert_completed(&rig.run(&bridge, &[], on_model(&rig, "work")), "done");
    model.assert_over(&["start", "stop"]);
}

#[track_caller]
fn assert_mentions(error: &str, phrases: &[&str]) {
    assert!(phrases.iter().all(|phrase| error.contains(phrase)), "not all {phrases:?} in {error}");
}
