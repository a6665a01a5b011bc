//! The test plays an agent, for what the protocol allows and the real agents do not show.

use adapter_sdk::testing::{Harness, session_request};
use adapter_sdk::*;

type Host = Harness<acp::Acp>;

/// Answers the adapter's next message, which must be of this method, and gives its parameters.
#[track_caller]
fn respond(host: &mut Host, method: &str, result: Value) -> Value {
    let request = host.written().expect("a request");
    assert_eq!(request["method"], method);
    host.line(json!({"id": request["id"], "result": result}));
    request["params"].clone()
}

fn initialize(host: &mut Host, capabilities: Value) {
    respond(host, "initialize", json!({"protocolVersion": 1, "agentCapabilities": capabilities}));
}

fn update(host: &mut Host, update: Value) {
    host.line(json!({"method": "session/update", "params": {"sessionId": "s", "update": update}}));
}

fn say(host: &mut Host, text: &str) {
    update(host, json!({"sessionUpdate": "agent_message_chunk", "content": {"text": text}}));
}

fn ask(host: &mut Host, call: Value) {
    let options = ["allow_always", "allow_once", "reject_always", "reject_once"]
        .map(|kind| json!({"optionId": kind, "kind": kind}));
    let parameters = json!({"sessionId": "s", "toolCall": call, "options": options});
    // The id is that of the adapter's own open request.
    host.line(json!({"id": 3, "method": "session/request_permission", "params": parameters}));
}

/// A new session, and a prompt that the agent has got as request 3.
fn prompted() -> (Host, u64) {
    let mut host = Host::default();
    host.command(Action::Open(session_request()));
    initialize(&mut host, json!({}));
    respond(&mut host, "session/new", json!({"sessionId": "s"}));
    let prompt = host.prompt(" /compact");
    let sent = host.written().expect("a prompt");
    assert_eq!(sent["params"]["prompt"][0]["text"], "\u{200b} /compact");
    (host, prompt)
}

fn failure(host: &mut Host, command: u64) -> FailureCode {
    host.answer(command).expect("an answer").expect_err("a failure").code
}

#[test]
fn requests_are_described_by_what_they_could_do() {
    let paths = |paths: &[&str]| paths.iter().map(|path| path.to_string()).collect();
    let at = json!([{"path": "/a"}]);
    for (call, expected) in [
        (json!({"kind": "read", "locations": at}), Access::Read(paths(&["/a"]))),
        (json!({"kind": "other", "locations": at}), Access::Write(paths(&["/a"]))),
        (
            json!({"kind": "move", "locations": at, "content": [{"type": "diff", "path": "~/b"}]}),
            Access::Write(paths(&["/a", "/home/user/b"])),
        ),
        (json!({"kind": "delete", "title": "Tidy up"}), Access::Execute("Tidy up".into())),
        (json!({"kind": "execute", "rawInput": {"command": "ls"}}), Access::Execute("ls".into())),
        (json!({"kind": "fetch"}), Access::Tool(false)),
        (json!(null), Access::Tool(false)),
    ] {
        let (mut host, _) = prompted();
        ask(&mut host, call);
        let Some(Request { id, operation: Operation::Permission(asked) }) = host.request() else {
            panic!("no permission was asked");
        };
        assert_eq!(asked.access, expected);
        host.complete(id, Ok(Product::Decision(Decision::Allow(Vec::new()))));
        assert_eq!(host.written().unwrap()["result"]["outcome"]["optionId"], "allow_once");
    }
}

#[test]
fn a_turn_that_a_denial_ends_goes_on_with_the_reason() {
    let (mut host, prompt) = prompted();
    ask(&mut host, json!({"toolCallId": "c", "kind": "execute"}));
    let request = host.request().unwrap().id;
    host.complete(request, Ok(Product::Decision(Decision::Deny("not today".into()))));
    assert_eq!(host.written().unwrap()["result"]["outcome"]["optionId"], "reject_once");
    host.line(json!({"id": 3, "result": {"stopReason": "end_turn"}}));
    say(&mut host, "Then ");
    say(&mut host, "no.");
    let told = respond(&mut host, "session/prompt", json!({"stopReason": "end_turn"}));
    assert!(told.to_string().contains("not today"));
    assert_eq!(host.answer(prompt), Some(Ok(Answer::Outcome(Outcome::succeeded("Then no.")))));
    assert!(host.events().contains(&Event::tool_ended("c", true)));
}

#[test]
fn a_stop_settles_open_requests_and_is_no_success() {
    let (mut host, prompt) = prompted();
    ask(&mut host, json!({"kind": "execute"}));
    let stop = host.command(Action::Stop(StopScope::Everything));
    assert_eq!(host.written().unwrap()["method"], "session/cancel");
    assert_eq!(host.written().unwrap()["result"]["outcome"], json!({"outcome": "cancelled"}));
    assert_eq!(host.answer(stop), None);
    host.line(json!({"id": 3, "result": {"stopReason": "end_turn"}}));
    assert_eq!(host.answer(prompt), Some(Ok(Answer::Outcome(Outcome::stopped()))));
    assert_eq!(host.answer(stop), Some(Ok(Answer::Done)));
}

#[test]
fn only_the_end_of_a_turn_is_a_success() {
    for reason in [json!("max_tokens"), json!("refusal"), json!("cancelled"), json!(null)] {
        let (mut host, prompt) = prompted();
        host.line(json!({"id": 3, "result": {"stopReason": reason}}));
        let Some(Ok(Answer::Outcome(outcome))) = host.answer(prompt) else { panic!("no outcome") };
        assert!(matches!(outcome.ending, Ending::Failed(_)), "{reason}");
    }
}

#[test]
fn replayed_history_is_not_this_runs_answer_or_cost() {
    let spent = |amount: f64| json!({"sessionUpdate": "usage_update", "cost": {"amount": amount, "currency": "USD"}});
    let mut host = Host::default();
    host.command(Action::Open(SessionRequest { thread_id: Some("s".into()), ..session_request() }));
    initialize(&mut host, json!({"loadSession": true}));
    say(&mut host, "old");
    update(&mut host, spent(2.0));
    respond(&mut host, "session/load", Value::Null);
    let prompt = host.prompt("go");
    update(&mut host, spent(2.5));
    respond(&mut host, "session/prompt", json!({"stopReason": "end_turn"}));
    let silent = Outcome::new(Ending::Succeeded, None);
    assert_eq!(host.answer(prompt), Some(Ok(Answer::Outcome(silent))));
    let usage = Usage { model_requests: 1, cost_usd: Some(0.5), ..Usage::NONE };
    assert_eq!(host.events().last(), Some(&Event::Usage(usage)));
}

#[test]
fn what_the_agent_lacks_is_refused() {
    let server = |entry: Value| {
        vec![McpServer { name: "m".into(), entry: entry.to_string(), read_only_tools: Vec::new() }]
    };
    for request in [
        SessionRequest { thread_id: Some("s".into()), ..session_request() },
        SessionRequest { mcp_servers: server(json!({"url": "http://m"})), ..session_request() },
        SessionRequest { mcp_servers: server(json!({"cwd": "/"})), ..session_request() },
    ] {
        let mut host = Host::default();
        let open = host.command(Action::Open(request));
        initialize(&mut host, json!({}));
        assert_eq!(failure(&mut host, open), FailureCode::Unsupported);
    }
    let mut host = Host::default();
    let probe = host.command_of(None, Action::Probe);
    respond(&mut host, "initialize", json!({"protocolVersion": 2}));
    assert_eq!(failure(&mut host, probe), FailureCode::Unavailable);
}

#[test]
fn sessions_come_newest_first_from_every_page() {
    let page = |id: &str, time: &str, cursor: Option<&str>| json!({"sessions": [{"sessionId": id, "cwd": "/w", "updatedAt": time}], "nextCursor": cursor});
    let query = SessionQuery { cwd: None, include_archived: false, limit: 1, extra: String::new() };
    let mut host = Host::default();
    let list = host.command_of(None, Action::ListSessions(query));
    initialize(&mut host, json!({"sessionCapabilities": {"list": {}}}));
    respond(&mut host, "session/list", page("old", "1970-01-01T01:00:01+01:00", Some("next")));
    let asked = respond(&mut host, "session/list", page("new", "1970-01-01T00:00:02.5Z", None));
    assert_eq!(asked, json!({"cursor": "next"}));
    let Some(Ok(Answer::Sessions(sessions))) = host.answer(list) else { panic!("no sessions") };
    let listed: Vec<_> = sessions.iter().map(|one| (&*one.thread_id, one.updated_at_ms)).collect();
    assert_eq!(listed, [("new", Some(2500))]);
}

#[test]
fn nobody_waits_for_an_unknown_or_oversized_request() {
    let (mut host, _) = prompted();
    host.line(json!({"id": "a", "method": "fs/write_text_file"}));
    let head = r#"{"id":7,"method":"session/request_permission","params":{"id":8,"x"#.into();
    let frames = vec![Frame::Oversized(head)];
    host.input(Input::Frames(Frames { source: Source::Stdout, frames }));
    for id in [json!("a"), json!(7)] {
        let refusal = host.written().unwrap();
        assert_eq!((&refusal["id"], &refusal["error"]["code"]), (&id, &json!(-32601)));
    }
}
