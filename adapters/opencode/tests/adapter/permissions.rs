//! What the host is asked, and what OpenCode is told.

use adapter_sdk::testing::session_request;
use adapter_sdk::{
    Access, Action, Decision, Frame, Frames, Input, McpServer, Note, SessionRequest, Source,
    StopScope, Value, json,
};

use crate::stand_in::{SESSION, StandIn, rule};

fn working(mut server: StandIn, request: SessionRequest) -> StandIn {
    server.begin(request);
    server.receive();
    server.status("busy");
    let info = server.info("msg_a", Some(&server.latest_prompt()));
    server.event("message.updated", json!({"info": info}));
    server
}

/// The request comes before its call, as it can from OpenCode.
fn ask(server: &mut StandIn, id: &str, tool: &str, input: Value, mut request: Value) {
    request["id"] = id.into();
    request["tool"] = json!({"messageID": "msg_a", "callID": id});
    if request["patterns"].is_null() {
        request["patterns"] = json!([]);
    }
    server.event("permission.asked", request);
    let part = json!({"id": id, "callID": id, "messageID": "msg_a", "sessionID": SESSION,
        "type": "tool", "tool": tool, "state": {"status": "running", "input": input}});
    server.event("message.part.updated", json!({"part": part}));
}

fn shell(server: &mut StandIn, id: &str, command: &str) {
    let request =
        json!({"permission": "bash", "patterns": [command], "metadata": {"command": command}});
    ask(server, id, "bash", json!({}), request);
}

#[test]
fn each_request_is_described_by_what_it_touches() {
    let mut server = StandIn::new();
    server.route("POST /mcp", json!({"my.notes": {"status": "connected"}}));
    let notes = McpServer {
        name: "my.notes".into(),
        entry: "{}".into(),
        read_only_tools: vec!["get".into()],
    };
    let request = SessionRequest {
        cwd: "/workspace/sub".into(),
        mcp_servers: vec![notes],
        ..session_request()
    };
    let mut server = working(server, request);
    let read = |path: &str| Access::Read(vec![path.into()]);
    let moved = json!({"filepath": "a, b", "files": [{"filePath": "/a", "movePath": "/b"}, {"filePath": "/c"}]});
    let cases = [
        (
            "edit",
            json!({}),
            json!({"metadata": moved}),
            Access::Write(["/a", "/b", "/c"].map(Into::into).into()),
        ),
        (
            "read",
            json!({"filePath": "../[a]"}),
            json!({"patterns": ["[a]"]}),
            read("/workspace/[a]"),
        ),
        // The pattern has lost the link.
        (
            "read",
            json!({"filePath": "/workspace/link/../a"}),
            json!({"patterns": ["a"]}),
            read("/workspace/link/../a"),
        ),
        (
            "read",
            json!({"filePath": "mcp:a"}),
            json!({"patterns": ["mcp:a"], "always": ["*"]}),
            read("/workspace/sub/mcp:a"),
        ),
        (
            "read",
            json!({}),
            json!({"patterns": ["mcp:a:b"], "always": ["mcp:a:*"]}),
            Access::Tool(true),
        ),
        ("grep", json!({}), json!({"metadata": {"path": "../x"}}), read("/workspace/x")),
        ("glob", json!({}), json!({}), read("/workspace/sub")),
        ("my_notes_get", json!({}), json!({}), Access::Tool(true)),
        ("my_notes_put", json!({}), json!({}), Access::Tool(false)),
    ];
    for (index, (permission, input, mut request, access)) in cases.into_iter().enumerate() {
        request["permission"] = permission.into();
        ask(&mut server, &format!("per_{index}"), permission, input, request);
        assert_eq!(format!("{:?}", server.asked[index].1.access), format!("{access:?}"));
    }
}

#[test]
fn a_refusal_waits_for_the_requests_that_it_would_take_with_it() {
    let mut server = working(StandIn::new(), session_request());
    shell(&mut server, "per_1", "one");
    shell(&mut server, "per_2", "two");
    server.decide(0, Decision::Deny("not that".into()));
    assert!(server.bodies("/reply").is_empty());
    server.decide(1, Decision::Allow(Vec::new()));
    let refusal = json!({"reply": "reject", "message": "not that"});
    assert_eq!(server.bodies("/reply"), [json!({"reply": "once"}), refusal]);
}

#[test]
fn a_stop_withdraws_what_is_pending_and_nothing_more_is_asked() {
    let mut server = working(StandIn::new(), session_request());
    shell(&mut server, "per_1", "one");
    assert_eq!(server.asked.len(), 1);
    server.command(Action::Stop(StopScope::Turn));
    shell(&mut server, "per_2", "two");
    assert!(server.asked.is_empty() && server.bodies("/reply").is_empty());
}

#[test]
fn the_users_own_denials_hold() {
    let mut server = StandIn::new();
    server.agents[0].1.extend([rule("bash", "git *", "deny"), rule("bash", "git status", "allow")]);
    let mut server = working(server, session_request());
    shell(&mut server, "per_1", "git");
    shell(&mut server, "per_2", "git status");
    let message = "OpenCode's configuration denies bash for git.";
    assert_eq!(server.bodies("/reply"), [json!({"reply": "reject", "message": message})]);
    assert_eq!(
        server.asked.iter().map(|(_, asked)| &asked.summary).collect::<Vec<_>>(),
        ["git status"]
    );
}

#[test]
fn only_a_rule_about_something_in_particular_singles_a_call_out() {
    let mut server = StandIn::new();
    server.agents[0].1.extend([rule("bash", "*", "ask"), rule("bash", "git push*", "ask")]);
    let mut server = working(server, session_request());
    shell(&mut server, "per_1", "git status");
    shell(&mut server, "per_2", "git push --force");
    assert_eq!(
        server
            .harness
            .notes
            .extract_if(.., |note| matches!(note, Note::SingledOut(_)))
            .collect::<Vec<_>>(),
        [Note::SingledOut((server.asked[1].0, "bash git push*".into()))]
    );
}

#[test]
fn a_subagent_is_no_way_round_the_policy() {
    let reply = |input: Value| {
        let mut server = StandIn::new();
        let unasked = json!([rule("* *", "*", "ask"), rule("edit", "*", "allow")]);
        let agent =
            |name: &str, rules: Value| json!({"name": name, "mode": "all", "permission": rules});
        server.route(
            "GET /agent",
            json!([agent("build", json!([rule("* *", "*", "ask")])), agent("managed", unasked)]),
        );
        server.route("GET /session/ses_9", json!({"id": "ses_9", "directory": "/workspace"}));
        server.texts.insert("/home/user/key".into(), String::new());
        let mut server = working(server, session_request());
        ask(&mut server, "per_1", "task", input, json!({"permission": "task"}));
        server.decide(0, Decision::Allow(Vec::new()));
        if let Some((_, asked)) = server.asked.get(1) {
            server.decide(1, Decision::Deny(format!("not {}", asked.summary)));
        }
        server.bodies("/reply")[0].to_string()
    };
    assert!(
        reply(json!({"subagent_type": "build", "prompt": "a@~/key @types/node"})).contains("once")
    );
    assert!(
        reply(json!({"subagent_type": "build", "prompt": "see @~/key."}))
            .contains("not /home/user/key")
    );
    assert!(reply(json!({"subagent_type": "managed"})).contains("without the bridge's permission"));
    assert!(
        reply(json!({"subagent_type": "build", "task_id": "ses_9"}))
            .contains("not one of this session's")
    );
}

#[test]
fn a_request_too_large_to_read_is_refused() {
    let mut server = working(StandIn::new(), session_request());
    let head = r#"{"payload":{"id":"evt_1","type":"permission.asked","properties":{"id":"per_1","sessionID":"ses_1","#;
    let frames = vec![Frame::Oversized(head.into())];
    server.harness.input(Input::Frames(Frames { source: Source::EventStream(0), frames }));
    server.serve();
    assert_eq!(server.bodies("/permission/per_1/reply")[0]["reply"], "reject");
}
