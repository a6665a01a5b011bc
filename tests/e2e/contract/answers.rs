//! Answers that must fit a schema, runs that wait for others, and runs that are stuck.

use bridge_tests::*;

fn schema() -> Value {
    json!({"type": "object", "properties": {"verdict": {"enum": ["pass", null]}}, "required": ["verdict"]})
}

#[test]
fn an_answer_that_fits_comes_back_parsed() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    for schema in [schema(), schema().to_string().into()] {
        let answer = Step::text("So:\n```json\n{\"verdict\": null}\n```");
        let run = rig.run(&bridge, &[answer], json!({"outputSchema": schema}));
        let listed = bridge.call("wait", json!({"runIds": [run["runId"]]}));
        assert_eq!(listed["runs"][0]["output"], json!({"verdict": null}), "{listed}");
    }
}

#[test]
fn an_answer_that_never_fits_goes_back_with_the_reasons_and_then_fails() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let arguments = json!({"outputSchema": schema(), "maxFixes": 1});
    let run = rig.run(&bridge, &[Step::text("{\"verdict\": \"fine\"}")], arguments);
    assert_holds(&run, json!({"status": "failed", "phase": "output-invalid", "output": null}));
    let transcript =
        bridge.call_on("observe", &run, json!({"transcriptOffset": 0}))["transcript"].take();
    assert_eq!(transcript.text().matches("at \"/verdict\"").count(), 1, "{transcript}");
}

#[test]
fn an_empty_answer_is_asked_for_once_more_and_then_only_changes_save_the_run() {
    let rig = Rig::new(Backend::FakePi);
    rig.commit_workspace();
    let (bridge, empty) = (rig.open(), || Step::text(" \n"));
    assert_completed(&rig.run(&bridge, &[empty(), Step::text("late")], json!({})), "late");

    let earlier = rig.backend.shell("true").saying("Let me look.");
    let run = rig.run(&bridge, &[earlier, empty(), empty()], json!({}));
    assert_holds(&run, json!({"status": "failed", "phase": "terminal"}));
    assert!(run["error"].text().contains("no answer"), "{run}");

    let run = rig.run(&bridge, &[rig.backend.write("a", "x"), empty(), empty()], json!({}));
    assert_holds(&run, json!({"status": "completed", "changes": {"total": 1}}));
}

#[test]
fn what_cannot_be_sent_is_refused_at_the_start() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    rig.file("work/notes.png", "only text");
    for (arguments, cause) in [
        (json!({"attachments": ["notes.png"]}), "not a PNG"),
        (json!({"attachments": ["none.png"]}), "none.png"),
        (json!({"outputSchema": {"type": "thing"}}), "outputSchema"),
        (json!({"maxFixes": 21}), "maxFixes"),
        (json!({"mode": "plan", "check": "true"}), "sandbox: true"),
    ] {
        let refusal = bridge.refused("start", rig.task(&[], arguments), "invalid_params");
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn a_run_waits_for_others_holding_nothing_and_fails_with_them() {
    let rig = Rig::new(Backend::FakePi);
    let (one, other) = (rig.open(), rig.open());
    let (first, gate) = rig.hold(&one, json!({"cwd": rig.outside, "label": "first"}));
    let second = rig.start(&other, &[], json!({"after": ["first"]}));
    assert_holds(&second, json!({"status": "queued", "phase": "waiting-for-dependency"}));
    let (doomed, _gate) = rig.hold(&one, json!({}));
    let third = rig.start(&other, &[], json!({"after": ["first", doomed["runId"]]}));
    one.cancel(&doomed);
    assert_holds(&other.finish(&third), json!({"status": "failed", "phase": "dependency-failed"}));
    gate.open();
    assert_completed(&other.finish(&second), "done");
    one.call_on("close", &first, json!({}));
    assert_completed(&rig.run(&other, &[], json!({"after": ["first"]})), "done");
}

#[test]
fn a_silent_run_wakes_a_wait_for_attention() {
    let rig = Rig::new(Backend::FakePi);
    rig.config("config.toml", "[limits]\nsilent_seconds = 1\n");
    let bridge = rig.open();
    let (run, gate) = rig.hold(&bridge, json!({}));
    let stuck = bridge.call_on("wait", &run, json!({"until": "attention", "timeoutMs": 600_000}));
    assert_holds(&stuck, json!({"status": "running", "stuck": {"reason": "silent"}}));
    let again = json!({"runIds": [run["runId"]], "until": "attention", "timeoutMs": 600_000});
    let again = bridge.begin_call("wait", again);
    assert_eq!(bridge.snapshot(&run)["stuck"]["reason"], "silent");
    gate.open();
    assert_holds(&again.success()["runs"][0], json!({"status": "completed", "stuck": null}));
}

#[test]
fn only_the_person_settles_a_request_that_is_theirs() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let run = rig.start(&bridge, &[rig.backend.shell("true")], json!({"approvals": "person"}));
    let request_id =
        bridge.until_status(&run, "needs_input")["pendingRequests"][0]["requestId"].take();
    let approve = json!({"action": "approve", "requestId": request_id});
    bridge.refused_on("control", &run, approve, "unsupported_capability");
    let wait = json!({"runId": run["runId"], "until": "done", "timeoutMs": 600_000});
    // The model has been told, and can do nothing but wait for the person.
    let again = bridge.begin_call("wait", wait);
    assert_eq!(bridge.snapshot(&run)["status"], "needs_input");
    crate::cli::cli(&rig, &["approve", run["runId"].text()]).success();
    assert_completed(&again.success(), "done");
}

#[test]
fn a_known_key_is_masked_in_requests_events_and_the_transcript() {
    const KEY: &str = "sk-of-the-backend";
    let rig = Rig::new(Backend::FakePi);
    rig.config("config.toml", format!("[backends.pi]\nenv.SOME_API_KEY = '{KEY}'"));
    let (bridge, url) = (rig.open(), "x://me:hunter2@host");
    let step = rig.backend.shell(&format!("true {KEY} {url}")).saying(format!("It is {KEY}."));
    let run = rig.start(&bridge, &[step], json!({"approvals": "ask"}));
    let request = bridge.until_status(&run, "needs_input")["pendingRequests"][0].take();
    assert_eq!(request["summary"], format!("true [masked] {url}"));
    bridge.control(&run, "approve", json!({"requestId": request["requestId"]}));
    bridge.finish(&run);
    let all = bridge.call_on("observe", &run, json!({"transcriptOffset": 0, "maxEvents": 30}));
    // The first entry is the script, which the caller gave.
    let (_, said) = all["transcript"].text().split_once("\n\n").unwrap();
    // The agent's own words are its result, and so stay as they are outside the transcript.
    let events = all["events"].items().iter().filter(|it| it["type"] != "message.completed");
    let shown = format!("{said} {:?}", Vec::from_iter(events));
    assert!(said.contains("It is [masked].") && !shown.contains(KEY), "{shown}");
    assert!(!shown.contains("hunter2"), "{shown}");
}
