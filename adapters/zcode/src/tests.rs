//! Orders of events that a running server would rarely produce. The end-to-end tests have the rest.

use adapter_sdk::testing::{self, Harness, RUN};
use adapter_sdk::*;

use crate::{ZCode, tools};

const SESSION: &str = "sess_1";

fn snapshot() -> Value {
    let model = json!({"providerId": "p", "modelId": "m"});
    let settings = json!({"model": {"current": model, "available": [{"ref": model}]}});
    json!({"session": {"sessionId": SESSION}, "settings": settings})
}

/// Takes the next request, which must be of this method.
#[track_caller]
fn sent(harness: &mut Harness<ZCode>, method: &str) -> Value {
    let request = harness.written().expect(method);
    assert_eq!(request["method"], method);
    request
}

#[track_caller]
fn reply(harness: &mut Harness<ZCode>, method: &str, result: Value) -> Value {
    let request = sent(harness, method);
    harness.line(json!({"id": request["id"], "result": result}));
    request["params"].clone()
}

fn event(kind: &str, payload: Value) -> Value {
    let params = json!({"sessionId": SESSION, "type": kind, "payload": payload});
    json!({"method": "session/event", "params": params})
}

fn update(reason: &str) -> Value {
    json!({"method": "state.updated", "params": {"sessionId": SESSION, "reason": reason}})
}

/// A run whose `session/create` has been sent, and the `open` command.
fn opening() -> (Harness<ZCode>, u64) {
    let paths = ["desktop", "profiles"].map(|name| (name.into(), format!("/home/{name}"))).into();
    let mut harness = Harness::new(Environment { paths, ..testing::environment() });
    let open = harness.command(Action::Open(testing::session_request()));
    let probe = sent(&mut harness, "session/updateRuntimeModelConfig");
    harness.line(json!({"id": probe["id"], "error": {"code": -32601, "message": "no"}}));
    reply(&mut harness, "session/list", json!({}));
    find_no_file(&mut harness);
    (harness, open)
}

fn find_no_file(harness: &mut Harness<ZCode>) {
    let read = harness.request().expect("a read");
    harness.complete(read.id, Err(Failure::not_found("no such file")));
}

fn opened() -> Harness<ZCode> {
    let (mut harness, open) = opening();
    reply(&mut harness, "session/create", snapshot());
    find_no_file(&mut harness);
    reply(&mut harness, "session/subscribe", json!({}));
    assert!(matches!(harness.answer(open), Some(Ok(Answer::Opened(_)))));
    harness.effects.clear();
    harness
}

fn wake(harness: &mut Harness<ZCode>, after_ms: u64) {
    let timer = harness.take(|effect| match effect {
        Effect::Request(Request { id, operation: Operation::Sleep(ms) }) if *ms == after_ms => {
            Some(*id)
        }
        _ => None,
    });
    harness.now_ms += after_ms;
    harness.complete(timer.expect("a timer"), Ok(Product::Done));
}

#[track_caller]
fn outcome(harness: &mut Harness<ZCode>, prompt: u64) -> Outcome {
    reply(harness, "session/usage", json!({}));
    reply(harness, "session/read", snapshot());
    match harness.answer(prompt) {
        Some(Ok(Answer::Outcome(outcome))) => outcome,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_busy_session_is_tried_again_until_the_limit() {
    let mut harness = opened();
    let prompt = harness.prompt("é🙂");
    let is_ascii = |effect: &Effect| matches!(effect, Effect::WriteLine(line) if line.is_ascii());
    assert!(harness.effects.iter().any(is_ascii));
    for backoff in crate::run::BUSY_BACKOFF_MS.map(Some).into_iter().chain([None]) {
        let send = sent(&mut harness, "session/send");
        assert_eq!(send["params"]["content"], "é🙂");
        harness.line(json!({"id": send["id"], "error": {"code": -32010, "message": "busy"}}));
        backoff.inspect(|milliseconds| wake(&mut harness, *milliseconds));
    }
    let failure = harness.answer(prompt).unwrap().unwrap_err();
    assert!(matches!(failure.code, FailureCode::NotReady), "{failure:?}");
}

#[test]
fn a_turn_can_end_before_its_prompt_is_accepted() {
    let mut harness = opened();
    let prompt = harness.prompt("go");
    let send = sent(&mut harness, "session/send");
    let input = &send["params"]["inputId"];
    let payload = json!({"inputId": input, "resultType": "error_max_turns", "response": "so far"});
    harness.line(event("turn.completed", payload));
    harness.line(update("prompt_completed"));
    harness.line(json!({"id": send["id"], "result": {"accepted": true}}));
    let outcome = outcome(&mut harness, prompt);
    assert!(matches!(outcome.ending, Ending::Failed(reason) if reason.contains("error_max_turns")));
    assert_eq!(outcome.text.as_deref(), Some("so far"));
}

#[test]
fn a_prompt_that_fails_before_its_turn_gives_the_sessions_error() {
    let mut harness = opened();
    let prompt = harness.prompt("go");
    reply(&mut harness, "session/send", json!({}));
    harness.line(update("prompt_failed"));
    reply(&mut harness, "session/read", json!({"projection": {"lastError": {"message": "why"}}}));
    assert!(
        matches!(outcome(&mut harness, prompt).ending, Ending::Failed(reason) if reason == "why")
    );
}

#[test]
fn a_stop_that_overtakes_its_prompt_is_repeated() {
    let mut harness = opened();
    harness.prompt("go");
    let stop = harness.command(Action::Stop(StopScope::Everything));
    reply(&mut harness, "session/send", json!({}));
    for _ in 0..2 {
        reply(&mut harness, "session/stop", json!({}));
        reply(&mut harness, "v4/command", json!({}));
        assert!(harness.answer(stop).is_none());
        wake(&mut harness, 250);
    }
    harness.line(update("prompt_completed"));
    assert!(matches!(harness.answer(stop), Some(Ok(Answer::Done))));
}

#[test]
fn a_session_that_will_not_stop_is_closed() {
    let mut harness = opened();
    harness.line(event("turn.started", json!({})));
    let stop = harness.command(Action::Stop(StopScope::Everything));
    while harness.written().is_some() {}
    wake(&mut harness, 3000);
    assert!(harness.answer(stop).is_none());
    reply(&mut harness, "session/close", json!({"closed": true}));
    assert!(matches!(harness.answer(stop), Some(Ok(Answer::Done))));
}

#[test]
fn a_snapshot_that_an_event_overtook_is_read_again() {
    let mut harness = opened();
    let settle = harness.command(Action::Settle);
    harness.line(event("turn.started", json!({"inputSource": "background_task"})));
    reply(&mut harness, "session/read", snapshot());
    reply(&mut harness, "session/read", json!({"runtime": {"activeTurnId": "turn_2"}}));
    assert!(harness.answer(settle).is_none() && harness.written().is_none());
    harness.line(event("turn.completed", json!({"resultType": "success", "response": "later"})));
    reply(&mut harness, "session/read", snapshot());
    reply(&mut harness, "session/usage", json!({}));
    let Some(Ok(Answer::Outcome(outcome))) = harness.answer(settle) else { panic!("no outcome") };
    assert_eq!(outcome.text.as_deref(), Some("later"));
}

#[test]
fn a_session_created_for_a_released_run_is_closed() {
    let (mut harness, _) = opening();
    harness.command(Action::Release);
    reply(&mut harness, "session/create", snapshot());
    assert_eq!(sent(&mut harness, "session/close")["params"]["sessionId"], SESSION);
    assert!(harness.events().is_empty());
}

#[test]
fn a_request_of_an_unknown_session_is_denied() {
    let mut harness = opened();
    let params = json!({"sessionId": "sess_2", "requestId": "r", "toolName": "Bash"});
    harness.line(json!({"id": "s", "method": "interaction/requestPermission", "params": params}));
    assert_eq!(harness.written().unwrap()["result"]["decision"], "deny");
    assert!(harness.request().is_none());
}

#[test]
fn an_oversized_reply_fails_its_command_alone() {
    let mut harness = opened();
    let inspect = harness.command(Action::Inspect);
    let head = format!("{{\"id\":{},\"result\":{{", sent(&mut harness, "session/read")["id"]);
    let frames = vec![Frame::Oversized(head)];
    harness.input(Input::Frames(Frames { source: Source::Stdout, frames }));
    assert!(harness.answer(inspect).unwrap().unwrap_err().message.contains("too large"));
}

#[test]
fn tool_lists_are_spelled_as_zcode_spells_them() {
    let params = |allowed: &[&str], denied: &[&str]| {
        let owned = |names: &[&str]| names.iter().map(|name| name.to_string()).collect();
        let (allowed_tools, denied_tools) = (owned(allowed), owned(denied));
        let request = SessionRequest { allowed_tools, denied_tools, ..testing::session_request() };
        tools::session_params(&request, true)
    };
    let denied = ["Bash", "Newer", "WebFetch", "WebSearch", "js", "mcp__node_repl__js"];
    assert_eq!(params(&[], &["BASH", "web*", "Newer"]).unwrap(), json!({"toolDenylist": denied}));
    assert_eq!(params(&["read"], &[]).unwrap()["toolAllowlist"], json!(["Read"]));
    let with_mcp = params(&["read", "mcp__notes__*"], &[]).unwrap();
    assert!(with_mcp["toolAllowlist"].is_null());
    assert!(with_mcp["toolDenylist"].as_array().unwrap().contains(&json!("Bash")));
    assert!(params(&[], &["Bash(git *)"]).is_err());
}

#[test]
fn a_renamed_count_of_tokens_is_a_warning() {
    let mut harness = opened();
    harness.reports();
    let payload = json!({"type": "model_request_completed", "usage": {"total": 5}});
    harness.line(event("session.updated", payload));
    let reports = harness.reports();
    assert!(matches!(&reports[..], [Report::Warning(text)] if text.contains("totalTokens")));
}

#[test]
fn only_a_write_that_ran_with_no_request_is_reported_as_unasked() {
    let mut harness = opened();
    for (call, is_asked) in [("call_1", true), ("call_2", false)] {
        let (id, input) = (format!("tool_subagent_agent_1_{call}"), json!({"file_path": "a"}));
        let scheduled =
            json!({"kind": "scheduled", "toolCallId": id, "toolName": "Write", "input": input});
        harness.line(event("tool.updated", scheduled));
        if is_asked {
            let params = json!({"sessionId": SESSION, "toolCallId": call, "toolName": "Write"});
            let method = "interaction/requestPermission";
            harness.line(json!({"id": "s", "method": method, "params": params}));
        }
        let result = json!({"kind": "result", "toolCallId": id, "result": {"success": true}});
        harness.line(event("tool.updated", result));
        let is_reported = harness.reports().iter().any(|it| matches!(it, Report::Unasked(_)));
        assert_eq!(is_reported, !is_asked);
    }
}

/// Frames of every kind, shuffled, cut short and with values of the wrong type.
#[test]
fn no_frame_causes_a_panic_or_a_second_answer() {
    let usage = json!({"totalTokens": u64::MAX, "cacheReadTokens": u64::MAX});
    let asked = json!({"sessionId": SESSION, "toolName": "Write", "input": {"file_path": "a"}});
    let target = json!({"status": "active"});
    let mut frames = vec![
        event("turn.started", json!({"inputId": "nonce000001"})),
        event("turn.completed", json!({"resultType": "success", "usage": usage})),
        event("turn.failed", json!({"error": {"message": "no"}})),
        event("model.streaming", json!({"kind": "reasoning_delta", "delta": "hm"})),
        event("tool.updated", json!({"kind": "scheduled", "toolCallId": "c"})),
        event("session.updated", json!({"type": "model_request_completed", "usage": usage})),
        event("session.updated", json!({"taskId": "t", "status": "running"})),
        event("session.updated", json!({"verificationId": "v", "verification": {}})),
        event("session.updated", json!({"action": "set", "target": target})),
        event("session.updated", json!({"agentId": "a", "childSessionId": "s", "status": "lost"})),
        update("prompt_completed"),
        json!({"id": "s", "method": "interaction/requestPermission", "params": asked}),
        json!({"id": "s", "method": "interaction/requestUserInput", "params": asked}),
    ];
    let state = json!({"session": {"target": target}, "runtime": {"contextUsage": {}}});
    frames.extend((5..17).map(|id| json!({"id": id, "result": state})));

    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let mut harness = opened();
        let turn = Turn { text: "go".into(), goal: random.bool(), extra: String::new() };
        let prompt = harness.command(Action::Prompt(turn));
        for _ in 0..60 {
            let mut frame = random.choice(&frames).unwrap().clone();
            spoil(&mut frame, &mut random);
            let line = frame.to_string();
            match random.u8(..30) {
                0 => harness.line(&line[..random.usize(..line.len())]),
                1 => harness.exit(1),
                2 => drop(harness.command(Action::Stop(StopScope::Turn))),
                _ => harness.line(line),
            }
        }
        harness.command_of(Some(RUN), Action::Release);
        harness.answer(prompt);
        assert!(harness.answer(prompt).is_none());
    }
}

fn spoil(value: &mut Value, random: &mut fastrand::Rng) {
    if random.u8(..25) == 0 {
        *value =
            random.choice([json!(null), json!(-1), json!("x"), json!([1]), json!({})]).unwrap();
    } else if let Some(fields) = value.as_object_mut() {
        fields.values_mut().for_each(|field| spoil(field, random));
    }
}
