//! What happens while the event stream is away.

use adapter_sdk::{Event, Value, json};

use crate::stand_in::{SESSION, StandIn, completed, merged, spent, text_part};

fn working() -> (StandIn, u64, Value) {
    let (mut server, prompt) = StandIn::prompted();
    server.receive();
    server.status("busy");
    let user = json!({"info": server.info(&server.latest_prompt(), None), "parts": []});
    (server, prompt, user)
}

fn answer(server: &mut StandIn, id: &str, finish: &str) -> Value {
    let step = json!({"id": format!("prt_step_{id}"), "messageID": id, "sessionID": SESSION,
        "type": "step-finish"});
    let step = merged(step, spent(7));
    let info = server.info(id, Some(&server.latest_prompt()));
    json!({"info": completed(info, finish), "parts": [text_part(id, id), step]})
}

fn earlier_turn() -> Value {
    let info = json!({"id": "msg_old", "sessionID": SESSION, "role": "assistant",
        "parentID": "msg_older", "time": {"created": 1}});
    json!({"info": completed(info, "stop"), "parts": [text_part("msg_old", "an earlier answer")]})
}

#[test]
fn a_turn_that_ended_in_the_gap_is_read_back_over_all_its_pages() {
    for is_silent in [false, true] {
        let (mut server, prompt, user) = working();
        let older = json!([earlier_turn(), user, answer(&mut server, "msg_a", "tool-calls")]);
        let newer = json!([answer(&mut server, "msg_b", "stop")]);
        server.route("GET /session/ses_1/message", json!({"cursor": "a=", "page": newer}));
        server.route("GET /session/ses_1/message?limit=25&before=a%3D", older);
        if !is_silent {
            server.drop_stream();
        }
        server.advance(if is_silent { 71_000 } else { 100 });
        assert_eq!(server.ending(prompt).as_deref(), Some("succeeded: msg_b"));

        let line = |event: Event| match event {
            Event::Other(other) => Some(other.name),
            Event::Usage(usage) => Some(usage.total_tokens.to_string()),
            _ => None,
        };
        let lines: Vec<String> = server.harness.events().into_iter().filter_map(line).collect();
        assert_eq!(lines, ["transport.lost", "transport.recovered", "7", "14"]);
    }
}

#[test]
fn a_turn_that_vanished_fails_and_never_gives_an_earlier_answer() {
    let (mut server, prompt, user) = working();
    server.route("GET /session/ses_1/message", json!([earlier_turn(), user]));
    server.drop_stream();
    server.advance(6100);
    assert!(server.ending(prompt).unwrap().starts_with("failed: OpenCode dropped the turn"));
    assert!(!server.harness.events().iter().any(|event| matches!(event, Event::Message(_))));
}

#[test]
fn a_request_of_a_subagent_born_in_the_gap_is_asked_once() {
    let (mut server, prompt, _) = working();
    let child = json!({"id": "ses_2", "directory": "/workspace", "agent": "general", "time": {"created": server.harness.now_ms}});
    let request = |id: &str, session: &str| json!({"id": id, "sessionID": session, "permission": "bash", "patterns": [id], "metadata": {"command": id}});
    server.route("GET /session/ses_1/children", json!([child]));
    server.route("GET /session/ses_2/children", json!([]));
    server.route("GET /session/ses_2/message", json!([]));
    server.route(
        "GET /session/status",
        json!({"ses_1": {"type": "busy"}, "ses_2": {"type": "busy"}}),
    );
    server.route("GET /permission", json!([request("ours", "ses_2"), request("theirs", "ses_9")]));
    for _ in 0..2 {
        server.drop_stream();
        server.advance(10_000);
    }
    let asked: Vec<&str> = server.asked.iter().map(|(_, asked)| asked.summary.as_str()).collect();
    assert_eq!(asked, ["ours"]);
    assert_eq!(server.ending(prompt), None);
}

#[test]
fn a_server_that_stops_answering_is_killed() {
    let (mut server, prompt, _) = working();
    server.is_reachable = false;
    server.drop_stream();
    server.advance(3000);
    assert_eq!(server.kills, 0);
    server.advance(1000);
    assert_eq!((server.kills, server.ending(prompt)), (1, None));
}

#[test]
fn an_end_that_overtakes_the_resync_does_not_lose_the_text() {
    let (mut server, prompt, user) = working();
    let answer = answer(&mut server, "msg_a", "stop");
    server.early = vec![
        ("message.updated", json!({"sessionID": SESSION, "info": answer["info"]})),
        ("session.status", json!({"sessionID": SESSION, "status": {"type": "idle"}})),
    ];
    server.route("GET /session/ses_1/message", json!([user, answer]));
    server.drop_stream();
    server.advance(100);
    assert_eq!(server.ending(prompt).as_deref(), Some("succeeded: msg_a"));
}
