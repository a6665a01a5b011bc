//! What OpenCode 2 does otherwise, in the orders and faults that a live test cannot bring about.

use adapter_sdk::testing::session_request;
use adapter_sdk::{Access, Action, Decision, Event, FailureCode, StopScope, Value, json};

use crate::stand_in::{SESSION, StandIn, merged, spent};

fn stand_in() -> StandIn {
    let mut server = StandIn::new();
    server.version = "opencode v2.2.5";
    let model = json!({"providerID": "mock", "id": "scripted", "cost": [], "limit": {},
        "variants": [], "capabilities": {"input": ["text"]}});
    let offer = json!({"root": "/workspace", "models": [model], "defaultModel": model});
    let agent = json!({"id": "build", "mode": "all", "hidden": false, "permissions": []});
    for (route, data) in [
        ("POST /api/rpc/coder-mcp-bridge/survey", offer),
        ("POST /api/rpc/coder-mcp-bridge/tools", json!([{"id": "shell", "permission": "shell"}])),
        ("POST /api/session", json!({"id": SESSION, "location": {"directory": "/workspace"}})),
        ("GET /api/agent", json!([agent])),
        ("GET /api/session/active", json!({})),
    ] {
        server.route(route, json!({"data": data}));
    }
    for path in ["mcp", "session", "permission/request", "form", "session/ses_1/inbox"] {
        server.route(&format!("GET /api/{path}"), json!({"data": []}));
    }
    server.route("GET /api/config", json!([]));
    history(&mut server, json!([]));
    server
}

fn history(server: &mut StandIn, newest_first: Value) {
    server.route("GET /api/session/ses_1/message", json!({"data": newest_first, "cursor": {}}));
}

fn event(server: &mut StandIn, kind: &str, data: Value) {
    server.harness.now_ms += 1;
    let data = merged(json!({"sessionID": SESSION}), data);
    server
        .frame(&json!({"type": kind, "created": server.harness.now_ms, "data": data}).to_string());
}

fn latest_prompt(server: &StandIn) -> Value {
    server.bodies("/prompt").last().expect("a prompt was sent")["id"].clone()
}

/// Plays events, named by words, and gives the ending with the number of words that it took.
fn play(server: &mut StandIn, prompt: u64, words: &str) -> Option<(usize, String)> {
    let mut step = Value::Null;
    for (index, word) in words.split(' ').enumerate() {
        let error =
            json!({"error": {"type": "provider", "message": format!("why {index}")}, "at": 1});
        let (kind, data) = match word {
            "started" | "succeeded" => (format!("execution.{word}"), json!({})),
            "failed" => ("execution.failed".into(), error),
            "user" | "shutdown" => ("execution.interrupted".into(), json!({"reason": word})),
            "delivered" => ("inbox.delivered".into(), json!({"inboxID": latest_prompt(server)})),
            "retry" => ("retry.scheduled".into(), error),
            "breaks" => ("step.failed".into(), error),
            "stop" | "length" => ("step.ended".into(), merged(json!({"finish": word}), spent(7))),
            "begins" | "again" => {
                if word == "begins" {
                    step = format!("msg_{index}").into();
                }
                let model = json!({"providerID": "mock", "id": "scripted"});
                let began = json!({"assistantMessageID": step, "agent": "build", "model": model,
                    "started": server.harness.now_ms + 1});
                event(server, "session.step.started", began);
                ("text.ended".into(), json!({"ordinal": 0, "text": format!("<{index}>")}))
            }
            "steer" => {
                server.command(Action::Steer("more".into()));
                continue;
            }
            _ => panic!("{word}"),
        };
        let data =
            if step.is_null() { data } else { merged(data, json!({"assistantMessageID": step})) };
        event(server, &format!("session.{kind}"), data);
        if let Some(ending) = server.ending(prompt) {
            return Some((index + 1, ending));
        }
    }
    None
}

fn working() -> (StandIn, u64) {
    let mut server = stand_in();
    let prompt = server.begin(session_request());
    assert_eq!(play(&mut server, prompt, "started delivered begins"), None);
    (server, prompt)
}

#[test]
fn each_order_ends_at_its_last_event() {
    for (words, ending) in [
        ("started delivered begins stop succeeded", "succeeded: <2>"),
        ("started delivered failed", "failed: why 2"),
        ("started delivered begins breaks failed", "failed: why 4"),
        ("started delivered begins retry again stop succeeded", "succeeded: <4>"),
        // The model is told to finish an answer that was cut off.
        ("started delivered begins length begins stop succeeded", "succeeded: <2><4>"),
        ("started delivered begins length steer delivered begins stop succeeded", "succeeded: <6>"),
        // Steering that comes just too late for the execution.
        (
            "started delivered begins steer stop succeeded started delivered begins stop succeeded",
            "succeeded: <8>",
        ),
        // What an earlier, aborted turn still sends.
        ("user started delivered begins stop succeeded", "succeeded: <3>"),
        ("started delivered begins shutdown", "failed: OpenCode interrupted the turn: shutdown"),
    ] {
        let mut server = stand_in();
        let prompt = server.begin(session_request());
        let expected = Some((words.split(' ').count(), ending.into()));
        assert_eq!(play(&mut server, prompt, words), expected, "{words}");
    }
}

#[test]
fn a_turn_that_ended_in_a_gap_is_read_back() {
    let cut = "failed: the answer is too large to be read; it is in OpenCode's session, after a\0";
    for (text, error, ending) in [
        ("whole", Value::Null, "succeeded: whole"),
        ("a\0", Value::Null, cut),
        ("", json!({"message": "why"}), "failed: why"),
    ] {
        let (mut server, prompt) = working();
        let time = json!({"created": server.harness.now_ms + 1, "completed": 1});
        let answer = json!({"id": "msg_b", "type": "assistant", "time": time, "agent": "build",
            "model": {"providerID": "mock", "id": "scripted"}, "finish": "stop",
            "content": [{"type": "reasoning", "text": "hm"}, {"type": "text", "text": text}]});
        let idle = json!({"id": "msg_c", "type": "idle", "time": time, "error": error});
        history(&mut server, json!([idle, merged(answer, spent(7))]));
        event(
            &mut server,
            "session.tool.called",
            json!({"assistantMessageID": "msg_2", "id": "c"}),
        );
        server.drop_stream();
        server.advance(100);
        assert_eq!(server.ending(prompt).as_deref(), Some(ending));
        let is_counted =
            |event: &Event| matches!(event, Event::Usage(usage) if usage.total_tokens == 7);
        assert!(server.harness.events().iter().any(is_counted));
    }
}

#[test]
fn a_quiet_stream_is_kept_while_the_server_answers() {
    let (mut server, _) = working();
    server.route("GET /api/info", json!({}));
    server.advance(200_000);
    assert!(!server.harness.events().iter().any(|event| matches!(event, Event::Other(_))));
}

#[test]
fn a_stop_takes_back_the_bridges_own_prompts_and_no_others() {
    let (mut server, _) = working();
    let ours = json!({"id": "msg_ours", "payload": {"metadata": {"coder-mcp-bridge": true}}});
    let inbox = json!({"data": [ours, {"id": "msg_theirs", "payload": {}}]});
    server.route("GET /api/session/ses_1/inbox", inbox);
    server.command(Action::Steer("more".into()));
    server.command(Action::Stop(StopScope::Turn));
    let counts = ["/msg_ours", "/msg_theirs", "/interrupt"].map(|end| server.bodies(end).len());
    assert_eq!(counts, [1, 0, 1]);
}

#[test]
fn a_session_asks_by_itself_for_as_long_as_it_has_a_run() {
    let (mut server, prompt) = working();
    let rule =
        |action: &str, effect: &str| json!({"action": action, "resource": "*", "effect": effect});
    let rules = json!([rule("edit", "ask"), rule("shell", "ask"), rule("execute", "deny")]);
    assert_eq!(server.bodies("/api/session")[0]["permissions"], rules);
    play(&mut server, prompt, "started begins stop succeeded").unwrap();
    server.command(Action::Release);
    assert_eq!(server.bodies("/ses_1"), [json!({"permissions": []})]);
}

#[test]
fn each_request_is_judged_by_the_call_behind_it() {
    let files = |paths: &[&str]| paths.iter().map(|path| path.to_string()).collect();
    for (action, resource, input, access) in [
        ("shell", "ls", json!({"command": "ls; > a"}), Some(Access::Execute("ls; > a".into()))),
        (
            "read",
            "/home/user/a",
            json!({"path": "~/a"}),
            Some(Access::Read(files(&["/home/user/a"]))),
        ),
        // The request has lost the backslash.
        (
            "edit",
            "../workspace/a",
            json!({"path": r"../workspace\a"}),
            Some(Access::Write(files(&["/workspace/a", r"/workspace\a"]))),
        ),
        ("edit", "../workspace/a", json!({"patchText": r"*** Add File: ../workspace\a"}), None),
        (
            "subagent",
            "build",
            json!({"agent": "build", "model": "other/model"}),
            Some(Access::Tool(true)),
        ),
    ] {
        let (mut server, _) = working();
        let call = json!({"assistantMessageID": "msg_2", "id": "call_1", "input": input});
        event(&mut server, "session.tool.called", call);
        let source = json!({"messageID": "msg_2", "id": "call_1"});
        let request =
            json!({"id": "per_1", "action": action, "resources": [resource], "source": source});
        event(&mut server, "permission.asked", request);
        assert_eq!(server.asked.first().map(|(_, asked)| asked.access.clone()), access);
        if access.is_some() {
            server.decide(0, Decision::Allow(Vec::new()));
        }
        let is_allowed = access.is_some() && action != "subagent";
        assert_eq!(server.bodies("/reply")[0]["decision"] == "once", is_allowed, "{action}");
    }
}

#[test]
fn nothing_opens_without_the_plugin() {
    let mut server = stand_in();
    server.routes.remove("POST /api/rpc/coder-mcp-bridge/survey");
    assert_eq!(server.open(session_request()).unwrap_err().code, FailureCode::Unavailable);
    assert!(server.bodies("/api/session").is_empty());
}
