//! Starts that fail, and files with mistakes.

use bridge_tests::processes::{Signal, signal};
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
    let rig = Rig::new(Backend::FakePi);
    let (model, bridge) = (LocalModel::new(&rig, json!({})), rig.open());
    let url = format!("http://127.0.0.1:{}/v1/models cannot be reached", model.port);
    for (changes, causes) in [
        (json!({"start": ["no-such-server"]}), ["cannot run no-such-server", ""]),
        (json!({"start": ["true"], "startupTimeoutSeconds": 1}), ["startupTimeoutSeconds", &url]),
        (json!({"start": "sleep 3599", "commandTimeoutSeconds": 1}), ["commandTimeout", &url]),
    ] {
        model.configure(changes);
        assert_mentions(&rig.failure(&bridge, on_model(&rig, "work")), &causes);
    }
    model.assert_over(&["stop", "stop"]);
    rig.await_strays(0);
}

#[test]
fn a_start_that_returns_needs_a_stop_and_leaves_nothing() {
    let rig = Rig::new(Backend::FakePi);
    let model = LocalModel::new(&rig, json!({}));
    model.configure(json!({"start": ["sh", "-c", format!("{LINGER} &")], "stop": null}));
    assert_mentions(&rig.failure(&rig.open(), on_model(&rig, "work")), &["add a `stop`"]);
    rig.await_strays(0);
}

#[test]
fn a_wrong_url_is_named_with_its_status_and_without_its_key() {
    let rig = Rig::new(Backend::FakePi);
    let (model, bridge) = (LocalModel::new(&rig, json!({})), rig.open());
    let url = format!("http://127.0.0.1:{}/missing", model.port);
    let wrong = json!({"healthUrl": format!("{url}?key=s3cret")});
    model.configure(merged(model.itself("a"), wrong));
    let error = rig.failure(&bridge, on_model(&rig, "work"));
    assert_mentions(&error, &[&format!("{url} answers 404")]);
    assert!(!error.contains("s3cret"), "{error}");
    model.assert_over(&[]);
}

#[test]
fn a_timeout_during_the_start_says_what_was_awaited() {
    let rig = Rig::new(Backend::FakePi);
    let (model, bridge) = (LocalModel::new(&rig, json!({"start": ["true"]})), rig.open());
    // On a busy machine a short timeout can pass before the first look at the URL.
    let named = [1, 4, 16, 64].into_iter().any(|seconds| {
        let run =
            rig.run(&bridge, &[], merged(on_model(&rig, "work"), json!({"timeout": seconds})));
        assert_eq!(run["status"], "timed_out");
        run["error"].text().contains(&format!("{}/v1/models cannot be reached", model.port))
    });
    assert!(named);
}

#[test]
fn a_server_that_dies_in_a_turn_is_named_with_its_exit_and_its_log_is_kept() {
    for (is_the_server, cause) in [(true, "SIGKILL"), (false, "nothing listens")] {
        let rig = Rig::new(Backend::FakePi);
        let (model, bridge) = (LocalModel::new(&rig, json!({})), rig.open());
        if is_the_server {
            model.configure(model.itself("a"));
        }
        let (run, _gate) = rig.hold(&bridge, on_model(&rig, "work"));
        signal(model.servers()[0], Signal::KILL);
        let run = bridge.until_status(&run, "failed");
        let error = run["error"].text();
        assert_mentions(error, &["model_not_ready", "test/scripted", cause, "serving"]);

        assert_completed(&rig.run(&bridge, &[], on_model(&rig, "work")), "done");
        let folder = format!("{}/deployments", Rig::STATE_DIR);
        let logs = rig.listing(&folder);
        assert!(logs.len() == 2 && error.contains(&logs[0]), "{logs:?} {error}");
        assert_mentions(&rig.contents(format!("{folder}/{}", logs[0])), &["serving"]);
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
        (json!({"start": "serve --now &"}), "\"start\""),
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
fn a_file_that_is_not_json_stops_every_run_that_names_a_model() {
    let rig = Rig::new(Backend::FakePi);
    rig.config("model-deployments.json", "{\"deployments\": {\n\"test/bad\": {,}}}");
    let bridge = rig.open();
    let task = rig.task(&[], on_model(&rig, "work"));
    assert_mentions(&bridge.refused("start", task, "model_not_ready"), &["line 2"]);
    assert_completed(&rig.run(&bridge, &[], json!({})), "done");
}

#[test]
fn the_file_may_be_elsewhere_and_have_a_bom_crlf_and_comments() {
    let rig = Rig::new(Backend::FakePi);
    let model = LocalModel::new(&rig, json!({"start": ["false"]}));
    let text = format!(
        "\u{feff}// Mine\n{:#}\n",
        json!({"deployments": {"test/scripted": model.entry(json!({}))}})
    );
    let file = rig.file("windows.json", text.replace('\n', "\r\n"));
    let bridge = rig.open_with(&[("PI_MODEL_DEPLOYMENTS_FILE", file.to_str().unwrap())]);
    assert_completed(&rig.run(&bridge, &[], on_model(&rig, "work")), "done");
    model.assert_over(&["start", "stop"]);
}

#[track_caller]
pub fn assert_mentions(error: &str, phrases: &[&str]) {
    assert!(phrases.iter().all(|phrase| error.contains(phrase)), "not all {phrases:?} in {error}");
}
