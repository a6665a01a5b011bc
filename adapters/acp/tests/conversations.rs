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

/// The time passes in which the end of a message could still come.
fn fall_quiet(host: &mut Host) {
    while let Some(timer) = host.timer() {
        host.complete(timer, Ok(Product::Done));
    }
}

/// Answers a request for a variable.
fn variable(host: &mut Host, value: Option<&str>) {
    let request = host.request().expect("a variable is asked for").id;
    let value = value.map(|value| Product::Text(value.into()));
    host.complete(request, value.ok_or(Failure::not_found("unset")));
}

fn outcome(host: &mut Host, prompt: u64) -> Outcome {
    fall_quiet(host);
    let Some(Ok(Answer::Outcome(outcome))) = host.answer(prompt) else { panic!("no outcome") };
    outcome
}

fn end_turn(host: &mut Host) {
    host.line(json!({"id": 3, "result": {"stopReason": "end_turn"}}));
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
    variable(&mut host, None);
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
        (json!({"kind": "search", "rawInput": {"path": "/a"}}), Access::Read(paths(&["/a"]))),
        (
            json!({"kind": "search", "rawInput": {"pattern": "/a/*"}}),
            Access::Read(paths(&["/a/*"])),
        ),
        (json!({"kind": "search", "rawInput": {"pattern": "/a/.*"}}), Access::Tool(true)),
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
    end_turn(&mut host);
    fall_quiet(&mut host);
    say(&mut host, "Then ");
    say(&mut host, "no.");
    let told = respond(&mut host, "session/prompt", json!({"stopReason": "end_turn"}));
    assert!(told.to_string().contains("not today"));
    assert_eq!(outcome(&mut host, prompt), Outcome::succeeded("Then no."));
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
    end_turn(&mut host);
    assert_eq!(host.answer(prompt), Some(Ok(Answer::Outcome(Outcome::stopped()))));
    assert_eq!(host.answer(stop), Some(Ok(Answer::Done)));
}

#[test]
fn only_the_end_of_a_turn_is_a_success() {
    for reason in [json!("max_tokens"), json!("refusal"), json!("cancelled"), json!(null)] {
        let (mut host, prompt) = prompted();
        host.line(json!({"id": 3, "result": {"stopReason": reason}}));
        assert!(matches!(outcome(&mut host, prompt).ending, Ending::Failed(_)), "{reason}");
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
    variable(&mut host, None);
    let prompt = host.prompt("go");
    update(&mut host, spent(2.5));
    respond(&mut host, "session/prompt", json!({"stopReason": "end_turn"}));
    assert_eq!(outcome(&mut host, prompt), Outcome::new(Ending::Succeeded, None));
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

#[test]
fn a_chunk_just_after_the_response_is_part_of_the_answer() {
    let (mut host, prompt) = prompted();
    say(&mut host, "do");
    end_turn(&mut host);
    say(&mut host, " not");
    let timer = host.timer().unwrap();
    host.complete(timer, Ok(Product::Done));
    say(&mut host, " merge");
    host.exit(0);
    assert_eq!(outcome(&mut host, prompt), Outcome::succeeded("do not merge"));
}

#[test]
fn an_answer_that_is_cut_or_missing_is_not_passed_off_as_one() {
    let (mut host, prompt) = prompted();
    say(&mut host, "do");
    let head = r#"{"method":"session/update","params":{"update":{"content":{"text":" n"#.into();
    host.input(Input::Frames(Frames {
        source: Source::Stdout,
        frames: vec![Frame::Oversized(head)],
    }));
    end_turn(&mut host);
    assert!(matches!(outcome(&mut host, prompt).ending, Ending::Failed(_)));

    let (mut host, prompt) = prompted();
    say(&mut host, "I will look.");
    update(&mut host, json!({"sessionUpdate": "tool_call", "status": "completed"}));
    end_turn(&mut host);
    assert_eq!(outcome(&mut host, prompt), Outcome::new(Ending::Succeeded, None));
}

#[test]
fn the_cause_of_an_internal_error_is_kept() {
    let (mut host, prompt) = prompted();
    let error =
        json!({"code": -32603, "message": "Internal error", "data": {"message": "429 full"}});
    host.line(json!({"id": 3, "error": error}));
    assert_eq!(outcome(&mut host, prompt), Outcome::failed("Internal error: 429 full"));
    let failure = ModelFailure::new("Internal error: 429 full", Some(429));
    assert_eq!(host.reports(), [Report::ModelFailure(failure)]);
}

#[test]
fn a_call_is_transcribed_and_one_that_never_asked_is_reported() {
    let (mut host, _) = prompted();
    update(&mut host, json!({"sessionUpdate": "agent_thought_chunk", "content": {"text": "hm"}}));
    for change in [
        json!({"sessionUpdate": "tool_call", "title": "write", "kind": "edit", "rawInput": {}}),
        json!({"status": "in_progress", "rawInput": {"to": "a"}, "locations": [{"path": "a"}]}),
        json!({"status": "completed", "content": [{"content": {"text": "written"}}]}),
    ] {
        let mut call = json!({"sessionUpdate": "tool_call_update", "toolCallId": "c"});
        call.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
        update(&mut host, call);
    }
    let reports = host.reports();
    let [
        Report::Reasoning(thought),
        Report::ToolInput(input),
        Report::ToolOutput(output),
        Report::Unasked(call),
    ] = &reports[..]
    else {
        panic!("{reports:?}");
    };
    assert_eq!([thought, &input.arguments, &output.text], ["hm", r#"{"to":"a"}"#, "written"]);
    assert_eq!(call.access, Access::Write(vec!["a".into()]));
}

#[test]
fn a_session_gets_its_writable_roots_a_sign_in_and_a_mode() {
    let roots = [("/workspace", true), ("/more", true), ("/specs", false)]
        .map(|(path, writable)| Root { path: path.into(), writable });
    let details =
        SessionDetails { roots: roots.into(), notice: Some("Mind.".into()), ..Default::default() };
    let entry = json!({"command": "node", "args": ["a.js"]}).to_string();
    let mcp_servers = vec![McpServer { name: "m".into(), entry, read_only_tools: Vec::new() }];
    let mut host = Host::default();
    host.with(Detail::Session(details))
        .command(Action::Open(SessionRequest { mcp_servers, ..session_request() }));
    initialize(&mut host, json!({"sessionCapabilities": {"additionalDirectories": {}}}));
    let refused = host.written().unwrap();
    host.line(json!({"id": refused["id"], "error": {"code": -32000, "message": "sign in"}}));
    variable(&mut host, Some("key"));
    assert_eq!(respond(&mut host, "authenticate", json!({})), json!({"methodId": "key"}));
    let modes = json!({"currentModeId": "auto", "availableModes": [{"id": "auto"}, {"id": "ask"}]});
    let asked = respond(&mut host, "session/new", json!({"sessionId": "s", "modes": modes}));
    assert_eq!(asked["additionalDirectories"], json!(["/more"]));
    let server =
        json!({"name": "m", "command": "/usr/bin/env", "args": ["node", "a.js"], "env": []});
    assert_eq!(asked["mcpServers"], json!([server]));
    variable(&mut host, Some("ask"));
    assert_eq!(respond(&mut host, "session/set_mode", json!({}))["modeId"], "ask");
    host.prompt("go");
    assert_eq!(host.written().unwrap()["params"]["prompt"][0]["text"], "Mind.\n\n");
}
