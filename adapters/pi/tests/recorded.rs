//! Plays what Pi 1.10.0 really printed to the adapter, with the test as the host.

use std::collections::BTreeMap;
use std::ops::Range;

use adapter_sdk::json::Lenient;
use adapter_sdk::testing::{Harness, environment, session_request};
use adapter_sdk::*;
use pi::Pi;

const PERMISSIONS: &str = include_str!("recordings/permissions.jsonl");
const INTERRUPT: &str = include_str!("recordings/guide-interrupt.jsonl");
const RETRY: &str = include_str!("recordings/retry-failure.jsonl");
const HISTORY: &str = include_str!("recordings/resume-branch-compact.jsonl");

struct Player {
    host: Harness<Pi>,
    recording: &'static str,
    /// The latest line of each type that the adapter wrote.
    sent: BTreeMap<String, Value>,
}

impl Player {
    fn new(recording: &'static str) -> Self {
        let paths = vec![("sessions".into(), "/home/user/sessions/".into())];
        let host = Harness::new(Environment { paths, ..environment() });
        Self { host, recording, sent: BTreeMap::new() }
    }

    fn opened(recording: &'static str) -> Self {
        let mut player = Self::new(recording);
        let open = player.spawn();
        player.play(0..3);
        player.respond("get_session_stats", json!({}));
        assert!(matches!(player.host.answer(open), Some(Ok(Answer::Opened(_)))));
        player.host.effects.clear();
        player
    }

    fn spawn(&mut self) -> u64 {
        let open = self.host.command(Action::Open(session_request()));
        while let Some(write) = self.host.request() {
            self.host.complete(write.id, Ok(Product::Done));
        }
        open
    }

    fn complete(&mut self, product: Product) -> Operation {
        let request = self.host.request().expect("a request");
        self.host.complete(request.id, Ok(product));
        request.operation
    }

    fn sent(&mut self, kind: &str) -> Value {
        while let Some(line) = self.host.written() {
            self.sent.insert(line["type"].text().into(), line);
        }
        self.sent.get(kind).cloned().unwrap_or_default()
    }

    fn respond(&mut self, command: &str, data: Value) {
        let id = self.sent(command)["id"].clone();
        self.host.line(json!({"id": id, "type": "response", "success": true, "data": data}));
    }

    /// Plays Pi's side of these lines byte for byte, but for the ids of responses.
    fn play(&mut self, lines: Range<usize>) {
        for line in self.recording.lines().take(lines.end).skip(lines.start) {
            let Some(text) = line.strip_prefix(r#"{"dir":"out","frame":"#) else { continue };

            // The recordings were made with a gate that reported nothing.
            let text =
                &text[..text.len() - 1].replace(r#""statusText":"1""#, r#""statusText":"{}""#);
            let mut frame: Value = json::parse(text).expect("a frame");
            if frame["type"] == "response" {
                frame["id"] = self.sent(frame["command"].text())["id"].clone();
                self.host.line(frame);
            } else {
                self.host.line(text);
            }
        }
    }

    /// Decides the open request: what was asked, and what the gate was told.
    fn decide(&mut self, decision: Decision) -> (Access, Value) {
        let Operation::Permission(asked) = self.complete(Product::Decision(decision)) else {
            panic!("no permission was asked");
        };
        let told = self.sent("extension_ui_response");
        (asked.access, json::parse(told["value"].text()).unwrap_or(told))
    }

    fn outcome(&mut self, prompt: u64) -> Option<(Ending, Option<String>)> {
        match self.host.answer(prompt)? {
            Ok(Answer::Outcome(outcome)) => Some((outcome.ending, outcome.text)),
            other => panic!("{other:?}"),
        }
    }

    fn failure(&mut self, command: u64) -> FailureCode {
        self.host.answer(command).expect("an answer").expect_err("a failure").code
    }
}

fn allow(path: &str) -> Decision {
    Decision::Allow(vec![RealPath { path: path.into(), exists: true }])
}

fn transcribed(report: Report) -> String {
    match report {
        Report::Reasoning(text) => text,
        Report::ToolInput(input) => input.arguments,
        Report::ToolOutput(output) => output.text,
        Report::ModelFailure(it) => format!("{:?} {:?}", it.http_status, it.retry_delay_ms),
        other => panic!("{other:?}"),
    }
}

fn last_usage(events: &[Event]) -> &Usage {
    let mut reports = events.iter().filter_map(|event| match event {
        Event::Usage(usage) => Some(usage),
        _ => None,
    });
    reports.next_back().expect("a usage report")
}

#[test]
fn the_host_judges_each_call_and_the_turn_is_accounted_for() {
    let mut pi = Player::opened(PERMISSIONS);
    let prompt = pi.host.prompt("/mcp");
    assert_eq!(pi.sent("prompt")["message"], " /mcp");
    pi.play(3..21);
    let (asked, told) = pi.decide(allow("/real/note.txt"));
    assert_eq!(asked, Access::Write(vec!["note.txt".into()]));
    assert_eq!(told, json!({"allow": true, "path": "/real/note.txt"}));
    pi.play(21..34);
    let (asked, told) = pi.decide(Decision::Deny("outside".into()));
    assert_eq!(asked, Access::Write(vec!["~/note.txt".into()]));
    assert_eq!(told, json!({"allow": false, "reason": "outside"}));
    pi.play(34..47);
    assert_eq!(pi.outcome(prompt), None);
    pi.play(47..48);
    let answer = Some("Wrote one; the other was refused.".into());
    assert_eq!(pi.outcome(prompt), Some((Ending::Succeeded, answer)));

    let events = pi.host.events();
    let usage = last_usage(&events);
    assert_eq!((usage.total_tokens, usage.cache_read_tokens, usage.model_requests), (330, 120, 3));
    assert!((usage.cost_usd.unwrap() - 0.0003).abs() < 1e-12);
    for once in [Event::ReasoningStarted, Event::ReasoningEnded] {
        assert_eq!(events.iter().filter(|event| **event == once).count(), 1);
    }
    assert!(events.contains(&Event::tool_ended("call_43746c792ea3", true)));
    let transcript: Vec<String> = pi.host.reports().into_iter().map(transcribed).collect();
    let arguments = r#"{"path":"note.txt","content":"hi\n"}"#;
    let output = "Successfully wrote to /workspace/note.txt";
    assert_eq!(transcript[..3], ["Two files.", arguments, output]);
}

#[test]
fn a_script_is_judged_call_by_call() {
    let mut pi = Player::opened(PERMISSIONS);
    pi.host.prompt("go");
    pi.play(48..61);
    assert_eq!(
        pi.decide(Decision::Allow(Vec::new())),
        (Access::Tool(true), json!({"allow": true}))
    );
    pi.play(61..66);
    let (asked, told) = pi.decide(allow("/workspace/note.txt"));
    assert_eq!(asked, Access::Read(vec!["note.txt".into()]));
    assert_eq!(told, json!({"allow": true, "path": "/workspace/note.txt"}));
}

#[test]
fn a_retry_is_no_failure_and_a_failure_has_no_earlier_answer() {
    let mut pi = Player::opened(RETRY);
    let prompt = pi.host.prompt("go");
    pi.play(3..28);
    assert_eq!(pi.outcome(prompt), Some((Ending::Succeeded, Some("Recovered.".into()))));
    let prompt = pi.host.prompt("again");
    pi.play(28..39);
    let reason = r#"401: {"type":"scripted","message":"scripted failure"}"#.into();
    assert_eq!(pi.outcome(prompt), Some((Ending::Failed(reason), None)));
    let events = pi.host.events();
    assert_eq!((last_usage(&events).model_requests, last_usage(&events).model_errors), (3, 2));
    assert!(events.iter().any(|event| matches!(event, Event::ModelRetrying(_))));
    let failures: Vec<String> = pi.host.reports().into_iter().map(transcribed).collect();
    assert_eq!(failures, ["Some(500) None", "Some(500) Some(100)", "Some(401) None"]);
}

#[test]
fn usage_that_cannot_be_read_stops_the_turn() {
    let mut pi = Player::opened(RETRY);
    let prompt = pi.host.prompt("go");
    pi.respond("prompt", json!({"disposition": "started"}));
    let message = json!({"role": "assistant", "stopReason": "toolUse", "usage": {"in": 5}});
    pi.host.line(json!({"type": "message_end", "message": message}));
    pi.respond("clear_queue", json!(null));
    pi.respond("abort", json!(null));
    let Some((Ending::Failed(reason), _)) = pi.outcome(prompt) else { panic!("no failure") };
    assert!(reason.contains("missing field `input`"), "{reason}");
}

#[test]
fn an_empty_last_message_is_no_answer() {
    let mut pi = Player::opened(PERMISSIONS);
    let prompt = pi.host.prompt("go");
    pi.play(3..47);
    let usage =
        json!({"input": 1, "output": 0, "cacheRead": 0, "cacheWrite": null, "cost": {"total": 0}});
    let message = json!({"role": "assistant", "content": [], "stopReason": "stop", "usage": usage});
    pi.host.line(json!({"type": "message_end", "message": message}));
    pi.play(47..48);
    assert_eq!(pi.outcome(prompt), Some((Ending::Succeeded, None)));
}

#[test]
fn an_abort_never_overtakes_its_prompt() {
    let mut pi = Player::opened(INTERRUPT);
    let prompt = pi.host.prompt("go");
    let stop = pi.host.command(Action::Stop(StopScope::Turn));
    assert_eq!(pi.sent("abort"), Value::Null);
    pi.play(46..59);
    assert_eq!(pi.host.request(), None);
    assert_eq!(pi.sent("extension_ui_response")["cancelled"], true);
    pi.play(64..78);
    assert_eq!((pi.outcome(prompt), pi.host.answer(stop)), (Some((Ending::Stopped, None)), None));
    pi.play(78..79);
    assert_eq!(pi.host.answer(stop), Some(Ok(Answer::Done)));
    let prompt = pi.host.prompt("instead");
    pi.play(79..93);
    assert_eq!(pi.outcome(prompt), Some((Ending::Succeeded, Some("Changed course.".into()))));
    assert_eq!(last_usage(&pi.host.events()).model_requests, 2);
}

#[test]
fn steering_that_meets_the_end_of_the_turn_is_still_answered() {
    let mut pi = Player::opened(HISTORY);
    let prompt = pi.host.prompt("go");
    pi.play(5..18);
    let steer = pi.host.command(Action::Steer("more".into()));
    pi.play(18..19);
    pi.respond("prompt", json!({"disposition": "started"}));
    assert_eq!((pi.host.answer(steer), pi.outcome(prompt)), (Some(Ok(Answer::Done)), None));
    pi.play(7..19);
    assert_eq!(pi.outcome(prompt), Some((Ending::Succeeded, Some("Third answer.".into()))));
    let late = pi.host.command(Action::Steer("late".into()));
    assert_eq!(pi.failure(late), FailureCode::NotReady);
}

#[test]
fn a_branch_keeps_the_turns_asked_for() {
    let message = |id: &str| BranchTarget::Message(id.into());
    for (target, command) in [
        (BranchTarget::Turn(1), Some("fork")),
        (message("53347494"), Some("fork")),
        (BranchTarget::Turn(2), Some("clone")),
        (BranchTarget::Turn(u32::MAX), None),
        (message("c4b2f24b"), None),
        (message("none"), None),
    ] {
        let mut pi = Player::opened(HISTORY);
        let branch = pi.host.command(Action::Branch(target));
        pi.play(23..25);
        match command {
            Some("fork") => assert_eq!(pi.sent("fork")["entryId"], "53347494"),
            Some(command) => assert!(pi.sent(command).is_object()),
            None => assert_eq!(pi.failure(branch), FailureCode::Invalid),
        }
    }
}

#[test]
fn no_run_opens_without_the_gate() {
    let mut pi = Player::new(RETRY);
    let open = pi.spawn();
    pi.play(2..3);
    assert_eq!(pi.failure(open), FailureCode::Unavailable);
}

#[test]
fn a_thread_is_looked_for_only_in_the_session_folder() {
    let mut pi = Player::new(RETRY);
    for id in ["", "ses_1", "/etc/passwd", "a.jsonl/..", "a\0.jsonl"] {
        let find = pi.host.command_of(None, Action::FindSession(id.into()));
        assert_eq!((pi.failure(find), pi.host.request()), (FailureCode::NotFound, None), "{id}");
    }
    for id in ["/through/a/link/a.jsonl", "/home/user/sessions/../a.jsonl"] {
        let find = pi.host.command_of(None, Action::FindSession(id.into()));
        let read = pi.complete(Product::Text(r#"{"type":"session","cwd":"/work"}"#.into()));
        let Some(Ok(Answer::Session(session))) = pi.host.answer(find) else { panic!("not found") };
        assert_eq!(session.thread_id, "/home/user/sessions/a.jsonl");
        assert!(matches!(read, Operation::ReadFile(range) if range.path == session.thread_id));
    }
}

#[test]
fn nothing_waits_for_an_oversized_frame() {
    let mut pi = Player::opened(RETRY);
    let refresh = pi.host.command(Action::Refresh);
    let response = format!(r#"{{"id":{},"type":"response","#, pi.sent("get_session_stats")["id"]);
    let dialog = r#"{"type":"extension_ui_request","id":"d","method":"editor","#.into();
    let tool = r#"{"type":"tool_execution_end","toolCallId":"c","result":{"type":"te"#.into();
    let frames = [response, dialog, tool].map(Frame::Oversized).into();
    pi.host.input(Input::Frames(Frames { source: Source::Stdout, frames }));
    assert_eq!(pi.failure(refresh), FailureCode::Malformed);
    assert_eq!(pi.sent("extension_ui_response")["id"], "d");
    assert_eq!(pi.host.events(), [Event::tool_ended("c", false)]);
}

#[test]
fn answers_take_the_form_of_the_dialog() {
    let mut pi = Player::opened(RETRY);
    for (method, answer, key, expected) in [
        ("select", "blue", "value", json!("Blue")),
        ("select", "1", "value", json!("Red")),
        ("select", "0", "cancelled", json!(true)),
        ("confirm", "Yes.", "confirmed", json!(true)),
        ("confirm", "not yet", "confirmed", json!(false)),
        ("editor", "any text", "value", json!("any text")),
    ] {
        pi.host.line(json!({
            "type": "extension_ui_request", "id": "d", "method": method, "options": ["Red", "Blue"],
        }));
        let (_, told) = pi.decide(Decision::Answer(answer.into()));
        assert_eq!(told[key], expected, "{method} {answer}");
    }
}
