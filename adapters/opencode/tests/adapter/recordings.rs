//! Real conversations, as they were recorded and damaged.

use std::collections::BTreeMap;

use adapter_sdk::json::Lenient;
use adapter_sdk::testing::session_request;
use adapter_sdk::{Access, Action, Decision, Event, StopScope, Value, json};

use crate::stand_in::{SESSION, StandIn};

const TURN: &str = include_str!("../fixtures/turn.jsonl");
const SUBAGENT: &str = include_str!("../fixtures/subagent.jsonl");
const CONTROL: &str = include_str!("../fixtures/control.jsonl");

struct Replay {
    server: StandIn,
    endings: Vec<String>,
    allowed: Vec<String>,
}

/// Does what the recorded client did, and feeds the events through `damage`.
fn replay(recording: &str, mut damage: impl FnMut(String) -> Vec<String>) -> Replay {
    let lines: Vec<Value> = recording.lines().filter_map(json::parse).collect();
    let mut server = StandIn::new();
    server.open(session_request()).expect("the run opens");
    let mut names =
        BTreeMap::from([(lines[1]["body"]["id"].text().to_owned(), SESSION.to_owned())]);
    let (mut endings, mut allowed, mut prompt) = (Vec::new(), Vec::new(), None);
    for line in &lines {
        let path = line["path"].text();
        if path.contains("/prompt_async") && prompt.is_some() {
            server.command(Action::Steer("more".into()));
        } else if path.contains("/prompt_async") {
            prompt = Some(server.prompt());
        } else if path.contains("/abort") {
            server.command(Action::Stop(StopScope::Turn));
        } else if line["dir"] == "event" {
            let info = &line["data"]["properties"]["info"];
            if info["role"] == "user" && info["sessionID"] == lines[1]["body"]["id"] {
                names.entry(info["id"].text().into()).or_insert_with(|| server.latest_prompt());
            }
            let frame = json!({"directory": "/workspace", "payload": line["data"]}).to_string();
            let frame = names.iter().fold(frame, |frame, (old, new)| frame.replace(old, new));
            damage(frame).iter().for_each(|frame| server.frame(frame));
        }
        while !server.asked.is_empty() {
            allowed.push(format!("{:?}", server.asked[0].1.access));
            server.decide(0, Decision::Allow(Vec::new()));
            server.asked.remove(0);
        }
        if let Some(ending) = prompt.and_then(|prompt| server.ending(prompt)) {
            endings.push(ending);
            prompt = None;
        }
    }
    if let Some(prompt) = prompt {
        server.drop_stream();
        server.advance(100_000);
        endings.push(server.ending(prompt).expect("every turn ends"));
    }
    Replay { server, endings, allowed }
}

fn outline(events: &[Event]) -> Vec<String> {
    let line = |event: &Event| match event {
        Event::ReasoningStarted | Event::ReasoningEnded => Some("reasoning".into()),
        Event::ToolStarted(call) => Some(call.name.clone()),
        Event::ToolEnded(result) => Some(if result.failed { "failed" } else { "ok" }.into()),
        Event::Subagent(subagent) => Some(format!("subagent {}", subagent.status)),
        Event::Message(text) => Some(format!("says {text}")),
        Event::ModelError(reason) => Some(format!("error {reason}")),
        Event::ModelRetrying(reason) => Some(format!("retry {reason}")),
        _ => None,
    };
    events.iter().filter_map(line).collect()
}

/// Tokens, requests, errors, and cost in millionths of a dollar.
fn spent(events: &[Event]) -> Option<(u64, u64, u64, u64)> {
    events.iter().rev().find_map(|event| {
        let Event::Usage(usage) = event else { return None };
        let cost = (usage.cost_usd? * 1e6).round() as u64;
        Some((usage.total_tokens, usage.model_requests, usage.model_errors, cost))
    })
}

#[test]
fn a_turn_is_reported_once_however_often_its_events_come() {
    for copies in [1, 2] {
        let mut replay = replay(TURN, |frame| vec![frame; copies]);
        assert_eq!(replay.endings, ["succeeded: ok ok "]);
        assert_eq!(
            replay.allowed,
            [format!("{:?}", Access::Write(vec!["/workspace/n.txt".into()]))]
        );
        let events = replay.server.harness.events();
        let expected = [
            "reasoning",
            "reasoning",
            "write",
            "ok",
            "bash",
            "ok",
            "write",
            "failed",
            "says ok ok ",
        ];
        assert_eq!(outline(&events), expected);
        assert_eq!(spent(&events), Some((440, 4, 0, 400)));
    }
}

#[test]
fn a_finished_turn_is_released_without_a_request() {
    let mut server = replay(TURN, |frame| vec![frame]).server;
    for action in [Action::Stop(StopScope::Everything), Action::Release] {
        let command = server.harness.command(action);
        assert!(matches!(server.harness.answer(command), Some(Ok(_))));
    }
    assert!(server.harness.request().is_none());
}

#[test]
fn a_subagent_asks_and_is_counted_but_gives_no_result() {
    let mut replay = replay(SUBAGENT, |frame| vec![frame]);
    assert_eq!(replay.endings, ["succeeded: parent done"]);
    assert_eq!(replay.allowed, [format!("{:?}", Access::Write(vec!["/workspace/k.txt".into()]))]);
    let events = replay.server.harness.events();
    let expected =
        ["subagent running", "task", "write", "ok", "subagent completed", "ok", "says parent done"];
    assert_eq!(outline(&events), expected);
    assert_eq!(spent(&events), Some((440, 4, 0, 400)));
}

#[test]
fn steering_aborts_and_failures_end_each_turn_for_what_it_was() {
    let mut replay = replay(CONTROL, |frame| vec![frame]);
    assert_eq!(replay.endings, ["stopped", "failed: scripted failure", "stopped"]);
    let events = replay.server.harness.events();
    assert_eq!(
        outline(&events),
        ["bash", "ok", "error scripted failure", "retry scripted failure"]
    );
    assert_eq!(spent(&events), Some((110, 3, 2, 100)));
}

#[test]
fn damaged_recordings_still_end_their_turns() {
    for seed in 1..=60_u64 {
        let mut state = seed;
        let mut below = move |limit: usize| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 33) as usize % limit
        };
        let mut held = Vec::new();
        let damage = |frame: String| match below(24) {
            0 => Vec::new(),
            1 => vec![frame.chars().take(below(frame.len())).collect()],
            2 => vec![frame.replacen(":{", ":null,\"x\":{", 2 + below(4))],
            3 => vec![frame.replace(":17", ":-17")],
            4 | 5 => vec![frame.clone(), std::mem::replace(&mut held, vec![frame]).concat()],
            6 => std::mem::replace(&mut held, vec![frame]),
            _ => vec![frame],
        };
        let replay = replay([TURN, SUBAGENT, CONTROL][seed as usize % 3], damage);
        assert!(!replay.endings.is_empty(), "seed {seed}");
    }
}

#[test]
fn nothing_is_lost_when_messages_look_complete_before_their_parts() {
    let overtake = |frame: String| {
        let mut frame: Value = json::parse(&frame).unwrap();
        if let Some(info) =
            frame.pointer_mut("/payload/properties/info").filter(|info| info["role"] == "assistant")
        {
            info["time"]["completed"] = 1.into();
        }
        vec![frame.to_string()]
    };
    let mut replay = replay(SUBAGENT, overtake);
    assert_eq!(replay.endings, ["succeeded: parent done"]);
    assert_eq!(spent(&replay.server.harness.events()), Some((440, 4, 0, 400)));
}
