//! Each test plays both the host and the agent, so `cargo test` needs neither.

use adapter::Agent;
use adapter_sdk::testing::{Harness, session_request};
use adapter_sdk::{
    Access, Action, Answer, Decision, Opened, Operation, Outcome, Product, Report, StopScope, json,
};

/// An adapter in mid-turn, and the id of its `prompt` command.
fn prompted() -> (Harness<Agent>, u64) {
    let mut harness = Harness::default();
    let open = harness.command(Action::Open(session_request()));
    harness.line(json!({"type": "ready", "version": "1.0.0", "session": "s1"}));
    assert_eq!(harness.answer(open), Some(Ok(Answer::Opened(Opened::new("s1")))));
    let prompt = harness.prompt("hello");
    assert_eq!(harness.written(), Some(json!({"type": "prompt", "text": "hello"})));
    (harness, prompt)
}

#[test]
fn a_turn_ends_with_the_answer_whatever_junk_comes_first() {
    let (mut harness, prompt) = prompted();
    harness.line("warning: this is no JSON");
    harness.line(json!({"type": "something_new"}));
    assert_eq!(harness.answer(prompt), None);
    harness.line(json!({"type": "done", "text": "hi"}));
    assert_eq!(harness.answer(prompt), Some(Ok(Answer::Outcome(Outcome::succeeded("hi")))));
}

#[test]
fn the_host_decides_on_a_write_and_the_agent_hears_why() {
    let (mut harness, _) = prompted();
    harness.line(json!({"type": "tool", "id": "t1", "path": "../notes.txt"}));
    let request = harness.request().expect("the host is asked");
    let Operation::Permission(asked) = request.operation else { panic!("no permission request") };
    assert_eq!(asked.access, Access::Write(vec!["../notes.txt".into()]));
    harness.complete(request.id, Ok(Product::Decision(Decision::Deny("outside".into()))));
    let denial = json!({"type": "decision", "allow": false, "reason": "outside"});
    assert_eq!(harness.written(), Some(denial));
    harness.line(json!({"type": "tool_done", "id": "t1", "failed": true, "output": "Refused"}));
    assert!(matches!(harness.reports()[..], [Report::ToolInput(_), Report::ToolOutput(_)]));
}

#[test]
fn a_stop_is_confirmed_only_once_the_agent_has_stopped() {
    let (mut harness, prompt) = prompted();
    let stop = harness.command(Action::Stop(StopScope::Everything));
    assert_eq!(harness.written(), Some(json!({"type": "abort"})));
    assert_eq!(harness.answer(stop), None);
    harness.line(json!({"type": "aborted"}));
    assert_eq!(harness.answer(stop), Some(Ok(Answer::Done)));
    assert_eq!(harness.answer(prompt), Some(Ok(Answer::Outcome(Outcome::stopped()))));
}
