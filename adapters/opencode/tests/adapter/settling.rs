//! The orders in which OpenCode's turns end.

use adapter_sdk::{Action, FailureCode, Report, StopScope, Value, json};

use crate::stand_in::{StandIn, completed, text_part};

/// Plays events, named by words, and gives the ending with the number of words that it took.
fn play(words: &str) -> Option<(usize, String)> {
    let (mut server, prompt) = StandIn::prompted();
    let (mut parent, mut info) = (server.latest_prompt(), Value::Null);
    for (index, word) in words.split(' ').enumerate() {
        let error =
            |name: &str| json!({"name": name, "data": {"message": format!("why {index}\nstack")}});
        let mut update = None;
        match word {
            "busy" | "idle" => server.status(word),
            "stored" => server.receive(),
            "steer" => drop(server.command(Action::Steer("more".into()))),
            "turns" => parent = server.latest_prompt(),
            "compaction" => {
                parent = format!("msg_user{index}");
                update = Some(server.info(&parent, None));
            }
            "begins" | "overtaken" | "summary" => {
                info = server.info(&format!("msg_{index}"), Some(&parent));
                info["summary"] = (word == "summary").into();
                if word == "overtaken" {
                    info = completed(info, "stop");
                }
                server.event("message.updated", json!({"info": info}));
                let part = text_part(&format!("msg_{index}"), &format!("answer {index}"));
                server.event("message.part.updated", json!({"part": part}));
            }
            "stop" | "tool-calls" | "length" => update = Some(completed(info.clone(), word)),
            "unfinished" => update = Some(completed(info.clone(), "")),
            "fails" => {
                info["error"] = error("APIError");
                update = Some(completed(info.clone(), ""));
            }
            "error" => server.event("session.error", json!({"error": error("UnknownError")})),
            "aborted" => {
                server.event("session.error", json!({"error": error("MessageAbortedError")}))
            }
            "6s" => server.advance(6000),
            "60s" => server.advance(60_000),
            _ => panic!("{word}"),
        }
        if let Some(info) = update {
            server.event("message.updated", json!({"info": info}));
        }
        if let Some(ending) = server.ending(prompt) {
            return Some((index + 1, ending));
        }
    }
    None
}

#[test]
fn each_order_ends_at_its_last_event() {
    let lost = "failed: OpenCode dropped the turn without an answer; its log may say why";
    let early = "failed: OpenCode ended the turn before its answer, after answer 2";
    for (words, ending) in [
        ("stored busy begins stop busy idle", "succeeded: answer 2"),
        // The model refuses.
        ("stored busy begins error idle fails idle", "failed: why 5, after answer 2"),
        // The context overflows, and compaction saves the turn.
        (
            "stored busy begins error unfinished compaction begins stop compaction begins stop idle",
            "succeeded: answer 9",
        ),
        // A final answer fills the context, and stays the answer whatever comes of the summary.
        ("stored busy begins stop compaction summary stop idle", "succeeded: answer 2"),
        ("stored busy begins stop compaction summary error fails idle", "succeeded: answer 2"),
        (
            "stored busy begins tool-calls compaction summary stop idle",
            "failed: OpenCode compacted the session and then gave no answer",
        ),
        // An unknown model, an unknown agent, a missing directory.
        ("stored busy error idle", "failed: why 2"),
        ("error", "failed: why 0"),
        ("stored busy begins idle error", "failed: why 4"),
        ("stored busy begins tool-calls idle", early),
        ("stored busy begins unfinished idle", early),
        (
            "stored busy begins length idle",
            "failed: the answer was cut at the model's output limit, after answer 2",
        ),
        // Under load, a message's first event can already show its end.
        ("stored busy overtaken idle", "succeeded: answer 2"),
        // A content filter's error comes after the end.
        ("stored busy begins stop fails idle", "failed: why 4, after answer 2"),
        // What an earlier, aborted turn still sends.
        ("aborted idle idle stored busy begins stop idle", "succeeded: answer 5"),
        // Steering within the busy period, and just too late for it.
        (
            "stored busy begins steer stored tool-calls turns begins stop idle",
            "succeeded: answer 7",
        ),
        (
            "stored busy begins steer stop idle stored busy turns begins stop idle",
            "succeeded: answer 9",
        ),
        ("stored busy begins steer stored error idle", "failed: why 5"),
        ("stored busy begins steer stored stop idle 6s", lost),
        ("stored busy idle 6s", lost),
        // A slow server is not a lost turn.
        ("6s 6s stored busy begins stop idle", "succeeded: answer 4"),
        ("60s", lost),
    ] {
        assert_eq!(play(words), Some((words.split(' ').count(), ending.into())), "{words}");
    }
}

#[test]
fn an_abort_waits_until_it_cannot_be_lost() {
    let (mut server, prompt) = StandIn::prompted();
    let stop = server.command(Action::Stop(StopScope::Everything));
    server.receive();
    assert!(server.bodies("/abort").is_empty());
    server.status("busy");
    assert_eq!(server.bodies("/abort").len(), 1);
    server.status("idle");
    assert!(matches!(server.harness.answer(stop), Some(Ok(_))));
    assert_eq!(server.ending(prompt).as_deref(), Some("stopped"));

    let steer = server.command(Action::Steer("late".into()));
    let refusal = server.harness.answer(steer).unwrap().unwrap_err();
    assert!(matches!(refusal.code, FailureCode::NotReady));
}

#[test]
fn a_stop_is_not_confirmed_while_the_session_works() {
    let (mut server, _) = StandIn::prompted();
    server.receive();
    server.status("busy");
    server.route(
        "GET /session/status",
        json!({"ses_1": {"type": "busy"}, "ses_2": {"type": "busy"}}),
    );
    let stop = server.command(Action::Stop(StopScope::Everything));
    assert!(matches!(server.harness.answer(stop), Some(Err(_))));
    assert!(server.bodies("ses_2/abort").is_empty(), "another run's session was aborted");
}

#[test]
fn release_aborts_steering_that_a_failed_turn_left_behind() {
    let (mut server, prompt) = StandIn::prompted();
    server.receive();
    server.status("busy");
    server.command(Action::Steer("more".into()));
    server.event("session.error", json!({"error": {"name": "APIError"}}));
    server.status("idle");
    assert_eq!(server.ending(prompt).as_deref(), Some("failed: APIError"));
    server.command(Action::Release);
    assert_eq!(server.bodies("/abort").len(), 1);
}

#[test]
fn a_retry_gets_its_http_status_whichever_comes_first() {
    for is_status_first in [true, false] {
        let (mut server, _) = StandIn::prompted();
        let line = json!({"refusedSession": "ses_1", "status": 429});
        let next = server.harness.now_ms + 7_200_000;
        if is_status_first {
            server.harness.line(&line);
        }
        server.event(
            "session.status",
            json!({"status": {"type": "retry", "message": "wait", "next": next}}),
        );
        if !is_status_first {
            server.harness.line(&line);
        }
        let Some(Report::ModelFailure(failure)) = server.harness.reports().pop() else { panic!() };
        assert_eq!((failure.http_status, failure.retry_delay_ms), (Some(429), Some(7_200_000)));
    }
}

#[test]
fn a_renamed_usage_field_fails_the_turn() {
    let (mut server, prompt) = StandIn::prompted();
    let part =
        json!({"id": "prt_1", "messageID": "msg_1", "type": "step-finish", "cost": 0, "usage": {}});
    server.event("message.part.updated", json!({"part": part}));
    assert!(server.ending(prompt).unwrap().contains("missing field `tokens`"));
}
